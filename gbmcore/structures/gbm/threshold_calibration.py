"""Fitting a trained model's capillary wall check to the images that its readers labelled."""

from collections.abc import Sequence
from dataclasses import replace

from gbmcore.segmentation.inference.prediction import predict
from gbmcore.segmentation.model import Model
from gbmcore.segmentation.scores import compute_overlap
from gbmcore.segmentation.settings import BarrierDecoding
from gbmcore.segmentation.training.augmentation import TrainingExample
from gbmcore.structures.gbm.boundary_calibration import MIN_IN_DOMAIN_DICE

MARGIN = 0.85  # a model is more confident on its training images than on others of the same kind


def calibrate_thresholds(model: Model, examples: Sequence[TrainingExample]) -> BarrierDecoding:
    """Return `model`'s decoding, relaxed until the lumen check passes on each example that it segments."""
    decoding = model.settings.barrier
    assert decoding
    limit = decoding.min_lumen_contrast
    for example in examples if "lumen" in model.settings.outputs else ():
        prediction = predict(model, example.pixels, example.pixel_size)
        dice = compute_overlap(prediction.mask, example.mask, within=example.labelled).dice
        if prediction.wall and prediction.wall.lumen_contrast and dice >= MIN_IN_DOMAIN_DICE:
            limit = min(limit, MARGIN * prediction.wall.lumen_contrast)
    return replace(decoding, min_lumen_contrast=limit)
