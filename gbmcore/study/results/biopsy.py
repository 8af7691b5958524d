"""One biopsy's thickness: its images' profiles pooled, by glomerulus, and against the reference ranges."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from gbmcore.imaging import PixelSize
from gbmcore.morphometry import Profile
from gbmcore.morphometry.summary import compute_median_and_mad, pool_samples
from gbmcore.statistics.estimates import Estimate, get_estimate_columns
from gbmcore.statistics.findings import Findings
from gbmcore.statistics.pooling import Sampling, add_model_error, compute_median_factors, pool_findings
from gbmcore.statistics.ranges import (
    ESTIMATORS,
    Case,
    Ranges,
    RangeVerdict,
    ReferenceRange,
    classify_by_estimator,
    classify_by_range,
    get_glomerulus_count_warning,
    ineligibility,
    select_site_ranges,
)
from gbmcore.study.results.cohort import PROVENANCES


@dataclass(frozen=True)
class DisplayedMask:
    """One mask of an image, with its profile or else the reason why it gave no thickness."""

    image_id: int
    mask_id: int
    provenance: str  # drawn, accepted or automatic
    round: int | None  # of a prediction
    pixel_size: PixelSize
    in_training: bool | None  # of a prediction: whether its model was trained on this patient, if known
    profile: Profile | None
    reason: str | None
    median_interval_nm: tuple[float, float] | None = None  # for the model's error


@dataclass(frozen=True)
class ImageThickness:
    image_id: int
    glomerulus: str | None
    mask: DisplayedMask | None
    exclusion_reason: str | None  # completes the phrase "1 image …"; None if the image is included
    findings: Findings = field(default_factory=Findings)  # whether or not its thickness is included


@dataclass(frozen=True)
class Pool:
    """A group of measured images. Only the median needs their profiles; `pool_images` gives the rest."""

    images: tuple[ImageThickness, ...]
    values: Mapping[str, Any]  # their row of `pool_images`

    @property
    def masks(self) -> list[DisplayedMask]:
        return [image.mask for image in self.images if image.mask]

    @property
    def profiles(self) -> list[Profile]:
        return [mask.profile for mask in self.masks if mask.profile]

    @cached_property
    def median_and_mad_nm(self) -> tuple[float, float]:
        return compute_median_and_mad(self.profiles)

    def get_value(self, name: str) -> float | None:
        """Return `median_nm`, or the column `name` of `values`."""
        return self.median_and_mad_nm[0] if name == "median_nm" else self.values[name]

    @property
    def provenance(self) -> str:
        """For instance "drawn", or "2 drawn, 1 automatic"."""
        counts = Counter(mask.provenance for mask in self.masks)
        if len(counts) == 1:
            return next(iter(counts))
        return ", ".join(f"{counts[name]} {name}" for name in PROVENANCES if name in counts)


@dataclass(frozen=True)
class BiopsyThickness:
    """One biopsy's images and pooled values. The pooled values require a `measured` image."""

    patient_id: str
    biopsy_id: int
    label: str
    masks: str  # a key of MASKS
    case: Case
    ranges: Ranges
    images: tuple[ImageThickness, ...]
    excluded_image_count: int  # images that the coordinator excluded, which are not in `images`
    pooled_values: Mapping[str, Any]  # its row of `pool_biopsies`
    glomerulus_values: Mapping[str | None, Mapping[str, Any]]  # its rows of `pool_glomeruli`, by label

    @property
    def measured(self) -> list[ImageThickness]:
        """The included images, in natural order of glomerulus label, with the unlabelled last."""
        return sorted(
            (image for image in self.images if image.exclusion_reason is None),
            key=lambda image: (image.glomerulus is None, len(image.glomerulus or ""), image.glomerulus),
        )

    @cached_property
    def pool(self) -> Pool:
        return Pool(tuple(self.measured), self.pooled_values)

    @cached_property
    def findings(self) -> Findings:
        return pool_findings(image.findings for image in self.images)

    @cached_property
    def glomeruli(self) -> dict[str | None, Pool]:
        """The pool of each label. Unlabelled images form one, under None: they may show one glomerulus."""
        by_label = groupby(self.measured, key=lambda image: image.glomerulus)
        return {label: Pool(tuple(images), self.glomerulus_values[label]) for label, images in by_label}

    @property
    def glomerulus_warning(self) -> str | None:
        return get_glomerulus_count_warning(_count_labels(self.glomeruli))

    @property
    def verdict(self) -> RangeVerdict:
        return classify_by_range(self.ranges, self.case)

    @property
    def verdicts(self) -> dict[str, RangeVerdict]:
        """The verdict of each estimator that has a reference range."""
        with_ranges = {each.estimator for each in select_site_ranges(self.ranges, self.case.site)}
        return {
            name: classify_by_estimator(self.ranges, self.case, name)
            for name in ESTIMATORS
            if name in with_ranges
        }

    @property
    def direct_range(self) -> ReferenceRange | None:
        """The direct mean's range, the only one that applies to individual perpendicular widths."""
        has_sample = self.case.direct_nm is not None
        return classify_by_estimator(self.ranges, self.case, "direct").range if has_sample else None

    def get_glomerulus_values(self, name: str) -> dict[str | None, float]:
        """Return the pooled value `name` of each glomerulus that has it."""
        values = {label: pool.get_value(name) for label, pool in self.glomeruli.items()}
        return {label: value for label, value in values.items() if value is not None}

    def estimate(self, name: str) -> Estimate:
        """Return the pooled value `name`, with an interval if enough labelled glomeruli have it."""
        if name != "median_nm":
            return Estimate(*(self.pooled_values[column] for column in get_estimate_columns(name)))
        glomeruli = pd.DataFrame(
            {**pool.values, "median_nm": pool.get_value(name)} for pool in self.glomeruli.values()
        )
        median_nm, factor = self.pool.median_and_mad_nm[0], compute_median_factors(glomeruli).item()
        if np.isnan(factor):
            return Estimate(median_nm)
        factor = float(add_model_error(factor, self.pooled_values["relative_error"]))
        return Estimate(median_nm, median_nm / factor, median_nm * factor)

    def compute_fractions_outside(self) -> tuple[float | None, float] | None:
        """Return the fractions of the perpendicular length below and above `direct_range`, if it exists.

        They reveal segmental thinning that a mean hides. The fraction below is None if the biopsy is not
        eligible for the class thin.
        """
        if (reference := self.direct_range) is None:
            return None
        widths_nm, lengths_nm = pool_samples(self.pool.profiles, "square")
        below, above = (
            float(np.average(outside, weights=lengths_nm))
            for outside in (widths_nm < reference.low_nm, widths_nm > reference.high_nm)
        )
        is_ineligible = ineligibility(self.ranges, self.case, "thin", estimator="direct")
        return (None if is_ineligible else below), above

    @cached_property
    def sampling(self) -> Sampling:
        return Sampling.from_samples(
            *pool_samples(self.pool.profiles, "measured"), _count_labels(self.glomeruli)
        )


def _count_labels(labels: Iterable[str | None]) -> int:
    return sum(label is not None for label in labels)
