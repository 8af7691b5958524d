"""Run-length encoding of masks."""

from collections.abc import Sequence

import numpy as np

from gbmcore.errors import InvalidInputError


def encode_rle(mask: np.ndarray) -> list[int]:
    """Encode `mask` as [start, length, start, length, ...] over its pixels in row-major order."""
    transitions = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False))
    transitions[1::2] -= transitions[::2]
    return transitions.tolist()


def apply_rle(mask: np.ndarray, runs: Sequence[int], *, value: bool = True) -> np.ndarray:
    """Set the pixels of `runs` in `mask` to `value`, in place, and return `mask`.

    Raise InvalidInputError if `runs` has an odd length, or a run is out of order or out of bounds.
    """
    if len(runs) % 2:
        raise InvalidInputError("This edit is damaged: its last run has no length.", code="invalid_rle")
    pixels = mask.reshape(-1, copy=False)
    end = 0
    for start, length in zip(runs[::2], runs[1::2], strict=True):
        if not end <= start < start + length <= pixels.size:
            raise InvalidInputError(
                f"This edit does not fit the image: it has a run of {length} px at index {start}.",
                code="rle_out_of_bounds",
            )
        end = start + length
        pixels[start:end] = value
    return mask
