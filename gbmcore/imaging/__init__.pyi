from .calibration import PixelSize, resolve_scale
from .caption import find_caption, get_specimen_box
from .discovery import find_micrographs
from .geojson import decode_mask_geojson, encode_mask_geojson, encode_segmentation_geojson
from .grid import PATCH_PX, Box, blank_caption, create_patch_grid, valid_area
from .mask_classes import AmbiguousMaskClassError
from .masks import (
    MASK_SUFFIXES,
    decode_mask_png,
    encode_mask_png,
    encode_segmentation_png,
    read_mask,
    read_segmentation,
    validate_mask,
)
from .micrograph import MICROGRAPH_SUFFIXES, Micrograph, read_micrograph
from .scalebar import find_scale_bar
from .sidecars import SIDECAR_SUFFIXES

__all__ = [
    "MASK_SUFFIXES",
    "MICROGRAPH_SUFFIXES",
    "PATCH_PX",
    "SIDECAR_SUFFIXES",
    "AmbiguousMaskClassError",
    "Box",
    "Micrograph",
    "PixelSize",
    "blank_caption",
    "create_patch_grid",
    "decode_mask_geojson",
    "decode_mask_png",
    "encode_mask_geojson",
    "encode_mask_png",
    "encode_segmentation_geojson",
    "encode_segmentation_png",
    "find_caption",
    "find_micrographs",
    "find_scale_bar",
    "get_specimen_box",
    "read_mask",
    "read_micrograph",
    "read_segmentation",
    "resolve_scale",
    "valid_area",
    "validate_mask",
]
