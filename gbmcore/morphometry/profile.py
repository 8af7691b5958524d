"""A thickness profile: width samples along the medial axis, each with a status."""

import io
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from gbmcore.morphometry.curves import find_runs
from gbmcore.morphometry.summary import Summary, summarize_profile

# The keys of a stored profile, in the order of the fields of Profile.
_STORED_KEYS = ("method", "spacing_nm", "points", "thickness_nm", "status", "loop", "square")


class SampleStatus(IntEnum):
    """Whether a sample is measured, or why it is excluded. The values are stored in files."""

    MEASURED = 0
    OBLIQUE = 1  # marked by a reader: counts in the harmonic mean alone
    END = 2
    JUNCTION = 3
    CUT = 4
    IRREGULAR = 5
    EXCLUDED = 6
    UNSURE = 7  # excluded by the model; 9 to 14 replace it where the reason is known
    REJECTED = 8
    LOW_CONFIDENCE = 9
    MESANGIUM_OR_DEPOSIT = 10
    NON_GBM = 11
    IMAGE_REFUSED = 12
    PREDICTED_MESANGIUM = 13
    PREDICTED_DEPOSIT = 14

    @property
    def label(self) -> str:
        return (
            "measured",
            "marked as an oblique cut",
            "ends and fragments",
            "junctions",
            "cut by the frame or caption",
            "spurs and bulges",
            "left out by a reader",
            "left out by the model",
            "rejected or erased in review",
            "where the model is unsure",
            "where the model sees mesangium or deposits",
            "where the model sees a tubule or Bowman's capsule",
            "refused by the model and not put back",
            "where the model sees mesangium",
            "where the model sees deposits",
        )[self]


@dataclass(frozen=True, eq=False)
class Profile:
    """Parallel arrays with one entry per sample, in order along each loop."""

    method: str
    spacing_nm: float  # the length of membrane that each sample represents
    points: np.ndarray  # (row, col) on the medial axis
    thickness_nm: np.ndarray  # valid only where status is MEASURED or OBLIQUE
    status: np.ndarray
    loop: np.ndarray  # the index of the sample's branch of the medial axis
    square: np.ndarray  # measured perpendicular sections: the sample of the direct mean

    @property
    def measured(self) -> np.ndarray:
        return self.status == SampleStatus.MEASURED

    @property
    def intercepts(self) -> np.ndarray:
        """The sample of the harmonic mean, which must include oblique sections."""
        return self.status <= SampleStatus.OBLIQUE

    @property
    def dropped(self) -> np.ndarray:
        """Samples whose exclusion may correlate with the section angle, unlike ends and junctions."""
        return self.status >= SampleStatus.IRREGULAR

    @cached_property
    def summary(self) -> Summary:
        return summarize_profile(self)

    median_nm = property(lambda self: self.summary.median_nm)
    mad_nm = property(lambda self: self.summary.mad_nm)
    mean_nm = property(lambda self: self.summary.mean_nm)
    sd_nm = property(lambda self: self.summary.sd_nm)
    min_nm = property(lambda self: self.summary.min_nm)
    max_nm = property(lambda self: self.summary.max_nm)
    length_nm = property(lambda self: self.summary.length_nm)
    harmonic_nm = property(lambda self: self.summary.harmonic_nm)
    direct_nm = property(lambda self: self.summary.direct_nm)

    def left_out_nm(self) -> dict[SampleStatus, float]:
        """Return the length of the medial axis that is excluded from the median, by status."""
        counts = np.bincount(self.status, minlength=len(SampleStatus))
        return {
            reason: float(counts[reason] * self.spacing_nm)
            for reason in SampleStatus
            if reason and counts[reason]
        }

    def get_loop_profiles(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return (positions, widths) in nm for each measured loop, longest first. Excluded widths are NaN."""
        widths_nm = np.where(self.measured, self.thickness_nm, np.nan)
        loops = [widths_nm[run] for run in find_runs(self.loop) if not np.isnan(widths_nm[run]).all()]
        return [(np.arange(len(loop)) * self.spacing_nm, loop) for loop in sorted(loops, key=len)[::-1]]

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **{key: getattr(self, key) for key in _STORED_KEYS})
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Profile:
        with np.load(io.BytesIO(data)) as stored:
            method, spacing_nm, *arrays = (stored[key] for key in _STORED_KEYS)
        return cls(str(method), float(spacing_nm), *arrays)
