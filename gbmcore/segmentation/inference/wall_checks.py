"""Quality control of a barrier model, and its bound on the error of the thickness."""

import math

import cv2
import numpy as np

from gbmcore.imaging.band_width import estimate_perimeter_width_px
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.segmentation.inference.quality_control import (
    QualityAssessment,
    compute_contrast,
    compute_local_overlap,
    create_window,
    dilate_band,
    estimate_dice_loss,
    find_non_gbm_bands,
    measure_band_length_px,
)
from gbmcore.segmentation.inference.result import WallMetrics
from gbmcore.segmentation.inference.tiling import compute_sigmoid
from gbmcore.segmentation.settings import ErrorModel, ModelSettings, OutputName

type Logits = dict[OutputName, np.ndarray]

ERROR_FEATURE_NAMES = (
    "constant",
    "edge_dice_loss",
    "shortness",
    "narrowness",
    "deposit_probability",
    "root_edge_dice_loss",
    "squared_deposit_probability",
    "blur_times_width_spread",
)
SPREAD_PERCENTILE = 70


def assess_wall(
    probability: np.ndarray,
    logits: Logits,
    settings: ModelSettings,
    nm_per_px: float,
    *,
    file_nm_per_px: float,
    blur_nm: float,
) -> QualityAssessment:
    """Exclude the stretches of the membrane's `probability` map, at `nm_per_px`, that must not be measured.

    The image is refused unless what remains, with the stretches under deposits, is a capillary wall.
    """
    decoding, band = settings.barrier, probability > 0.5
    assert decoding
    if not band.any():
        return QualityAssessment(band.view(np.uint8), 1.0, "no_membrane")
    width_px = max(estimate_perimeter_width_px(band), 1)
    exclusions = _find_exclusions(probability, logits, settings, width_px)
    measured = band & (exclusions == 0)
    wall = measured | (band & (exclusions == ExclusionReason.PREDICTED_DEPOSIT))
    lumen_contrast = None
    if "lumen" in logits and wall.any():
        lumen_contrast = compute_contrast(compute_sigmoid(logits["lumen"]), wall, width_px)
    edges = dilate_band(measured, width_px) & (exclusions == 0)
    deposit_probability = 0.0  # of a deposit that the measured stretches include unnoticed
    if "under_deposits" in logits and measured.any():
        deposit_probability = float(compute_sigmoid(logits["under_deposits"][measured]).mean())
    edge_dice_loss = estimate_dice_loss(probability[edges])
    features = (
        1.0,
        edge_dice_loss,
        width_px / math.sqrt(np.count_nonzero(measured) + width_px**2),
        file_nm_per_px / (width_px * nm_per_px),
        deposit_probability,
        math.sqrt(max(edge_dice_loss, 0)),
        deposit_probability**2,
        blur_nm * estimate_width_spread(band, measured),
    )
    code = None
    length_nm = measure_band_length_px(wall, width_px, settings.quality) * nm_per_px
    dice_loss, min_length_nm = estimate_dice_loss(probability), decoding.min_wall_length_nm
    if settings.quality.max_suspicion is not None and dice_loss > settings.quality.max_suspicion:
        min_length_nm = settings.quality.min_suspect_length_nm  # false positives are seldom this long
    if length_nm < min_length_nm or wall[band].mean() < settings.quality.min_confident_fraction:
        reason = np.bincount(exclusions[band]).argmax()
        codes = {
            ExclusionReason.NON_GBM: "non_gbm",
            ExclusionReason.PREDICTED_MESANGIUM: "mesangium_or_deposit",
        }
        code = codes.get(reason, "too_little_confident_membrane")  # type: ignore[call-overload]
    elif lumen_contrast is not None and lumen_contrast < decoding.min_lumen_contrast:
        code = "not_capillary_wall"
    elif width_px * nm_per_px < settings.quality.min_width_px * file_nm_per_px:
        code = "membrane_too_narrow"
    return QualityAssessment(exclusions, dice_loss, code, WallMetrics(lumen_contrast, length_nm, features))


def estimate_width_spread(band: np.ndarray, measured: np.ndarray) -> float:
    """Return the log ratio of two percentiles, either side of the median, of the `measured` band's width.

    The wider the spread, the further the median moves when a stretch is wrongly included or excluded.
    """
    distance_px = cv2.distanceTransform(band.view(np.uint8), cv2.DIST_L2, 5)
    peak_px = cv2.dilate(distance_px, np.ones((3, 3), np.uint8))
    half_widths_px = peak_px[measured & (distance_px >= peak_px - 0.5) & (distance_px > 1)]
    if not half_widths_px.size:
        return 0.0
    high, low = np.percentile(half_widths_px, (SPREAD_PERCENTILE, 100 - SPREAD_PERCENTILE))
    return math.log(high / low)


def _find_exclusions(
    probability: np.ndarray, logits: Logits, settings: ModelSettings, width_px: float
) -> np.ndarray:
    """Return ExclusionReason values. Where several apply, the later one here takes precedence."""
    exclusions, band = np.zeros(probability.shape, np.uint8), probability > 0.5
    near_band, decoding = dilate_band(band, width_px), settings.barrier
    assert decoding

    def select_by_vote(name: OutputName) -> np.ndarray:
        """Return where most of the nearby band has the attribute `name`, so that it spans the band."""
        votes = np.zeros_like(probability)
        votes[band] = compute_sigmoid(logits[name][band]) - decoding.get_min_probability(name)
        return near_band & (cv2.blur(votes, (2 * round(width_px * 0.75) + 1,) * 2) > 1e-4)

    if "under_deposits" in logits:
        exclusions[select_by_vote("under_deposits")] = ExclusionReason.PREDICTED_DEPOSIT
    intersection, total = compute_local_overlap(probability, create_window(width_px, settings.quality))
    exclusions[near_band & (intersection < settings.quality.min_local_dice * total)] = (
        ExclusionReason.LOW_CONFIDENCE
    )
    if "on_mesangium" in logits:
        exclusions[select_by_vote("on_mesangium")] = ExclusionReason.PREDICTED_MESANGIUM
    if "non_gbm" in logits:
        is_non_gbm = find_non_gbm_bands(
            probability,
            compute_sigmoid(logits["non_gbm"]),
            settings.postprocessing.min_band_probability,
            settings.quality.max_non_gbm_fraction,
        )
        exclusions[is_non_gbm] = ExclusionReason.NON_GBM
    return exclusions


def estimate_relative_error(model: ErrorModel, features: tuple[float, ...]) -> float:
    """Return the 95% bound e on the median m's error: the interval is m / (1 + e) to m × (1 + e)."""
    return math.expm1(math.hypot(float(np.dot(model.coefficients, features)), model.domain_error))
