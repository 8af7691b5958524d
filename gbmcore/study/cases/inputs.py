"""The stored values that decide a case's result, and its assessment from them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from gbmcore import __version__
from gbmcore.biopsy.assessment import Assessment, assess_biopsy
from gbmcore.biopsy.inputs import BiopsyMeasurements, ExcludedImage, HandReading, ImageMeasurement, Subject
from gbmcore.biopsy.slides import SlideFindings
from gbmcore.morphometry import Profile
from gbmcore.statistics.findings import Findings
from gbmcore.statistics.ranges import Ranges
from gbmcore.store import cases
from gbmcore.store.cases import CaseRow, FindingRow, HandReadingRow
from gbmcore.store.files import FileStore
from gbmcore.store.labels import format_image_label
from gbmcore.store.ranges import read_ranges
from gbmcore.store.slides import SlideRow, fetch_slides
from gbmcore.store.sql import Sql
from gbmcore.study.cases.images import CaseImage, fetch_images_by_biopsy
from gbmcore.study.results.caching import compute_digest
from gbmcore.study.slides.state import get_figures

MAX_CACHED_ASSESSMENTS = 32
NO_SCALE_REASON = "Its scale has not been confirmed."


@dataclass(frozen=True)
class CaseInputs:
    row: CaseRow
    images: Sequence[CaseImage]
    findings: Sequence[FindingRow]
    hand_readings: Sequence[HandReadingRow]
    ranges: Ranges
    slides: Sequence[SlideRow]

    @property
    def subject(self) -> Subject:
        return Subject(self.row["age_years"], self.row["sex"], self.row["preparation"], self.row["site"])

    @property
    def is_pending(self) -> bool:
        return any(row["is_pending"] for row in (*(image.row for image in self.images), *self.slides))

    @cached_property
    def digest(self) -> str:
        """A hash of everything that the assessment depends on, including the version of its code."""
        rows = [image.row for image in self.images]
        return compute_digest(
            [
                __version__,
                self.subject,
                rows,
                self.findings,
                self.hand_readings,
                list(self.ranges),
                *self.slides,
            ]
        )

    def get_image_findings(self, image_id: int) -> list[FindingRow]:
        return [row for row in self.findings if row["image_id"] == image_id]


@dataclass(frozen=True)
class _AssessmentKey:
    files: FileStore
    digest: str
    inputs: CaseInputs = field(compare=False)


def fetch_inputs(
    sql: Sql, rows: Sequence[CaseRow], images: Mapping[int, Sequence[CaseImage]] | None = None
) -> list[CaseInputs]:
    """Return the inputs of each case in `rows`. `images`, by biopsy id, saves fetching them again."""
    biopsy_ids = [row["biopsy_id"] for row in rows]
    images = images or fetch_images_by_biopsy(sql, biopsy_ids)
    findings = _group_by_biopsy(cases.fetch_case_findings(sql, biopsy_ids))
    readings, ranges = _group_by_biopsy(cases.fetch_hand_readings(sql, biopsy_ids)), read_ranges(sql)
    slides = _group_by_biopsy(fetch_slides(sql, biopsy_ids))
    return [
        CaseInputs(
            row, images[biopsy_id], findings[biopsy_id], readings[biopsy_id], ranges, slides[biopsy_id]
        )
        for biopsy_id, row in zip(biopsy_ids, rows, strict=True)
    ]


def assess_inputs(files: FileStore, inputs: CaseInputs) -> Assessment:
    return _assess(_AssessmentKey(files, inputs.digest, inputs))


def load_profile(files: FileStore, image: CaseImage) -> Profile | None:
    profile_file = image.row["profile_file"]
    return Profile.from_bytes(files.read(profile_file)) if profile_file else None


@lru_cache(maxsize=MAX_CACHED_ASSESSMENTS)
def _assess(key: _AssessmentKey) -> Assessment:
    inputs = key.inputs
    glomeruli: dict[int | None, str | None] = {
        image.image_id: image.row["glomerulus"] for image in inputs.images
    }
    images = tuple(
        ImageMeasurement(
            label=image.label,
            glomerulus=image.row["glomerulus"],
            nm_per_px=image.row["nm_per_px"],
            profile=load_profile(key.files, image),
            relative_error=image.row["relative_error"],
            findings=Findings.from_rows(inputs.get_image_findings(image.image_id)),
            reason=(image.row["reason"] or image.row["fault"]) if image.pixel_size else NO_SCALE_REASON,
            is_checked=image.row["checked_by"] is not None,
        )
        for image in inputs.images
        if image.is_included
    )
    hand_readings = tuple(
        HandReading(
            row["reader"],
            tuple(row["widths_nm"]),
            None if row["image_id"] is None else format_image_label(row["image_id"]),
            glomeruli.get(row["image_id"]),
        )
        for row in inputs.hand_readings
    )
    excluded = tuple(
        ExcludedImage(image.label, reason)
        for image in inputs.images
        if (reason := image.row["excluded_reason"])
    )
    slides = tuple(
        SlideFindings(get_figures(row), row["is_count_checked"], row["is_ifta_checked"])
        for row in inputs.slides
        if not row["excluded_reason"]
    )
    return assess_biopsy(
        BiopsyMeasurements(inputs.subject, images, hand_readings, inputs.ranges, excluded, slides)
    )


def _group_by_biopsy[Row: Mapping[str, Any]](rows: Iterable[Row]) -> dict[int, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["biopsy_id"]].append(row)
    return groups
