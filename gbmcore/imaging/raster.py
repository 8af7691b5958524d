"""PNG, JPEG and BMP files, which state no scale of their own."""

import struct
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.decoded import (
    DecodedImage,
    convert_to_grayscale,
    is_color_photograph,
    require_square_pixels,
)
from gbmcore.imaging.decoding import CORRUPT_FILE_MESSAGE, open_image
from gbmcore.imaging.orientation import ORIENTATION_TAG


def read_raster_image(path: Path) -> DecodedImage:
    with open_image(path, ("PNG", "JPEG", "BMP")) as image:
        density = image.info.get("dpi") or image.info.get("jfif_density") or image.info.get("aspect")
        if density:
            require_square_pixels(f"{image.format} header", *density)
        orientation = _read_orientation(image)
        if image.format != "PNG":
            is_color = image.mode != "L" and is_color_photograph(np.asarray(image.convert("RGB")))
            return DecodedImage(
                np.array(image.convert("L")), orientation=orientation, is_color_photograph=is_color
            )
        image.verify()  # finds a truncated file without decoding it
    # Pillow drops the low byte of 16-bit color, which is half of a 12-bit image.
    values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise InvalidFileError(CORRUPT_FILE_MESSAGE, code="corrupt_file")
    return DecodedImage(
        values if values.ndim == 2 else convert_to_grayscale(values[..., 2::-1]),
        orientation=orientation,
        is_color_photograph=is_color_photograph(values),
    )


def _read_orientation(image: Image.Image) -> int:
    exif = Image.Exif()  # getexif() would decode a PNG
    with suppress(SyntaxError, struct.error):  # invalid EXIF data does not affect the pixels
        exif.load(image.info.get("exif", b""))
    return exif.get(ORIENTATION_TAG, 1)
