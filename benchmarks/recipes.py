"""The fast recipe beside the paper's protocol: training on the myelin set, then measuring an image."""

import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from benchmarks.command import run_gbm
from benchmarks.labelled import MYELIN_NM_PER_PX, evaluate_model, load_myelin
from benchmarks.support.shared import SHARED
from gbmcore import measure_files
from gbmcore.segmentation import STARTER_PATH

MYELIN = SHARED / "myelin"


def train_and_evaluate(name: str, model: Path, *options: object) -> float:
    """Train `model` with `options`, print its scores, and return the command's duration in seconds."""
    directories = ("--images", MYELIN / "train/images", "--masks", MYELIN / "train/masks")
    run = run_gbm("train", *directories, "--nm-per-px", MYELIN_NM_PER_PX, "--out", model, *options)
    results = [evaluate_model(model, example) for example in load_myelin("test")]
    dice, error = np.mean([(result.dice, abs(result.error)) for result in results], axis=0)
    print(f"{name}: {run.seconds:.0f} s, mean Dice {dice:.3f}, mean thickness error {error:.1%}", flush=True)
    for result in results:
        print(f"  {result}")
    return run.seconds


def time_measurement(model: Path, method: str, repeats: int) -> float:
    """Return the median seconds from file to thickness for a 1376×1032 image, after one warm-up run."""
    times = []
    for _ in range(repeats + 1):
        start_time = time.perf_counter()
        list(measure_files(SHARED / "micrographs/bologna.tif", model=model, method=method))
        times.append(time.perf_counter() - start_time)
    return float(np.median(times[1:]))


def main(keep: Path | None = None) -> None:
    """Train and compare both recipes; `--keep DIRECTORY` keeps the models."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = keep or Path(temporary_directory)
        paper_s = train_and_evaluate("paper, 100 epochs", directory / "paper.onnx", "--recipe", "paper")
        for divisor in (15, 30):
            train_and_evaluate(
                f"fast in 1/{divisor}",
                directory / f"fast-{divisor}.onnx",
                "--minutes",
                paper_s / divisor / 60,
            )
        paper_measure_s = time_measurement(directory / "paper.onnx", "paper", 2)
    fast_measure_s = time_measurement(STARTER_PATH, "subpixel", 20)
    print(
        f"measuring: paper {paper_measure_s:.1f} s, fast {fast_measure_s * 1000:.0f} ms, "
        f"{paper_measure_s / fast_measure_s:.0f}×; target 50×"
    )


if __name__ == "__main__":
    typer.run(main)
