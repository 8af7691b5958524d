"""The loop over a recipe's epochs, which reports progress and estimates the remaining time."""

import math
import time
from collections.abc import Callable, Iterable

from gbmcore.errors import InvalidInputError
from gbmcore.segmentation.training.progress import Epoch, TrainingProgress

SAVE_S = 1.5  # reserved from a time limit, to write the file and exit


def compute_deadline(minutes: float | None) -> float:
    """Return the end of a training of `minutes` from now, on `time.monotonic`'s clock."""
    return math.inf if minutes is None else time.monotonic() + 60 * minutes - SAVE_S


def report_epochs(
    epochs: Iterable[Epoch],
    deadline: float,
    device_name: str,
    on_progress: Callable[[TrainingProgress], None] | None,
) -> TrainingProgress:
    """Run `epochs`, and return the last one's progress. Raise InvalidInputError if the loss diverges."""
    reference_time, reference_fraction = time.monotonic(), 0.0
    for index, epoch in enumerate(epochs):
        if not math.isfinite(epoch.loss):
            raise InvalidInputError(
                f"The training diverged in epoch {epoch.number}. Check that each mask belongs to its image.",
                code="training_diverged",
            )
        now = time.monotonic()
        total_s = (now - reference_time) / max(epoch.fraction - reference_fraction, 1e-6)
        if index == 0:  # the first epoch includes compilation, and may follow those of a resumed run
            reference_time, reference_fraction = now, epoch.fraction
        progress = TrainingProgress(
            device=device_name,
            epoch=epoch.number,
            loss=epoch.loss,
            iou=epoch.train_overlap.iou,
            f1=epoch.train_overlap.dice,
            test_iou=epoch.test_overlap.iou if epoch.test_overlap else None,
            test_f1=epoch.test_overlap.dice if epoch.test_overlap else None,
            fraction=epoch.fraction,
            seconds_left=max(min(total_s * (1 - epoch.fraction), deadline - now), 0),
        )
        if on_progress:
            on_progress(progress)
    return progress
