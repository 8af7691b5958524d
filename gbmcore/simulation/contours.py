"""The edges of the wall as curves, along which foot processes and deposits are laid out."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from gbmcore.simulation.section import Section


@dataclass(frozen=True)
class Contour:
    points: np.ndarray  # col + i·row, one pixel apart
    is_closed: bool

    def compute_normals(self, sigma_px: float) -> np.ndarray:
        """Return the outward unit normals, smoothed along the contour by `sigma_px`."""
        mode = "wrap" if self.is_closed else "nearest"
        tangents = gaussian_filter1d(np.gradient(self.points), max(sigma_px, 1), mode=mode)
        return 1j * tangents / (np.abs(tangents) + 1e-9)

    def sample_breaks(self, section: Section, mean_nm: float, spread: float) -> np.ndarray:
        """Return the indices of a renewal process with shifted log-normal intervals of mean `mean_nm`."""
        min_nm = max(min(110, mean_nm / 2), 2 * section.nm_per_px)
        count = int(3 * len(self.points) * section.nm_per_px / mean_nm) + 24
        factors = section.rng.lognormal(-(spread**2) / 2, spread, count)
        positions_nm = np.cumsum(min_nm + max(mean_nm - min_nm, 0) * factors)
        indices = ((positions_nm - mean_nm * section.sample_uniform(3, 6)) // section.nm_per_px).astype(int)
        return indices[(indices > 1) & (indices < len(self.points) - 2)]


def trace_contours(shape_nm: np.ndarray) -> list[Contour]:
    """Return the boundaries of `shape_nm`, split where they leave the image."""
    contours = []
    height, width = shape_nm.shape
    for chain in cv2.findContours((shape_nm <= 0).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        cols, rows = chain[:, 0].T
        points = cols + 1j * rows
        on_frame = np.flatnonzero((cols == 0) | (rows == 0) | (cols == width - 1) | (rows == height - 1))
        is_closed = len(on_frame) == 0
        runs = [points] if is_closed else np.split(np.roll(points, -on_frame[0]), on_frame[1:] - on_frame[0])
        for run in runs:
            if len(run) < 8:
                continue
            smooth = gaussian_filter1d(run, 1.5, mode="wrap" if is_closed else "nearest")
            arc_px = np.concatenate([[0], np.cumsum(np.abs(np.diff(smooth)))])
            contours.append(Contour(np.interp(np.arange(int(arc_px[-1]) + 2), arc_px, smooth), is_closed))
    return contours
