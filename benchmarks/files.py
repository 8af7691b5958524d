"""The time and memory of refusing invalid files, and one real image's thickness in every file format."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.command import run_gbm
from benchmarks.support.image_files import IMAGE_WRITERS, add_caption, write_invalid_files
from benchmarks.support.shared import SHARED
from gbmcore import measure_files, read_micrograph


def benchmark_refusals(directory: Path) -> None:
    print("Refusals by a cold gbm measure (targets: 2 s, 500 MB)")
    for path in write_invalid_files(directory):
        run = run_gbm("measure", path, "--json")
        (result,) = run.results
        print(f"  {path.name:12} {run.seconds:4.1f} s {run.peak_mb:4.0f} MB  {result['reason']}")


def benchmark_containers(directory: Path) -> None:
    original = SHARED / "micrographs/bologna.tif"
    if not original.is_file():
        print("Containers: skipped, as the real micrographs in ../shared are absent")
        return
    pixels = read_micrograph(original).pixels
    directory.mkdir()
    for name, write in IMAGE_WRITERS.items():
        write(directory / name, pixels)
    cv2.imwrite(str(directory / "caption.png"), add_caption(pixels, 120))
    noise = np.random.default_rng(0).integers(16, size=pixels.shape, dtype=np.uint16)
    cv2.imwrite(str(directory / "12-with-grain.tif"), pixels * np.uint16(16) + noise)
    (baseline,) = measure_files(original)
    print(f"bologna.tif by the starter: {baseline.median_nm or baseline.reason}. Resaved (target: within 1%)")
    for result in measure_files(directory, nm_per_px=baseline.nm_per_px, workers=1):
        change = f"{result.median_nm / baseline.median_nm - 1:+.2%}" if result.median_nm else result.reason
        print(f"  {Path(result.file).name:20} {change}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_refusals(Path(temporary_directory, "bad"))
        benchmark_containers(Path(temporary_directory, "containers"))
