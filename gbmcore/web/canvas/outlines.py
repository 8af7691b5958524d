"""The Outline step's shapes in image coordinates, and the replay of those that a browser left unsent."""

from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Annotated

import numpy as np
import shapely
from pydantic import Field, FiniteFloat

from gbmcore.errors import InvalidInputError
from gbmcore.imaging import decode_mask_geojson
from gbmcore.imaging.rle import encode_rle
from gbmcore.store.images import StudyImage
from gbmcore.study.annotation.drafts import DraftChange, change_draft
from gbmcore.study.annotation.idempotency import apply_once
from gbmcore.study.annotation.pixels import find_image
from gbmcore.study.handle import Study
from gbmcore.web.viewer.images import snap_to_membrane
from gbmcore.web.viewer.tasks import MAX_POINT_COUNT, Batch, Edit, Point

MIN_POLYGON_VERTEX_COUNT = 3


class Tool(Enum):
    """Each tool's stroke colour, which is the only record of the tool in a canvas object."""

    TRACE = "#F0E442C0"
    ADD = "#56B4E960"
    REMOVE = "#D55E0060"


@dataclass(frozen=True)
class Shape:
    tool: Tool
    corners: np.ndarray  # (x, y) from the top left corner of the micrograph
    width_px: float | None  # None for a polygon

    @property
    def points(self) -> np.ndarray:
        return self.corners[:, ::-1] - 0.5

    def rasterize(self, shape: tuple[int, int]) -> np.ndarray:
        """Return a mask of `shape` with the pixels whose centres the polygon or the stroke covers."""
        if self.width_px is not None:
            outline = shapely.LineString(self.corners).buffer(self.width_px / 2)
        elif len(self.corners) >= MIN_POLYGON_VERTEX_COUNT:
            outline = shapely.make_valid(shapely.Polygon(self.corners)).buffer(0)
        else:
            outline = shapely.Polygon()
        inside = outline.intersection(shapely.box(0, 0, *shape[::-1])).buffer(0)
        if inside.is_empty:
            return np.zeros(shape, bool)
        return decode_mask_geojson(shapely.to_geojson(inside), shape)


class OutlineEdit(Edit):
    """One `Shape`, as outline.js records it."""

    tool: Tool
    corners: list[Point] = Field(min_length=2, max_length=MAX_POINT_COUNT)
    width_px: Annotated[FiniteFloat, Field(gt=0)] | None


def rasterize_shape(study: Study, image: StudyImage, shape: Shape) -> list[int]:
    """Return the run-length encoded pixels of `shape`. Raise InvalidInputError if snapping refuses it."""
    is_traced = shape.tool is Tool.TRACE
    return encode_rle(
        snap_to_membrane(study, image, shape.points) if is_traced else shape.rasterize(image.shape)
    )


def replay_outline(study: Study, batch: Batch[OutlineEdit], image_id: int) -> None:
    """Apply to the draft those edits of `batch` that the canvas did not deliver over the websocket."""

    def apply_edits(edits: list[OutlineEdit]) -> None:
        image, changes = find_image(study, image_id), []
        for edit in edits:
            shape = Shape(edit.tool, np.array(edit.corners), edit.width_px)
            with suppress(InvalidInputError):  # a stroke that cannot be snapped adds nothing
                changes.append(
                    DraftChange(edit.tool is not Tool.REMOVE, rasterize_shape(study, image, shape))
                )
        if any(change.runs for change in changes):
            change_draft(study, image_id, changes, base_id=batch.base)

    apply_once(study, batch.stream, batch.edits_by_number, apply_edits, quiet=True)
