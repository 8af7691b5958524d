"""From images to biopsies: pooled values, their intervals, and whether enough membrane was sampled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gbmcore.statistics.estimates import get_estimate_columns
from gbmcore.statistics.findings import FINDING_TYPES, Findings
from gbmcore.statistics.intervals import compute_t_quantile
from gbmcore.statistics.ranges import (
    ESTIMATOR_FIELDS,
    MIN_GLOMERULI,
    Case,
    Ranges,
    Spread,
    classify_by_range,
    get_glomerulus_count_warning,
)

MIN_GLOMERULI_FOR_INTERVAL = 3
# Fewer degrees of freedom than Student's keep the coverage with skewed glomeruli: benchmarks/intervals.py.
DEGREES_OF_FREEDOM_EXPONENT = 0.7
MEDIAN_ERROR_RATIO = float(np.sqrt(np.pi / 2))  # a median's standard error over a mean's, for normal data
# Our own rule for enough membrane; no guideline gives one for a continuous profile.
MIN_SAMPLED_LENGTH_NM = 20_000.0
MAX_DRIFT_FRACTION = 0.05
# Each pooled value, and the column that weights a glomerulus in it.
WEIGHT_COLUMNS = {
    "mean_nm": "length_nm",
    "harmonic_nm": "harmonic_length_nm",
    "direct_nm": "direct_length_nm",
    "mean_of_medians_nm": "image_count",
}
_POOLED_COLUMNS = (
    "median_nm",
    "mean_nm",
    "harmonic_nm",
    "direct_nm",
    "length_nm",
    "harmonic_length_nm",
    "direct_length_nm",
    "dropped_share",
)


def pool_images(images: pd.DataFrame, *, by: Sequence[str]) -> pd.DataFrame:
    """Pool the images' stored summaries into a row per value of the columns `by`.

    Values are weighted by length, except that images weigh equally in `mean_of_medians_nm` (Curti et al.).
    The column `relative_error` is optional, and null for a mask that a reader drew or checked.
    """
    # NumPy, because pandas' overhead per operation exceeds the arithmetic up to thousands of images.
    values = {name: images[name].to_numpy(float) for name in _POOLED_COLUMNS}
    errors = images["relative_error"].to_numpy(float) if "relative_error" in images else np.zeros(len(images))
    sampled_nm = values["harmonic_length_nm"]
    groups = images.groupby(list(by), dropna=False)
    index, group_indices = groups.size().index, groups.ngroup().to_numpy()

    def sum_groups(terms: np.ndarray) -> np.ndarray:
        return np.bincount(group_indices, np.where(np.isnan(terms), 0, terms), len(index))

    sums = {
        name: sum_groups(values[name]) for name in ("length_nm", "harmonic_length_nm", "direct_length_nm")
    }
    image_counts = np.bincount(group_indices, minlength=len(index))
    with np.errstate(divide="ignore", invalid="ignore"):
        eligible_length_nm = sum_groups(sampled_nm / (1 - values["dropped_share"]))
        pooled = {
            "image_count": image_counts,
            "mean_nm": sum_groups(values["mean_nm"] * values["length_nm"]) / sums["length_nm"],
            "direct_nm": sum_groups(values["direct_nm"] * values["direct_length_nm"])
            / sums["direct_length_nm"],
            "harmonic_nm": sums["harmonic_length_nm"] / sum_groups(sampled_nm / values["harmonic_nm"]),
            "mean_of_medians_nm": sum_groups(values["median_nm"]) / image_counts,
            "dropped_share": 1 - sums["harmonic_length_nm"] / eligible_length_nm,
            # A biopsy's images share their model's error, so it is averaged and does not shrink with them.
            "relative_error": np.expm1(
                sum_groups(np.log1p(errors) * values["length_nm"]) / sums["length_nm"]
            ),
            "provisional": sum_groups((images["provenance"] == "automatic").to_numpy(float)) > 0,
        }
    return pd.DataFrame(sums | pooled, index)


def pool_findings(images: Iterable[Findings]) -> Findings:
    """Sum the totals of `images`, which weights each by its length. An empty finding is ignored."""
    labelled = [image.labelled for image in images]
    pooled: dict[str, Any] = {}
    for name, finding_type in FINDING_TYPES.items():
        parts = [each[name] for each in labelled if name in each]
        if parts := [part for part in parts if not part.is_empty] or parts:
            pooled[name] = finding_type(
                **{
                    each.name: sum(getattr(part, each.name) for part in parts)
                    for each in fields(finding_type)
                }
            )
    return Findings(**pooled)


def pool_glomeruli(images: pd.DataFrame) -> pd.DataFrame:
    """Return a row per `biopsy_id` and `glomerulus`. A biopsy's unlabelled images form one row."""
    return pool_images(images, by=["biopsy_id", "glomerulus"]).reset_index()


def pool_biopsies(images: pd.DataFrame) -> pd.DataFrame:
    """Return a row per `biopsy_id`: the pooled values, their intervals and their glomeruli's extremes."""
    pooled, glomeruli = pool_images(images, by=["biopsy_id"]), pool_glomeruli(images)
    by_biopsy = glomeruli.groupby("biopsy_id")
    columns = {
        "method": images.groupby("biopsy_id")["method"].first(),
        "glomeruli": by_biopsy["glomerulus"].count(),
    }
    minima, maxima = by_biopsy[list(WEIGHT_COLUMNS)].min(), by_biopsy[list(WEIGHT_COLUMNS)].max()
    for name, weight_column in WEIGHT_COLUMNS.items():
        factors = add_model_error(
            compute_interval_factors(glomeruli, name, weight_column), pooled["relative_error"]
        )
        _, low_column, high_column = get_estimate_columns(name)
        columns |= {
            low_column: pooled[name] / factors,
            high_column: pooled[name] * factors,
            f"min_{name}": minima[name],
            f"max_{name}": maxima[name],
        }
    return pd.concat([pooled, pd.DataFrame(columns)], axis="columns")


def compute_interval_factors(glomeruli: pd.DataFrame, value_column: str, weight_column: str) -> pd.Series:
    """Return per `biopsy_id` the factor f of the 95% interval (value / f, value × f), or NaN for none.

    Samples along one membrane are correlated, so only glomeruli count as independent. This is Student's
    interval of a weighted mean of their values, on the log scale because a thickness is positive.
    """
    measured = glomeruli.dropna(subset=value_column)
    weights = measured[weight_column]
    by_biopsy = pd.DataFrame(
        {
            "log_value": np.log(measured[value_column].astype(float)),
            "weight": weights,
            "squared_weight": weights**2,
            "is_labelled": measured["glomerulus"].notna(),
        }
    ).groupby(measured["biopsy_id"])
    sums = by_biopsy.sum()
    standard_errors = by_biopsy["log_value"].std() * np.sqrt(sums["squared_weight"]) / sums["weight"]
    degrees_of_freedom = (by_biopsy.size().to_numpy() - 1) ** DEGREES_OF_FREEDOM_EXPONENT
    factors = np.exp(standard_errors * compute_t_quantile(degrees_of_freedom))
    return factors.where(sums["is_labelled"] >= MIN_GLOMERULI_FOR_INTERVAL)


def add_model_error[T: (float, pd.Series)](sampling_factor: T, relative_error: T) -> T:
    """Return the interval factor for both sampling and the model's error, which are independent."""
    return np.exp(np.hypot(np.log(sampling_factor), np.log1p(relative_error)))


def compute_median_factors(glomeruli: pd.DataFrame) -> pd.Series:
    """Return the interval factors of the pooled median, from the glomeruli's `median_nm` and `length_nm`."""
    return compute_interval_factors(glomeruli, "median_nm", "length_nm") ** MEDIAN_ERROR_RATIO


def compute_quartiles(values: ArrayLike) -> list[float]:
    """Return the three quartiles by linear interpolation (Hyndman and Fan's type 7, as in R and Excel)."""
    return np.quantile(np.asarray(values, float), [0.25, 0.5, 0.75]).tolist()


def build_cases(biopsies: pd.DataFrame) -> list[Case]:
    """Return a Case per row. `biopsies` requires age, sex and preparation; other columns may be absent."""
    field_names = [field.name for field in fields(Case)]
    cases = []
    for row in biopsies.astype(object).where(biopsies.notna(), None).to_dict("records"):
        spreads = {}
        error = row.get("relative_error") or 0.0
        for estimator, name in ESTIMATOR_FIELDS.items():
            _, low_nm, high_nm = (row.get(column) for column in get_estimate_columns(name))
            if low_nm is not None and high_nm is not None:
                spreads[estimator] = Spread(low_nm, high_nm, is_interval=True, relative_error=error)
            elif row.get(f"min_{name}") is not None:
                low_nm, high_nm = row[f"min_{name}"] / (1 + error), row[f"max_{name}"] * (1 + error)
                spreads[estimator] = Spread(low_nm, high_nm, is_interval=False, relative_error=error)
        values = {name: row[name] for name in field_names if row.get(name) is not None}
        cases.append(Case(**values, spreads=spreads))
    return cases


def classify_biopsies(ranges: Ranges, biopsies: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """Return, per row of `biopsies`, its pooled values, its verdict and any caution as `remark`."""
    pooled = pool_biopsies(images).reindex(biopsies["biopsy_id"]).set_axis(biopsies.index)
    cases = build_cases(pooled.join(biopsies.filter(["age_years", "sex", "preparation", "site"])))
    verdicts = [classify_by_range(ranges, case) for case in cases]
    remarks = [
        " ".join(filter(None, (verdict.reason, *verdict.cautions, get_glomerulus_count_warning(count))))
        or None
        if pd.notna(count)
        else None
        for verdict, count in zip(verdicts, pooled["glomeruli"], strict=True)
    ]
    intervals = [each.spread if each.spread and each.spread.is_interval else None for each in verdicts]
    return pooled.assign(
        provisional=np.array([case.provisional for case in cases], bool),
        range_class=pd.array([verdict.gbm_class for verdict in verdicts], "str"),
        range_verdict=pd.array([verdict.outcome for verdict in verdicts], "str"),
        verdict_low_nm=np.array([each and each.low_nm for each in intervals], float),
        verdict_high_nm=np.array([each and each.high_nm for each in intervals], float),
        remark=pd.array(remarks, "str"),
    )


@dataclass(frozen=True, eq=False)
class Sampling:
    """The running arithmetic mean against the cumulative length of membrane."""

    length_nm: np.ndarray
    mean_nm: np.ndarray
    glomeruli: int

    @classmethod
    def from_samples(cls, widths_nm: np.ndarray, lengths_nm: np.ndarray, glomeruli: int) -> Sampling:
        cumulative_nm = np.cumsum(lengths_nm)
        return cls(cumulative_nm, np.cumsum(widths_nm * lengths_nm) / cumulative_nm, glomeruli)

    @property
    def drift_fraction(self) -> float:
        """The running mean's largest relative deviation from its final value, over the second half."""
        second_half_nm = self.mean_nm[self.length_nm >= self.length_nm[-1] / 2]
        return float(np.abs(second_half_nm / self.mean_nm[-1] - 1).max())

    @property
    def warnings(self) -> list[str]:
        """A sentence for each sampling criterion that is not met."""
        checks = (
            (self.glomeruli < MIN_GLOMERULI, "Fewer than two labelled glomeruli were measured."),
            (
                self.length_nm[-1] < MIN_SAMPLED_LENGTH_NM,
                f"Less than {MIN_SAMPLED_LENGTH_NM / 1000:g} µm of membrane was measured.",
            ),
            (self.drift_fraction > MAX_DRIFT_FRACTION, "The mean is not yet stable."),
        )
        return [message for applies, message in checks if applies]
