"""ImageJ's .roi files and ROI sets.

ImageJ measures the vertices of areas from a pixel's top left corner, and those of lines from its centre
(`Roi.useLineSubpixelConvention`).
"""

import io
import json
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.annotations import (
    AREA,
    LINE,
    UNCLASSIFIED,
    Caliper,
    Shape,
    ShapeSet,
    extract_segmentation,
    iterate_regions,
)
from gbmcore.imaging.archives import ZIP_SIGNATURES, list_members, read_member
from gbmcore.imaging.polygons import Rings, trace_polygons
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.limits import MAX_MASK_PAYLOAD_MB

if TYPE_CHECKING:
    from roifile import ImagejRoi

ROI_SIGNATURE, ROI_SUFFIX = b"Iout", ".roi"
# ImageJ gives a pixel whose centre is exactly on an outline to the area left of it, else above it.
TIE_BREAK_PX = (1e-6, 1e-9)
OVAL_VERTEX_COUNT = 1024
SPLINE_STEPS_PER_NODE = 16
MAX_SPLINE_VERTICES = 4096  # unless there are more nodes
MAX_ROI_COUNT = 2_000  # of one micrograph; nesting is tested for every pair of overlapping outlines

_MOVE_TO, _LINE_TO, _CLOSE = 0, 1, 4  # java.awt.geom.PathIterator's segment types
# The ROI Manager's default name is [slice-]y-x, and it makes a repeated name unique with -1, -2 and so on.
_COUNTER = re.compile(r"^[\d-]+$|(?:-\d+)+$|(?<=^gbm)[ _]?\d+$", re.IGNORECASE)
_IGNORED_TYPES = {
    "FREELINE": "freehand line",
    "POLYLINE": "segmented line",
    "ANGLE": "angle",
    "POINT": "point",
}


def is_imagej(signature: bytes) -> bool:
    return signature.startswith((ROI_SIGNATURE, *ZIP_SIGNATURES))


def decode_segmentation_imagej(data: bytes, shape: tuple[int, ...], mask_class: str | None) -> Segmentation:
    return extract_segmentation(decode_imagej(data), shape, mask_class)


def decode_imagej(*files: bytes) -> ShapeSet:
    """Return the shapes of `files`, which are the .roi files and ROI sets of one micrograph."""
    from roifile import ImagejRoi

    rois, fields = [], {}
    for data in files:
        if len(data) > MAX_MASK_PAYLOAD_MB * 2**20:
            raise InvalidFileError(
                f"The file is larger than the limit of {MAX_MASK_PAYLOAD_MB} MB.", code="mask_too_large"
            )
        if data.startswith(ROI_SIGNATURE):
            rois.append(ImagejRoi.frombytes(data))
            continue
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = list_members(archive, max_total_mb=MAX_MASK_PAYLOAD_MB)
            if not is_roi_set(members):
                raise InvalidFileError("The ZIP file is not an ImageJ ROI set.", code="unsupported_format")
            for member in members:  # as in the ROI Manager, a member's name overrides the stored one
                roi = ImagejRoi.frombytes(read_member(archive, member))
                rois.append(replace(roi, name=PurePosixPath(member.filename).stem))
            with suppress(ValueError, TypeError):  # the comment of another program
                fields = dict(json.loads(archive.comment))
    if len(rois) > MAX_ROI_COUNT:
        raise InvalidFileError(f"It has more than {MAX_ROI_COUNT:,} ROIs.", code="polygons_too_complex")
    if len({roi.position or roi.z_position for roi in rois} - {0}) > 1:
        raise InvalidFileError(
            "Its ROIs belong to several slices of a stack. Save one set for each micrograph.",
            code="image_stack",
        )
    shapes = _subtract_nested_outlines([_convert_to_shape(roi) for roi in rois])
    if fields.get("refusal"):
        return ShapeSet(shapes, str(fields["refusal"]), str(fields.get("refusal_code")))
    return ShapeSet(shapes)


def is_roi_set(members: Sequence[zipfile.ZipInfo]) -> bool:
    """Return whether `members` are .roi files of one directory."""
    paths = [PurePosixPath(member.filename) for member in members]
    return all(path.suffix.lower() == ROI_SUFFIX and path.parent == paths[0].parent for path in paths)


def encode_roi_set(segmentation: Segmentation, calipers: Sequence[Caliper] = ()) -> bytes:
    """Return a RoiSet.zip with one composite ROI for each class, along the pixel edges, and the lines."""
    from roifile import ROI_TYPE, ImagejRoi

    rois = []
    for name, region in iterate_regions(segmentation):
        rings = [
            np.array(ring.coords)[:-1]
            for polygon in trace_polygons(region)
            for ring in (polygon.exterior, *polygon.interiors)
        ]
        path = np.concatenate([_encode_ring(ring) for ring in rings]).astype(np.float32)
        roi = ImagejRoi(roitype=ROI_TYPE.RECT, name=name, multi_coordinates=path, shape_roi_size=path.size)
        rois.append(_set_bounds(roi, np.concatenate(rings)))
    for number, caliper in enumerate(calipers, 1):
        (y1, x1), (y2, x2) = caliper.start, caliper.end
        name = f"{caliper.class_name.replace('/', ' ')}-{number}"
        roi = ImagejRoi(roitype=ROI_TYPE.LINE, name=name, x1=x1, y1=y1, x2=x2, y2=y2)
        rois.append(_set_bounds(roi, np.array([[x1, y1], [x2, y2]])))
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for roi in rois:  # ZipInfo has a fixed date, so that equal masks give equal files
            archive.writestr(zipfile.ZipInfo(roi.name + ROI_SUFFIX), roi.tobytes(), zipfile.ZIP_DEFLATED)
        if segmentation.refusal:
            fields = {"refusal": segmentation.refusal, "refusal_code": segmentation.refusal_code or ""}
            archive.comment = json.dumps(fields).encode()
    return output.getvalue()


def _encode_ring(ring: np.ndarray) -> np.ndarray:
    segments = np.column_stack([np.full(len(ring), _LINE_TO), ring])
    segments[0, 0] = _MOVE_TO
    return np.append(segments, _CLOSE)


def _set_bounds(roi: ImagejRoi, vertices: np.ndarray) -> ImagejRoi:
    roi.left, roi.top = np.floor(vertices.min(axis=0)).astype(int).tolist()
    roi.right, roi.bottom = np.ceil(vertices.max(axis=0)).astype(int).tolist()
    return roi


def _convert_to_shape(roi: ImagejRoi) -> Shape:
    name = _COUNTER.sub("", roi.name[:255].strip()) or UNCLASSIFIED
    if roi.subtype.name in ("TEXT", "ARROW", "IMAGE"):
        return Shape(name, roi.subtype.name.lower().replace("text", "text label"))
    if roi.roitype.name == "LINE" or (roi.roitype.name == "POLYLINE" and roi.n_coordinates == 2):
        return Shape(name, LINE, [np.asarray(roi.coordinates(), float) + 0.5])
    if roi.roitype.name not in ("POLYGON", "RECT", "OVAL", "FREEHAND", "TRACED"):
        return Shape(name, _IGNORED_TYPES.get(roi.roitype.name, "unknown shape"))
    return Shape(name, AREA, [ring + TIE_BREAK_PX for ring in _compute_rings(roi)])


def _compute_rings(roi: ImagejRoi) -> Rings:
    import shapely
    from roifile import ROI_OPTIONS

    try:
        rings = [np.asarray(ring, float) for ring in roi.coordinates(multi=True)]
    except NotImplementedError as error:
        raise InvalidFileError(
            "It has a composite ROI with curves. In ImageJ, choose Edit > Selection > Create Mask.",
            code="unsupported_roi",
        ) from error
    low, high = rings[0].min(axis=0), rings[0].max(axis=0)
    if roi.roitype.name == "OVAL":  # roifile's 32 vertices lose 0.6% of the area
        angles = np.linspace(0, 2 * np.pi, OVAL_VERTEX_COUNT, endpoint=False)
        return [(low + high) / 2 + (high - low) / 2 * np.column_stack([np.cos(angles), np.sin(angles)])]
    if roi.roitype.name == "RECT" and roi.rounded_rect_arc_size > 0:
        radius = min(roi.rounded_rect_arc_size, *(high - low)) / 2
        return [
            shapely.get_coordinates(shapely.box(*(low + radius), *(high - radius)).envelope.buffer(radius))
        ]
    return [_fit_spline(rings[0])] if roi.options & ROI_OPTIONS.SPLINE_FIT else rings


def _fit_spline(nodes: np.ndarray) -> np.ndarray:
    """Return the closed curve of ImageJ's Fit Spline, of which a file stores only the `nodes`."""
    from scipy.interpolate import CubicSpline

    closed = np.vstack([nodes, nodes[:1]])
    steps = np.sqrt(np.hypot(*np.diff(closed, axis=0).T)).clip(min=0.001)
    knots = np.append(0, np.cumsum(steps))
    sample_count = min(SPLINE_STEPS_PER_NODE * len(nodes), max(len(nodes), MAX_SPLINE_VERTICES))
    samples = np.linspace(0, knots[-1], sample_count, endpoint=False)
    return CubicSpline(knots, closed, bc_type="periodic")(samples)


def _subtract_nested_outlines(shapes: list[Shape]) -> list[Shape]:
    """Make an outline a hole of the outline of its class that encloses it.

    An ImageJ polygon has no hole, so a loop is drawn as an outer and an inner outline. Their union would fill
    the lumen.
    """
    import shapely

    indices = [
        index
        for index, shape in enumerate(shapes)
        if shape.kind == AREA and len(shape.rings) == 1 and len(shape.rings[0]) > 2
    ]
    if len(indices) < 2:
        return shapes
    polygons = shapely.make_valid([shapely.Polygon(shapes[index].rings[0]) for index in indices])
    areas_px = shapely.area(polygons)
    parents: dict[int, int] = {}
    for outer, inner in shapely.STRtree(polygons).query(polygons, predicate="contains_properly").T:
        is_same_class = shapes[indices[outer]].class_name == shapes[indices[inner]].class_name
        if is_same_class and areas_px[outer] >= areas_px[parents.get(inner, outer)]:
            parents[inner] = outer
    merged: list[Shape | None] = list(shapes)
    rings_by_index = {indices[outer]: list(shapes[indices[outer]].rings) for outer in parents.values()}
    for inner, outer in parents.items():
        rings_by_index[indices[outer]].extend(shapes[indices[inner]].rings)
        merged[indices[inner]] = None
    for index, rings in rings_by_index.items():
        merged[index] = replace(shapes[index], rings=rings)
    return [shape for shape in merged if shape]
