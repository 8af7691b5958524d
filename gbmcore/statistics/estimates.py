"""An estimate with its interval, and its columns in a table."""

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A statistic and its 95% interval. Each is None if the data are insufficient."""

    value: float | None
    low: float | None = None
    high: float | None = None


def get_estimate_columns(name: str) -> tuple[str, str, str]:
    """Return the three column names of an estimate, such as bias_nm, bias_low_nm and bias_high_nm."""
    stem = name.removesuffix("_nm")
    return name, f"{stem}_low{name[len(stem) :]}", f"{stem}_high{name[len(stem) :]}"


def flatten_estimates(**statistics: Any) -> dict[str, Any]:
    """Return `statistics` as one table row, with three columns for each Estimate."""
    row: dict[str, Any] = {}
    for name, statistic in statistics.items():
        if isinstance(statistic, Estimate):
            values = (np.nan if value is None else value for value in astuple(statistic))
            row.update(zip(get_estimate_columns(name), values, strict=True))
        else:
            row[name] = statistic
    return row
