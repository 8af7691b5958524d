"""A biopsy's one reported thickness, from its masks or from hand measurements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from gbmcore.biopsy.inputs import BiopsyMeasurements, ImageMeasurement
from gbmcore.morphometry.summary import pool_samples
from gbmcore.statistics.pooling import Sampling, build_cases, compute_interval_factors, pool_biopsies
from gbmcore.statistics.ranges import (
    ESTIMATOR_FIELDS,
    MIN_DIRECT_LENGTH_NM,
    MIN_GLOMERULI,
    Case,
    Ranges,
    RangeVerdict,
    ReferenceRange,
    Spread,
    classify_by_estimator,
    classify_by_range,
    ineligibility,
)
from gbmcore.stored_keys import store_as

MIN_HAND_WIDTH_COUNT = 30  # Haas 2006 measured 3 points on each of 10 capillaries


@dataclass(frozen=True)
class Thickness:
    """A pooled thickness. `outcome` is thin, normal, thick or borderline, or None for the given `reason`.

    `low_nm` to `high_nm` is the 95% interval or, unless `is_interval`, the spread of too few glomeruli.
    """

    source: Literal["model", "hand"] = store_as("source")  # "model" is any mask, also a drawn one
    estimator: str = store_as("estimator")  # a key of ESTIMATORS
    value_nm: float = store_as("value_nm")
    low_nm: float | None = store_as("low_nm")
    high_nm: float | None = store_as("high_nm")
    is_interval: bool = store_as("is_interval")
    has_model_error: bool = store_as("has_model_error")  # whether the limits allow for a model's error
    range: ReferenceRange | None = store_as("range")
    outcome: str | None = store_as("outcome")
    reason: str | None = store_as("reason")
    # Of the perpendicular widths, against the direct mean's range. They reveal segmental change.
    below_fraction: float | None = store_as("below_fraction")
    above_fraction: float | None = store_as("above_fraction")
    glomerulus_count: int = store_as("glomerulus_count")  # labelled ones
    sample_size: float = store_as("sample_size")  # nm of membrane, or the number of hand measurements
    sampling_warnings: tuple[str, ...] = store_as("sampling_warnings")


def build_image_frame(images: Sequence[ImageMeasurement]) -> pd.DataFrame:
    """Return the `images` that have a profile, as the rows that `statistics.pooling` takes."""
    return pd.DataFrame(
        vars(profile.summary)
        | {
            "biopsy_id": 0,
            "glomerulus": image.glomerulus,
            "method": profile.method,
            "provenance": "accepted" if image.is_checked else "automatic",
            "relative_error": image.relative_error,
            "harmonic_length_nm": profile.intercepts.sum() * profile.spacing_nm,
        }
        for image in images
        if (profile := image.profile)
    )


def create_case(measurements: BiopsyMeasurements) -> Case | None:
    """Return the pooled values of the masks, or None if no image has a thickness."""
    frame = build_image_frame(measurements.images)
    return None if frame.empty else build_cases(pool_biopsies(frame).assign(**vars(measurements.subject)))[0]


def assess_mask_thickness(measurements: BiopsyMeasurements, case: Case) -> Thickness:
    """Return the thickness by the estimator of the biopsy's verdict, or else by the images' medians."""
    ranges, verdict = measurements.ranges, classify_by_range(measurements.ranges, case)
    if verdict.estimator == "direct" and (case.direct_length_nm or 0) < MIN_DIRECT_LENGTH_NM:
        verdict = RangeVerdict("median", None, None, verdict.reason)
    measured = sort_by_glomerulus([image for image in measurements.images if image.profile])
    profiles = [image.profile for image in measured if image.profile]
    glomerulus_count = len({image.glomerulus for image in measured} - {None})
    sampling = Sampling.from_samples(*pool_samples(profiles, "measured"), glomerulus_count)
    return _create_thickness(
        case,
        verdict,
        source="model",
        **_compute_fractions_outside(ranges, case, *pool_samples(profiles, "square")),
        glomerulus_count=glomerulus_count,
        sample_size=float(sampling.length_nm[-1]),
        sampling_warnings=tuple(sampling.warnings),
    )


def assess_hand_thickness(measurements: BiopsyMeasurements) -> Thickness | None:
    """Return the mean of all hand measurements, which is a direct mean, or None if there are none."""
    widths = pd.DataFrame(
        {"glomerulus": reading.glomerulus, "width_nm": width_nm}
        for reading in measurements.hand_readings
        for width_nm in reading.widths_nm
    )
    if widths.empty:
        return None
    mean_nm = float(widths["width_nm"].mean())
    glomeruli = widths.groupby("glomerulus", dropna=False)["width_nm"].agg(["mean", "count"]).reset_index()
    factor = compute_interval_factors(glomeruli.assign(biopsy_id=0), "mean", "count").item()
    spread = (
        Spread(float(glomeruli["mean"].min()), float(glomeruli["mean"].max()), is_interval=False)
        if math.isnan(factor)
        else Spread(mean_nm / factor, mean_nm * factor, is_interval=True)
    )
    # The minimum length of a direct mean applies to masks; calipers sample points.
    case = Case(
        **vars(measurements.subject),
        direct_nm=mean_nm,
        mean_of_medians_nm=mean_nm,
        direct_length_nm=math.inf,
        spreads={"direct": spread},
    )
    glomerulus_count = int(glomeruli["glomerulus"].count())
    checks = (
        (glomerulus_count < MIN_GLOMERULI, "Fewer than two labelled glomeruli were measured."),
        (len(widths) < MIN_HAND_WIDTH_COUNT, f"Fewer than {MIN_HAND_WIDTH_COUNT} points were measured."),
    )
    widths_nm = widths["width_nm"].to_numpy(float)
    return _create_thickness(
        case,
        classify_by_estimator(measurements.ranges, case, "direct"),
        source="hand",
        **_compute_fractions_outside(measurements.ranges, case, widths_nm, np.ones(len(widths_nm))),
        glomerulus_count=glomerulus_count,
        sample_size=len(widths),
        sampling_warnings=tuple(message for applies, message in checks if applies),
    )


def sort_by_glomerulus(images: Sequence[ImageMeasurement]) -> list[ImageMeasurement]:
    """Return `images` in natural order of glomerulus label, with the unlabelled last."""
    return sorted(
        images, key=lambda image: (image.glomerulus is None, len(image.glomerulus or ""), image.glomerulus)
    )


def _create_thickness(case: Case, verdict: RangeVerdict, **values: Any) -> Thickness:
    spread = case.spreads.get(verdict.estimator)
    if spread and not spread.is_interval and round(spread.low_nm) == round(spread.high_nm):
        spread = None
    return Thickness(
        estimator=verdict.estimator,
        value_nm=getattr(case, ESTIMATOR_FIELDS[verdict.estimator]),
        low_nm=spread.low_nm if spread else None,
        high_nm=spread.high_nm if spread else None,
        is_interval=bool(spread and spread.is_interval),
        has_model_error=bool(spread and spread.relative_error),
        range=verdict.range,
        outcome=verdict.outcome,
        reason=verdict.reason,
        **values,
    )


def _compute_fractions_outside(
    ranges: Ranges, case: Case, widths_nm: np.ndarray, weights: np.ndarray
) -> dict[str, float | None]:
    """Return the weighted fractions below and above the direct mean's range. Only resin can read thin."""
    reference = classify_by_estimator(ranges, case, "direct").range
    if reference is None or not len(widths_nm):
        return {"below_fraction": None, "above_fraction": None}
    can_be_thin = not ineligibility(ranges, case, "thin", estimator="direct")
    below_fraction = float(np.average(widths_nm < reference.low_nm, weights=weights))
    return {
        "below_fraction": below_fraction if can_be_thin else None,
        "above_fraction": float(np.average(widths_nm > reference.high_nm, weights=weights)),
    }
