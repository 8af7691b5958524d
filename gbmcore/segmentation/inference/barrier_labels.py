"""Decoding a fast model's slits, deposits and wall flags."""

import math

import cv2
import numpy as np

from gbmcore.imaging.barrier import BarrierLabels, DepositSite, WallFlag
from gbmcore.segmentation.inference.postprocessing import find_small_components
from gbmcore.segmentation.inference.slits import SLIT_KERNEL, decode_slits
from gbmcore.segmentation.inference.tiling import compute_sigmoid
from gbmcore.segmentation.inference.wall_checks import Logits
from gbmcore.segmentation.settings import DEPOSIT_OUTPUTS, BarrierDecoding, OutputName


def decode_labels(
    logits: Logits,
    band: np.ndarray,
    decoding: BarrierDecoding,
    shape: tuple[int, ...],
    nm_per_px: float,
    *,
    blur_nm: float,
) -> BarrierLabels:
    """Return the labels beside the membrane `band`, for an image of `shape` at `nm_per_px`."""
    near_band = cv2.dilate(band.view(np.uint8), SLIT_KERNEL).view(bool)
    map_nm_per_px = nm_per_px * shape[1] / band.shape[1]
    slits = (decode_slits(logits["slit"], band, decoding, map_nm_per_px) + 0.5) * np.divide(
        shape, band.shape
    ) - 0.5

    def select_attribute(name: OutputName) -> np.ndarray:
        return near_band & (logits[name] > _compute_logit(decoding.get_min_probability(name)))

    if nm_per_px > decoding.max_slit_nm_per_px or blur_nm > (decoding.max_slit_blur_nm or math.inf):
        is_unresolved = near_band
    else:
        is_unresolved = select_attribute("slits_unresolved")
    flags = (logits["lumen"] > 0) * np.uint8(WallFlag.LUMINAL_SIDE)
    if decoding.detects_lamellation:
        flags |= select_attribute("lamellation") * np.uint8(WallFlag.LAMELLATED)
    else:
        flags |= np.uint8(WallFlag.LAMELLATION_UNKNOWN)
    flags |= is_unresolved * np.uint8(WallFlag.SLITS_UNRESOLVED)
    deposits = _decode_deposits(logits, near_band, decoding, map_nm_per_px)
    return BarrierLabels(
        slits.clip(0, np.subtract(shape, 1)), resize_labels(deposits, shape), resize_labels(flags, shape)
    )


def compute_site_probabilities(logits: Logits, region: np.ndarray) -> np.ndarray:
    """Return one row for each of the wall's three deposit sites, with a column for each pixel of `region`."""
    return compute_sigmoid(np.array([logits[name][region] for name in DEPOSIT_OUTPUTS[:-1]]))


def _decode_deposits(
    logits: Logits, near_band: np.ndarray, decoding: BarrierDecoding, nm_per_px: float
) -> np.ndarray:
    """Return DepositSite values. The sites' probabilities are summed, because the site is less certain."""
    probabilities, deposits = (
        compute_site_probabilities(logits, near_band),
        np.zeros(near_band.shape, np.uint8),
    )
    is_deposit = probabilities.sum(axis=0) > decoding.min_deposit_probability
    deposits[near_band] = is_deposit * (DepositSite.SUBEPITHELIAL + probabilities.argmax(axis=0))
    if is_deposit.any():
        deposits[find_small_components(deposits > 0, decoding.min_wall_deposit_nm2 / nm_per_px**2)] = 0
    is_mesangial = (logits["mesangial_deposit"] > 0) & (logits["lumen"] > 0) & ~near_band
    if is_mesangial.any():
        is_small = find_small_components(is_mesangial, decoding.min_mesangial_deposit_nm2 / nm_per_px**2)
        deposits[is_mesangial & ~is_small] = DepositSite.MESANGIAL
    return deposits


def _compute_logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def resize_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(labels, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
