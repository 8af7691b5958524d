"""Synchronizes the draft with the canvas, so that every stroke is saved as soon as it is drawn."""

import json
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbmcore.errors import GbmError
from gbmcore.imaging.rle import apply_rle, encode_rle
from gbmcore.study.annotation.drafts import DraftChange, change_draft
from gbmcore.study.annotation.idempotency import apply_once
from gbmcore.study.annotation.masks import Drawing, open_drawing
from gbmcore.study.handle import Study
from gbmcore.web.canvas.outlines import Tool, rasterize_shape
from gbmcore.web.canvas.shapes import convert_to_shape, get_untransformed_points, is_open_polygon

Objects = list[dict[str, Any]]


@dataclass(frozen=True)
class CanvasReport:
    """What outline.js sends along with the canvas's objects."""

    stream: str | None = None  # identifies the browser's journal; the canvas's bin starts a new one
    number: int = 0  # of the last journal edit that the objects include
    removal_count: int = 0  # presses of Undo and of Delete selected


class Sketch:
    """The state of one mounted canvas. The mask is a base mask with the canvas's objects applied in order."""

    def __init__(self, study: Study, drawing: Drawing, size: tuple[int, int]) -> None:
        self.study, self.image, self.base_id = study, drawing.image, drawing.base_id
        self.warning: str | None = None
        self._px_per_canvas_px = np.array(self.image.shape[::-1]) / size
        self._base_mask = self._saved_mask = drawing.mask
        self._objects: Objects = []
        self._report = self._acknowledged_report = CanvasReport()
        self._runs_cache: dict[str, list[int]] = {}
        self._closed_first_edges: set[tuple[int, ...]] = set()
        self._abandoned_polygons: dict[int, dict[str, Any]] = {}  # by index among the applied objects
        self._applied_objects: Objects = []
        self._lock = threading.Lock()  # a rerun starts before the one that it interrupts has stopped

    def save_objects(self, objects: Objects, report: CanvasReport) -> bool:
        """Save the changes in `objects` since the last call, and return whether there were any."""
        with self._lock:
            has_changed = objects != self._objects
            if has_changed:
                self._apply_objects(objects, report)
                self._report = report  # one that precedes its objects stays pending until they change
            if report.stream and report != self._acknowledged_report:
                # The receipt makes replay_outline skip the journal's copy of these objects.
                apply_once(self.study, report.stream, {report.number: None}, lambda _: None, quiet=True)
                self._acknowledged_report = report
            return has_changed

    def _apply_objects(self, objects: Objects, report: CanvasReport) -> None:
        is_removal = report.removal_count > self._report.removal_count
        is_reset = self._report.stream not in (None, report.stream)
        if is_reset or (not is_removal and self._was_cleared(objects)):
            self._base_mask, self._applied_objects, self._abandoned_polygons = self._saved_mask, [], {}
        applied_objects = self._select_objects(objects, is_removal=is_removal)
        self.warning = None
        operations = [
            (self._rasterize_object(item), Tool(item["stroke"]) is not Tool.REMOVE)
            for item in applied_objects
        ]
        with self.study.transaction(quiet=True):
            self._merge_external_changes()
            mask = self._base_mask.copy()
            for runs, is_added in operations:
                apply_rle(mask, runs, value=is_added)
            changes = [
                DraftChange(True, encode_rle(mask > self._saved_mask)),
                DraftChange(False, encode_rle(mask < self._saved_mask)),
            ]
            if any(change.runs for change in changes):
                change_draft(self.study, self.image.image_id, changes, base_id=self.base_id)
        self._saved_mask, self._objects, self._applied_objects = mask, objects, applied_objects

    def _select_objects(self, objects: Objects, *, is_removal: bool) -> Objects:
        """Return the objects that make up the mask. An open polygon counts as if it were closed."""
        self._closed_first_edges.update(_get_first_edge(item) for item in objects if "points" in item)
        # Undo reopens a closed polygon, which the reader then means to drop.
        selected = [
            item
            for item in objects
            if not (is_open_polygon(item) and _get_first_edge(item) in self._closed_first_edges)
        ]
        # The canvas deletes an open polygon when its tool changes.
        starts = set(map(_get_start_point, objects))
        self._abandoned_polygons = {
            index: item
            for index, item in enumerate(self._applied_objects)
            if is_open_polygon(item)
            and _get_start_point(item) not in starts
            and (not is_removal or index in self._abandoned_polygons)
        }
        for index, item in self._abandoned_polygons.items():
            selected.insert(index, item)
        return selected

    def _merge_external_changes(self) -> None:
        """Merge into the base mask what another tab or a replayed journal has changed in the draft."""
        drawing = open_drawing(self.study, self.image.image_id)
        if drawing.is_draft:
            self._base_mask = np.where(drawing.mask != self._saved_mask, drawing.mask, self._base_mask)
            self._saved_mask = drawing.mask

    def _was_cleared(self, objects: Objects) -> bool:
        """Return whether the canvas was cleared or remounted. Unlike Undo, that keeps the mask."""
        if all(map(is_open_polygon, self._objects)):
            return False
        if not objects:
            return True
        first = {tuple(point) for point in get_untransformed_points(objects[0])}
        return not any(
            tuple(point) in first for item in self._objects for point in get_untransformed_points(item)
        )

    def _rasterize_object(self, item: dict[str, Any]) -> list[int]:
        cache_key = json.dumps(item, sort_keys=True)
        if cache_key not in self._runs_cache:
            try:
                shape = convert_to_shape(item, self._px_per_canvas_px)
                self._runs_cache[cache_key] = rasterize_shape(self.study, self.image, shape)
            except GbmError as error:
                self._runs_cache[cache_key], self.warning = [], f"The last stroke added nothing. {error}"
        return self._runs_cache[cache_key]


def _get_start_point(item: dict[str, Any]) -> tuple[int, ...]:
    return tuple(map(round, get_untransformed_points(item)[0]))


def _get_first_edge(item: dict[str, Any]) -> tuple[int, ...]:
    return tuple(map(round, get_untransformed_points(item)[:2].flat))
