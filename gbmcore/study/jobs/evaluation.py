"""Scoring each model against the independent drawn masks."""

from functools import partial

import numpy as np

from gbmcore.imaging import PixelSize
from gbmcore.pipeline import analyze_image
from gbmcore.segmentation import Model
from gbmcore.store.models import MissingScoreRow, fetch_missing_scores, insert_score
from gbmcore.study.annotation.masks import read_stored_mask
from gbmcore.study.annotation.pixels import find_image, load_pixels
from gbmcore.study.handle import Study
from gbmcore.study.jobs.batching import BATCH_IMAGES, process_batch
from gbmcore.study.jobs.prediction import load_stored_model


def score_missing(study: Study) -> int:
    """Score one model on one batch of drawn masks, and return how many were processed."""
    with study.read_transaction() as sql:
        missing = fetch_missing_scores(sql)[:BATCH_IMAGES]
    if not missing:
        return 0
    model_id = missing[0]["model_id"]
    # Loaded outside the tasks, so that a damaged model file is not recorded as a fault of each image.
    model = load_stored_model(study, missing[0]["model_file"])
    tasks = [
        (row["image_id"], partial(_score_image, study, model, row))
        for row in missing
        if row["model_id"] == model_id
    ]
    return process_batch(study, tasks, scored_model_id=model_id)


def _score_image(study: Study, model: Model, inputs: MissingScoreRow) -> None:
    image = find_image(study, inputs["image_id"])
    if (image.nm_per_px, image.caption) != (inputs["nm_per_px"], inputs["caption"]):
        return
    drawn, method = read_stored_mask(study, inputs["mask_id"]), study.settings.method
    source = read_stored_mask(study, inputs["prediction_id"]) if inputs["prediction_id"] else model
    valid = image.compute_valid_area()
    analyze = partial(
        analyze_image, load_pixels(study, image), PixelSize(inputs["nm_per_px"]), method=method, valid=valid
    )
    # Both masks are measured without the regions that the reader excluded, so that only the masks differ.
    predicted, reference = analyze(source, exclusions=drawn.exclusions), analyze(drawn)
    scored_area = valid & ~drawn.excluded
    predicted_mask, drawn_mask = predicted.segmentation.mask & scored_area, drawn.mask & scored_area
    score = {
        "shared_px": int(np.count_nonzero(predicted_mask & drawn_mask)),
        "predicted_px": int(np.count_nonzero(predicted_mask)),
        "drawn_px": int(np.count_nonzero(drawn_mask)),
        "predicted_nm": predicted.profile.median_nm if predicted.profile else None,
        "drawn_nm": reference.profile.median_nm if reference.profile else None,
    }
    with study.transaction() as sql:
        if study.settings.method == method:
            insert_score(
                sql,
                model_id=inputs["model_id"],
                image_id=image.image_id,
                mask_id=inputs["mask_id"],
                nm_per_px=image.nm_per_px,
                caption=image.caption,
                **score,
            )
