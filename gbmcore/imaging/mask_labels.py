"""Conversion of the stored values of a mask image to a boolean mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.band_width import estimate_local_widths_px
from gbmcore.imaging.mask_classes import select_classes

MAX_CLASS_COUNT = 16  # more distinct values than this are instance labels or shades of a soft edge
MIN_CLASS_AREA_PX = 16  # a value with fewer pixels is a stray touch of a brush
MIN_INTENSITY = 64  # a smaller maximum is a label number, not a brightness
MAX_MIDTONE_FRACTION = 0.2  # soft edges are a few per cent of a mask; a photograph is mostly midtones
MAX_INSTANCE_WIDTH_RATIO = 1.2
MAX_INSTANCE_CONTACT_RATIO = 0.25  # two classes side by side give 0.5; pieces end to end, far less
MIN_BAND_ELONGATION = 2  # length over width

_TRANSPARENT, _BLACK, _WHITE = -1, 0x000000, 0xFFFFFF
_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class MaskImage:
    """Stored `values`, H×W or 8-bit H×W×4 RGBA. `palette` has the RGB color of each value, if any."""

    values: np.ndarray
    palette: np.ndarray | None = None
    is_lossy: bool = False
    orientation: int | None = None


def extract_mask(image: MaskImage, mask_class: str | None) -> np.ndarray:
    """Return the mask of `mask_class`: a stored value, a #RRGGBB color, or None for the only class."""
    channels = _drop_redundant_channels(image.values)
    is_color = channels.ndim == 3
    labels = _pack_colors(channels) if is_color else channels
    values = np.unique(labels).tolist()
    background = _find_background_color(values) if is_color else 0
    if image.is_lossy or len(values) > 2:
        intensity = _compute_intensity(channels, image.palette)
        if _has_soft_edges(labels, values, intensity, is_lossy=image.is_lossy):
            labels, foreground = _threshold_soft_edges(labels, channels, intensity, is_lossy=image.is_lossy)
            values, background = [0, foreground], 0
    if 2 < len(values) <= MAX_CLASS_COUNT:
        values = _drop_stray_values(labels, values, background)
    classes = {_format_class(value, is_color): value for value in values if value != background}
    if mask_class is not None:
        mask_class = _normalize_class(mask_class, values, image.palette, is_color)
        if mask_class == _format_class(background, is_color) and background in values:
            return labels == background
    elif len(classes) > 1 and background in values and not is_color and _is_instance_image(labels, values):
        return labels != background
    return np.isin(labels, [classes[name] for name in select_classes(list(classes), mask_class)])


def _drop_redundant_channels(values: np.ndarray) -> np.ndarray:
    """Return an opaque gray RGBA image as one channel, and NaN as background."""
    if values.ndim == 2:
        return np.nan_to_num(values) if values.dtype.kind == "f" else values
    red, green, blue, alpha = cv2.split(values)
    if alpha.min() < alpha.max():
        return values
    return red if np.array_equal(red, green) and np.array_equal(red, blue) else values[..., :3]


def _pack_colors(channels: np.ndarray) -> np.ndarray:
    red, green, blue = (channels[..., index].astype(np.int32) for index in range(3))
    packed = red << 16 | green << 8 | blue
    if channels.shape[2] == 4:
        is_visible = channels[..., 3] > channels[..., 3].max() // 2
        is_black = packed == _BLACK
        if (is_visible & ~is_black).any():  # black is paint only where there is no other color
            is_visible &= ~is_black
        packed[~is_visible] = _TRANSPARENT
    return packed


def _find_background_color(colors: Sequence[int]) -> int:
    return next((color for color in (_TRANSPARENT, _BLACK, _WHITE) if color in colors), _BLACK)


def _drop_stray_values(labels: np.ndarray, values: list[float], background: int) -> list[float]:
    kept = [
        value
        for value in values
        if value == background or np.count_nonzero(labels == value) >= MIN_CLASS_AREA_PX
    ]
    return kept if set(kept) - {background} else values


def _format_class(value: float, is_color: bool) -> str:
    return f"#{value:06x}" if is_color else f"{value:.10g}"


def _normalize_class(
    mask_class: str, values: Sequence[float], palette: np.ndarray | None, is_color: bool
) -> str:
    """Translate a #RRGGBB color into the stored value of a palette or gray image."""
    requested = mask_class.strip().lower()
    if not is_color:
        for value in values:
            if value in range(256):
                color = (int(value),) * 3 if palette is None else palette[int(value)].tolist()
                if requested == f"#{bytes(color).hex()}":
                    return _format_class(value, is_color)
    return requested


def _compute_intensity(channels: np.ndarray, palette: np.ndarray | None) -> np.ndarray:
    """Return how strongly each pixel is painted, on a transparent, black or white background."""
    if channels.ndim == 2:
        # A quantizer numbers the shades of a soft edge in any order, and only a gray palette has such shades.
        is_gray_palette = palette is not None and (np.ptp(palette[np.unique(channels)], axis=1) == 0).all()
        if palette is not None and is_gray_palette and palette[0, 0] == 0:
            return palette[channels, 0]
        return channels if channels.dtype in (np.uint8, np.uint16) else channels.astype(np.float32)
    red, green, blue, *alpha = cv2.split(np.ascontiguousarray(channels))
    brightest = cv2.max(cv2.max(red, green), blue)
    if alpha:
        visible = brightest[alpha[0] > alpha[0].max() // 2]
        return np.where(alpha[0] > 0, brightest, 0) if visible.min() == 0 < visible.max() else alpha[0]
    saturation = cv2.subtract(brightest, cv2.min(cv2.min(red, green), blue))
    is_on_white = brightest.min() > MIN_INTENSITY and saturation.max() > MIN_INTENSITY
    return saturation if is_on_white else brightest


def _has_soft_edges(
    labels: np.ndarray, values: Sequence[float], intensity: np.ndarray, *, is_lossy: bool
) -> bool:
    """Return whether the values are shades of one class, from antialiasing, JPEG or probabilities."""
    is_fractional = labels.dtype.kind == "f" and any(value % 1 for value in values[:1000])
    if is_lossy or (len(values) > MAX_CLASS_COUNT and (is_fractional or intensity.min() > 0)):
        return True
    if not is_fractional and intensity.max() <= MIN_INTENSITY:
        return False
    if len(values) <= MAX_CLASS_COUNT and len(np.unique(intensity[_find_flat(intensity, 0)])) > 2:
        return False
    is_painted = intensity > 0
    outline = is_painted & (cv2.erode(intensity, _KERNEL) <= 0)
    fades_outwards = outline.any() and intensity[outline].mean() < 0.9 * intensity[is_painted].mean()
    return bool(fades_outwards and _compute_contact_ratio(intensity) > MAX_INSTANCE_CONTACT_RATIO)


def _threshold_soft_edges(
    labels: np.ndarray, channels: np.ndarray, intensity: np.ndarray, *, is_lossy: bool
) -> tuple[np.ndarray, float]:
    """Return a label image with 0 and one foreground value, split at half intensity, and that value."""
    maximum = float(intensity.max())
    if is_lossy and 0 < maximum <= MIN_INTENSITY:
        raise InvalidFileError("JPEG does not preserve values this low. Save it as PNG.", code="lossy_mask")
    midtone_count = np.count_nonzero((intensity > maximum / 4) & (intensity < maximum * 3 / 4))
    if midtone_count > MAX_MIDTONE_FRACTION * intensity.size:
        raise InvalidFileError(
            "It has many shades of grey, where a mask is white membrane on black.", code="not_a_mask"
        )
    interior = _find_flat(intensity, 0.02 * maximum) & (intensity > 0.15 * maximum)
    if labels.dtype.kind != "f" and interior.any():
        colors = (channels[..., :3] if channels.ndim == 3 else intensity[..., None])[interior]
        deviation = np.abs(colors - np.median(colors, axis=0)).max(axis=1)
        if np.mean(deviation > 0.2 * colors.max()) > 0.05:
            raise InvalidFileError(
                "It has several classes whose edges are smoothed or compressed, so they cannot be separated. "
                "Save it as PNG without smoothing.",
                code="smoothed_mask_classes",
            )
    foreground = labels.flat[intensity.argmax()].item() or 1
    return np.where(intensity > maximum / 2, labels.dtype.type(foreground), 0), foreground


def _find_flat(intensity: np.ndarray, tolerance: float) -> np.ndarray:
    return cv2.morphologyEx(intensity, cv2.MORPH_GRADIENT, _KERNEL) <= tolerance


def _compute_contact_ratio(labels: np.ndarray) -> float:
    """Return the length of the borders between nonzero values, over that of their border with 0."""
    inner_count = outer_count = 0
    for first, second in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        is_border = first != second
        outer = int(np.count_nonzero(is_border & ((first == 0) | (second == 0))))
        outer_count += outer
        inner_count += int(np.count_nonzero(is_border)) - outer
    return inner_count / max(outer_count, 1)


def _is_instance_image(labels: np.ndarray, values: Sequence[float]) -> bool:
    """Return whether the values number the pieces of one class.

    A few values could equally be classes. They count as instances only if they run from 1 without a gap and
    mark bands of the same width that do not lie side by side, so that merging cannot change the thickness.
    """
    if len(values) > MAX_CLASS_COUNT:
        return True
    if list(values) != list(range(len(values))):
        return False
    if _compute_contact_ratio(labels) > MAX_INSTANCE_CONTACT_RATIO:
        return False
    is_foreground = labels > 0
    widths_px = estimate_local_widths_px(is_foreground)
    components = cv2.connectedComponents(is_foreground.view(np.uint8))[1][is_foreground].astype(np.intp) - 1
    instances = labels[is_foreground].astype(np.intp) - 1
    elongations = np.bincount(components, widths_px**-2.0)  # area over squared width
    instance_widths_px = np.bincount(instances, widths_px) / np.bincount(instances)
    is_band = np.bincount(instances, elongations[components]) / np.bincount(instances) > MIN_BAND_ELONGATION
    return bool(
        is_band.all() and instance_widths_px.max() <= MAX_INSTANCE_WIDTH_RATIO * instance_widths_px.min()
    )
