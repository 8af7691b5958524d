"""Rectangles on a micrograph: review patches, the caption and redactions."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

PATCH_PX = 256  # Curti et al. 2025


@dataclass(frozen=True)
class Box:
    """Rows `top` to `bottom` and columns `left` to `right`, as half-open intervals."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def edges(self) -> list[int]:
        """The coordinates as built-in integers, for JSON and the database."""
        return [int(edge) for edge in (self.top, self.left, self.bottom, self.right)]

    @property
    def height_px(self) -> int:
        return self.bottom - self.top

    @property
    def width_px(self) -> int:
        return self.right - self.left

    def translate(self, row_offset: int, column_offset: int) -> Box:
        top, left = self.top + row_offset, self.left + column_offset
        return Box(top, left, top + self.height_px, left + self.width_px)

    def expand(self, row_margin: int, column_margin: int, shape: tuple[int, ...]) -> Box:
        """Return this box with the margins on every side, clipped to an image of `shape`."""
        top, left = max(0, self.top - row_margin), max(0, self.left - column_margin)
        return Box(
            top, left, min(shape[0], self.bottom + row_margin), min(shape[1], self.right + column_margin)
        )

    def unite(self, other: Box) -> Box:
        """Return the smallest box that contains both."""
        top, left = min(self.top, other.top), min(self.left, other.left)
        return Box(top, left, max(self.bottom, other.bottom), max(self.right, other.right))

    def overlaps(self, other: Box) -> bool:
        has_common_row = self.top < other.bottom and other.top < self.bottom
        return has_common_row and self.left < other.right and other.left < self.right


def create_patch_grid(shape: tuple[int, ...]) -> list[Box]:
    """Return patches that tile `shape` in row-major order. A remainder under half a patch is merged."""
    return [
        Box(top, left, bottom, right)
        for top, bottom in pairwise(_compute_patch_edges(shape[0]))
        for left, right in pairwise(_compute_patch_edges(shape[1]))
    ]


def _compute_patch_edges(length_px: int) -> list[int]:
    count = max(1, (length_px + PATCH_PX // 2) // PATCH_PX)
    return [*range(0, count * PATCH_PX, PATCH_PX), length_px]


def valid_area(shape: tuple[int, ...], caption: Box | None) -> np.ndarray:
    """Return a boolean image of `shape` that is False inside `caption` and True elsewhere."""
    valid = np.ones(shape[:2], bool)
    if caption is not None:
        valid[caption.slices] = False
    return valid


def blank_caption(pixels: np.ndarray, caption: Box | None) -> np.ndarray:
    """Return a copy of `pixels` with `caption`, which may name the patient, set to the specimen's mean."""
    blanked = pixels.copy()
    if caption is not None:
        blanked[caption.slices] = round(cv2.mean(pixels, valid_area(pixels.shape, caption).view(np.uint8))[0])
    return blanked


def apply_redactions(pixels: np.ndarray, redactions: Iterable[Box]) -> np.ndarray:
    """Set `pixels` to zero inside each of `redactions`, in place, and return the array."""
    for box in redactions:
        pixels[box.slices] = 0
    return pixels
