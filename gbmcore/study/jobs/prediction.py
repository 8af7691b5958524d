"""Predicting and measuring the images that the newest round lacks."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from gbmcore.errors import InvalidFileError
from gbmcore.pipeline import analyze_image
from gbmcore.segmentation import Model, Prediction, load_model
from gbmcore.segmentation.scores import find_membrane_patches
from gbmcore.statistics.findings import MetricRow
from gbmcore.store import rounds
from gbmcore.store.catalogue import fetch_referenced_files
from gbmcore.store.images import StudyImage, fetch_study_images
from gbmcore.store.masks import insert_mask
from gbmcore.store.measurements import insert_findings, insert_measurements
from gbmcore.store.predictions import fetch_round_inference_version
from gbmcore.study.annotation.pixels import load_pixels, store_segmentation
from gbmcore.study.faults import has_crashed
from gbmcore.study.handle import Settings, Study
from gbmcore.study.jobs.batching import BATCH_IMAGES, process_batch
from gbmcore.study.jobs.measurement import build_finding_row, store_measurement
from gbmcore.study.review.models import ensure_starter_model
from gbmcore.study.review.outcomes import create_reviews

UNCERTAINTY_DOWNSAMPLING = 4  # the map is shown blurred, and compresses poorly
CORE_COUNT = os.process_cpu_count() or 1
# One image keeps the cores busy only inside the network, so several images at once take less time.
MAX_WORKER_COUNT, MIN_CONCURRENT_IMAGE_COUNT = 4, 4
MAX_CONCURRENT_PX = 4096**2  # bounds the memory of the images in progress


@dataclass(frozen=True)
class _PendingRows:
    """The columns of one image's new rows, by table. The files that they reference are on disk."""

    image_id: int
    mask: dict[str, Any]
    prediction: dict[str, Any]
    measurement: dict[str, Any]
    metrics: list[MetricRow]


def predict_missing(study: Study, image_id: int | None = None) -> int:
    """Predict and measure `image_id`, or one batch of any images, for the newest round. Return the count."""
    with study.read_transaction() as sql:
        image_ids = [each for each in rounds.fetch_unpredicted_image_ids(sql) if image_id in (None, each)][
            :BATCH_IMAGES
        ]
        if not image_ids:
            return 0
        images, settings = fetch_study_images(sql), study.settings
    worker_count = _select_worker_count(study, [images[each] for each in image_ids])
    round_number, model = _load_round_model(
        study, threads=CORE_COUNT // worker_count if worker_count > 1 else 0
    )
    pending: list[_PendingRows] = []

    def predict_image(image: StudyImage) -> None:
        pending.append(_analyze_and_store(study, image, model, settings))

    tasks = [(each, partial(predict_image, images[each])) for each in image_ids]
    processed_count = process_batch(study, tasks, worker_count=worker_count)
    pending.sort(key=lambda rows: rows.image_id)
    _insert_rows(study, round_number, pending)
    return processed_count


def _select_worker_count(study: Study, images: list[StudyImage]) -> int:
    """Return how many of `images` to predict at once: one after a crash, to isolate its cause."""
    if len(images) < MIN_CONCURRENT_IMAGE_COUNT or any(
        has_crashed(study, image.image_id) for image in images
    ):
        return 1
    max_image_px = max(image.height_px * image.width_px for image in images)
    return max(1, min(CORE_COUNT, MAX_WORKER_COUNT, MAX_CONCURRENT_PX // max_image_px))


def load_stored_model(study: Study, model_file: str, *, threads: int = 0) -> Model:
    """Load `model_file` from the file store, or raise InvalidFileError if it is missing or damaged."""
    if fault := study.files.find_fault(model_file):
        raise InvalidFileError(
            f"A model's file is {fault}. Run gbm check, and copy the file back from a backup.",
            code=f"stored_file_{fault}",
        )
    return load_model(study.files.path(model_file), threads=threads)


def _load_round_model(study: Study, *, threads: int) -> tuple[int, Model]:
    """Return the newest round's number and its model, at the round's inference version."""
    with study.read_transaction() as sql:
        latest = rounds.fetch_latest_round(sql)
        version = fetch_round_inference_version(sql, latest["round"]) if latest else None
    if latest is None:
        _open_first_round(study)
        return _load_round_model(study, threads=threads)
    model = load_stored_model(study, latest["model_file"], threads=threads)
    return latest["round"], model.pin_inference_version(version) if version else model


def _open_first_round(study: Study) -> None:
    model_id = ensure_starter_model(study)
    with study.transaction() as sql:
        if rounds.fetch_latest_round(sql) is None:
            round_number = rounds.insert_round(sql, model_id)
            study.audit("open round", subject=f"Round {round_number}", new={"model": "Starter"})


def _analyze_and_store(study: Study, image: StudyImage, model: Model, settings: Settings) -> _PendingRows:
    assert image.pixel_size is not None
    pixels, valid = load_pixels(study, image), image.compute_valid_area()
    analysis = analyze_image(pixels, image.pixel_size, model, method=settings.method, valid=valid)
    prediction = analysis.segmentation
    assert isinstance(prediction, Prediction)
    size = [max(1, side // UNCERTAINTY_DOWNSAMPLING) for side in image.shape[::-1]]
    uncertainty = cv2.resize(prediction.uncertainty, size, interpolation=cv2.INTER_AREA)
    inputs = {"nm_per_px": image.nm_per_px, "caption": image.caption}
    return _PendingRows(
        image.image_id,
        mask={**store_segmentation(study, prediction), "membrane_px": int(np.count_nonzero(prediction.mask))},
        prediction={
            **inputs,
            "inference_version": model.settings.inference_version,
            "uncertainty_file": study.files.put(cv2.imencode(".png", uncertainty)[1].tobytes(), ".png"),
            "doubt": float(prediction.expected_dice_loss),
            "membrane_patches": find_membrane_patches(prediction.mask),
        },
        measurement={
            **inputs,
            "method": settings.method,
            "code_version": settings.code_version,
            **store_measurement(study, analysis),
        },
        metrics=analysis.findings.to_rows(),
    )


def _insert_rows(study: Study, round_number: int, pending: list[_PendingRows]) -> None:
    """Insert the `pending` rows that the round still lacks, in one transaction."""
    with study.transaction() as sql:
        latest = rounds.fetch_latest_round(sql)
        is_latest = latest is not None and latest["round"] == round_number
        unpredicted_ids = set(rounds.fetch_unpredicted_image_ids(sql)) if is_latest else set()
        measurements, findings, unused_files = [], [], set()
        for rows in pending:
            if rows.image_id not in unpredicted_ids:
                unused_files |= {
                    rows.prediction["uncertainty_file"],
                    rows.measurement["profile_file"],
                    rows.mask["barrier_file"],
                }
                continue
            mask_id = insert_mask(sql, image_id=rows.image_id, origin="predicted", **rows.mask)
            unused_files.update(
                rounds.upsert_prediction(sql, round_number, rows.image_id, mask_id=mask_id, **rows.prediction)
            )
            measurements.append({"image_id": rows.image_id, "mask_id": mask_id, **rows.measurement})
            if rows.mask["barrier_file"]:
                findings.append(build_finding_row(measurements[-1], rows.metrics))
        insert_measurements(sql, measurements)
        insert_findings(sql, findings)
        if rounds.fetch_open_round_number(sql) == round_number:
            create_reviews(sql, round_number, [row["image_id"] for row in measurements])
        if unused_files:
            unused_files -= {None, *fetch_referenced_files(sql)}
    study.files.remove(unused_files)  # erasure finds a patient's files only through rows that reference them
