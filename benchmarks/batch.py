"""`gbm measure` in a new process: one simulated image, larger ones, and directories of them."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.command import run_gbm
from benchmarks.support.image_files import write_calibrated_tiff
from gbmcore.imaging import PixelSize
from gbmcore.simulation import simulate_micrograph

NM_PER_PX = 15
HEAVY_NOISE = 0.7  # of the image's own SD


def time_cold_start(directory: Path, pixels: np.ndarray) -> float:
    path = write_calibrated_tiff(directory / "one.tif", pixels, NM_PER_PX)
    runs = [run_gbm("measure", path, "--json") for _ in range(3)]
    seconds = statistics.median(run.seconds for run in runs)
    print(f"Cold, 1376 × 1032: {seconds:.2f} s (target 2 s), {runs[0].results[0]['status']}")
    return seconds


def time_image_sizes(directory: Path, pixels: np.ndarray, sides_px: list[int], start_up_s: float) -> None:
    for side in sides_px:
        # Mirroring keeps the membranes continuous, and as dense as in a real field.
        mosaic = np.pad(
            pixels[:side, :side], [(0, max(0, side - length)) for length in pixels.shape], "symmetric"
        )
        path = write_calibrated_tiff(directory / f"{side}.tif", mosaic, NM_PER_PX)
        run = run_gbm("measure", path, "--out", directory / "out", "--json")
        megapixel_s = (run.seconds - start_up_s) / (mosaic.size / 1e6)
        print(
            f"  {side}²: {run.seconds:5.1f} s, {megapixel_s:.2f} s a megapixel beyond the cold run, "
            f"{run.peak_mb:.0f} MB, {run.results[0]['status']}"
        )


def time_directories(directory: Path, pixels: np.ndarray, count: int) -> None:
    for number in range(count):
        write_calibrated_tiff(
            directory / "many" / ("few" if number < count // 4 else "rest") / f"{number}.tif",
            pixels,
            NM_PER_PX,
        )
    core_count = os.cpu_count()
    print("Folders, with --out (targets: every core used, flat memory)")
    for title, source, workers, out in (
        (f"{count} files, 1 worker", "many", 1, "a"),
        (f"{count // 4} files, {core_count} workers", "many/few", core_count, "b"),
        (f"{count} files, {core_count} workers", "many", core_count, "c"),
        ("the same again, all skipped", "many", core_count, "c"),
    ):
        run = run_gbm("measure", directory / source, "--workers", workers, "--out", directory / out, "--json")
        ok_count = sum(result["status"] == "ok" for result in run.results)
        print(f"  {title:28} {run.seconds:5.1f} s, {run.peak_mb:.0f} MB, {ok_count} ok")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side-px", type=int, default=8192)
    parser.add_argument("--files", type=int, default=60)
    options = parser.parse_args()
    simulated = simulate_micrograph(3, thickness_nm=350, pixel_size=PixelSize(NM_PER_PX)).pixels
    with tempfile.TemporaryDirectory() as temporary_directory:
        start_up_s = time_cold_start(Path(temporary_directory), simulated)
        print("With --out (targets: under 2,000 MB at 8192², and no rise in time a megapixel)")
        time_image_sizes(
            Path(temporary_directory),
            simulated,
            [options.side_px // divisor for divisor in (4, 2, 1)],
            start_up_s,
        )
        print("A thin membrane in heavy noise, which needs every further pass")
        thin = simulate_micrograph(3, thickness_nm=150, pixel_size=PixelSize(NM_PER_PX)).pixels
        noisy = np.random.default_rng(0).normal(thin, HEAVY_NOISE * thin.std()).clip(0, 255).astype(np.uint8)
        time_image_sizes(Path(temporary_directory), noisy, [options.side_px], start_up_s)
        time_directories(Path(temporary_directory), simulated, options.files)
