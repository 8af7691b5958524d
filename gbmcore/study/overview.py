"""The study's status: pending work by role, and the recommended next step."""

from dataclasses import dataclass
from typing import cast

from gbmcore.statistics.agreement import compute_cohen_kappa
from gbmcore.store.queues import PendingCountsRow, fetch_pending_counts
from gbmcore.store.rounds import LabelledFault, fetch_faults, fetch_unpredicted_image_ids
from gbmcore.study.handle import Study
from gbmcore.study.jobs.lifecycle import Job, get_latest_job
from gbmcore.study.jobs.scheduler import count_pending_images
from gbmcore.study.review.model_regression import (
    ModelComparison,
    compare_with_baseline,
    find_training_outcome,
)
from gbmcore.study.review.rounds import Round, get_paired_verdicts, list_rounds
from gbmcore.study.roles import Role, require_roles


@dataclass(frozen=True)
class Step:
    text: str
    page: str | None = None  # the page on which a coordinator performs it
    link: str | None = None
    view: str | None = None


@dataclass(frozen=True)
class PendingWork:
    role: str
    task: str
    image_count: int


@dataclass(frozen=True)
class Overview:
    image_count: int
    rounds: list[Round]
    target_fraction: float
    pending_work: list[PendingWork]
    next_step: Step
    pending_image_count: int
    is_predicting: bool  # if so, the open round's counts cover only some of its images
    measuring_failure: str | None
    faults: list[LabelledFault]
    kappa: float | None  # of the latest round
    kappa_patch_count: int
    regression: str | None  # why the latest round's model is worse than the preceding round's
    pending_comparison: ModelComparison | None  # of a trained model that awaits the coordinator's decision


_PENDING_WORK_LABELS = {
    "without_scale": ("Coordinator", "Confirm the scale"),
    "core_to_draw": ("Pathologists", "Draw the core set"),
    "to_check": ("Pathologists", "Check a mask (optional)"),
    "to_review": ("Pathologists", "Review patches"),
    "to_adjudicate": ("Pathologists", "Adjudicate"),
    "held_out_to_draw": ("Pathologists", "Draw held-out images blind"),
    "to_pass": ("Pathologists", "Pass or fail held-out images"),
}


@require_roles(Role.COORDINATOR, Role.PI)
def get_overview(study: Study) -> Overview:
    with study.read_transaction() as sql:
        counts, rounds, target = fetch_pending_counts(sql), list_rounds(study), study.settings.target_share
        training, measurement_job = get_latest_job(study, "train", "gbm"), get_latest_job(study, "measure")
        pending_image_count, faults = count_pending_images(study), fetch_faults(sql)
        is_predicting = bool(fetch_unpredicted_image_ids(sql)) and not (rounds and rounds[-1].closed)
        regression = None
        if len(rounds) > 1:
            regression = compare_with_baseline(sql, rounds[-2].model_id, rounds[-1].model_id).regression
        outcome = find_training_outcome(study)
        pending_comparison = outcome.comparison if outcome and outcome.is_pending else None
        pairs = get_paired_verdicts(study, rounds[-1].number if rounds else None)
    count_by_key = cast(dict[str, int], counts)
    return Overview(
        image_count=counts["images"],
        rounds=rounds,
        target_fraction=target,
        pending_work=[
            PendingWork(*labels, count_by_key[key])
            for key, labels in _PENDING_WORK_LABELS.items()
            if count_by_key[key]
        ],
        next_step=_get_decision_step(pending_comparison, rounds)
        or _get_preparation_step(counts, rounds, training)
        or _get_round_step(counts, rounds, target, is_predicting),
        pending_image_count=pending_image_count,
        is_predicting=is_predicting,
        measuring_failure=measurement_job.cause if measurement_job and pending_image_count else None,
        faults=faults,
        kappa=compute_cohen_kappa(pairs["first"].to_list(), pairs["second"].to_list()),
        kappa_patch_count=len(pairs),
        regression=regression,
        pending_comparison=pending_comparison,
    )


def _get_decision_step(pending_comparison: ModelComparison | None, rounds: list[Round]) -> Step | None:
    if pending_comparison and rounds[-1].closed:
        return Step("The coordinator chooses the next round's model. Until then, nobody can review.")
    return None


def _get_preparation_step(counts: PendingCountsRow, rounds: list[Round], training: Job | None) -> Step | None:
    is_under_review = bool(rounds) and not rounds[-1].closed and rounds[-1].progress.images_begun > 0
    if not counts["images"]:
        return Step("Add the first patients and their micrographs.", "patients", "Open Patients and images")
    if training and training.state == "running":
        return Step(
            "A model is training. It opens the next round, unless it is worse than the last.",
            "train",
            "Watch the training",
        )
    if training and training.state == "failed" and rounds and rounds[-1].closed:
        return Step("The last training failed. See why, and run it again.", "train", "Open Train")
    if counts["without_scale"] == counts["images"]:
        return Step("No image has a confirmed scale, so nothing can be measured.", "scales", "Set the scales")
    if is_under_review:
        return None
    if training is None and counts["without_scale"] and not counts["core"] + counts["held_out"]:
        return Step(
            f"Confirm the scale of {_format_image_count(counts['without_scale'])}.",
            "scales",
            "Set the scales",
        )
    if training is None and len(rounds) <= 1 and not counts["core"] + counts["held_out"]:
        if not rounds or not (rounds[-1].closed or counts["drawn_since_training"]):
            return Step(
                "Choose the patients to hold out for testing, and the core set for pathologists to draw.",
                "patients",
                "Choose the sets",
                "sets",
            )
    elif counts["core_to_draw"] and training is None:
        return Step(
            f"Pathologists draw the core set: {_format_image_count(counts['core_to_draw'])} to go.",
            "people",
            "Assign images",
            "Assignments",
        )
    if counts["drawn_since_training"]:
        return Step("Train a model on the masks that have been drawn.", "train", "Open Train")
    return None


def _get_round_step(
    counts: PendingCountsRow, rounds: list[Round], target: float, is_predicting: bool
) -> Step:
    if not rounds or is_predicting:
        return Step("The model is predicting the images. Each can be reviewed as soon as it is done.")
    number, progress = rounds[-1].number, rounds[-1].progress
    is_reached, is_complete = (
        progress.accepted_fraction >= target,
        progress.accepted + progress.fixed == progress.patches,
    )
    if rounds[-1].closed:
        if progress.patches and (is_reached or is_complete):
            reason = "The target is reached" if is_reached else "Every patch is accepted or fixed"
            return Step(f"{reason}. Read the results.", "results", "Open the results")
        return Step(f"Train the next model on what was accepted up to round {number}.", "train", "Open Train")
    if counts["to_review"] and not is_reached:
        return Step(
            f"Pathologists review round {number}: {_format_image_count(counts['to_review'])} to go.",
            "people",
            "Assign images",
            "Assignments",
        )
    if counts["to_adjudicate"] and not is_reached:
        return Step("A pathologist adjudicates the patches on which the readers disagree.")
    if counts["to_pass"]:
        return Step(f"Pathologists pass or fail the held-out images: {counts['to_pass']} to go.")
    return Step(
        f"{'The target is reached' if is_reached else 'Every image is reviewed'}. Close round {number}."
    )


def _format_image_count(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"
