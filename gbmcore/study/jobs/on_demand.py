"""Predicting and measuring chosen images in the calling process, for a user who waits for them."""

from collections.abc import Iterable

import numpy as np

from gbmcore.imaging import PixelSize
from gbmcore.segmentation import load_model, predict
from gbmcore.store.rounds import fetch_latest_round
from gbmcore.study.handle import Study
from gbmcore.study.jobs.findings import measure_missing_findings
from gbmcore.study.jobs.measurement import measure_missing
from gbmcore.study.jobs.prediction import load_stored_model, predict_missing
from gbmcore.study.roles import AUTOMATIC

WARM_UP_SIDE_PX = 256
WARM_UP_NM_PER_PX = 15


def process_images(study: Study, image_ids: Iterable[int]) -> None:
    """Predict and measure what `image_ids` lack, committing each image before the next. Checks no role.

    It takes no batch lock. If a job processes the same image meanwhile, the later result is dropped.
    """
    study = study.lift_confinement().with_user(AUTOMATIC)  # it may have to open the first round
    for image_id in image_ids:
        predict_missing(study, image_id)
        while measure_missing(study, image_id) or measure_missing_findings(study, image_id):
            pass


def preload_model(study: Study) -> None:
    """Load and run the newest round's model, else the starter, so that the first image is not delayed."""
    with study.read_transaction() as sql:
        latest = fetch_latest_round(sql)
    model = load_stored_model(study, latest["model_file"]) if latest else load_model()
    pixels = np.random.default_rng(0).integers(256, size=(WARM_UP_SIDE_PX, WARM_UP_SIDE_PX), dtype=np.uint8)
    predict(model, pixels, PixelSize(WARM_UP_NM_PER_PX))
