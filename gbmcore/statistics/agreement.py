"""Agreement between two readers, on thickness or on verdicts. The model counts as a reader."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gbmcore.statistics.estimates import Estimate
from gbmcore.statistics.intervals import (
    FISHER_Z,
    LOG,
    MIN_PATIENTS_FOR_INTERVAL,
    Jackknife,
    compute_sd_bounds,
    correct_for_chance,
    estimate_proportion,
)

MAD_FILTER = 1.48  # Curti et al. 2025 keep the thickness values within 1.48 MAD
LIMITS_SD = 1.96  # 95% of normal differences lie this near their mean
MIN_PAIRS = 3  # a line passes through any two points
# The variance of differences with kurtosis 5 has half the degrees of freedom of that of normal ones.
SD_DEGREES_OF_FREEDOM_FRACTION = 0.5
MIN_SD_DEGREES_OF_FREEDOM = 2
MIN_VARIANCE_NM2 = 1e-6  # a variance below this is rounding error


@dataclass(frozen=True)
class Agreement:
    """Two readers of the same images. Differences are first − second; the line predicts second from first."""

    pairs: int
    patients: int
    bias_nm: Estimate
    lower_limit_nm: Estimate
    upper_limit_nm: Estimate
    mean_absolute_error_nm: Estimate
    icc: Estimate
    slope: Estimate
    intercept_nm: Estimate
    r_squared: Estimate


def compute_mad_filtered_summary(samples_nm: np.ndarray) -> tuple[float, float]:
    """Return the median and SD of the `samples_nm` within MAD_FILTER MADs of their median."""
    distance = np.abs(samples_nm - np.median(samples_nm))
    kept = samples_nm[distance <= MAD_FILTER * np.median(distance)]
    return float(np.median(kept)), float(np.std(kept))


def compute_agreement(first_nm: ArrayLike, second_nm: ArrayLike, patients: ArrayLike) -> Agreement | None:
    """Return Bland–Altman limits, ICC(A,1), absolute error and regression, or None below MIN_PAIRS."""
    first, second = np.asarray(first_nm, float), np.asarray(second_nm, float)
    if len(first) < MIN_PAIRS:
        return None
    center = float(first.mean())  # sums of squares about zero would lose digits
    x, y = first - center, second - center
    terms = np.column_stack([np.ones_like(x), x, y, x * x, y * y, x * y, np.abs(x - y)])
    jackknife = Jackknife(terms, patients)
    with np.errstate(divide="ignore", invalid="ignore"):
        estimates = _estimate_paired_statistics(jackknife, center)
    return Agreement(pairs=len(x), patients=jackknife.patient_count, **estimates)


def _estimate_paired_statistics(jackknife: Jackknife, center: float) -> dict[str, Estimate]:
    n, x, y, xx, yy, xy, error = jackknife.totals.T
    var_x, var_y = (
        np.where(v > MIN_VARIANCE_NM2, v, 0) for v in np.array([xx - x * x / n, yy - y * y / n]) / (n - 1)
    )
    covariance = np.where(var_x * var_y > 0, (xy - x * y / n) / (n - 1), 0)
    bias = (x - y) / n
    var_difference = np.maximum(var_x + var_y - 2 * covariance, 0)
    slope = covariance / var_x
    # Two-way, absolute agreement, single reader: the ANOVA's mean squares, written out for two readers.
    icc = 2 * covariance / (var_x + var_y + bias**2 - var_difference / n)
    bias_nm = jackknife.compute_estimate(bias)
    sd_nm = _estimate_sd(jackknife, var_difference)
    correlation = jackknife.compute_correlation(bias, var_difference)
    return {
        "bias_nm": bias_nm,
        "lower_limit_nm": _estimate_limit(bias_nm, sd_nm, -LIMITS_SD, correlation),
        "upper_limit_nm": _estimate_limit(bias_nm, sd_nm, LIMITS_SD, correlation),
        "mean_absolute_error_nm": jackknife.compute_estimate(error / n, LOG),
        "icc": jackknife.compute_estimate(icc, FISHER_Z),
        "slope": jackknife.compute_estimate(slope),
        "intercept_nm": jackknife.compute_estimate(center + y / n - slope * (center + x / n)),
        "r_squared": _square_correlation(
            jackknife.compute_estimate(covariance / np.sqrt(var_x * var_y), FISHER_Z)
        ),
    }


def _estimate_sd(jackknife: Jackknife, variances: np.ndarray) -> Estimate:
    """Return the SD with a chi-squared interval, at Satterthwaite's degrees of freedom."""
    sd, standard_error = float(np.sqrt(variances[0])), jackknife.compute_standard_error(variances)
    if np.isnan(standard_error) or variances[0] <= MIN_VARIANCE_NM2:
        return Estimate(sd)
    degrees_of_freedom = min(
        2 * (variances[0] / standard_error) ** 2,
        SD_DEGREES_OF_FREEDOM_FRACTION * (jackknife.effective_count - 1),
    )
    return Estimate(sd, *compute_sd_bounds(sd, max(degrees_of_freedom, MIN_SD_DEGREES_OF_FREEDOM)))


def _estimate_limit(bias: Estimate, sd: Estimate, factor: float, correlation: float) -> Estimate:
    """Return bias + `factor` × SD, combining the two intervals by MOVER (Zou 2013).

    Skewed differences give bias and SD a `correlation`, which may widen the interval but never narrows it.
    """
    # None becomes NaN, which propagates to the bounds.
    biases = np.array([bias.value, bias.low, bias.high], float)
    offsets = factor * np.array([sd.value, sd.low, sd.high], float)
    limit = float(biases[0] + offsets[0])
    bias_margins, offset_margins = biases[1:] - biases[0], np.sort(offsets[1:]) - offsets[0]
    cross_terms = 2 * np.fmax(np.sign(factor) * correlation, 0) * bias_margins * offset_margins
    below, above = np.sqrt(bias_margins**2 + offset_margins**2 + cross_terms)
    return Estimate(limit) if np.isnan(below) else Estimate(limit, float(limit - below), float(limit + above))


def _square_correlation(correlation: Estimate) -> Estimate:
    value, low, high = correlation.value, correlation.low, correlation.high
    if value is None or low is None or high is None:
        return Estimate(None if value is None else value**2)
    return Estimate(value**2, 0.0 if low < 0 < high else min(low**2, high**2), max(low**2, high**2))


def compute_cohen_kappa(first: Sequence[object], second: Sequence[object]) -> float | None:
    """Return Cohen's kappa of two readers' labels, or None with fewer than two distinct labels."""
    first_codes, second_codes, chance = _encode_labels(first, second)
    return None if chance == 1 else float((np.mean(first_codes == second_codes) - chance) / (1 - chance))


def estimate_kappa(first: Sequence[object], second: Sequence[object], patients: ArrayLike) -> Estimate:
    """Return Cohen's kappa. Its interval is that of the observed agreement, corrected for chance."""
    first_codes, second_codes, chance = _encode_labels(first, second)
    if chance == 1 or len(np.unique(np.asarray(patients))) < MIN_PATIENTS_FOR_INTERVAL:
        return Estimate(compute_cohen_kappa(first, second))
    observed = estimate_proportion(first_codes == second_codes, patients)
    return correct_for_chance(observed, chance=chance, scale=1 - chance)


def _encode_labels(first: Sequence[object], second: Sequence[object]) -> tuple[np.ndarray, np.ndarray, float]:
    """Return both readers' labels as integers, and their chance agreement: 1 with under two labels."""
    labels, codes = np.unique(np.array([first, second]), return_inverse=True)
    first_codes, second_codes = codes.reshape(2, len(first))
    if len(labels) < 2:
        return first_codes, second_codes, 1.0
    first_counts, second_counts = (
        np.bincount(side, minlength=len(labels)) for side in (first_codes, second_codes)
    )
    return first_codes, second_codes, float(first_counts @ second_counts / len(first) ** 2)
