"""The training job: starting it, running it, and storing its model."""

import logging
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gbmcore.errors import ConflictError
from gbmcore.segmentation import (
    Overlap,
    Recipe,
    TrainingExample,
    TrainingProgress,
    compute_overlap,
    load_model,
    predict,
)
from gbmcore.segmentation.scores import find_membrane_patches
from gbmcore.segmentation.training.options import check_training_options
from gbmcore.store import models as stored
from gbmcore.store.jobs import CHECKPOINTS, end_job
from gbmcore.store.reviews import fetch_open_round_counts
from gbmcore.store.rounds import LatestRoundRow, fetch_latest_round, fetch_open_round_number
from gbmcore.stored_keys import convert_to_stored
from gbmcore.study.faults import run_isolated
from gbmcore.study.handle import Study
from gbmcore.study.jobs.job_directory import JobDirectory
from gbmcore.study.jobs.lifecycle import Job, find_job, require_no_training, start_job
from gbmcore.study.jobs.scheduler import score_models
from gbmcore.study.jobs.trained_model import store_trained_model
from gbmcore.study.jobs.training_options import (
    TrainingOptions,
    convert_training_options,
    parse_training_options,
    resolve_weights_directory,
)
from gbmcore.study.jobs.training_set import (
    Source,
    build_training_set,
    load_example,
    require_trainable_membrane,
)
from gbmcore.study.review.model_regression import compare_with_baseline
from gbmcore.study.review.model_training_summary import TrainingSummary
from gbmcore.study.review.rounds import close_round, close_unreviewed_round, open_round
from gbmcore.study.roles import Role, require_roles

ELIGIBILITY_CHECK_INTERVAL_S = 60  # each check takes the database lock, which delays readers' saves

log = logging.getLogger(__name__)


@require_roles(Role.COORDINATOR)
def start_training(
    study: Study,
    *,
    recipe: Recipe = "fast",
    minutes: float | None = None,
    weights_dir: Path | str | None = None,
    closing: bool = False,
) -> int:
    """Start a job that trains on the current labels and ends with `finish_training`. Return its id.

    Raise ConflictError if a training is running, if there is no usable label, or if the open round has
    verdicts and `closing` is false.
    """
    check_training_options(recipe, minutes)
    weights_directory = resolve_weights_directory(weights_dir)
    with study.transaction() as sql:
        require_no_training(study)
        training_set = build_training_set(study)
        if not training_set.sources:
            raise ConflictError(
                "There is nothing to learn from yet. Draw a mask or accept some patches, on images that "
                "have a scale and are not held out.",
                code="no_training_data",
            )
        require_trainable_membrane(study, training_set.sources)
        if closing and fetch_open_round_number(sql) is not None:
            close_round(study)
        close_unreviewed_round(study)
        options = convert_training_options(
            TrainingOptions(recipe, minutes, weights_directory, training_set.sources)
        )
        job_id = start_job(study, "train", options)
        stored.insert_training_patients(sql, job_id, sorted(training_set.train_patients))
        audited_options = {key: value for key, value in options.items() if key != "sources"}
        study.audit(
            "start training",
            subject=f"Job {job_id}",
            new=audited_options | {"images": len(training_set.sources)},
        )
    return job_id


@require_roles(Role.COORDINATOR)
def retry_training(study: Study, job_id: int) -> int:
    """Start a training with the options of `job_id`. With unchanged labels, the paper recipe resumes."""
    options = parse_training_options(find_job(study, job_id).options)
    return start_training(
        study, recipe=options.recipe, minutes=options.minutes, weights_dir=options.weights_directory
    )


def run_training(study: Study, job: Job) -> None:
    """Train in this process, which imports Keras, and store the model."""
    start_time = last_check_time = time.monotonic()
    directory, options = JobDirectory(study.folder, job.job_id), parse_training_options(job.options)
    examples = load_examples(study, options.sources)
    train_examples = [example for source, example in examples.items() if not source.test]
    test_examples = {source: example for source, example in examples.items() if source.test}
    log.info(
        "Training on %d images and testing on %d. Loading Keras.", len(train_examples), len(test_examples)
    )

    def report_start(text: str) -> None:
        directory.write_device_report(text)
        log.info("%s", text)

    def report_epoch(progress: TrainingProgress) -> None:
        nonlocal last_check_time
        directory.append_progress(progress)
        log.info(
            "Epoch %d on %s: loss %.4f, F1 %.3f", progress.epoch, progress.device, progress.loss, progress.f1
        )
        if time.monotonic() - last_check_time > ELIGIBILITY_CHECK_INTERVAL_S:
            _require_eligible_sources(study, options.sources)
            last_check_time = time.monotonic()

    from gbmcore.structures.gbm.training import train_on_examples

    model_path = directory.path / "model.onnx"
    last_epoch = train_on_examples(
        train_examples,
        model_path,
        recipe=options.recipe,
        test=list(test_examples.values()),
        minutes=options.minutes,
        weights_dir=Path(options.weights_directory) if options.weights_directory else None,
        checkpoint_dir=study.folder / CHECKPOINTS,
        on_start=report_start,
        on_progress=report_epoch,
    )
    directory.wait_for_directory()
    summary = replace(
        score_accepted_patches(study, model_path, test_examples),
        train_image_count=len(train_examples),
        train_patch_count=_count_membrane_patches(train_examples),
        test_image_count=len(test_examples),
        test_patch_count=_count_membrane_patches(test_examples.values()),
        device=last_epoch.device,
        epoch_count=last_epoch.epoch,
        duration_s=round(time.monotonic() - start_time, 1),
    )
    finish_training(study, job, model_path, summary)
    model_path.unlink()
    if options.recipe == "paper":
        _discard_checkpoints(study)


def _discard_checkpoints(study: Study) -> None:
    """Delete the checkpoints, which are derived from patients' images."""
    shutil.rmtree(study.folder / CHECKPOINTS, ignore_errors=True)


def finish_training(study: Study, job: Job, model_path: Path, summary: TrainingSummary) -> None:
    """Store the model, score it against the latest round's, and open the next round unless it is worse.

    Nothing is stored if the job was cancelled or has lost a patient. A model that opens no round stays
    pending until the coordinator opens one; see `find_training_outcome`.
    """
    model_file, options = study.files.put_file(model_path), parse_training_options(job.options)
    with study.transaction() as sql:
        if find_job(study, job.job_id).state != "running":
            return
        _require_eligible_sources(study, options.sources)
        baseline_round = fetch_latest_round(sql)
        values = convert_to_stored(
            replace(summary, baseline_round=baseline_round["round"] if baseline_round else None)
        )
        model_id, name = store_trained_model(study, job, model_file, options.recipe, values)
        study.audit(
            "finish training",
            subject=name,
            new={key: value for key, value in values.items() if value is not None},
        )
    regression = _detect_regression(study, baseline_round, model_id) if baseline_round else None
    with study.transaction() as sql:
        if not end_job(sql, job.job_id, "done"):
            return
        # Round 0 can open, and receive verdicts, while the first training runs.
        is_under_review = fetch_open_round_counts(sql)["images_begun"] > 0
        if regression:
            study.audit("withhold model", subject=name, new=regression)
        elif not is_under_review:
            open_round(study, model_id)


def score_accepted_patches(
    study: Study, model_path: Path, examples: Mapping[Source, TrainingExample]
) -> TrainingSummary:
    """Return the pooled overlap on the accepted patches among `examples`, with the counts behind it.

    Every field of the result is None if none of those patches holds membrane.
    """
    overlaps: dict[Source, Overlap] = {}

    def score_example(source: Source, example: TrainingExample) -> None:
        predicted = predict(load_model(model_path), example.pixels, example.pixel_size).mask
        overlaps[source] = compute_overlap(predicted, example.mask, within=example.labelled)

    for source, example in examples.items():
        if source.mask_id is None and example.labelled.any():
            run_isolated(study, source.image_id, partial(score_example, source, example))
    patch_count = _count_membrane_patches(examples[source] for source in overlaps)
    if not patch_count:
        return TrainingSummary()
    pooled = sum(overlaps.values(), Overlap())
    with study.read_transaction() as sql:
        patient_count = stored.count_patients(sql, [source.image_id for source in overlaps])
    return TrainingSummary(
        accepted_iou=pooled.iou,
        accepted_dice=pooled.dice,
        accepted_image_count=len(overlaps),
        accepted_patient_count=patient_count,
        accepted_patch_count=patch_count,
    )


@require_roles(Role.COORDINATOR)
def count_training_sources(study: Study, job: Job, *, test: bool) -> tuple[int, int]:
    """Return the number of images and of patients in the job's test set, or in its training set."""
    sources = parse_training_options(job.options).sources
    image_ids = [source.image_id for source in sources if source.test == test]
    with study.read_transaction() as sql:
        return len(image_ids), stored.count_patients(sql, image_ids)


def load_examples(study: Study, sources: Sequence[Source]) -> dict[Source, TrainingExample]:
    """Load `sources`. One that raises an error is recorded as a fault and omitted."""
    examples = {}

    def load_source(source: Source) -> None:
        examples[source] = load_example(study, source)

    for source in sources:
        run_isolated(study, source.image_id, partial(load_source, source))
    return examples


def _detect_regression(study: Study, baseline_round: LatestRoundRow, model_id: int) -> str | None:
    if study.files.find_fault(baseline_round["model_file"]):  # a damaged baseline is no alternative
        return None
    log.info("Comparing the new model with that of round %d.", baseline_round["round"])
    score_models(study, [baseline_round["model_id"], model_id])
    with study.read_transaction() as sql:
        return compare_with_baseline(sql, baseline_round["model_id"], model_id).regression


def _count_membrane_patches(examples: Iterable[TrainingExample]) -> int:
    return sum(len(find_membrane_patches(example.mask & example.labelled)) for example in examples)


def _require_eligible_sources(study: Study, sources: Sequence[Source]) -> None:
    with study.read_transaction() as sql:
        eligible_ids = stored.fetch_trainable_image_ids(sql)
    if any(source.image_id not in eligible_ids for source in sources if not source.test):
        _discard_checkpoints(study)
        raise ConflictError(
            "A patient or image in this training was withdrawn, removed or held out while it ran, so its "
            "model was not kept. Run it again.",
            code="training_data_withdrawn",
        )
