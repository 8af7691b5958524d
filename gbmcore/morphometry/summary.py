"""The thickness estimators of one profile, and the pooled samples and median of several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

OBLIQUITY_FACTOR = 8 / (3 * np.pi)  # corrects a harmonic mean for random section angles (Dische 1992)

type Selection = Literal["measured", "intercepts", "square", "dropped"]


class WidthSamples(Protocol):
    """Equally spaced widths, with one boolean attribute for each Selection, such as a Profile."""

    @property
    def spacing_nm(self) -> float: ...

    @property
    def thickness_nm(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Summary:
    """Full widths in nanometres. docs/thickness.md defines each estimator."""

    median_nm: float  # the length-weighted median of the measured samples
    mad_nm: float
    mean_nm: float
    sd_nm: float
    min_nm: float
    max_nm: float
    length_nm: float
    harmonic_nm: float  # times OBLIQUITY_FACTOR, over the measured and the oblique samples
    direct_nm: float | None  # the mean over perpendicular sections, if there are any
    direct_length_nm: float
    dropped_share: float  # the excluded fraction of the length that is eligible for the harmonic mean


def summarize_profile(profile: WidthSamples) -> Summary:
    """Compute every estimator for `profile`. `statistics.pooling` combines them over a biopsy."""
    profiles = [profile]
    widths, lengths = pool_samples(profiles, "measured")
    median_nm, mad_nm = compute_median_and_mad(profiles)
    mean = np.average(widths, weights=lengths)
    intercepts, intercept_lengths = pool_samples(profiles, "intercepts")
    perpendicular, perpendicular_lengths = pool_samples(profiles, "square")
    dropped_nm = pool_samples(profiles, "dropped")[1].sum()
    return Summary(
        median_nm=median_nm,
        mad_nm=mad_nm,
        mean_nm=float(mean),
        sd_nm=float(np.sqrt(np.average((widths - mean) ** 2, weights=lengths))),
        min_nm=float(widths.min()),
        max_nm=float(widths.max()),
        length_nm=float(lengths.sum()),
        harmonic_nm=float(OBLIQUITY_FACTOR / np.average(1 / intercepts, weights=intercept_lengths)),
        direct_nm=float(np.average(perpendicular, weights=perpendicular_lengths))
        if len(perpendicular)
        else None,
        direct_length_nm=float(perpendicular_lengths.sum()),
        dropped_share=float(dropped_nm / (dropped_nm + intercept_lengths.sum())),
    )


def compute_median_and_mad(profiles: Sequence[WidthSamples]) -> tuple[float, float]:
    """Return the length-weighted median and MAD of the measured widths, in nanometres."""
    widths_nm, lengths_nm = pool_samples(profiles, "measured")
    median_nm = compute_weighted_median(widths_nm, lengths_nm)
    return median_nm, compute_weighted_median(np.abs(widths_nm - median_nm), lengths_nm)


def pool_samples(profiles: Sequence[WidthSamples], selection: Selection) -> tuple[np.ndarray, np.ndarray]:
    """Return the widths in `selection` from all `profiles`, and the length that each represents, in nm."""
    widths = [profile.thickness_nm[getattr(profile, selection)] for profile in profiles]
    lengths = np.repeat([profile.spacing_nm for profile in profiles], [len(part) for part in widths])
    return np.concatenate(widths).astype(float), lengths


def compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the interpolated weighted median; NumPy's weighted quantile does not interpolate."""
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order]) - weights[order] / 2
    return float(np.interp(weights.sum() / 2, cumulative_weights, values[order]))
