"""Extracting glomeruli and areas of IFTA, as polygons, from a slide's probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from gbmcore.segmentation.slide_model import CELL_PX, SlideClass, SlideModelSettings

UPSAMPLING = 4  # outlines are traced between interpolated cells
# Two touching glomeruli are separated if the smaller one's radius exceeds that of their neck by this much.
MIN_NECK_DEPTH_NM = 12_000
CORE_CELL_COUNT = 4  # the most probable cells, whose mean is an object's confidence
OUTLINE_TOLERANCE_CELLS = 0.1
NM2_PER_UM2 = 1e6


@dataclass(frozen=True)
class SlideObject:
    """A glomerulus or an area of IFTA. `polygon` is (x, y) in full-resolution pixels from the top left."""

    class_name: SlideClass
    polygon: shapely.Polygon
    confidence: float | None = None  # a model's peak probability that it is a glomerulus


def extract_glomeruli(
    cells: np.ndarray, tissue_mask: np.ndarray, settings: SlideModelSettings, cell_px: float
) -> Iterator[SlideObject]:
    """Yield the glomeruli in the probabilities `cells`, each of which is `cell_px` slide pixels wide."""
    maps = dict(zip(settings.classes, cells, strict=True))
    sclerotic = maps.get(SlideClass.SCLEROTIC.value, np.zeros_like(cells[0]))
    total = cv2.add(maps[SlideClass.GLOMERULUS.value], sclerotic)
    threshold, pixel_nm = 255 * settings.outline_threshold, settings.nm_per_px * CELL_PX / UPSAMPLING
    count, components, boxes, _ = cv2.connectedComponentsWithStats((total >= threshold).view(np.uint8))
    for component, (left, top, width, height, _) in zip(range(1, count), boxes[1:], strict=True):
        window = np.s_[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
        is_own = components[window] == component
        if not tissue_mask[window][is_own].any():
            continue
        own_total = np.where(is_own | (components[window] == 0), total[window], 0)
        fine_total, fine_sclerotic = (
            cv2.resize(values.astype(np.float32), None, fx=UPSAMPLING, fy=UPSAMPLING)
            for values in (own_total, sclerotic[window])
        )
        for mask in split_touching(fine_total >= threshold, MIN_NECK_DEPTH_NM / pixel_nm):
            confidence = float(np.sort(fine_total[mask])[-CORE_CELL_COUNT * UPSAMPLING**2 :].mean()) / 255
            area_um2 = mask.sum() * pixel_nm**2 / NM2_PER_UM2
            if confidence >= settings.detection_threshold and area_um2 >= settings.min_glomerulus_um2:
                is_sclerotic = 2 * fine_sclerotic[mask].sum() > fine_total[mask].sum()
                origin = np.array([window[1].start, window[0].start])
                outline = (_trace_outline(mask) / UPSAMPLING + origin) * cell_px
                polygon = shapely.Polygon(outline).simplify(OUTLINE_TOLERANCE_CELLS * cell_px)
                yield SlideObject(
                    SlideClass.SCLEROTIC if is_sclerotic else SlideClass.GLOMERULUS,
                    max(list_polygons(polygon.buffer(0)), key=shapely.area),
                    round(confidence, 3),
                )


def split_touching(mask: np.ndarray, min_neck_depth_px: float) -> list[np.ndarray]:
    """Return one mask for each round object in `mask`, by a watershed of its distance transform."""
    from scipy.ndimage import binary_fill_holes
    from skimage.morphology import reconstruction
    from skimage.segmentation import watershed

    if not mask.any():
        return []
    mask = binary_fill_holes(mask)
    distance = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    # The h-maxima transform merges the peaks between which the neck is shallow.
    flattened = reconstruction(distance - min_neck_depth_px, distance)
    labels = watershed(-flattened, mask=mask, connectivity=2)
    return [labels == label for label in np.unique(labels) if label]


def _trace_outline(mask: np.ndarray) -> np.ndarray:
    """Return the (x, y) vertices of the longest boundary of `mask`, along its pixels' edges."""
    from skimage.measure import find_contours

    return max(find_contours(np.pad(mask, 1), 0.5), key=len)[:, ::-1] - 0.5


def trace_area(mask: np.ndarray, cell_px: float) -> shapely.Geometry:
    """Return the area of `mask`, whose cells are `cell_px` slide pixels wide, in slide coordinates."""
    from gbmcore.imaging.polygons import trace_polygons

    area = shapely.MultiPolygon(trace_polygons(mask))
    return shapely.transform(area, lambda vertices: vertices * cell_px)


def list_polygons(geometry: shapely.Geometry) -> list[shapely.Polygon]:
    """Return the polygons of `geometry`, without the lines and points that an intersection can leave."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return [part for part in parts if isinstance(part, shapely.Polygon) and part.area > 0]
