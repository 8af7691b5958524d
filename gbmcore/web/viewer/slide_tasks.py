"""The JSON state that the viewer loads for a slide, the handler of its edits, and the slide's images."""

from typing import Annotated, Any

import shapely
from pydantic import BaseModel, Field, FiniteFloat
from starlette.responses import Response

from gbmcore.store.slides import format_slide_label
from gbmcore.structures.glomeruli.features import encode_rings
from gbmcore.structures.glomeruli.labels import (
    GLOMERULUS_KINDS,
    MAX_GLOMERULUS_NM,
    LabelKind,
    LabelOrigin,
    decode_rings,
)
from gbmcore.structures.glomeruli.objects import list_polygons
from gbmcore.study.annotation.idempotency import apply_once
from gbmcore.study.handle import Study
from gbmcore.study.slides import labelling, pixels
from gbmcore.web.viewer.tasks import MAX_POINT_COUNT, Batch, Edit, Name

Ring = Annotated[list[tuple[FiniteFloat, FiniteFloat]], Field(max_length=10 * MAX_POINT_COUNT)]


class LabelPayload(BaseModel):
    key: Name
    kind: LabelKind | None = None
    origin: LabelOrigin = LabelOrigin.DRAWN
    rings: list[Ring] | None = None


class SlideEdit(Edit):
    changes: list[LabelPayload]


def get_slide_state(study: Study, slide_id: int, stage: str) -> dict[str, Any]:
    task = (labelling.open_labelling if stage == "outline" else labelling.open_slide_review)(study, slide_id)
    detections = task.labelled.unjudged_detections if stage == "glomeruli" else []
    counted_keys = {
        mark.key
        for mark in task.labelled.marks
        if task.labelled.counted_area.intersects(mark.geometry.centroid)
    }
    return {
        "max_glomerulus_px": MAX_GLOMERULUS_NM / task.row["nm_per_px"],
        "label": format_slide_label(slide_id),
        "labels": [
            {
                "key": each.key,
                "kind": each.kind,
                "origin": each.origin,
                "rings": _encode_geometry(each.geometry),
            }
            for each in task.labelled.labels
            if stage != "glomeruli" or each.kind not in GLOMERULUS_KINDS or each.key in counted_keys
        ],
        "detections": [
            {
                "key": "detection-{:.0f}-{:.0f}".format(*each.polygon.centroid.coords[0]),
                "kind": each.class_name,
                "origin": LabelOrigin.REVIEWED,
                "rings": encode_rings(each.polygon),
            }
            for each in detections
        ],
        "patches": [
            {"key": "patch-{}-{}-{}-{}".format(*box.edges), "box": box.edges, "rings": _encode_geometry(area)}
            for box, area in (task.list_ifta_patches() if stage == "ifta" else ())
        ],
    }


def edit_slide(study: Study, batch: Batch[SlideEdit], slide_id: int, stage: str) -> None:
    def apply_edits(edits: list[SlideEdit]) -> None:
        changes = [
            labelling.LabelChange(
                each.key, each.kind, each.origin, None if each.rings is None else decode_rings(each.rings)
            )
            for edit in edits
            for each in edit.changes
        ]
        labelling.change_labels(study, slide_id, changes)

    apply_once(study, batch.stream, batch.edits_by_number, apply_edits)


def get_tile_jpeg(study: Study, **position: int) -> Response:
    return Response(pixels.render_tile(study, **position), media_type="image/jpeg")


def get_square_jpeg(study: Study, **position: int) -> Response:
    return Response(pixels.render_square(study, **position), media_type="image/jpeg")


def _encode_geometry(geometry: shapely.Geometry) -> list[list[list[float]]]:
    return [ring for polygon in list_polygons(geometry) for ring in encode_rings(polygon)]
