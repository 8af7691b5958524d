"""Random sites for manual measurement, which do not reveal the position of a mask's edges."""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.imaging import PixelSize

# Every site has the same radius, and the mask is downsampled to cells of that size.
SITE_RADIUS_NM = 500.0
MIN_RADIUS_PX = 8
RADIUS_PX_WITHOUT_SCALE = 40
MAX_RADIUS_FRACTION = 0.125  # of the image's shorter side
MIN_RELATIVE_COVERAGE = 0.1  # of the maximum; a cell with less contains too little membrane to measure


@dataclass(frozen=True)
class Site:
    row: float
    col: float
    radius_px: float


def sample_sites(mask: np.ndarray, pixel_size: PixelSize | None, *, count: int, seed: int) -> list[Site]:
    """Return up to `count` circles that overlap `mask`, centered on a grid that is independent of it."""
    nominal_radius_px = SITE_RADIUS_NM / pixel_size.nm_per_px if pixel_size else RADIUS_PX_WITHOUT_SCALE
    radius_px = max(min(nominal_radius_px, MAX_RADIUS_FRACTION * min(mask.shape)), MIN_RADIUS_PX)
    row_count, column_count = (max(1, round(size / radius_px)) for size in mask.shape)
    coverage = (
        cv2.resize(mask.astype(np.uint8) * 255, (column_count, row_count), interpolation=cv2.INTER_AREA) / 255
    )
    # Cells are sampled uniformly, so that thick membrane is not sampled more often than thin membrane.
    cells = np.random.default_rng(seed).permutation(
        np.argwhere(coverage > MIN_RELATIVE_COVERAGE * coverage.max())
    )
    selected: list[np.ndarray] = []
    for min_distance in (2, 1):  # adjacent cells only if there are too few others
        for cell in cells:
            if len(selected) == count:
                break
            if all(np.abs(cell - other).max() >= min_distance for other in selected):
                selected.append(cell)
    centers = [(cell + 0.5) * mask.shape / (row_count, column_count) - 0.5 for cell in selected]
    return [Site(float(row), float(col), radius_px) for row, col in centers]
