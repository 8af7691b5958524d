"""The command, Quick measure and a study: whether their numbers are identical, and their relative speed."""

import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import typer

from benchmarks.command import run_gbm
from benchmarks.support.image_files import write_calibrated_tiff
from benchmarks.support.shared import SHARED, list_real_scales
from gbmcore import catch_up, create_study, import_paths, measure_files
from gbmcore.batch.measure_file import THICKNESS_FIELDS, MeasureRequest, measure_file
from gbmcore.batch.uploads import UploadBatch
from gbmcore.imaging import PixelSize
from gbmcore.simulation import simulate_micrograph
from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import Study

COMPARED_FIELDS = (*THICKNESS_FIELDS, "reason_code")
PATIENT_ID = "P1"
MAX_TIME_RATIO = 1.5
CATCH_UP_SCRIPT = "import sys, gbmcore; gbmcore.catch_up(gbmcore.open_study(sys.argv[1]))"

Scales = Mapping[Path, float]  # nm per pixel, by file
Numbers = list[dict[str, Any]]  # COMPARED_FIELDS of each file


def select_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in COMPARED_FIELDS}


def measure_with_command(scales: Scales, *, threads: int) -> Numbers:
    """Measure as `gbm measure` does; its workers use `threads=1`, and the other interfaces every core."""
    return [
        select_fields(
            asdict(measure_file(path, MeasureRequest(pixel_size=PixelSize(scale), threads=threads)))
        )
        for path, scale in scales.items()
    ]


def measure_uploads(scales: Scales, directory: Path) -> Numbers:
    """Measure as the page Quick measure does."""
    batches = {
        path.name: UploadBatch({path.name: io.BytesIO(path.read_bytes())}, directory, PixelSize(scale))
        for path, scale in scales.items()
    }
    return [select_fields(asdict(batch.measure_upload(name))) for name, batch in batches.items()]


def create_enrolled_study(directory: Path) -> Study:
    study = create_study(directory)
    enrol_patients(study, Enrolment(PATIENT_ID))
    return study


def measure_in_study(scales: Scales, directory: Path) -> tuple[Numbers, Numbers]:
    """Return a new study's numbers from predicting, and from measuring its stored masks again."""
    study = create_enrolled_study(directory)
    for path, scale in scales.items():
        add_micrograph(study, path, PATIENT_ID, pixel_size=PixelSize(scale))

    def take_measurements() -> Numbers:
        catch_up(study)
        with study.transaction() as sql:
            rows = sql.fetch_all("FROM current_measurements ORDER BY image_id")
            sql.execute("DELETE FROM measurements")
        return list(map(select_fields, rows))

    numbers = take_measurements(), take_measurements()
    study.database.release()
    return numbers


def compare_numbers(directory: Path) -> None:
    scales = list_real_scales()
    expected = measure_with_command(scales, threads=1)
    print(f"{len(scales)} real images, {sum(not each['reason_code'] for each in expected)} with a thickness")
    predicted, remeasured = measure_in_study(scales, directory / "compared")
    for title, numbers in (
        ("Quick measure", measure_uploads(scales, directory / "uploads")),
        ("a study", predicted),
        ("a study's stored masks", remeasured),
    ):
        different = [
            path.name for path, *pair in zip(scales, expected, numbers, strict=True) if pair[0] != pair[1]
        ]
        print(f"  {title}: {len(different)} differ from the command (target 0)", *different)


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def print_ratio(title: str, command_s: float, import_s: float, catch_up_s: float) -> None:
    print(
        f"  {title}: gbm measure {command_s:.2f} s; import {import_s:.2f} s + catch_up {catch_up_s:.2f} s; "
        f"ratio {(import_s + catch_up_s) / command_s:.2f} (target {MAX_TIME_RATIO})"
    )


def compare_speed(directory: Path, image_count: int) -> None:
    scale, source = PixelSize(15), directory / PATIENT_ID
    fields = [simulate_micrograph(seed, thickness_nm=350, pixel_size=scale).pixels for seed in range(4)]
    for index in range(image_count):
        pixels = np.roll(fields[index % len(fields)], index, axis=1)  # a study refuses duplicates
        write_calibrated_tiff(source / f"{index}.tif", pixels, scale.nm_per_px)
    print(f"{image_count} simulated images of 1376 × 1032 px")

    list(measure_files(source / "0.tif"))  # loads the model
    study = create_enrolled_study(directory / "warm")
    print_ratio(
        "per image, in one process",
        time_call(lambda: list(measure_files(source, workers=1))) / image_count,
        time_call(lambda: list(import_paths(study, source))) / image_count,
        time_call(lambda: catch_up(study)) / image_count,
    )
    study.database.release()

    study = create_enrolled_study(directory / "cold")
    study.database.release()
    print_ratio(
        "whole commands, with start-up",
        run_gbm("measure", source, "--json").seconds,
        run_gbm("import", study.folder, source).seconds,
        time_call(lambda: subprocess.run([sys.executable, "-c", CATCH_UP_SCRIPT, study.folder], check=True)),
    )
    with study.read_transaction() as sql:
        print(f"  measured in the study: {sql.fetch_value('SELECT count(median_nm) FROM measurements')}")
    study.database.release()


def main(image_count: int = 20, numbers: bool = True, speed: bool = True) -> None:
    with tempfile.TemporaryDirectory() as directory:
        if speed:
            compare_speed(Path(directory), image_count)
        if numbers and SHARED.is_dir():
            compare_numbers(Path(directory))


if __name__ == "__main__":
    typer.run(main)
