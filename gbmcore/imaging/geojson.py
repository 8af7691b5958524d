"""QuPath annotations. Coordinates of areas and lines are (x, y) in pixels, from the top left corner."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.annotations import (
    AREA,
    LINE,
    MEMBRANE_CLASS,
    UNCLASSIFIED,
    Caliper,
    Shape,
    ShapeSet,
    extract_segmentation,
    iterate_regions,
)
from gbmcore.imaging.polygons import trace_polygons
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.limits import MAX_MASK_PAYLOAD_MB

MEMBRANE_COLOR, EXCLUSION_COLOR, CALIPER_COLOR = (0, 158, 115), (213, 94, 0), (240, 228, 66)


def encode_mask_geojson(mask: np.ndarray) -> str:
    return encode_segmentation_geojson(Segmentation.from_mask(mask))


def encode_segmentation_geojson(segmentation: Segmentation, calipers: Sequence[Caliper] = ()) -> str:
    """Write one annotation per component along the pixel edges, so that a round trip changes nothing."""
    features = [
        create_feature(
            polygon.__geo_interface__, name, MEMBRANE_COLOR if name == MEMBRANE_CLASS else EXCLUSION_COLOR
        )
        for name, region in iterate_regions(segmentation)
        for polygon in trace_polygons(region)
    ]
    for caliper in calipers:
        ends = [(col + 0.5, row + 0.5) for row, col in (caliper.start, caliper.end)]
        features.append(
            create_feature({"type": "LineString", "coordinates": ends}, caliper.class_name, CALIPER_COLOR)
        )
    collection = {"type": "FeatureCollection", "features": features}
    if segmentation.refusal:
        collection |= {"refusal": segmentation.refusal, "refusal_code": segmentation.refusal_code or ""}
    return json.dumps(collection, separators=(",", ":"))


def create_feature(geometry: dict, class_name: str, color: tuple[int, ...]) -> dict:
    properties = {"objectType": "annotation", "classification": {"name": class_name, "color": color}}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def decode_mask_geojson(text: str | bytes, shape: tuple[int, ...]) -> np.ndarray:
    return decode_segmentation_geojson(text, shape, None).mask


def decode_segmentation_geojson(
    text: str | bytes, shape: tuple[int, ...], mask_class: str | None
) -> Segmentation:
    return extract_segmentation(decode_geojson(text), shape, mask_class)


def is_geojson(signature: bytes) -> bool:
    """Return whether a file that starts with `signature` is JSON, in any Unicode encoding."""
    return signature.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"{", b"["))


def decode_geojson(text: str | bytes) -> ShapeSet:
    if len(text) > MAX_MASK_PAYLOAD_MB * 2**20:
        raise InvalidFileError(
            f"The GeoJSON is larger than the limit of {MAX_MASK_PAYLOAD_MB} MB.", code="mask_too_large"
        )
    try:
        document = json.loads(text)
        shapes = list(_iterate_shapes(document, UNCLASSIFIED))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InvalidFileError(
            "It is not GeoJSON as QuPath exports it, or it is damaged.", code="invalid_geojson"
        ) from error
    if isinstance(document, dict) and document.get("refusal"):
        return ShapeSet(shapes, str(document["refusal"]), str(document.get("refusal_code")))
    return ShapeSet(shapes)


def _iterate_shapes(node: dict | list, name: str) -> Iterator[Shape]:
    """Yield each geometry under `node`, with its feature's class or else its name."""
    if isinstance(node, list):
        for child in node:
            yield from _iterate_shapes(child, name)
    elif node["type"] == "Feature":
        properties = node.get("properties") or {}
        label = properties.get("classification") or {}
        if not isinstance(label, str):
            label = label.get("name") or ": ".join(label.get("names", ()))
        name = str(label or properties.get("name") or UNCLASSIFIED)
        if "arrowhead" in (properties.get("metadata") or ()):
            yield Shape(name, "arrow")
        else:
            yield from _iterate_shapes(node["geometry"] or [], name)
    elif node["type"] in ("FeatureCollection", "GeometryCollection"):
        yield from _iterate_shapes(node["features" if "features" in node else "geometries"], name)
    elif node["type"] in ("MultiPolygon", "MultiLineString"):
        for coordinates in node["coordinates"]:
            part = {"type": node["type"].removeprefix("Multi"), "coordinates": coordinates}
            yield from _iterate_shapes(part, name)
    elif node["type"] == "Polygon":
        if node["coordinates"]:
            yield Shape(name, AREA, [np.array(ring, float)[:, :2] for ring in node["coordinates"]])
    elif node["type"] == "LineString":
        vertices = np.array(node["coordinates"], float)[:, :2]
        yield Shape(name, LINE, [vertices]) if len(vertices) == 2 else Shape(name, "polyline")
    elif node["type"] in ("Point", "MultiPoint"):
        yield Shape(name, "point")
    else:
        raise ValueError(f"unknown geometry type {node['type']!r}")
