"""Training a GBM model by either recipe, from labelled micrographs to one model file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gbmcore.errors import InvalidInputError
from gbmcore.segmentation.model import save_model
from gbmcore.segmentation.settings import Recipe
from gbmcore.segmentation.training.augmentation import TrainingExample
from gbmcore.segmentation.training.device import detect_device
from gbmcore.segmentation.training.loop import compute_deadline, report_epochs
from gbmcore.segmentation.training.options import check_training_options
from gbmcore.segmentation.training.progress import TrainingProgress

if TYPE_CHECKING:
    from gbmcore.segmentation.training.paper import PaperTraining
    from gbmcore.structures.gbm.fast_recipe import FastTraining


def train_on_examples(
    examples: Sequence[TrainingExample],
    output_path: Path,
    *,
    recipe: Recipe = "fast",
    test: Sequence[TrainingExample] = (),
    minutes: float | None = None,
    weights_dir: Path | None = None,
    checkpoint_dir: Path | None = None,
    on_start: Callable[[str], None] | None = None,
    on_progress: Callable[[TrainingProgress], None] | None = None,
) -> TrainingProgress:
    """Train from the recipe's initial weights, write `output_path` and return the last epoch's progress.

    `test` is only scored and never affects the training. `minutes` includes loading Keras. `weights_dir`
    holds the paper recipe's ImageNet weights, and `checkpoint_dir` lets that recipe resume. `on_start`
    receives the description of the backend and the device, before the first epoch.
    Raise InvalidInputError if `examples` hold no membrane, or if the loss diverges.
    """
    deadline = compute_deadline(minutes)
    check_training_options(recipe, None)  # a caller's remaining `minutes` may be 0
    test = [example for example in test if example.labelled.any()]
    if not any(example.foreground.any() for example in examples):
        raise InvalidInputError(
            "The labelled images hold no membrane, so there is nothing to learn.", code="no_labelled_membrane"
        )
    device = detect_device()
    if on_start:
        on_start(device.format_report())
    # Imported here: Keras must be configured first, and only the paper recipe may load TensorFlow.
    training: FastTraining | PaperTraining
    if recipe == "paper":
        from gbmcore.segmentation.training.paper import PaperTraining

        training = PaperTraining(
            [each for each in examples if each.labelled.any()],
            test,
            weights_dir=weights_dir,
            checkpoint_dir=checkpoint_dir,
        )
    else:
        from gbmcore.structures.gbm.fast_recipe import FastTraining

        training = FastTraining(examples, test, device)

    progress = report_epochs(training.run_epochs(deadline), deadline, device.name, on_progress)
    save_model(*training.export_model(), Path(output_path))
    return progress
