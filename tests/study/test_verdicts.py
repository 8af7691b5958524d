"""Borderline and provisional verdicts, ranges' sources, and what the result tables count."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.support.cohorts import add_drawn_masks, add_readings, create_cohort_study
from benchmarks.support.enrolment import fetch_rows
from gbmcore.reports.figures.classes import plot_thickness_by_class
from gbmcore.reports.thickness_text import format_verdict
from gbmcore.statistics.ranges import PUBLISHED
from gbmcore.store.ranges import write_ranges
from gbmcore.study.cohort.patients import update_patient
from gbmcore.study.handle import create_study
from gbmcore.study.results import agreement, classes
from gbmcore.study.results.live import get_live_analysis
from gbmcore.study.results.ranges import change_range, get_reference_ranges
from gbmcore.study.results.tables import Selection, get_overall_row
from gbmcore.study.results.thickness import get_patient_thickness
from tests.errors import raises_code
from tests.pages import run_page
from tests.study.biopsies import create_thickness_study


def get_tables(study, *parts, **selection):
    return get_live_analysis(study, Selection(**selection), parts, finished=True).tables


@pytest.mark.slow
def test_page_and_table_give_the_same_verdict_and_interval(tmp_path):
    study = create_thickness_study(tmp_path)
    (biopsy,), row = get_patient_thickness(study, "A"), get_tables(study)["patients"].iloc[0]
    assert row[["range_class", "range_verdict", "provisional"]].tolist() == ["normal", "borderline", True]
    estimate = biopsy.estimate("direct_nm")
    assert (row["verdict_low_nm"], row["verdict_high_nm"]) == (estimate.low, estimate.high)
    assert format_verdict(biopsy, biopsy.verdict).endswith(row["remark"])
    reviewed = get_tables(study, masks="reviewed")["patients"].iloc[0]
    assert reviewed[["range_verdict", "provisional"]].tolist() == ["thin", False]


@pytest.mark.slow
def test_range_rule_beside_the_svm_separates_borderline_and_provisional_biopsies(tmp_path):
    study, medians = create_cohort_study(tmp_path)
    update_patient(study, "P00", gbm_class=None)
    drawn = {1: 300, 2: 420, 3: 300, 4: 310, 5: 200, 6: 300}  # two glomeruli each of P00, P01 and P02
    add_drawn_masks(study, drawn)
    pairs_nm = np.round(list((medians | drawn).values())).reshape(-1, 2)[1:]
    borderline_count = (np.ptp(np.digitize(pairs_nm, [215, 396]), axis=1) > 0).sum()
    scores = get_tables(study, "svm")["classification"]
    counts = ["biopsies", "borderline_biopsies", "provisional_biopsies"]
    assert get_overall_row(scores, evaluation=classes.RANGE_RULE)[counts].tolist() == [
        23,
        borderline_count,
        21,
    ]
    assert (
        get_overall_row(scores, evaluation=classes.DECISIVE_RANGE_RULE)["biopsies"] == 23 - borderline_count
    )

    update_patient(study, "P03", gbm_class=None)
    get_tables(study, "svm")
    page = run_page("stratification", study)
    page.session_state["view"] = "Patients with no class"
    first, second = page.run().dataframe[0].value["Reference range"]
    assert first == "Borderline"
    assert second.endswith("(provisional)")


def test_table_frozen_without_verdict_columns_shows_its_classes():
    frozen = pd.DataFrame({"svm_class": ["thin", None], "range_class": [None, "normal"]})
    displayed = classes.format_classes(frozen)[["svm_class", "range_verdict"]].fillna("")
    assert displayed.to_numpy().tolist() == [["Thin", ""], ["", "Normal"]]


@pytest.mark.slow
@pytest.mark.parametrize("sheet_reader", ["ada", "Ada"])
def test_reader_with_calipers_and_a_sheet_value_counts_once(tmp_path, sheet_reader):
    study, _ = create_cohort_study(tmp_path, patients=1)
    add_readings(study, "ada", {1: 300})
    add_readings(study, "bo", {1: 400})
    with study.transaction() as sql:
        sql.insert("sheet_readings", biopsy_id=1, image_id=1, reader=sheet_reader, thickness_nm=310)
    tables = get_tables(study)
    assert tables["pairs"][["manual_nm", "readers"]].to_numpy()[0] == pytest.approx([350, 2])
    assert tables["readings"].query("comparable")["source"].tolist() == ["calipers"] * 2
    coverage = tables["coverage"].query(f"topic == '{agreement.READINGS}'")
    assert coverage.groupby("included")["count"].sum().to_dict() == {True: 2, False: 1}


@pytest.mark.slow
def test_box_plot_draws_the_quartiles_of_the_table(tmp_path):
    tables = get_tables(create_cohort_study(tmp_path)[0])
    groups = tables["thickness_groups"].query("grouping == 'class'")
    boxes = plot_thickness_by_class(tables["patients"]).data
    expected = groups[["lower_quartile_nm", "median_nm", "upper_quartile_nm"]].to_numpy()
    assert np.array([[*box.q1, *box.median, *box.q3] for box in boxes]) == pytest.approx(expected)


def test_stored_edit_of_a_published_range_does_not_cite_it(tmp_path):
    study = create_study(tmp_path / "s")
    with study.transaction() as sql:
        write_ranges(sql, [replace(PUBLISHED[0], low_nm=250), PUBLISHED[1]])
    assert ["Haas" in each.source for each in get_reference_ranges(study)] == [False, True]


def test_repeated_range_change_acts_once_and_a_stale_one_conflicts(tmp_path):
    study = create_study(tmp_path / "s")
    edited, added = replace(PUBLISHED[0], low_nm=250), replace(PUBLISHED[0], estimator="harmonic")
    for change in ({"old": PUBLISHED[0], "new": edited}, {"new": added}, {"old": PUBLISHED[1]}):
        change_range(study, **change)
        change_range(study, **change)
    assert fetch_rows(study, "SELECT count(*) FROM audit WHERE action = 'change reference ranges'") == [(3,)]
    with raises_code("range_changed"):
        change_range(study, old=PUBLISHED[0])
