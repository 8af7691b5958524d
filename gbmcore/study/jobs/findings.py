"""Measuring the slits and deposits whose findings are stale or missing."""

from dataclasses import replace
from functools import partial
from typing import Any

from gbmcore.imaging import PixelSize
from gbmcore.pipeline import measure_findings
from gbmcore.statistics.findings import Findings
from gbmcore.store.barrier import fetch_version
from gbmcore.store.measurements import FindingInputs, fetch_missing_findings, insert_findings
from gbmcore.study.annotation.barrier import apply_versions, prepare_proposal
from gbmcore.study.annotation.masks import read_stored_mask
from gbmcore.study.annotation.pixels import find_image
from gbmcore.study.handle import Study
from gbmcore.study.jobs.batching import BATCH_IMAGES, process_batch
from gbmcore.study.jobs.measurement import find_scale_error


def measure_missing_findings(study: Study, image_id: int | None = None) -> int:
    """Measure one batch of labels, of `image_id` or of any image, and return how many were processed."""
    with study.read_transaction() as sql:
        missing = fetch_missing_findings(sql, 2 * BATCH_IMAGES, image_id)
    rows: list[dict[str, Any]] = []

    def measure_labels(inputs: FindingInputs) -> None:
        if (findings := _measure_labels(study, inputs)) is not None:
            rows.append({**inputs, "metrics": findings.to_rows()})

    processed_count = process_batch(
        study, [(row["image_id"], partial(measure_labels, row)) for row in missing]
    )
    if rows:
        with study.transaction() as sql:
            insert_findings(sql, rows)
    return processed_count


def _measure_labels(study: Study, inputs: FindingInputs) -> Findings | None:
    """Return the findings of `inputs`, or None if the image's caption has changed meanwhile."""
    image, segmentation = find_image(study, inputs["image_id"]), read_stored_mask(study, inputs["mask_id"])
    if image.caption != inputs["caption"]:
        return None
    if find_scale_error(study, inputs["proposal_id"] or inputs["mask_id"], inputs["nm_per_px"]):
        return Findings()
    if inputs["version_id"]:
        with study.read_transaction() as sql:
            version = fetch_version(sql, image.image_id, inputs["version_id"])
        assert version is not None
        segmentation = replace(segmentation, barrier=apply_versions(study, None, [version]))
    elif inputs["proposal_id"]:
        proposal = prepare_proposal(read_stored_mask(study, inputs["proposal_id"]))
        segmentation = replace(segmentation, barrier=proposal)
    return measure_findings(segmentation, PixelSize(inputs["nm_per_px"]), valid=image.compute_valid_area())
