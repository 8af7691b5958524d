"""Fast estimators of the width of a band in a mask, for choosing scales, kernels and thresholds.

No reported thickness comes from these: that is `gbmcore.morphometry.thickness_profile`.
"""

import cv2
import numpy as np

# The distance transform runs to the center of the nearest background pixel, this far beyond the boundary.
DISTANCE_BIAS_PX = 0.45
MAX_LOCAL_RADIUS_PX = 200  # bounds the cost of the dilation


def compute_ribbon_width[T: (float, np.ndarray)](area: T, perimeter: T) -> T:
    """Return the width of a long band with this `area` and `perimeter`, in the unit of `perimeter`."""
    return 2 * area / perimeter


def estimate_perimeter_width_px(mask: np.ndarray) -> float:
    """Estimate the width of the boolean `mask` as its area over half its perimeter; 0 if it is empty.

    A ragged boundary or the image border lengthens the perimeter, so the estimate is biased low.
    """
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    perimeter_px = max(sum(cv2.arcLength(contour, True) for contour in contours), 1)
    return compute_ribbon_width(float(np.count_nonzero(mask)), perimeter_px)


def estimate_distance_width_px(mask: np.ndarray) -> float:
    """Estimate the width of the boolean `mask` as four times its mean distance transform.

    Slower than `estimate_perimeter_width_px`, but robust to a ragged boundary and to the image border.
    Return 0 if `mask` is empty or full.
    """
    if mask.all() or not mask.any():
        return 0.0
    return 4 * (cv2.mean(_compute_distance_px(mask), mask.view(np.uint8))[0] - DISTANCE_BIAS_PX)


def estimate_local_widths_px(mask: np.ndarray) -> np.ndarray:
    """Return the largest nearby inscribed diameter for each foreground pixel, in row-major order."""
    distance_px = _compute_distance_px(mask)
    window = np.ones((2 * int(min(distance_px.max(), MAX_LOCAL_RADIUS_PX)) + 1,) * 2, np.uint8)
    return 2 * cv2.dilate(distance_px, window)[mask]


def _compute_distance_px(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5)
