import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.inter_rater import cohens_kappa

from gbmcore.statistics.agreement import (
    compute_agreement,
    compute_cohen_kappa,
    compute_mad_filtered_summary,
    estimate_kappa,
)

# Peak flow by two meters: the worked example of Bland and Altman, Lancet 1986.
WRIGHT = np.array([494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427])
MINI = np.array([512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451])
SUBJECTS = np.arange(17)


def test_limits_of_agreement_match_bland_and_altmans_worked_example():
    result = compute_agreement(WRIGHT, MINI, SUBJECTS)
    # They print a mean of -2.1 and an SD of 38.8, to one decimal.
    assert result.bias_nm.value == pytest.approx(-2.1, abs=0.05)
    assert result.lower_limit_nm.value == pytest.approx(-2.1 - 1.96 * 38.8, abs=0.15)
    assert result.upper_limit_nm.value == pytest.approx(-2.1 + 1.96 * 38.8, abs=0.15)


@pytest.mark.parametrize("offset", [0, 90])
def test_icc_matches_the_two_way_anova_of_statsmodels(offset):
    long = pd.DataFrame(
        {"y": [*WRIGHT, *MINI + offset], "image": [*SUBJECTS] * 2, "reader": np.repeat([0, 1], 17)}
    )
    images, readers, error = anova_lm(ols("y ~ C(image) + C(reader)", long).fit())["mean_sq"]
    expected = (images - error) / (images + error + 2 * (readers - error) / 17)
    assert compute_agreement(WRIGHT, MINI + offset, SUBJECTS).icc.value == pytest.approx(expected)


def test_regression_and_error_match_scipy():
    result, line = compute_agreement(WRIGHT, MINI, SUBJECTS), stats.linregress(WRIGHT, MINI)
    assert result.slope.value == pytest.approx(line.slope)
    assert result.intercept_nm.value == pytest.approx(line.intercept)
    assert result.r_squared.value == pytest.approx(line.rvalue**2)
    assert result.mean_absolute_error_nm.value == pytest.approx(np.abs(WRIGHT - MINI).mean())


def test_bias_interval_approaches_students_on_many_patients():
    difference = np.random.default_rng(1).normal(10, 30, 10_000)
    result = compute_agreement(300 + difference, np.full(10_000, 300), np.arange(10_000)).bias_nm
    expected = stats.ttest_1samp(difference, 0).confidence_interval()
    assert (result.low, result.high) == pytest.approx(expected, abs=0.01)  # the half-width is 0.6 nm


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    once = compute_agreement(WRIGHT, MINI, SUBJECTS).bias_nm
    tenfold = compute_agreement(*(np.repeat(values, 10) for values in (WRIGHT, MINI, SUBJECTS))).bias_nm
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high))


def test_undefined_statistics_are_none():
    assert compute_agreement([300, 400], [310, 390], [1, 2]) is None
    flat = compute_agreement([300.1] * 3, [290, 300, 310], [1, 2, 3])
    assert flat.slope.value is None
    assert flat.bias_nm.value == pytest.approx(0.1)
    assert flat.bias_nm.low is None


def test_kappa_and_its_interval_match_statsmodels():
    table = np.array([[200, 50, 4], [100, 150, 9], [3, 20, 60]])
    first, second = (np.repeat(side.ravel(), table.ravel()) for side in np.indices(table.shape))
    expected = cohens_kappa(table)
    assert compute_cohen_kappa(first, second) == pytest.approx(expected.kappa)
    result = estimate_kappa(first, second, np.arange(table.sum()))
    assert (result.low, result.high) == pytest.approx((expected.kappa_low, expected.kappa_upp), abs=0.01)


@pytest.mark.parametrize("verdicts", [[], ["accept"] * 4])
def test_kappa_is_undefined_without_two_kinds_of_verdict(verdicts):
    assert compute_cohen_kappa(verdicts, verdicts) is None


def test_the_mad_filter_keeps_one_sigma_of_a_normal_sample_and_no_outlier():
    normal = stats.norm(300, 40).ppf(np.linspace(0.0005, 0.9995, 2000))
    median, sd = compute_mad_filtered_summary(np.append(normal, [5000] * 5))
    assert median == pytest.approx(300, abs=0.5)
    assert sd == pytest.approx(stats.truncnorm(-1, 1, scale=40).std(), rel=0.01)
