"""Reading a micrograph, with its scale and caption, from any supported file format."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.bit_depth import convert_to_uint8
from gbmcore.imaging.calibration import PixelSize
from gbmcore.imaging.caption import find_caption, get_specimen_box
from gbmcore.imaging.decoded import DecodedImage, StatedScale, require_square_pixels
from gbmcore.imaging.decoding import translate_decode_errors
from gbmcore.imaging.grid import Box
from gbmcore.imaging.mrc import MRC_SUFFIX, read_mrc
from gbmcore.imaging.raster import read_raster_image
from gbmcore.imaging.sidecars import find_sidecars, is_microscope_sidecar, read_sidecar_scale
from gbmcore.imaging.slide import WHOLE_SLIDE_SUFFIXES
from gbmcore.imaging.tiff import read_tiff, read_tiff_scales
from gbmcore.imaging.vendor import READERS, read_vendor_file

MICROGRAPH_SUFFIXES = frozenset({".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", MRC_SUFFIX, *READERS})
FORMATS = "TIFF, PNG, JPEG, BMP, DM3, DM4, SER, EMD or MRC"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
RASTER_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"BM")
MIN_SIDE_PX = 8


@dataclass(frozen=True)
class FileScale:
    """The scale that a file states, if any, its source, and the reason that it is untrusted or missing."""

    pixel_size: PixelSize | None = None
    source: str | None = None
    doubt: str | None = None


@dataclass(frozen=True, eq=False)
class Micrograph:
    """8-bit `pixels` at the file's resolution, dark where the specimen is dense.

    `pixel_size` is the scale that the file states. Pass it and `scale_doubt` to `resolve_scale` before
    measuring.
    """

    pixels: np.ndarray
    pixel_size: PixelSize | None = None
    scale_source: str | None = None
    scale_doubt: str | None = None
    caption: Box | None = None
    sidecars: tuple[Path, ...] = ()
    orientation: int = 1  # the file's TIFF or EXIF tag, which is not applied to `pixels`

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the specimen's pixels that is invariant to the file format, bit depth and caption."""
        specimen = np.ascontiguousarray(self.pixels[get_specimen_box(self.pixels.shape, self.caption).slices])
        is_present = cv2.calcHist([specimen], [0], None, [256], [0, 256]).ravel() > 0
        ranks: np.ndarray = (np.cumsum(is_present) - is_present).astype(np.uint8)
        digest = hashlib.sha256(str(specimen.shape).encode())
        digest.update(cv2.LUT(specimen, ranks).data)
        return digest.hexdigest()


def read_micrograph(path: str | Path) -> Micrograph:
    """Read the file at `path` and its sidecars. Raise InvalidFileError if it is unsupported or corrupt."""
    path = Path(path)
    with translate_decode_errors():
        if path.suffix.lower() in WHOLE_SLIDE_SUFFIXES or (decoded := _decode_file(path)).is_color_photograph:
            raise InvalidFileError(
                "It is a colour photograph, and not an electron micrograph. Add a light-microscopy image "
                "as a slide, or give it to gbm slide analyze.",
                code="not_electron_micrograph",
            )
        sidecars = tuple(filter(is_microscope_sidecar, find_sidecars(path)))
        scale = _select_scale(decoded.scales, sidecars, decoded.values.shape[1])
    pixels, caption = _convert_to_pixels(decoded.values, decoded.caption)
    return Micrograph(
        pixels, scale.pixel_size, scale.source, scale.doubt, caption, sidecars, decoded.orientation
    )


def read_file_scale(path: Path, sidecars: Sequence[Path], width_px: int) -> FileScale:
    """Return the scale that `read_micrograph` gives with these `sidecars`, decoding no TIFF pixels."""
    with translate_decode_errors():
        scales = (
            read_tiff_scales(path) if _read_signature(path) in TIFF_SIGNATURES else _decode_file(path).scales
        )
        return _select_scale(scales, sidecars, width_px)


def read_unflipped_mrc(path: Path) -> tuple[str, np.ndarray] | None:
    """Return the fingerprint that study format 1 holds for an MRC file, and its pixels in that row order.

    Format 1 kept the stored row order, which its masks have, and read all bytes as unsigned. The result is
    None if `path` is not an MRC file.
    """
    if path.suffix.lower() != MRC_SUFFIX:
        return None
    with translate_decode_errors():
        decoded = _decode_file(path)
    if decoded.raw_values is None:
        return None
    raw_pixels, caption = _convert_to_pixels(decoded.raw_values, None)
    pixels, _ = _convert_to_pixels(decoded.values[::-1] if decoded.is_flipped else decoded.values, None)
    return Micrograph(raw_pixels, caption=caption).fingerprint, pixels


def _convert_to_pixels(values: np.ndarray, caption: Box | None) -> tuple[np.ndarray, Box | None]:
    """Return `values` in 8 bits, and `caption` or else the detected one."""
    if min(values.shape) < MIN_SIDE_PX or values.dtype.kind not in "buif":
        raise InvalidFileError(
            f"It is not an image of a specimen: it holds {values.size:,} values in a thin strip.",
            code="not_an_image",
        )
    # A caption can be far brighter than the specimen, so the first intensity window uses only the center.
    height, width = values.shape
    pixels = convert_to_uint8(values, specimen=values[height // 4 : height // 2, width // 4 : width * 3 // 4])
    caption = caption or find_caption(pixels)
    return convert_to_uint8(values, specimen=values[get_specimen_box(values.shape, caption).slices]), caption


def _select_scale(scales: Iterable[StatedScale], sidecars: Sequence[Path], width_px: int) -> FileScale:
    stated = [*scales, *filter(None, (read_sidecar_scale(sidecar, width_px) for sidecar in sidecars))]
    calibrated = [scale for scale in stated if not scale.is_placeholder]
    if not calibrated:
        return FileScale(doubt=stated[0].doubt if stated else None)
    for scale in calibrated:
        require_square_pixels(scale.source, scale.width_nm, scale.height_nm)
    return FileScale(PixelSize(calibrated[0].width_nm), calibrated[0].source, _get_scale_doubt(calibrated))


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _decode_file(path: Path) -> DecodedImage:
    signature = _read_signature(path)
    if not signature:
        raise InvalidFileError("The file is empty.", code="empty_file")
    if signature in TIFF_SIGNATURES:
        return read_tiff(path)
    if path.suffix.lower() == MRC_SUFFIX:
        return read_mrc(path)
    if path.suffix.lower() in READERS:
        return read_vendor_file(path)
    if signature.startswith(RASTER_SIGNATURES):
        return read_raster_image(path)
    if path.suffix.lower() == ".emi":
        raise InvalidFileError(
            "An EMI file only describes an image. Give the SER file that was saved with it.",
            code="emi_without_ser",
        )
    raise InvalidFileError(
        f"It is not an image in a supported format ({FORMATS}).", code="unsupported_format"
    )


def _get_scale_doubt(scales: list[StatedScale]) -> str | None:
    first = scales[0]
    size = PixelSize(first.width_nm)
    for other in scales[1:]:
        if not size.is_close_to(other_size := PixelSize(other.width_nm)):
            return (
                f"Two scales conflict: the {first.source} says {size}, "
                f"and the {other.source} says {other_size}."
            )
    return f"The {first.source} says {size}. {first.doubt}" if first.doubt else size.doubt
