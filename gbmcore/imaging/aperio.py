"""Aperio ImageScope annotations. Vertices are (x, y) in full-resolution pixels."""

from typing import TYPE_CHECKING

import numpy as np

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.annotations import AREA, Shape, ShapeSet

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

ELLIPSE_TYPE = "2"  # whose two vertices are the corners of its bounding box
OPEN_KINDS = {"3": "arrow", "4": "ruler", "5": "point"}
ELLIPSE_VERTEX_COUNT = 48


def decode_aperio_xml(content: bytes) -> ShapeSet:
    """Return the regions of each layer. The class is the layer's name, or else its number."""
    from xml.etree import (
        ElementTree,
    )  # its parser, expat, limits entity expansion and loads no external entity

    try:
        root = ElementTree.fromstring(content)
        if root.tag != "Annotations":
            raise ValueError(f"The root element is {root.tag!r}.")
        return ShapeSet([shape for layer in root.iter("Annotation") for shape in _decode_layer(layer)])
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InvalidFileError(
            "It is not XML as Aperio ImageScope saves it, or it is damaged.", code="invalid_aperio_xml"
        ) from error


def _decode_layer(layer: Element) -> list[Shape]:
    import shapely

    # Every layer can have an attribute "Description"; any other attribute is named for the layer's class.
    attribute_names = (
        each.get("Value" if each.get("Name") == "Description" else "Name", "").strip()
        for each in layer.findall("Attributes/Attribute")
    )
    name = layer.get("Name", "").strip() or next(
        filter(None, attribute_names), f"Layer {layer.get('Id', '')}"
    )
    areas: list[np.ndarray] = []
    holes: list[np.ndarray] = []
    others = []
    for region in layer.iter("Region"):
        vertices = np.array(
            [[float(each.attrib[axis].replace(",", ".")) for axis in "XY"] for each in region.iter("Vertex")]
        )
        if region.get("Type") == ELLIPSE_TYPE and len(vertices) == 2:
            angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)
            vertices = vertices.mean(0) + np.ptp(vertices, axis=0) / 2 * np.column_stack(
                [np.cos(angles), np.sin(angles)]
            )
        if region.get("Type") in OPEN_KINDS or len(vertices) < 3:
            others.append(Shape(name, OPEN_KINDS.get(region.get("Type", ""), "point")))
        else:
            (holes if region.get("NegativeROA") == "1" else areas).append(vertices)
    hole_tree = shapely.STRtree([shapely.Polygon(hole) for hole in holes])
    return [
        Shape(
            name,
            AREA,
            [
                area,
                *(holes[index] for index in hole_tree.query(shapely.Polygon(area).buffer(0), "intersects")),
            ],
        )
        for area in areas
    ] + others
