"""Inference with the fast models of formats 1 to 4, whose results must not change."""

import cv2
import numpy as np

from gbmcore.imaging.band_width import estimate_perimeter_width_px
from gbmcore.segmentation.inference.polarity import (
    compute_excess,
    compute_log_ratio,
    orient_by_texture,
    select_window,
)
from gbmcore.segmentation.inference.postprocessing import (
    apply_width_offset,
    compute_min_area_px,
    find_low_confidence_components,
    find_small_components,
)
from gbmcore.segmentation.inference.quality_control import estimate_dice_loss
from gbmcore.segmentation.inference.result import NetworkResult
from gbmcore.segmentation.inference.tiling import compute_logits, compute_sigmoid, predict_logits
from gbmcore.segmentation.inference.working_scale import (
    compute_gray_statistics,
    create_square_kernel,
    resize_image,
)
from gbmcore.segmentation.model import Model
from gbmcore.segmentation.settings import ModelSettings, Resampling

WINDOW_MARGIN_PX = 32  # lacks context, so it is not compared


def segment_whole(model: Model, pixels: np.ndarray, nm_per_px: float) -> NetworkResult:
    postprocessing = model.settings.postprocessing
    pixels, maps, inference_nm_per_px = _predict_with_tta(model, pixels, nm_per_px)
    probability, *others = compute_sigmoid(maps)
    logits = maps[0] - _compute_edge_logits(probability, model.settings)
    del maps
    logits = apply_width_offset(logits, model.settings, 2 * inference_nm_per_px)
    mask = logits > 0
    small = find_small_components(mask, compute_min_area_px(mask, 2 * inference_nm_per_px, postprocessing))
    logits[small], probability[small] = postprocessing.background_logit, 0
    low_confidence = find_low_confidence_components(
        mask & ~small, probability, postprocessing.min_component_confidence
    )
    logits[low_confidence] = postprocessing.background_logit  # still counted in the expected Dice loss
    # Interpolating before the threshold puts the edge between the network's pixels.
    return NetworkResult(cv2.resize(logits, pixels.shape[::-1]) > 0, [probability, *others], pixels)


def _predict_with_tta(
    model: Model, pixels: np.ndarray, nm_per_px: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return `pixels` in the selected polarity, the logits, and the scale at which they were computed.

    A very thin or thick membrane gets a second pass at another scale.
    """
    resampling = model.settings.resampling
    first_nm_per_px, finest_nm_per_px = _select_first_pass_scale(model, pixels, nm_per_px)
    pixels, maps = _select_polarity(model, pixels, nm_per_px)
    width_nm = estimate_perimeter_width_px(maps[0] > 0) * 2 * first_nm_per_px
    inference_nm_per_px = max(
        _select_scale_for_width(width_nm, first_nm_per_px, resampling), finest_nm_per_px
    )
    if inference_nm_per_px != first_nm_per_px:
        del maps
        maps = compute_logits(model, pixels, nm_per_px / inference_nm_per_px)
    if (
        maps[0].max() > 0
        and estimate_dice_loss(compute_sigmoid(maps[0])) > model.settings.tiling.tta_dice_loss
    ):
        # Test-time augmentation: average the logits of four 90° rotations to suppress false positives.
        for turns in (1, 2, 3):
            maps += compute_logits(model, pixels, nm_per_px / inference_nm_per_px, turns)
        maps /= 4
    return pixels, maps, inference_nm_per_px


def _compute_edge_logits(probability: np.ndarray, settings: ModelSettings) -> np.ndarray:
    """Return the local threshold, relative to the band's peak: a fixed one would thin a faint band."""
    peak = cv2.dilate(probability, create_square_kernel(estimate_perimeter_width_px(probability > 0.5) / 2))
    edge = np.maximum(peak, settings.postprocessing.min_band_probability) * settings.edge_probability_fraction
    return np.log(edge / (1 - edge))


def _select_scale_for_width(width_nm: float, default_nm_per_px: float, limits: Resampling) -> float:
    """Return `default_nm_per_px`, or another scale if `width_nm` is outside `limits` in pixels at it."""
    if width_nm == 0 or limits.min_width_px <= width_nm / default_nm_per_px <= limits.max_width_px:
        return default_nm_per_px
    return float(np.clip(width_nm / limits.target_width_px, limits.min_nm_per_px, limits.max_nm_per_px))


def _select_first_pass_scale(model: Model, pixels: np.ndarray, nm_per_px: float) -> tuple[float, float]:
    """Return the scale of a fast model's first pass, and the finest scale that fits in memory."""
    resampling = model.settings.resampling
    finest = min(nm_per_px * pixels.size**0.5 / resampling.max_side_px, resampling.max_nm_per_px)
    assert model.settings.input.nm_per_px is not None  # ModelSettings requires it of a fast model
    return max(model.settings.input.nm_per_px, finest), finest


def _select_polarity(model: Model, pixels: np.ndarray, nm_per_px: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `pixels` in the polarity that a fast model reads best, and the logits of its first pass."""
    settings = model.settings.polarity
    pixels, skewness = orient_by_texture(pixels, nm_per_px, settings)
    if settings.expects_reversed:
        pixels = ~pixels
    factor = nm_per_px / _select_first_pass_scale(model, pixels, nm_per_px)[0]
    image = resize_image(pixels, factor, multiple_px=2)
    logits = predict_logits(model, image)
    if settings.method == "texture" or _confirm_polarity(model, image, logits[0]):
        return pixels, logits
    negative = ~pixels
    negative_logits = compute_logits(model, negative, factor)
    # A confident look-alike is evidence for a polarity too; otherwise its negative could pass for membrane.
    bands = [index for index, name in enumerate(model.settings.outputs) if name in ("membrane", "non_gbm")]
    excess, negative_excess = (
        compute_excess(maps[bands].max(0), settings) for maps in (logits, negative_logits)
    )
    prior = min(settings.skewness_weight * skewness, settings.max_prior)
    if compute_log_ratio(excess, negative_excess, settings.min_confidence) + prior >= 0:
        return pixels, logits
    return negative, negative_logits


def _confirm_polarity(model: Model, image: np.ndarray, logits: np.ndarray) -> bool:
    """Return whether `logits` are confident, and clearly more so than the negative's on one window."""
    settings = model.settings.polarity
    if image.size < 2 * settings.window_px**2 or min(image.shape) < settings.window_px:
        return False  # a full pass costs little more
    if estimate_dice_loss(compute_sigmoid(logits)) > settings.max_confirmed_dice_loss:
        return False
    excess = compute_excess(logits, settings)
    center = 2 * _locate_maximum(excess, settings.window_px // 2 - WINDOW_MARGIN_PX)
    window = select_window(image.shape, center, settings.window_px)
    mean, std = compute_gray_statistics(image, settings=model.settings.standardization)
    negative_logits = predict_logits(model, ~image[window], levels=(255 - mean, std))[0]
    inner = (slice(WINDOW_MARGIN_PX // 2, -WINDOW_MARGIN_PX // 2),) * 2
    excess = excess[tuple(slice(side.start // 2, side.stop // 2) for side in window)]
    log_ratio = compute_log_ratio(
        excess[inner], compute_excess(negative_logits[inner], settings), settings.min_confidence
    )
    return log_ratio >= settings.min_window_log_ratio


def _locate_maximum(values: np.ndarray, side_px: int) -> np.ndarray:
    """Return the (row, col) center of the square of `side_px` with the largest sum of `values`."""
    sums = cv2.blur(values, (side_px, side_px), borderType=cv2.BORDER_CONSTANT)
    return np.array(cv2.minMaxLoc(sums)[3][::-1])
