"""Selection of the perpendicular sections of a membrane, for the direct mean.

An oblique section widens a membrane, makes its width vary, and blurs its edges over the section's thickness.
True thickening also widens it, but leaves the edges sharp.
"""

import cv2
import numpy as np

from gbmcore.morphometry.chords import SPACING_NM
from gbmcore.morphometry.curves import find_runs, sample_profiles, smooth_values

MAX_WIDTH_SLOPE = 0.12  # nm of width per nm of length
MAX_EXCESS_FRACTION = 0.08  # a section 22° from perpendicular widens a membrane by this fraction
MAX_DEVIATION_SD = 2.5
EDGE_STEP_NM = 12.0
EDGE_STEP_COUNT = 7  # on either side of an edge
EDGE_SMOOTHING_SIGMA_NM = 150.0
MIN_CONTRAST = 8  # gray levels; the blur of a fainter edge cannot be estimated
MAX_WIDE_BLUR_RATIO = 1.15  # relative to the median blur of the samples of typical width
MAX_TYPICAL_BLUR_RATIO = 1.6


def select_perpendicular_samples(
    widths_nm: np.ndarray, run_labels: np.ndarray, blur_nm: np.ndarray | None
) -> np.ndarray:
    """Return which of the measured `widths_nm` are perpendicular sections.

    `run_labels` identifies the contiguous runs of samples. Without `blur_nm`, only the widths are used.
    """
    is_steady = np.zeros(len(widths_nm), bool)
    for run in find_runs(run_labels):
        if run.stop - run.start > 1:
            trend = smooth_values(widths_nm[run], np.median(widths_nm[run]) / 2 / SPACING_NM)
            is_steady[run] = np.abs(np.gradient(trend, SPACING_NM)) < MAX_WIDTH_SLOPE
    if not is_steady.any():
        return is_steady
    is_typical = widths_nm <= _estimate_max_typical_width(widths_nm[is_steady])
    if blur_nm is None or np.isnan(blur_nm[is_steady & is_typical]).all():
        return is_steady & is_typical
    reference = np.nanmedian(blur_nm[is_steady & is_typical])
    return is_steady & np.where(
        is_typical,
        ~(blur_nm > MAX_TYPICAL_BLUR_RATIO * reference),
        blur_nm <= MAX_WIDE_BLUR_RATIO * reference,
    )


def measure_edge_blur_nm(
    pixels: np.ndarray, points: np.ndarray, normals: np.ndarray, widths_px: np.ndarray, nm_per_px: float
) -> np.ndarray:
    """Return each chord's edge contrast over its maximum gradient; NaN if the contrast is too low."""
    step_px = max(EDGE_STEP_NM / nm_per_px, 0.75)
    offsets = np.arange(-EDGE_STEP_COUNT, EDGE_STEP_COUNT + 1) * step_px
    contrast = slope = np.zeros(len(points))
    for outward in (normals, -normals):
        edge = points + outward * widths_px[:, None] / 2
        strip = sample_profiles(pixels, edge, outward, offsets, border=cv2.BORDER_REPLICATE)
        strip = np.ascontiguousarray(smooth_values(strip, EDGE_SMOOTHING_SIGMA_NM / SPACING_NM).T)
        contrast = contrast + np.ptp(strip, axis=0) / 2
        slope = slope + np.abs(np.diff(strip, axis=0)).max(axis=0) / 2
    blur_nm = contrast / np.maximum(slope, 1e-9) * step_px * nm_per_px
    return np.where(contrast >= MIN_CONTRAST, blur_nm, np.nan)


def _estimate_max_typical_width(widths_nm: np.ndarray) -> float:
    """Return the mode of `widths_nm` plus a margin from the spread below it, which obliquity cannot raise."""
    sorted_nm = np.sort(widths_nm)
    window = len(sorted_nm) * 2 // 5
    start = np.argmin(sorted_nm[window:] - sorted_nm[: len(sorted_nm) - window])
    mode = sorted_nm[start + window // 2]
    lower_sd = np.sqrt(np.mean((sorted_nm[sorted_nm <= mode] - mode) ** 2))
    return float(mode + max(MAX_EXCESS_FRACTION * mode, MAX_DEVIATION_SD * lower_sd))
