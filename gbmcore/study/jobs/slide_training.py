"""The job that trains a slide model: starting it, running it, and storing its model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gbmcore.errors import ConflictError, GbmError
from gbmcore.imaging.slide import open_slide
from gbmcore.segmentation.slide_model import SlideRecipe, load_slide_model
from gbmcore.segmentation.training.options import check_slide_training_options
from gbmcore.store import models, slide_rounds, slides
from gbmcore.store.jobs import end_job
from gbmcore.store.slides import SlideRow
from gbmcore.stored_keys import convert_to_stored, parse_stored, store_as
from gbmcore.structures.glomeruli.examples import SlideExample
from gbmcore.structures.glomeruli.labels import LabelKind, LabelledSlide
from gbmcore.structures.glomeruli.regions import cut_examples
from gbmcore.structures.glomeruli.scores import DetectionScores
from gbmcore.structures.glomeruli.training import train_on_slide_examples
from gbmcore.study.handle import Study
from gbmcore.study.jobs.job_directory import JobDirectory
from gbmcore.study.jobs.lifecycle import Job, find_job, require_no_training, start_job
from gbmcore.study.jobs.slide_analysis import analyze_stored_slide
from gbmcore.study.jobs.trained_model import store_trained_model
from gbmcore.study.jobs.training_options import resolve_weights_directory
from gbmcore.study.roles import Role, require_roles
from gbmcore.study.slides.models import open_slide_round
from gbmcore.study.slides.state import get_shape, load_labelled_slide

MAX_EXAMPLE_COUNT = 300  # about 1.5 GB with their normalized copies
MAX_TEST_SLIDE_COUNT = 20
MAX_F1_DROP = 0.05  # beyond this, a new model opens no round by itself

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlideTrainingOptions:
    recipe: SlideRecipe = store_as("recipe")
    minutes: float | None = store_as("minutes")
    weights_directory: str | None = store_as("weights_dir")
    slide_ids: tuple[int, ...] = store_as("slide_ids")


@dataclass(frozen=True)
class SlideTrainingSummary:
    """The F1 scores are of held-out, independently labelled glomeruli; None if there are none."""

    classes: tuple[str, ...] = store_as("classes")
    slide_count: int = store_as("slide_count")
    test_glomerulus_count: int = store_as("test_glomerulus_count")
    f1: float | None = store_as("f1")
    baseline_f1: float | None = store_as("baseline_f1")  # of the model of the round that was open
    lost_classes: tuple[str, ...] = store_as("lost_classes")  # that only that model was taught

    @property
    def is_worse(self) -> bool:
        has_lower_f1 = (
            self.f1 is not None and self.baseline_f1 is not None and self.f1 < self.baseline_f1 - MAX_F1_DROP
        )
        return has_lower_f1 or bool(self.lost_classes)


@require_roles(Role.COORDINATOR)
def list_labelled_slides(study: Study) -> list[SlideRow]:
    """Return the slides with a completely labelled region. The held-out ones only ever test a model."""
    with study.read_transaction() as sql:
        return slides.fetch_labelled_slides(sql)


@require_roles(Role.COORDINATOR)
def start_slide_training(
    study: Study,
    *,
    recipe: SlideRecipe = "fast",
    minutes: float | None = None,
    weights_dir: Path | str | None = None,
) -> int:
    """Start a job that trains on the labelled regions of patients who are not held out, and return its id."""
    check_slide_training_options(recipe, minutes)
    weights_directory = resolve_weights_directory(weights_dir)
    with study.transaction() as sql:
        require_no_training(study)
        rows = [row for row in list_labelled_slides(study) if not row["held_out"]]
        if not rows:
            raise ConflictError(
                "There is nothing to learn from yet. On a slide that is not held out, outline the "
                "glomeruli of a region and mark the region as complete.",
                code="no_training_data",
            )
        options = convert_to_stored(
            SlideTrainingOptions(recipe, minutes, weights_directory, tuple(row["slide_id"] for row in rows))
        )
        job_id = start_job(study, "train", options, structure="slide")
        models.insert_training_patients(sql, job_id, sorted({row["patient_id"] for row in rows}))
        study.audit("start slide training", subject=f"Job {job_id}", new=options)
    return job_id


def run_slide_training(study: Study, job: Job) -> None:
    """Train in this process, which imports Keras, and open the next round unless the model is worse."""
    directory, options = (
        JobDirectory(study.folder, job.job_id),
        parse_stored(SlideTrainingOptions, job.options),
    )
    rows = _require_eligible_slides(study, options)
    log.info("Cutting the labelled regions from %d slides.", len(rows))
    examples = [example for row in rows for example in _cut_slide(study, row, options.recipe, len(rows))]
    model_path = directory.path / "model.onnx"
    train_on_slide_examples(
        examples,
        model_path,
        recipe=options.recipe,
        minutes=options.minutes,
        weights_dir=Path(options.weights_directory) if options.weights_directory else None,
        on_start=directory.write_device_report,
        on_progress=directory.append_progress,
    )
    model_file = study.files.put_file(model_path)
    model_path.unlink()
    summary = _summarize_model(study, model_file, len(rows))
    with study.transaction() as sql:
        if find_job(study, job.job_id).state != "running":
            return
        _require_eligible_slides(study, options)
        values = convert_to_stored(summary)
        model_id, name = store_trained_model(study, job, model_file, options.recipe, values)
        study.audit("finish training", subject=name, new=values)
        end_job(sql, job.job_id, "done")
        if summary.is_worse:
            study.audit("withhold model", subject=name)
        else:
            open_slide_round(study, model_id)


def _require_eligible_slides(study: Study, options: SlideTrainingOptions) -> list[SlideRow]:
    with study.read_transaction() as sql:
        rows = [
            row
            for row in slides.fetch_slides(sql)
            if row["slide_id"] in options.slide_ids and not (row["held_out"] or row["excluded_reason"])
        ]
    if len(rows) < len(options.slide_ids):
        raise ConflictError(
            "A patient or slide in this training was withdrawn, excluded or held out while it ran, so its "
            "model was not kept. Run it again.",
            code="training_data_withdrawn",
        )
    return rows


def _load_labels(study: Study, row: SlideRow) -> LabelledSlide:
    return load_labelled_slide(study, row["slide_id"], get_shape(row))[0]


def _cut_slide(study: Study, row: SlideRow, recipe: SlideRecipe, slide_count: int) -> list[SlideExample]:
    try:
        slide, max_count = (
            open_slide(study.files.path(row["slide_file"])),
            max(MAX_EXAMPLE_COUNT // slide_count, 1),
        )
        return list(cut_examples(slide, row["nm_per_px"], _load_labels(study, row), recipe, max_count))
    except GbmError as error:
        error.args = (
            f"{slides.format_slide_label(row['slide_id'])}: {error} Exclude it to train on the others.",
        )
        raise


def _summarize_model(study: Study, model_file: str, slide_count: int) -> SlideTrainingSummary:
    with study.read_transaction() as sql:
        baseline = slide_rounds.fetch_open_round(sql)
    held_out = [
        (row, _load_labels(study, row))
        for row in list_labelled_slides(study)
        if row["held_out"] and not row["fault"]
    ]
    tests = [
        (row, labelled)
        for row, labelled in held_out
        if any(label.is_independent and label.kind is LabelKind.GLOMERULI_REGION for label in labelled.labels)
    ][:MAX_TEST_SLIDE_COUNT]
    classes, scores = (
        load_slide_model(study.files.path(model_file)).settings.classes,
        _score_model(study, model_file, tests),
    )
    summary = SlideTrainingSummary(
        classes, slide_count, scores.matched_count + scores.missed_count, scores.f1, None, ()
    )
    if baseline is None or study.files.find_fault(baseline["model_file"]):
        return summary
    baseline_classes = load_slide_model(study.files.path(baseline["model_file"])).settings.classes
    return replace(
        summary,
        baseline_f1=_score_model(study, baseline["model_file"], tests).f1,
        lost_classes=tuple(name for name in baseline_classes if name not in classes),
    )


def _score_model(
    study: Study, model_file: str, tests: Sequence[tuple[SlideRow, LabelledSlide]]
) -> DetectionScores:
    total = DetectionScores()
    for row, labelled in tests:
        try:
            total += replace(
                labelled, analysis=analyze_stored_slide(study, row, model_file)
            ).score_glomeruli()
        except GbmError as error:  # a damaged test slide must not cost the model
            log.warning("%s was not scored. %s", slides.format_slide_label(row["slide_id"]), error)
    return total
