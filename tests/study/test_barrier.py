"""Storing a model's slits and deposits, and readers' corrections of them."""

import numpy as np
import pytest

from benchmarks.support.band_study import (
    SHAPE,
    add_band,
    copy_study,
    create_band_mask,
    get_best_measurement,
    sign_in_reader,
    submit_verdicts,
)
from benchmarks.support.barrier_study import (
    DEPOSIT_AREA,
    EDGE_ROW,
    SLITS,
    create_barrier_study,
    get_findings,
    patch_predictions,
)
from benchmarks.support.enrolment import fetch_rows
from gbmcore.imaging import PixelSize
from gbmcore.imaging.barrier import DepositSite
from gbmcore.imaging.rle import encode_rle
from gbmcore.study.annotation import barrier, barrier_drafts, drafts, masks
from gbmcore.study.annotation.barrier import BarrierFinding
from gbmcore.study.annotation.barrier_drafts import BarrierChange
from gbmcore.study.annotation.blinding import is_unblinded
from gbmcore.study.annotation.corrections import save_edits
from gbmcore.study.backup import back_up, check, restore
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.cohort.patients import rename_patient
from gbmcore.study.cohort.sets import hold_out_patients
from gbmcore.study.jobs.on_demand import process_images
from gbmcore.study.jobs.scheduler import catch_up, count_pending_images
from gbmcore.study.jobs.training_options import (
    TrainingOptions,
    convert_training_options,
    parse_training_options,
)
from gbmcore.study.jobs.training_set import build_training_set, load_example
from gbmcore.study.review.rounds import close_round, open_round
from tests.errors import raises_code

pytestmark = pytest.mark.slow

SLIT_FINDING, DEPOSIT_FINDING = BarrierFinding
NEW_SLIT = (EDGE_ROW, 130.0)
INTERVAL_COLUMNS = ("median_nm", "median_low_nm", "median_high_nm")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return create_barrier_study(tmp_path_factory.mktemp("barrier"))


@pytest.fixture
def study(template, tmp_path):
    return copy_study(template, tmp_path)


@pytest.fixture
def ann(study):
    return sign_in_reader(study, "ann")


def open_finding(reader, finding=SLIT_FINDING, image_id=1):
    return barrier.open_barrier(reader, image_id).findings[finding]


def edit_finding(reader, finding=SLIT_FINDING, image_id=1, *, save=True, **change):
    base = open_finding(reader, finding, image_id).base
    barrier_drafts.change_barrier_draft(reader, image_id, finding, [BarrierChange(**change)], base)
    return barrier.save_barrier(reader, image_id, finding, base) if save else base


def encode_area(area):
    mask = np.zeros(SHAPE, bool)
    mask[area] = True
    return encode_rle(mask)


def get_numbers(study, image_id=1):
    measurement = get_best_measurement(study, image_id)
    return [measurement[name] for name in INTERVAL_COLUMNS], get_findings(study, image_id).to_rows()


def test_accepting_resaving_and_confirming_change_no_number(study, ann):
    expected = get_numbers(study)
    assert expected[0] == pytest.approx([300, 300 / 1.1, 330], rel=0.01)
    assert get_findings(study, 1).slit_count == len(SLITS)
    assert get_findings(study, 1).deposits.length_nm == pytest.approx(1000, rel=0.1)

    submit_verdicts(ann, 1, accept=[0, 1, 2])
    drafts.start_from_prediction(ann, 2)
    mask_id = drafts.save_version(ann, 2)
    barrier.confirm_barrier(ann, 2, mask_id=mask_id)
    catch_up(study)
    assert [get_best_measurement(study, each)["provenance"] for each in (1, 2)] == ["accepted", "drawn"]
    assert get_numbers(study, 1) == get_numbers(study, 2) == expected
    assert [get_findings(study, each).foot_processes.is_proposal for each in (1, 2)] == [True, False]


def test_a_correction_replaces_the_proposal_and_survives_a_round_and_a_new_scale(study, ann):
    edit_finding(ann, save=False, removed=SLITS[:3], added=[NEW_SLIT])
    assert count_pending_images(study) == 0
    assert save_edits(ann, 1)
    assert get_findings(study, 1).foot_processes is None  # the proposal is hidden at once
    assert count_pending_images(study) == 1
    close_round(study)
    open_round(study, 1)
    with patch_predictions(SLITS[:4]):
        catch_up(study)
        findings = get_findings(study, 1)
        assert (findings.slit_count, findings.deposits.is_proposal) == (len(SLITS) - 2, True)
        assert get_findings(study, 1, "latest_prediction").slit_count == 4
        assert len(barrier.load_effective_segmentation(study, 1).barrier.slits) == len(SLITS) - 2

        set_scale(study, [1], PixelSize(12))
        assert get_findings(study, 1).labelled == {}
        process_images(study, [1])
    expected_nm = pytest.approx(1.2 * findings.foot_process_width_nm, rel=0.03)
    assert get_findings(study, 1).foot_process_width_nm == expected_nm


def test_a_check_can_be_withdrawn_and_restored_and_every_step_is_kept(study, ann):
    first_id = edit_finding(ann, DEPOSIT_FINDING, runs={0: encode_area(DEPOSIT_AREA)})
    assert barrier.save_barrier(ann, 1, DEPOSIT_FINDING, open_finding(ann, DEPOSIT_FINDING).base) == first_id
    barrier.withdraw_check(ann, 1, DEPOSIT_FINDING, first_id)
    assert get_findings(study, 1).deposits.is_present

    barrier_drafts.restart_barrier_draft(ann, 1, DEPOSIT_FINDING, first_id)
    save_edits(ann, 1)
    process_images(study, [1])
    assert get_findings(study, 1).deposit_fraction == 0
    assert len(open_finding(ann, DEPOSIT_FINDING).versions) == 3
    assert fetch_rows(study, "SELECT action FROM audit WHERE action LIKE '%deposits' ORDER BY rowid") == [
        ("correct deposits",),
        ("withdraw check of deposits",),
        ("correct deposits",),
    ]


def test_concurrent_edits_conflict_and_merge_without_doubling_a_slit(study, ann):
    bob = sign_in_reader(study, "bob")
    near_slit, other_slit = (EDGE_ROW, NEW_SLIT[1] + 3), (EDGE_ROW, 190.0)
    base = edit_finding(bob, save=False, removed=[SLITS[0]], added=[near_slit, other_slit])
    head_id = edit_finding(ann, removed=[SLITS[1]], added=[NEW_SLIT])
    with raises_code("barrier_version_conflict"):
        barrier.save_barrier(bob, 1, SLIT_FINDING, base)
    barrier_drafts.rebase_barrier_draft(bob, 1, SLIT_FINDING, head_id, merge=True)
    barrier.save_barrier(bob, 1, SLIT_FINDING, base)
    assert set(map(tuple, open_finding(ann).labels.slits)) == {*SLITS[2:], NEW_SLIT, other_slit}

    for finding, change, code in (
        (SLIT_FINDING, {"added": [(SHAPE[0], 0)]}, "slit_outside_image"),
        (DEPOSIT_FINDING, {"runs": {9: [0, 1]}}, "unknown_deposit_site"),
    ):
        with raises_code(code):
            edit_finding(ann, finding, **change)
    with raises_code("unknown_mask"):
        barrier.save_barrier(ann, 2, SLIT_FINDING, base)


def test_a_drawn_mask_stays_blind_and_a_later_stretch_does_not_read_as_effaced(study, ann):
    mask_id = masks.save_mask(ann, 1, create_band_mask(), base_id=None)
    assert len(open_finding(ann).labels.slits) == 0
    process_images(study, [1])
    assert get_findings(study, 1).slit_count == len(SLITS)  # the proposal, measured on the drawn mask

    edit_finding(ann, added=SLITS[:5])
    assert not is_unblinded(ann, 1)
    process_images(study, [1])
    expected = get_findings(study, 1).foot_processes
    assert expected.slit_count == 5

    masks.save_mask(ann, 1, create_band_mask() | create_band_mask(top=400), base_id=mask_id)
    process_images(study, [1])
    result = get_findings(study, 1).foot_processes
    assert result.wall_length_nm == pytest.approx(2 * expected.wall_length_nm, rel=0.02)
    assert result.width_nm == pytest.approx(expected.width_nm, rel=0.01)


def test_correcting_the_models_mask_needs_no_round_and_drops_a_useless_interval(study, ann):
    close_round(study)
    image_id = add_band(study, "W", 7)
    with patch_predictions(relative_error=0.9):
        process_images(study, [image_id])
    assert get_best_measurement(study, image_id)["reason_code"] == "interval_too_wide"

    bob = sign_in_reader(study, "bob")
    shown_id = drafts.open_correction(ann, image_id).model_mask_id
    assert is_unblinded(ann, image_id)
    assert not masks.open_drawing(ann, image_id).is_draft
    for reader, rows in ((ann, np.s_[100:102]), (bob, np.s_[127:130])):
        drafts.change_draft(
            reader, image_id, [drafts.DraftChange(False, encode_area(rows))], base_id=shown_id
        )
    drafts.rebase_draft(bob, image_id, drafts.save_version(ann, image_id), merge=True)
    drafts.save_version(bob, image_id)
    process_images(study, [image_id])
    assert get_numbers(study, image_id)[0] == [pytest.approx(250, rel=0.01), None, None]
    assert get_findings(study, image_id).slit_count == len(SLITS)


def test_checked_labels_teach_the_next_round_unless_the_patient_is_held_out(study, ann):
    held_out_id = add_band(study, "H", 7)
    hold_out_patients(study, ["H"])
    masks.save_mask(ann, held_out_id, create_band_mask(), base_id=None)
    edit_finding(ann, image_id=held_out_id, added=SLITS)
    submit_verdicts(ann, 1, accept=[0])
    edit_finding(ann, added=[NEW_SLIT], save=False)
    edit_finding(ann, DEPOSIT_FINDING, 2, runs={DepositSite.MESANGIAL: encode_area(np.s_[:5])})

    stored_options = convert_training_options(
        TrainingOptions("fast", None, None, build_training_set(study).sources)
    )
    sources = parse_training_options(stored_options).sources
    examples = {source.image_id: load_example(study, source) for source in sources}
    assert {key: (each.is_slit_labelled, each.is_deposit_labelled) for key, each in examples.items()} == {
        1: (False, False),
        2: (False, True),
    }
    assert (examples[2].barrier.deposits[:5] == DepositSite.MESANGIAL).all()
    assert examples[2].barrier_labelled.all()
    assert not examples[2].labelled.any()


def test_backup_renaming_and_erasure_cover_the_labels(study, ann, tmp_path):
    edit_finding(ann, added=[NEW_SLIT])
    edit_finding(ann, DEPOSIT_FINDING, runs={0: [0, 1]}, save=False)
    process_images(study, [1])
    [(file_name,)] = fetch_rows(study, "SELECT barrier_file FROM barrier_versions")
    back_up(study, tmp_path / "backup.zip")
    restored = restore(tmp_path / "backup.zip", tmp_path / "restored")
    assert len(open_finding(sign_in_reader(restored, "bob")).labels.slits) == len(SLITS) + 1
    restored.files.remove([file_name])
    assert len(check(restored)) == 1

    rename_patient(study, "A", "Z")
    assert get_findings(study, 1).slit_count == len(SLITS) + 1
    erase_patient(study, "Z", "Consent withdrawn")
    for table in ("barrier_versions", "barrier_drafts", "barrier_measurements"):
        assert fetch_rows(study, f"FROM {table} WHERE image_id = 1") == []
    assert study.files.find_fault(file_name) == "missing"
    assert check(study) == []
