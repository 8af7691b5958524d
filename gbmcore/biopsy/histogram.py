"""The length of membrane at each thickness."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gbmcore.morphometry import Profile
from gbmcore.morphometry.summary import pool_samples
from gbmcore.statistics.ranges import ReferenceRange
from gbmcore.stored_keys import store_as

MAX_BIN_COUNT = 60


@dataclass(frozen=True)
class WidthBins:
    """Micrometres of membrane per bin from 0 nm, in perpendicular sections and in other measured ones."""

    step_nm: float = store_as("step_nm")
    perpendicular_um: tuple[float, ...] = store_as("perpendicular_um")
    other_um: tuple[float, ...] = store_as("other_um")

    @property
    def edges_nm(self) -> np.ndarray:
        return self.step_nm * np.arange(len(self.other_um) + 1)


def bin_widths(profiles: Sequence[Profile], reference: ReferenceRange | None) -> WidthBins:
    """Bin the measured widths of `profiles`. The bins also cover `reference`."""
    end_nm = max(pool_samples(profiles, "measured")[0].max(), reference.high_nm if reference else 0)
    step_nm = float(10 * np.ceil(end_nm / MAX_BIN_COUNT / 10))
    edges_nm = step_nm * np.arange(end_nm // step_nm + 3)
    measured, perpendicular = (
        np.histogram(widths, edges_nm, weights=lengths / 1000)[0]
        for widths, lengths in (pool_samples(profiles, "measured"), pool_samples(profiles, "square"))
    )
    other = np.maximum(measured - perpendicular, 0)
    return WidthBins(step_nm, tuple(perpendicular.tolist()), tuple(other.tolist()))
