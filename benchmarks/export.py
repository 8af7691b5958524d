"""Wall-clock time of `gbm export` on a simulated study of 20 patients with classes and manual readings.

The first export computes everything. A repeated one finds the study unchanged and reads its cache.
"""

import statistics
import tempfile
from pathlib import Path

from benchmarks.command import run_gbm
from benchmarks.support.cohorts import add_readings, create_cohort_study
from gbmcore.store.export_cache import clear_export_cache

PATIENT_COUNT = 20
RUN_COUNT = 3
TARGET_S = 2.0  # for an unchanged study


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        study, medians_nm = create_cohort_study(directory, PATIENT_COUNT)
        for reader, period in (("Simulated reader 1", 7), ("Simulated reader 2", 11)):
            add_readings(study, reader, {image: nm + image % period for image, nm in medians_nm.items()})
        study.database.release()
        durations_s: dict[str, list[float]] = {"first": [], "repeated": []}
        for index in range(RUN_COUNT):
            clear_export_cache(study.folder)
            for kind, durations in durations_s.items():
                output_directory = directory / f"{kind}-{index}"
                durations.append(run_gbm("export", study.folder, "--out", output_directory).seconds)
                if not (output_directory / "svm_halves.csv").is_file():
                    raise SystemExit(f"The {kind} export failed.")
    first_s, repeated_s = map(statistics.median, durations_s.values())
    print(f"Export of {PATIENT_COUNT} simulated patients, median of {RUN_COUNT} runs")
    print(f"First: {first_s:.2f} s\nUnchanged: {repeated_s:.2f} s (target {TARGET_S:g} s)")
    raise SystemExit(int(repeated_s > TARGET_S))


if __name__ == "__main__":
    main()
