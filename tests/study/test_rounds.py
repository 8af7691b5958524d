"""Verdicts, adjudication and assignments, and the progress of their round."""

import numpy as np
import pytest

from benchmarks.support.band_study import (
    DARK,
    add_band,
    create_band_mask,
    get_best_measurement,
    sign_in_reader,
    submit_verdicts,
    write_negation_model,
)
from benchmarks.support.users import create_user_study
from gbmcore.imaging import PixelSize
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.cohort.patients import withdraw_patient
from gbmcore.study.cohort.sets import hold_out_patients, set_core
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.jobs.training_set import build_training_set, load_example
from gbmcore.study.overview import get_overview
from gbmcore.study.review.assignments import assign_images, get_reader_progress, unassign_images
from gbmcore.study.review.models import import_model
from gbmcore.study.review.outcomes import WHOLE_IMAGE
from gbmcore.study.review.queues import get_queue
from gbmcore.study.review.rounds import close_round, get_paired_verdicts, list_rounds, open_round
from gbmcore.study.review.verdicts import Verdict, open_review, record_verdicts
from gbmcore.study.roles import Role
from gbmcore.study.settings import change_settings
from tests.errors import raises_code

WIDE_PATCH = create_band_mask(40)[:256, :256]


@pytest.fixture
def ann(study):
    return sign_in_reader(study, "ann")


@pytest.fixture
def bob(study):
    return sign_in_reader(study, "bob")


def get_progress(study):
    return list_rounds(study)[-1].progress


def test_accepted_background_is_not_counted_but_missed_membrane_is(study, ann):
    submit_verdicts(ann, 1, accept=[0, 1, 3, 4, 5])
    record_verdicts(
        ann, 0, 2, [Verdict(3, "reject", "missed membrane"), Verdict(4, "reject", "not membrane")]
    )
    result = get_progress(study)
    assert (result.accepted, result.rejected, result.waiting, result.accepted_fraction) == (2, 1, 7, 2 / 10)


@pytest.mark.slow
def test_empty_prediction_requires_a_verdict_on_every_patch(study, ann):
    blank_id = add_band(study, "D", 9, np.zeros((512, 768), bool))
    catch_up(study)
    assert (get_queue(ann, "review").image_id[0], get_progress(study).patches) == (blank_id, 9)
    assert open_review(ann, blank_id).asked == (0, 1, 2, 3, 4, 5)


@pytest.mark.slow
def test_clearing_a_verdict_reverts_the_measurement(study, ann):
    submit_verdicts(ann, 1, accept=[0, 1, 2])
    catch_up(study)
    assert get_best_measurement(study, 1)["provenance"] == "accepted"
    record_verdicts(ann, 0, 1, [Verdict(2, "clear", fix=WIDE_PATCH)])
    catch_up(study)
    assert (get_best_measurement(study, 1)["provenance"], get_progress(study).accepted) == ("automatic", 2)
    assert np.array_equal(open_review(ann, 1).verdicts[2].fix, WIDE_PATCH)
    assert not load_example(study, build_training_set(study).sources[0]).labelled[:, 512:].any()


@pytest.mark.slow
def test_fixed_pixels_are_measured_and_rejected_ones_are_not(study, ann):
    record_verdicts(
        ann,
        0,
        1,
        [Verdict(0, "fix", fix=WIDE_PATCH), Verdict(1, "fix", fix=WIDE_PATCH), Verdict(2, "reject")],
    )
    submit_verdicts(ann, 2, reject=[0, 1, 2])
    catch_up(study)
    assert get_best_measurement(study, 1)["median_nm"] == pytest.approx(400, rel=0.01)
    assert 4000 < get_best_measurement(study, 1)["length_nm"] <= 5120
    assert get_best_measurement(study, 2)["status"] == "not_measurable"
    assert (get_progress(study).fixed, get_progress(study).accepted) == (2, 0)


@pytest.mark.parametrize(
    ("invalid_verdict", "code"),
    [
        (Verdict(6, "accept"), "unknown_patch"),
        (Verdict(WHOLE_IMAGE, "accept"), "unknown_patch"),
        (Verdict(1, "approve"), "unknown_verdict"),
        (Verdict(1, "reject", "blurred"), "unknown_reject_reason"),
        (Verdict(1, "fix"), "fix_mismatch"),
        (Verdict(1, "fix", fix=WIDE_PATCH[:9]), "patch_size_mismatch"),
    ],
)
def test_one_invalid_verdict_rolls_back_its_batch(template, invalid_verdict, code):
    with raises_code(code):
        record_verdicts(sign_in_reader(template, "ann"), 0, 1, [Verdict(0, "accept"), invalid_verdict])
    assert get_progress(template).accepted == 0


def test_fix_is_rejected_when_fixing_is_disabled(study, ann):
    change_settings(study, fix_and_accept=False)
    with raises_code("fixing_disabled"):
        record_verdicts(ann, 0, 1, [Verdict(0, "fix", fix=WIDE_PATCH)])


@pytest.mark.slow
def test_verdict_on_a_replaced_prediction_is_rejected(study, ann):
    displayed = open_review(ann, 1)
    set_scale(study, [1], PixelSize(12.0))
    catch_up(study)
    with raises_code("prediction_replaced"):
        record_verdicts(ann, 0, 1, [Verdict(0, "accept")], prediction_id=displayed.prediction_id)


@pytest.mark.slow
def test_closed_round_rejects_verdicts_and_keeps_its_counts(study, ann):
    submit_verdicts(ann, 1, accept=[0, 1])
    with raises_code("round_under_review"):
        open_round(study, 1)
    close_round(study)
    frozen = list_rounds(study)
    with raises_code("round_closed"):
        submit_verdicts(ann, 1, accept=[2])
    withdraw_patient(study, "A", "Asked to")
    late_id = add_band(study, "D", 9)
    change_settings(study, readers_per_image=2)
    catch_up(study)
    assert list_rounds(study) == frozen
    assert get_best_measurement(study, late_id)["median_nm"] == pytest.approx(300, rel=0.01)


@pytest.mark.slow
def test_accepted_patches_keep_their_pixels_and_are_not_asked_again(study, ann, tmp_path):
    record_verdicts(
        ann, 0, 1, [Verdict(0, "accept"), Verdict(1, "fix", fix=WIDE_PATCH), Verdict(2, "reject")]
    )
    close_round(study)
    wide = write_negation_model(tmp_path / "wide.onnx", dilate_px=7)
    open_round(study, import_model(study, wide, "Wide", description=DARK))
    catch_up(study)
    review = open_review(ann, 1)
    assert (review.round, review.asked, review.carried, review.verdicts) == (1, (2,), (0, 1), {})
    assert list(review.mask[:, [128, 384, 640]].sum(0)) == [30, 40, 36]
    with raises_code("patch_already_accepted"):
        submit_verdicts(ann, 1, round=1, reject=[0])
    submit_verdicts(ann, 1, round=1, accept=[2])
    result = get_progress(study)
    assert (result.accepted, result.fixed, result.patches, result.pass_rate) == (2, 1, 9, 1.0)


@pytest.mark.slow
def test_two_readers_are_blinded_and_a_third_adjudicates(study, ann, bob):
    change_settings(study, readers_per_image=2)
    submit_verdicts(ann, 1, accept=[0, 1], reject=[2])
    assert (open_review(bob, 1).verdicts, get_progress(study).accepted) == ({}, 0)
    submit_verdicts(bob, 1, reject=[1])
    with raises_code("review_unfinished"):
        open_review(bob, 1, adjudicating=True)
    submit_verdicts(bob, 1, accept=[0], reject=[2, 4])
    assert (get_progress(study).accepted, get_progress(study).rejected, get_progress(study).disputed) == (
        1,
        1,
        2,
    )

    eve = sign_in_reader(study, "eve")
    assert list(get_queue(eve, "adjudicate").note) == ["2 disagreements"]
    proposals = open_review(eve, 1, adjudicating=True).proposals
    assert {patch: [vote.verdict for vote in votes] for patch, votes in proposals.items()} == {
        1: ["accept", "reject"],
        4: ["reject"],
    }
    with raises_code("patch_not_disputed"):
        submit_verdicts(eve, 1, adjudicating=True, reject=[0])
    submit_verdicts(eve, 1, adjudicating=True, accept=[1, 4])
    assert (get_progress(study).accepted, get_progress(study).disputed) == (2, 0)
    assert get_paired_verdicts(study)[["first", "second"]].to_numpy().tolist() == [
        ["accept", "accept"],
        ["accept", "reject"],
        ["reject", "reject"],
    ]
    assert get_overview(study).kappa == pytest.approx((2 / 3 - 4 / 9) / (1 - 4 / 9))


@pytest.mark.slow
def test_kappa_uses_only_verdicts_given_before_unblinding(study, ann, bob):
    def get_pairs(number):
        return get_paired_verdicts(study, number)[["first", "second"]].to_numpy().tolist()

    change_settings(study, readers_per_image=2)
    submit_verdicts(ann, 1, accept=[0, 1, 2])
    submit_verdicts(bob, 1, reject=[0, 1, 2])
    submit_verdicts(bob, 1, accept=[0])
    blind = [["accept", "accept"], ["accept", "reject"], ["accept", "reject"]]
    open_review(bob, 1, adjudicating=True)
    submit_verdicts(bob, 1, clear=[0, 1, 2])
    assert get_pairs(0) == blind
    submit_verdicts(bob, 1, accept=[0, 1], reject=[2])
    open_review(bob, 1, adjudicating=True)
    assert (get_pairs(0), get_progress(study).accepted) == (blind, 2)

    close_round(study)
    open_round(study, 1)
    catch_up(study)
    for reader in (ann, bob):
        submit_verdicts(reader, 1, round=1, reject=[2])
    assert (get_pairs(0), get_pairs(1)) == (blind, [["reject", "reject"]])


def test_unfinished_fix_blocks_a_new_round_until_it_is_cleared(study, ann):
    record_verdicts(ann, 0, 1, [Verdict(0, "clear", fix=WIDE_PATCH)])
    with raises_code("round_under_review"):
        open_round(study, 1)
    submit_verdicts(ann, 1, clear=[0])
    assert open_round(study, 1) == 1


def test_repeated_import_and_open_round_act_once(study, tmp_path):
    path = write_negation_model(tmp_path / "wide.onnx", dilate_px=7)
    assert [import_model(study, path, "Wide", description=DARK) for _ in range(2)] == [2, 2]
    assert [open_round(study, 2) for _ in range(2)] == [1, 1]
    assert [(item.model, item.closed) for item in list_rounds(study)] == [("Dark", True), ("Wide", False)]


def test_stale_close_request_leaves_the_next_round_open(study):
    close_round(study, expected_number=0)
    open_round(study, 1)
    with raises_code("round_closed"):
        close_round(study, expected_number=0)
    assert not list_rounds(study)[-1].closed


@pytest.mark.slow
def test_a_held_out_image_passes_or_fails_as_a_whole_and_never_trains(study, ann):
    submit_verdicts(ann, 1, accept=[0])
    hold_out_patients(study, ["A", "B"])
    with raises_code("image_held_out"):
        submit_verdicts(ann, 1, accept=[1])
    submit_verdicts(ann, 1, accept=[WHOLE_IMAGE])
    submit_verdicts(ann, 2, reject=[WHOLE_IMAGE])
    catch_up(study)
    result = get_progress(study)
    assert (result.passed, result.failed, result.patches, build_training_set(study).sources) == (1, 1, 3, ())
    assert [get_best_measurement(study, i)["status"] for i in (1, 2)] == ["ok", "not_measurable"]


def test_review_queue_is_ordered_by_uncertainty_and_excludes_the_core_set(study, ann):
    with study.transaction() as sql:
        sql.execute("UPDATE predictions SET doubt = [0.1, 0.9, 0.5][image_id]")
    assert list(get_queue(ann, "review").image_id) == [2, 3, 1]
    submit_verdicts(ann, 2, accept=[0, 1, 2])
    set_core(study, [1])
    assert get_queue(ann, "review")[["image_id", "done"]].to_numpy().tolist() == [[3, False], [2, True]]


@pytest.mark.slow
def test_assignments_filter_the_queue_and_give_a_projected_finish_date(study):
    ann, bob = (create_user_study(study, Role.PATHOLOGIST, name=name) for name in ("ann", "bob"))
    with raises_code("unknown_reader", match="eve"):
        assign_images(study, [1], ["eve"], "review")
    assign_images(study, [1, 2, 3], ["ann", "bob"], "review")
    assert [sorted(get_queue(reader, "review").image_id) for reader in (ann, bob)] == [[1, 3], [2]]
    submit_verdicts(ann, 1, accept=[0, 1, 2])
    with study.transaction() as sql:
        sql.execute("UPDATE verdicts SET created_at = created_at - INTERVAL 3 DAY")
        today = sql.fetch_value("SELECT utc_now()::DATE")
    reader_progress = get_reader_progress(study).set_index("reader")
    assert reader_progress.loc["ann", ["assigned", "done", "per_day"]].tolist() == [2, 1, 1 / 4]
    assert (reader_progress.projected_finish["ann"].date() - today).days == 4
    assert reader_progress.projected_finish.isna()["bob"]

    assign_images(study, [1], ["ann", "bob"], "review", readers_each=2)
    assert get_progress(study).accepted == 0
    unassign_images(study, [1], "review")
    assert get_progress(study).accepted == 3


@pytest.mark.slow
def test_next_step_reflects_the_review_progress(study, ann):
    steps = [get_overview(study).next_step.text]
    for action in (
        lambda: submit_verdicts(ann, 1, accept=[0, 1, 2]),
        lambda: [submit_verdicts(ann, image_id, reject=[0, 1, 2]) for image_id in (2, 3)],
        lambda: close_round(study),
    ):
        action()
        steps.append(get_overview(study).next_step.text)
    for step, expected_text in zip(
        steps, ("hold out", "2 images to go", "Close round 0", "Train the next"), strict=True
    ):
        assert expected_text in step


@pytest.mark.slow
def test_empty_prediction_does_not_resolve_a_rejected_patch(study, ann):
    record_verdicts(ann, 0, 1, [Verdict(0, "accept"), Verdict(3, "reject", "missed membrane")])
    close_round(study)
    open_round(study, 1)
    catch_up(study)
    assert open_review(ann, 1).asked == (1, 2, 3)
    assert get_progress(study).accepted_fraction == 1 / 10


@pytest.mark.slow
def test_unfinished_fix_carries_over_to_the_next_round_for_its_reader_only(study, ann, bob):
    record_verdicts(ann, 0, 1, [Verdict(0, "fix", fix=WIDE_PATCH), Verdict(1, "clear", fix=WIDE_PATCH)])
    close_round(study)
    open_round(study, 1)
    catch_up(study)
    ((patch, resumed),) = open_review(ann, 1).verdicts.items()
    assert (patch, resumed.verdict) == (1, "clear")
    assert np.array_equal(resumed.fix, WIDE_PATCH)
    assert open_review(bob, 1).verdicts == {}
    submit_verdicts(ann, 1, round=1, clear=[1])
    assert open_review(ann, 1).verdicts == {}
