"""Inference: from a micrograph to a segmentation with its exclusions and quality metrics.

Every constant under `inference` that is not read from the model's settings belongs to the inference version.
"""

from dataclasses import replace

import cv2
import numpy as np

from gbmcore.imaging import PixelSize
from gbmcore.imaging.barrier import BarrierLabels
from gbmcore.segmentation.inference.barrier import predict_barrier
from gbmcore.segmentation.inference.legacy import segment_whole
from gbmcore.segmentation.inference.quality_control import assess_prediction
from gbmcore.segmentation.inference.result import Prediction, create_refusal
from gbmcore.segmentation.inference.sliding_window import segment_tiles
from gbmcore.segmentation.inference.working_scale import compute_gray_statistics
from gbmcore.segmentation.model import Model

REVERSED_CONTRAST_MESSAGE = (
    "This image seems to have reversed contrast, which the release that opened this round measures wrongly. "
    "Open a new round under Models to measure it."
)


def predict(
    model: Model, pixels: np.ndarray, pixel_size: PixelSize, *, valid: np.ndarray | None = None
) -> Prediction:
    """Segment the membrane in the 8-bit `pixels`. Pixels outside `valid` are neither read nor marked.

    An image and its negative give the same result, except that inference version 1 refuses the negative.
    """
    settings = model.settings
    if pixel_size.nm_per_px > settings.quality.max_file_nm_per_px:
        reason = f"At {pixel_size} a membrane is too few pixels wide. Use a higher magnification."
        return create_refusal(pixels.shape, reason, "scale_too_coarse")
    if valid is not None and not valid.all():
        return _predict_valid_area(model, pixels, pixel_size, valid)
    if settings.barrier:
        return predict_barrier(model, pixels, pixel_size.nm_per_px)
    segment = segment_whole if model.settings.recipe == "fast" else segment_tiles
    result = segment(model, pixels, pixel_size.nm_per_px)
    # Version 1 read every image as given. Negation changes every 8-bit value, so one pixel reveals it.
    if settings.inference_version == 1 and result.oriented_pixels[0, 0] != pixels[0, 0]:
        return create_refusal(pixels.shape, REVERSED_CONTRAST_MESSAGE, "reversed_contrast_needs_new_round")
    mask, (probability, *others) = result.mask, result.probabilities
    map_nm_per_px = pixel_size.nm_per_px * pixels.shape[1] / probability.shape[1]
    maps = dict(zip(settings.outputs[1:], others, strict=False))
    assessment = assess_prediction(
        probability,
        map_nm_per_px,
        maps.get("unmeasurable"),
        maps.get("non_gbm"),
        maps.get("lumen"),
        file_nm_per_px=pixel_size.nm_per_px,
        thresholds=settings.quality,
        min_band_probability=settings.postprocessing.min_band_probability,
    )
    if model.settings.recipe == "paper" and mask.any():  # Curti et al. apply no quality control
        return Prediction(
            mask,
            np.zeros(mask.shape, np.uint8),
            expected_dice_loss=assessment.expected_dice_loss,
            probability=probability,
        )
    exclusions = cv2.resize(assessment.exclusions, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return Prediction(
        mask,
        exclusions * mask,
        assessment.refusal,
        assessment.refusal_code,
        expected_dice_loss=assessment.expected_dice_loss,
        probability=probability,
    )


def _predict_valid_area(
    model: Model, pixels: np.ndarray, pixel_size: PixelSize, valid: np.ndarray
) -> Prediction:
    """Crop to the bounding box of `valid`, so that a caption strip does not change the prediction."""
    left, top, width, height = cv2.boundingRect(valid.view(np.uint8)) if valid.any() else (0, 0, 1, 1)
    window = np.s_[top : top + height, left : left + width]
    mean = compute_gray_statistics(pixels, valid, model.settings.standardization)[0]
    fill_value = np.uint8(int(mean) if model.settings.inference_version == 1 else round(mean))
    prediction = predict(model, np.where(valid[window], pixels[window], fill_value), pixel_size)
    padding_px = [(top, pixels.shape[0] - top - height), (left, pixels.shape[1] - left - width)]
    map_factor = prediction.probability.shape[1] / width
    probability = np.pad(prediction.probability, np.round(np.multiply(padding_px, map_factor)).astype(int))
    mask, exclusions = (
        np.pad(layer, padding_px) * valid for layer in (prediction.mask, prediction.exclusions)
    )
    if barrier := prediction.barrier:
        slits = barrier.slits + np.array([top, left])
        deposits, flags = (np.pad(layer, padding_px) * valid for layer in (barrier.deposits, barrier.flags))
        barrier = BarrierLabels(slits[valid[tuple(np.rint(slits).astype(int).T)]], deposits, flags)
    return replace(prediction, mask=mask, exclusions=exclusions, probability=probability, barrier=barrier)
