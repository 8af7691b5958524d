"""Reading an image's scale from its burned-in scale bar and label, or finding that they are unclear."""

import re
from dataclasses import dataclass

import numpy as np

from gbmcore.errors import UncalibratedError
from gbmcore.imaging.bar_label import Label, compute_distance, find_labels
from gbmcore.imaging.calibration import SCALE_TOLERANCE, PixelSize, resolve_scale
from gbmcore.imaging.grid import Box
from gbmcore.imaging.micrograph import Micrograph
from gbmcore.imaging.ocr import load_networks
from gbmcore.imaging.scalebar import Bar, find_bars

MIN_READABLE_LENGTH_PX = 1 / SCALE_TOLERANCE  # in a shorter bar, one pixel exceeds the tolerance
MAX_BAR_COUNT = 3  # whose labels are read
# In text heights: how much nearer a label must be than another label, and a bar than a frame or a rule.
MIN_LABEL_MARGIN, MIN_BAR_MARGIN = 0.5, 1.0
NM_PER_UNIT = {"nm": 1, "µm": 1000}


@dataclass(frozen=True)
class BarReading:
    """A scale bar. `pixel_size` is None if the bar or its `label` is unclear, and the user must be asked."""

    bar: Box
    length_px: float
    label: str | None
    pixel_size: PixelSize | None
    crop_box: Box  # the bar with its label, to show to the user


def load_recognizer() -> None:
    """Load the OCR networks ahead of `read_scale_bar`, which otherwise does so when it first finds a bar."""
    load_networks()


def read_scale_bar(pixels: np.ndarray, caption: Box | None = None) -> BarReading | None:
    """Return the scale bar of `pixels` and the scale that its label gives, or None if there is no bar."""
    bars = find_bars(pixels, caption)
    pairs = sorted(
        (
            (compute_distance(label.box, bar.box), bar, label)
            for index, bar in enumerate(bars[:MAX_BAR_COUNT])
            if index == 0 or (bar.is_clear and bar.length_px >= MIN_READABLE_LENGTH_PX)
            for label in find_labels(pixels, bar)
            if not bar.gap
            or bar.gap[0] <= (label.box.left + label.box.right) / 2 - bar.box.left <= bar.gap[1]
        ),
        key=lambda pair: (not pair[2].confidence, pair[0]),
    )
    if not pairs:
        return _create_reading(pixels, bars[0], None, None) if bars else None
    (distance, bar, label), *others = pairs
    pixel_size = _compute_pixel_size(bar, label)
    for other_distance, other_bar, other_label in others:
        is_same_text = other_label.box.overlaps(label.box)
        if other_bar == bar and is_same_text:
            continue
        # A second bar with a label of its own, as in an inset, contradicts the first at any distance.
        is_separate = other_bar != bar and not is_same_text
        is_rival = is_separate or other_distance < distance + (
            MIN_BAR_MARGIN if is_same_text else MIN_LABEL_MARGIN
        )
        other_size = _compute_pixel_size(other_bar, other_label)
        if is_rival and not (pixel_size and other_size and pixel_size.is_close_to(other_size)):
            return _create_reading(pixels, bar, None, None)
    return _create_reading(pixels, bar, label if label.confidence else None, pixel_size)


def resolve_scale_with_bar(
    micrograph: Micrograph, reading: BarReading | None, given: PixelSize | None = None
) -> PixelSize:
    """As `resolve_scale`, where a clear `reading` supplies a missing scale and must agree with any other.

    Also raise UncalibratedError with `scale_bar_conflict`, `scale_bar_unclear` or `scale_bar_missing`.
    """
    stated, doubt = micrograph.pixel_size, micrograph.scale_doubt
    from_bar = reading.pixel_size if reading else None
    if not (reading and from_bar):
        if stated or given:
            return resolve_scale(stated, doubt, given=given)
        cause = "its scale bar cannot be read with certainty" if reading else "no scale bar was found"
        raise UncalibratedError(
            f"The file states no scale, and {cause}. Give nm per pixel.",
            code="scale_bar_unclear" if reading else "scale_bar_missing",
        )
    for other, source in ((stated, "the file states {}"), (given, "{} was given")):
        if other and not other.is_close_to(from_bar):
            raise UncalibratedError(
                f"The {reading.label} scale bar gives {from_bar}, but {source.format(other)}. "
                "Give the right scale and override the others.",
                code="scale_bar_conflict",
            )
    return resolve_scale(stated, doubt, given=given or from_bar)


def _compute_pixel_size(bar: Bar, label: Label) -> PixelSize | None:
    if not (bar.is_clear and label.confidence and bar.length_px >= MIN_READABLE_LENGTH_PX):
        return None
    pixel_size = PixelSize(float(label.number) * NM_PER_UNIT[label.unit] / bar.length_px)
    if not re.fullmatch(r"[1-9]\d*\.\d{3}", label.number):
        return pixel_size
    # The separator may group thousands. At most one of two scales 1,000 times apart is plausible.
    return next(
        (size for size in (pixel_size, PixelSize(1000 * pixel_size.nm_per_px)) if not size.doubt), None
    )


def _create_reading(
    pixels: np.ndarray, bar: Bar, label: Label | None, pixel_size: PixelSize | None
) -> BarReading:
    if label:
        crop_box = bar.box.unite(label.box).expand(
            label.box.height_px // 2, label.box.height_px, pixels.shape
        )
    else:
        margin_px = max(bar.box.width_px // 4, 45)
        crop_box = bar.box.expand(margin_px, 2 * margin_px, pixels.shape)
    return BarReading(bar.box, bar.length_px, str(label) if label else None, pixel_size, crop_box)
