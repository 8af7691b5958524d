"""The tiles and thumbnails of a study's slides."""

import cv2
import numpy as np

from gbmcore.errors import InvalidFileError, InvalidInputError
from gbmcore.imaging import Box
from gbmcore.imaging.slide import Slide, open_cached_slide
from gbmcore.store import slides
from gbmcore.study.handle import Study
from gbmcore.study.roles import require_roles
from gbmcore.study.slides.intake import SLIDE_ROLES

TILE_PX, THUMBNAIL_PX = 512, 224
MAX_LEVEL = 20
JPEG_QUALITY = 88


@require_roles(*SLIDE_ROLES)
def render_tile(study: Study, slide_id: int, level: int, row: int, col: int) -> bytes:
    """Return one JPEG tile of the slide reduced by 2 to the power `level`."""
    slide, downsample = _open_study_slide(study, slide_id), 2 ** min(level, MAX_LEVEL)
    tile = Box(0, 0, TILE_PX, TILE_PX).translate(row * TILE_PX, col * TILE_PX)
    return _render_box(slide, tile.expand(0, 0, slide.compute_shape(downsample)), downsample)


@require_roles(*SLIDE_ROLES)
def render_square(study: Study, slide_id: int, row: int, col: int, side_px: int) -> bytes:
    """Return a JPEG thumbnail of the square of `side_px` around (`row`, `col`), moved to lie on the slide."""
    slide = _open_study_slide(study, slide_id)
    downsample = min(max(side_px, 1), *slide.shape) / THUMBNAIL_PX
    corner = np.array([row, col]) / downsample - THUMBNAIL_PX / 2
    top, left = (
        corner.clip(0, np.subtract(slide.compute_shape(downsample), THUMBNAIL_PX)).astype(int).tolist()
    )
    return _render_box(slide, Box(top, left, top + THUMBNAIL_PX, left + THUMBNAIL_PX), downsample)


@require_roles(*SLIDE_ROLES)
def render_overview(study: Study, slide_id: int) -> bytes:
    """Return a JPEG of the whole scanned area, which never includes the label."""
    slide = _open_study_slide(study, slide_id)
    downsample = max(slide.shape) / TILE_PX
    return _render_box(slide, Box(0, 0, *slide.compute_shape(downsample)), downsample)


def _open_study_slide(study: Study, slide_id: int) -> Slide:
    with study.read_transaction() as sql:
        slide_file = slides.fetch_slide_file(sql, slide_id)
    return open_cached_slide(study.files.path(slide_file))


def _render_box(slide: Slide, box: Box, downsample: float) -> bytes:
    if min(box.height_px, box.width_px) <= 0:
        raise InvalidInputError("This tile lies outside the slide.", code="tile_outside_slide")
    try:
        pixels = slide.read_region(box, downsample)
    except InvalidFileError:
        open_cached_slide.cache_clear()  # after one error, an OpenSlide handle refuses every read
        raise
    return cv2.imencode(
        ".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    )[1].tobytes()
