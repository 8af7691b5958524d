"""A slide's objects as the GeoJSON features that QuPath reads."""

from collections.abc import Iterable

import shapely

from gbmcore.imaging.geojson import create_feature
from gbmcore.segmentation.slide_model import SlideClass
from gbmcore.structures.glomeruli.objects import SlideObject

# From Okabe and Ito's palette, in colors that PAS and H&E lack.
CLASS_COLORS = {
    SlideClass.GLOMERULUS: (0, 158, 115),
    SlideClass.SCLEROTIC: (230, 159, 0),
    SlideClass.IFTA: (0, 114, 178),
}
COORDINATE_DECIMALS = 1


def create_features(objects: Iterable[SlideObject], *, class_prefix: str = "") -> list[dict]:
    return [
        create_polygon_feature(each.polygon, class_prefix + each.class_name, CLASS_COLORS[each.class_name])
        for each in objects
    ]


def create_polygon_feature(polygon: shapely.Polygon, class_name: str, color: tuple[int, ...]) -> dict:
    return create_feature({"type": "Polygon", "coordinates": encode_rings(polygon)}, class_name, color)


def encode_rings(polygon: shapely.Polygon) -> list[list[list[float]]]:
    """Return the outline of `polygon` and then its holes, each as (x, y) vertices."""
    rings = shapely.get_rings(polygon)
    return [shapely.get_coordinates(ring).round(COORDINATE_DECIMALS).tolist() for ring in rings]
