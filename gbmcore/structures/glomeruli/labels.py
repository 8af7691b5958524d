"""Readers' outlines and verdicts on a slide, and how they combine with a model's objects.

A verdict is a label with the outline of the detection that it judges. It therefore holds in later rounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, reduce

import numpy as np
import shapely

from gbmcore.imaging.calibration import PixelSize
from gbmcore.segmentation.slide_model import SlideClass
from gbmcore.statistics.light_microscopy import SlideFigures
from gbmcore.structures.glomeruli.analysis import SlideAnalysis, compute_figures
from gbmcore.structures.glomeruli.objects import SlideObject, list_polygons
from gbmcore.structures.glomeruli.scores import DetectionScores, score_detections

MIN_SAME_OBJECT_OVERLAP = 0.5  # of the smaller outline
MAX_GLOMERULUS_NM = 700_000  # a wider outline is a region that was drawn with the wrong class
MIN_COMPLETE_COVERAGE = 0.99


class LabelKind(StrEnum):
    """The values are stored."""

    GLOMERULUS = "glomerulus"
    SCLEROTIC = "sclerotic_glomerulus"
    NOT_GLOMERULUS = "not_glomerulus"
    IFTA = "ifta"
    NOT_IFTA = "not_ifta"
    CORTEX = "cortex"
    GLOMERULI_REGION = "glomeruli_region"  # within it, every glomerulus has a label
    IFTA_REGION = "ifta_region"  # within it, all IFTA has a label


class LabelOrigin(StrEnum):
    """The values are stored."""

    DRAWN = "drawn"
    IMPORTED = "imported"
    REVIEWED = "reviewed"  # the outline is a model's
    CLICKED = "clicked"  # the outline is a circle of a typical size


GLOMERULUS_KINDS = (LabelKind.GLOMERULUS, LabelKind.SCLEROTIC, LabelKind.NOT_GLOMERULUS)


@dataclass(frozen=True)
class SlideLabel:
    key: str  # identifies the label across its versions
    kind: LabelKind
    origin: LabelOrigin
    geometry: shapely.Geometry  # (x, y) in full-resolution pixels
    is_independent: bool = False  # made without sight of a model's objects


@dataclass(frozen=True)
class LabelledSlide:
    """A slide's `labels`, oldest first, and its newest `analysis`."""

    shape: tuple[int, int]
    labels: Sequence[SlideLabel]
    analysis: SlideAnalysis | None = None
    tissue: shapely.Geometry | None = None

    @property
    def taught_classes(self) -> tuple[SlideClass, ...]:
        return self.analysis.classes if self.analysis else ()

    def unite_labels(self, kind: LabelKind) -> shapely.Geometry:
        return shapely.union_all([label.geometry for label in self.labels if label.kind is kind])

    @cached_property
    def cortex(self) -> shapely.Geometry | None:
        cortex = self.unite_labels(LabelKind.CORTEX)
        return None if cortex.is_empty else cortex

    @cached_property
    def cortical_tissue(self) -> shapely.Geometry | None:
        """The cortex without the glass that a loose outline encloses."""
        return self.cortex if self.cortex is None or self.tissue is None else self.cortex & self.tissue

    @property
    def counted_area(self) -> shapely.Geometry:
        """The cortex or, if that is not outlined, the whole slide."""
        return self.cortex or shapely.box(0, 0, *self.shape[::-1])

    @cached_property
    def marks(self) -> list[SlideLabel]:
        """The labels of single glomeruli and of look-alikes. Of two on one object, the newer one stands."""
        labels = [label for label in self.labels if label.kind in GLOMERULUS_KINDS]
        geometries = np.array([label.geometry for label in labels], object)
        # Two outlines are of one object if each holds the other's center.
        pairs = set(
            map(tuple, shapely.STRtree(geometries).query(shapely.centroid(geometries), "within").T.tolist())
        )
        replaced = {first for first, second in pairs if first < second and (second, first) in pairs}
        return [label for index, label in enumerate(labels) if index not in replaced]

    @cached_property
    def detections(self) -> list[SlideObject]:
        objects = self.analysis.objects if self.analysis else ()
        return [each for each in objects if each.class_name is not SlideClass.IFTA]

    @cached_property
    def judging_marks(self) -> dict[int, SlideLabel]:
        """The mark on each detection that has one, by the detection's index."""
        pairs = match_outlines(
            [each.polygon for each in self.detections], [each.geometry for each in self.marks]
        )
        return {detection: self.marks[mark] for detection, mark in pairs}

    @cached_property
    def unjudged_detections(self) -> list[SlideObject]:
        """The detections in the cortex that neither a mark nor a completely labelled region decides."""
        region = self.unite_labels(LabelKind.GLOMERULI_REGION)
        unmarked = [each for index, each in enumerate(self.detections) if index not in self.judging_marks]
        return [
            each for each in self._select_cortical(unmarked) if not region.intersects(each.polygon.centroid)
        ]

    @cached_property
    def labelled_glomeruli(self) -> list[SlideObject]:
        return [
            SlideObject(SlideClass(label.kind), max(list_polygons(label.geometry), key=shapely.area))
            for label in self.marks
            if label.kind is not LabelKind.NOT_GLOMERULUS
        ]

    @property
    def predicted_ifta(self) -> shapely.Geometry:
        return self.analysis.ifta if self.analysis else shapely.Polygon()

    @cached_property
    def ifta(self) -> shapely.Geometry:
        """The model's IFTA outside the labelled regions, then accepted patches, then strokes in order."""
        area = self.predicted_ifta - self.unite_labels(LabelKind.IFTA_REGION)
        for label in sorted(self.labels, key=lambda label: label.origin is not LabelOrigin.REVIEWED):
            if label.kind is LabelKind.IFTA:
                area |= label.geometry
            elif label.kind is LabelKind.NOT_IFTA:
                area -= label.geometry
        return area

    def is_complete(self, region_kind: LabelKind) -> bool:
        """Return whether the regions of `region_kind` cover `counted_area`."""
        target = self.counted_area
        return (self.unite_labels(region_kind) & target).area >= MIN_COMPLETE_COVERAGE * target.area

    def compute_best_figures(self, pixel_size: PixelSize) -> SlideFigures:
        """Return the figures of the cortex, with readers' labels in place of the model's objects."""
        classes = set(self.taught_classes)
        if self.is_complete(LabelKind.GLOMERULI_REGION):
            classes.add(SlideClass.GLOMERULUS)
        if SlideClass.GLOMERULUS in classes and not self.unjudged_detections:
            classes.add(SlideClass.SCLEROTIC)
        if self.is_complete(LabelKind.IFTA_REGION):
            classes.add(SlideClass.IFTA)
        objects = [*self._select_cortical(self.labelled_glomeruli), *self.unjudged_detections]
        return compute_figures(objects, self.ifta, classes, pixel_size, ifta_reference=self.cortical_tissue)

    def compute_automatic_figures(self, pixel_size: PixelSize) -> SlideFigures:
        """Return the figures of the model's untouched objects in the cortex."""
        objects = self._select_cortical(self.detections)
        return compute_figures(
            objects, self.predicted_ifta, self.taught_classes, pixel_size, ifta_reference=self.cortical_tissue
        )

    def score_glomeruli(self) -> DetectionScores:
        """Score the detections within the regions that were labelled without sight of any."""
        region = self._unite_independent(LabelKind.GLOMERULI_REGION)
        if SlideClass.GLOMERULUS not in self.taught_classes or region.is_empty:
            return DetectionScores()
        # Clipped, so that a glomerulus on the region's border is compared by the same part in both.
        return score_detections(
            *(_clip_objects(each, region) for each in (self.detections, self.labelled_glomeruli))
        )

    def compute_ifta_overlap(self) -> tuple[float, float]:
        """Return the areas of the intersection and the union with independently labelled IFTA, in px²."""
        if SlideClass.IFTA not in self.taught_classes:
            return 0.0, 0.0
        region = self._unite_independent(LabelKind.IFTA_REGION)
        predicted, expected = self.predicted_ifta & region, self.ifta & region
        return (predicted & expected).area, (predicted | expected).area

    def _unite_independent(self, kind: LabelKind) -> shapely.Geometry:
        return shapely.union_all(
            [each.geometry for each in self.labels if each.kind is kind and each.is_independent]
        )

    def _select_cortical(self, objects: Sequence[SlideObject]) -> list[SlideObject]:
        return [
            each for each in objects if self.cortex is None or self.cortex.intersects(each.polygon.centroid)
        ]


def match_outlines(
    first: Sequence[shapely.Geometry], second: Sequence[shapely.Geometry]
) -> list[tuple[int, int]]:
    """Return the index pairs of the outlines in `first` and `second` that mark the same object."""
    left, right = np.array(first, object), np.array(second, object)
    pairs = shapely.STRtree(right).query(left, "intersects")
    left, right = left[pairs[0]], right[pairs[1]]
    overlaps = shapely.area(shapely.intersection(left, right)) / np.minimum(
        shapely.area(left), shapely.area(right)
    )
    return [(a, b) for a, b in pairs.T[overlaps > MIN_SAME_OBJECT_OVERLAP].tolist()]


def _clip_objects(objects: Sequence[SlideObject], region: shapely.Geometry) -> list[SlideObject]:
    return [
        SlideObject(each.class_name, max(parts, key=shapely.area))
        for each in objects
        if (parts := list_polygons(each.polygon & region)) and region.intersects(each.polygon.centroid)
    ]


def decode_rings(rings: Sequence[Sequence[Sequence[float]]]) -> shapely.Geometry:
    """Return the area that `rings` enclose by the even-odd rule. A freehand ring may cross itself."""
    areas = [
        shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False)
        for ring in rings
        if len(ring) >= 3
    ]
    return shapely.MultiPolygon(list_polygons(reduce(shapely.symmetric_difference, areas, shapely.Polygon())))
