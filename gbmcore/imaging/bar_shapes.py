"""The shapes in a binary image that may be a scale bar: rectangles, and rows of ruler ticks."""

from collections.abc import Iterator

import cv2
import numpy as np

from gbmcore.imaging.grid import Box

MIN_RUN_PX = 13  # odd, so that an erosion shortens both ends equally
MIN_ASPECT_RATIO = 4
MAX_OUTER_FRACTION = 0.5  # of foreground, in the row above or below a rectangle
MIN_FULL_FRACTION = 0.9  # of foreground, in a row of a rectangle
MIN_FRAME_HEIGHT_PX = 6
MAX_EDGE_COUNT = 200  # the longest are examined, which bounds the time on a patterned image
RULER_TICK_COUNT = 11  # Hitachi's rulers have ten divisions and no line; any other count may have lost a tick


def find_rectangles(foreground: np.ndarray, min_length_px: int) -> Iterator[Box]:
    """Yield the solid, hollow and segmented rectangles in `foreground`, except for frames around text."""
    padded = cv2.copyMakeBorder(foreground.view(np.uint8), 1, 1, 0, 0, cv2.BORDER_CONSTANT, value=0)
    runs = _find_runs(padded, min_length_px)
    rows, lefts, rights = runs.T
    sums = cv2.integral(padded)
    tops, bottoms = (
        runs[
            sums[row + 1, rights] - sums[row + 1, lefts] - sums[row, rights] + sums[row, lefts]
            <= MAX_OUTER_FRACTION * (rights - lefts)
        ]
        for row in (rows - 1, rows + 1)
    )
    longest = np.sort(np.argsort(tops[:, 1] - tops[:, 2], kind="stable")[:MAX_EDGE_COUNT])
    for top, left, right in tops[longest].tolist():
        start, stop = np.searchsorted(bottoms[:, 0], (top, top + (right - left) // MIN_ASPECT_RATIO))
        nearby = bottoms[start:stop]
        is_aligned = np.abs(nearby[:, 1:] - (left, right)).sum(axis=1) <= 2 + 0.1 * (right - left)
        for bottom, other_left, other_right in nearby[is_aligned][::-1].tolist():
            box = Box(top - 1, max(left, other_left), bottom, min(right, other_right))
            if _is_rectangle(foreground[box.slices]):
                if not _is_frame_side(foreground, box):
                    yield box
                break


def find_rulers(foreground: np.ndarray) -> Iterator[tuple[Box, float]]:
    """Yield each row of RULER_TICK_COUNT equally spaced ticks, and the distance between its end ticks."""
    _, _, stats, centroids = cv2.connectedComponentsWithStats(foreground.view(np.uint8))
    lefts, tops, widths, heights, areas = stats.T
    is_tick = (heights >= np.maximum(3, widths)) & (areas >= 0.75 * widths * heights)
    for ends in (tops + heights, tops):
        ordered = np.flatnonzero(is_tick)[np.lexsort((lefts[is_tick], ends[is_tick]))]
        for indices in np.split(ordered, np.flatnonzero(np.diff(ends[ordered])) + 1):
            if len(indices) < RULER_TICK_COUNT:
                continue
            columns = centroids[indices, 0]
            is_even = np.abs(np.diff(columns, n=2)) <= 1.5  # at each tick but the first and the last
            for start, stop in np.flatnonzero(np.diff(is_even, prepend=False, append=False)).reshape(-1, 2):
                ticks, length_px = indices[start : stop + 2], float(columns[stop + 1] - columns[start])
                # Letters and digits are closer together than ticks.
                if len(ticks) == RULER_TICK_COUNT and length_px > 2 * widths[ticks].sum():
                    top, bottom = int(tops[ticks].min()), int((tops[ticks] + heights[ticks]).max())
                    left, right = int(lefts[ticks[0]]), int(lefts[ticks[-1]] + widths[ticks[-1]])
                    yield Box(top, left, bottom, right), length_px


def measure_ticks(foreground: np.ndarray, box: Box) -> tuple[int, int]:
    """Return how many rows the foreground extends above and below `box` at both of its ends."""
    is_set = foreground[:, box.left : box.left + 2].any(axis=1)
    is_set &= foreground[:, box.right - 2 : box.right].any(axis=1)
    return count_leading(is_set[: box.top][::-1]), count_leading(is_set[box.bottom :])


def count_leading(is_set: np.ndarray) -> int:
    """Return the number of True values at the start of `is_set`."""
    return int(np.append(is_set, False).argmin())


def _find_runs(binary: np.ndarray, min_length_px: int) -> np.ndarray:
    """Return (row, left, right) of each horizontal run of at least `min_length_px`, in row-major order."""
    kernel = np.ones((1, MIN_RUN_PX), np.uint8)
    eroded = cv2.erode(binary, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0).ravel()
    rows, columns = np.divmod(np.flatnonzero(eroded[1:] != eroded[:-1]) + 1, binary.shape[1])
    runs = np.column_stack([rows[::2], columns[::2] - MIN_RUN_PX // 2, columns[1::2] + MIN_RUN_PX // 2])
    return runs[runs[:, 2] - runs[:, 1] >= min_length_px]


def _is_rectangle(region: np.ndarray) -> bool:
    """Return whether `region` is solid, or has closed ends and the same pattern in each of its inner rows."""
    inner = region[region.mean(axis=1) < MIN_FULL_FRACTION]
    if not len(inner):
        return True
    is_closed = inner[:, :2].any(axis=1).all() and inner[:, -2:].any(axis=1).all()
    return bool(is_closed and (inner != inner[len(inner) // 2]).mean() < 0.02)


def _is_frame_side(foreground: np.ndarray, box: Box) -> bool:
    """Return whether both ends of `box` are joined to another line, as in a label's border or a table."""
    above_px, below_px = measure_ticks(foreground, box)
    sides = (
        foreground[box.top - above_px : box.top, box.slices[1]][::-1],
        foreground[box.bottom : box.bottom + below_px, box.slices[1]],
    )
    return any((side[MIN_FRAME_HEIGHT_PX:].mean(axis=1) >= MIN_FULL_FRACTION).any() for side in sides)
