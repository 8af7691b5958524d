"""Training a slide model by either recipe, from labelled regions to one model file."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gbmcore.errors import InvalidInputError
from gbmcore.segmentation.model import open_session
from gbmcore.segmentation.slide_model import SlideClass, SlideModel, SlideRecipe, save_slide_model
from gbmcore.segmentation.training.batches import CropScores
from gbmcore.segmentation.training.device import Device, detect_device
from gbmcore.segmentation.training.loop import compute_deadline, report_epochs
from gbmcore.segmentation.training.progress import Epoch, TrainingProgress
from gbmcore.segmentation.training.schedule import Schedule
from gbmcore.structures.glomeruli.calibration import MAX_CALIBRATION_S, fit_detection_threshold
from gbmcore.structures.glomeruli.examples import SlideExample, find_taught_classes
from gbmcore.structures.glomeruli.recipe import Recipe

MAX_CALIBRATION_FRACTION = 0.1  # of a time limit
EXPORT_S = 2  # reserved for the step and the calibration example that are running at their deadlines
EPOCH_S = 10  # crops are random, so an epoch is only an interval between progress reports


def train_on_slide_examples(
    examples: Sequence[SlideExample],
    output_path: Path,
    *,
    recipe: SlideRecipe = "fast",
    minutes: float | None = None,
    weights_dir: Path | None = None,
    on_start: Callable[[str], None] | None = None,
    on_progress: Callable[[TrainingProgress], None] | None = None,
) -> TrainingProgress:
    """Train on the classes that `examples` show, write `output_path` and return the last epoch's progress.

    `minutes` includes loading Keras. `weights_dir` holds the recipe's ImageNet weights, which are otherwise
    downloaded. `on_start` receives the description of the backend and the device.
    """
    deadline = compute_deadline(minutes)
    classes = find_taught_classes(examples)
    if not classes:
        raise InvalidInputError(
            "The labelled regions hold no open glomerulus and no IFTA, so there is nothing to learn.",
            code="no_labelled_objects",
        )
    device = detect_device()
    if on_start:
        on_start(device.format_report())
    # Imported after `detect_device`, which configures Keras.
    from gbmcore.structures.glomeruli import fast_recipe, ginley_recipe

    create_recipe = {"fast": fast_recipe.create_recipe, "ginley": ginley_recipe.create_recipe}[recipe]
    training = create_recipe(examples, classes, device, weights_dir)
    calibration_s = min(MAX_CALIBRATION_S, MAX_CALIBRATION_FRACTION * (deadline - time.monotonic()))
    calibration_s *= recipe == "fast" and SlideClass.GLOMERULUS in classes
    epochs = _run_epochs(training, device, deadline - calibration_s - EXPORT_S)
    progress = report_epochs(epochs, deadline, device.name, on_progress)
    training.trainer.network.write_weights(training.graph)
    settings = training.settings
    if calibration_s:
        model = SlideModel(settings, open_session(training.graph.SerializeToString()))
        settings = replace(
            settings, detection_threshold=fit_detection_threshold(model, examples, deadline - EXPORT_S)
        )
    save_slide_model(training.graph, settings, output_path)
    return progress


def _run_epochs(recipe: Recipe, device: Device, deadline: float) -> Iterator[Epoch]:
    schedule = Schedule(recipe.learning_rate, recipe.max_steps, recipe.warmup_steps, deadline)
    epoch_scores, epoch_count, report_time = [], 0, time.monotonic() + EPOCH_S
    for step_scores in recipe.trainer.run_steps(recipe.sampler, schedule, worker_count=device.worker_count):
        if recipe.on_step:
            recipe.on_step(step_scores)
        epoch_scores.append(step_scores)
        if time.monotonic() >= report_time or schedule.fraction == 1:
            scores = CropScores(*np.concatenate(epoch_scores, axis=1))
            epoch_scores, epoch_count, report_time = [], epoch_count + 1, time.monotonic() + EPOCH_S
            yield Epoch(epoch_count, float(scores.losses.mean()), scores.overlap, None, schedule.fraction)
