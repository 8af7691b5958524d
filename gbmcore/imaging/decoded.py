"""The result of every format's reader: raw grayscale values, and each scale that the file states."""

import math
import re
import unicodedata
from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.calibration import SCALE_TOLERANCE
from gbmcore.imaging.grid import Box

NM_PER_UNIT = {
    "pm": 1e-3,
    **dict.fromkeys(("å", "a", "angstrom"), 0.1),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1.0),
    **dict.fromkeys(("μm", "um", "micron", "micrometer", "micrometre"), 1e3),
    "mm": 1e6,
    "cm": 1e7,
    "inch": 2.54e7,
    **dict.fromkeys(("m", "meter", "metre"), 1e9),
}
UNSET_NM_PER_PX = 1e6  # cameras that were never calibrated write 1 m or 1 mm
DIFFRACTION_MESSAGE = "It is a diffraction pattern, not an image of the specimen."
RESIZED_MESSAGE = "The image's size is not the one in its header, so it may have been resized since."
COLOR_SAMPLE_COUNT, MIN_COLORED_COUNT, MIN_COLORED_FRACTION = 40_000, 50, 0.6
MIN_SPECIMEN_LEVEL, MAX_SPECIMEN_LEVEL, MIN_CHROMA, MIN_COLOR_RESIDUAL = 30, 215, 12, 3  # in 8-bit levels
NUMBER_PATTERN = r"\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class StatedScale:
    """One source's pixel size. A placeholder has NaN sizes, and a `doubt` that names the value."""

    source: str
    width_nm: float
    height_nm: float
    doubt: str | None = None

    @classmethod
    def create_placeholder(cls, source: str, value: str) -> StatedScale:
        doubt = f"The {source} holds {value}, which is a default and not a calibration."
        return cls(source, math.nan, math.nan, f"{doubt} Measure the scale bar, or give nm per pixel.")

    @property
    def is_placeholder(self) -> bool:
        return math.isnan(self.width_nm)


@dataclass(frozen=True)
class DecodedImage:
    """Grayscale `values` of any depth, low where the specimen is dense, and `scales` by descending trust."""

    values: np.ndarray
    scales: tuple[StatedScale, ...] = ()
    caption: Box | None = None
    orientation: int = 1
    raw_values: np.ndarray | None = None  # MRC: the stored rows, with bytes read as unsigned
    is_color_photograph: bool = False
    is_flipped: bool = False  # MRC: `values` has the stored rows in reverse order


def parse_stated_scale(
    source: str,
    size_x: float,
    size_y: float | None,
    unit: object,
    *,
    doubt: str | None = None,
    allow_unity: bool = False,
) -> StatedScale | None:
    """Convert a pixel size in any spelling of `unit`; return None if it is unset or not a length.

    Uncalibrated software writes exactly one unit per pixel, so that is a placeholder unless `allow_unity`.
    Raise InvalidFileError for a reciprocal unit.
    """
    # Berkeley EMD separates the prefix from the unit, as in "[n_m]".
    name = re.sub(r"[ _\[\]]", "", unicodedata.normalize("NFKC", str(unit)).lower())
    name = name.replace("\\u00b5", "μ").replace("\\u03bc", "μ").replace("\\u00c5", "å")
    if name.startswith("1/") or name.endswith("-1"):
        raise InvalidFileError(DIFFRACTION_MESSAGE, code="diffraction_pattern")
    factor = NM_PER_UNIT.get(name.removesuffix("s"), math.nan)
    width_nm, height_nm = float(size_x) * factor, float(size_y or size_x) * factor
    if not 0 < width_nm < UNSET_NM_PER_PX:
        return None
    if size_x == 1 and not allow_unity:
        return StatedScale.create_placeholder(source, f"1 {name} per pixel")
    return StatedScale(source, width_nm, abs(height_nm), doubt)


def get_resize_doubt(header_width_px: float | None, width_px: int) -> str | None:
    """Return RESIZED_MESSAGE if the header records a width other than `width_px`."""
    return RESIZED_MESSAGE if header_width_px and header_width_px != width_px else None


def require_square_pixels(source: str, size_x: float, size_y: float) -> None:
    """Raise InvalidFileError if both sizes, or both densities, are set and differ.

    No single scale measures such an image, so neither confirming nor overriding one can be allowed.
    """
    if size_x > 0 and size_y > 0 and not math.isclose(size_x, size_y, rel_tol=SCALE_TOLERANCE):
        ratio = max(size_x, size_y) / min(size_x, size_y)
        raise InvalidFileError(
            f"The {source} says that pixels are not square: one side is {ratio:.3g} times the other. "
            "Resample the image to square pixels (in ImageJ, Image > Scale), and save it as a TIFF.",
            code="non_square_pixels",
        )


def create_stack_error(count: int) -> InvalidFileError:
    return InvalidFileError(
        f"It holds a stack of {count} or more images. Save each as a file of its own.", code="image_stack"
    )


def is_color_photograph(channels: np.ndarray) -> bool:
    """Return whether most of `channels` has colors that are not a function of its brightness.

    A micrograph with colored arrows, a tinted scan of a print and one with a color table all pass as gray.
    """
    if channels.ndim < 3 or channels.shape[2] < 3:
        return False
    step = max(1, round(math.sqrt(channels.shape[0] * channels.shape[1] / COLOR_SAMPLE_COUNT)))
    colors = channels[::step, ::step, :3].reshape(-1, 3).astype(float)
    colors *= 255 / (255 if channels.dtype == np.uint8 else max(colors.max(), 1e-9))
    colors = colors[(colors.min(1) < MAX_SPECIMEN_LEVEL) & (colors.max(1) > MIN_SPECIMEN_LEVEL)]
    is_colored = np.ptp(colors, axis=1) >= MIN_CHROMA
    if is_colored.sum() < max(MIN_COLORED_FRACTION * len(colors), MIN_COLORED_COUNT):
        return False
    colors = colors[is_colored]
    powers = np.polynomial.chebyshev.chebvander(colors.mean(1) / 128 - 1, 5)
    residuals = colors - powers @ np.linalg.lstsq(powers, colors)[0]
    return bool(np.median(np.ptp(residuals, axis=1)) >= MIN_COLOR_RESIDUAL)


def convert_to_grayscale(channels: np.ndarray) -> np.ndarray:
    """Return the luminance of gray, gray and alpha, RGB or RGBA `channels`, which are the last axis."""
    if channels.ndim == 2:
        return channels
    if channels.shape[2] < 3:
        return np.ascontiguousarray(channels[..., 0])
    if channels.dtype not in (np.uint8, np.uint16):
        channels = channels.astype(np.float32)
    return cv2.cvtColor(channels, cv2.COLOR_RGB2GRAY)
