"""Detecting that a TIFF file was saved by software that resizes pixels without updating their scale."""

import re

from tifffile import TiffFile, TiffPage

EDITOR_PATTERN = re.compile(
    r"photoshop|lightroom|gimp|affinity|paint\.net|paint ?shop|photo-paint|pixelmator|irfanview|xnview|acdsee"
    r"|faststone|krita|photopea|(?:image|graphics)magick|libvips|windows photo",
    re.IGNORECASE,
)
XMP_TAG, PHOTOSHOP_TAG = 700, 34377
# ImageMagick and libvips write no Software tag, and are recognized by the tags that they always add.
IMAGEMAGICK_TAGS = (266, 274, 297)  # FillOrder, Orientation, PageNumber
LIBVIPS_TAGS, LIBVIPS_ROWS_PER_STRIP = (274, 339), 128  # Orientation, SampleFormat


def get_imagej_info(tiff: TiffFile) -> str:
    """Return the text in which ImageJ keeps the tags of the file that it opened."""
    return str((tiff.imagej_metadata or {}).get("Info", ""))


def is_saved_by_editor(tiff: TiffFile, page: TiffPage) -> bool:
    earlier_software = re.findall(r"^Software: (.*)", get_imagej_info(tiff), re.MULTILINE)
    software = " ".join(map(str, (page.software, page.tags.valueof(XMP_TAG, ""), *earlier_software)))
    return PHOTOSHOP_TAG in page.tags or bool(EDITOR_PATTERN.search(software))


def is_saved_by_converter(page: TiffPage) -> bool:
    """Return whether `page` has the tags of ImageMagick or libvips, which copy description and resolution."""
    is_imagemagick = all(code in page.tags for code in IMAGEMAGICK_TAGS)
    is_libvips = all(code in page.tags for code in LIBVIPS_TAGS) and (
        page.is_tiled or page.tags.valueof(278) == LIBVIPS_ROWS_PER_STRIP
    )
    return not page.software and (is_imagemagick or is_libvips)
