"""Light-microscopy slides, read region by region from their pyramids.

Only pixels and the scale are exposed. The label image, the macro image and the header can name the patient.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from gbmcore.errors import InvalidFileError, UncalibratedError
from gbmcore.imaging.calibration import PixelSize, resolve_scale
from gbmcore.imaging.decoded import create_stack_error, require_square_pixels
from gbmcore.imaging.decoding import CORRUPT_FILE_MESSAGE, open_image, translate_decode_errors
from gbmcore.imaging.grid import Box
from gbmcore.limits import MAX_SLIDE_AREA_MM2, MAX_SLIDE_SIDE_PX

if TYPE_CHECKING:
    import openslide

WHOLE_SLIDE_SUFFIXES = frozenset({".svs", ".ndpi"})
SLIDE_SUFFIXES = WHOLE_SLIDE_SUFFIXES | {".tif", ".tiff", ".png", ".jpg", ".jpeg"}
# From a 100× objective to a glomerulus of 20 px. A print resolution of 2,400 dpi is 10,583 nm/px.
PLAUSIBLE_NM_PER_PX = (50.0, 10_000.0)
MAX_UPSAMPLING = 1.1  # a pyramid level may be this much coarser than the requested scale
MAX_READ_SIDE_PX = 2048  # of one read from a pyramid level
MAX_OPEN_SLIDES = 4
MIN_SCENE_FRACTION = 0.1  # of the first scene's pixels; a smaller image is a preview
NM2_PER_MM2 = 1e12


@dataclass(frozen=True)
class Slide:
    """An open slide, which several threads may read. `pixel_size` is the scale that the file states."""

    reader: openslide.AbstractSlide
    pixel_size: PixelSize | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.reader.dimensions[::-1]

    @property
    def coarsest_side_px(self) -> int:
        return max(self.reader.level_dimensions[-1])

    def compute_shape(self, downsample: float) -> tuple[int, int]:
        """Return the slide's height and width in pixels that are `downsample` times its own."""
        height_px, width_px = (math.ceil(side_px / downsample - 1e-6) for side_px in self.shape)
        return height_px, width_px

    def read_region(self, box: Box, downsample: float) -> np.ndarray:
        """Return the RGB pixels of `box`, which is in pixels that are `downsample` times the slide's own.

        A pixel's value does not depend on `box`, apart from rounding. Areas that were not scanned are white.
        """
        level = self.reader.get_best_level_for_downsample(downsample * MAX_UPSAMPLING)
        ratio = downsample / self.reader.level_downsamples[level]
        pixels = np.empty((box.height_px, box.width_px, 3), np.uint8)
        with translate_decode_errors():
            for part in split_box(box, max(int(MAX_READ_SIDE_PX / ratio), 1)):
                pixels[part.translate(-box.top, -box.left).slices] = self._read_resampled(part, level, ratio)
        return pixels

    def _read_resampled(self, box: Box, level: int, ratio: float) -> np.ndarray:
        """Read `box`, whose pixels are `ratio` times those of `level`, with the filter's support."""
        edges = np.array([(box.left, box.top), (box.right, box.bottom)]) * ratio
        level_size = np.array(self.reader.level_dimensions[level])
        start = np.clip(np.floor(edges[0] - ratio), 0, level_size - 1).astype(int)
        stop = np.ceil(np.maximum(edges[1], np.minimum(edges[1] + ratio, level_size))).astype(int)
        location = np.rint(start * self.reader.level_downsamples[level]).astype(int)
        region = self.reader.read_region(tuple(location.tolist()), level, tuple((stop - start).tolist()))
        opaque = Image.new("RGB", region.size, "white")
        opaque.paste(region, mask=region)
        source_box = tuple((edges - start).ravel().tolist())
        return np.asarray(opaque.resize((box.width_px, box.height_px), Image.Resampling.BILINEAR, source_box))


def split_box(box: Box, side_px: int) -> Iterator[Box]:
    """Yield the squares of `side_px` that tile `box`, clipped to it, in row-major order."""
    for top, left in product(range(box.top, box.bottom, side_px), range(box.left, box.right, side_px)):
        yield Box(top, left, min(top + side_px, box.bottom), min(left + side_px, box.right))


def open_slide(path: str | Path) -> Slide:
    """Open an SVS, NDPI or pyramidal TIFF file, or a plain image. Raise InvalidFileError if it is invalid."""
    import openslide

    path = Path(path)
    with translate_decode_errors():
        with path.open("rb") as file:
            signature = file.read(2)
        is_tiff = signature in (b"II", b"MM")
        pixel_size = _inspect_tiff(path) if is_tiff else None
        reader: openslide.AbstractSlide
        if is_tiff and openslide.OpenSlide.detect_format(path):
            reader = openslide.OpenSlide(path)
        elif is_tiff or signature in (b"\x89P", b"\xff\xd8"):
            with open_image(path, ("TIFF", "PNG", "JPEG")) as image:
                reader = openslide.ImageSlide(image.convert("RGBA"))
        else:
            raise InvalidFileError(
                "It is not a slide in a supported format (SVS, NDPI, TIFF, PNG or JPEG).",
                code="unsupported_format",
            )
        sizes_nm = [1000 * float(reader.properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy"]
    _require_one_pyramid(reader)
    if max(reader.dimensions) > MAX_SLIDE_SIDE_PX:
        raise InvalidFileError(
            f"The slide has more than {MAX_SLIDE_SIDE_PX:,} px a side.", code="image_too_large"
        )
    if _is_plausible(sizes_nm[0]) and (
        pixel_size is None or reader.properties["openslide.vendor"] != "generic-tiff"
    ):
        require_square_pixels("slide's header", *sizes_nm)
        pixel_size = PixelSize(sizes_nm[0])
    return Slide(reader, pixel_size)


open_cached_slide = lru_cache(maxsize=MAX_OPEN_SLIDES)(open_slide)


def _require_one_pyramid(reader: openslide.AbstractSlide) -> None:
    """Raise InvalidFileError if OpenSlide has taken another image, such as a label, for a level."""
    width_px, height_px = reader.dimensions
    if reader.properties.get("openslide.vendor") == "generic-tiff" and not all(
        math.isclose(width * height_px / width_px, height, rel_tol=0.03, abs_tol=2 + height_px / width_px)
        for width, height in reader.level_dimensions
    ):
        raise InvalidFileError(
            "Its smaller pages are not all reductions of the slide. Export the scanned area alone.",
            code="image_stack",
        )


def create_plain_slide(pixels: np.ndarray) -> Slide:
    """Return the RGB `pixels` as a slide with no scale."""
    import openslide

    return Slide(openslide.ImageSlide(Image.fromarray(pixels)), None)


def _inspect_tiff(path: Path) -> PixelSize | None:
    """Return the scale of the TIFF tags, and raise InvalidFileError if any page's data is cut off.

    OpenSlide opens a truncated file, and fails only when it reads a missing tile.
    """
    import tifffile

    from gbmcore.imaging.tiff_scales import parse_slide_scale

    with tifffile.TiffFile(path) as tiff:
        for page in tiff.pages:
            if np.max(np.add(page.dataoffsets, page.databytecounts)) > tiff.filehandle.size:
                raise InvalidFileError(CORRUPT_FILE_MESSAGE, code="corrupt_file")
        if not tiff.is_ndpi and (offset := tiff.pages.next_page_offset):  # NDPI's are nonstandard
            tiff.filehandle.seek(offset)
            if any(tiff.filehandle.read(tiff.tiff.offsetsize)):  # the chain of pages breaks off
                raise InvalidFileError(CORRUPT_FILE_MESSAGE, code="corrupt_file")
        sizes = [series.size for series in tiff.series] if tiff.is_ome else []
        if (scene_count := sum(size >= MIN_SCENE_FRACTION * sizes[0] for size in sizes)) > 1:
            raise create_stack_error(scene_count)
        scale = parse_slide_scale(tiff, tiff.pages.first)
    if scale is None or scale.doubt or not _is_plausible(scale.width_nm):
        return None
    require_square_pixels(scale.source, scale.width_nm, scale.height_nm)
    return PixelSize(scale.width_nm)


def resolve_slide_scale(
    stated: PixelSize | None,
    shape: tuple[int, int],
    *,
    given: PixelSize | None = None,
    override: bool = False,
) -> PixelSize:
    """Return the scale of a slide of `shape`, by the rule of `resolve_scale`, or raise UncalibratedError."""
    if stated is None and given is None:
        raise UncalibratedError(
            "The slide states no scale. Give its nm per pixel, such as 250 for a typical scan at 40×.",
            code="scale_missing",
        )
    pixel_size = resolve_scale(stated, given=given, override=override or stated is None)
    if not _is_plausible(pixel_size.nm_per_px):
        raise UncalibratedError(
            f"{pixel_size} is implausible for a slide, which has {PLAUSIBLE_NM_PER_PX[0]:g} to "
            f"{PLAUSIBLE_NM_PER_PX[1]:,g} nm/px. One µm is 1,000 nm.",
            code="scale_implausible",
        )
    if (area_mm2 := math.prod(shape) * pixel_size.nm_per_px**2 / NM2_PER_MM2) > MAX_SLIDE_AREA_MM2:
        raise UncalibratedError(
            f"At {pixel_size} the slide covers {area_mm2:,.0f} mm², and the limit is {MAX_SLIDE_AREA_MM2:,} "
            "mm². Check the scale.",
            code="slide_too_large",
        )
    return pixel_size


def _is_plausible(nm_per_px: float) -> bool:
    return PLAUSIBLE_NM_PER_PX[0] <= nm_per_px <= PLAUSIBLE_NM_PER_PX[1]
