"""A reader's verdicts on the patches of one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

import cv2
import numpy as np

from gbmcore.errors import ConflictError, InvalidInputError, PermissionDeniedError
from gbmcore.imaging import decode_mask_png, encode_mask_png
from gbmcore.imaging.segmentation import MODEL_REASONS, Segmentation, expand_exclusions, merge_exclusions
from gbmcore.store import reviews as stored
from gbmcore.store.checks import delete_check
from gbmcore.store.images import StudyImage, fetch_study_image
from gbmcore.store.masks import insert_unblindings
from gbmcore.store.reviews import ReviewRow, VerdictColumns, VerdictKind, VerdictRow
from gbmcore.store.rounds import fetch_latest_round, fetch_open_round_number
from gbmcore.store.sql import Sql
from gbmcore.study.annotation.blinding import record_unblinding
from gbmcore.study.annotation.exclusions import decode_exclusions_png, encode_exclusions_png
from gbmcore.study.annotation.pixels import load_segmentation
from gbmcore.study.handle import Study
from gbmcore.study.review.accepted_masks import paste_accepted_patches
from gbmcore.study.review.outcomes import (
    REJECT_REASONS,
    WHOLE_IMAGE,
    get_carried_patches,
    get_patch_boxes,
    get_required_patches,
    recompute_review,
    select_patches,
)
from gbmcore.study.roles import Role, require_roles


@dataclass(frozen=True)
class Verdict:
    """`clear` withdraws a verdict. It and `reject` may carry an unfinished `fix`, which is never trained on.

    `exclusions` replaces the patch's ExclusionReason values; with None it keeps the model's.
    """

    patch: int
    verdict: VerdictKind
    reason: str | None = None
    fix: np.ndarray | None = None
    exclusions: np.ndarray | None = None


@dataclass(frozen=True)
class Review:
    """The data that one reader may see of an image in the latest round."""

    round: int
    image: StudyImage
    closed: bool
    whole: bool  # a held-out image gets one verdict, on patch WHOLE_IMAGE
    prediction_id: int
    segmentation: Segmentation  # the prediction, with what earlier rounds accepted pasted in
    uncertainty: np.ndarray
    asked: tuple[int, ...]
    carried: tuple[int, ...]
    verdicts: dict[int, Verdict]
    can_fix: bool
    proposals: dict[int, list[Verdict]]  # for an adjudicator: the readers' verdicts, without their names

    @property
    def mask(self) -> np.ndarray:
        return self.segmentation.mask


@require_roles(Role.PATHOLOGIST)
def open_review(study: Study, image_id: int, *, adjudicating: bool = False) -> Review:
    """Return the image's review in the latest round, and record that the reader has seen its prediction.

    With `adjudicating`, the patches to judge are the disputed ones.
    """
    reader = study.user.name
    with study.read_transaction() as sql:
        image, latest_round = fetch_study_image(sql, image_id), fetch_latest_round(sql)
        if latest_round is None:
            raise ConflictError("Nothing has been predicted yet.", code="no_round")
        round_number = latest_round["round"]
        history = _fetch_history(sql, round_number, image_id)
        current = stored.fetch_current_verdicts(sql, round_number, [image_id])[image_id]
        can_fix = study.settings.fix_and_accept
        latest_verdicts = stored.fetch_latest_verdicts(sql, image_id, reader)
    review, carried = history[-1], get_carried_patches(history)
    whole = image.held_out if latest_round["open"] else review["whole"]
    current = [row for row in current if (row["patch"] == WHOLE_IMAGE) == whole]
    required, proposals = get_required_patches(history, image.shape, whole=whole), {}
    if adjudicating:
        required = _get_disputed_patches(review, current, reader)
        votes = [row for row in current if not row["adjudication"] and row["verdict"] != "clear"]
        proposals = {
            patch: [_decode_verdict(row) for row in votes if row["patch"] == patch] for patch in required
        }
        with study.transaction(quiet=True) as sql:
            insert_unblindings(sql, reader, [image_id], "disputes")
    verdicts = {
        row["patch"]: _decode_verdict(row)
        for row in current
        if row["adjudication"] == adjudicating and (adjudicating or row["reader"] == reader)
    }
    segmentation = expand_exclusions(load_segmentation(study, review))
    if not whole:
        earlier_reviews = [past for past in history[:-1] if not past["whole"]]
        segmentation, _ = paste_accepted_patches(study, segmentation, earlier_reviews)
    if not (whole or adjudicating):
        # The reader resumes an edit that was unfinished or undecided when its round closed.
        verdicts |= {
            row["patch"]: _resume_edit(row, segmentation)
            for row in latest_verdicts
            if row["round"] < round_number and row["patch"] not in {WHOLE_IMAGE, *carried}
        }
    if not can_fix:  # unfinished fixes stay stored, and return if fixing is enabled again
        verdicts = {
            patch: verdict if verdict.verdict == "fix" else replace(verdict, fix=None)
            for patch, verdict in verdicts.items()
        }
    uncertainty = cv2.resize(study.files.read_grayscale(review["uncertainty_file"]), image.shape[::-1])
    record_unblinding(study, [image_id], "prediction")
    return Review(
        round=round_number,
        image=image,
        closed=not latest_round["open"],
        whole=whole,
        prediction_id=review["prediction_id"],
        segmentation=segmentation,
        uncertainty=uncertainty,
        asked=tuple(sorted(required)),
        carried=() if whole else tuple(sorted(carried)),
        verdicts={
            patch: verdict
            for patch, verdict in verdicts.items()
            if verdict.verdict != "clear" or verdict.fix is not None or verdict.exclusions is not None
        },
        can_fix=can_fix and not whole,
        proposals=proposals,
    )


@require_roles(Role.PATHOLOGIST)
def record_verdicts(
    study: Study,
    round: int,
    image_id: int,
    verdicts: Sequence[Verdict],
    *,
    adjudicating: bool = False,
    prediction_id: int | None = None,
    defer_fixes: bool = False,
) -> None:
    """Store `verdicts` atomically and in order. `prediction_id` is that of the review that was displayed.

    With fixing disabled, a new fix raises ConflictError, or with `defer_fixes` is stored as unfinished.
    """
    if not verdicts:
        return
    reader = study.user.name
    rows = [_encode_verdict(verdict, round, image_id, reader, adjudicating) for verdict in verdicts]
    with study.transaction() as sql:
        if fetch_open_round_number(sql) != round:
            raise ConflictError(
                f"Round {round} is closed, so its verdicts can no longer change.", code="round_closed"
            )
        image, history = fetch_study_image(sql, image_id), _fetch_history(sql, round, image_id)
        if prediction_id not in (None, history[-1]["prediction_id"]):
            raise ConflictError(
                "The image was predicted again, as its scale or caption changed. Open it again.",
                code="prediction_replaced",
            )
        if adjudicating:
            current = stored.fetch_current_verdicts(sql, round, [image_id])[image_id]
            if not {row["patch"] for row in rows} <= _get_disputed_patches(history[-1], current, reader):
                raise ConflictError("The readers do not disagree on that patch.", code="patch_not_disputed")
        if any(row["verdict"] == "fix" for row in rows) and not study.settings.fix_and_accept:
            current = stored.fetch_current_verdicts(sql, round, [image_id])[image_id]
            for row in _select_new_fixes(rows, current):
                if not defer_fixes:
                    raise ConflictError(
                        "This study keeps to accept or reject, without fixing.", code="fixing_disabled"
                    )
                row["verdict"] = "clear"
        _require_valid_patches(image, get_carried_patches(history), verdicts)
        stored.insert_verdicts(sql, rows)
        if any(row["verdict"] in ("reject", "fix") or row["exclusions_png"] for row in rows):
            delete_check(sql, image_id)  # a mask checked on the case page would hide this objection
        current = stored.fetch_current_verdicts(sql, round, [image_id])[image_id]
        review = recompute_review(
            history, current, image.shape, whole=image.held_out, reader_count=history[-1]["readers"]
        )
        stored.update_reviews(sql, round, [(history[-1], review)])
        study.audit(
            "adjudicate" if adjudicating else "give verdicts",
            patient_id=image.patient_id,
            subject=image.label,
            new={"round": round, "verdicts": [_summarize_verdict(row) for row in rows]},
        )


def _summarize_verdict(row: VerdictColumns) -> dict[str, object]:
    """Return the fields of `row` that the audit trail records."""
    summary: dict[str, object] = {"patch": row["patch"], "verdict": row["verdict"]}
    if row["reason"] is not None:
        summary["reason"] = row["reason"]
    if row["exclusions_png"]:
        summary["exclusions_changed"] = True
    return summary


def _select_new_fixes(rows: Sequence[VerdictColumns], current: Sequence[VerdictRow]) -> list[VerdictColumns]:
    """Return the fixes in `rows` that differ from every fix in `current`, which an adjudicator may choose."""
    existing = {(row["patch"], row["fix_png"]) for row in current if row["verdict"] == "fix"}
    return [row for row in rows if row["verdict"] == "fix" and (row["patch"], row["fix_png"]) not in existing]


def _resume_edit(row: VerdictRow, predicted: Segmentation) -> Verdict:
    """Carry a fix and the reader's own exclusions over to a new prediction. A restoration does not carry."""
    verdict = replace(_decode_verdict(row), verdict="clear", reason=None)
    if verdict.exclusions is None:
        return verdict
    added = verdict.exclusions * ~np.isin(verdict.exclusions, MODEL_REASONS)
    area = get_patch_boxes(predicted.mask.shape, whole=False)[verdict.patch].slices
    return replace(
        verdict, exclusions=merge_exclusions(predicted.exclusions[area], added) if added.any() else None
    )


def _fetch_history(sql: Sql, round_number: int, image_id: int) -> list[ReviewRow]:
    """Return the image's reviews. Raise ConflictError if it has none in `round_number`."""
    history = stored.fetch_review_histories(sql, round_number, [image_id])[image_id]
    if not history or history[-1]["round"] != round_number:
        raise ConflictError(
            f"This image has no prediction to review in round {round_number}.", code="no_prediction"
        )
    return history


def _get_disputed_patches(review: ReviewRow, current: Sequence[VerdictRow], adjudicator: str) -> set[int]:
    """Return the disputed and adjudicated patches.

    Raise PermissionDeniedError if `adjudicator` may still have to read the image blind.
    """
    finished_by_reader = {row["reader"]: row["finished"] for row in review["review_readers"]}
    if not finished_by_reader.get(adjudicator, not select_patches(review, "waiting")):
        raise PermissionDeniedError(
            "This image can be adjudicated once its readers have finished it.", code="review_unfinished"
        )
    return {*select_patches(review, "disputed"), *(row["patch"] for row in current if row["adjudication"])}


def _require_valid_patches(image: StudyImage, carried: set[int], verdicts: Sequence[Verdict]) -> None:
    """Raise unless each verdict is on a reviewable patch of `image`, with arrays of that patch's size."""
    grid = get_patch_boxes(image.shape, whole=image.held_out)
    for verdict in verdicts:
        if image.held_out:
            if verdict.patch != WHOLE_IMAGE or verdict.fix is not None:
                raise ConflictError(
                    "This image is held out, so it passes or fails as a whole. Open it again.",
                    code="image_held_out",
                )
        elif not 0 <= verdict.patch < len(grid):
            raise InvalidInputError(
                f"There is no patch {verdict.patch}. "
                f"This image is reviewed by patch, and has patches 0 to {len(grid) - 1}.",
                code="unknown_patch",
            )
        elif verdict.patch in carried:
            raise ConflictError(
                "That patch was accepted in an earlier round, which is closed.", code="patch_already_accepted"
            )
        box = grid[verdict.patch]
        for layer in (verdict.fix, verdict.exclusions):
            if layer is not None and layer.shape != (box.height_px, box.width_px):
                raise InvalidInputError(
                    f"A fix or exclusion must be its patch's size, {box.width_px} × {box.height_px} px.",
                    code="patch_size_mismatch",
                )


def _encode_verdict(
    verdict: Verdict, round_number: int, image_id: int, reader: str, adjudication: bool
) -> VerdictColumns:
    """Return the columns of `verdict`. Raise InvalidInputError if its fields are invalid."""
    if verdict.verdict not in get_args(VerdictKind):
        raise InvalidInputError(
            f"The verdict must be one of {', '.join(get_args(VerdictKind))}, not {verdict.verdict!r}.",
            code="unknown_verdict",
        )
    if verdict.reason not in (None, *REJECT_REASONS):
        raise InvalidInputError(
            f"The reason must be one of {', '.join(REJECT_REASONS)}, not {verdict.reason!r}.",
            code="unknown_reject_reason",
        )
    if verdict.verdict in ("accept", "fix") and (verdict.verdict == "fix") != (verdict.fix is not None):
        raise InvalidInputError(
            "A fixed patch needs its corrected pixels, and an accepted patch cannot have any.",
            code="fix_mismatch",
        )
    return {
        "round": round_number,
        "image_id": image_id,
        "patch": int(verdict.patch),
        "reader": reader,
        "verdict": verdict.verdict,
        "reason": verdict.reason,
        "fix_png": None if verdict.fix is None else encode_mask_png(verdict.fix),
        "exclusions_png": None if verdict.exclusions is None else encode_exclusions_png(verdict.exclusions),
        "adjudication": adjudication,
    }


def _decode_verdict(row: VerdictRow) -> Verdict:
    fix = decode_mask_png(row["fix_png"]) if row["fix_png"] else None
    exclusions = decode_exclusions_png(row["exclusions_png"]) if row["exclusions_png"] else None
    return Verdict(row["patch"], row["verdict"], row["reason"], fix, exclusions)
