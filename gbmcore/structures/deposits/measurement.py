"""The length of the wall that deposits and lamellation involve."""

import cv2
import numpy as np

from gbmcore.imaging.barrier import DepositSite, WallFlag
from gbmcore.morphometry.curves import sample_profiles
from gbmcore.statistics.findings import Deposits, Lamellation
from gbmcore.structures.wall import Wall

# A mask may follow the lamina densa alone, so that a deposit in a lamina rara lies just outside it.
DEPOSIT_MARGIN_NM = 100.0
_CHORD_OFFSETS = np.linspace(-1, 1, 33)  # 31 nm apart across a wall of 800 nm and its margins


def measure_deposits(wall: Wall) -> Deposits:
    """Sum the length of the chords of `wall` that cross a deposit, at any of its three sites and at each."""
    axis, labels, nm_per_px = wall.axis, wall.barrier.deposits, wall.band.nm_per_px
    half_chords = axis.normals * (axis.widths_px / 2 + DEPOSIT_MARGIN_NM / nm_per_px)[:, None]
    sites = sample_profiles(labels, axis.points, half_chords, _CHORD_OFFSETS, interpolation=cv2.INTER_NEAREST)
    subepithelial, intramembranous, subendothelial = (
        (sites == site.value).any(axis=1)
        for site in (DepositSite.SUBEPITHELIAL, DepositSite.INTRAMEMBRANOUS, DepositSite.SUBENDOTHELIAL)
    )
    is_mesangial = labels == DepositSite.MESANGIAL.value
    is_mesangial &= wall.band.valid
    return Deposits(
        wall_length_nm=wall.sum_length_nm(),
        length_nm=wall.sum_length_nm(subepithelial | intramembranous | subendothelial),
        subepithelial_length_nm=wall.sum_length_nm(subepithelial),
        intramembranous_length_nm=wall.sum_length_nm(intramembranous),
        subendothelial_length_nm=wall.sum_length_nm(subendothelial),
        mesangial_area_nm2=float(np.count_nonzero(is_mesangial) * nm_per_px**2),
    )


def measure_lamellation(wall: Wall) -> Lamellation | None:
    if wall.select_flagged(WallFlag.LAMELLATION_UNKNOWN).any():
        return None
    return Lamellation(
        wall_length_nm=wall.sum_length_nm(),
        length_nm=wall.sum_length_nm(wall.select_flagged(WallFlag.LAMELLATED)),
    )
