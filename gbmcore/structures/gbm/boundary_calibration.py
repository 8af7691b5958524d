"""Calibration of a trained model's boundary to the width at which a laboratory draws the membrane.

A drawing convention, such as excluding the laminae rarae, is mostly a constant distance. The network does not
know the scale and would learn it as a fraction of the width. The offset is therefore removed from the labels
before training, and added to each prediction.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from gbmcore.errors import NotMeasurableError
from gbmcore.imaging import PixelSize
from gbmcore.imaging.band_width import estimate_distance_width_px
from gbmcore.morphometry import Profile, thickness_profile
from gbmcore.segmentation.inference.prediction import predict
from gbmcore.segmentation.model import Model
from gbmcore.segmentation.scores import Overlap, compute_overlap
from gbmcore.segmentation.training.augmentation import TrainingExample

# The relative width error that a single mask can have unnoticed: about a pixel on each side.
SINGLE_MASK_ERROR_FRACTION = 0.1
MIN_IN_DOMAIN_DICE = 0.35  # below it, a prediction and a label do not mark the same bands
RESIDUAL_SD_NM = 15  # regularizes the trend between images, so that an offset defaults to a distance
MAX_NARROWING_FRACTION = 0.67  # of a label's width
DISTANCE_BIAS_PX = 0.3  # from a boundary pixel's distance transform to the edge, averaged over directions


@dataclass(frozen=True)
class LabelComparison:
    """A model's masks compared with the labels."""

    dice: float
    width_difference_nm: float  # the label's width minus the model's, where both have membrane
    model_width_nm: float
    proportional_fraction: float  # the part of the difference that scales with the width across images


@dataclass(frozen=True)
class BoundaryOffset:
    """How much wider a laboratory draws than the network predicts: `fraction` of the width, plus `nm`."""

    fraction: float = 0.0
    nm: float = 0.0


def compare_with_labels(model: Model, examples: Sequence[TrainingExample]) -> LabelComparison:
    """Predict `examples` with `model`, and compare the overlap and the widths with their labels."""
    total_overlap, measurements = Overlap(), []
    for example in examples:
        predicted = predict(model, example.pixels, example.pixel_size).mask
        overlap = compute_overlap(predicted, example.mask, within=example.labelled)
        total_overlap += overlap
        if overlap.dice < MIN_IN_DOMAIN_DICE:
            continue
        with suppress(NotMeasurableError):
            label_profile, model_profile = (
                thickness_profile(mask, example.pixel_size, valid=example.labelled)
                for mask in (example.mask, predicted)
            )
            label_nm, model_nm = _pair_widths(label_profile, model_profile, example.pixel_size)
            if model_nm.size:
                measurements.append((np.median(label_nm - model_nm), np.median(model_nm)))
    if not measurements:
        return LabelComparison(total_overlap.dice, 0, 0, 0)
    difference_nm, width_nm = np.median(measurements, axis=0)
    proportional_fraction = _fit_proportional_fraction(np.array(measurements), difference_nm / width_nm)
    return LabelComparison(total_overlap.dice, float(difference_nm), float(width_nm), proportional_fraction)


def _fit_proportional_fraction(measurements: np.ndarray, relative_difference: float) -> float:
    """Regress each image's difference on its width: 1 for a proportional offset, 0 for a constant one."""
    if len(measurements) < 3:  # any two points are collinear
        return 0.0
    observed_nm, expected_nm = ((measurements - measurements.mean(axis=0)) * (1, relative_difference)).T
    return float(np.clip(observed_nm @ expected_nm / (expected_nm @ expected_nm + RESIDUAL_SD_NM**2), 0, 1))


def _pair_widths(label: Profile, model: Profile, pixel_size: PixelSize) -> tuple[np.ndarray, np.ndarray]:
    """Return both widths at each point that both profiles measure, so that local errors cause no offset."""
    distance_px, nearest = KDTree(model.points[model.measured]).query(label.points[label.measured])
    model_nm = model.thickness_nm[model.measured][nearest]
    is_same_band = distance_px * pixel_size.nm_per_px < model_nm / 2
    return label.thickness_nm[label.measured][is_same_band], model_nm[is_same_band]


def estimate_label_noise_nm(comparison: LabelComparison, mask_count: int) -> float:
    """Return the part of the width difference that `mask_count` masks could show by chance.

    That is all of a difference within the expected noise, and a decreasing part of a larger one.
    """
    noise_nm = comparison.model_width_nm * SINGLE_MASK_ERROR_FRACTION / mask_count
    difference_nm = comparison.width_difference_nm
    return difference_nm if abs(difference_nm) <= noise_nm else noise_nm**2 / difference_nm


def estimate_boundary_offset(comparison: LabelComparison, *, noise_nm: float) -> BoundaryOffset:
    """Split the width difference beyond `noise_nm` into a fraction of the width and a distance."""
    difference_nm = comparison.width_difference_nm - noise_nm
    if not difference_nm or comparison.dice < MIN_IN_DOMAIN_DICE:
        return BoundaryOffset()
    proportional_nm = comparison.proportional_fraction * difference_nm
    return BoundaryOffset(proportional_nm / comparison.model_width_nm, difference_nm - proportional_nm)


def remove_boundary_offset(example: TrainingExample, offset: BoundaryOffset) -> TrainingExample:
    """Return `example` with its mask's boundary moved back by `offset`, to where the network predicts it."""
    if offset == BoundaryOffset():
        return example
    width_px = estimate_distance_width_px(example.mask)
    model_width_px = (width_px - offset.nm / example.pixel_size.nm_per_px) / (1 + offset.fraction)
    mask = offset_mask_boundary(
        example.mask, max(model_width_px - width_px, -MAX_NARROWING_FRACTION * width_px)
    )
    is_manual = np.full_like(mask, example.drawn)
    for box in example.fixed:
        is_manual[box.slices] = True
    # An accepted mask may come from a model with or without the offset, so the strip between is unlabelled.
    return replace(example, mask=mask, labelled=example.labelled & (is_manual | (mask == example.mask)))


def offset_mask_boundary(mask: np.ndarray, width_change_px: float) -> np.ndarray:
    """Return `mask` with each boundary moved outwards by half of `width_change_px`, at subpixel precision."""
    inside, outside = (cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, 5) for side in (mask, ~mask))
    signed_distance_px = np.where(mask, inside - DISTANCE_BIAS_PX, DISTANCE_BIAS_PX - outside)
    return cv2.GaussianBlur(signed_distance_px, (0, 0), 1) > -width_change_px / 2
