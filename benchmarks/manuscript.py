"""Time of `gbm export --manuscript` on simulated studies of stored measurements, from start to exit."""

import os
import tempfile
from pathlib import Path

from benchmarks.command import run_gbm
from benchmarks.support.manuscript_study import create_manuscript_study

TARGETS_S = {42: 10.0, 420: 30.0}  # by patient count


def measure_child_cpu_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    has_failed = False
    for patient_count, target_s in TARGETS_S.items():
        with tempfile.TemporaryDirectory() as name:
            study, output_directory = create_manuscript_study(Path(name), patient_count), Path(name, "out")
            study.database.release()
            start_cpu_s = measure_child_cpu_s()
            run = run_gbm("export", study.folder, "--out", output_directory, "--manuscript")
            if not (output_directory / "manuscript" / "figure_7_clinical.png").is_file():
                raise SystemExit(f"The manuscript of {patient_count} patients is incomplete.")
        print(
            f"{patient_count} patients: {run.seconds:.1f} s (target {target_s:g} s), "
            f"{measure_child_cpu_s() - start_cpu_s:.1f} CPU s, {run.peak_mb:.0f} MB"
        )
        has_failed |= run.seconds > target_s
    raise SystemExit(int(has_failed))


if __name__ == "__main__":
    main()
