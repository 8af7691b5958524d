"""The JSON state that the viewer loads for a task, and the handlers of its edits."""

import hashlib
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.imaging import Box
from gbmcore.imaging.rle import apply_rle, encode_rle
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.store.images import StudyImage
from gbmcore.store.reviews import VerdictKind
from gbmcore.study.annotation import calipers, drafts
from gbmcore.study.annotation.exclusions import EXCLUSION_LABELS, apply_exclusion_runs, encode_exclusion_runs
from gbmcore.study.annotation.idempotency import apply_once
from gbmcore.study.annotation.masks import Drawing, open_drawing
from gbmcore.study.annotation.pixels import find_image
from gbmcore.study.annotation.regions import Region
from gbmcore.study.handle import Study
from gbmcore.study.review.outcomes import WHOLE_IMAGE, get_patch_boxes
from gbmcore.study.review.verdicts import Review, Verdict, open_review, record_verdicts
from gbmcore.web.viewer.images import snap_to_membrane

MAX_EDIT_COUNT = 1_000
MAX_POINT_COUNT = 20_000

Count = Annotated[int, Field(ge=0, lt=2**31)]
Name = Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
Point = tuple[FiniteFloat, FiniteFloat]
Line = tuple[Point, Point]


class Edit(BaseModel):
    number: Count


class Batch[EditType: Edit](BaseModel):
    owner: str
    stream: Name
    base: Count | None  # the version or prediction that was on screen
    edits: list[EditType] = Field(max_length=MAX_EDIT_COUNT)

    @property
    def edits_by_number(self) -> dict[int, EditType]:
        return {edit.number: edit for edit in self.edits}


class Stroke(BaseModel):
    points: list[Point] = Field(min_length=2, max_length=MAX_POINT_COUNT)


class DrawingEdit(Edit):
    present: bool = True
    runs: list[Count] = []
    trace: Stroke | None = None  # replaces `runs` if the page closed before the stroke was snapped
    region: Region | None = None
    exclusions: dict[Count, list[Count]] = {}


class VerdictPayload(BaseModel):
    patch: int
    verdict: VerdictKind
    reason: str | None = None
    fix: list[Count] | None = None
    exclusions: dict[Count, list[Count]] | None = None


class ReviewEdit(Edit):
    verdicts: list[VerdictPayload]


class CaliperEdit(Edit):
    line: Name | None = None
    ends: Line | None = None
    finished: bool = False


class ReadingCheck(BaseModel):
    reader: str
    seen: dict[str, Line] = {}


def get_owner_key(study: Study) -> str:
    """Return a key for this user and study, so that a shared browser never sends another user's edits."""
    return hashlib.sha256(f"{study.settings.key}/{study.user.name}".encode()).hexdigest()[:32]


def get_drawing_state(study: Study, image_id: int) -> dict[str, Any]:
    return _encode_drawing(open_drawing(study, image_id))


def get_correction_state(study: Study, image_id: int) -> dict[str, Any]:
    return _encode_drawing(drafts.open_correction(study, image_id))


def _encode_drawing(drawing: Drawing) -> dict[str, Any]:
    regions = [asdict(region) for region in drawing.regions]
    return encode_image(drawing.image) | {
        "base": drawing.base_id or drawing.model_mask_id,
        **encode_segmentation(drawing.segmentation),
        "regions": regions,
    }


def edit_drawing(study: Study, batch: Batch[DrawingEdit], image_id: int) -> None:
    def apply_edits(edits: list[DrawingEdit]) -> None:
        changes = []
        for edit in edits:
            with suppress(InvalidInputError):  # a trace that cannot be snapped adds nothing
                runs = get_snapped_runs(study, edit.trace, image_id)["runs"] if edit.trace else edit.runs
                changes.append(drafts.DraftChange(edit.present, runs, edit.region, edit.exclusions))
        if changes:
            drafts.change_draft(study, image_id, changes, base_id=batch.base)

    apply_once(study, batch.stream, batch.edits_by_number, apply_edits, quiet=True)


def get_snapped_runs(study: Study, stroke: Stroke, image_id: int) -> dict[str, list[int]]:
    return {"runs": encode_rle(snap_to_membrane(study, find_image(study, image_id), np.array(stroke.points)))}


def open_stage_review(study: Study, round: int, stage: str, image_id: int) -> Review:
    review = open_review(study, image_id, adjudicating=stage == "adjudicate")
    if review.round != round:
        raise ConflictError(
            f"Round {round} is closed. Reload the page for round {review.round}.", code="round_closed"
        )
    return review


def get_review_state(study: Study, round: int, stage: str, image_id: int) -> dict[str, Any]:
    review = open_stage_review(study, round, stage, image_id)
    patches = [
        {
            "patch": patch,
            "box": box.edges,
            "asked": patch in review.asked,
            "carried": patch in review.carried,
            "open": patch in review.asked if stage == "adjudicate" else patch not in review.carried,
        }
        for patch, box in get_patch_boxes(review.image.shape, whole=review.whole).items()
    ]
    return encode_image(review.image) | {
        "base": review.prediction_id,
        "closed": review.closed,
        "whole": review.whole,
        "can_fix": review.can_fix,
        **encode_segmentation(review.segmentation),
        "patches": patches,
        "verdicts": [_encode_verdict(verdict) for verdict in review.verdicts.values()],
        "proposals": {
            patch: list(map(_encode_verdict, proposed_verdicts))
            for patch, proposed_verdicts in review.proposals.items()
        },
    }


def edit_review(study: Study, batch: Batch[ReviewEdit], round: int, stage: str, image_id: int) -> None:
    def apply_edits(edits: list[ReviewEdit]) -> None:
        payloads = [verdict for edit in edits for verdict in edit.verdicts]
        boxes = {}
        if any(verdict.fix is not None or verdict.exclusions is not None for verdict in payloads):
            shape = find_image(study, image_id).shape
            boxes = get_patch_boxes(shape, whole=False) | {WHOLE_IMAGE: Box(0, 0, *shape)}
        verdicts = [_decode_verdict(verdict, boxes) for verdict in payloads]
        adjudicating = stage == "adjudicate"
        record_verdicts(
            study,
            round,
            image_id,
            verdicts,
            adjudicating=adjudicating,
            prediction_id=batch.base,
            defer_fixes=True,
        )

    apply_once(study, batch.stream, batch.edits_by_number, apply_edits)


def get_review_settings(study: Study) -> dict[str, bool]:
    return {"can_fix": study.settings.fix_and_accept}


def get_caliper_state(study: Study, image_id: int) -> dict[str, Any]:
    task = calipers.open_reading(study, image_id)
    return (
        encode_image(task.image)
        | asdict(task.reading)
        | {"lines": task.lines, "to_confirm": task.to_confirm}
        | {"sites": [asdict(site) for site in task.sites]}
    )


def edit_calipers(study: Study, batch: Batch[CaliperEdit], image_id: int) -> None:
    def apply_edits(edits: list[CaliperEdit]) -> None:
        for edit in edits:
            if edit.line:
                calipers.record_lines(study, image_id, {edit.line: edit.ends})
            else:
                calipers.finish_reading(study, image_id, finished=edit.finished)

    apply_once(study, batch.stream, batch.edits_by_number, apply_edits)


def encode_image(image: StudyImage) -> dict[str, Any]:
    return {"image_id": image.image_id, "label": image.label, "nm_per_px": image.nm_per_px}


def encode_segmentation(segmentation: Segmentation) -> dict[str, Any]:
    return {
        "mask": encode_rle(segmentation.mask),
        "exclusions": encode_exclusion_runs(segmentation.exclusions),
        "exclusion_labels": EXCLUSION_LABELS,
        "refusal": segmentation.refusal,
    }


def _encode_verdict(verdict: Verdict) -> dict[str, Any]:
    return vars(verdict) | {
        "fix": None if verdict.fix is None else encode_rle(verdict.fix),
        "exclusions": None if verdict.exclusions is None else encode_exclusion_runs(verdict.exclusions),
    }


def _decode_verdict(payload: VerdictPayload, boxes: dict[int, Box]) -> Verdict:
    if payload.fix is None and payload.exclusions is None:
        return Verdict(payload.patch, payload.verdict, payload.reason)
    if payload.patch not in boxes:
        raise InvalidInputError(f"This image has no patch {payload.patch} to edit.", code="unknown_patch")
    shape = boxes[payload.patch].height_px, boxes[payload.patch].width_px
    fix = None if payload.fix is None else apply_rle(np.zeros(shape, bool), payload.fix)
    exclusions = None
    if payload.exclusions is not None:
        exclusions = apply_exclusion_runs(np.zeros(shape, np.uint8), payload.exclusions)
    return Verdict(payload.patch, payload.verdict, payload.reason, fix, exclusions)
