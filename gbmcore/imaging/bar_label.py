"""Finding and parsing the length that is printed beside a scale bar."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from gbmcore.imaging.grid import Box
from gbmcore.imaging.ocr import ALPHABET, TextLine, detect_text, recognize_line
from gbmcore.imaging.scalebar import Bar

# In the recognizer's alphabet, where u is µ and a comma is a point.
_LENGTH = re.compile(
    r"(?:(?<![\w.?])|(?<=kv))(?P<number>[1-9]\d*(?:\.\d+)?|0\.\d+) *"
    r"(?P<unit>nm|µ ?m|microns?|micromet(?:er|re)s?|nanomet(?:er|re)s?)(?![a-z]| */| *per)"
)
# A length is another quantity after a field's name, and has lost a part after a lone digit or point.
_REJECTED_PREFIX = re.compile(
    r"(?:(?<!bar)(?<!bar )(?<!scale)(?<!scale )[=:]|\b(?:wd|hfw|fov|field|width|size|defocµs|cal)"
    r"|(?<![\w.])\d{1,2}|\.) *$"
)
MAX_SIGNIFICANT_DIGITS = 3
SEARCH_MARGIN_PX = 96  # the height above and below the bar that the detector sees, after scaling
MAX_LINE_COUNT = 4  # read for one bar, nearest first
MAX_LINE_ASPECT_RATIO = 50  # a flatter box is a rule, and slow to read
MAX_DISTANCE = 1.6  # from the bar, in heights of the text's box
MIN_CONFIDENCE, MIN_DISSENT_CONFIDENCE, CERTAIN_CONFIDENCE = 0.7, 0.5, 0.9
# Each view of a line: the `ink_range` of `_isolate_ink`, and the padding of both ends in line heights.
_VIEWS = ((None, 0.2), (80, 0.7), (30, 0.2), (None, 0.7), (50, 0.4), (12, 0.5))
_DETECTOR_VIEWS = (None, 60, 25, 10)  # tried until one shows a label
_NUMERIC_CLASSES = [ALPHABET.index(character) for character in "0123456789."]


@dataclass(frozen=True)
class Label:
    """A printed length. `number` has a decimal point, whichever separator was printed."""

    number: str
    unit: str  # nm or µm
    box: Box
    confidence: float

    def __str__(self) -> str:
        return f"{self.number} {self.unit}"


def find_labels(pixels: np.ndarray, bar: Bar) -> list[Label]:
    """Return the lengths that are printed next to `bar`. One that cannot be read has a confidence of 0."""
    margin_px = max(48, pixels.shape[1] // 18, min(bar.box.width_px // 4, pixels.shape[1] // 10))
    margin_px = max(margin_px, 4 * bar.box.height_px)
    region = bar.box.expand(margin_px, 3 * margin_px, pixels.shape)
    bar_box = bar.box.translate(-region.top, -region.left)
    crop = _erase_bar(pixels[region.slices], bar, bar_box)
    labels: list[Label] = []
    for ink_range in _DETECTOR_VIEWS:
        boxes = detect_text(_isolate_ink(crop, bar.ink_level, ink_range), scale=SEARCH_MARGIN_PX / margin_px)
        lines = sorted(_merge_lines(boxes), key=lambda line: compute_distance(line, bar_box))
        labels += [
            replace(label, box=label.box.translate(region.top, region.left))
            for line in lines[:MAX_LINE_COUNT]
            if compute_distance(line, bar_box) <= MAX_DISTANCE
            and line.width_px <= MAX_LINE_ASPECT_RATIO * line.height_px
            for label in _read_line(crop, line, bar.ink_level)
            if compute_distance(label.box, bar_box) <= MAX_DISTANCE
        ]
        if any(label.confidence for label in labels):
            break
    return labels


def compute_distance(text: Box, bar: Box) -> float:
    """Return the gap between the boxes in heights of `text`. A diagonal gap counts double."""
    row_gap = max(0, text.top - bar.bottom, bar.top - text.bottom)
    column_gap = max(0, text.left - bar.right, bar.left - text.right)
    return (row_gap + column_gap / 2) * (2 if row_gap and column_gap else 1) / max(1, text.height_px)


def parse_lengths(text: str) -> Iterator[re.Match[str]]:
    """Yield each number and unit in the recognizer's `text` that may be the label of a scale bar."""
    for match in _LENGTH.finditer(text):
        digits = match["number"].replace(".", "").strip("0")
        if 0 < len(digits) <= MAX_SIGNIFICANT_DIGITS and not _REJECTED_PREFIX.search(text[: match.start()]):
            yield match


def _erase_bar(crop: np.ndarray, bar: Bar, box: Box) -> np.ndarray:
    """Return `crop` without the bar at `box`, whose ends would be read as a 1 or a minus sign."""
    mask = np.zeros(crop.shape, np.uint8)
    mask[box.slices] = 1
    if bar.gap:
        mask[:, box.left + bar.gap[0] : box.left + bar.gap[1]] = 0
    rows = slice(box.top - bar.tick_heights_px[0], box.bottom + bar.tick_heights_px[1])
    tick_px = max(2, box.height_px)
    mask[rows, box.left : box.left + tick_px] = mask[rows, box.right - tick_px : box.right] = 1
    return cv2.inpaint(crop, cv2.dilate(mask, np.ones((3, 3), np.uint8)), 2, cv2.INPAINT_NS)


def _isolate_ink(pixels: np.ndarray, ink_level: float, ink_range: int | None) -> np.ndarray:
    """Return `pixels` with dark ink, and white wherever they are over `ink_range` from `ink_level`."""
    if ink_range is None:
        return 255 - pixels if ink_level > 127 else pixels
    return cv2.LUT(
        pixels, (np.abs(np.arange(256) - ink_level) * 255 / ink_range).clip(0, 255).astype(np.uint8)
    )


def _merge_lines(boxes: list[Box]) -> list[Box]:
    """Merge neighbouring boxes of one line, such as a number and a unit that a wide space separates."""
    lines: list[Box] = []
    for box in sorted(boxes, key=lambda box: box.left):
        for index, line in enumerate(lines):
            shared_rows = min(line.bottom, box.bottom) - max(line.top, box.top)
            heights_px = line.height_px, box.height_px
            if shared_rows > 0.6 * min(heights_px) and box.left - line.right < 0.7 * max(heights_px):
                lines[index] = line.unite(box)
                break
        else:
            lines.append(box)
    return lines


def _read_line(crop: np.ndarray, line: Box, ink_level: float) -> list[Label]:
    """Return the lengths in `line`. One has a confidence only if two views agree on it and none dissents."""
    readings: list[Label] = []
    for view_count, (ink_range, padding) in enumerate(_VIEWS, 1):
        box = line.expand(line.height_px // 12, round(padding * line.height_px), crop.shape)
        text = recognize_line(_isolate_ink(crop[box.slices], ink_level, ink_range))
        readings += [_create_label(text, match, box, line) for match in parse_lengths(text.text)]
        is_certain = len({str(each) for each in readings}) == 1 and len(readings) == view_count
        if view_count == 2 and is_certain and min(each.confidence for each in readings) >= CERTAIN_CONFIDENCE:
            break
        is_other_text = (
            len(text.text) > 3 and text.probabilities[text.frames].max(axis=1).min() > MIN_CONFIDENCE
        )
        if not readings and (is_other_text or view_count == 3):
            break
    labels = []
    while readings:
        best = max(readings, key=lambda each: each.confidence)
        rivals = [
            each for each in readings if each.box.left < best.box.right and best.box.left < each.box.right
        ]
        votes = Counter(str(each) for each in rivals if each.confidence >= MIN_CONFIDENCE)
        has_dissent = any(
            str(each) != str(best) and each.confidence >= MIN_DISSENT_CONFIDENCE for each in rivals
        )
        labels.append(best if votes[str(best)] >= 2 and not has_dissent else replace(best, confidence=0))
        readings = [each for each in readings if each not in rivals]
    return labels


def _create_label(text: TextLine, match: re.Match[str], view: Box, line: Box) -> Label:
    """Return `match` with the confidence of its least probable character, or less if a digit may be lost."""
    frames = text.frames[match.start() : match.end()]
    classes = [ALPHABET.index(character) for character in match[0]]
    is_visible = np.array([character != " " for character in match[0]])
    confidence = text.probabilities[frames, classes][is_visible].min()
    # A digit or point that greedy decoding dropped would change the value tenfold.
    unexplained = text.probabilities.copy()
    for frame, class_index in zip(text.frames, map(ALPHABET.index, text.text), strict=True):
        unexplained[max(0, frame - 1) : frame + 2, class_index] = 0
    number_frames = slice(max(0, frames[0] - 3), text.frames[match.start("unit")])
    confidence = min(confidence, 1 - 4 * unexplained[number_frames, _NUMERIC_CLASSES].max())
    frame_width_px = view.width_px / len(text.probabilities)
    left, right = (
        view.left + frame_width_px * (frames[[0, -1]] + 0.5) + np.array([-0.3, 0.4]) * line.height_px
    )
    unit = "nm" if match["unit"].startswith("n") else "µm"
    return Label(
        match["number"], unit, Box(line.top, round(left), line.bottom, round(right)), float(confidence)
    )
