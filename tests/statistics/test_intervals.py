import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import intervals as simulation
from gbmcore.statistics.intervals import estimate_proportion
from gbmcore.statistics.overlap import estimate_overlap_scores
from gbmcore.statistics.pooling import DEGREES_OF_FREEDOM_EXPONENT, compute_interval_factors

CLUSTERED_AND_SKEWED = simulation.SCENARIOS[-1]


@pytest.mark.slow
@pytest.mark.parametrize("simulate", simulation.SIMULATORS)
def test_scores_keep_their_coverage_on_clustered_skewed_errors(simulate):
    coverage = simulation.measure_patient_coverage(simulate, CLUSTERED_AND_SKEWED, 100, population_size=3000)
    table = pd.DataFrame(coverage)
    assert table.notna().all(axis=None)
    assert table.mean(axis="columns").min() >= simulation.MIN_COVERAGE
    assert table.min(axis=None) >= 0.85  # one cell of 100 trials has a standard error of 0.025


@pytest.mark.slow
def test_biopsy_thickness_keeps_its_coverage():
    coverage = simulation.measure_biopsy_coverage(CLUSTERED_AND_SKEWED, 2000)
    assert pd.DataFrame(coverage).min(axis=None) >= simulation.MIN_COVERAGE


@pytest.mark.parametrize(("success_count", "count"), [(4, 4), (0, 7), (1, 2), (32, 42)])
def test_proportion_of_independent_items_has_the_exact_binomial_interval(success_count, count):
    result = estimate_proportion(np.arange(count) < success_count, np.arange(count))
    assert (result.low, result.high) == pytest.approx(stats.binomtest(success_count, count).proportion_ci())


def test_copies_of_an_item_do_not_narrow_a_proportions_interval():
    successes, patients = np.arange(20) < 15, np.arange(20)
    assert estimate_proportion(successes.repeat(9), patients.repeat(9)) == estimate_proportion(
        successes, patients
    )


def test_equal_glomeruli_get_students_interval_on_the_log_scale():
    values_nm = np.array([150.0, 300, 800])  # a symmetric interval would run from below 0 to over 1,200 nm
    glomeruli = pd.DataFrame({"biopsy_id": 1, "glomerulus": ["1", "2", "3"], "value": values_nm, "weight": 5})
    _, expected = stats.t.interval(0.95, 2**DEGREES_OF_FREEDOM_EXPONENT, scale=stats.sem(np.log(values_nm)))
    assert compute_interval_factors(glomeruli, "value", "weight").item() == pytest.approx(np.exp(expected))


def test_patients_without_a_thickness_do_not_count_toward_its_interval():
    scores = estimate_overlap_scores(
        intersection_px=[40, 42, 44, 46, 48],
        total_px=[100] * 5,
        error_nm=[10, -30, np.nan, np.nan, np.nan],
        patients=range(5),
    )
    assert 0 < scores["dice"].low < scores["dice"].value == 0.88 < scores["dice"].high < 1
    assert (scores["bias_nm"].value, scores["bias_nm"].low) == (-10, None)
