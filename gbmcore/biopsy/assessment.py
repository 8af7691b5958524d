"""`assess_biopsy`, which decides a biopsy's headline and proposals, and the value that it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from gbmcore.biopsy.histogram import WidthBins, bin_widths
from gbmcore.biopsy.inputs import BiopsyMeasurements, ExcludedImage, HandReading, ImageMeasurement, Subject
from gbmcore.biopsy.slides import SlideFindings, pool_slide_findings
from gbmcore.biopsy.terms import ABSENT, FindingsForm
from gbmcore.biopsy.thickness import (
    Thickness,
    assess_hand_thickness,
    assess_mask_thickness,
    build_image_frame,
    create_case,
    sort_by_glomerulus,
)
from gbmcore.morphometry.overlay import compute_color_range_nm
from gbmcore.morphometry.summary import compute_median_and_mad
from gbmcore.statistics.findings import Findings
from gbmcore.statistics.findings_text import build_finding_lines, describe_findings
from gbmcore.statistics.pooling import pool_findings, pool_images
from gbmcore.stored_keys import store_as

MIN_DIFFUSE_FRACTION = 0.5  # of the perpendicular length above the range, as HP:0012577 has it for thinning


@dataclass(frozen=True)
class FindingResult:
    """A measured finding as it is printed. Without a value, `detail` is the reason."""

    finding: str = store_as("finding")  # foot_processes, deposits or lamellation
    label: str = store_as("label")
    value: str = store_as("value")
    detail: str = store_as("detail")
    has_value: bool = store_as("has_value")
    is_proposal: bool = store_as("is_proposal")
    sentence: str = store_as("sentence")  # of the whole `finding`; empty without a value


@dataclass(frozen=True)
class Estimators:
    """Every estimator of an image, a glomerulus or the biopsy. docs/ranges.md defines their pooling."""

    length_nm: float = store_as("length_nm")
    direct_nm: float | None = store_as("direct_nm")
    median_nm: float = store_as("median_nm")
    mad_nm: float = store_as("mad_nm")
    mean_nm: float = store_as("mean_nm")
    harmonic_nm: float = store_as("harmonic_nm")
    mean_of_medians_nm: float = store_as("mean_of_medians_nm")


@dataclass(frozen=True)
class GlomerulusResult:
    label: str | None = store_as("label")
    image_count: int = store_as("image_count")
    estimators: Estimators = store_as("estimators")


@dataclass(frozen=True)
class ImageResult:
    """An included image. Without `estimators`, `reason` says why it has no thickness."""

    label: str = store_as("label")
    glomerulus: str | None = store_as("glomerulus")
    nm_per_px: float | None = store_as("nm_per_px")
    is_checked: bool = store_as("is_checked")
    estimators: Estimators | None = store_as("estimators")
    reason: str | None = store_as("reason")
    findings: tuple[FindingResult, ...] = store_as("findings")


@dataclass(frozen=True)
class Assessment:
    """Everything that a biopsy's measurements say. `thickness` is the one that is reported."""

    subject: Subject = store_as("subject")
    thickness: Thickness | None = store_as("thickness")
    hand_thickness: Thickness | None = store_as("hand_thickness")
    findings: tuple[FindingResult, ...] = store_as("findings")
    proposals: FindingsForm = store_as("proposals")
    estimators: Estimators | None = store_as("estimators")
    bins: WidthBins | None = store_as("bins")
    color_limits_nm: tuple[float, ...] = store_as("color_limits_nm")  # none, or low and high
    glomeruli: tuple[GlomerulusResult, ...] = store_as("glomeruli")
    images: tuple[ImageResult, ...] = store_as("images")
    hand_readings: tuple[HandReading, ...] = store_as("hand_readings")
    excluded: tuple[ExcludedImage, ...] = store_as("excluded")
    slides: SlideFindings | None = store_as("slides", None, may_be_absent=True)

    @property
    def color_range_nm(self) -> tuple[float, float] | None:
        """The limits of the one colour scale of all the biopsy's overlays."""
        return (self.color_limits_nm[0], self.color_limits_nm[1]) if self.color_limits_nm else None

    @property
    def has_values(self) -> bool:
        return self.thickness is not None or any(finding.has_value for finding in self.findings)

    @property
    def is_thickness_provisional(self) -> bool:
        """Whether `thickness` includes a mask that no pathologist has checked."""
        is_from_masks = self.thickness is not None and self.thickness.source == "model"
        return is_from_masks and any(image.estimators and not image.is_checked for image in self.images)

    @property
    def is_provisional(self) -> bool:
        return self.is_thickness_provisional or any(each.is_proposal for each in self.findings)


def assess_biopsy(measurements: BiopsyMeasurements) -> Assessment:
    """Pool `measurements`, compare the thickness with its range, and propose a findings form.

    Hand measurements give the thickness where the masks give none, or none that a range applies to.
    """
    images = sort_by_glomerulus(measurements.images)
    measured = [image for image in images if image.profile]
    profiles = [image.profile for image in images if image.profile]
    case, hand_thickness = create_case(measurements), assess_hand_thickness(measurements)
    thickness = mask_thickness = assess_mask_thickness(measurements, case) if case else None
    if hand_thickness and (not mask_thickness or (hand_thickness.range and not mask_thickness.range)):
        thickness = hand_thickness
    findings = pool_findings(image.findings for image in images)
    direct_range = mask_thickness.range if mask_thickness and mask_thickness.estimator == "direct" else None
    groups = {label: list(group) for label, group in groupby(measured, key=lambda image: image.glomerulus)}
    labels = {image.glomerulus for image in images} | {each.glomerulus for each in measurements.hand_readings}
    proposals = _propose_form(thickness, findings, glomerulus_count=len(labels - {None}) or None)
    if slides := pool_slide_findings(measurements.slides):
        proposals = replace(
            proposals,
            slide_glomerulus_count=slides.figures.glomerulus_count,
            slide_sclerotic_count=slides.figures.sclerotic_count,
            ifta_percent=slides.ifta_percent,
        )
    return Assessment(
        subject=measurements.subject,
        thickness=thickness,
        hand_thickness=hand_thickness,
        findings=_create_finding_results(findings),
        proposals=proposals,
        estimators=_pool_estimators(measured) if measured else None,
        bins=bin_widths(profiles, direct_range) if profiles else None,
        color_limits_nm=tuple(map(float, compute_color_range_nm(profiles))) if profiles else (),
        glomeruli=tuple(
            GlomerulusResult(label, len(group), _pool_estimators(group)) for label, group in groups.items()
        ),
        images=tuple(map(_describe_image, images)),
        hand_readings=tuple(reading for reading in measurements.hand_readings if reading.widths_nm),
        excluded=measurements.excluded,
        slides=slides,
    )


def _propose_form(
    thickness: Thickness | None, findings: Findings, *, glomerulus_count: int | None
) -> FindingsForm:
    """Return the terms that the measurements support. A field that was not measured stays empty."""
    deposits, lamellation, foot_processes = findings.deposits, findings.lamellation, findings.foot_processes
    thickness_code = thickness.outcome if thickness else None
    if thickness and thickness_code == "thick":
        is_segmental = (thickness.above_fraction or 1) < MIN_DIFFUSE_FRACTION
        thickness_code = "thick_segmental" if is_segmental else "thick_diffuse"
        if findings.deposit_fraction:
            thickness_code = "thick_with_deposits"
    deposit_sites: tuple[str, ...] = ()
    if deposits and not deposits.error:
        deposit_sites = tuple(site.name.lower() for site in sorted(deposits.sites)) or (ABSENT,)
    texture: tuple[str, ...] = ()
    if lamellation and not lamellation.error:
        texture = ("lamellation" if lamellation.is_present else ABSENT,)
    return FindingsForm(
        glomerulus_count=glomerulus_count,
        thickness=thickness_code,
        texture=texture,
        deposit_sites=deposit_sites,
        effacement=foot_processes.effacement_extent if foot_processes else None,
    )


def _create_finding_results(findings: Findings) -> tuple[FindingResult, ...]:
    sentences = describe_findings(findings)
    return tuple(
        FindingResult(**vars(line), sentence=sentences.get(line.finding, ""))
        for line in build_finding_lines(findings)
    )


def _describe_image(image: ImageMeasurement) -> ImageResult:
    estimators = None
    if summary := image.profile and image.profile.summary:
        estimators = Estimators(
            length_nm=summary.length_nm,
            direct_nm=summary.direct_nm,
            median_nm=summary.median_nm,
            mad_nm=summary.mad_nm,
            mean_nm=summary.mean_nm,
            harmonic_nm=summary.harmonic_nm,
            mean_of_medians_nm=summary.median_nm,
        )
    return ImageResult(
        label=image.label,
        glomerulus=image.glomerulus,
        nm_per_px=image.nm_per_px,
        is_checked=image.is_checked,
        estimators=estimators,
        reason=None if estimators else image.reason,
        findings=tuple(each for each in _create_finding_results(image.findings) if each.has_value),
    )


def _pool_estimators(images: Sequence[ImageMeasurement]) -> Estimators:
    """Pool `images`, which all have a profile."""
    pooled = pool_images(build_image_frame(images), by=["biopsy_id"]).iloc[0]
    median_nm, mad_nm = compute_median_and_mad([image.profile for image in images if image.profile])
    return Estimators(
        length_nm=float(pooled["length_nm"]),
        direct_nm=float(pooled["direct_nm"]) if pooled["direct_length_nm"] else None,
        median_nm=median_nm,
        mad_nm=mad_nm,
        mean_nm=float(pooled["mean_nm"]),
        harmonic_nm=float(pooled["harmonic_nm"]),
        mean_of_medians_nm=float(pooled["mean_of_medians_nm"]),
    )
