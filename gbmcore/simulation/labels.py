"""Ground truth that applies to whole cross-sections of the wall."""

import cv2
import numpy as np

from gbmcore.imaging.barrier import WallFlag
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.simulation.section import Section
from gbmcore.simulation.wall import Wall, compute_depth_gradient

MAX_PERIPHERAL_GAP_NM = 150  # of mesangium between the membrane and the endothelium
MIN_DEPOSIT_FREE_RUN_NM = 600
# Slits are unresolved beyond any of these three limits.
MAX_SLIT_TILT_DEGREES = 55
MAX_SLIT_BLUR_NM = 30
MAX_SLIT_NM_PER_PX = 25
GRAZING_TILT_DEGREES = 65


class CrossSections:
    """The projection of each pixel of `wall`'s membrane onto its center line."""

    def __init__(self, section: Section, wall: Wall) -> None:
        self.section = section
        self.wall = wall
        self.membrane = wall.shape_nm <= 0
        gradient = np.stack([axis[self.membrane] for axis in compute_depth_gradient(section, wall.depth_nm)])
        self._gradient_norm = np.hypot(*gradient)
        offset_px = wall.depth_nm[self.membrane] / section.nm_per_px / np.maximum(self._gradient_norm, 0.3)
        rows, cols = (np.nonzero(self.membrane) - gradient * offset_px).round().astype(int)
        self._centers = rows.clip(0, section.shape[0] - 1), cols.clip(0, section.shape[1] - 1)

    def select_by_center(self, region: np.ndarray) -> np.ndarray:
        """Return the cross-sections whose center lies in `region`."""
        selected = np.zeros_like(self.membrane)
        selected[self.membrane] = region[self._centers]
        return selected

    def select_touching(self, region: np.ndarray) -> np.ndarray:
        """Return the cross-sections that contain a pixel of `region`."""
        centers = np.zeros_like(self.membrane)
        if not region.any():
            return centers
        is_touched = region[self.membrane]
        centers[self._centers[0][is_touched], self._centers[1][is_touched]] = True
        margin_nm = 30 + 1.5 * self.section.nm_per_px
        return self.select_by_center(self.section.compute_clearance_nm(centers) < margin_nm)

    def select_fused(self) -> np.ndarray:
        """Return the membrane around the lines where two walls, or the two sides of a fold, have merged."""
        seam = np.zeros_like(self.membrane)
        seam[self.membrane] = self._gradient_norm < 0.35
        return self.membrane & (self.section.compute_clearance_nm(seam) < 150) if seam.any() else seam

    def label_exclusions(self, mesangial_gap_nm: np.ndarray, deposits: np.ndarray) -> np.ndarray:
        """Return the ExclusionReason of each pixel. The mesangium takes precedence over wall `deposits`."""
        involved = self.select_touching(deposits)
        if involved.any():
            count, runs = cv2.connectedComponents((self.membrane & ~involved).view(np.uint8))
            nm_per_px = self.section.nm_per_px
            center_line = np.abs(self.wall.depth_nm) <= nm_per_px / 2
            length_nm = np.bincount(runs[center_line], minlength=count) * nm_per_px
            is_adjacent = np.zeros(count, bool)
            is_adjacent[runs[cv2.dilate(involved.view(np.uint8), np.ones((3, 3), np.uint8)) > 0]] = True
            involved |= self.membrane & (is_adjacent & (length_nm < MIN_DEPOSIT_FREE_RUN_NM))[runs]
        exclusions = involved * np.uint8(ExclusionReason.PREDICTED_DEPOSIT)
        is_mesangial = self.select_by_center(mesangial_gap_nm > MAX_PERIPHERAL_GAP_NM)
        exclusions[is_mesangial] = ExclusionReason.PREDICTED_MESANGIUM
        return exclusions

    def select_tilted(self, min_degrees: float) -> np.ndarray:
        return self.select_by_center(np.abs(self.wall.slope) > np.tan(np.radians(min_degrees)))

    def label_flags(self, blur_nm: float, occluded: np.ndarray) -> np.ndarray:
        """Return the WallFlag bits of an image blurred by `blur_nm`, with no tissue at `occluded`."""
        if blur_nm > MAX_SLIT_BLUR_NM or self.section.nm_per_px > MAX_SLIT_NM_PER_PX:
            unresolved = self.membrane
        else:
            unresolved = self.select_tilted(MAX_SLIT_TILT_DEGREES) | self.select_touching(occluded)
        return (
            ((self.wall.inside_nm > 0) & (self.wall.depth_nm < 0)) * np.uint8(WallFlag.LUMINAL_SIDE)
            | self.select_by_center(self.wall.lamellation > 0.5) * np.uint8(WallFlag.LAMELLATED)
            | unresolved * np.uint8(WallFlag.SLITS_UNRESOLVED)
        )
