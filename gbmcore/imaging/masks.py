"""Reading, writing and validating mask files."""

import io
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
import tifffile
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from gbmcore.errors import GbmError, InvalidFileError, NotMeasurableError
from gbmcore.imaging.decoded import create_stack_error
from gbmcore.imaging.decoding import CORRUPT_FILE_MESSAGE, check_size, open_image, translate_decode_errors
from gbmcore.imaging.discovery import VECTOR_SUFFIXES
from gbmcore.imaging.geojson import decode_segmentation_geojson, is_geojson
from gbmcore.imaging.imagej import decode_segmentation_imagej, is_imagej
from gbmcore.imaging.mask_chunks import decode_chunks, encode_chunks
from gbmcore.imaging.mask_labels import MaskImage, extract_mask
from gbmcore.imaging.orientation import ORIENTATION_TAG, align_mask
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.limits import MAX_MASK_PAYLOAD_MB

PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "GIF")
PILLOW_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"BM", b"GIF8")
MASK_SUFFIXES = frozenset(
    {".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".gif", ".json", *VECTOR_SUFFIXES}
)
MAX_MASK_FRACTION = 0.7  # of the image; a fuller mask is more likely inverted than membrane
MAX_WIDTH_OVER_GAP = 3  # for a mask that fills over half of the image


def encode_mask_png(mask: np.ndarray) -> bytes:
    """Encode `mask` as an 8-bit PNG with white membrane on black."""
    return cv2.imencode(".png", (mask != 0).view(np.uint8) * 255)[1].tobytes()


def decode_mask_png(data: bytes) -> np.ndarray:
    """Decode the output of `encode_mask_png`. Users' files go through `read_segmentation`."""
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)
    if values is None:
        raise InvalidFileError(CORRUPT_FILE_MESSAGE, code="corrupt_file")
    return values > 0


def encode_segmentation_png(segmentation: Segmentation, *, text: dict[str, str] | None = None) -> bytes:
    """Encode the mask as white on black, with the rest of `segmentation` and `text` in PNG chunks."""
    chunks = PngInfo()
    for key, value in (text or {}).items():
        chunks.add_text(key, value)
    for name, content in encode_chunks(segmentation).items():
        chunks.add(name, content)
    output = io.BytesIO()
    image = Image.fromarray((segmentation.mask != 0).view(np.uint8) * 255)
    image.save(output, "PNG", pnginfo=chunks, compress_level=1)
    return output.getvalue()


def read_segmentation(
    source: str | Path | bytes,
    shape: tuple[int, ...],
    *,
    mask_class: str | int | None = None,
    image_orientation: int | None = None,
) -> Segmentation:
    """Read a mask image, QuPath GeoJSON or ImageJ ROIs, with any exclusions, for a micrograph of `shape`.

    `mask_class` is the membrane's class name, stored value or #RRGGBB color. Without it, a file with several
    classes raises AmbiguousMaskClassError. `image_orientation` is the micrograph's orientation tag.
    """
    mask_class = None if mask_class is None else str(mask_class)
    try:
        with (
            translate_decode_errors(),
            io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file,
        ):
            signature = file.read(64)
            file.seek(0)
            if is_geojson(signature) or is_imagej(signature):
                decode = decode_segmentation_geojson if is_geojson(signature) else decode_segmentation_imagej
                return decode(file.read(MAX_MASK_PAYLOAD_MB * 2**20 + 1), shape, mask_class)
            is_tiff = signature.startswith((b"II", b"MM"))
            if not is_tiff and not signature.startswith(PILLOW_SIGNATURES):
                raise InvalidFileError(
                    "It is not a PNG, TIFF, JPEG, BMP, GIF, GeoJSON or ImageJ ROI file.",
                    code="unsupported_format",
                )
            image, chunks = (_decode_tiff(file), {}) if is_tiff else _decode_with_pillow(file)
            values = align_mask(
                image.values, shape, mask_orientation=image.orientation, image_orientation=image_orientation
            )
            if values.shape[:2] != tuple(shape[:2]):
                raise InvalidFileError(
                    f"Its size is {values.shape[1]} × {values.shape[0]} px, "
                    f"but the micrograph's is {shape[1]} × {shape[0]} px.",
                    code="mask_size_mismatch",
                )
            return decode_chunks(extract_mask(replace(image, values=values), mask_class), chunks)
    except GbmError as error:
        error.args = (f"The mask cannot be used. {error}",)
        raise


def read_mask(path: str | Path, shape: tuple[int, ...], *, mask_class: str | int | None = None) -> np.ndarray:
    """Return the boolean mask of `read_segmentation`, without its exclusions."""
    return read_segmentation(path, shape, mask_class=mask_class).mask


def validate_mask(mask: np.ndarray, valid: np.ndarray) -> None:
    """Raise NotMeasurableError if `mask` marks the background within `valid`. An empty mask is valid."""
    inside = mask & valid
    fraction = np.count_nonzero(inside) / max(int(np.count_nonzero(valid)), 1)
    if fraction <= 0.5:
        return
    if fraction <= MAX_MASK_FRACTION:
        mask_radius_px, gap_radius_px = (
            cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 3).max()
            for region in (inside, ~mask & valid)
        )
        if mask_radius_px <= MAX_WIDTH_OVER_GAP * gap_radius_px:
            return
    raise NotMeasurableError(
        f"The mask covers {fraction:.0%} of the image, so it seems to be inverted: it marks the background "
        "instead of the membrane.",
        code="inverted_mask",
    )


def _decode_tiff(file: BinaryIO) -> MaskImage:
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        check_size(page.imagelength, page.imagewidth)
        is_color = page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
        has_alpha = any(page.extrasamples) and page.samplesperpixel == 2
        layer_count = max(
            sum(other.shape == page.shape for other in islice(tiff.pages, 16)),
            int((tiff.imagej_metadata or {}).get("images", 1)),
            page.imagedepth,
            1 if is_color or has_alpha else page.samplesperpixel,
        )
        if layer_count > 1:
            raise create_stack_error(layer_count)
        values = np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else page.asarray()
        if values.ndim == 3:
            if values.max() > 255:
                values = values >> 8
            values = np.asarray(Image.fromarray(values.astype(np.uint8)).convert("RGBA"))
        elif values.dtype == bool:
            values = values.astype(np.uint8)
        palette = None
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
            palette = (page.colormap.T >> 8).astype(np.uint8)
        is_lossy = page.compression == tifffile.COMPRESSION.JPEG
        return MaskImage(values, palette, is_lossy, page.tags.valueof(ORIENTATION_TAG))


def _decode_with_pillow(file: BinaryIO) -> tuple[MaskImage, dict[bytes, bytes]]:
    """Return the stored values, and a PNG's private chunks by name."""
    with open_image(file, PILLOW_FORMATS) as image:
        if (frame_count := getattr(image, "n_frames", 1)) > 1 and image.format != "MPO":
            raise create_stack_error(frame_count)
        palette = None
        if image.mode == "P":
            palette = np.resize(np.array(image.getpalette(), np.uint8), (256, 3))
        mode = "L" if image.mode == "1" else "RGBA" if len(image.getbands()) > 1 else None
        values = np.asarray(image.convert(mode) if mode else image)
        chunks = {name: data for name, data, *_ in getattr(image, "private_chunks", ())}
        is_lossy, orientation = image.format in ("JPEG", "MPO"), image.getexif().get(ORIENTATION_TAG)
        return MaskImage(values, palette, is_lossy, orientation), chunks
