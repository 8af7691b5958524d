"""Operations on a membrane's logits and mask that every kind of model shares."""

import math

import cv2
import numpy as np

from gbmcore.imaging.band_width import estimate_distance_width_px, estimate_perimeter_width_px
from gbmcore.segmentation.inference.quality_control import select_components
from gbmcore.segmentation.settings import ModelSettings, Postprocessing

# On a slant, a cross kernel dilates too little and a square too far. These weights are right on average.
CROSS_KERNEL_WEIGHT, SQUARE_KERNEL_WEIGHT = 0.78, 0.22


def apply_width_offset(logits: np.ndarray, settings: ModelSettings, nm_per_px: float) -> np.ndarray:
    """Widen the band where `logits` are positive by the width offsets in `settings`."""
    width_px = estimate_distance_width_px(logits > 0)
    offset_px = settings.width_offset_fraction * width_px + settings.width_offset_nm / nm_per_px
    limits = settings.postprocessing.min_offset_widths, settings.postprocessing.max_offset_widths
    each_side_px = float(np.clip(offset_px, *np.multiply(limits, width_px))) / 2
    step_count = math.ceil(abs(each_side_px))
    for _ in range(step_count):
        logits = _offset_boundary(logits, each_side_px / step_count)
    return logits


def _offset_boundary(logits: np.ndarray, offset_px: float) -> np.ndarray:
    """Move the zero level of `logits` outwards by `offset_px`, which lies between -1 and 1."""
    apply_morphology = cv2.dilate if offset_px > 0 else cv2.erode
    cross, square = (cv2.getStructuringElement(shape, (3, 3)) for shape in (cv2.MORPH_CROSS, cv2.MORPH_RECT))
    shifted = CROSS_KERNEL_WEIGHT * apply_morphology(logits, cross)
    shifted += SQUARE_KERNEL_WEIGHT * apply_morphology(logits, square)
    return logits + abs(offset_px) * (shifted - logits)


def compute_min_area_px(mask: np.ndarray, nm_per_px: float, settings: Postprocessing) -> float:
    if settings.min_component_px is not None:
        return settings.min_component_px
    stub_px = settings.min_component_widths * estimate_perimeter_width_px(mask) ** 2
    return min(settings.min_component_nm2 / nm_per_px**2, stub_px)


def find_small_components(mask: np.ndarray, min_area_px: float) -> np.ndarray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return (stats[:, cv2.CC_STAT_AREA] < min_area_px).take(np.asarray(labels, np.int32)) & mask


def find_low_confidence_components(
    mask: np.ndarray, probability: np.ndarray, min_confidence: float
) -> np.ndarray:
    """Return the components whose mean probability is below `min_confidence` times that of `mask`."""
    mean_probability = cv2.mean(probability, mask.view(np.uint8))[0]
    return select_components(mask, votes=min_confidence * mean_probability - probability)
