"""Running a slide model over a slide's tissue, one tile at a time."""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.imaging.grid import Box
from gbmcore.imaging.slide import Slide, split_box
from gbmcore.segmentation.slide_model import ALIGNMENT_PX, CELL_PX, SlideModel
from gbmcore.structures.glomeruli.tissue import WHITE, Tissue

BORDER_PX = 16  # of glass around the image, as in training; a reflection would look like round objects
MIN_SPLIT_SIDE_PX = 256


@dataclass(frozen=True)
class _Tile:
    window: Box  # what the network sees, at its working scale
    core: Box  # the part of the window whose output is used


def predict_cells(model: SlideModel, slide: Slide, tissue: Tissue) -> np.ndarray:
    """Return each class's probability, from 0 to 255, on the grid of `tissue`, which is the model's.

    The result is one byte for 64 working pixels, so it is small for any slide, and objects are extracted from
    it whole. No glomerulus is therefore ever split between tiles.
    """
    settings, downsample = model.settings, tissue.cell_px / CELL_PX
    shape = slide.compute_shape(downsample)
    cells = np.zeros((len(settings.classes), *tissue.mask.shape), np.uint8)
    for tile in _list_tiles(model, tissue.mask):
        pixels = _read_window(slide, tile.window, shape, downsample)
        probabilities = model.predict_probabilities(tissue.stain.normalize(pixels, settings.stain_density))
        target = cells[:, *_convert_to_cells(tile.core).slices]
        source = _convert_to_cells(tile.core.translate(-tile.window.top, -tile.window.left))
        target[:] = np.rint(255 * probabilities[:, *source.slices][:, : target.shape[1], : target.shape[2]])
    return cells


def _list_tiles(model: SlideModel, tissue_mask: np.ndarray) -> list[_Tile]:
    """Return the tiles that cover the tissue. Those of the fast recipe are fitted to it."""
    settings, margin_px = model.settings, model.settings.margin_px
    shape = [_round_up(side * CELL_PX) for side in tissue_mask.shape]
    covered = cv2.dilate(tissue_mask.view(np.uint8), np.ones((5, 5), np.uint8))
    cores = [
        core
        for core in split_box(Box(0, 0, *shape), settings.tile_px)
        if covered[_convert_to_cells(core).slices].any()
    ]
    if settings.recipe == "fast":
        cores = [part for core in cores for part in _fit_to_tissue(core, covered, margin_px)]
    padded_shape = tuple(side + 2 * BORDER_PX for side in shape)
    return [
        _Tile(
            core.translate(BORDER_PX, BORDER_PX)
            .expand(margin_px, margin_px, padded_shape)
            .translate(-BORDER_PX, -BORDER_PX),
            core,
        )
        for core in cores
    ]


def _fit_to_tissue(box: Box, covered: np.ndarray, margin_px: int) -> list[Box]:
    """Return boxes that hold the `covered` cells of `box`, halving it while that saves the network work."""
    left, top, width, height = (
        each * CELL_PX for each in cv2.boundingRect(covered[_convert_to_cells(box).slices])
    )
    if not width:
        return []
    corners = (
        top - top % ALIGNMENT_PX,
        left - left % ALIGNMENT_PX,
        _round_up(top + height),
        _round_up(left + width),
    )
    box = Box(*corners).translate(box.top, box.left)
    if (side_px := max(box.height_px, box.width_px)) < MIN_SPLIT_SIDE_PX:
        return [box]
    quarters = split_box(box, _round_up(side_px // 2))
    parts = [part for quarter in quarters for part in _fit_to_tissue(quarter, covered, margin_px)]
    return min(
        [box],
        parts,
        key=lambda boxes: sum(
            (each.height_px + 2 * margin_px) * (each.width_px + 2 * margin_px) for each in boxes
        ),
    )


def _read_window(slide: Slide, window: Box, shape: tuple[int, int], downsample: float) -> np.ndarray:
    """Return the pixels of `window`, white where it extends beyond the slide's `shape`."""
    inside = window.expand(0, 0, shape)
    return cv2.copyMakeBorder(
        slide.read_region(inside, downsample),
        inside.top - window.top,
        window.bottom - inside.bottom,
        inside.left - window.left,
        window.right - inside.right,
        cv2.BORDER_CONSTANT,
        value=WHITE,
    )


def _convert_to_cells(box: Box) -> Box:
    return Box(*(edge // CELL_PX for edge in box.edges))


def _round_up(length_px: int) -> int:
    return length_px + -length_px % ALIGNMENT_PX
