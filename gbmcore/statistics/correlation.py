"""Rank correlation of a clinical variable, which may be censored, with a measurement."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gbmcore.statistics.estimates import Estimate
from gbmcore.statistics.intervals import MIN_PATIENTS_FOR_INTERVAL, compute_t_quantile


def recensor_values(numbers: pd.Series, censoring: pd.Series) -> pd.Series:
    """Return `numbers` clipped to the tightest limits in `censoring`, so that every two can be ranked.

    A value given as ">60" may be above or below one of 75, so both become 60.
    """
    return numbers.clip(numbers[censoring == "<"].max(), numbers[censoring == ">"].min())


def estimate_rank_correlation(first: ArrayLike, second: ArrayLike, patients: ArrayLike) -> Estimate:
    """Return Spearman's correlation, with the interval of Bonett and Wright (2000) on Fisher's z.

    Its sample size is Kish's effective number of `patients`, as if a patient's rows were identical.
    """
    row_counts = np.unique(np.asarray(patients), return_counts=True)[1]
    ranks = [pd.Series(np.asarray(values, float)).rank().to_numpy() for values in (first, second)]
    if len(row_counts) < MIN_PATIENTS_FOR_INTERVAL or not all(map(np.ptp, ranks)):
        return Estimate(None)
    correlation = float(np.corrcoef(*ranks)[0, 1])
    effective_count = row_counts.sum() ** 2 / (row_counts**2).sum()
    if effective_count <= 3 or np.isclose(abs(correlation), 1):
        return Estimate(correlation)
    margin = compute_t_quantile(np.inf) * np.sqrt((1 + correlation**2 / 2) / (effective_count - 3))
    low, high = np.tanh(np.arctanh(correlation) + np.array([-margin, margin]))
    return Estimate(correlation, float(low), float(high))
