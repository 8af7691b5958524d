"""Estimating the blur of a micrograph along its membrane, in nanometres."""

import math

import cv2
import numpy as np

# These constants are part of the inference version.
BLUR_PATCH_COUNT, BLUR_PATCH_PX, BLUR_NM_PER_PX = 32, 100, 10.0
BLUR_SIGMA_PX = 1.0  # the smaller of the two smoothing kernels; the other is twice as wide
BLUR_EDGE_PERCENTILE = 95  # of a patch's gradients, so that edges count and noise does not
MAX_GRADIENT_RATIO = 0.99


def estimate_blur_nm(pixels: np.ndarray, nm_per_px: float, band: np.ndarray) -> float:
    """Return the SD of the Gaussian blur of the edges around `band`, a mask of `pixels` at any resolution.

    Smoothing by s lowers the gradient of a step edge with blur b in proportion to 1 / √(b² + s²). The ratio
    of the gradients at s and 2s therefore gives b, whatever the contrast. Below 25 nm it overestimates the
    blur of sparse edges, whose peaks lie above BLUR_EDGE_PERCENTILE. Return 0 if `band` is empty.
    """
    indices = np.flatnonzero(band)
    if not indices.size:
        return 0.0
    indices = indices[np.linspace(0, indices.size - 1, BLUR_PATCH_COUNT).astype(int)]
    centers = (np.transpose(np.unravel_index(indices, band.shape)) + 0.5) * np.divide(
        pixels.shape, band.shape
    )
    side_px = max(min(round(BLUR_PATCH_PX * BLUR_NM_PER_PX / nm_per_px), *pixels.shape), 1)
    corners = np.clip(centers - side_px / 2, 0, np.subtract(pixels.shape, side_px)).astype(int)
    size = (max(round(side_px * nm_per_px / BLUR_NM_PER_PX), 2),) * 2
    interpolation = cv2.INTER_AREA if nm_per_px < BLUR_NM_PER_PX else cv2.INTER_LINEAR
    ratios = []
    for row, col in corners:
        # Centered on 0, so that an image and its negative round alike.
        patch = pixels[row : row + side_px, col : col + side_px] - np.float32(127.5)
        patch = cv2.resize(patch, size, interpolation=interpolation)
        fine, coarse = (_compute_edge_gradient(patch, factor * BLUR_SIGMA_PX) for factor in (1, 2))
        ratios.append(coarse / fine if fine else 1)
    ratio = min(float(np.median(ratios)), MAX_GRADIENT_RATIO)
    return BLUR_SIGMA_PX * BLUR_NM_PER_PX * math.sqrt(max(4 * ratio**2 - 1, 0) / (1 - ratio**2))


def _compute_edge_gradient(patch: np.ndarray, sigma_px: float) -> float:
    smooth = cv2.GaussianBlur(patch, (0, 0), sigma_px)
    squared = (np.diff(smooth, axis=0)[:, 1:] ** 2 + np.diff(smooth, axis=1)[1:] ** 2).ravel()
    rank = squared.size * BLUR_EDGE_PERCENTILE // 100
    return math.sqrt(np.partition(squared, rank)[rank])
