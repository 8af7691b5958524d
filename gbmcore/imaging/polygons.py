"""Conversion between masks and polygons. Vertices are (x, y) in pixels, from the image's top left corner."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gbmcore.errors import InvalidFileError

if TYPE_CHECKING:
    import shapely

MAX_OVERHANG_FRACTION = 0.05  # of a side; a polygon further outside belongs to another image
MAX_CROSSING_COUNT = 10_000_000  # of polygon edges with pixel rows; a membrane has thousands

type Rings = Sequence[np.ndarray]


def trace_polygons(mask: np.ndarray) -> list[shapely.Polygon]:
    """Return one polygon for each component of `mask`, along the pixel edges."""
    import shapely

    rows, columns = np.nonzero(np.diff(mask != 0, axis=1, prepend=False, append=False))
    runs = shapely.box(columns[::2], rows[::2], columns[1::2], rows[::2] + 1)
    return [component.simplify(0) for component in shapely.get_parts(shapely.union_all(runs))]


def rasterize_polygons(polygons: Sequence[Rings], shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask of the pixels whose centres lie in any of `polygons`."""
    mask = np.zeros(shape[:2], bool)
    _validate_rings([ring for rings in polygons for ring in rings], mask.shape)
    for rings in polygons:
        _fill_polygon(mask, rings)
    return mask


def _validate_rings(rings: Rings, shape: tuple[int, ...]) -> None:
    size = np.array(shape[::-1])
    if not all((np.abs(ring - size / 2) <= size * (0.5 + MAX_OVERHANG_FRACTION)).all() for ring in rings):
        raise InvalidFileError(
            f"Its outlines lie outside this {shape[1]} × {shape[0]} px micrograph.",
            code="polygons_outside_image",
        )
    if sum(np.abs(np.diff(ring[:, 1])).sum() for ring in rings) > MAX_CROSSING_COUNT:
        raise InvalidFileError(
            "Its outlines are too intricate to be a membrane's.", code="polygons_too_complex"
        )


def _fill_polygon(mask: np.ndarray, rings: Rings) -> None:
    """Fill `rings` in `mask` by the even-odd rule.

    `cv2.fillPoly` adds a pixel along every edge, and `shapely.contains_xy` is over ten times slower.
    """
    x0, y0 = np.concatenate(rings).T
    x1, y1 = np.concatenate([np.roll(ring, -1, axis=0) for ring in rings]).T
    first, last = np.sort(np.ceil(np.array([y0, y1]) - 0.5).clip(0, mask.shape[0]).astype(int), axis=0)
    counts = last - first
    edge = np.repeat(np.arange(len(counts)), counts)
    if edge.size == 0:
        return
    rows = first[edge] + np.arange(edge.size) - (np.cumsum(counts) - counts)[edge]
    crossings = x0[edge] + (rows + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    columns = np.ceil(crossings - 0.5).clip(0, mask.shape[1]).astype(int)
    top, left = rows.min(), columns.min()
    toggles = np.zeros((rows.max() - top + 1, columns.max() - left + 1), bool)
    np.logical_xor.at(toggles, (rows - top, columns - left), True)
    inside = np.logical_xor.accumulate(toggles, axis=1)[:, :-1]
    mask[top : top + inside.shape[0], left : left + inside.shape[1]] |= inside
