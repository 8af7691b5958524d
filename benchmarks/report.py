"""The time of a cold `gbm report` on ten simulated micrographs, beside `gbm measure` on the same files."""

import statistics
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.command import run_gbm
from benchmarks.support.image_files import write_calibrated_tiff
from gbmcore import PixelSize
from gbmcore.simulation import simulate_micrograph

IMAGE_COUNT, NM_PER_PX, RUN_COUNT = 10, 12, 3


def write_biopsy(directory: Path) -> None:
    for seed in range(IMAGE_COUNT):
        field = simulate_micrograph(seed, thickness_nm=300 + 5 * seed, pixel_size=PixelSize(NM_PER_PX))
        write_calibrated_tiff(directory / f"G{1 + seed % 3}" / f"{seed}.tif", field.pixels, NM_PER_PX)


def get_children_cpu_seconds() -> float:
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def benchmark_commands(directory: Path, pdf_path: Path) -> None:
    print(f"{IMAGE_COUNT} images of 1376 × 1032 px, cold; median of {RUN_COUNT} (target for report: 5 s)")
    subject = "--sex", "female", "--age-years", 40, "--preparation", "resin"
    for arguments in (("measure", directory), ("report", directory, "--out", pdf_path, *subject)):
        start_cpu_s = get_children_cpu_seconds()
        runs = [run_gbm(*arguments) for _ in range(RUN_COUNT)]
        cpu_s = (get_children_cpu_seconds() - start_cpu_s) / RUN_COUNT
        wall_s, peak_mb = statistics.median(run.seconds for run in runs), max(run.peak_mb for run in runs)
        print(f"  gbm {arguments[0]:8} {wall_s:4.1f} s wall, {cpu_s:4.1f} s CPU, {peak_mb:4.0f} MB")
    print(f"  The PDF has {pdf_path.stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        biopsy_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(temporary_directory, "biopsy")
        if not biopsy_directory.exists():
            write_biopsy(biopsy_directory)
        benchmark_commands(biopsy_directory, Path(temporary_directory, "report.pdf"))
