"""The measurements of one biopsy, from a study or from files."""

from dataclasses import dataclass, field

from gbmcore.biopsy.slides import SlideFindings
from gbmcore.morphometry import Profile
from gbmcore.statistics.findings import Findings
from gbmcore.statistics.ranges import PUBLISHED, Ranges
from gbmcore.stored_keys import store_as


@dataclass(frozen=True)
class Subject:
    """What selects a reference range. An unknown value is None."""

    age_years: float | None = store_as("age_years", None)
    sex: str | None = store_as("sex", None)  # female or male
    preparation: str | None = store_as("preparation", None)  # resin or paraffin
    site: str | None = store_as("site", None)


@dataclass(frozen=True, eq=False)
class ImageMeasurement:
    """One included image. Without a `profile`, `reason` says why it has no thickness."""

    label: str  # printed, such as "Image 12"; unique in the biopsy
    glomerulus: str | None = None
    nm_per_px: float | None = None
    profile: Profile | None = None
    relative_error: float | None = None  # of the Segmentation
    findings: Findings = field(default_factory=Findings)
    reason: str | None = None
    is_checked: bool = False  # whether a pathologist drew, accepted or checked its mask


@dataclass(frozen=True)
class HandReading:
    """One reader's perpendicular widths on one image or, where `image_label` is None, on the biopsy."""

    reader: str = store_as("reader")
    widths_nm: tuple[float, ...] = store_as("widths_nm")
    image_label: str | None = store_as("image_label", None)
    glomerulus: str | None = store_as("glomerulus", None)


@dataclass(frozen=True)
class ExcludedImage:
    label: str = store_as("label")
    reason: str = store_as("reason")


@dataclass(frozen=True, eq=False)
class BiopsyMeasurements:
    subject: Subject
    images: tuple[ImageMeasurement, ...]
    hand_readings: tuple[HandReading, ...] = ()
    ranges: Ranges = PUBLISHED
    excluded: tuple[ExcludedImage, ...] = ()
    slides: tuple[SlideFindings, ...] = ()
