"""Detecting that a model is worse than its baseline, the model of the preceding round."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gbmcore.store import models as stored
from gbmcore.store.jobs import is_training_running
from gbmcore.store.sql import Sql, convert_to_rows
from gbmcore.study.handle import Study
from gbmcore.study.review.model_scores import summarize_common_scores
from gbmcore.study.roles import Role, require_roles

if TYPE_CHECKING:
    import pandas as pd

# Differences within these tolerances are not a regression.
MAX_ERROR_INCREASE = 0.03  # of the thickness; about half a pixel of a normal membrane at 4,800×
MAX_DICE_DECREASE = 0.05  # about the Dice lost when a 20 px band is one pixel too wide at each edge
MIN_MEASURED_FRACTION = 0.8  # of the number of images that the baseline measured


@dataclass(frozen=True)
class ModelComparison:
    baseline_id: int
    candidate_id: int
    summary: pd.DataFrame  # of `summarize_common_scores`; empty without a common image
    regression: str | None  # why the candidate is worse, as sentences for the coordinator


@dataclass(frozen=True)
class TrainingOutcome:
    """The latest trained model, compared with its baseline."""

    comparison: ModelComparison
    is_pending: bool  # it opened no round, and the coordinator has not opened one since


def compare_with_baseline(sql: Sql, baseline_id: int, candidate_id: int) -> ModelComparison:
    """Compare two models on the independent drawn masks that both have a score for."""
    scores = stored.fetch_scores(sql, [baseline_id, candidate_id])
    summary = summarize_common_scores(scores if scores.model_id.nunique() == 2 else scores.iloc[:0])
    reasons = list(_describe_regressions(summary, baseline_id, candidate_id))
    baseline_image_ids = set(scores.image_id[scores.model_id == baseline_id])
    if failed_image_ids := stored.fetch_score_fault_image_ids(sql, candidate_id) & baseline_image_ids:
        reasons.append(f"It fails with an error on drawn images (images: {len(failed_image_ids)}).")
    return ModelComparison(baseline_id, candidate_id, summary, " ".join(reasons) or None)


@require_roles(Role.COORDINATOR, Role.PI)
def find_training_outcome(study: Study) -> TrainingOutcome | None:
    """Return None while a training runs, and if the latest trained model has no baseline."""
    with study.read_transaction() as sql:
        model = stored.fetch_latest_trained_model(sql)
        if model is None or model["baseline_id"] is None or is_training_running(sql, study.folder):
            return None
        comparison = compare_with_baseline(sql, model["baseline_id"], model["model_id"])
    return TrainingOutcome(comparison, model["is_pending"])


def format_counts(image_count: int, patient_count: int) -> str:
    return f"images: {image_count:,}, patients: {patient_count:,}"


def _describe_regressions(summary: pd.DataFrame, baseline_id: int, candidate_id: int) -> Iterator[str]:
    if summary.empty:
        return
    rows = {row["model_id"]: row for row in convert_to_rows(summary)}
    baseline, candidate = rows[baseline_id], rows[candidate_id]
    counts = format_counts(candidate["images"], candidate["patients"])
    if (
        baseline["thickness_images"]
        and candidate["thickness_images"]
        and candidate["error_fraction"] - baseline["error_fraction"] >= MAX_ERROR_INCREASE
    ):
        thickness_counts = format_counts(candidate["thickness_images"], candidate["thickness_patients"])
        yield (
            f"Its thickness is off by {candidate['error_fraction']:.0%} against "
            f"{baseline['error_fraction']:.0%} on the same drawn masks ({thickness_counts})."
        )
    if baseline["dice"] - candidate["dice"] >= MAX_DICE_DECREASE:
        yield (
            f"Its Dice is {candidate['dice']:.2f} against {baseline['dice']:.2f} on the same drawn masks "
            f"({counts})."
        )
    if candidate["measured"] < MIN_MEASURED_FRACTION * baseline["measured"]:
        yield (
            f"It gives a thickness for {candidate['measured']} against {baseline['measured']} of the same "
            f"drawn masks ({counts})."
        )
