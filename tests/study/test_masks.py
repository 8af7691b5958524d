"""Mask versions, and the measurements, training sets and model scores that depend on them."""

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
from benchmarks.support.enrolment import fetch_rows
from gbmcore.imaging import Box, PixelSize
from gbmcore.store.catalogue import fetch_referenced_files
from gbmcore.study import handle
from gbmcore.study.annotation import masks
from gbmcore.study.annotation.pixels import find_image
from gbmcore.study.annotation.regions import Region
from gbmcore.study.cohort.images import confirm_caption, set_scale
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, reinstate_patient, withdraw_patient
from gbmcore.study.cohort.sets import hold_out_patients, hold_out_site, set_core
from gbmcore.study.jobs.batching import process_batch
from gbmcore.study.jobs.scheduler import catch_up, count_pending_images, list_image_faults
from gbmcore.study.jobs.training_set import build_training_set, load_example
from gbmcore.study.review.models import compare_models, export_model, find_model, import_model
from gbmcore.study.review.queues import get_queue
from gbmcore.study.review.rounds import close_round, open_round
from gbmcore.study.review.verdicts import Verdict, open_review, record_verdicts
from tests.errors import raises_code

LEFT_THIRD = ((0, 0), (0, 255), (511, 255), (511, 0))


@pytest.mark.slow
def test_concurrent_save_conflicts_and_keeps_the_draft(study):
    ann, bob = sign_in_reader(study, "ann"), sign_in_reader(study, "bob")
    masks.save_draft(bob, 1, create_band_mask(20), base_id=None, regions=[Region("fold", LEFT_THIRD)])
    assert masks.open_drawing(ann, 1).drafting == ("bob",)
    first = masks.save_mask(ann, 1, create_band_mask(40), base_id=None)
    with raises_code("mask_version_conflict", match="ann saved"):
        masks.save_mask(bob, 1, create_band_mask(20), base_id=None)
    draft = masks.open_drawing(bob, 1)
    assert np.array_equal(draft.mask, create_band_mask(20)) and draft.regions == (Region("fold", LEFT_THIRD),)
    assert (draft.base_id, draft.head.mask_id) == (None, first)

    masks.save_mask(bob, 1, draft.mask, base_id=first)
    assert [version.author for version in masks.list_versions(ann, 1)] == ["bob", "ann"]
    assert np.array_equal(masks.load_mask(bob, first).mask, create_band_mask(40))
    assert not masks.open_drawing(bob, 1).is_draft


def test_mask_of_another_size_and_invalid_polygon_are_rejected(study):
    with raises_code("mask_size_mismatch", match="768 × 512"):
        masks.save_mask(sign_in_reader(study, "ann"), 1, create_band_mask().T, base_id=None)
    with raises_code("invalid_polygon"):
        Region("fold", ((0, 0), (1, 1), (float("nan"), 2)))


@pytest.mark.slow
def test_a_mask_that_is_sent_back_stops_counting_and_returns_to_its_author(study):
    ann, bob = sign_in_reader(study, "ann"), sign_in_reader(study, "bob")
    set_core(study, [1])
    mask_id = masks.save_mask(ann, 1, create_band_mask(40), base_id=None)
    catch_up(study)
    assert get_best_measurement(study, 1)["median_nm"] == pytest.approx(400, rel=0.01)
    assert (list(get_queue(ann, "check").image_id), list(get_queue(bob, "check").image_id)) == ([], [1])
    with raises_code("own_mask"):
        masks.check_mask(ann, mask_id, approved=True)
    masks.check_mask(bob, mask_id, approved=False, note="Too wide")
    assert (get_best_measurement(study, 1)["provenance"], build_training_set(study).sources) == (
        "automatic",
        (),
    )
    assert get_queue(ann, "draw").to_dict("records") == [
        {"image_id": 1, "label": "Image 1", "done": False, "note": "sent back"}
    ]


def test_only_a_mask_made_without_sight_of_a_prediction_is_independent(study):
    ann, bob = sign_in_reader(study, "ann"), sign_in_reader(study, "bob")
    start = masks.load_initial_prediction(ann, 1).mask
    corrected = masks.save_mask(ann, 1, start | create_band_mask(5), base_id=None, from_prediction=True)
    masks.save_mask(bob, 1, create_band_mask(31), base_id=corrected)
    open_review(ann, 2)
    masks.save_mask(ann, 2, create_band_mask(32), base_id=None)
    masks.save_mask(bob, 3, create_band_mask(33), base_id=None)
    heads = [masks.list_versions(bob, image_id)[0] for image_id in (1, 2, 3)]
    assert [(head.origin, head.independent) for head in heads] == [
        ("corrected", False),
        ("drawn", False),
        ("drawn", True),
    ]


def test_reimported_prediction_is_not_independent(study):
    prediction = masks.load_initial_prediction(sign_in_reader(study, "ann"), 1)
    masks.save_mask(sign_in_reader(study, "bob"), 1, prediction, base_id=None, imported=True)
    assert not masks.list_versions(study, 1)[0].independent


def test_import_over_a_corrected_prediction_is_not_independent(study):
    corrected = masks.save_mask(
        sign_in_reader(study, "ann"), 1, create_band_mask(32), base_id=None, from_prediction=True
    )
    bob = sign_in_reader(study, "bob")
    masks.save_mask(bob, 1, create_band_mask(33), base_id=corrected, imported=True)
    newest = masks.list_versions(bob, 1)[0]
    assert (newest.origin, newest.independent) == ("imported", False)


def test_held_out_prediction_is_hidden_from_the_annotator(study):
    hold_out_patients(study, ["A"])
    ann = sign_in_reader(study, "ann")
    with raises_code("image_held_out"):
        masks.load_initial_prediction(ann, 1)
    with raises_code("prediction_hidden"):
        masks.load_mask(ann, get_best_measurement(study, 1)["mask_id"])
    masks.save_draft(ann, 1, create_band_mask(), base_id=None)
    assert sorted(get_queue(ann, "review").image_id) == [2, 3]


@pytest.mark.slow
def test_scale_change_invalidates_measurements_and_predicts_unreviewed_images_again(study):
    ann = sign_in_reader(study, "ann")
    submit_verdicts(ann, 2, accept=[0])
    set_scale(study, [1, 2], PixelSize(12.0))
    assert (get_best_measurement(study, 1), get_best_measurement(study, 2), count_pending_images(study)) == (
        None,
        None,
        2,
    )
    catch_up(study)
    assert [get_best_measurement(study, i)["median_nm"] for i in (1, 2, 3)] == pytest.approx(
        [360, 360, 300], rel=0.01
    )
    assert fetch_rows(study, "SELECT nm_per_px FROM predictions ORDER BY image_id") == [(12,), (10,), (10,)]


@pytest.mark.slow
def test_prediction_at_a_very_different_scale_is_refused_until_the_next_round(study):
    submit_verdicts(sign_in_reader(study, "ann"), 2, accept=[0, 1, 2])
    close_round(study)
    set_scale(study, [1, 2], PixelSize(25.0))
    catch_up(study)
    assert get_best_measurement(study, 1)["median_nm"] is None
    assert "10 nm/px" in get_best_measurement(study, 1)["reason"]
    assert get_best_measurement(study, 2)["median_nm"] == pytest.approx(
        750, rel=0.01
    )  # a reader accepted its pixels
    open_round(study, 1)
    catch_up(study)
    assert get_best_measurement(study, 1)["median_nm"] == pytest.approx(750, rel=0.01)


@pytest.mark.slow
def test_replaced_prediction_leaves_no_orphan_file(study):
    confirm_caption(study, 1, Box(0, 0, 110, 768))
    catch_up(study)
    with study.read_transaction() as sql:
        assert {file.name for file in study.files.folder.glob("*/*")} == fetch_referenced_files(sql).keys()


@pytest.mark.slow
def test_corrupt_file_affects_only_its_own_image(study):
    corrupt_id, intact_id = add_band(study, "D", 10), add_band(study, "E", 11)
    study.files.path(find_image(study, corrupt_id).picture_file).write_bytes(b"")
    catch_up(study)
    assert [(fault["image_id"], "damaged" in fault["cause"]) for fault in list_image_faults(study)] == [
        (corrupt_id, True)
    ]
    assert (get_best_measurement(study, intact_id)["status"], count_pending_images(study)) == ("ok", 0)


@pytest.mark.slow
def test_corrupt_old_model_marks_no_image_as_faulty(study, tmp_path):
    wide = import_model(
        study, write_negation_model(tmp_path / "w.onnx", dilate_px=7), "Wide", description=DARK
    )
    open_round(
        study,
        import_model(study, write_negation_model(tmp_path / "n.onnx", dilate_px=3), "New", description=DARK),
    )
    study.files.path(find_model(study, wide).model_file).write_bytes(b"")
    masks.save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(32), base_id=None)
    with raises_code("stored_file_damaged"):
        catch_up(study)
    assert list_image_faults(study) == []
    assert [source.image_id for source in build_training_set(study).sources] == [1]
    assert list(compare_models(study, [3]).dice) == [2 * 31 / 64]  # rows 99–131 against 100–132


def test_withdrawal_during_a_measurement_records_no_fault(study):
    def withdraw_and_load():
        withdraw_patient(study, "A", "Asked")
        find_image(study, 1)

    process_batch(study, [(1, withdraw_and_load)])
    reinstate_patient(study, "A")
    assert list_image_faults(study) == []


@pytest.mark.slow
def test_image_that_repeatedly_crashes_the_job_is_marked_as_faulty(study):
    crashing_id = add_band(study, "D", 10)
    (study.folder / "jobs" / "in-hand" / str(crashing_id)).write_bytes(b"...")
    catch_up(study)
    assert "memory" in list_image_faults(study)[0]["cause"]


def test_captions_excluded_regions_and_unaccepted_patches_carry_no_loss(study):
    ann = sign_in_reader(study, "ann")
    masks.save_mask(ann, 1, create_band_mask(), base_id=None, regions=[Region("mesangium", LEFT_THIRD)])
    submit_verdicts(ann, 2, accept=[1], reject=[0])
    confirm_caption(study, 1, Box(480, 0, 512, 768))
    drawn, accepted = (load_example(study, source) for source in build_training_set(study).sources)
    assert (drawn.drawn, accepted.drawn) == (True, False)
    expected = np.zeros((2, 512, 768), bool)
    expected[0, :480, 256:] = expected[1, :256, 256:512] = True
    assert np.array_equal([drawn.labelled, accepted.labelled], expected)
    assert np.array_equal(accepted.mask, create_band_mask() & expected[1])
    assert np.ptp(drawn.pixels[480:]) == 0


def test_training_example_lists_the_fixed_patches(study):
    verdicts = [Verdict(0, "accept"), Verdict(1, "fix", fix=create_band_mask(40)[:256, 256:512])]
    record_verdicts(sign_in_reader(study, "ann"), 0, 2, verdicts)
    [source] = build_training_set(study).sources
    assert load_example(study, source).fixed == (Box(0, 256, 256, 512),)


@pytest.mark.slow
def test_training_and_test_patients_are_disjoint_and_not_held_out(study):
    patient_by_image = {1: "A", 2: "B", 3: "C"}
    for seed, patient_id in enumerate("CDDEEFFGG", 10):
        patient_by_image[add_band(study, patient_id, seed)] = patient_id
    for image_id in patient_by_image:
        masks.save_mask(sign_in_reader(study, "ann"), image_id, create_band_mask(31), base_id=None)
    enrol_patients(study, Enrolment("B", site="Far"))
    hold_out_patients(study, ["A"])
    hold_out_site(study, "Far")
    sources = build_training_set(study).sources
    train, test = (
        {patient_by_image[source.image_id] for source in sources if source.test == is_test}
        for is_test in (False, True)
    )
    assert (len(test), train & test, train | test) == (1, set(), set("CDEFG"))


@pytest.mark.slow
def test_models_are_compared_in_dice_and_nanometres_on_independent_masks_only(study, tmp_path):
    wide = write_negation_model(tmp_path / "wide.onnx", dilate_px=7)
    import_model(study, wide, "Wide", description=DARK)
    masks.save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(32), base_id=None)
    masks.save_mask(sign_in_reader(study, "ann"), 2, create_band_mask(60), base_id=None, from_prediction=True)
    catch_up(study)
    compared = compare_models(study)
    # Rows 100–130 and 97–133 against the drawn 100–132.
    assert list(compared.dice) == pytest.approx([2 * 30 / 62, 2 * 32 / 68])
    assert list(compared.bias_nm) == pytest.approx([-20, 40], abs=3)  # 1% of the thickness
    assert list(compared.images) == [1, 1]


@pytest.mark.slow
def test_new_measurement_version_invalidates_model_scores(study, monkeypatch):
    masks.save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(32), base_id=None)
    catch_up(study)
    monkeypatch.setattr(handle, "MEASUREMENT_VERSION", handle.MEASUREMENT_VERSION + 1)
    study = handle.open_study(study.folder)
    assert compare_models(study).empty
    catch_up(study)
    assert list(compare_models(study).bias_nm) == pytest.approx([-20], abs=3)


def test_reimported_model_is_detected_as_a_duplicate(study, tmp_path):
    (tmp_path / "out.onnx").write_bytes(export_model(study, 1))
    with raises_code("duplicate_model", match="as Dark"):
        import_model(study, tmp_path / "out.onnx", "Other")
