"""Operations on polylines of (row, col) points, and image sampling along them."""

from itertools import pairwise

import cv2
import numpy as np

# These run on every measurement, and importing scipy.ndimage for its equivalents would take 0.3 s or more.
_MAX_REMAP_ROWS = 32_000  # cv2.remap takes fewer than 2**15 rows at once


def smooth_values(values: np.ndarray, sigma: float, *, is_closed: bool = False) -> np.ndarray:
    """Apply a Gaussian filter along the first axis of `values`: periodic if `is_closed`, else mirrored."""
    radius = max(1, round(3 * sigma))
    kernel = cv2.getGaussianKernel(2 * radius + 1, sigma)
    count = len(values)
    index = np.arange(-radius, count + radius) % (count if is_closed else 2 * count)
    padded = values[np.minimum(index, 2 * count - 1 - index)].astype(np.float64)
    return cv2.filter2D(padded.reshape(len(index), -1), -1, kernel)[radius:-radius].reshape(values.shape)


def smooth_line(points: np.ndarray, sigma: float, *, is_closed: bool = False) -> np.ndarray:
    """Smooth the polyline `points` without shrinking its bends or its ends."""
    radius = 0 if is_closed else min(round(3 * sigma), len(points) - 1)
    if radius:
        points = np.concatenate(
            [2 * points[0] - points[radius:0:-1], points, 2 * points[-1] - points[-2 : -radius - 2 : -1]]
        )
    smoothed = smooth_values(points, sigma, is_closed=is_closed)
    # Tukey's twicing restores the curvature.
    corrected = smoothed + smooth_values(points - smoothed, sigma, is_closed=is_closed)
    return corrected[radius : len(corrected) - radius]


def compute_arc_length(points: np.ndarray) -> np.ndarray:
    """Return the cumulative distance along the polyline at each of its `points`."""
    return np.concatenate([[0.0], np.cumsum(np.hypot(*np.diff(points, axis=0).T))])


def interpolate_columns(
    sample_positions: np.ndarray, positions: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Apply `np.interp` to each column of `values`."""
    return np.column_stack([np.interp(sample_positions, positions, column) for column in values.T])


def compute_normals(points: np.ndarray) -> np.ndarray:
    """Return the unit normal of the polyline at each of its `points`."""
    tangent = np.gradient(points, axis=0)
    tangent /= np.maximum(np.hypot(*tangent.T), 1e-9)[:, None]
    return tangent[:, ::-1] * (1, -1)


def sample_profiles(
    image: np.ndarray,
    points: np.ndarray,
    directions: np.ndarray,
    offsets: np.ndarray,
    *,
    border: int = cv2.BORDER_CONSTANT,
    interpolation: int = cv2.INTER_LINEAR,
) -> np.ndarray:
    """Sample `image` at point + offset × direction: one row per point, one column per offset."""
    points, directions, offsets = (a.astype(np.float32) for a in (points, directions, offsets))
    rows = points[:, :1] + directions[:, :1] * offsets
    cols = points[:, 1:] + directions[:, 1:] * offsets
    chunks = [slice(start, start + _MAX_REMAP_ROWS) for start in range(0, len(points), _MAX_REMAP_ROWS)]
    return np.concatenate(
        [cv2.remap(image, cols[chunk], rows[chunk], interpolation, borderMode=border) for chunk in chunks]
    )


def sample_labels(labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the value of `labels` at the pixel nearest to each of `points`; 0 or False outside the image."""
    rows, cols = (np.rint(points[..., axis]).astype(np.intp) for axis in (0, 1))
    is_inside = (rows >= 0) & (rows < labels.shape[0]) & (cols >= 0) & (cols < labels.shape[1])
    return labels[rows * is_inside, cols * is_inside] * is_inside


def find_runs(labels: np.ndarray) -> list[slice]:
    """Return a slice for each run of equal values in `labels`."""
    bounds = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
    return [slice(start, stop) for start, stop in pairwise(bounds)]
