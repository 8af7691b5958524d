"""Inference with a barrier model: the membrane, its exclusions, slits, deposits and lamellation."""

import math
from dataclasses import replace

import cv2
import numpy as np

from gbmcore.imaging.band_width import estimate_distance_width_px
from gbmcore.segmentation.inference.barrier_labels import decode_labels, resize_labels
from gbmcore.segmentation.inference.blur import estimate_blur_nm
from gbmcore.segmentation.inference.polarity import compute_excess, compute_log_ratio, orient_by_texture
from gbmcore.segmentation.inference.postprocessing import (
    apply_width_offset,
    compute_min_area_px,
    find_low_confidence_components,
    find_small_components,
)
from gbmcore.segmentation.inference.result import Prediction
from gbmcore.segmentation.inference.tiling import compute_logits, compute_sigmoid
from gbmcore.segmentation.inference.wall_checks import Logits, assess_wall, estimate_relative_error
from gbmcore.segmentation.model import Model
from gbmcore.segmentation.settings import ModelSettings

MIN_SCALE_CHANGE = 1.15  # a smaller change of scale is not worth a second pass


def predict_barrier(model: Model, pixels: np.ndarray, nm_per_px: float) -> Prediction:
    """Segment the 8-bit `pixels` with a model that has `settings.barrier`."""
    logits = compute_barrier_logits(model, pixels, nm_per_px)
    blur_nm = estimate_blur_nm(pixels, nm_per_px, logits["membrane"] > 0)
    return decode_logits(logits, model.settings, pixels.shape, nm_per_px, blur_nm=blur_nm)


def select_working_scale(
    settings: ModelSettings, pixel_count: int, nm_per_px: float, width_nm: float = 0
) -> float:
    """Return the nm per pixel at which to read an image, whose membrane is `width_nm` wide if that is known.

    The scale depends on the field's physical size, so resampling a file does not change it.
    """
    decoding, limits = settings.barrier, settings.resampling
    assert decoding and settings.input.nm_per_px
    side_nm = nm_per_px * math.sqrt(pixel_count)
    scale = min(max(side_nm / decoding.field_side_px, decoding.finest_nm_per_px), settings.input.nm_per_px)
    if width_nm:
        suitable = min(max(scale, width_nm / decoding.max_width_px), width_nm / decoding.min_width_px)
        suitable = min(max(suitable, limits.min_nm_per_px), limits.max_nm_per_px)
        scale = suitable if abs(math.log(suitable / scale)) > math.log(MIN_SCALE_CHANGE) else scale
    return max(scale, side_nm / limits.max_side_px)


def select_barrier_polarity(
    model: Model, pixels: np.ndarray, nm_per_px: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return `pixels` in normal contrast, and the logits of the first pass."""
    settings = model.settings
    assert settings.barrier
    factor = nm_per_px / select_working_scale(settings, pixels.size, nm_per_px)
    pixels = orient_by_texture(pixels, nm_per_px, settings.polarity)[0]
    maps = compute_logits(model, pixels, factor)
    if "reversed_contrast" not in settings.outputs:
        return pixels, maps
    index = settings.outputs.index("reversed_contrast")
    if (reversed_logit := maps[index].mean()) <= settings.barrier.max_reversed_logit:
        return pixels, maps
    negative_maps = compute_logits(model, ~pixels, factor)
    # The network is also less confident of the membrane in a negative.
    excess, negative_excess = (compute_excess(each[0], settings.polarity) for each in (maps, negative_maps))
    log_ratio = compute_log_ratio(excess, negative_excess, settings.polarity.min_confidence)
    is_normal = log_ratio + negative_maps[index].mean() - reversed_logit >= 0
    return (pixels, maps) if is_normal else (~pixels, negative_maps)


def compute_barrier_logits(model: Model, pixels: np.ndarray, nm_per_px: float) -> Logits:
    """Return the logits of each named output, at half the working scale's resolution."""
    settings = model.settings
    pixels, maps = select_barrier_polarity(model, pixels, nm_per_px)
    first_scale = select_working_scale(settings, pixels.size, nm_per_px)
    width_nm = estimate_distance_width_px(maps[0] > 0) * 2 * first_scale
    scale = select_working_scale(settings, pixels.size, nm_per_px, width_nm)
    area_nm2 = pixels.size * nm_per_px**2
    if averaging_scale := select_averaging_scale(settings, area_nm2, first_scale, scale):
        # Half a turn reverses the network's directional errors along both axes.
        maps = average_passes(maps, compute_logits(model, pixels, nm_per_px / averaging_scale, turns=2))
    elif scale != first_scale:
        del maps
        maps = compute_logits(model, pixels, nm_per_px / scale)
    return dict(zip(settings.outputs, maps, strict=True))


def select_averaging_scale(
    settings: ModelSettings, area_nm2: float, first_scale: float, suitable_scale: float
) -> float | None:
    """Return the nm per pixel of the pass to average with the first, or None if there is no such pass.

    A membrane's `suitable_scale` is always read if it differs from `first_scale`. Otherwise the second pass
    gets the pixels that the first leaves of `averaging_side_px` squared.
    """
    assert settings.barrier
    side_px, first_pixel_count = settings.barrier.averaging_side_px, area_nm2 / first_scale**2
    if side_px is None or first_pixel_count >= side_px**2:
        return None
    if suitable_scale != first_scale:
        return suitable_scale
    scale = max(first_scale, math.sqrt(area_nm2 / (side_px**2 - first_pixel_count)))
    return scale if scale <= settings.resampling.max_nm_per_px else None


def average_passes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mean of two passes' logits, at the finer resolution."""
    coarse, fine = sorted((first, second), key=np.size)
    return (fine + np.array([cv2.resize(each, fine.shape[:0:-1]) for each in coarse])) / 2


def decode_logits(
    logits: Logits, settings: ModelSettings, shape: tuple[int, ...], nm_per_px: float, *, blur_nm: float = 0
) -> Prediction:
    """Convert `logits` to the segmentation of an image of `shape`, given its `nm_per_px` and `blur_nm`."""
    assert settings.barrier
    membrane = logits["membrane"].copy()
    map_nm_per_px = nm_per_px * shape[1] / membrane.shape[1]
    band = membrane > 0
    postprocessing, probability = settings.postprocessing, compute_sigmoid(membrane)
    removed = find_small_components(band, compute_min_area_px(band, map_nm_per_px, postprocessing))
    removed |= find_low_confidence_components(
        band & ~removed, probability, postprocessing.min_component_confidence
    )
    membrane[removed], probability[removed] = postprocessing.background_logit, 0
    assessment = assess_wall(
        probability, logits, settings, map_nm_per_px, file_nm_per_px=nm_per_px, blur_nm=blur_nm
    )
    # Interpolating before the threshold puts the edge between the network's pixels.
    mask = cv2.resize(apply_width_offset(membrane, settings, map_nm_per_px), shape[::-1]) > 0
    prediction = Prediction(
        mask,
        resize_labels(assessment.exclusions, shape) * mask,
        assessment.refusal,
        assessment.refusal_code,
        expected_dice_loss=assessment.expected_dice_loss,
        probability=probability,
        wall=assessment.wall,
    )
    if (error_model := settings.barrier.error_model) and assessment.wall:
        prediction = replace(
            prediction, relative_error=estimate_relative_error(error_model, assessment.wall.error_features)
        )
    if "slit" in logits:
        labels = decode_labels(logits, band & ~removed, settings.barrier, shape, nm_per_px, blur_nm=blur_nm)
        prediction = replace(prediction, barrier=labels)
    return prediction
