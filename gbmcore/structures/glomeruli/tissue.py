"""Tissue detection on a slide's overview, and the normalization of its stain."""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.imaging.grid import Box
from gbmcore.imaging.slide import Slide

CELL_NM = 32_000  # the side of an overview's pixel
# Glass is gray or evenly tinted, whereas stained tissue has texture and another color. In 8-bit levels.
MIN_CHROMA, MIN_TEXTURE = 9, 2
MAX_GAP_CELLS = 5  # tubular lumens and Bowman's spaces count as tissue
MIN_FRAGMENT_CELLS = 16  # smaller fragments are dust
MIN_GLASS_LEVEL, MIN_GLASS_FRACTION = 200, 0.02
DEFAULT_GLASS_LEVEL = 245.0
MAX_STAIN_GAIN = 4.0
WHITE = (255, 255, 255)


@dataclass(frozen=True)
class Stain:
    glass_rgb: tuple[float, ...]
    density: float  # the tissue's mean optical density, as a natural logarithm

    def normalize(self, pixels: np.ndarray, density: float | None) -> np.ndarray:
        """Return RGB `pixels` with white glass and tissue of mean `density`, or unchanged if that is None."""
        if density is None:
            return pixels
        gain = np.clip(density / self.density, 1 / MAX_STAIN_GAIN, MAX_STAIN_GAIN)
        transmittance = np.minimum(np.arange(256)[:, None, None] / self.glass_rgb, 1)
        return cv2.LUT(pixels, np.rint(255 * transmittance**gain).astype(np.uint8))


@dataclass(frozen=True)
class Tissue:
    mask: np.ndarray  # one value for each cell of `cell_px` × `cell_px` slide pixels
    cell_px: float
    stain: Stain


def detect_tissue(slide: Slide, nm_per_px: float, cell_nm: float = CELL_NM) -> Tissue:
    """Return the stained tissue of `slide`, whose scale is `nm_per_px`, on a grid of `cell_nm`."""
    cell_px = CELL_NM / nm_per_px
    overview = slide.read_region(Box(0, 0, *slide.compute_shape(cell_px)), cell_px)
    darkest, kernel = overview.min(2), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (MAX_GAP_CELLS,) * 2)
    # Medians, so that neither dust nor the border of the scanned area counts as texture.
    contrast = cv2.medianBlur(cv2.absdiff(darkest, cv2.medianBlur(darkest, MAX_GAP_CELLS)), MAX_GAP_CELLS)
    has_texture = cv2.dilate(contrast, kernel, iterations=2) >= MIN_TEXTURE
    is_glass = ~has_texture & (darkest >= MIN_GLASS_LEVEL) & (darkest < 255)  # unscanned areas are white
    glass = np.full(3, DEFAULT_GLASS_LEVEL)
    if is_glass.mean() >= MIN_GLASS_FRACTION:
        glass = _compute_mean_color(overview, is_glass)
    balanced = np.minimum(cv2.transform(overview, np.diag(glass.min() / glass)), np.uint8(glass.min()))
    is_stained = has_texture & (np.ptp(balanced, axis=2) >= MIN_CHROMA)
    closed = cv2.morphologyEx(is_stained.view(np.uint8), cv2.MORPH_CLOSE, kernel)
    _, components, statistics, _ = cv2.connectedComponentsWithStats(closed)
    mask = (closed > 0) & (statistics[:, cv2.CC_STAT_AREA] >= MIN_FRAGMENT_CELLS)[
        np.asarray(components, np.int32)
    ]
    density = np.log(glass / _compute_mean_color(overview, mask & is_stained).clip(1)).mean()
    stain = Stain(tuple(glass.tolist()), max(float(density), 1e-3))
    if cell_nm != CELL_NM:
        cell_px = cell_nm / nm_per_px
        size = slide.compute_shape(cell_px)[::-1]
        mask = cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
    return Tissue(mask, cell_px, stain)


def _compute_mean_color(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.array(cv2.mean(pixels, mask.view(np.uint8))[:3])
