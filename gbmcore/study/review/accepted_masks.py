"""Assembling one segmentation from an image's predictions and its verdicts in every round."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from gbmcore.imaging import decode_mask_png
from gbmcore.imaging.segmentation import (
    ExclusionReason,
    Segmentation,
    combine_relative_errors,
    expand_exclusions,
    merge_exclusions,
)
from gbmcore.store import reviews as stored
from gbmcore.store.masks import insert_mask
from gbmcore.store.reviews import ReviewRow, VerdictRow
from gbmcore.study.annotation.exclusions import decode_exclusions_png
from gbmcore.study.annotation.masks import is_interval_too_wide
from gbmcore.study.annotation.pixels import load_segmentation, store_segmentation
from gbmcore.study.faults import run_isolated
from gbmcore.study.handle import Study
from gbmcore.study.review.outcomes import (
    get_edit_ids,
    get_patch_boxes,
    get_required_patches,
    has_same_decisions,
    is_finished,
    select_patches,
)

NOTHING_ACCEPTED = "The readers accepted none of the predicted membrane."


def paste_accepted_patches(
    study: Study, base: Segmentation, history: Sequence[ReviewRow]
) -> tuple[Segmentation, np.ndarray]:
    """Return `base` with the accepted and fixed patches of `history` pasted in, and the area they cover.

    Each patch keeps the exclusions of its own round's prediction, unless its reader changed them. The
    barrier labels are those of `base`, and the error bound is the largest of the masks that contribute.
    """
    result = replace(base, mask=base.mask.copy(), exclusions=base.exclusions.copy())
    covered, relative_errors = np.zeros_like(base.mask), []
    for review in history:
        if not (patches := select_patches(review, "accepted", "fixed")):
            continue
        boxes = get_patch_boxes(covered.shape, whole=review["whole"])
        predicted = expand_exclusions(load_segmentation(study, review))
        relative_errors.append(predicted.relative_error)
        for patch in patches:
            area = boxes[patch].slices
            result.mask[area], result.exclusions[area] = predicted.mask[area], predicted.exclusions[area]
            covered[area] = True
        for verdict in _fetch_verdicts(study, get_edit_ids(review)):
            area = boxes[verdict["patch"]].slices
            if verdict["fix_png"]:
                result.mask[area] = decode_mask_png(verdict["fix_png"])
            if verdict["exclusions_png"]:
                result.exclusions[area] = decode_exclusions_png(verdict["exclusions_png"])
        if predicted.refusal and not result.refusal:
            result = replace(result, refusal=predicted.refusal, refusal_code=predicted.refusal_code)
    if (base.mask & ~covered).any():
        relative_errors.append(base.relative_error)
    return replace(result, relative_error=combine_relative_errors(*relative_errors)), covered


def assemble_pending_masks(study: Study, *, limit: int) -> int:
    """Assemble the masks of up to `limit` finished or edited reviews, and return their count."""
    with study.read_transaction() as sql:
        pending = stored.fetch_unassembled_reviews(sql)[:limit]
        histories = [
            stored.fetch_review_histories(sql, key["round"], [key["image_id"]])[key["image_id"]]
            for key in pending
        ]
    for history in histories:
        run_isolated(study, history[-1]["image_id"], partial(_assemble_mask, study, history))
    return len(histories)


def _assemble_mask(study: Study, history: list[ReviewRow]) -> None:
    """Store the mask of the last review of `history`, unless that review changed during assembly."""
    review = history[-1]
    round_number, image_id = review["round"], review["image_id"]
    segmentation, membrane_px = _build_segmentation(study, history)
    with study.transaction() as sql:
        current = stored.fetch_review_histories(sql, round_number, [image_id])[image_id]
        if not current or current[-1]["prediction_id"] != review["prediction_id"]:
            return
        if not has_same_decisions(current[-1], review):
            return
        mask_id = insert_mask(
            sql,
            image_id=image_id,
            origin="accepted",
            membrane_px=membrane_px,
            parent_id=review["prediction_id"],
            **store_segmentation(study, segmentation),
        )
        stored.set_accepted_mask(sql, round_number, image_id, mask_id)


def _build_segmentation(study: Study, history: list[ReviewRow]) -> tuple[Segmentation, int]:
    """Return the segmentation of the last review of `history`, and its membrane area in pixels.

    Rejected patches keep the prediction and are excluded by area: erased, they would make false edges.
    """
    review = history[-1]
    predicted = expand_exclusions(load_segmentation(study, review))
    sources = [review] if review["whole"] else [past for past in history if not past["whole"]]
    result, covered = paste_accepted_patches(study, predicted, sources)
    boxes = get_patch_boxes(covered.shape, whole=review["whole"])
    rejected, not_required = np.zeros_like(covered), ~covered
    for patch in select_patches(review, "rejected"):
        rejected[boxes[patch].slices] = True
    for patch in get_required_patches(history, covered.shape, whole=review["whole"]):
        not_required[boxes[patch].slices] = False
    # Until a patch is decided, one reader's objection excludes a stretch, and no reader can restore one.
    for verdict in _fetch_verdicts(study, [row["verdict_id"] for row in review["review_objections"]]):
        area = boxes[verdict["patch"]].slices
        if verdict["verdict"] == "reject":
            rejected[area] = True
        elif verdict["fix_png"]:
            rejected[area] |= result.mask[area] & ~decode_mask_png(verdict["fix_png"])
        if verdict["exclusions_png"]:
            exclusions = decode_exclusions_png(verdict["exclusions_png"])
            result.exclusions[area] = merge_exclusions(result.exclusions[area], exclusions)
    removed = predicted.mask & rejected
    for area in (boxes[patch].slices for past in sources for patch in select_patches(past, "fixed")):
        removed[area] = predicted.mask[area] & ~result.mask[area]
    rejected |= _select_adjacent_components(result.mask & not_required, removed)
    result.exclusions[rejected] = ExclusionReason.NOT_ACCEPTED
    refusal, result = result.refusal, result.drop_overridden_refusal()
    is_overridden = refusal != result.refusal or any(select_patches(past, "fixed") for past in sources)
    if is_overridden and is_interval_too_wide(result):
        result = replace(result, relative_error=None)
    membrane_px = int(np.count_nonzero(result.mask & (covered if is_finished(review) else ~rejected)))
    if is_finished(review) and not membrane_px and (predicted.mask.any() or not result.refusal):
        result = replace(result, refusal=NOTHING_ACCEPTED, refusal_code="nothing_accepted")
    return result, membrane_px


def _select_adjacent_components(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the connected components of `mask` that touch `seeds`.

    A patch with under 1% membrane is not asked, so its membrane follows the stretch that it continues.
    """
    if not (mask.any() and seeds.any()):
        return np.zeros_like(mask)
    labels = cv2.connectedComponents(mask.view(np.uint8))[1]
    near_seeds = cv2.dilate(seeds.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    return np.isin(labels, np.unique(labels[near_seeds & mask]))


def _fetch_verdicts(study: Study, verdict_ids: Sequence[int]) -> list[VerdictRow]:
    if not verdict_ids:
        return []
    with study.read_transaction() as sql:
        return stored.fetch_verdicts(sql, verdict_ids)
