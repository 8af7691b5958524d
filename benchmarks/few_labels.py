"""The fast recipe on part of one real micrograph, evaluated on the rest of it."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.command import run_gbm
from benchmarks.labelled import crop_example, evaluate_model, load_bologna, load_seattle, write_pair
from gbmcore.segmentation import STARTER_PATH, TrainingExample


def train_and_evaluate(name: str, example: TrainingExample, rest: TrainingExample, minutes: float) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = write_pair(example, Path(temporary_directory))
        run = run_gbm(
            *(
                "train",
                "--images",
                directory / "images",
                "--masks",
                directory / "masks",
                "--out",
                directory / "model",
            ),
            *("--nm-per-px", example.pixel_size.nm_per_px, "--minutes", minutes),
        )
        print(
            f"{name}, {run.seconds:.0f} s of {minutes * 60:.0f}: {evaluate_model(directory / 'model', rest)}"
        )
        print(f"  the starter: {evaluate_model(STARTER_PATH, rest)}")


if __name__ == "__main__":
    left, right = (crop_example(load_bologna(), window) for window in (np.s_[:, :768], np.s_[:, 768:]))
    print("Targets: Dice 0.92 and 6% after 3 minutes; no worse than the starter after 1.")
    train_and_evaluate("bologna, left 768 columns", left, right, 3)
    train_and_evaluate("bologna, left 768 columns", left, right, 1)
    train_and_evaluate("bologna, the other columns", right, left, 1)
    upper, lower = (crop_example(load_seattle(), window) for window in (np.s_[:552], np.s_[552:]))
    train_and_evaluate("seattle_good, upper half", upper, lower, 1)
    train_and_evaluate("seattle_good, lower half", lower, upper, 1)
