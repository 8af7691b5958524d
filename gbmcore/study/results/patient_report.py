"""A patient's provisional reports for research: pseudonymous, and blurred where text could name them."""

from datetime import UTC, datetime

import cv2
import numpy as np

from gbmcore.biopsy.assessment import Assessment, assess_biopsy
from gbmcore.biopsy.inputs import BiopsyMeasurements, HandReading, ImageMeasurement, Subject
from gbmcore.biopsy.overlays import OverlayLayers, render_report_image
from gbmcore.biopsy.report import BiopsyReport, Identifiers, ReportImage
from gbmcore.store.cases import fetch_hand_readings
from gbmcore.store.labels import format_image_label
from gbmcore.study.annotation.blinding import record_unblinding
from gbmcore.study.handle import Study
from gbmcore.study.results.biopsy import BiopsyThickness, DisplayedMask, ImageThickness
from gbmcore.study.results.tables import MASKS
from gbmcore.study.results.thickness import get_patient_thickness, load_barrier_labels, load_measured_image
from gbmcore.study.roles import Role, require_roles

MAX_OVERLAY_COUNT = 6
MAX_SIDE_PX = 800
# Text printed over the tissue may name the patient, so pixels farther than this from the mask are blurred.
MAX_UNBLURRED_DISTANCE_NM = 450
BLUR_FRACTION = 0.014  # the blur's sigma as a fraction of the image's side
BLUR_NOTE = "Away from the membrane, images are blurred to hide any printed text."


@require_roles(Role.COORDINATOR, Role.PI)
def build_patient_reports(study: Study, patient_id: str, masks: str) -> list[BiopsyReport]:
    """Return the report of each biopsy of `patient_id` on the chosen `masks`, a key of MASKS."""
    biopsies, settings = get_patient_thickness(study, patient_id, masks), study.settings
    reports = []
    for biopsy in biopsies:
        assessment = assess_biopsy(_collect_measurements(study, biopsy))
        identifiers = Identifiers(
            laboratory=settings.laboratory_name or None,
            patient_id=patient_id,
            biopsy_label=biopsy.label if len(biopsies) > 1 else None,
            is_simulated=settings.simulated,
        )
        reports.append(
            BiopsyReport(
                identifiers,
                assessment,
                assessment.proposals,
                images=_render_overlays(study, biopsy, assessment),
                created_at=datetime.now(UTC),
                image_note=f"{MASKS[masks]}. {BLUR_NOTE}",
            )
        )
    return reports


def _collect_measurements(study: Study, biopsy: BiopsyThickness) -> BiopsyMeasurements:
    with study.read_transaction() as sql:
        rows = fetch_hand_readings(sql, [biopsy.biopsy_id])
    glomeruli: dict[int | None, str | None] = {image.image_id: image.glomerulus for image in biopsy.images}
    # A reading of the whole biopsy unblinds the user to each of its images.
    read_ids = {row["image_id"] for row in rows}
    record_unblinding(
        study, [image.image_id for image in biopsy.images if read_ids & {image.image_id, None}], "thickness"
    )
    case = biopsy.case
    return BiopsyMeasurements(
        Subject(case.age_years, case.sex, case.preparation, case.site),
        tuple(map(_convert_image, biopsy.images)),
        tuple(
            HandReading(
                reader=row["reader"],
                widths_nm=tuple(row["widths_nm"]),
                image_label=format_image_label(row["image_id"]) if row["image_id"] else None,
                glomerulus=glomeruli.get(row["image_id"]),
            )
            for row in rows
        ),
        biopsy.ranges,
    )


def _convert_image(image: ImageThickness) -> ImageMeasurement:
    mask = image.mask
    profile = mask.profile if mask and not image.exclusion_reason else None
    interval_nm = mask.median_interval_nm if mask else None
    return ImageMeasurement(
        label=format_image_label(image.image_id),
        glomerulus=image.glomerulus,
        nm_per_px=mask.pixel_size.nm_per_px if mask else None,
        profile=profile,
        relative_error=interval_nm[1] / profile.median_nm - 1 if profile and interval_nm else None,
        findings=image.findings,
        reason=mask.reason if mask else f"An image {image.exclusion_reason}.",
        is_checked=mask is not None and mask.provenance != "automatic",
    )


def _render_overlays(
    study: Study, biopsy: BiopsyThickness, assessment: Assessment
) -> tuple[ReportImage, ...]:
    """Render up to MAX_OVERLAY_COUNT overlays, chosen round-robin over the glomeruli."""
    pools = biopsy.glomeruli.values()
    ranked = [(rank, mask) for pool in pools for rank, mask in enumerate(pool.masks)]
    ranked += [
        (0, image.mask)
        for image in biopsy.images
        if image.mask and image.exclusion_reason and image.findings.has_values
    ]
    return tuple(
        render_report_image(
            format_image_label(mask.image_id),
            _load_layers(study, mask, biopsy.masks),
            assessment.color_range_nm,
        )
        for _, mask in sorted(ranked, key=lambda pair: pair[0])[:MAX_OVERLAY_COUNT]
    )


def _load_layers(study: Study, mask: DisplayedMask, masks: str) -> OverlayLayers:
    image = load_measured_image(study, mask, max_side_px=MAX_SIDE_PX)
    distance_px = cv2.distanceTransform((~image.mask).view(np.uint8), cv2.DIST_L2, 3)
    blurred = cv2.stackBlur(image.pixels, (2 * round(2.4 * BLUR_FRACTION * max(image.mask.shape)) + 1,) * 2)
    is_near = distance_px * image.pixel_size.nm_per_px <= MAX_UNBLURRED_DISTANCE_NM
    barrier = load_barrier_labels(study, mask, masks, shape=image.mask.shape)
    pixels = np.where(is_near, image.pixels, blurred)
    return OverlayLayers(pixels, image.mask, image.profile, image.pixel_size, barrier, np.empty((0, 2, 2)))
