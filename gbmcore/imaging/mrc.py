"""MRC files, read with mrcfile and oriented as IMOD displays them."""

import warnings
from pathlib import Path

import mrcfile
import numpy as np
from mrcfile.mrcfile import MrcFile

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.decoded import (
    DecodedImage,
    StatedScale,
    convert_to_grayscale,
    create_stack_error,
    parse_stated_scale,
)
from gbmcore.imaging.decoding import CORRUPT_FILE_MESSAGE, check_size

MRC_SUFFIX = ".mrc"
MRC_SOURCE = "MRC header"
HEADER_BYTES = 1024
REAL_MODES, RGB_MODE = (0, 1, 2, 6, 12), 16
MIN_MRC2014_VERSION = 20140
# IMOD's mrc_format.txt: a stamp and bit flags at byte 152, which is in mrcfile's `extra2` field.
IMOD_STAMP, IMOD_STAMP_OFFSET, IMOD_SIGNED_BYTES_FLAG = 1146047817, 40, 1
# FEI's pre-2014 extended header: 1,024 records of 32 floats, with the pixel size in metres.
LEGACY_FEI_HEADER_BYTES, LEGACY_FEI_PIXEL_SIZE_INDEX = 131_072, 11


def read_mrc(path: Path) -> DecodedImage:
    # Microscopes omit the map ID or machine stamp, for which permissive mode warns.
    with (
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
        mrcfile.open(path, permissive=True, header_only=True) as mrc,
    ):
        header = mrc.header
        _validate_header(header, path.stat().st_size)
        scale = _read_scale(mrc)
    height, width = int(header.ny), int(header.nx)
    is_rgb = header.mode == RGB_MODE
    dtype = np.dtype((np.uint8, 3)) if is_rgb else mrcfile.utils.data_dtype_from_header(header)
    stored = np.fromfile(path, dtype, count=height * width, offset=HEADER_BYTES + int(header.nsymbt))
    if len(stored) < height * width:
        raise InvalidFileError(CORRUPT_FILE_MESSAGE, code="corrupt_file")
    values = stored.reshape(height, width, *dtype.shape).astype(dtype.base.newbyteorder("="), copy=False)
    values = values.view(np.uint8) if header.mode == 0 else convert_to_grayscale(values)
    raw_values = values
    if header.mode == 0 and _has_signed_bytes(header):
        values = values ^ np.uint8(0x80)  # maps -128..127 to 0..255
    is_flipped = _is_bottom_up(header)
    return DecodedImage(
        values[::-1] if is_flipped else values,
        (scale,) if scale else (),
        raw_values=raw_values,
        is_flipped=is_flipped,
    )


def _validate_header(header: np.recarray, file_bytes: int) -> None:
    if header.mode not in (*REAL_MODES, RGB_MODE) or min(header.nx, header.ny) < 1:
        raise InvalidFileError(
            f"It is not a grayscale or RGB image in the MRC format: its mode is {int(header.mode)}.",
            code="unsupported_mrc_mode",
        )
    check_size(int(header.ny), int(header.nx))
    if header.nz > 1:
        raise create_stack_error(int(header.nz))
    if not 0 <= header.nsymbt <= file_bytes - HEADER_BYTES:
        raise InvalidFileError(CORRUPT_FILE_MESSAGE, code="corrupt_file")


def _read_scale(mrc: MrcFile) -> StatedScale | None:
    header = mrc.header
    if header.nsymbt == LEGACY_FEI_HEADER_BYTES and bytes(header.exttyp) not in (b"FEI1", b"FEI2", b"SERI"):
        pixel_size_m = np.frombuffer(mrc.extended_header.tobytes(), "<f4")[LEGACY_FEI_PIXEL_SIZE_INDEX]
        if scale := parse_stated_scale(MRC_SOURCE, pixel_size_m, None, "m"):
            return scale
    if min(header.mx, header.my) < 1 or not header.cella.x > 0:
        return StatedScale.create_placeholder(MRC_SOURCE, "no pixel spacing")
    return parse_stated_scale(MRC_SOURCE, header.cella.x / header.mx, header.cella.y / header.my, "angstrom")


def _get_imod_flags(header: np.recarray) -> int | None:
    stamp, flags = np.frombuffer(header.extra2.tobytes(), header.mode.dtype, 2, IMOD_STAMP_OFFSET)
    return int(flags) if stamp == IMOD_STAMP else None


def _has_signed_bytes(header: np.recarray) -> bool:
    if (flags := _get_imod_flags(header)) is not None:
        return bool(flags & IMOD_SIGNED_BYTES_FLAG)
    return bool(header.dmin < 0 or (header.nversion >= MIN_MRC2014_VERSION and header.dmax <= 127))


def _is_bottom_up(header: np.recarray) -> bool:
    """Return whether the first stored row is the bottom one: always, but for IMOD's two exceptions."""
    is_from_fei = bytes(header.exttyp).startswith(b"FEI") and header.nversion == MIN_MRC2014_VERSION
    return _get_imod_flags(header) is not None or not (is_from_fei or header.mapr == -2)
