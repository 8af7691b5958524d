"""Quality control of a prediction: which stretches are excluded, and whether the image is refused."""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.imaging.band_width import estimate_perimeter_width_px
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.segmentation.inference.result import WallMetrics
from gbmcore.segmentation.inference.working_scale import create_square_kernel
from gbmcore.segmentation.settings import Postprocessing, QualityThresholds

DEFAULT_THRESHOLDS, DEFAULT_POSTPROCESSING = QualityThresholds(), Postprocessing()
REFUSAL_MESSAGES = {
    "no_membrane": "The model found no glomerular basement membrane in this image.",
    "non_gbm": "This seems to be a tubule or Bowman's capsule. If it is not, draw or review the mask.",
    "mesangium_or_deposit": (
        "The membrane seems to lie on the mesangium or under deposits. Draw or review the mask."
    ),
    "low_confidence": "The model is too unsure of the membrane in this image. Draw or review the mask.",
    "too_little_confident_membrane": (
        "The model is sure of too little of the membrane. Draw or review the mask."
    ),
    "not_capillary_wall": (
        "The model is not sure that this is the wall of a capillary. Draw or review the mask."
    ),
    "uncertain_edges": "The model cannot tell where the membrane's edges lie. Draw or review the mask.",
    "membrane_too_narrow": "The membrane is too few pixels wide. Use a higher magnification.",
}


@dataclass(frozen=True)
class QualityAssessment:
    exclusions: np.ndarray  # ExclusionReason values
    expected_dice_loss: float
    refusal_code: str | None
    wall: WallMetrics | None = None

    @property
    def refusal(self) -> str | None:
        return REFUSAL_MESSAGES[self.refusal_code] if self.refusal_code else None


def estimate_dice_loss(probability: np.ndarray) -> float:
    """Return the expected Dice loss of the thresholded `probability`, assuming that it is calibrated."""
    foreground = probability[probability > 0.5]
    return 1 - float(2 * foreground.sum() / max(probability.sum() + foreground.size, 1))


def assess_prediction(
    probability: np.ndarray,
    nm_per_px: float,
    unmeasurable_probability: np.ndarray | None = None,
    non_gbm_probability: np.ndarray | None = None,
    lumen_probability: np.ndarray | None = None,
    *,
    file_nm_per_px: float,
    thresholds: QualityThresholds = DEFAULT_THRESHOLDS,
    min_band_probability: float = DEFAULT_POSTPROCESSING.min_band_probability,
) -> QualityAssessment:
    """Assess the membrane `probability` map, whose scale is `nm_per_px`, against `thresholds`.

    `unmeasurable_probability` is that of membrane on the mesangium or under deposits, and
    `non_gbm_probability` that of the basement membrane of a tubule or of Bowman's capsule.
    """
    mask = probability > 0.5
    if not mask.any():
        return QualityAssessment(mask.view(np.uint8), 1.0, "no_membrane")
    width_px = max(estimate_perimeter_width_px(mask), 1)
    window = create_window(width_px, thresholds)
    intersection, total = compute_local_overlap(probability, window)
    unmeasurable = (
        np.zeros_like(mask)
        if unmeasurable_probability is None
        else 2 * cv2.blur(unmeasurable_probability, window) > thresholds.max_unmeasurable_fraction * total
    )
    non_gbm = (
        np.zeros_like(mask)
        if non_gbm_probability is None
        else find_non_gbm_bands(
            probability, non_gbm_probability, min_band_probability, thresholds.max_non_gbm_fraction
        )
    )
    excluded = unmeasurable | non_gbm | (intersection < thresholds.min_local_dice * total)
    expected_dice_loss = estimate_dice_loss(probability[~unmeasurable])
    confident = mask & ~excluded
    length_nm = measure_band_length_px(confident, width_px, thresholds) * nm_per_px
    suspicion = expected_dice_loss + (
        0
        if unmeasurable_probability is None
        else cv2.mean(unmeasurable_probability, confident.view(np.uint8))[0]
    )
    lumen_contrast = None
    if lumen_probability is not None and confident.any():
        lumen_contrast = compute_contrast(lumen_probability, confident, width_px)
    edge_dice_loss = estimate_dice_loss(probability[dilate_band(confident, width_px) & ~excluded])
    is_non_gbm_dominant = non_gbm_probability is not None and non_gbm_probability.sum() > confident.sum()
    is_suspect = thresholds.max_suspicion is not None and (
        suspicion > thresholds.max_suspicion or is_non_gbm_dominant
    )
    min_length_nm = thresholds.min_suspect_length_nm if is_suspect else thresholds.min_length_nm
    is_insufficient = length_nm < min_length_nm or confident[mask].mean() < thresholds.min_confident_fraction
    code = None
    if is_insufficient and non_gbm[mask].mean() > 0.5:
        code = "non_gbm"
    elif is_insufficient and unmeasurable[mask].mean() > 0.5:
        code = "mesangium_or_deposit"
    elif expected_dice_loss > thresholds.max_dice_loss:
        code = "low_confidence"
    elif is_insufficient:
        code = "too_little_confident_membrane"
    elif lumen_contrast is not None and lumen_contrast < (thresholds.min_lumen_contrast or 0):
        code = "not_capillary_wall"
    elif thresholds.max_edge_dice_loss is not None and edge_dice_loss > thresholds.max_edge_dice_loss:
        code = "uncertain_edges"
    elif width_px * nm_per_px < thresholds.min_width_px * file_nm_per_px:
        code = "membrane_too_narrow"
    exclusions = excluded * np.uint8(ExclusionReason.LOW_CONFIDENCE)
    exclusions[unmeasurable], exclusions[non_gbm] = (
        ExclusionReason.MESANGIUM_OR_DEPOSIT,
        ExclusionReason.NON_GBM,
    )
    return QualityAssessment(exclusions, expected_dice_loss, code)


def measure_band_length_px(band: np.ndarray, width_px: float, thresholds: QualityThresholds) -> float:
    """Return the length of the components of `band` that are long enough not to be blobs."""
    areas_px = cv2.connectedComponentsWithStats(band.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    return float(areas_px[areas_px >= thresholds.min_length_widths * width_px**2].sum() / width_px)


def create_window(width_px: float, thresholds: QualityThresholds) -> tuple[int, int]:
    """Return the size of the window in which a band of `width_px` is assessed."""
    side_px = 2 * round(thresholds.window_widths * width_px) + 1
    return side_px, side_px


def compute_local_overlap(probability: np.ndarray, window: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the numerator and the denominator of the expected Dice in the `window` around each pixel."""
    mask = probability > 0.5
    return cv2.blur(2 * probability * mask, window), cv2.blur(probability + mask, window)


def dilate_band(band: np.ndarray, width_px: float) -> np.ndarray:
    return cv2.dilate(band.view(np.uint8), create_square_kernel(width_px / 2)).view(bool)


def compute_contrast(layer: np.ndarray, band: np.ndarray, width_px: float) -> float:
    """Return the mean difference in `layer` between the two sides of `band`."""
    return float(cv2.morphologyEx(layer, cv2.MORPH_GRADIENT, create_square_kernel(width_px))[band].mean())


def find_non_gbm_bands(
    membrane: np.ndarray, non_gbm_probability: np.ndarray, min_band_probability: float, max_fraction: float
) -> np.ndarray:
    """Return the non-glomerular bands. Each is classified whole, because a short stretch is ambiguous."""
    band = membrane + non_gbm_probability
    return select_components(band > min_band_probability, votes=non_gbm_probability - max_fraction * band)


def select_components(mask: np.ndarray, *, votes: np.ndarray) -> np.ndarray:
    """Return the connected components of `mask` whose `votes` have a positive sum."""
    labels, selected = cv2.connectedComponents(mask.view(np.uint8))[1][mask], mask.copy()
    selected[mask] = (np.bincount(labels, votes[mask]) > 0)[labels]
    return selected
