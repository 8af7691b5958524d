"""Detecting burned-in scale bars and measuring their length. `bar_reading` reads their labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import cv2
import numpy as np

from gbmcore.imaging.bar_shapes import (
    MIN_FULL_FRACTION,
    MIN_RUN_PX,
    count_leading,
    find_rectangles,
    find_rulers,
    measure_ticks,
)
from gbmcore.imaging.caption import get_specimen_box
from gbmcore.imaging.grid import Box

INK_TOLERANCES = (4, 20, 48, 100)  # gray levels from pure black or white: lossless, JPEG, resampled
MIN_CAPTION_CONTRAST = 60  # gray levels from the caption's background
MIN_SIDE_CONTRAST, MIN_END_CONTRAST = 25, 12  # gray levels between a bar and what lies beside and beyond it
MAX_INK_NOISE = 20  # gray levels along a bar
MAX_COLORED_LEVEL_COUNT = 3
MIN_LENGTH_PX = 25  # outside a caption
MAX_LENGTH_FRACTION = 0.8
MARGIN_FRACTION = 0.25  # of the height: bars are searched for only at the top and the bottom
MAX_TICK_CORRECTION = 0.01  # of the length
MIN_FILLING_FRACTION = 0.7  # of its outline's length that a bar fills; segments fill less
MIN_OUTLINE_CONTRAST = 100  # gray levels
MAX_PART_COUNT = 8
MAX_CANDIDATE_COUNT = 300  # they are compared in pairs


@dataclass(frozen=True)
class Bar:
    """A possible scale bar. Unless `is_clear`, an end is hidden or ambiguous and `length_px` is a guess."""

    box: Box
    ink_level: float
    length_px: float
    is_clear: bool
    tick_heights_px: tuple[int, int] = (0, 0)  # above and below `box`
    gap: tuple[int, int] | None = None  # the columns of `box` between its two parts, where its label must lie


def find_scale_bar(pixels: np.ndarray, caption: Box | None = None) -> Box | None:
    """Return the most likely horizontal scale bar in `pixels`, whose length is `width_px`, or None."""
    return next((bar.box for bar in find_bars(pixels, caption)), None)


def find_bars(pixels: np.ndarray, caption: Box | None = None) -> list[Bar]:
    """Return every possible scale bar, the most likely first: clear, in the caption, and long."""
    width_px = pixels.shape[1]

    def is_in_caption(bar: Bar) -> bool:
        return caption is not None and bar.box.overlaps(caption)

    background = float(np.median(pixels[caption.slices])) if caption else None
    bars = [
        replace(bar, box=bar.box.translate(region.top, region.left))
        for region in _list_search_regions(pixels.shape, caption)
        for bar in _find_region_bars(
            pixels[region.slices], background if caption and caption.overlaps(region) else None, width_px
        )
    ]
    bars = [
        bar
        for bar in bars
        if bar.box.width_px <= MAX_LENGTH_FRACTION * width_px
        and (
            abs(bar.ink_level - (background or 0)) > MIN_SIDE_CONTRAST
            if is_in_caption(bar)
            else bar.box.width_px >= max(MIN_LENGTH_PX, width_px // 40)
        )
    ]
    longest = set(sorted(bars, key=lambda bar: -bar.length_px)[:MAX_CANDIDATE_COUNT])
    return sorted(
        _drop_superseded_bars(pixels, [bar for bar in bars if bar in longest]),
        key=lambda bar: (not bar.is_clear, not is_in_caption(bar), -bar.length_px),
    )


def _list_search_regions(shape: tuple[int, ...], caption: Box | None) -> list[Box]:
    specimen = get_specimen_box(shape, caption)
    margin_px = max(1, int(specimen.height_px * MARGIN_FRACTION))
    regions = [Box(specimen.bottom - margin_px, 0, *shape), Box(0, 0, specimen.top + margin_px, shape[1])]
    return [*regions, caption] if caption and caption.height_px == shape[0] else regions


def _find_region_bars(band: np.ndarray, background: float | None, image_width_px: int) -> Iterator[Bar]:
    """Yield the bars of each threshold of `band`. `background` is that of a caption in it."""
    for is_tight, foreground in _threshold_region(band, background):
        rectangles = find_rectangles(foreground, max(MIN_RUN_PX, image_width_px // 100))
        bars = [bar for box in rectangles if (bar := _measure_rectangle(band, foreground, box))]
        yield from bars
        yield from _join_split_bars(band, foreground, bars)
        for box, length_px in find_rulers(foreground) if is_tight else ():
            yield Bar(box, float(band[box.slices][foreground[box.slices]].mean()), length_px, is_clear=True)


def _threshold_region(band: np.ndarray, background: float | None) -> Iterator[tuple[bool, np.ndarray]]:
    """Yield a binary image of `band` for each possible ink, and whether it excludes most of the tissue."""
    for tolerance in INK_TOLERANCES:
        yield tolerance < INK_TOLERANCES[-1], band <= tolerance
        yield tolerance < INK_TOLERANCES[-1], band >= 255 - tolerance
    if background is not None:
        yield False, band < background - MIN_CAPTION_CONTRAST
        yield False, band > background + MIN_CAPTION_CONTRAST
    # A coloured bar is a mid-gray that, unlike tissue, is constant along a row.
    is_flat = cv2.morphologyEx(band, cv2.MORPH_GRADIENT, np.ones((1, MIN_LENGTH_PX), np.uint8)) == 0
    counts = np.bincount(band[is_flat], minlength=256)
    counts[: INK_TOLERANCES[0] + 1] = counts[255 - INK_TOLERANCES[0] :] = 0
    for level in np.argsort(-counts)[:MAX_COLORED_LEVEL_COUNT].tolist():
        if counts[level] >= MIN_LENGTH_PX:
            yield False, cv2.inRange(band, level - 2, level + 2) > 0


def _measure_rectangle(pixels: np.ndarray, foreground: np.ndarray, box: Box) -> Bar | None:
    """Return `box` as a Bar, or None if it is too uneven or too faint to be drawn over the image."""
    margin_px = max(3, box.width_px // 100)
    columns = np.arange(box.left - margin_px, box.right + margin_px).clip(0, pixels.shape[1] - 1)
    full_rows = box.top + np.flatnonzero(foreground[box.slices].mean(axis=1) >= MIN_FULL_FRACTION)
    profile = pixels[np.ix_(full_rows, columns)].mean(axis=0)
    ink_level = float(np.median(profile[margin_px:-margin_px]))
    noise = float(np.percentile(np.abs(profile - ink_level)[2 * margin_px : -2 * margin_px], 95))
    outer_rows = np.clip([[box.top - 1, box.top - 2], [box.bottom, box.bottom + 1]], 0, len(pixels) - 1)
    outer_differences = pixels[outer_rows][..., columns] - np.float32(ink_level)  # side, row, column
    side_contrasts = np.abs(outer_differences).max(axis=1)
    if noise > MAX_INK_NOISE or np.median(side_contrasts, axis=1).min() < max(MIN_SIDE_CONTRAST, 4 * noise):
        return None
    # A blurred line is darker at its ticks or corners, which are no step towards the background.
    polarity = float(np.sign(outer_differences[:, 1]).mean())
    distances = np.abs(profile - ink_level)
    if abs(polarity) > MIN_FULL_FRACTION:
        distances = (np.sign(polarity) * (profile - ink_level)).clip(0)
    offsets_px = [
        _locate_end(distances[::step], side_contrasts[:, ::step], margin_px, noise) for step in (1, -1)
    ]
    length_px = box.width_px + sum(offset_px or 0 for offset_px in offsets_px)
    # Tissue of the ink's level on both sides of an end hides it. Ticks look the same, but come in pairs.
    is_ink = foreground[outer_rows[:, 1], box.slices[1]]
    is_hidden = is_ink.all(axis=0)
    hidden_px = [_measure_end_run(end, margin_px + 2 * box.height_px) for end in (is_hidden, is_hidden[::-1])]
    is_clear = None not in offsets_px and abs(hidden_px[0] - hidden_px[1]) <= max(2, 0.01 * length_px)
    # Microscope software ends a bar at either the outer edges or the centres of its ticks.
    tick_px = min(count_leading(end.any(axis=0)) for end in (is_ink, is_ink[:, ::-1]))
    length_px -= min(tick_px / 2, MAX_TICK_CORRECTION * length_px)
    left_px, right_px = (round(offset_px or 0) for offset_px in offsets_px)
    refined = replace(box, left=max(0, box.left - left_px), right=box.right + right_px)
    return Bar(refined, ink_level, length_px, is_clear, measure_ticks(foreground, box))


def _locate_end(
    distances: np.ndarray, side_contrasts: np.ndarray, margin_px: int, noise: float
) -> float | None:
    """Return how far a bar extends beyond its thresholded end, or None if that end is not a sharp step.

    `distances` are gray levels from the ink, from `margin_px` outside the end inwards, and
    `side_contrasts` are those above and below the bar.
    """
    peak_index = int(np.flatnonzero(distances[:margin_px] >= 0.8 * distances[:margin_px].max())[-1])
    contrast, inner_index = distances[peak_index], 2 * margin_px
    # JPEG ringing inside a bar is a step too, but a far smaller one than that to the background.
    min_contrast = max(MIN_END_CONTRAST, 2.5 * noise, 0.6 * side_contrasts[:, :margin_px].mean(axis=1).min())
    if contrast < min_contrast or distances[inner_index] > 0.15 * contrast + noise:
        return None
    return float((1 - distances[peak_index:inner_index] / contrast).clip(0, 1).sum()) - margin_px


def _measure_end_run(is_set: np.ndarray, max_start_px: int) -> int:
    """Return where the first run of `is_set` ends, or 0 if none starts within `max_start_px`."""
    start = count_leading(~is_set)
    return start + count_leading(is_set[start:]) if start <= min(max_start_px, len(is_set) // 4) else 0


def _join_split_bars(pixels: np.ndarray, foreground: np.ndarray, parts: list[Bar]) -> Iterator[Bar]:
    """Yield each pair of collinear `parts` as one bar, which a label may split."""
    longest = sorted(parts, key=lambda part: -part.box.width_px)[:MAX_PART_COUNT]
    for first, second in combinations(sorted(longest, key=lambda part: part.box.left), 2):
        shorter_px, longer_px = sorted((first.box.width_px, second.box.width_px))
        gap = replace(first.box, left=first.box.right - 2, right=second.box.left + 2)
        is_similar = longer_px <= 3 * shorter_px and gap.width_px < 6 * longer_px
        # The strokes of letters are collinear too, but turn a corner beside the gap.
        inner_ends = gap.expand(3, 0, pixels.shape)
        is_straight = not foreground[[inner_ends.top, inner_ends.bottom - 1]][
            :, [gap.left, gap.right - 1]
        ].any()
        if is_similar and is_straight and _are_collinear(first.box, second.box):
            filled_pixels, filled_foreground = pixels.copy(), foreground.copy()
            filled_pixels[gap.slices], filled_foreground[gap.slices] = first.ink_level, True
            box = replace(first.box, right=second.box.right)
            if bar := _measure_rectangle(filled_pixels, filled_foreground, box):
                yield replace(bar, gap=(first.box.width_px, second.box.left - box.left))


def _drop_superseded_bars(pixels: np.ndarray, bars: list[Bar]) -> list[Bar]:
    """Keep one of the bars that different thresholds, or an outline and its filling, give for one shape."""
    kept: list[Bar] = []
    for bar in bars:
        touched = [other for other in kept if bar.box.expand(1, 0, pixels.shape).overlaps(other.box)]
        if all(_supersedes(pixels, bar, other) for other in touched):
            kept = [*(other for other in kept if other not in touched), bar]
    # A bar that continues in another ink is one segment of a longer one.
    return [
        replace(bar, is_clear=False)
        if any(
            other is not bar
            and _are_collinear(bar.box, other.box)
            and bar.box.expand(0, 3, pixels.shape).overlaps(other.box)
            for other in kept
        )
        else bar
        for bar in kept
    ]


def _supersedes(pixels: np.ndarray, bar: Bar, earlier: Bar) -> bool:
    """Return whether `bar` describes a shape better than `earlier`, which a tighter threshold may give."""
    is_longer = bar.box.width_px > earlier.box.width_px
    shorter_px, longer_px = sorted((bar.box.width_px, earlier.box.width_px))
    has_same_ink = abs(bar.ink_level - earlier.ink_level) < MIN_OUTLINE_CONTRAST
    if shorter_px < (0.95 if has_same_ink and (bar.gap or earlier.gap) else MIN_FILLING_FRACTION) * longer_px:
        return is_longer
    if has_same_ink:
        if bool(bar.gap) != bool(earlier.gap):  # a gap that one threshold closes holds no label
            return not bar.gap
        return bar.is_clear and not earlier.is_clear
    # The thinner of two adjacent shapes is a side of the other's outline, unless that other is background.
    is_nested = (bar.box.top - earlier.box.top) * (bar.box.bottom - earlier.box.bottom) < 0
    thinner, thicker = sorted((bar, earlier), key=lambda each: each.box.height_px)
    outline, filling = (thicker, thinner) if is_nested else (thinner, thicker)
    row = outline.box.top - 3 if outline.box.top < filling.box.top else outline.box.bottom + 2
    background = np.median(pixels[np.clip(row, 0, len(pixels) - 1), outline.box.slices[1]])
    return bar is (outline if abs(filling.ink_level - background) <= 2 * INK_TOLERANCES[0] else filling)


def _are_collinear(first: Box, second: Box) -> bool:
    return abs(first.top - second.top) <= 1 and abs(first.bottom - second.bottom) <= 1
