"""Group differences, rank correlations, reference limits and differences in accuracy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from benchmarks.sites import DESIGNS, EFFECT_NM, Design, run_simulations, simulate_biopsies
from gbmcore.statistics.correlation import estimate_rank_correlation, recensor_values
from gbmcore.statistics.group_differences import Refusal, estimate_group_differences
from gbmcore.statistics.reference_limits import MIN_REFERENCE_PATIENTS, estimate_reference_limits
from gbmcore.statistics.scores import estimate_accuracy_difference
from gbmcore.study.results.sites import ADJUSTED_WITH_CLASS

COVARIATES = ["age_years", "sex", "preparation"]


def create_biopsies(*site_sizes):
    return simulate_biopsies(np.random.default_rng(0), Design(site_sizes), EFFECT_NM)


def compare_sites(biopsies, covariates=COVARIATES):
    return estimate_group_differences(biopsies, value="thickness_nm", group="site", covariates=covariates)


def test_unadjusted_difference_is_welchs():
    biopsies = create_biopsies(30, 8)
    # With equal sample variances, Welch's degrees of freedom are Bell and McCaffrey's.
    biopsies["thickness_nm"] /= biopsies.groupby("site")["thickness_nm"].transform("std")
    (_, first), (_, second) = biopsies.groupby("site")["thickness_nm"]
    expected = stats.ttest_ind(second, first, equal_var=False)
    [result] = compare_sites(biopsies, [])
    assert (result.difference.low, result.difference.high) == pytest.approx(expected.confidence_interval())
    assert result.p_value == pytest.approx(expected.pvalue)


def test_adjusted_differences_equal_a_formula_fit_on_complete_cases():
    biopsies = create_biopsies(30, 20, 10)
    biopsies.loc[[0, 35], "age_years"] = np.nan
    expected = smf.ols("thickness_nm ~ site + age_years + sex + preparation", biopsies).fit().params
    results = compare_sites(biopsies)
    assert [each.difference.value for each in results] == pytest.approx(
        expected[["site[T.1]", "site[T.2]"]].tolist()
    )
    assert [(each.patient_count, each.reference_patient_count) for each in results] == [(19, 29), (10, 29)]


def test_repeating_a_patients_biopsy_adds_no_evidence():
    biopsies = create_biopsies(20, 10)
    [expected], [result] = compare_sites(biopsies), compare_sites(pd.concat([biopsies, *[biopsies[::2]] * 5]))
    assert vars(result.difference) == pytest.approx(vars(expected.difference))


def test_confounded_and_small_sites_are_refused_and_the_others_estimated():
    biopsies = create_biopsies(20, 10, 10, 4)
    biopsies["preparation"] = np.where(biopsies["site"] == "1", "paraffin", "resin")
    results = compare_sites(biopsies)
    assert [each.refusal for each in results] == [Refusal.CONFOUNDED, None, Refusal.TOO_FEW_PATIENTS]
    assert [each.difference.low is None for each in results] == [True, False, True]


def test_only_paraffin_biopsy_changes_no_estimate():
    biopsies = create_biopsies(20, 10).assign(preparation="resin")
    [expected] = compare_sites(biopsies[1:])
    biopsies.loc[0, "preparation"] = "paraffin"
    assert vars(compare_sites(biopsies)[0].difference) == pytest.approx(vars(expected.difference))


@pytest.mark.slow
def test_planted_effect_is_recovered_and_an_absent_one_is_rarely_claimed():
    design, run_count = DESIGNS["Up to 4 biopsies a patient"], 100
    planted, null = (
        run_simulations(design, ADJUSTED_WITH_CLASS, effect_nm=effect_nm, run_count=run_count, seed=seed)
        for seed, effect_nm in enumerate((EFFECT_NM, 0))
    )
    assert planted["estimate_nm"].mean() == pytest.approx(EFFECT_NM, abs=3 * planted["estimate_nm"].sem())
    min_errors, max_errors = stats.binom.interval(0.98, 2 * run_count, 0.05)
    assert min_errors <= (~planted["holds"]).sum() + null["claims"].sum() <= max_errors


def test_rank_correlation_is_spearmans_and_counts_patients():
    first, second = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 30).round(1).T
    result = estimate_rank_correlation(first, second, range(30))
    assert result.value == pytest.approx(stats.spearmanr(first, second).statistic)
    assert result.low < result.value < result.high
    repeated = estimate_rank_correlation(*(np.tile(each, 3) for each in (first, second, range(30))))
    assert vars(repeated) == pytest.approx(vars(result))
    assert estimate_rank_correlation(first, np.zeros(30), range(30)).value is None
    assert estimate_rank_correlation(first, second, np.arange(30) % 4).value is None


def test_values_beyond_a_censoring_limit_are_tied():
    numbers = pd.Series([3.0, 5, 40, 60, 75, 90])
    assert recensor_values(numbers, pd.Series([None, "<", None, ">", None, ">"])).tolist() == [
        5,
        5,
        40,
        60,
        60,
        60,
    ]
    assert recensor_values(numbers, pd.Series([None] * 6)).equals(numbers)


def test_reference_limit_intervals_cover_the_true_percentiles():
    samples = np.random.default_rng(0).normal(330, 50, (600, MIN_REFERENCE_PATIENTS))
    is_covered = [
        [
            limit.low <= 330 + z * 50 <= limit.high
            for limit, z in zip(estimate_reference_limits(sample), (-1.96, 1.96), strict=True)
        ]
        for sample in samples
    ]
    assert np.mean(is_covered, axis=0) == pytest.approx(0.95, abs=0.025)
    assert estimate_reference_limits(samples[0, 1:]) is None


def test_accuracy_difference_interval_holds_its_level_and_is_never_empty():
    rng, truth, patients = np.random.default_rng(0), np.ones(42), np.arange(42)
    results = []
    for _ in range(200):
        difficulty = rng.random(42)
        second = np.where(rng.random(42) < 0.7, difficulty, rng.random(42))
        results.append(estimate_accuracy_difference(truth, difficulty < 0.8, second < 0.65, patients))
    assert np.mean([each.low <= 0.15 <= each.high for each in results]) >= 0.93
    identical = estimate_accuracy_difference(truth, patients < 30, patients < 30, patients)
    assert identical.low < identical.value == 0 < identical.high
