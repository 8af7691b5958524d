"""Closed-form 95% intervals, clustered by patient. benchmarks/intervals.py measures their coverage.

scipy.special is imported on first use: every study command imports this module, and few need an interval.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gbmcore.statistics.estimates import Estimate

CONFIDENCE = 0.95
TAIL_PROBABILITY = (1 - CONFIDENCE) / 2
MIN_PATIENTS_FOR_INTERVAL = 5
MIN_STANDARD_ERROR = 1e-7  # a smaller one is rounding error in data that do not vary


@dataclass(frozen=True)
class Transform:
    """A scale on which a statistic is unbounded and its sampling distribution is nearly symmetric."""

    forward: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]


IDENTITY = Transform(np.asarray, np.asarray)
LOG = Transform(np.log, np.exp)
FISHER_Z = Transform(np.arctanh, np.tanh)
LOGIT = Transform(lambda value: np.arctanh(2 * value - 1), lambda value: (1 + np.tanh(value)) / 2)


class Jackknife:
    """The delete-one-patient jackknife of statistics that depend only on the column totals of `terms`.

    `terms` has a row per item. Row 0 of `totals` sums all patients, and each later row omits one patient.
    The methods take a statistic evaluated on every row of `totals`. Patients of zero weight do not count.
    """

    def __init__(self, terms: np.ndarray, patients: ArrayLike, *, weights: np.ndarray | None = None) -> None:
        _, patient_index = np.unique(np.asarray(patients), return_inverse=True)
        patient_weights = np.bincount(patient_index, weights).astype(float)
        patient_totals = np.column_stack([np.bincount(patient_index, column) for column in terms.T])
        total = patient_totals.sum(axis=0)
        self.totals = np.vstack([total, total - patient_totals[patient_weights > 0]])
        self.patient_count = len(self.totals) - 1
        # Kish's effective sample size: a patient with most of the items leaves little independent evidence.
        self.effective_count = patient_weights.sum() ** 2 / ((patient_weights**2).sum() or 1)

    @property
    def degrees_of_freedom(self) -> float:
        """The square root of Student's: errors are skewed, and a small sample cannot estimate how much."""
        return max(1.0, min(math.sqrt(self.patient_count - 1), self.effective_count - 1))

    def compute_standard_error(self, values: np.ndarray) -> float:
        """Return NaN with too few patients, or if the statistic is undefined without one of them."""
        if self.patient_count < MIN_PATIENTS_FOR_INTERVAL or not np.isfinite(values).all():
            return np.nan
        return float(np.sqrt((self.patient_count - 1) * np.mean((values[1:] - values[0]) ** 2)))

    def compute_correlation(self, first: np.ndarray, second: np.ndarray) -> float:
        """Return the correlation of two statistics' sampling errors, or NaN if either is constant."""
        first, second = first[1:] - first[0], second[1:] - second[0]
        return float(first @ second / np.sqrt((first @ first) * (second @ second)))

    def compute_estimate(self, values: np.ndarray, transform: Transform = IDENTITY) -> Estimate:
        """Return the statistic with Student's interval on the scale of `transform`."""
        if not np.isfinite(values[0]):
            return Estimate(None)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            transformed = transform.forward(values)
            standard_error = self.compute_standard_error(transformed)
            if not standard_error > MIN_STANDARD_ERROR:
                return Estimate(float(values[0]))
            margin = compute_t_quantile(self.degrees_of_freedom) * standard_error
            low, high = transform.inverse(transformed[0] + np.array([-margin, margin]))
        return Estimate(float(values[0]), float(low), float(high))


def compute_t_quantile[Values: (float, np.ndarray)](degrees_of_freedom: Values) -> Values:
    """Return the critical value of a two-sided Student's interval."""
    from scipy.special import stdtrit

    return stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY)


def compute_sd_bounds(sd: float, degrees_of_freedom: float) -> tuple[float, float]:
    """Return the chi-squared interval of a standard deviation."""
    from scipy.special import chdtri

    quantiles = chdtri(degrees_of_freedom, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    low, high = sd * np.sqrt(degrees_of_freedom / quantiles)
    return float(low), float(high)


def estimate_proportion(
    successes: np.ndarray, patients: ArrayLike, *, variance_inflation: float = 1
) -> Estimate:
    """Return the mean of the boolean `successes`, with the interval of Korn and Graubard (1998).

    That is Clopper and Pearson's interval at the effective sample size. With one item per patient it is
    exactly theirs, and valid for any patient count. `variance_inflation` divides the effective sample size
    where patients are not independent.
    """
    if not len(successes):
        return Estimate(None)
    jackknife = Jackknife(np.column_stack([successes, np.ones(len(successes))]), patients)
    proportion, size = float(np.mean(successes)), jackknife.effective_count
    with np.errstate(invalid="ignore"):
        standard_error = jackknife.compute_standard_error(np.divide(*jackknife.totals.T))
    if standard_error > MIN_STANDARD_ERROR:
        t_ratio = compute_t_quantile(np.inf) / compute_t_quantile(jackknife.degrees_of_freedom)
        # The lower bound treats a patient's items as identical, and the upper bound as independent.
        size = np.clip(proportion * (1 - proportion) * (t_ratio / standard_error) ** 2, size, len(successes))
    size /= variance_inflation
    return Estimate(proportion, *compute_binomial_bounds(size * proportion, size * (1 - proportion)))


def compute_binomial_bounds(success_count: float, failure_count: float) -> tuple[float, float]:
    """Return Clopper and Pearson's interval of a proportion."""
    from scipy.special import betaincinv

    low = betaincinv(success_count, failure_count + 1, TAIL_PROBABILITY) if success_count else 0
    high = betaincinv(success_count + 1, failure_count, 1 - TAIL_PROBABILITY) if failure_count else 1
    return float(low), float(high)


def correct_for_chance(observed: Estimate, *, chance: float, scale: float) -> Estimate:
    """Map an agreement and its interval to (agreement − `chance`) / `scale`, the form of kappa and MCC."""
    value, low, high = (
        None if each is None else float(np.clip((each - chance) / scale, -1, 1))
        for each in (observed.value, observed.low, observed.high)
    )
    return Estimate(value, low, high)
