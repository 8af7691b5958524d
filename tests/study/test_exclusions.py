"""The band is 300 nm thick, and 600 nm over the two thirds of it that the model excludes as a deposit."""

import numpy as np
import pytest

from benchmarks.support.band_study import (
    SHAPE,
    add_band,
    add_excluded_band,
    create_band_mask,
    create_deposit_mask,
    get_best_measurement,
    sign_in_reader,
    submit_verdicts,
)
from benchmarks.support.enrolment import fetch_rows
from gbmcore.imaging import PixelSize, encode_segmentation_png, read_segmentation
from gbmcore.imaging.rle import encode_rle
from gbmcore.imaging.segmentation import ExclusionReason, Segmentation
from gbmcore.morphometry import Profile, SampleStatus
from gbmcore.study.annotation import drafts, masks
from gbmcore.study.annotation.drafts import DraftChange
from gbmcore.study.annotation.regions import Region
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.cohort.sets import hold_out_patients
from gbmcore.study.jobs.scheduler import catch_up, count_pending_images
from gbmcore.study.jobs.training_set import build_training_set, load_example
from gbmcore.study.review.rounds import close_round, open_round
from gbmcore.study.review.verdicts import Verdict, open_review, record_verdicts
from gbmcore.study.settings import change_settings
from gbmcore.web.viewer import tasks
from tests.errors import raises_code

REFUSAL = "The model is too unsure."
THIN_NM, THICK_NM = pytest.approx(300, rel=0.01), pytest.approx(600, rel=0.01)
NO_EXCLUSIONS = np.zeros((256, 256), np.uint8)
EMPTY_PATCH = np.zeros((256, 256), bool)


@pytest.fixture
def ann(study):
    return sign_in_reader(study, "ann")


@pytest.fixture
def bob(study):
    return sign_in_reader(study, "bob")


def measure_best(study, image_id):
    catch_up(study)
    return get_best_measurement(study, image_id)


def measure_excluded_lengths_nm(study, image_id):
    return Profile.from_bytes(study.files.read(measure_best(study, image_id)["profile_file"])).left_out_nm()


def download_mask(study, mask_id):
    return read_segmentation(encode_segmentation_png(masks.load_mask(study, mask_id)), SHAPE)


def start_next_round(study):
    close_round(study)
    open_round(study, 1)
    catch_up(study)


@pytest.mark.slow
@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize("refusal", [None, REFUSAL])
def test_accepting_everything_keeps_the_thickness_or_the_refusal(study, ann, refusal, held_out):
    image_id = add_excluded_band(study, refusal=refusal)
    if held_out:
        hold_out_patients(study, ["X"])
    submit_verdicts(ann, image_id, accept=open_review(ann, image_id).asked)
    result = measure_best(study, image_id)
    expected = (None, REFUSAL, "low_confidence") if refusal else (THIN_NM, None, None)
    assert (result["median_nm"], result["reason"], result["reason_code"]) == expected
    assert result["provenance"] == "accepted"


@pytest.mark.slow
def test_widening_an_excluded_stretch_threefold_does_not_restore_it(study, ann):
    image_id = add_excluded_band(study)
    record_verdicts(ann, 0, image_id, [Verdict(0, "fix", fix=create_band_mask(180, top=40)[:256, :256])])
    submit_verdicts(ann, image_id, accept=[1, 2])
    assert measure_best(study, image_id)["max_nm"] <= 600
    assert SampleStatus.MESANGIUM_OR_DEPOSIT in measure_excluded_lengths_nm(study, image_id)


@pytest.mark.slow
def test_a_patch_keeps_the_exclusions_of_the_round_that_accepted_it(study, ann):
    image_id = add_excluded_band(study)
    submit_verdicts(ann, image_id, accept=[0, 1])
    start_next_round(study)  # its prediction excludes nothing
    assert (
        open_review(ann, image_id).segmentation.exclusions[130, 100] == ExclusionReason.MESANGIUM_OR_DEPOSIT
    )
    submit_verdicts(ann, image_id, round=1, accept=[2])
    assert measure_best(study, image_id)["median_nm"] == THIN_NM


@pytest.mark.slow
def test_reader_restores_and_excludes_stretches_reversibly(study, ann):
    image_id = add_excluded_band(study)
    restorations = [Verdict(patch, "accept", exclusions=NO_EXCLUSIONS) for patch in (0, 1)]
    fold = Verdict(2, "accept", exclusions=NO_EXCLUSIONS + np.uint8(ExclusionReason.FOLD))
    record_verdicts(ann, 0, image_id, [*restorations, fold])
    assert measure_best(study, image_id)["median_nm"] == THICK_NM
    assert SampleStatus.EXCLUDED in measure_excluded_lengths_nm(study, image_id)
    assert np.array_equal(open_review(ann, image_id).verdicts[2].exclusions, fold.exclusions)
    submit_verdicts(ann, image_id, accept=[0, 1, 2])
    assert measure_best(study, image_id)["median_nm"] == THIN_NM


@pytest.mark.slow
def test_restoring_one_stretch_of_a_refused_image_measures_only_that_stretch(study, ann):
    image_id = add_excluded_band(study, refusal=REFUSAL)
    submit_verdicts(ann, image_id, accept=[0, 1, 2])
    record_verdicts(ann, 0, image_id, [Verdict(0, "accept", exclusions=NO_EXCLUSIONS)])
    result = measure_best(study, image_id)
    assert (result["median_nm"], result["min_nm"]) == (THICK_NM, THICK_NM)
    assert SampleStatus.IMAGE_REFUSED in measure_excluded_lengths_nm(study, image_id)


@pytest.mark.slow
def test_a_restoration_by_one_of_two_readers_goes_to_adjudication(study, ann, bob):
    change_settings(study, readers_per_image=2)
    image_id = add_excluded_band(study)
    restorations = [Verdict(patch, "accept", exclusions=NO_EXCLUSIONS) for patch in (0, 1)]
    record_verdicts(ann, 0, image_id, [*restorations, Verdict(2, "accept")])
    submit_verdicts(bob, image_id, accept=[0, 1, 2])
    assert measure_best(study, image_id)["median_nm"] == THIN_NM
    eve = sign_in_reader(study, "eve")
    assert open_review(eve, image_id, adjudicating=True).asked == (0, 1)
    submit_verdicts(eve, image_id, adjudicating=True, accept=[0, 1])
    assert measure_best(study, image_id)["median_nm"] == THIN_NM
    record_verdicts(eve, 0, image_id, restorations, adjudicating=True)
    assert measure_best(study, image_id)["median_nm"] == THICK_NM


@pytest.mark.slow
@pytest.mark.parametrize("reader_count", [1, 2])
@pytest.mark.parametrize("kind", ["reject", "fix", "clear"])
def test_rejected_and_erased_stretches_are_not_measured_before_the_review_ends(
    study, ann, kind, reader_count
):
    change_settings(study, readers_per_image=reader_count)
    image_id = add_band(study, "D", 9, create_deposit_mask())
    assert measure_best(study, image_id)["median_nm"] == THICK_NM
    fix = None if kind == "reject" else EMPTY_PATCH
    record_verdicts(ann, 0, image_id, [Verdict(patch, kind, fix=fix) for patch in (0, 1)])
    assert get_best_measurement(study, image_id) is None  # the outdated number is hidden at once
    result = measure_best(study, image_id)
    assert (result["median_nm"], result["provenance"], count_pending_images(study)) == (
        THIN_NM,
        "automatic",
        0,
    )
    prediction_query = "SELECT median_nm FROM current_measurements WHERE latest_prediction AND image_id = ?"
    assert fetch_rows(study, prediction_query, image_id) == [(THICK_NM,)]


@pytest.mark.slow
def test_an_erased_stretch_stays_erased_in_the_next_round(study, ann):
    image_id = add_band(study, "D", 9, create_deposit_mask())
    catch_up(study)
    record_verdicts(ann, 0, image_id, [Verdict(patch, "fix", fix=EMPTY_PATCH) for patch in (0, 1)])
    start_next_round(study)
    assert get_best_measurement(study, image_id)["median_nm"] == THIN_NM


@pytest.mark.slow
def test_partly_reviewed_prediction_at_a_very_different_scale_is_refused(study, ann):
    submit_verdicts(ann, 1, reject=[0])
    set_scale(study, [1], PixelSize(25.0))
    assert measure_best(study, 1)["reason_code"] == "predicted_at_other_scale"


@pytest.mark.slow
def test_each_excluded_stretch_has_its_own_reason(study, ann):
    mask = np.zeros(SHAPE, bool)
    mask[100:110, :570] = True  # patch 2 holds 580 px, under the 1% at which it is asked
    image_id = add_band(study, "D", 9, mask)
    automatic = measure_excluded_lengths_nm(study, image_id)
    assert open_review(ann, image_id).asked == (0, 1)
    submit_verdicts(ann, image_id, accept=[0, 1])
    assert measure_excluded_lengths_nm(study, image_id) == automatic
    submit_verdicts(ann, image_id, reject=[1])
    excluded_nm = measure_excluded_lengths_nm(study, image_id)
    assert SampleStatus.EXCLUDED not in excluded_nm
    assert excluded_nm[SampleStatus.REJECTED] == pytest.approx((570 - 256) * 10, abs=150)


@pytest.mark.slow
@pytest.mark.parametrize("refusal", [None, REFUSAL])
def test_a_drawing_from_a_prediction_keeps_its_exclusions_until_they_are_restored(study, ann, refusal):
    image_id = add_excluded_band(study, refusal=refusal)
    drafts.start_from_prediction(ann, image_id)
    drafts.change_draft(
        ann, image_id, [DraftChange(True, encode_rle(create_band_mask(2, top=98)))], base_id=None
    )
    drafts.change_draft(
        ann, image_id, [DraftChange(False, encode_rle(create_band_mask(2, top=98)))], base_id=None
    )
    first_id = drafts.save_version(ann, image_id)
    result = measure_best(study, image_id)
    assert (result["median_nm"], result["reason"]) == (None if refusal else THIN_NM, refusal)
    restore_all = DraftChange(True, exclusions={0: [0, SHAPE[0] * SHAPE[1]]})
    drafts.change_draft(ann, image_id, [restore_all], base_id=first_id)
    drafts.save_version(ann, image_id)
    assert measure_best(study, image_id)["median_nm"] == THICK_NM
    drafts.start_from_version(ann, image_id, first_id)
    drafts.save_version(ann, image_id)
    assert measure_best(study, image_id)["median_nm"] == result["median_nm"]


def test_an_unknown_exclusion_reason_is_refused(ann):
    with raises_code("unknown_exclusion_reason"):
        drafts.change_draft(ann, 1, [DraftChange(True, exclusions={99: [0, 5]})], base_id=None)


@pytest.mark.slow
def test_an_import_keeps_exclusions_from_its_file_its_last_version_or_its_prediction(study, ann, bob):
    image_id = add_excluded_band(study)
    first_id = drafts.import_mask(ann, image_id, create_deposit_mask(), base_id=None)
    assert measure_best(study, image_id)["median_nm"] == THIN_NM
    edited = create_deposit_mask()
    edited[160:162, :500] = True
    drafts.import_mask(ann, image_id, Segmentation.from_mask(edited), base_id=first_id)
    assert measure_best(study, image_id)["median_nm"] == THIN_NM
    drafts.import_mask(bob, 1, download_mask(bob, first_id), base_id=None)
    assert measure_best(study, 1)["median_nm"] == THIN_NM
    assert not masks.list_versions(bob, 1)[0].independent


@pytest.mark.slow
def test_a_refusal_survives_a_download_and_an_import(study, ann):
    image_id = add_excluded_band(study, refusal=REFUSAL)
    drafts.start_from_prediction(ann, image_id)
    drafts.import_mask(ann, 1, download_mask(ann, drafts.save_version(ann, image_id)), base_id=None)
    assert measure_best(study, 1)["reason_code"] == "low_confidence"


def test_a_polygon_can_still_be_removed_after_its_version_is_downloaded_and_imported(ann):
    fold = Region("fold", ((0, 0), (0, 255), (511, 255), (511, 0)))
    first_id = masks.save_mask(ann, 1, create_band_mask(32), base_id=None, regions=[fold])
    second_id = drafts.import_mask(ann, 1, download_mask(ann, first_id), base_id=first_id)
    drafts.change_draft(ann, 1, [DraftChange(False, region=fold)], base_id=second_id)
    assert not masks.load_mask(ann, drafts.save_version(ann, 1)).exclusions.any()


@pytest.mark.slow
@pytest.mark.parametrize("refusal", [None, REFUSAL])
def test_excluded_membrane_carries_no_loss_and_erased_membrane_is_background(study, ann, refusal):
    image_id = add_excluded_band(study, refusal=refusal)
    verdicts = [Verdict(0, "accept"), Verdict(1, "fix", fix=EMPTY_PATCH), Verdict(2, "accept")]
    record_verdicts(ann, 0, image_id, verdicts)
    example = load_example(study, build_training_set(study).sources[0])
    assert list(example.labelled[115, [128, 384, 640]]) == [False, True, not refusal]
    assert not example.mask[115, 384]


@pytest.mark.slow
def test_sending_back_a_version_restores_the_last_approved_one(study, ann, bob):
    first_id = masks.save_mask(ann, 1, create_band_mask(40), base_id=None)
    masks.check_mask(bob, first_id, approved=True)
    second_id = masks.save_mask(ann, 1, create_band_mask(60), base_id=first_id)
    assert measure_best(study, 1)["median_nm"] == THICK_NM
    masks.check_mask(bob, second_id, approved=False, note="Too wide")
    assert measure_best(study, 1)["median_nm"] == pytest.approx(400, rel=0.01)
    assert [source.mask_id for source in build_training_set(study).sources] == [first_id]


def test_turning_fixing_off_blocks_no_verdict_and_loses_no_fix(study, ann):
    fix = create_band_mask(40)[:256, :256]
    record_verdicts(ann, 0, 1, [Verdict(0, "fix", fix=fix), Verdict(1, "clear", fix=fix)])
    change_settings(study, fix_and_accept=False)
    assert list(open_review(ann, 1).verdicts) == [0]
    queued = [{"patch": patch, "verdict": "fix", "fix": encode_rle(fix)} for patch in (0, 1)]
    edits = [{"number": 1, "verdicts": [*queued, {"patch": 2, "verdict": "reject"}]}]
    batch = tasks.Batch[tasks.ReviewEdit](owner="ann", stream="tab", base=None, edits=edits)
    tasks.edit_review(ann, batch, 0, "review", 1)
    outcomes = fetch_rows(
        study, "SELECT patch, outcome FROM patch_outcomes WHERE image_id = 1 ORDER BY patch"
    )
    assert outcomes == [(0, "fixed"), (1, "waiting"), (2, "rejected")]
    change_settings(study, fix_and_accept=True)
    assert np.array_equal(open_review(ann, 1).verdicts[1].fix, fix)


@pytest.mark.slow
def test_undecided_exclusion_carries_over_to_the_next_round(study, ann):
    fold = NO_EXCLUSIONS + np.uint8(ExclusionReason.FOLD)
    record_verdicts(ann, 0, 1, [Verdict(0, "clear", exclusions=fold)])
    start_next_round(study)
    assert np.array_equal(open_review(ann, 1).verdicts[0].exclusions, fold)
