"""Measuring the masks whose thickness is stale or missing."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from gbmcore.errors import NotMeasurableError
from gbmcore.imaging import PixelSize
from gbmcore.pipeline import Analysis, analyze_image
from gbmcore.statistics.agreement import compute_mad_filtered_summary
from gbmcore.statistics.findings import MetricRow
from gbmcore.store.images import StudyImage, fetch_study_images
from gbmcore.store.measurements import (
    FindingInputs,
    MeasurementInputs,
    fetch_missing_measurements,
    insert_findings,
    insert_measurements,
)
from gbmcore.store.predictions import fetch_prediction_scale
from gbmcore.study.annotation.masks import MODEL_ORIGINS, read_stored_mask
from gbmcore.study.annotation.pixels import load_pixels
from gbmcore.study.handle import Study
from gbmcore.study.jobs.batching import BATCH_IMAGES, process_batch

# A model reads images at a fixed nm per pixel. After a larger scale correction than this factor, it has
# read structures at the wrong size, so its stored mask is not the one that it would predict.
MAX_SCALE_CORRECTION = 1.5

_SUMMARY_COLUMNS = (
    "median_nm",
    "mad_nm",
    "mean_nm",
    "harmonic_nm",
    "direct_nm",
    "length_nm",
    "min_nm",
    "max_nm",
    "sd_nm",
    "direct_length_nm",
    "dropped_share",
)
_NULL_COLUMNS = dict.fromkeys(
    [
        *_SUMMARY_COLUMNS,
        "harmonic_length_nm",
        "filtered_median_nm",
        "filtered_sd_nm",
        "profile_file",
        "reason",
        "reason_code",
        "relative_error",
        "median_low_nm",
        "median_high_nm",
    ]
)


def measure_missing(study: Study, image_id: int | None = None) -> int:
    """Measure one batch of masks, of `image_id` or of any image, and return how many were processed."""
    with study.read_transaction() as sql:
        missing = fetch_missing_measurements(sql, 2 * BATCH_IMAGES, image_id)
        images = fetch_study_images(sql) if missing else {}
    rows: list[dict[str, Any]] = []
    finding_rows: list[dict[str, Any]] = []

    def measure_mask(inputs: MeasurementInputs) -> None:
        analysis = _analyze_stored_mask(study, images[inputs["image_id"]], inputs)
        rows.append({**inputs, **store_measurement(study, analysis)})
        if analysis.segmentation.barrier:
            finding_rows.append(build_finding_row(inputs, analysis.findings.to_rows()))

    processed_count = process_batch(study, [(row["image_id"], partial(measure_mask, row)) for row in missing])
    if rows:
        with study.transaction() as sql:
            insert_measurements(sql, rows)
            insert_findings(sql, finding_rows)
    return processed_count


def build_finding_row(inputs: Mapping[str, Any], metrics: list[MetricRow]) -> dict[str, Any]:
    """Return the barrier measurement of a mask's own labels, given the `inputs` of its thickness."""
    return {name: inputs.get(name) for name in FindingInputs.__annotations__} | {"metrics": metrics}


def store_measurement(study: Study, analysis: Analysis) -> dict[str, Any]:
    """Write the profile of `analysis` to the file store, and return the measurement's result columns."""
    if analysis.error:
        reason = {"reason": str(analysis.error), "reason_code": analysis.error.code}
        return _NULL_COLUMNS | reason | {"status": "not_measurable"}
    profile = analysis.profile
    assert profile is not None
    median_nm, sd_nm = compute_mad_filtered_summary(profile.thickness_nm[profile.measured])
    return {
        **_NULL_COLUMNS,
        **{name: getattr(profile.summary, name) for name in _SUMMARY_COLUMNS},
        "status": "ok",
        "relative_error": analysis.segmentation.relative_error,
        "median_low_nm": analysis.median_low_nm,
        "median_high_nm": analysis.median_high_nm,
        "harmonic_length_nm": float(profile.intercepts.sum() * profile.spacing_nm),
        "filtered_median_nm": median_nm,
        "filtered_sd_nm": sd_nm,
        "profile_file": study.files.put(profile.to_bytes(), ".npz"),
    }


def _analyze_stored_mask(study: Study, image: StudyImage, inputs: MeasurementInputs) -> Analysis:
    segmentation = read_stored_mask(study, inputs["mask_id"])
    if segmentation.origin in MODEL_ORIGINS and (
        error := find_scale_error(study, inputs["mask_id"], inputs["nm_per_px"])
    ):
        return Analysis(segmentation, error=error)
    return analyze_image(
        load_pixels(study, image),
        PixelSize(inputs["nm_per_px"]),
        segmentation,
        method=inputs["method"],
        valid=image.compute_valid_area(),
    )


def find_scale_error(study: Study, mask_id: int, nm_per_px: float) -> NotMeasurableError | None:
    """Return an error if the scale that `mask_id` was predicted at is too far from `nm_per_px`."""
    with study.read_transaction() as sql:
        predicted_nm_per_px = fetch_prediction_scale(sql, mask_id) or nm_per_px
    if 1 / MAX_SCALE_CORRECTION <= predicted_nm_per_px / nm_per_px <= MAX_SCALE_CORRECTION:
        return None
    return NotMeasurableError(
        f"It was predicted at {PixelSize(predicted_nm_per_px)}, before its scale was corrected. "
        "The next round predicts it again; one can be opened under Models.",
        code="predicted_at_other_scale",
    )
