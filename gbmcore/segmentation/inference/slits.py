"""Decoding the filtration slits from a fast model's heat map."""

import cv2
import numpy as np

from gbmcore.imaging.band_width import estimate_perimeter_width_px
from gbmcore.segmentation.inference.tiling import compute_sigmoid
from gbmcore.segmentation.settings import BarrierDecoding

# These constants are part of the inference version.
SLIT_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))  # two slits are at least its radius apart
MIN_CANDIDATE_PROBABILITY = 0.1
EDGE_SIGMA_PX = 1.5
MIN_EDGE_GRADIENT = 0.05  # per pixel; the peak is otherwise too far from the edge to give its normal


def decode_slits(
    heat_map: np.ndarray, band: np.ndarray, decoding: BarrierDecoding, nm_per_px: float
) -> np.ndarray:
    """Return the (row, col) of each slit beside `band`, from the logits `heat_map` at `nm_per_px`."""
    peaks, probabilities = find_peaks(heat_map, band)
    threshold = decoding.min_slit_probability
    if decoding.slit_half_density_per_um:
        density_per_um = estimate_slit_density(probabilities, band, nm_per_px)
        threshold = compute_slit_threshold(density_per_um, threshold, decoding.slit_half_density_per_um)
    slits = peaks[probabilities > threshold]
    if decoding.slit_height_nm is None or not len(slits):
        return slits
    return _move_to_height(slits, band, decoding.slit_height_nm / nm_per_px)


def find_peaks(heat_map: np.ndarray, band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, col) and the probability of each local maximum of `heat_map` beside `band`."""
    heat_map = np.ascontiguousarray(heat_map)
    is_peak = cv2.dilate(band.view(np.uint8), SLIT_KERNEL).view(bool) & (
        heat_map == cv2.dilate(heat_map, SLIT_KERNEL)
    )
    return np.argwhere(is_peak), compute_sigmoid(heat_map[is_peak])


def estimate_slit_density(probabilities: np.ndarray, band: np.ndarray, nm_per_px: float) -> float:
    """Return the sum of the candidates' `probabilities` for each µm of `band`."""
    if not band.any():
        return 0.0
    length_um = np.count_nonzero(band) / estimate_perimeter_width_px(band) * nm_per_px / 1000
    return float(probabilities[probabilities > MIN_CANDIDATE_PROBABILITY].sum() / length_um)


def compute_slit_threshold(
    density_per_um: float, max_probability: float, half_density_per_um: float
) -> float:
    """Return the probability above which a peak is a slit.

    A weak peak is more often a slit on an intact wall than on an effaced one. The network sees too short a
    stretch to know which it is on, so one threshold would compress the range of foot-process widths.
    """
    return max(max_probability / (1 + (density_per_um / half_density_per_um) ** 2), MIN_CANDIDATE_PROBABILITY)


def _move_to_height(slits: np.ndarray, band: np.ndarray, height_px: float) -> np.ndarray:
    """Move `slits` along the normal of `band`'s edge, to `height_px` outside it."""
    coverage = cv2.GaussianBlur(band.astype(np.float32), (0, 0), EDGE_SIGMA_PX)
    indices = tuple(slits.T)
    gradients = np.column_stack(
        [cv2.Sobel(coverage, -1, *order, scale=1 / 8)[indices] for order in ((0, 1), (1, 0))]
    )
    norms = np.linalg.norm(gradients, axis=1).clip(MIN_EDGE_GRADIENT)
    shifts_px = height_px - np.clip((0.5 - coverage[indices]) / norms, -EDGE_SIGMA_PX, EDGE_SIGMA_PX)
    return slits - gradients * (shifts_px / norms)[:, None]
