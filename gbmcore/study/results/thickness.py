"""One patient's thickness, and the images and masks that it is measured on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pandas as pd

from gbmcore.errors import ConflictError, InvalidInputError, UncalibratedError
from gbmcore.imaging import PixelSize, blank_caption
from gbmcore.imaging.barrier import BarrierLabels
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.morphometry import Profile
from gbmcore.pipeline import analyze_image
from gbmcore.statistics.findings import Findings
from gbmcore.statistics.pooling import build_cases, pool_biopsies, pool_glomeruli
from gbmcore.statistics.ranges import Ranges
from gbmcore.store import results as stored
from gbmcore.store.audit import AuditEntry
from gbmcore.store.ranges import read_ranges
from gbmcore.store.sql import Row, convert_to_rows
from gbmcore.store.thickness import fetch_displayed_measurements, fetch_excluded_image_counts
from gbmcore.study.annotation.barrier import load_effective_segmentation
from gbmcore.study.annotation.blinding import record_unblinding
from gbmcore.study.annotation.masks import load_mask
from gbmcore.study.annotation.pixels import find_image, load_pixels
from gbmcore.study.handle import Study
from gbmcore.study.results.biopsy import BiopsyThickness, DisplayedMask, ImageThickness
from gbmcore.study.results.caching import cache_by_revision
from gbmcore.study.results.cohort import INCLUDED, join_measurements
from gbmcore.study.results.findings import select_image_findings
from gbmcore.study.roles import Role, require_roles


@dataclass(frozen=True)
class MeasuredImage:
    """A micrograph with its caption blanked, and a mask and profile at the same size."""

    pixels: np.ndarray
    mask: np.ndarray
    profile: Profile | None
    pixel_size: PixelSize


@dataclass(frozen=True)
class _Snapshot:
    biopsies: pd.DataFrame  # with their pooled values
    glomeruli: pd.DataFrame
    images: pd.DataFrame  # as `join_measurements` returns it
    measurements: pd.DataFrame
    findings: pd.DataFrame
    ranges: Ranges
    excluded_image_counts: dict[int, int]


@require_roles(Role.COORDINATOR, Role.PI)
def list_measured_patients(study: Study, masks: str = "best") -> dict[str, bool]:
    """Map each patient id to whether any of the patient's images is measured on `masks`."""
    snapshot = _get_snapshot(study, masks)
    measured = set(snapshot.images["patient_id"][snapshot.images["use"] == INCLUDED].tolist())
    return {patient_id: patient_id in measured for patient_id in snapshot.biopsies["patient_id"].tolist()}


@require_roles(Role.COORDINATOR, Role.PI)
def get_patient_thickness(study: Study, patient_id: str, masks: str = "best") -> list[BiopsyThickness]:
    """Return the thickness of each biopsy of `patient_id`, and record that the user is unblinded."""
    snapshot = _get_snapshot(study, masks)
    biopsies = snapshot.biopsies[snapshot.biopsies["patient_id"] == patient_id]
    if biopsies.empty:
        raise InvalidInputError(f"Patient {patient_id} is not in the study.", code="unknown_patient")
    images = convert_to_rows(snapshot.images[snapshot.images["patient_id"] == patient_id])
    is_of_patient = snapshot.findings["image_id"].isin([image["image_id"] for image in images])
    findings = select_image_findings(snapshot.findings[is_of_patient], masks)
    results = []
    for row, case in zip(convert_to_rows(biopsies), build_cases(biopsies), strict=True):
        biopsy_images = tuple(
            _create_image_thickness(study, image, findings.get(image["image_id"], Findings()))
            for image in images
            if image["biopsy_id"] == row["biopsy_id"]
        )
        glomeruli = convert_to_rows(snapshot.glomeruli[snapshot.glomeruli["biopsy_id"] == row["biopsy_id"]])
        results.append(
            BiopsyThickness(
                patient_id=patient_id,
                biopsy_id=row["biopsy_id"],
                label=row["biopsy"],
                masks=masks,
                case=case,
                ranges=snapshot.ranges,
                images=biopsy_images,
                excluded_image_count=snapshot.excluded_image_counts.get(row["biopsy_id"], 0),
                pooled_values=row,
                glomerulus_values={each["glomerulus"]: each for each in glomeruli},
            )
        )
    record_unblinding(study, [image.image_id for each in results for image in each.measured], "thickness")
    return results


@require_roles(Role.COORDINATOR, Role.PI)
def record_reports(study: Study, patient_ids: Sequence[str], masks: str = "best") -> None:
    """Audit the export of PDFs. Raise ConflictError if one of `patient_ids` has left the study."""
    with study.transaction() as sql:
        if not stored.fetch_patient_ids(sql).issuperset(patient_ids):
            raise ConflictError(
                "A patient left the study while the PDFs were made. Prepare them again.",
                code="patient_removed",
            )
        study.audit_all(
            [AuditEntry("export PDF", patient_id=each, new={"masks": masks}) for each in patient_ids]
        )


@require_roles(Role.COORDINATOR, Role.PI)
def load_measured_image(study: Study, displayed: DisplayedMask, *, max_side_px: int) -> MeasuredImage:
    """Return the image of `displayed`, downscaled to `max_side_px`. Widths keep their measured values."""
    image = find_image(study, displayed.image_id)
    if image.nm_per_px is None:
        raise UncalibratedError(
            f"The scale of image {displayed.image_id} is no longer confirmed.", code="unconfirmed_scale"
        )
    if displayed.provenance != "drawn":
        record_unblinding(study, [image.image_id], "prediction")
    pixels = blank_caption(load_pixels(study, image), image.caption_box)
    segmentation = load_mask(study, displayed.mask_id)
    mask = segmentation.mask & image.compute_valid_area()
    mask &= ~segmentation.select_excluded(
        ExclusionReason.NOT_ACCEPTED
    )  # rejected patches still hold the prediction
    scale = min(1, max_side_px / max(image.shape))
    pixels, resized_mask = (
        cv2.resize(layer, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for layer in (pixels, mask * np.uint8(255))
    )
    profile = displayed.profile and replace(
        displayed.profile, points=(displayed.profile.points + 0.5) * scale - 0.5
    )
    return MeasuredImage(pixels, resized_mask > 127, profile, PixelSize(image.nm_per_px / scale))


@require_roles(Role.COORDINATOR, Role.PI)
def load_barrier_labels(
    study: Study, displayed: DisplayedMask, masks: str, *, shape: tuple[int, ...]
) -> BarrierLabels | None:
    """Return the counted slits and the other labels on `displayed`, resized to `shape`; None if it has none.

    They may be a model's, so the user is unblinded to the prediction.
    """
    image = find_image(study, displayed.image_id)
    segmentation = (
        load_mask(study, displayed.mask_id)
        if masks == "automatic"
        else load_effective_segmentation(study, image.image_id)
    )
    if segmentation is None or (barrier := segmentation.barrier) is None:
        return None
    record_unblinding(study, [image.image_id], "prediction")
    analysis = analyze_image(
        load_pixels(study, image), displayed.pixel_size, segmentation, valid=image.compute_valid_area()
    )
    deposits, flags = (
        cv2.resize(layer, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for layer in (barrier.deposits, barrier.flags)
    )
    return BarrierLabels((analysis.slits + 0.5) * np.divide(shape, image.shape) - 0.5, deposits, flags)


@require_roles(Role.COORDINATOR, Role.PI)
def get_reviewed_and_predicted_masks(
    study: Study, image_id: int
) -> tuple[DisplayedMask, DisplayedMask] | None:
    """Return an image's drawn or accepted mask and its unedited prediction, or None if one is missing."""
    snapshot = _get_snapshot(study, "best")
    rows = convert_to_rows(snapshot.measurements[snapshot.measurements["image_id"] == image_id])
    reviewed = [_create_displayed_mask(study, row) for row in rows if row["provenance"] != "automatic"]
    predicted = [_create_displayed_mask(study, row) for row in rows if row["latest_prediction"]]
    if not (reviewed and predicted):
        return None
    record_unblinding(study, [image_id], "thickness")
    return reviewed[0], predicted[0]


@cache_by_revision
def _get_snapshot(study: Study, masks: str) -> _Snapshot:
    with study.read_transaction() as sql:
        biopsies, images, ranges = stored.fetch_biopsies(sql), stored.fetch_images(sql), read_ranges(sql)
        measurements, excluded_image_counts = (
            fetch_displayed_measurements(sql),
            fetch_excluded_image_counts(sql),
        )
        findings = stored.fetch_findings(sql)
    images = join_measurements(images, measurements, masks)
    included = images[images["use"] == INCLUDED]
    pooled = biopsies.join(pool_biopsies(included), on="biopsy_id")
    return _Snapshot(
        pooled, pool_glomeruli(included), images, measurements, findings, ranges, excluded_image_counts
    )


def _create_displayed_mask(study: Study, row: Row) -> DisplayedMask:
    return DisplayedMask(
        image_id=row["image_id"],
        mask_id=int(row["mask_id"]),
        provenance=row["provenance"],
        round=None if row["round"] is None else int(row["round"]),
        pixel_size=PixelSize(row["measured_nm_per_px"]),
        in_training=None if row["in_training"] is None else bool(row["in_training"]),
        profile=row["profile_file"] and Profile.from_bytes(study.files.read(row["profile_file"])),
        reason=row["reason"],
        median_interval_nm=row["median_low_nm"] and (row["median_low_nm"], row["median_high_nm"]),
    )


def _create_image_thickness(study: Study, row: Row, findings: Findings) -> ImageThickness:
    is_included = row["use"] == INCLUDED
    mask = _create_displayed_mask(study, row) if is_included or row["status"] == "not_measurable" else None
    return ImageThickness(
        row["image_id"], row["glomerulus"], mask, None if is_included else row["use"], findings
    )
