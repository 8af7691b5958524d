"""Deriving each patch's outcome from the readers' verdicts."""

from collections import defaultdict
from collections.abc import Sequence

from gbmcore.imaging import Box, create_patch_grid
from gbmcore.store import reviews as stored
from gbmcore.store.reviews import Outcome, PatchOutcomeRow, ReviewRow, VerdictKind, VerdictRow
from gbmcore.store.rounds import fetch_open_round_number
from gbmcore.store.sql import Sql

WHOLE_IMAGE = -1  # the patch index of the single verdict on a held-out image
MISSED_MEMBRANE = "missed membrane"
REJECT_REASONS = (MISSED_MEMBRANE, "not membrane", "too thick", "too thin", "other")

_OUTCOME_BY_VERDICT: dict[VerdictKind, Outcome] = {"accept": "accepted", "fix": "fixed", "reject": "rejected"}


def get_patch_boxes(shape: tuple[int, ...], *, whole: bool) -> dict[int, Box]:
    return {WHOLE_IMAGE: Box(0, 0, *shape)} if whole else dict(enumerate(create_patch_grid(shape)))


def select_patches(review: ReviewRow, *outcomes: Outcome) -> list[int]:
    """Return the indices of the patches of `review` that have one of `outcomes`, in ascending order."""
    return [row["patch"] for row in review["patch_outcomes"] if row["outcome"] in outcomes]


def get_edit_ids(review: ReviewRow) -> list[int]:
    """Return the ids of the deciding verdicts that hold a fix or changed exclusions."""
    return [row["verdict_id"] for row in review["patch_outcomes"] if row["verdict_id"] is not None]


def is_finished(review: ReviewRow) -> bool:
    return bool(review["review_readers"]) and not select_patches(review, "waiting", "disputed")


def get_carried_patches(history: Sequence[ReviewRow]) -> set[int]:
    """Return the patches that were accepted or fixed before the last round of `history`."""
    return {
        patch
        for review in history[:-1]
        if not review["whole"]
        for patch in select_patches(review, "accepted", "fixed")
    }


def get_required_patches(history: Sequence[ReviewRow], shape: tuple[int, ...], *, whole: bool) -> set[int]:
    """Return the patches that need a verdict. An empty prediction may be a false negative, so then all do."""
    if whole:
        return {WHOLE_IMAGE}
    predicted = set(history[-1]["membrane_patches"] or range(len(create_patch_grid(shape))))
    return (predicted | _get_unresolved_patches(history)) - get_carried_patches(history)


def recompute_review(
    history: Sequence[ReviewRow],
    verdicts: Sequence[VerdictRow],
    shape: tuple[int, int],
    *,
    whole: bool,
    reader_count: int,
) -> ReviewRow:
    """Return the last review of `history`, with the outcomes of its current `verdicts`.

    A patch is decided when `reader_count` readers have judged it and all agree, or by an adjudicator.
    A review whose decisions change loses its accepted mask.
    """
    verdicts = [verdict for verdict in verdicts if (verdict["patch"] == WHOLE_IMAGE) == whole]
    verdicts_by_patch: dict[int, dict[str, VerdictRow]] = defaultdict(dict)
    adjudications = {}
    for verdict in verdicts:
        if verdict["verdict"] != "clear" and verdict["adjudication"]:
            adjudications[verdict["patch"]] = verdict
        elif verdict["verdict"] != "clear":
            verdicts_by_patch[verdict["patch"]][verdict["reader"]] = verdict
    required = get_required_patches(history, shape, whole=whole)
    predicted, unresolved = {WHOLE_IMAGE, *history[-1]["membrane_patches"]}, _get_unresolved_patches(history)
    started = sorted({reader for by_reader in verdicts_by_patch.values() for reader in by_reader})
    finished = [name for name in started if all(name in verdicts_by_patch[patch] for patch in required)]

    patch_outcomes: list[PatchOutcomeRow] = []
    for patch in sorted(required | verdicts_by_patch.keys()):
        by_reader = verdicts_by_patch[patch]
        if patch not in required and reader_count > 1:  # finishing an image accepts its blank patches
            template = next(iter(by_reader.values()))
            by_reader = dict.fromkeys(finished, _create_plain_accept(template)) | by_reader
        votes = list(by_reader.values())
        if len(votes) < reader_count:
            if patch in required:
                patch_outcomes.append(_create_outcome(patch, "waiting", patch in predicted | unresolved))
        elif len(set(map(_get_agreement_key, votes))) == 1:
            patch_outcomes.append(_decide_patch(votes, is_predicted=patch in predicted))
        elif patch in adjudications:
            patch_outcomes.append(_decide_patch([adjudications[patch]], is_predicted=patch in predicted))
        else:
            patch_outcomes.append(_create_outcome(patch, "disputed", True))

    review = history[-1].copy()
    review["whole"], review["readers"], review["patch_outcomes"] = whole, reader_count, patch_outcomes
    review["review_readers"] = [{"reader": name, "finished": name in finished} for name in started]
    decided = set(select_patches(review, "accepted", "fixed", "rejected"))
    review["review_objections"] = [
        {"verdict_id": verdict["verdict_id"]}
        for verdict in verdicts
        if verdict["patch"] not in decided
        and (verdict["verdict"] == "reject" or verdict["fix_png"] or verdict["exclusions_png"])
    ]
    if not has_same_decisions(review, history[-1]):
        review["mask_id"] = None
    return review


def has_same_decisions(review: ReviewRow, other: ReviewRow) -> bool:
    """Return whether both reviews assemble into the same mask."""
    return _get_assembly_inputs(review) == _get_assembly_inputs(other)


def create_reviews(sql: Sql, round_number: int, image_ids: Sequence[int]) -> None:
    """Start the review of each image's new prediction."""
    stored.reset_reviews(sql, round_number, image_ids)
    _recompute_reviews(sql, round_number, image_ids)


def recompute_outdated_reviews(sql: Sql) -> None:
    """Update the open reviews after a change to the held-out set or to an image's required reader count."""
    round_number, image_ids = fetch_open_round_number(sql), stored.fetch_outdated_reviews(sql)
    if round_number is not None and image_ids:
        _recompute_reviews(sql, round_number, image_ids)


def _recompute_reviews(sql: Sql, round_number: int, image_ids: Sequence[int]) -> None:
    histories = stored.fetch_review_histories(sql, round_number, image_ids)
    verdicts = stored.fetch_current_verdicts(sql, round_number, image_ids)
    changes = []
    for requirement in stored.fetch_review_requirements(sql, image_ids):
        history = histories[requirement["image_id"]]
        review = recompute_review(
            history,
            verdicts[requirement["image_id"]],
            (requirement["height_px"], requirement["width_px"]),
            whole=requirement["held_out"],
            reader_count=requirement["reader_count"],
        )
        changes.append((history[-1], review))
    stored.update_reviews(sql, round_number, changes)


def _get_unresolved_patches(history: Sequence[ReviewRow]) -> set[int]:
    """Return the membrane patches rejected or disputed earlier, which an empty prediction cannot resolve."""
    return {
        row["patch"]
        for review in history[:-1]
        if not review["whole"]
        for row in review["patch_outcomes"]
        if row["has_membrane"] and row["outcome"] in ("rejected", "disputed")
    }


def _create_plain_accept(template: VerdictRow) -> VerdictRow:
    """Return an acceptance without edits of the patch that `template` judges."""
    return template | {"verdict": "accept", "fix_png": None, "exclusions_png": None, "reason": None}


def _get_agreement_key(verdict: VerdictRow) -> tuple[object, ...]:
    """Return a key that is equal for all rejections, and for other verdicts only with identical edits."""
    if verdict["verdict"] == "reject":
        return ("reject",)
    return verdict["verdict"], verdict["fix_png"], verdict["exclusions_png"]


def _create_outcome(
    patch: int, outcome: Outcome, has_membrane: bool, verdict_id: int | None = None
) -> PatchOutcomeRow:
    return {"patch": patch, "outcome": outcome, "has_membrane": has_membrane, "verdict_id": verdict_id}


def _decide_patch(agreeing: Sequence[VerdictRow], *, is_predicted: bool) -> PatchOutcomeRow:
    """Return the outcome of the `agreeing` verdicts. `is_predicted` is whether the model found membrane."""
    first = agreeing[0]
    outcome = _OUTCOME_BY_VERDICT[first["verdict"]]
    if outcome == "rejected":
        is_missed = any(verdict["reason"] in (MISSED_MEMBRANE, None) for verdict in agreeing)
        return _create_outcome(first["patch"], outcome, is_predicted or is_missed)
    edit_id = first["verdict_id"] if first["fix_png"] or first["exclusions_png"] else None
    return _create_outcome(first["patch"], outcome, is_predicted or outcome == "fixed", edit_id)


def _get_assembly_inputs(review: ReviewRow) -> list[object]:
    # An unfinished review measures its undecided patches, so accepting one unchanged alters nothing.
    finished = is_finished(review)
    accepted = [
        row["patch"]
        for row in review["patch_outcomes"]
        if row["outcome"] == "accepted" and (finished or not row["has_membrane"])
    ]
    rejected, objections = select_patches(review, "rejected"), review["review_objections"]
    return [finished, accepted, review["whole"], get_edit_ids(review), rejected, objections]
