"""`analyze_slide`, the only path from a slide's pixels to its glomeruli and IFTA."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import shapely

from gbmcore.errors import NotMeasurableError
from gbmcore.imaging.calibration import PixelSize
from gbmcore.imaging.slide import NM2_PER_MM2, Slide
from gbmcore.segmentation.slide_model import CELL_PX, SlideClass, SlideModel
from gbmcore.statistics.light_microscopy import SlideFigures
from gbmcore.structures.glomeruli.objects import SlideObject, extract_glomeruli, list_polygons, trace_area
from gbmcore.structures.glomeruli.prediction import predict_cells
from gbmcore.structures.glomeruli.tissue import detect_tissue

MIN_IFTA_MM2 = 0.01  # a smaller focus is less than a few tubules


@dataclass(frozen=True)
class SlideAnalysis:
    """A model's objects on one slide. `figures` gives IFTA as a fraction of all `tissue`."""

    classes: tuple[SlideClass, ...]  # those that the model was taught
    objects: tuple[SlideObject, ...]
    tissue: shapely.Geometry
    pixel_size: PixelSize

    @property
    def figures(self) -> SlideFigures:
        glomeruli = [each for each in self.objects if each.class_name is not SlideClass.IFTA]
        return compute_figures(
            glomeruli, self.ifta, self.classes, self.pixel_size, ifta_reference=self.tissue
        )

    @cached_property
    def ifta(self) -> shapely.Geometry:
        return shapely.union_all(
            [each.polygon for each in self.objects if each.class_name is SlideClass.IFTA]
        )


def analyze_slide(slide: Slide, pixel_size: PixelSize, model: SlideModel) -> SlideAnalysis:
    """Segment `slide`. Raise NotMeasurableError on blank glass."""
    settings = model.settings
    tissue = detect_tissue(slide, pixel_size.nm_per_px, CELL_PX * settings.nm_per_px)
    if not tissue.mask.any():
        raise NotMeasurableError("The slide shows no stained tissue.", code="no_tissue")
    classes = tuple(map(SlideClass, settings.classes))
    cells = predict_cells(model, slide, tissue)
    objects: list[SlideObject] = []
    if SlideClass.GLOMERULUS in classes:
        objects += extract_glomeruli(cells, tissue.mask, settings, tissue.cell_px)
    if SlideClass.IFTA in classes:
        is_ifta = (cells[classes.index(SlideClass.IFTA)] >= 255 * settings.outline_threshold) & tissue.mask
        objects += [
            SlideObject(SlideClass.IFTA, polygon)
            for polygon in list_polygons(trace_area(is_ifta, tissue.cell_px))
            if compute_area_mm2(polygon, pixel_size) >= MIN_IFTA_MM2
        ]
    frame = shapely.box(0, 0, *slide.shape[::-1])  # the last cells extend beyond it
    clipped = (
        SlideObject(each.class_name, max(parts, key=shapely.area), each.confidence)
        for each in objects
        if (parts := list_polygons(each.polygon & frame))
    )
    return SlideAnalysis(classes, tuple(clipped), trace_area(tissue.mask, tissue.cell_px) & frame, pixel_size)


def compute_figures(
    glomeruli: Sequence[SlideObject],
    ifta: shapely.Geometry,
    classes: Collection[SlideClass],
    pixel_size: PixelSize,
    *,
    ifta_reference: shapely.Geometry | None,
) -> SlideFigures:
    """Count `glomeruli`, and measure `ifta` within `ifta_reference`. A class not in `classes` gives None."""
    names = [each.class_name for each in glomeruli]
    ifta_mm2 = reference_mm2 = None
    if SlideClass.IFTA in classes and ifta_reference is not None and ifta_reference.area:
        ifta_mm2, reference_mm2 = (
            compute_area_mm2(each, pixel_size) for each in (ifta & ifta_reference, ifta_reference)
        )
    return SlideFigures(
        len(names) if SlideClass.GLOMERULUS in classes else None,
        names.count(SlideClass.SCLEROTIC) if SlideClass.SCLEROTIC in classes else None,
        ifta_mm2,
        reference_mm2,
    )


def compute_area_mm2(geometry: shapely.Geometry, pixel_size: PixelSize) -> float:
    return geometry.area * pixel_size.nm_per_px**2 / NM2_PER_MM2
