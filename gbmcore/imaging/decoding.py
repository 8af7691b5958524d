"""Size limits for decoders, and translation of their exceptions to InvalidFileError."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from PIL import Image, ImageFile

from gbmcore.errors import GbmError, InvalidFileError
from gbmcore.limits import MAX_SIDE_PX

CORRUPT_FILE_MESSAGE = "The file is truncated or damaged. Copy it again from its source."
_PILLOW_LIMIT_LOCK = threading.Lock()


def check_size(height_px: int, width_px: int) -> None:
    """Raise InvalidFileError if the size in an image's header exceeds MAX_SIDE_PX."""
    if max(height_px, width_px) > MAX_SIDE_PX:
        raise InvalidFileError(
            f"The image is too large: its header says {width_px:,} × {height_px:,} px, "
            f"and the limit is {MAX_SIDE_PX:,} px a side.",
            code="image_too_large",
        )


@contextmanager
def open_image(source: Path | IO[bytes], formats: tuple[str, ...]) -> Iterator[ImageFile.ImageFile]:
    """Open a PNG, JPEG, BMP or GIF with Pillow, limited by MAX_SIDE_PX instead of Pillow's pixel limit."""
    # Pillow has no per-call limit, so the global one is suspended only while the header is parsed.
    with _PILLOW_LIMIT_LOCK:
        pillow_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(source, formats=formats)
        finally:
            Image.MAX_IMAGE_PIXELS = pillow_limit
    with image:
        check_size(image.height, image.width)
        yield image


@contextmanager
def translate_decode_errors() -> Iterator[None]:
    """Replace any decoder exception, whose text may quote patient data, with InvalidFileError."""
    try:
        yield
    except GbmError:
        raise
    except FileNotFoundError as error:
        raise InvalidFileError("There is no such file.", code="file_not_found") from error
    except PermissionError as error:
        raise InvalidFileError(
            "The file cannot be opened: permission was denied.", code="file_not_readable"
        ) from error
    except MemoryError as error:
        raise InvalidFileError(
            "The image needs more memory than this computer has free.", code="out_of_memory"
        ) from error
    except Exception as error:
        raise InvalidFileError(CORRUPT_FILE_MESSAGE, code="corrupt_file") from error
