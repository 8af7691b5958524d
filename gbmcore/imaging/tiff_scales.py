"""Parsers of the scale in each vendor's TIFF tags."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from xml.etree import ElementTree

from tifffile import RESUNIT, TiffFile, TiffPage

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.caption import MAX_CAPTION_FRACTION
from gbmcore.imaging.decoded import (
    DIFFRACTION_MESSAGE,
    NUMBER_PATTERN,
    RESIZED_MESSAGE,
    StatedScale,
    get_resize_doubt,
    parse_stated_scale,
    require_square_pixels,
)
from gbmcore.imaging.editors import get_imagej_info, is_saved_by_converter, is_saved_by_editor
from gbmcore.imaging.grid import Box

# No printer, scanner or camera sensor has pixels this fine, so a finer resolution is the specimen's.
MIN_PRINT_NM_PER_PX = 1000.0
PRINT_DPI = (72, 96, 144, 150, 200, 300, 600, 1200, 2400)
RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
CAMERA_BINNINGS = (2, 3, 4, 8)
EDITED_MESSAGE = "The file was saved by an image editor or converter, which may have resized it."


def parse_tiff_scales(tiff: TiffFile, page: TiffPage) -> tuple[StatedScale, ...]:
    """Return every scale that `tiff` states for `page`, the microscope's own first."""
    scales = [scale for read_scale in SCALE_READERS if (scale := read_scale(tiff, page))]
    # ImageJ updates its own calibration when it resizes, but not the original's header in its Info.
    if not scales and (scale := _parse_amt(get_imagej_info(tiff), page, is_resaved=True)):
        scales = [scale]
    if all(scale.is_placeholder for scale in scales):
        require_square_pixels("TIFF resolution", *_read_pixel_spacing(page, (282, 283)))
    if is_saved_by_editor(tiff, page):
        scales = [replace(scale, doubt=scale.doubt or EDITED_MESSAGE) for scale in scales]
    return tuple(scales)


def parse_slide_scale(tiff: TiffFile, page: TiffPage) -> StatedScale | None:
    """Return the scale of a light micrograph, which can be as coarse as a print resolution."""
    return _read_ome_scale(tiff, page) or _read_resolution_scale(tiff, page, math.inf)


def read_data_bar(tiff: TiffFile, page: TiffPage) -> Box | None:
    """Return an FEI data bar: the rows of `page` below the scanned rows that the header states."""
    image = (tiff.fei_metadata or {}).get("Image", {})
    rows = image.get("ResolutionY", 0)
    if image.get("ResolutionX") == page.imagewidth and 0 < rows < page.imagelength:
        return Box(rows, 0, page.imagelength, page.imagewidth)
    return None


def _read_description(page: TiffPage) -> str:
    values = (tag.value for tag in page.tags.getall(270) or ())
    return "\n".join(value.decode("latin-1") if isinstance(value, bytes) else str(value) for value in values)


def _search_group(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.IGNORECASE | re.DOTALL)
    return match[1] if match else None


def _parse_number(prefix: str, text: str) -> float:
    """Return the number after `prefix` in `text`, with a decimal point or comma; 0 if there is none."""
    return float((_search_group(rf"{prefix}\s*({NUMBER_PATTERN})", text) or "0").replace(",", "."))


def _invert_density(pixels_per_unit: float) -> float:
    return 1 / pixels_per_unit if pixels_per_unit else 0.0


def _read_olympus_scale(tiff: TiffFile, page: TiffPage) -> StatedScale | None:
    header = page.tags.valueof(33560)
    if not isinstance(header, dict):
        return None
    return parse_stated_scale(
        "Olympus/EMSIS header", header.get("pixelsizex", 0), header.get("pixelsizey"), "m"
    )


def _read_amt_scale(tiff: TiffFile, page: TiffPage) -> StatedScale | None:
    return _parse_amt(_read_description(page), page, is_resaved=is_saved_by_converter(page))


def _parse_amt(text: str, page: TiffPage, *, is_resaved: bool) -> StatedScale | None:
    px_per_unit = _parse_number(r"XpixCal\s*=", text)
    if not px_per_unit:
        return None
    if _search_group(r"[\r\n](Diffraction)[\r\n]", text):
        raise InvalidFileError(DIFFRACTION_MESSAGE, code="diffraction_pattern")
    if px_per_unit in PRINT_DPI:
        return StatedScale.create_placeholder("AMT header", f"the print resolution {px_per_unit:g}")
    # With no separators the unit runs into the next field, so only known spellings are taken.
    unit = _search_group(
        r"XpixCal.*?Unit\s*=\s*((?:1/)?(?:micron|micromet(?:er|re)|nanomet(?:er|re)|[uµμnm]m))", text
    )
    size_y = _invert_density(_parse_number(r"YpixCal\s*=", text))
    doubt = _get_amt_size_doubt(text, page, is_resaved=is_resaved)
    return parse_stated_scale("AMT header", 1 / px_per_unit, size_y, unit, doubt=doubt)


def _get_amt_size_doubt(text: str, page: TiffPage, *, is_resaved: bool) -> str | None:
    """Compare `page` with the size after "##fv3", which excludes the caption and may be the sensor's."""
    width_px, height_px = _parse_number(r"##fv\d", text), _parse_number(r"##fv\d\s+\d+\s", text)
    if not width_px:
        return EDITED_MESSAGE if is_resaved else None
    stated_binning = _parse_number(r"\bBin:", text)
    # A binned image and a copy reduced by the same factor differ only in the software that saved them.
    binnings = (stated_binning,) if stated_binning else () if is_resaved else CAMERA_BINNINGS
    for binning in (1, *binnings):
        rows, columns = height_px // binning, width_px // binning
        has_caption_below = page.imagewidth == columns and page.imagelength >= rows
        has_caption_beside = (
            page.imagelength == rows and 0 <= 1 - columns / page.imagewidth <= MAX_CAPTION_FRACTION
        )
        if has_caption_below or has_caption_beside:
            return None
    return RESIZED_MESSAGE


def _read_gatan_scale(tiff: TiffFile, page: TiffPage) -> StatedScale | None:
    size_x, size_y, unit = (page.tags.valueof(code) for code in (65009, 65010, 65003))
    if not isinstance(size_x, float):
        return None
    return parse_stated_scale("Gatan header", size_x, size_y, unit)


def _read_fei_scale(tiff: TiffFile, page: TiffPage) -> StatedScale | None:
    header = tiff.fei_metadata or {}
    scan = header.get("Scan") or header.get("EScan") or {}
    doubt = get_resize_doubt(header.get("Image", {}).get("ResolutionX"), page.imagewidth)
    return parse_stated_scale(
        "FEI header", scan.get("PixelWidth") or 0, scan.get("PixelHeight"), "m", doubt=doubt
    )


def _read_tia_scale(tiff: TiffFile, page: TiffPage) -> StatedScale | None:
    """Read tags 65450 to 65452, which TIA defines like XResolution, YResolution and ResolutionUnit."""
    if not isinstance(page.tags.valueof(65450), tuple):
        return None
    unit = RESOLUTION_UNITS.get(page.tags.valueof(65452))
    scale = parse_stated_scale("TIA header", *_read_pixel_spacing(page, (65450, 65451)), unit)
    return scale if scale and scale.width_nm < MIN_PRINT_NM_PER_PX else None


def _read_tvips_scale(tiff: TiffFile, page: TiffPage) -> StatedScale | None:
    header = tiff.tvips_metadata or {}  # PhysicalPixelSize is the sensor's
    doubt = get_resize_doubt(header.get("ImageSizeX"), page.imagewidth)
    size_x, size_y = header.get("PixelSizeX", 0), header.get("PixelSizeY")
    return parse_stated_scale("TVIPS header", size_x, size_y, "nm", doubt=doubt)


def _read_zeiss_scale(tiff: TiffFile, page: TiffPage) -> StatedScale | None:
    field = (tiff.sem_metadata or {}).get("ap_width", ())  # ap_pixel_size assumes 1,024 columns
    if len(field) != 3:
        return None
    stored_size = (tiff.sem_metadata or {}).get("dp_image_store", ("", ""))[1]  # such as "1024 * 768"
    doubt = get_resize_doubt(_parse_number("^", str(stored_size)), page.imagewidth)
    return parse_stated_scale("Zeiss header", field[1] / page.imagewidth, None, field[2], doubt=doubt)


def _read_jeol_scale(tiff: TiffFile, page: TiffPage) -> StatedScale | None:
    text = _read_description(page)
    if "<TemReporter" not in text:
        return None
    if _search_group(r"<ModeString>\s*(\w*DIFF)", text):
        raise InvalidFileError(DIFFRACTION_MESSAGE, code="diffraction_pattern")
    if _search_group(r"<EosMode>\s*(\w*ASID)", text):  # a scanned image's scale is not the camera's
        return None
    magnification = _parse_number("<SelectorValue>", text)
    size_x = _parse_number(r"<PixelsPerMeter>\s*<Horizontal>", text) * magnification
    size_y = _parse_number(r"<PixelsPerMeter>.*?<Vertical>", text) * magnification
    doubt = get_resize_doubt(_parse_number(r"<ImageSize>\s*<Width>", text), page.imagewidth)
    return parse_stated_scale(
        "JEOL header", _invert_density(size_x), _invert_density(size_y), "m", doubt=doubt
    )


def _read_ome_scale(tiff: TiffFile, page: TiffPage) -> StatedScale | None:
    if not tiff.is_ome:
        return None
    sizes = _find_ome_pixels(ElementTree.fromstring(tiff.ome_metadata or ""), page)
    size_x, size_y = (
        parse_stated_scale("OME header", float(sizes.get(name, 0)), None, sizes.get(f"{name}Unit", "µm"))
        for name in ("PhysicalSizeX", "PhysicalSizeY")
    )
    if not size_x or size_x.is_placeholder:
        return size_x
    doubt = get_resize_doubt(int(sizes.get("SizeX", 0)), page.imagewidth)
    return replace(size_x, height_nm=(size_y or size_x).width_nm, doubt=doubt)


def _find_ome_pixels(root: ElementTree.Element, page: TiffPage) -> dict[str, str]:
    """Return the attributes of the Pixels element that describes `page`; empty if that is ambiguous."""
    series = root.findall(".//{*}Pixels")
    by_index = [
        pixels
        for pixels in series
        if any(
            int(plane.get("IFD", 0)) == page.index and plane.findtext("{*}UUID") in (None, root.get("UUID"))
            for plane in pixels.findall("{*}TiffData")
        )
    ]
    size = str(page.imagewidth), str(page.imagelength)
    by_size = [pixels for pixels in series if (pixels.get("SizeX"), pixels.get("SizeY")) == size]
    by_both = [pixels for pixels in by_index if pixels in by_size]
    return next(
        (matches[0].attrib for matches in (by_both, by_size, by_index, series) if len(matches) == 1), {}
    )


def _read_pixel_spacing(page: TiffPage, tag_codes: tuple[int, int]) -> tuple[float, float]:
    """Return the units per pixel from two rational tags of pixels per unit; 0 for a missing tag."""
    fractions = [page.tags.valueof(code, (0, 1)) for code in tag_codes]
    size_x, size_y = (units / pixels if pixels else 0.0 for pixels, units in fractions)
    return size_x, size_y


def _read_resolution_scale(
    tiff: TiffFile, page: TiffPage, max_nm_per_px: float = MIN_PRINT_NM_PER_PX
) -> StatedScale | None:
    """Read the resolution tags in ImageJ's unit or, if far too fine for print, in their own."""
    size_x, size_y = _read_pixel_spacing(page, (282, 283))
    imagej = tiff.imagej_metadata or {}
    unit = imagej.get("unit")
    if unit and unit not in ("inch", "cm", "mm"):
        is_print_resolution = (
            page.tags.valueof(296) == RESUNIT.INCH and round(_invert_density(size_x), 3) in PRINT_DPI
        )
        doubt = EDITED_MESSAGE if is_saved_by_converter(page) else None
        doubt = "Its resolution looks like a print setting." if is_print_resolution else doubt
        scale = parse_stated_scale("ImageJ calibration", size_x, size_y, unit, doubt=doubt, allow_unity=True)
        vertical = parse_stated_scale("", size_y, None, imagej.get("yunit", unit), allow_unity=True)
        return scale and replace(scale, height_nm=(vertical or scale).width_nm)
    unit = unit or RESOLUTION_UNITS.get(page.tags.valueof(296))
    doubt = EDITED_MESSAGE if is_saved_by_converter(page) else None
    scale = parse_stated_scale("TIFF resolution", size_x, size_y, unit, doubt=doubt)
    return scale if scale and scale.width_nm < max_nm_per_px else None


SCALE_READERS: tuple[Callable[[TiffFile, TiffPage], StatedScale | None], ...] = (
    _read_olympus_scale,
    _read_amt_scale,
    _read_gatan_scale,
    _read_fei_scale,
    _read_tia_scale,
    _read_tvips_scale,
    _read_zeiss_scale,
    _read_jeol_scale,
    _read_ome_scale,
    _read_resolution_scale,
)
