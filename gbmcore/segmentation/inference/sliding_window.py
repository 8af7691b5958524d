"""Inference with a `paper` or third-party network, in overlapping tiles."""

from itertools import product

import cv2
import numpy as np

from gbmcore.segmentation.inference.barrier import select_barrier_polarity
from gbmcore.segmentation.inference.polarity import compute_excess, compute_log_ratio, orient_by_texture
from gbmcore.segmentation.inference.postprocessing import compute_min_area_px, find_small_components
from gbmcore.segmentation.inference.result import NetworkResult
from gbmcore.segmentation.inference.tiling import compute_sigmoid
from gbmcore.segmentation.inference.working_scale import resize_image
from gbmcore.segmentation.model import Model, load_model
from gbmcore.segmentation.settings import PolarityDetection

MAX_TILED_PROBABILITY = 0.998  # a network trained with a Dice loss saturates


def segment_tiles(model: Model, pixels: np.ndarray, nm_per_px: float) -> NetworkResult:
    """Segment with a sliding window, as Curti et al. do. Third-party networks use it too."""
    postprocessing = model.settings.postprocessing
    pixels, probability = _select_polarity(model, pixels, nm_per_px)
    mask = cv2.resize(probability, pixels.shape[::-1]) > 0.5
    if postprocessing.closing_px:
        from skimage.morphology import closing

        mask = closing(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (postprocessing.closing_px,) * 2))
    mask &= ~find_small_components(mask, compute_min_area_px(mask, nm_per_px, postprocessing))
    return NetworkResult(mask, [probability], pixels)


def predict_sliding_window(model: Model, pixels: np.ndarray, *, stride_px: int) -> np.ndarray:
    """Return the mean probability over tiles `stride_px` apart; the last of each axis ends at the border."""
    description = model.settings.input
    side = description.tile_px
    padded = np.pad(pixels, [(0, max(side - length, 0)) for length in pixels.shape], "symmetric")
    total, count = np.zeros(padded.shape, np.float32), np.zeros(padded.shape, np.float32)
    starts = ([*range(0, length - side, stride_px), length - side] for length in padded.shape)
    for row, col in product(*starts):
        window = np.s_[row : row + side, col : col + side]
        output = cv2.resize(
            model.predict_membrane(description.prepare_batch(padded[window][None]))[0], (side, side)
        )
        total[window] += compute_sigmoid(output) if description.output != "probability" else output
        count[window] += 1
    return (total / count)[: pixels.shape[0], : pixels.shape[1]]


def _select_polarity(model: Model, pixels: np.ndarray, nm_per_px: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `pixels` in the polarity that a tiled network reads best, and its probability map.

    Such a network's probabilities may be uncalibrated, so only a clear preference overrides the starter's.
    """
    description, settings = model.settings.input, model.settings.polarity
    stride_px = model.settings.tiling.overlap_stride_px or description.tile_px // 2
    if settings.method == "starter":
        pixels = select_barrier_polarity(load_model(threads=model.threads), pixels, nm_per_px)[0]
    else:
        pixels = orient_by_texture(pixels, nm_per_px, settings)[0]

    def predict_tiles(image: np.ndarray, stride_px: int) -> np.ndarray:
        image = resize_image(image, nm_per_px / description.nm_per_px) if description.nm_per_px else image
        return predict_sliding_window(model, image, stride_px=stride_px)

    probability = predict_tiles(pixels, stride_px)
    if _should_override(probability, predict_tiles(~pixels, description.tile_px), settings):
        return ~pixels, predict_tiles(~pixels, stride_px)
    return pixels, probability


def _should_override(probability: np.ndarray, negative: np.ndarray, settings: PolarityDetection) -> bool:
    """Return whether the `negative`'s probability map is clearly the more plausible one."""
    fractions = [np.mean(values > 0.5) for values in (probability, negative)]
    if max(fractions) > settings.max_mask_fraction:
        return bool(fractions[0] > fractions[1])
    clipped = (np.clip(values, 0.5, MAX_TILED_PROBABILITY) for values in (probability, negative))
    excess, negative_excess = (compute_excess(np.log(values / (1 - values)), settings) for values in clipped)
    log_ratio = compute_log_ratio(negative_excess, excess, settings.override_min_confidence)
    return log_ratio > settings.override_log_ratio
