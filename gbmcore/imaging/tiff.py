"""Reading the main image of a TIFF file, among its previews and in any supported color model."""

from itertools import islice
from pathlib import Path

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC, TiffPage

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.decoded import (
    DecodedImage,
    StatedScale,
    convert_to_grayscale,
    create_stack_error,
    is_color_photograph,
)
from gbmcore.imaging.decoding import CORRUPT_FILE_MESSAGE, check_size
from gbmcore.imaging.orientation import ORIENTATION_TAG
from gbmcore.imaging.tiff_scales import parse_tiff_scales, read_data_bar

MAX_PAGE_COUNT = 16  # a file has at most two or three previews and thumbnails
COLOR_MODELS = (
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.YCBCR,
)


def read_tiff(path: Path) -> DecodedImage:
    with tifffile.TiffFile(path) as tiff:
        pages = _list_pages(tiff)
        page = max(pages, key=_rank_page)
        check_size(page.imagelength, page.imagewidth)
        _validate_data_size(page, tiff.filehandle.size)
        tied_count = sum(_rank_page(other) == _rank_page(page) for other in pages)
        count = max(tied_count, page.imagedepth, int((tiff.imagej_metadata or {}).get("images", 1)))
        if count > 1:
            raise create_stack_error(count)
        scales = parse_tiff_scales(tiff, page)
        orientation = int(page.tags.valueof(ORIENTATION_TAG, 1))
        channels = _read_channels(page)
        return DecodedImage(
            _convert_to_gray(page, channels),
            scales,
            read_data_bar(tiff, page),
            orientation,
            is_color_photograph=is_color_photograph(channels),
        )


def read_tiff_scales(path: Path) -> tuple[StatedScale, ...]:
    """Return the scales that `read_tiff` gives, without decoding the pixels."""
    with tifffile.TiffFile(path) as tiff:
        return parse_tiff_scales(tiff, max(_list_pages(tiff), key=_rank_page))


def _list_pages(tiff: tifffile.TiffFile) -> list[TiffPage]:
    return [page.aspage() for page in islice(tiff.pages, MAX_PAGE_COUNT)]


def _rank_page(page: TiffPage) -> tuple[int, int, bool]:
    """Return a sort key that ranks previews lower: they are smaller, of lower bit depth or in color."""
    return page.imagelength * page.imagewidth, page.bitspersample, page.photometric == PHOTOMETRIC.MINISBLACK


def _validate_data_size(page: TiffPage, file_bytes: int) -> None:
    if page.compression == tifffile.COMPRESSION.NONE:  # some cameras write wrong byte counts
        required_bytes = page.size * page.bitspersample // 8
    else:
        required_bytes = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    if required_bytes > file_bytes or not all(page.databytecounts):
        raise InvalidFileError(CORRUPT_FILE_MESSAGE, code="corrupt_file")


def _read_channels(page: TiffPage) -> np.ndarray:
    if page.photometric not in COLOR_MODELS or page.samplesperpixel > 4:
        raise InvalidFileError(
            "Its colour model is not grey, palette or RGB. Save it as a grey TIFF.",
            code="unsupported_color_model",
        )
    values = page.asarray()
    return np.moveaxis(values, 0, -1) if page.axes.startswith("S") else values


def _convert_to_gray(page: TiffPage, channels: np.ndarray) -> np.ndarray:
    values = convert_to_grayscale(channels)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        colors: np.ndarray = page.colormap.T[np.newaxis]
        colors = colors >> 8 if colors.max() > 255 else colors
        return convert_to_grayscale(colors.astype(np.uint8))[0][
            values.astype(np.uint8) if values.dtype == bool else values
        ]
    if page.photometric != PHOTOMETRIC.MINISWHITE:
        return values
    if values.dtype.kind == "u":
        return 2**page.bitspersample - 1 - values
    return -values if values.dtype.kind == "f" else ~values
