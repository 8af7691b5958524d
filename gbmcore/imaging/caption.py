"""Detection of the caption strip that a camera adds along one side of an image.

A caption begins with a straight row of one gray level, and most of it has one gray level. An empty lumen can
be as uniform, but its boundary is never straight across the whole image.
"""

import numpy as np

from gbmcore.imaging.grid import Box

SIDES = ("bottom", "top", "right", "left")
MIN_ROW_COUNT = 8
MAX_CAPTION_FRACTION = 0.45
SAMPLED_COLUMN_COUNT = 256
LEVEL_TOLERANCE = 3  # gray levels: JPEG noise in a uniform area
RINGING_TOLERANCE, RINGING_ROW_COUNT = 16, 7  # JPEG ringing in the block that contains the strip's edge
MIN_BLANK_ROW_FRACTION = 0.9  # of one gray level, in a row without text
MIN_TEXT_ROW_FRACTION = 0.3  # likewise, in a row through text
MAX_SPECIMEN_ROW_FRACTION = 0.65  # of the strip's gray level, in the adjacent specimen row


def find_caption(pixels: np.ndarray) -> Box | None:
    """Return the caption strip or data bar on any side of `pixels`, or None."""
    for side, oriented in zip(SIDES, (pixels, pixels[::-1], pixels.T, pixels.T[::-1]), strict=True):
        if depth_px := _count_caption_rows(oriented):
            return create_edge_strip(side, depth_px, pixels.shape)
    return None


def create_edge_strip(side: str, depth_px: int, shape: tuple[int, ...]) -> Box | None:
    height, width = shape[:2]
    strips = (
        Box(height - depth_px, 0, height, width),
        Box(0, 0, depth_px, width),
        Box(0, width - depth_px, height, width),
        Box(0, 0, height, depth_px),
    )
    return strips[SIDES.index(side)] if depth_px else None


def get_strip_side(strip: Box, shape: tuple[int, ...]) -> tuple[str, int]:
    """Return the side of the image that `strip` lies along, and its depth in pixels."""
    if strip.width_px == shape[1]:
        return "bottom" if strip.top else "top", strip.height_px
    return "right" if strip.left else "left", strip.width_px


def get_specimen_box(shape: tuple[int, ...], caption: Box | None) -> Box:
    """Return the part of an image of `shape` that is outside `caption`."""
    height, width = shape[:2]
    if caption is None:
        return Box(0, 0, height, width)
    specimen_boxes = (
        Box(0, 0, caption.top, width),
        Box(caption.bottom, 0, height, width),
        Box(0, 0, height, caption.left),
        Box(0, caption.right, height, width),
    )
    return specimen_boxes[SIDES.index(get_strip_side(caption, shape)[0])]


def _count_caption_rows(pixels: np.ndarray) -> int:
    """Return the number of rows at the bottom of `pixels` that form a caption."""
    depth = int(len(pixels) * MAX_CAPTION_FRACTION)
    sampled = pixels[len(pixels) - depth :, :: pixels.shape[1] // SAMPLED_COLUMN_COUNT + 1]
    if (
        depth <= MIN_ROW_COUNT
        or _compute_row_uniformity(sampled[-MIN_ROW_COUNT:])[1].max() < MIN_TEXT_ROW_FRACTION
    ):
        return 0
    levels, fractions = _compute_row_uniformity(sampled)
    is_blank = fractions >= MIN_BLANK_ROW_FRACTION
    for first in (np.flatnonzero(is_blank[1 : 1 - MIN_ROW_COUNT] & ~is_blank[:-MIN_ROW_COUNT]) + 1).tolist():
        top, level = first, levels[first]
        while (
            top > max(1, first - RINGING_ROW_COUNT)
            and _compute_level_fraction(sampled[top - 1], level, RINGING_TOLERANCE) >= MIN_BLANK_ROW_FRACTION
        ):
            top -= 1
        if _compute_level_fraction(
            sampled[top - 1], level
        ) <= MAX_SPECIMEN_ROW_FRACTION and _is_uniform_strip(sampled[first:], is_blank[first:]):
            return depth - top
    return 0


def _compute_level_fraction(
    rows: np.ndarray, level: np.ndarray | np.integer, tolerance: int = LEVEL_TOLERANCE
) -> np.ndarray:
    return (np.abs(rows.astype(np.int16) - level) <= tolerance).mean(axis=-1)


def _compute_row_uniformity(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's median gray level, and the fraction of the row that has it."""
    levels = np.sort(rows, axis=1, kind="stable")[:, rows.shape[1] // 2]
    return levels, _compute_level_fraction(rows, levels[:, np.newaxis])


def _is_uniform_strip(strip: np.ndarray, is_blank: np.ndarray) -> bool:
    fractions = _compute_level_fraction(strip, np.bincount(strip.ravel()).argmax())
    return bool(fractions.mean() >= 0.5 and (is_blank | (fractions >= MIN_TEXT_ROW_FRACTION)).mean() >= 0.85)
