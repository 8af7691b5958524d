"""Mask preprocessing: remove pinholes and specks, downsample, and smooth the boundary."""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.imaging.band_width import compute_ribbon_width

MAX_PINHOLE_NM = 800.0  # a wider hole may be a capillary lumen
MAX_PINHOLE_WIDTHS = 0.75  # likewise, in band widths
MAX_SPECK_WIDTHS = 0.5
MAX_NM_PER_PX = 32.0  # leaves 2.5 px across an 80 nm stretch of an otherwise thick membrane
WORKING_WIDTH_PX = 10
EDGE_BLUR_NM = 25.0
MIN_BLUR_PX = 0.7  # the minimum that removes aliasing
MIN_DOWNSAMPLED_BLUR_PX = 1.35  # the minimum at which an edge's position within a block has no effect
EDGE_LEVEL = 127.5


@dataclass(frozen=True)
class SmoothedMask:
    """`grayscale` crosses EDGE_LEVEL at the boundary. One of its pixels spans `factor` pixels of the mask."""

    grayscale: np.ndarray
    factor: int

    def to_mask_points(self, points: np.ndarray) -> np.ndarray:
        return (points + 0.5) * self.factor - 0.5


def smooth_mask(mask: np.ndarray, nm_per_px: float) -> SmoothedMask:
    """Clean and downsample `mask`. Block averaging preserves each edge's sub-pixel position."""
    grayscale: np.ndarray = mask.view(np.uint8) * np.uint8(255)
    width_px = _remove_small_contours(grayscale, mask.view(np.uint8), nm_per_px)
    factor = max(1, int(min(width_px / WORKING_WIDTH_PX, MAX_NM_PER_PX / nm_per_px)))
    grayscale = _downsample_image(grayscale, factor)
    sigma = max(
        MIN_BLUR_PX if factor == 1 else MIN_DOWNSAMPLED_BLUR_PX,
        min(width_px / WORKING_WIDTH_PX, EDGE_BLUR_NM / nm_per_px) / factor,
    )
    grayscale = cv2.GaussianBlur(grayscale, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)
    # blurring can close a notch into a hole
    _remove_small_contours(grayscale, (grayscale > EDGE_LEVEL).view(np.uint8), nm_per_px * factor)
    return SmoothedMask(grayscale, factor)


def _downsample_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Return the mean of each `factor` × `factor` block of `image`."""
    if factor == 1:
        return image
    height, width = image.shape
    padded = cv2.copyMakeBorder(image, 0, -height % factor, 0, -width % factor, cv2.BORDER_REPLICATE)
    size = (padded.shape[1] // factor, padded.shape[0] // factor)
    return cv2.resize(padded, size, interpolation=cv2.INTER_AREA)


def _remove_small_contours(grayscale: np.ndarray, inside: np.ndarray, nm_per_px: float) -> float:
    """Fill the pinholes and erase the specks of `inside` in `grayscale`. Return the band width in pixels."""
    contours, _ = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return 0.0
    areas = np.array([cv2.contourArea(contour, oriented=True) for contour in contours])
    lengths = np.array([cv2.arcLength(contour, closed=True) + 1 for contour in contours])
    # Contours join the centers of boundary pixels, so they overstate a hole and understate a component.
    is_hole = areas > 0
    pixel_counts = lengths / 2 - areas  # positive for a component, negative for a hole
    diameters = np.sqrt(4 / np.pi * np.abs(pixel_counts))
    # Each contour is compared with the band width that remains after removing all smaller contours,
    # because many pinholes lengthen the perimeter and would bias the width low.
    order = np.argsort(diameters, kind="stable")
    remaining_area_px = cv2.countNonZero(inside) - (np.cumsum(pixel_counts[order]) - pixel_counts[order])
    widths = compute_ribbon_width(remaining_area_px, np.cumsum(lengths[order][::-1])[::-1])
    is_small = diameters[order] < np.minimum(MAX_PINHOLE_WIDTHS * widths, MAX_PINHOLE_NM / nm_per_px)
    is_small[-1] = False
    width = float(widths[np.flatnonzero(is_small)[-1] + 1 if is_small.any() else 0])
    pinholes = is_hole & (diameters < min(MAX_PINHOLE_WIDTHS * width, MAX_PINHOLE_NM / nm_per_px))
    specks = ~is_hole & (diameters < min(MAX_SPECK_WIDTHS * width, MAX_PINHOLE_NM / nm_per_px))
    for selected, value in ((specks, 0), (pinholes, 255)):
        for index in np.flatnonzero(selected).tolist():
            cv2.fillPoly(grayscale, [contours[index]], value)
    return width
