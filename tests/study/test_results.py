import threading

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.support.band_study import copy_study
from benchmarks.support.cohorts import add_drawn_masks, add_readings, add_round, create_cohort_study
from benchmarks.support.users import create_user_study
from gbmcore.imaging import PixelSize
from gbmcore.study.annotation.blinding import is_unblinded
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, update_patient, withdraw_patient
from gbmcore.study.cohort.sets import hold_out_site
from gbmcore.study.handle import create_study
from gbmcore.study.results import agreement, classes
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.live import compute_full_analysis, get_live_analysis, record_shown_rows
from gbmcore.study.results.tables import Selection, format_coverage_sentence, get_overall_row
from gbmcore.study.roles import Role


@pytest.fixture(scope="module")
def template_cohort(tmp_path_factory):
    return create_cohort_study(tmp_path_factory.mktemp("cohort"))


@pytest.fixture
def cohort(template_cohort, tmp_path):
    study, medians = template_cohort
    return copy_study(study, tmp_path), medians


def get_tables(study, *parts, **selection):
    return get_live_analysis(study, Selection(**selection), parts, finished=True).tables


@pytest.mark.slow
def test_methods_of_an_empty_study_describe_no_analysis(tmp_path):
    text = compute_full_analysis(create_study(tmp_path / "s"), Selection()).tables["methods"]["text"][0]
    assert "0 patients" in text
    assert not any(
        claim in text for claim in ("support vector", "Bland", "U-Net", "bootstrap", "was measured")
    )


@pytest.mark.slow
def test_a_biopsys_features_are_the_mean_over_its_images_of_the_chosen_masks(cohort):
    study, medians = cohort
    add_drawn_masks(study, {1: 900})
    first = {
        masks: get_tables(study, masks=masks)["patients"].iloc[0]
        for masks in ("best", "reviewed", "automatic")
    }
    assert first["best"]["median_nm"] == pytest.approx((900 + medians[2]) / 2)
    assert first["reviewed"]["median_nm"] == pytest.approx(900)
    assert first["automatic"]["median_nm"] == pytest.approx((medians[1] + medians[2]) / 2)
    assert first["best"][["drawn_images", "automatic_images"]].tolist() == [1, 1]
    assert format_coverage_sentence(get_tables(study, masks="reviewed"), "images") == (
        "Images included: 1 with a drawn mask. Left out: 47 that no reader has drawn or accepted."
    )


@pytest.mark.slow
def test_stale_measurements_and_withdrawn_patients_are_left_out(cohort):
    study, medians = cohort
    get_tables(study)
    set_scale(study, [1], PixelSize(12), override=True)
    withdraw_patient(study, "P01", "Asked to leave")
    tables = get_tables(study)
    assert tables["patients"]["median_nm"][0] == pytest.approx(medians[2])
    assert "P01" not in set(tables["patients"]["patient_id"])
    assert format_coverage_sentence(tables, "images").endswith("Left out: 1 not measured yet.")


@pytest.mark.slow
def test_agreement_uses_unedited_predictions_and_separates_patients_outside_training(cohort):
    study, medians = cohort
    add_round(study, medians, trained_on=[f"P{n:02}" for n in range(12)])
    add_drawn_masks(study, dict.fromkeys(medians, 900))
    manual = {image: 0.9 * nm + 30 + (image % 5) * (20 if image > 24 else 2) for image, nm in medians.items()}
    add_readings(study, "ada", manual)
    tables = get_tables(study, "agreement")
    for comparison, images in (
        (agreement.EVERY_PATIENT, range(1, 49)),
        (agreement.OUTSIDE_TRAINING, range(25, 49)),
    ):
        line = stats.linregress([medians[image] for image in images], [manual[image] for image in images])
        result = get_overall_row(tables["agreement"], comparison=comparison)
        assert result[["pairs", "slope", "r_squared"]].tolist() == pytest.approx(
            [len(images), line.slope, line.rvalue**2]
        )
    assert tables["pairs"]["manual_sd_nm"].to_numpy() == pytest.approx(10)


@pytest.mark.slow
def test_the_model_is_compared_as_one_more_reader_and_unblinded_readings_only_on_request(cohort):
    study, medians = cohort
    add_readings(study, "ada", {image: nm + 10 for image, nm in medians.items()})
    add_readings(study, "bo", {image: nm + 30 for image, nm in medians.items()}, blind=False)
    blind = get_tables(study, "agreement")
    assert get_overall_row(blind["agreement"], comparison=agreement.READER_READER) is None
    assert "Left out: 48 made after seeing another value" in format_coverage_sentence(
        blind, agreement.READINGS
    )
    result = get_tables(study, "agreement", unblinded=True)["agreement"]
    between = result[result["comparison"].isin(agreement.BETWEEN_READERS)]
    # The model with both readers, with ada, with bo; then any two readers, and ada with bo.
    assert between["bias_nm"].tolist() == pytest.approx([-20, -10, -30, -20, -20])


@pytest.mark.slow
def test_whole_biopsy_reading_is_paired_once_with_the_mean_of_its_images(cohort):
    study, medians = cohort
    add_readings(study, "ada", {3: 300})
    with study.transaction() as sql:
        sql.insert_many(
            "sheet_readings", [{"biopsy_id": n, "reader": "lab", "thickness_nm": 250} for n in (1, 2)]
        )
    pairs = get_tables(study)["pairs"]
    assert pairs["automatic_nm"].tolist() == pytest.approx([(medians[1] + medians[2]) / 2, medians[3]])
    assert pairs["manual_nm"].tolist() == pytest.approx([250, 300])


@pytest.mark.slow
def test_held_out_site_is_tested_and_excluded_from_training(cohort):
    study, _ = cohort
    hold_out_site(study, "B")
    before = get_tables(study, "svm")
    assert get_overall_row(before["classification"], evaluation=classes.EXTERNAL)["patients"] == 8
    assert get_overall_row(before["classification"], evaluation=classes.CROSS_VALIDATED)["patients"] == 16
    enrol_patients(study, *(Enrolment(f"P{n:02}", gbm_class="thin") for n in range(2, 24, 3)))
    assert get_tables(study, "svm")["svm_predictions"]["svm_class"].equals(
        before["svm_predictions"]["svm_class"]
    )


@pytest.mark.slow
def test_the_reference_range_is_scored_beside_the_svm_on_the_biopsies_that_it_may_judge(cohort):
    study, medians = cohort
    enrol_patients(study, Enrolment("P00", age_years=3))
    tables = get_tables(study, "svm")
    direct = np.array(list(medians.values())).reshape(-1, 2).mean(axis=1)[1:]
    by_haas = np.select([direct < 215, direct > 395], ["thin", "thick"], "normal")  # for women
    ranged = get_overall_row(tables["classification"], evaluation=classes.RANGE_RULE)
    assert ranged["accuracy"] == pytest.approx(np.mean(by_haas == tables["patients"]["gbm_class"][1:]))
    assert get_overall_row(tables["classification"], evaluation=classes.BESIDE_RANGE)["biopsies"] == 23


@pytest.mark.slow
def test_svm_classifies_only_eligible_biopsies_within_its_training_range(tmp_path):
    study, _ = create_cohort_study(tmp_path, patients=40)
    medians = np.repeat(np.resize([280.0, 320, 340, 380], 40), 2)
    medians[8:12] = 1500, 1500, 60, 60  # P04 and P05: so far out that the kernel gives both one class
    add_round(study, dict(enumerate(medians.tolist(), start=1)))
    changes = {"P00": {}, "P01": {"preparation": "paraffin"}, "P02": {"age_years": 3}}
    changes |= {"P03": {"preparation": "paraffin"}, "P04": {}, "P05": {}}
    for patient_id, facts in changes.items():
        update_patient(study, patient_id, gbm_class=None, **facts)
    result = get_tables(study, "svm")["svm_unclassed"].fillna("")
    assert result["svm_class"].tolist()[:4] == ["thin", "", "", "thick"]
    assert "paraffin" in result["remark"].iloc[1]
    assert "aged 3" in result["remark"].iloc[2]
    assert result["svm_class"].tolist()[4:] in (["thick", ""], ["", "thin"], ["", ""])
    assert "than any biopsy" in "".join(result["remark"].iloc[4:])


@pytest.mark.slow
def test_rounds_are_scored_on_their_own_predictions_for_one_set_of_patients(cohort):
    study, _ = cohort
    perfect = np.repeat(np.resize([200.0, 330, 330, 500], 24), 2)
    add_round(study, dict(enumerate(perfect[:40].tolist(), start=1)))
    add_round(study, {1: 300})  # has only begun
    rounds = get_tables(study, "rounds")["svm_rounds"]
    assert rounds[["round", "patients"]].to_numpy().tolist() == [[0, 20], [1, 20]]
    assert rounds["mcc"][0] < rounds["mcc"][1] == 1


@pytest.mark.slow
def test_only_independent_masks_outside_training_score_the_model(cohort):
    study, medians = cohort
    add_round(study, medians, trained_on=["P00"])
    add_drawn_masks(study, {1: 300, 3: 300})
    with study.transaction() as sql:
        sql.execute(
            "INSERT INTO model_scores BY NAME SELECT 2 AS model_id, image_id, mask_id, nm_per_px, 90 / "
            "image_id AS shared_px, 100 AS predicted_px, 50 AS drawn_px, 280 AS predicted_nm, 300 AS "
            "drawn_nm FROM drawn_masks JOIN images USING (image_id)"
        )
    result = get_overall_row(get_tables(study, "segmentation")["drawn_mask_scores"])
    assert result[["images", "dice", "iou", "bias_nm"]].tolist() == pytest.approx(
        [1, 60 / 150, 30 / 120, -20]
    )


@pytest.mark.slow
def test_displayed_value_unblinds_a_pathologist_to_that_image(cohort):
    study = create_user_study(cohort[0], Role.PI, Role.PATHOLOGIST)
    add_readings(study, "ada", {3: 300})
    analysis = compute_full_analysis(study, Selection())
    record_shown_rows(study, analysis, analysis.tables["pairs"])
    assert [is_unblinded(study, image, "thickness") for image in (3, 4)] == [True, False]


def test_background_task_caches_by_content_and_cancels_outdated_work():
    started, release, done = threading.Event(), threading.Event(), []

    @BackgroundTask
    def sum_table(table):
        started.set()
        release.wait(30)
        done.append(int(table["a"].sum()))

    def start(value, required=False):
        return sum_table.start(pd.DataFrame({"a": [value]}), required=required)

    first = start(1)
    started.wait(30)
    start(2), start(3, required=True)
    last = start(4)
    assert start(1) is first
    release.set()
    last.result()
    assert done == [1, 3, 4]


@pytest.mark.slow
def test_unordered_class_medians_give_a_warning(cohort):
    study, medians = cohort
    assert pd.isna(get_tables(study, "svm")["svm"]["note"].iloc[0])
    add_round(study, {image_id: 800 - median for image_id, median in medians.items()})
    assert "out of order" in get_tables(study, "svm")["svm"]["note"].iloc[0]
