"""The fast recipe on each Keras backend: a fixed step count on the myelin set, then Dice on its test set.

Each backend trains in its own process on the same batches, because Keras selects its backend on import.
"""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import typer

from benchmarks.labelled import evaluate_model, load_myelin
from gbmcore.segmentation.training.device import detect_device
from gbmcore.segmentation.training.options import BACKEND_NAMES
from gbmcore.structures.gbm.training import train_on_examples

MAX_DICE_DIFFERENCE = 0.01


def train_and_evaluate(backend: str, step_count: int) -> float:
    """Train for `step_count` steps on `backend`, print the speed and the scores, and return the mean Dice."""
    os.environ["KERAS_BACKEND"] = backend
    device = detect_device()
    from gbmcore.structures.gbm import fast_recipe

    fast_recipe.MAX_STEPS, times = step_count, []
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "model.onnx")
        train_on_examples(
            load_myelin("train"),
            model,
            on_progress=lambda _: times.append((time.monotonic(), time.process_time())),
        )
        results = [evaluate_model(model, example) for example in load_myelin("test")]
    # The first epoch includes compilation, so only the intervals after it count.
    wall_s, cpu_s = np.median(np.diff(times, axis=0), axis=0) / fast_recipe.STEPS_PER_EPOCH
    sample_rate = fast_recipe.BATCH_SIZE * device.batch_multiplier / wall_s
    dice = float(np.mean([result.dice for result in results]))
    print(device.format_report())
    print(f"  {sample_rate:.0f} samples/s, {cpu_s * 1000:.0f} ms of CPU per step, mean Dice {dice:.3f}")
    print(*(f"  {result}" for result in results), sep="\n", flush=True)
    return dice


def main(steps: int = typer.Option(200, min=100)) -> None:
    """Compare the installed backends; exit with status 1 if their Dice difference exceeds the target."""
    scores = []
    for backend in filter(find_spec, BACKEND_NAMES):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            scores.append(executor.submit(train_and_evaluate, backend, steps).result())
    if len(scores) < 2:
        raise SystemExit("The comparison needs a second backend: run `pip install jax`.")
    print(f"Dice differs by {np.ptp(scores):.4f}; target {MAX_DICE_DIFFERENCE}")
    raise typer.Exit(int(np.ptp(scores) > MAX_DICE_DIFFERENCE))


if __name__ == "__main__":
    typer.run(main)
