"""Cutting training examples from the labelled regions of a slide."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
import shapely.affinity

from gbmcore.imaging.grid import Box
from gbmcore.imaging.slide import Slide, split_box
from gbmcore.segmentation.slide_model import SlideClass, SlideRecipe
from gbmcore.structures.glomeruli.examples import BACKGROUND_BIT, CLASS_BITS, UNLABELLED, SlideExample
from gbmcore.structures.glomeruli.labels import LabelKind, LabelledSlide, LabelOrigin
from gbmcore.structures.glomeruli.objects import list_polygons
from gbmcore.structures.glomeruli.recipe import compute_example_downsample
from gbmcore.structures.glomeruli.tissue import Tissue, detect_tissue

EXAMPLE_SIDE_PX, CONTEXT_PX = 768, 64
GLASS_MARGIN_CELLS = 4  # glass this near to tissue is learnt as background
# A clicked glomerulus has no true outline, so only its center is certain, and the ring around it is unknown.
CLICK_CORE_SCALE, CLICK_RING_SCALE = 0.6, 1.6
SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class _Canvas:
    """The pixel grid of one example."""

    box: Box
    downsample: float

    def rasterize(self, geometry: shapely.Geometry) -> np.ndarray:
        mask = np.zeros((self.box.height_px, self.box.width_px), np.uint8)
        bounds = (
            np.array([self.box.left - 2, self.box.top - 2, self.box.right + 2, self.box.bottom + 2])
            * self.downsample
        )
        for polygon in list_polygons(geometry & shapely.box(*bounds)):
            rings = (shapely.get_coordinates(ring) / self.downsample for ring in shapely.get_rings(polygon))
            origin = np.array([self.box.left, self.box.top]) + 0.5
            vertices = [np.rint((ring - origin) * 2**SUBPIXEL_BITS).astype(np.int32) for ring in rings]
            cv2.fillPoly(mask, vertices, (1,), shift=SUBPIXEL_BITS)
        return mask.view(bool)


def cut_examples(
    slide: Slide, nm_per_px: float, labelled: LabelledSlide, recipe: SlideRecipe, max_count: int
) -> Iterator[SlideExample]:
    """Yield up to `max_count` examples that cover the labelled tissue, first those with most glomeruli."""
    downsample, tissue = compute_example_downsample(recipe, nm_per_px), detect_tissue(slide, nm_per_px)
    shape, layers = slide.compute_shape(downsample), _list_layers(labelled)
    area = shapely.union_all([geometry for geometry, _, _ in layers])
    marks = shapely.STRtree([label.geometry.centroid for label in labelled.marks])
    near_tissue = cv2.dilate(tissue.mask.view(np.uint8), np.ones((2 * GLASS_MARGIN_CELLS + 1,) * 2, np.uint8))
    cores = []
    for core in split_box(Box(0, 0, *shape), EXAMPLE_SIDE_PX):
        footprint = shapely.box(*(np.array([core.left, core.top, core.right, core.bottom]) * downsample))
        if (
            area.intersects(footprint)
            and _sample_tissue(near_tissue, tissue, _Canvas(core, downsample)).any()
        ):
            cores.append((len(marks.query(footprint)), core))
    for _, core in sorted(cores, key=lambda pair: -pair[0])[:max_count]:
        canvas = _Canvas(core.expand(CONTEXT_PX, CONTEXT_PX, shape), downsample)
        labels = np.full((canvas.box.height_px, canvas.box.width_px), UNLABELLED, np.uint8)
        for geometry, kept_bits, set_bits in layers:
            mask = canvas.rasterize(geometry)
            labels[mask] = labels[mask] & kept_bits | set_bits
        labels[~_sample_tissue(near_tissue, tissue, canvas)] = UNLABELLED
        if (labels != UNLABELLED).any():
            yield SlideExample(
                slide.read_region(canvas.box, downsample), labels, nm_per_px * downsample, tissue.stain
            )


def _list_layers(labelled: LabelledSlide) -> list[tuple[shapely.Geometry, int, int]]:
    """Return, in painting order, each area with the label bits that it keeps and those that it sets."""
    ifta_bit, ifta_region = CLASS_BITS[SlideClass.IFTA], labelled.unite_labels(LabelKind.IFTA_REGION)
    no_glomerulus = BACKGROUND_BIT | ifta_bit
    layers = [
        (labelled.unite_labels(LabelKind.GLOMERULI_REGION), no_glomerulus, 0),
        (labelled.unite_labels(LabelKind.NOT_GLOMERULUS), no_glomerulus, 0),
        (ifta_region - labelled.ifta, UNLABELLED - ifta_bit, 0),
        (ifta_region & labelled.ifta, 0, ifta_bit),
        # A detection that nobody has judged may be a sclerotic glomerulus within the IFTA.
        (shapely.union_all([each.polygon for each in labelled.unjudged_detections]), 0, UNLABELLED),
    ]
    glomeruli = [label for label in labelled.marks if label.kind is not LabelKind.NOT_GLOMERULUS]
    clicked = [label.geometry for label in glomeruli if label.origin is LabelOrigin.CLICKED]
    layers.append((shapely.union_all([_scale(each, CLICK_RING_SCALE) for each in clicked]), 0, UNLABELLED))
    for name in (SlideClass.GLOMERULUS, SlideClass.SCLEROTIC):
        outlines = [
            _scale(label.geometry, CLICK_CORE_SCALE)
            if label.origin is LabelOrigin.CLICKED
            else label.geometry
            for label in glomeruli
            if label.kind == name
        ]
        layers.append((shapely.union_all(outlines), 0, CLASS_BITS[name]))
    return layers


def _scale(geometry: shapely.Geometry, factor: float) -> shapely.Geometry:
    return shapely.affinity.scale(geometry, factor, factor)


def _sample_tissue(mask: np.ndarray, tissue: Tissue, canvas: _Canvas) -> np.ndarray:
    """Return `mask`, which is on the grid of `tissue`, on the grid of `canvas`."""
    rows, cols = (
        np.minimum(
            (np.arange(each.start, each.stop) + 0.5) * canvas.downsample / tissue.cell_px, size - 1
        ).astype(int)
        for each, size in zip(canvas.box.slices, mask.shape, strict=True)
    )
    return mask[rows][:, cols] > 0
