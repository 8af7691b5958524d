"""Choosing an image's contrast polarity, so that an image and its negative give the same prediction.

`orient_by_texture` maps both to the same array, and every later step depends on that array alone, so the
result is symmetric by construction. The texture is only a prior: each kind of model then decides.
"""

import math

import cv2
import numpy as np

from gbmcore.segmentation.inference.working_scale import resize_image
from gbmcore.segmentation.settings import PolarityDetection

# These constants are part of the inference version.
HIGH_PASS_SIGMA_PX, LOCAL_CONTRAST_SIGMA_PX = 1.2, 4.0
MAX_HIGH_PASS_STDS = 3


def orient_by_texture(
    pixels: np.ndarray, nm_per_px: float, settings: PolarityDetection
) -> tuple[np.ndarray, float]:
    """Return `pixels` or their negative, whichever has dark fine detail, and the size of its skewness.

    In normal contrast the finest structures, such as plasma membranes and ribosomes, are dark.
    """
    factor = nm_per_px / settings.skewness_nm_per_px
    side_px = math.ceil(settings.skewness_window_px / factor)
    window = pixels[select_window(pixels.shape, np.floor_divide(pixels.shape, 2), side_px)]
    # Rounding is not symmetric, so an image and its negative are first mapped to the same array.
    is_negated = bool(window[0, 0] < 128)
    image = resize_image(~window if is_negated else window, factor).astype(np.float32)
    detail = image - cv2.GaussianBlur(image, (0, 0), HIGH_PASS_SIGMA_PX)
    local_contrast = np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), LOCAL_CONTRAST_SIGMA_PX) + 0.1)
    skewness = (_compute_skewness(detail) + _compute_skewness(detail / local_contrast)) / 2
    return (~pixels if is_negated != (skewness > 0) else pixels), abs(skewness)


def _compute_skewness(values: np.ndarray) -> float:
    scores = np.clip(
        (values - values.mean()) / (values.std() + 1e-3), -MAX_HIGH_PASS_STDS, MAX_HIGH_PASS_STDS
    )
    return float((scores * scores * scores).mean())


def select_window(shape: tuple[int, ...], center: np.ndarray, side_px: int) -> tuple[slice, ...]:
    """Return the slices of a square inside `shape`, as near to `center` as fits, at even offsets."""
    starts = np.clip(np.subtract(center, side_px // 2), 0, np.maximum(np.subtract(shape, side_px), 0))
    return tuple(slice(start, start + side_px) for start in starts // 2 * 2)


def compute_excess(logits: np.ndarray, settings: PolarityDetection) -> np.ndarray:
    """Return how far each of `logits` exceeds `settings.confident_logit`, or 0."""
    return np.maximum(logits - np.float32(settings.confident_logit), 0)


def compute_log_ratio(first: np.ndarray, second: np.ndarray, min_confidence: float) -> float:
    """Return the log ratio of the confidence in two maps from `compute_excess`."""
    return math.log((first.mean() + min_confidence) / (second.mean() + min_confidence))
