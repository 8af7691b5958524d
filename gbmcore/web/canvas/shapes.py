"""Conversion of the canvas's Fabric.js objects to shapes in image coordinates."""

from typing import Any

import numpy as np

from gbmcore.web.canvas.outlines import Shape, Tool

CURVE_STEPS = np.linspace(0, 1, 5)[1:, None]


def is_open_polygon(item: dict[str, Any]) -> bool:
    """Return whether `item` is an unclosed polygon: a path with a fill, which a stroke lacks."""
    return "path" in item and bool(item["fill"])


def get_untransformed_points(item: dict[str, Any]) -> np.ndarray:
    """Return the (x, y) canvas points of `item` before translation, scaling and rotation."""
    if "points" in item:
        return np.array([(point["x"], point["y"]) for point in item["points"]], float)
    points: list[np.ndarray] = []
    for command, *numbers in item["path"]:
        end = np.array(numbers[-2:], float)
        if command == "Q":
            t = CURVE_STEPS
            points.extend((1 - t) ** 2 * points[-1] + 2 * t * (1 - t) * numbers[:2] + t**2 * end)
        else:
            points.append(end)
    return np.array(points)


def convert_to_shape(item: dict[str, Any], px_per_canvas_px: np.ndarray) -> Shape:
    """Return `item` in image pixels. Fabric scales and rotates about the bounds' centre, at (left, top)."""
    points = get_untransformed_points(item)
    centered = points - (points.min(axis=0) + points.max(axis=0)) / 2
    scale = np.array([item[f"scale{axis}"] * (-1 if item[f"flip{axis}"] else 1) for axis in "XY"])
    cos, sin = np.cos(np.radians(item["angle"])), np.sin(np.radians(item["angle"]))
    transformed = (centered * scale) @ np.array([[cos, sin], [-sin, cos]]) + (item["left"], item["top"])
    is_polygon = "points" in item or is_open_polygon(item)
    width_px = None if is_polygon else item["strokeWidth"] * np.abs(scale * px_per_canvas_px).mean()
    return Shape(Tool(item["stroke"]), transformed * px_per_canvas_px, width_px)
