"""Masks whose thickness is known from geometry. A pixel is foreground if its center is."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

_CENTER_OFFSET_PX = (0.31, 0.17)  # avoids alignment with the pixel grid
SECTION_THICKNESS_NM = 70.0  # the usual thickness of a resin section


def _create_coordinates(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    rows, cols = np.ogrid[: shape[0], : shape[1]]
    return rows - shape[0] / 2 - _CENTER_OFFSET_PX[0], cols - shape[1] / 2 - _CENTER_OFFSET_PX[1]


def ring(*, radius_px: float, width_px: float) -> np.ndarray:
    side = round(2 * radius_px + 2 * width_px + 16)
    return np.abs(np.hypot(*_create_coordinates((side, side))) - radius_px) < width_px / 2


def create_tilted_band_mask(
    *, width_px: float, degrees: float, shape: tuple[int, int] = (600, 800)
) -> np.ndarray:
    """Return a straight band that crosses the whole image at an angle of `degrees`."""
    rows, cols = _create_coordinates(shape)
    return np.abs(rows * np.cos(np.radians(degrees)) - cols * np.sin(np.radians(degrees))) < width_px / 2


def create_wavy_band_mask(
    *, width_px: float, amplitude_px: float = 60, period_px: float = 400, shape: tuple[int, int] = (400, 900)
) -> np.ndarray:
    """Return the pixels within half of `width_px` of a sine curve."""
    rows, cols = _create_coordinates(shape)
    mask = np.zeros(shape, bool)
    for shift in np.arange(-width_px / 2, width_px / 2, 0.25):
        curve = amplitude_px * np.sin(2 * np.pi * (cols + shift) / period_px)
        mask |= np.abs(rows - curve) < np.sqrt(width_px**2 / 4 - shift**2)
    return mask


def roughen_mask(mask: np.ndarray, seed: int, *, ragged_px: float, pinholes: int) -> np.ndarray:
    """Return `mask` with boundary noise of SD `ragged_px`, and `pinholes` holes 1 to 3 px wide."""
    rng = np.random.default_rng(seed)
    depth_px = np.where(mask, distance_transform_edt(mask) - 0.5, 0.5 - distance_transform_edt(~mask))
    sample_noise = cv2.GaussianBlur(rng.normal(size=mask.shape), (0, 0), 1.5)
    rough = (depth_px + sample_noise * ragged_px / sample_noise.std() > 0).astype(np.uint8)
    for row, col in rng.choice(np.argwhere(depth_px > 1.5), pinholes):
        cv2.circle(rough, (int(col), int(row)), int(rng.integers(2)), 0, cv2.FILLED)
    return rough.astype(bool)


@dataclass(frozen=True)
class SheetPhantom:
    pixels: np.ndarray
    mask: np.ndarray


def simulate_sectioned_sheets(
    seed: int, *, thickness_nm: float, nm_per_px: float, count: int = 120
) -> SheetPhantom:
    """Simulate `count` traces of equal length through flat sheets at random angles to the section.

    A sheet at angle θ to the section is 1 / sin θ times as wide as it is thick, and its edges are blurred
    over SECTION_THICKNESS_NM / tan θ. Sampled by length, θ has density sin² θ; the sampling is stratified.
    """
    rng = np.random.default_rng(seed)
    grid = np.linspace(0, np.pi / 2, 2000)
    quantiles = (np.arange(count) + rng.uniform(0.25, 0.75, count)) / count
    angles = rng.permutation(np.interp(quantiles, (2 * grid - np.sin(2 * grid)) / np.pi, grid))
    length_px = round(25 * thickness_nm / nm_per_px)
    strips = []
    for angle in angles:
        width_px = thickness_nm / np.sin(angle) / nm_per_px
        rows, cols = _create_coordinates((round(width_px + 0.05 * length_px + 24), length_px))
        depth = width_px / 2 - np.abs(rows * np.cos(0.05) - cols * np.sin(0.05))
        blur_px = np.hypot(SECTION_THICKNESS_NM / np.tan(angle) / nm_per_px, 1.5)
        strips.append(depth / blur_px)
    depths = np.vstack(strips)
    pixels = 70 + 70 * np.clip(depths + 0.5, 0, 1) + rng.normal(0, 5, depths.shape)
    return SheetPhantom(pixels.clip(0, 255).astype(np.uint8), depths > 0)
