"""Outlining a slide, and reviewing a model's glomeruli and IFTA on it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import shapely

from gbmcore.errors import InvalidInputError
from gbmcore.imaging import Box
from gbmcore.imaging.slide import split_box
from gbmcore.limits import MAX_ANNOTATION_SHAPES
from gbmcore.segmentation.slide_model import SlideClass
from gbmcore.store import slides
from gbmcore.store.slides import SlideRow
from gbmcore.structures.glomeruli.labels import LabelKind, LabelledSlide, LabelOrigin
from gbmcore.structures.glomeruli.objects import list_polygons
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles
from gbmcore.study.slides.state import (
    audit_slide,
    fetch_labels,
    get_shape,
    load_labelled_slide,
    record_sighting,
    refresh_figures,
)

IFTA_PATCH_NM = 1_000_000


@dataclass(frozen=True)
class LabelChange:
    """Sets the label `key`, or deletes it if `kind` is None. With no `geometry` it covers the cortex."""

    key: str
    kind: LabelKind | None = None
    origin: LabelOrigin = LabelOrigin.DRAWN
    geometry: shapely.Geometry | None = None


@dataclass(frozen=True)
class SlideTask:
    row: SlideRow
    labelled: LabelledSlide

    def list_ifta_patches(self) -> list[tuple[Box, shapely.Geometry]]:
        """Return the patches that cover the cortex, or else the tissue, each with the model's IFTA in it."""
        labelled = self.labelled
        if labelled.analysis is None or SlideClass.IFTA not in labelled.taught_classes:
            return []
        drawn = shapely.union_all(
            [
                each.geometry
                for each in labelled.labels
                if each.kind is LabelKind.IFTA_REGION and each.origin is not LabelOrigin.REVIEWED
            ]
        )
        area, patches = (labelled.cortex or labelled.analysis.tissue) - drawn, []
        proposed = labelled.predicted_ifta - drawn
        shapely.prepare(area)
        for box in split_box(Box(0, 0, *labelled.shape), round(IFTA_PATCH_NM / self.row["nm_per_px"])):
            if area.intersects(square := shapely.box(box.left, box.top, box.right, box.bottom)):
                patches.append((box, proposed & square))
        return patches


@require_roles(Role.PATHOLOGIST)
def open_labelling(study: Study, slide_id: int) -> SlideTask:
    """Return the slide with its labels and no prediction, so that new labels can be independent."""
    with study.read_transaction() as sql:
        row, label_rows = slides.fetch_slide(sql, slide_id), slides.fetch_labels(sql, slide_id)
    if any(label["author"] != study.user.name and label["kind"] != LabelKind.CORTEX for label in label_rows):
        record_sighting(study, slide_id, "labels")
    if any(label["origin"] == LabelOrigin.REVIEWED for label in label_rows):
        record_sighting(study, slide_id, "prediction")
    return SlideTask(row, replace(load_labelled_slide(study, slide_id, get_shape(row))[0], analysis=None))


@require_roles(Role.PATHOLOGIST)
def open_slide_review(study: Study, slide_id: int) -> SlideTask:
    """Return the slide with its labels and newest prediction, and record that the user has seen it."""
    task = open_labelling(study, slide_id)
    labelled, _ = load_labelled_slide(study, slide_id, get_shape(task.row))
    if labelled.analysis:
        record_sighting(study, slide_id, "prediction")
    return SlideTask(task.row, labelled)


@require_roles(Role.PATHOLOGIST)
def change_labels(study: Study, slide_id: int, changes: Sequence[LabelChange]) -> None:
    """Apply `changes` in order. Earlier versions are kept."""
    with study.transaction() as sql:
        is_independent = "prediction" not in slides.fetch_sightings(sql, slide_id, study.user.name)
        for is_whole, group in groupby(
            changes, key=lambda change: bool(change.kind and change.geometry is None)
        ):
            batch = list(group)
            if is_whole:  # resolved here, since the earlier changes may have outlined the cortex
                target = LabelledSlide(
                    get_shape(slides.fetch_slide(sql, slide_id)), fetch_labels(sql, slide_id)
                ).counted_area
                batch = [replace(change, geometry=target) for change in batch]
            store_changes(study, slide_id, batch, "label slide", is_independent=is_independent)


def store_changes(
    study: Study, slide_id: int, changes: Sequence[LabelChange], action: str, *, is_independent: bool
) -> None:
    """Store `changes`, clipped to the slide, and audit them as `action`. An outline with no area deletes."""
    if len(changes) > MAX_ANNOTATION_SHAPES:
        raise InvalidInputError(
            f"One change may have {MAX_ANNOTATION_SHAPES:,} outlines at most.", code="polygons_too_complex"
        )
    with study.transaction() as sql:
        row = slides.fetch_slide(sql, slide_id)
        frame, label_rows = shapely.box(0, 0, row["width_px"], row["height_px"]), []
        for change in changes:
            parts = list_polygons(change.geometry & frame) if change.kind and change.geometry else []
            label_rows.append(
                {
                    "slide_id": slide_id,
                    "label_key": change.key,
                    "kind": change.kind.value if parts and change.kind else None,
                    "origin": change.origin.value,
                    "geometry_wkb": shapely.MultiPolygon(parts).wkb if parts else None,
                    "independent": is_independent and change.origin is not LabelOrigin.REVIEWED,
                    "author": study.user.name,
                }
            )
        slides.insert_labels(sql, label_rows)
        refresh_figures(study, slide_id, get_shape(row), row["nm_per_px"])
        audit_slide(study, action, row, new=Counter(label["kind"] or "deleted" for label in label_rows))
