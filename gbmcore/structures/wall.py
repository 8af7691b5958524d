"""The peripheral capillary wall: the part of the medial axis along which findings are measured."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gbmcore.imaging.barrier import BarrierLabels, WallFlag
from gbmcore.imaging.segmentation import MODEL_REASONS, ExclusionReason
from gbmcore.morphometry import SampleStatus
from gbmcore.morphometry.axis import Band, MedialAxis, compute_chord_points
from gbmcore.morphometry.chords import SPACING_NM
from gbmcore.morphometry.curves import sample_labels

DEPOSIT_REASONS = (ExclusionReason.DEPOSIT, ExclusionReason.PREDICTED_DEPOSIT)


@dataclass(frozen=True, eq=False)
class Wall:
    """A band's medial axis with its labels. Every array has one entry per chord of `axis`."""

    band: Band
    exclusions: np.ndarray
    barrier: BarrierLabels

    @property
    def axis(self) -> MedialAxis:
        return self.band.axis

    @cached_property
    def chord_points(self) -> np.ndarray:
        return compute_chord_points(self.axis.points, self.axis.normals, self.axis.widths_px)

    @cached_property
    def is_on_mask(self) -> np.ndarray:
        """Which `chord_points` are membrane. A model's flags and exclusions are valid only there."""
        return sample_labels(self.band.mask, self.chord_points)

    @cached_property
    def is_peripheral(self) -> np.ndarray:
        """The chords that are not excluded, or only as an oblique cut or a deposit, and are no fragment."""
        reasons = sample_labels(self.exclusions, self.chord_points)
        reasons[np.isin(reasons, MODEL_REASONS) & ~self.is_on_mask] = 0
        # A model that does not tell mesangium from deposits leaves that to the deposit labels.
        has_deposit = (sample_labels(self.barrier.deposits, self.chord_points) > 0).any(axis=1)
        is_deposit = np.isin(reasons, DEPOSIT_REASONS) | (
            (reasons == ExclusionReason.MESANGIUM_OR_DEPOSIT) & has_deposit[:, None]
        )
        is_wall_point = is_deposit | (reasons == 0) | (reasons == ExclusionReason.OBLIQUE)
        is_included = self.axis.region_status <= SampleStatus.OBLIQUE
        is_model_excluded = self.axis.region_status == SampleStatus.UNSURE
        is_deposit_stretch = np.where(
            is_model_excluded,
            is_deposit.sum(axis=1) > (~is_wall_point).sum(axis=1),
            is_wall_point.all(axis=1),
        )
        is_band_loop = np.bincount(self.axis.loop, self.axis.status != SampleStatus.END) > 0
        return (is_included | is_deposit_stretch) & is_band_loop[self.axis.loop]

    @cached_property
    def end_lengths_nm(self) -> np.ndarray:
        """The wall beyond each chord that is a free end: a medial axis stops half a width short of it."""
        loop = self.axis.loop
        is_terminal = (np.diff(loop, prepend=-1) != 0) | (np.diff(loop, append=-1) != 0)
        is_free_end = is_terminal & (self.axis.status == SampleStatus.END)
        return np.where(is_free_end, self.axis.widths_px * self.band.nm_per_px / 2, 0)

    @cached_property
    def lengths_nm(self) -> np.ndarray:
        """The length of wall that each chord represents; 0 unless it is peripheral and not cut."""
        is_whole = self.is_peripheral & (self.axis.status != SampleStatus.CUT)
        return np.where(is_whole, SPACING_NM + self.end_lengths_nm, 0)

    def sum_length_nm(self, selection: np.ndarray | slice = slice(None)) -> float:
        return float(self.lengths_nm[selection].sum())

    def select_flagged(self, flag: WallFlag) -> np.ndarray:
        """Return the chords that have `flag` over most of their width."""
        has_flag = sample_labels(self.barrier.flags, self.chord_points) & np.uint8(flag) > 0
        return 2 * (has_flag & self.is_on_mask).sum(axis=1) > self.is_on_mask.sum(axis=1)

    def compute_edge_points(self, side: np.ndarray | int, *, margin_nm: float = 0) -> np.ndarray:
        """Return the points `margin_nm` beyond the edge along the normals (`side` 1) or against them (-1)."""
        distances_px = side * (self.axis.widths_px / 2 + margin_nm / self.band.nm_per_px)
        return self.axis.points + self.axis.normals * distances_px[:, None]
