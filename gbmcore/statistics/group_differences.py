"""Differences between groups of biopsies, such as sites, adjusted for covariates by a linear model.

Each patient's rows of the model are averaged, so that its observations are independent. Standard errors are
heteroskedasticity-consistent (HC2), with the degrees of freedom of Bell and McCaffrey (2002); for two groups
and no covariate they are Welch's. benchmarks/sites.py measures the intervals' coverage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from gbmcore.statistics.estimates import Estimate
from gbmcore.statistics.intervals import MIN_PATIENTS_FOR_INTERVAL, MIN_STANDARD_ERROR, TAIL_PROBABILITY

RANK_TOLERANCE = 1e-8  # for singular values and leverages of a design whose columns are of order 1


class Refusal(StrEnum):
    """Why a difference has no estimate."""

    TOO_FEW_PATIENTS = "too_few_patients"
    CONFOUNDED = "confounded"


@dataclass(frozen=True)
class GroupDifference:
    """One group minus the reference group. The counts are of the rows that have every covariate."""

    group: str
    reference: str
    patient_count: int
    reference_patient_count: int
    difference: Estimate
    p_value: float | None = None
    refusal: Refusal | None = None


def estimate_group_differences(
    biopsies: pd.DataFrame, *, value: str, group: str, covariates: Sequence[str] = ()
) -> list[GroupDifference]:
    """Compare the column `value` between each level of the column `group` and the level with most patients.

    `biopsies` also has `patient_id`. A numeric covariate is linear and any other is categorical. Intervals
    and p-values are Bonferroni-adjusted, so that they hold for all the differences together.
    """
    rows = biopsies.dropna(subset=[value, group])
    sizes = rows.groupby(group)["patient_id"].nunique()
    if len(sizes) < 2:
        return []
    reference = str(sizes.idxmax())
    rows = rows.dropna(subset=list(covariates))
    counts = rows.groupby(group)["patient_id"].nunique().reindex(sizes.index, fill_value=0).to_dict()
    results = {
        name: GroupDifference(
            str(name), reference, count, counts[reference], Estimate(None), refusal=Refusal.TOO_FEW_PATIENTS
        )
        for name, count in counts.items()
        if name != reference
    }
    compared = [name for name in results if min(counts[name], counts[reference]) >= MIN_PATIENTS_FOR_INTERVAL]
    if compared:
        levels = [reference, *compared]
        rows = rows[rows[group].isin(levels)]
        indicators = rows[group].to_numpy(object)[:, None] == np.array(levels, object)
        columns = [rows[value].to_numpy(float), indicators, *(_encode_covariate(rows[c]) for c in covariates)]
        by_patient = pd.DataFrame(np.column_stack(columns)).groupby(rows["patient_id"].to_numpy()).mean()
        outcome, design = by_patient.to_numpy()[:, 0], by_patient.to_numpy()[:, 1:]
        identity = np.eye(design.shape[1])
        fits = _fit_contrasts(outcome, design, identity[1 : len(levels)] - identity[0])
        for name, (difference, p_value) in zip(compared, fits, strict=True):
            refusal = Refusal.CONFOUNDED if difference.value is None else None
            results[name] = replace(results[name], difference=difference, p_value=p_value, refusal=refusal)
    return list(results.values())


def _encode_covariate(values: pd.Series) -> np.ndarray:
    """Return the design columns of a covariate: its standard score, or an indicator per level."""
    if pd.api.types.is_numeric_dtype(values):
        centered = values.to_numpy(float) - values.mean()
        return centered / centered.std() if np.ptp(centered) else np.zeros(len(values))
    codes, levels = pd.factorize(values)
    return np.eye(len(levels))[codes]


def _decompose_design(design: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the singular value decomposition of `design`, truncated to its rank."""
    basis, singular_values, row_space = np.linalg.svd(design, full_matrices=False)
    rank = int((singular_values > RANK_TOLERANCE).sum())
    return basis[:, :rank], singular_values[:rank], row_space[:rank]


def _fit_contrasts(
    outcome: np.ndarray, design: np.ndarray, contrasts: np.ndarray
) -> list[tuple[Estimate, float | None]]:
    """Return the estimate and p-value of each row of `contrasts`. One that is not estimable has no value."""
    # statsmodels takes seconds to load, which a study with one site should not wait for.
    from scipy.special import stdtr, stdtrit
    from statsmodels.regression.linear_model import OLS

    # An observation of leverage 1, such as the only paraffin biopsy, is fitted exactly whatever its error.
    is_informative = (_decompose_design(design)[0] ** 2).sum(axis=1) < 1 - RANK_TOLERANCE
    if not is_informative.any():
        return [(Estimate(None), None)] * len(contrasts)
    # On an orthonormal basis the model has full rank even if covariates are collinear.
    basis, singular_values, row_space = _decompose_design(design[is_informative])
    fit = OLS(outcome[is_informative], basis, hasconst=True).fit(cov_type="HC2")
    results: list[tuple[Estimate, float | None]] = []
    for contrast in contrasts:
        if not np.allclose(row_space.T @ (row_space @ contrast), contrast, atol=RANK_TOLERANCE**0.5):
            results.append((Estimate(None), None))
            continue
        weights = row_space @ contrast / singular_values
        difference = float(weights @ fit.params)
        standard_error = float(np.sqrt(max(weights @ fit.cov_params() @ weights, 0)))
        if standard_error < MIN_STANDARD_ERROR:
            results.append((Estimate(difference), None))
            continue
        degrees_of_freedom = _compute_degrees_of_freedom(basis, weights)
        margin = float(stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY / len(contrasts))) * standard_error
        p_value = 2 * len(contrasts) * float(stdtr(degrees_of_freedom, -abs(difference) / standard_error))
        results.append((Estimate(difference, difference - margin, difference + margin), min(p_value, 1.0)))
    return results


def _compute_degrees_of_freedom(basis: np.ndarray, weights: np.ndarray) -> float:
    """Return Satterthwaite's degrees of freedom of the HC2 variance of `weights` · coefficients."""
    leverages = (basis**2).sum(axis=1)
    terms = (basis @ weights) ** 2 / (1 - leverages)
    # The trace of (diag(terms) (I − H))², without forming the n × n hat matrix H.
    second_moment = terms**2 @ (1 - 2 * leverages) + (((basis.T * terms) @ basis) ** 2).sum()
    return float((terms @ (1 - leverages)) ** 2 / second_moment)
