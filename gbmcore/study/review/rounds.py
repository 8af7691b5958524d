"""Rounds: one model's predictions, the verdicts on them, and the resulting progress counts."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gbmcore.errors import ConflictError
from gbmcore.store import reviews
from gbmcore.store import rounds as stored
from gbmcore.store.jobs import is_training_running
from gbmcore.store.models import fetch_scores
from gbmcore.store.predictions import fetch_round_inference_version
from gbmcore.store.sql import Sql, convert_to_rows
from gbmcore.stored_keys import convert_to_stored, parse_stored, store_as
from gbmcore.study.handle import Study
from gbmcore.study.review.model_scores import summarize_common_scores
from gbmcore.study.review.model_training_summary import TrainingSummary, parse_training_summary
from gbmcore.study.review.models import find_model
from gbmcore.study.review.outcomes import recompute_outdated_reviews
from gbmcore.study.roles import Role, require_roles

if TYPE_CHECKING:
    import pandas as pd

_SCORE_COLUMNS = {
    "drawn_images": "images",
    "drawn_iou": "iou",
    "drawn_f1": "dice",
    "drawn_patients": "patients",
}
# The columns of the exported rounds.csv.
_TABLE_COLUMNS = (
    *("round", "model", "closed"),
    *("train_images", "train_patches", "test_images", "test_patches", "accepted_iou", "accepted_f1"),
    *("patches", "accepted", "fixed", "share", "pass_rate", "held_out_images", "passed", "failed"),
    *_SCORE_COLUMNS,
    *("accepted_test_images", "accepted_test_patients", "accepted_test_patches"),
)


@dataclass(frozen=True)
class RoundProgress:
    """Counts of patches that hold membrane, or were rejected for missing it, on images that need review."""

    images: int = store_as("images")
    images_done: int = store_as("images_done")
    accepted: int = store_as("accepted")  # unchanged, in this round or an earlier one
    fixed: int = store_as("fixed")
    newly_accepted: int = store_as("newly_accepted")
    newly_fixed: int = store_as("newly_fixed")
    rejected: int = store_as("rejected")
    disputed: int = store_as("disputed")
    waiting: int = store_as("waiting")
    held_out_images: int = store_as("held_out_images")
    passed: int = store_as("passed")
    failed: int = store_as("failed")
    images_begun: int = store_as("images_begun")  # with a verdict or a half-done fix

    @property
    def patches(self) -> int:
        return self.accepted + self.fixed + self.rejected + self.disputed + self.waiting

    @property
    def accepted_fraction(self) -> float:
        """The fraction of patches that readers accepted unchanged, to which the study's target applies."""
        return self.accepted / self.patches if self.patches else 0.0

    @property
    def pass_rate(self) -> float | None:
        """The fraction accepted unchanged among the patches decided in this round alone."""
        decided_count = self.newly_accepted + self.newly_fixed + self.rejected
        return self.newly_accepted / decided_count if decided_count else None


@dataclass(frozen=True)
class Round:
    number: int
    model_id: int
    model: str
    closed: bool
    progress: RoundProgress
    training: TrainingSummary  # every field is None unless the model was trained in this study


@require_roles(Role.COORDINATOR, Role.PI)
def list_rounds(study: Study) -> list[Round]:
    with study.read_transaction() as sql:
        return [_convert_to_round(sql, row) for row in stored.fetch_rounds(sql)]


@require_roles(Role.COORDINATOR)
def open_round(study: Study, model_id: int) -> int:
    """Open a round with `model_id` and return its number, closing an open round that has no verdicts.

    Idempotent: an open round of `model_id` with no verdicts is reused, unless it is pinned to an earlier
    inference version.
    """
    with study.transaction() as sql:
        if is_training_running(sql, study.folder):
            raise ConflictError(
                "A training is running. Wait for it, or cancel it, before opening a round.",
                code="training_running",
            )
        model, latest = find_model(study, model_id), stored.fetch_latest_round(sql)
        is_model_open = latest is not None and latest["open"] and latest["model_id"] == model_id
        if (
            latest
            and is_model_open
            and not stored.has_verdicts(sql, latest["round"])
            and not fetch_round_inference_version(sql, latest["round"])
        ):
            return latest["round"]
        close_unreviewed_round(study)
        number = stored.insert_round(sql, model_id)
        stored.clear_faults(sql)  # they may have been caused by the previous round's model
        study.audit("open round", subject=f"Round {number}", new={"model": model.name})
    return number


@require_roles(Role.COORDINATOR)
def close_round(study: Study, *, expected_number: int | None = None) -> int:
    """Freeze the open round. Patches that are undecided or disputed are asked again in the next.

    With `expected_number`, raise ConflictError instead of closing any other round.
    """
    with study.transaction() as sql:
        number = stored.fetch_open_round_number(sql)
        if expected_number not in (None, number):
            raise ConflictError(f"Round {expected_number} is already closed.", code="round_closed")
        if number is None:
            raise ConflictError("No round is open.", code="no_open_round")
        recompute_outdated_reviews(sql)
        progress = convert_to_stored(parse_stored(RoundProgress, reviews.fetch_open_round_counts(sql)))
        stored.mark_round_closed(sql, number, study.user.name, progress)
        study.audit("close round", subject=f"Round {number}", new=progress)
    return number


def close_unreviewed_round(study: Study) -> None:
    """Close the open round, if any. Raise ConflictError if it has a verdict or a half-done fix."""
    with study.transaction() as sql:
        number = stored.fetch_open_round_number(sql)
        if number is not None:
            if reviews.fetch_open_round_counts(sql)["images_begun"]:
                raise ConflictError(
                    f"Round {number} is under review. Close it first.", code="round_under_review"
                )
            close_round(study)


@require_roles(Role.COORDINATOR, Role.PI)
def get_paired_verdicts(study: Study, round: int | None = None) -> pd.DataFrame:
    """Return the blind verdict pairs of `round`, or of all rounds if it is None.

    The columns are round, image_id, patch, first_reader, second_reader, first and second.
    """
    with study.read_transaction() as sql:
        return reviews.fetch_paired_verdicts(sql, round)


@require_roles(Role.COORDINATOR, Role.PI)
def build_round_table(study: Study) -> pd.DataFrame:
    """Return Table 2 of Curti et al. for this study, with one row per round.

    `drawn_*` score every round's model on the same independent drawn masks, of patients outside the
    training of all of them. They are missing for an imported model, whose training patients are unknown.
    `accepted_*` score each model on its own test patients' accepted patches, so they are not comparable
    between rounds, and they are optimistic, because a model proposed those patches.

    The table is empty for a site-confined user, because a round's counts cover every site.
    """
    import pandas as pd

    with study.read_transaction() as sql:
        rounds = list_rounds(study) if study.user.site is None else []
        scores = fetch_scores(sql, [round_.model_id for round_ in rounds])
    summaries = {
        row["model_id"]: row
        for row in convert_to_rows(summarize_common_scores(scores.dropna(subset="in_training")))
    }
    rows = []
    for round_ in rounds:
        progress, summary = round_.progress, summaries.get(round_.model_id, {"images": 0, "patients": 0})
        rows.append(
            {"round": round_.number, "model": round_.model, "closed": round_.closed}
            | convert_to_stored(round_.training)
            | convert_to_stored(progress)
            | {
                "patches": progress.patches,
                "share": progress.accepted_fraction,
                "pass_rate": progress.pass_rate,
            }
            | {column: summary.get(name) for column, name in _SCORE_COLUMNS.items()}
        )
    return pd.DataFrame(rows, columns=list(_TABLE_COLUMNS))


def _convert_to_round(sql: Sql, row: stored.RoundRow) -> Round:
    is_closed = row["closed_at"] is not None
    counts = json.loads(row["progress"]) if row["progress"] else reviews.fetch_open_round_counts(sql)
    progress, training = parse_stored(RoundProgress, counts), parse_training_summary(row["training"])
    return Round(row["round"], row["model_id"], row["model"], is_closed, progress, training)
