"""Estimators, baselines, sites, clinical variables, Table 1 and derived ranges, on known measurements."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.svm import SVC

from benchmarks.support.band_study import copy_study
from benchmarks.support.cohorts import add_readings, add_round, create_cohort_study
from benchmarks.support.users import create_user_study
from gbmcore.statistics.ranges import PUBLISHED, ReferenceRange
from gbmcore.statistics.svm import FEATURES
from gbmcore.study.cohort.patients import update_patient
from gbmcore.study.cohort.sets import hold_out_site
from gbmcore.study.results import classes
from gbmcore.study.results.live import get_live_analysis
from gbmcore.study.results.ranges import (
    adopt_range,
    change_range,
    convert_derived_range,
    get_reference_ranges,
)
from gbmcore.study.results.tables import Selection, get_overall_row
from gbmcore.study.roles import Role
from tests.errors import raises_code
from tests.pages import run_page

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def template_cohort(tmp_path_factory):
    return create_cohort_study(tmp_path_factory.mktemp("analyses"), patients=44)


@pytest.fixture
def study(template_cohort, tmp_path):
    return copy_study(template_cohort[0], tmp_path)


@pytest.fixture
def medians_nm(template_cohort):
    """The image medians, with a row per patient."""
    return np.array(list(template_cohort[1].values())).reshape(-1, 2)


def get_tables(study, *parts):
    return get_live_analysis(study, Selection(), parts, finished=True).tables


def open_page(name, study, part):
    get_tables(study, part)  # so that nothing is still being computed
    return run_page(name, create_user_study(study, Role.PI))


def test_each_estimator_and_the_class_are_compared_with_the_manual_value(study, medians_nm):
    add_readings(study, "ada", dict(enumerate((medians_nm.ravel() + 40).tolist(), start=1)))
    update_patient(study, "P00", preparation="paraffin")
    tables = get_tables(study, "estimators")
    biases_nm = tables["estimator_agreement"].groupby("estimator")["bias_nm"].first().to_dict()
    ratios = {"direct": 1, "harmonic": 0.85, "mean": 1.05, "median": 1}  # of the stored measurements
    assert biases_nm == pytest.approx(
        {name: (ratio - 1) * medians_nm.mean() - 40 for name, ratio in ratios.items()}
    )
    automatic, manual = (
        np.digitize((medians_nm[1:].mean(axis=1) + offset).round(), [215, 396]) for offset in (0, 40)
    )
    result = tables["class_agreement"].iloc[0]
    assert result[["biopsies", "concordant"]].tolist() == [43, (automatic == manual).sum()]
    assert 1 > result["kappa"] == pytest.approx(cohen_kappa_score(automatic, manual))


def test_reading_of_a_whole_biopsy_is_paired_with_its_pooled_estimators(study, medians_nm):
    with study.transaction() as sql:
        sql.insert("sheet_readings", biopsy_id=1, reader="lab", thickness_nm=250)
    [direct_nm] = get_tables(study, "estimators")["estimator_pairs"]["automatic_direct_nm"]
    assert direct_nm == pytest.approx(np.average(medians_nm[0], weights=medians_nm[0]))  # lengths scale too


def test_svm_that_predicts_one_class_says_so_and_equals_the_majority_class(study):
    add_round(study, dict.fromkeys(range(1, 89), 300.0))
    tables = get_tables(study, "svm")
    assert "called every biopsy normal" in tables["svm"]["note"].item()
    majority = get_overall_row(tables["classification"], evaluation=classes.MAJORITY)
    assert majority[["accuracy", "mcc", "predicted_classes"]].tolist() == [0.5, 0, 1]
    comparison = tables["svm_baselines"].set_index("baseline").loc[classes.MAJORITY]
    assert comparison["accuracy_difference_low"] < comparison["accuracy_difference"] == 0


def test_left_out_site_is_classed_by_the_other_sites_and_never_by_a_held_out_one(study):
    tables = get_tables(study, "sites")
    (_, training), (_, tested) = tables["patients"].groupby("site")
    model = make_pipeline(RobustScaler(), SVC()).fit(training[FEATURES], training["gbm_class"])
    scores = tables["site_classification"].set_index("group")
    assert scores.loc["B", "accuracy"] == pytest.approx(model.score(tested[FEATURES], tested["gbm_class"]))
    difference_nm = tested["median_nm"].mean() - training["median_nm"].mean()
    assert tables["site_differences"]["difference_nm"][:2].tolist() == pytest.approx([difference_nm] * 2)
    assert len(open_page("sites", study, "sites").dataframe) == 2
    hold_out_site(study, "B")
    assert get_tables(study, "sites")["site_classification"]["group"].tolist() == ["all", "B"]


def test_clinical_variables_are_related_to_thickness_and_summarised(study, medians_nm):
    egfr = np.arange(44) * 2.0 + 10
    with study.transaction() as sql:
        sql.insert_many(
            "clinical_variables",
            [{"variable": "eGFR", "kind": "number"}, {"variable": "Smoker", "kind": "category"}],
        )
        sql.execute(
            "INSERT INTO clinical_values BY NAME SELECT biopsy_id, 'eGFR' AS variable, least(biopsy_id * 2 "
            "+ 8, 60) AS number, if(biopsy_id > 26, '>', NULL) AS censoring FROM biopsies UNION ALL BY "
            "NAME SELECT biopsy_id, 'Smoker' AS variable, if(biopsy_id > 10, 'no', 'yes') AS category FROM "
            "biopsies"
        )
    tables, thickness_nm = get_tables(study, "clinical", "characteristics"), medians_nm.mean(axis=1)
    numeric, reference, other = (row for _, row in tables["clinical_associations"].iterrows())
    assert numeric["spearman_rho"] == pytest.approx(
        stats.spearmanr(egfr.clip(max=60), thickness_nm).statistic
    )
    assert (numeric["censored_biopsies"], reference["category"], other["biopsies"]) == (18, "no", 10)
    assert other["difference"] == pytest.approx(thickness_nm[:10].mean() - thickness_nm[10:].mean())
    summary = get_overall_row(tables["characteristics"], variable="eGFR")
    assert summary["median"] == np.median(egfr)
    assert pd.isna(summary["upper_quartile"])  # it lies beyond the limit of 60
    app = open_page("clinical", study, "clinical")
    assert not app.selectbox(key="variable").select("Smoker").run().exception


def test_range_is_derived_from_eligible_normal_patients_and_refused_for_too_few(study, medians_nm):
    update_patient(study, "P01", preparation="paraffin")
    update_patient(study, "P02", age_years=4)
    ranges = get_tables(study, "derived_ranges")["derived_ranges"].fillna({"site": "", "sex": ""})
    ranges = ranges.set_index(["estimator", "site", "sex"], drop=False).loc["median"]
    normal_nm = medians_nm.mean(axis=1)[np.isin(np.arange(44) % 4, (1, 2))][2:]
    expected = [20, *(normal_nm.mean() + z * normal_nm.std(ddof=1) for z in (-1.96, 1.96))]
    assert ranges.loc["", "female"][
        ["patients", "lower_limit_nm", "upper_limit_nm"]
    ].tolist() == pytest.approx(expected)
    assert ranges["lower_limit_nm"].notna().sum() == 2  # neither men nor one site has enough patients
    with raises_code("range_not_derivable"):
        convert_derived_range(ranges.loc["A", "female"])


def test_range_adopted_on_the_page_replaces_only_the_one_that_it_overlaps(study):
    app = open_page("derived_ranges", study, "derived_ranges")
    next(box for box in app.selectbox if box.label == "Range").select_index(0).run()
    next(button for button in app.button if button.label == "Use this range").click().run()
    female, male = get_reference_ranges(study)
    assert (female.sex, "22 normal patients" in female.source, male) == ("female", True, PUBLISHED[1])
    with raises_code("range_changed"):
        adopt_range(study, replace(female, low_nm=100), expected=PUBLISHED)


def test_adopted_range_narrows_a_wider_one(study):
    wide = ReferenceRange("harmonic", None, 0, 99, 200, 400, "Old")
    change_range(study, new=wide)
    adopt_range(study, ReferenceRange("harmonic", "male", 9, 80, 210, 410, "New"), expected=[wide])
    assert [(each.population, each.source) for each in get_reference_ranges(study)[2:]] == [
        ("female, 0–99 years", "Old"),
        ("male, 0–8 years", "Old"),
        ("male, 9–80 years", "New"),
        ("male, 81–99 years", "Old"),
    ]


def test_range_of_a_site_judges_that_site_alone(study):
    before = get_tables(study)["patients"]
    change_range(study, new=ReferenceRange("direct", None, 9, 80, 900, 990, "Site B's series", "B"))
    after = get_tables(study)["patients"]
    assert after["range_class"].equals(before["range_class"].mask(before["site"] == "B", "thin"))
