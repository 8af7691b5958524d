"""The review loop with a simulated reader, in two simulated laboratories that the starter fails.

The reader draws a core set of three images after the first round, and accepts a patch at an IoU of 0.85
or more with the laboratory's truth. It is the demo's reader, so it also restores low-confidence stretches.
"""

import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import typer

from gbmcore.demo.simulated_reader import simulate_review
from gbmcore.simulation import SimulatedMicrograph, simulate_cohort
from gbmcore.structures.gbm.boundary_calibration import offset_mask_boundary
from gbmcore.study import settings
from gbmcore.study.annotation import masks
from gbmcore.study.cohort import images, patients, sets
from gbmcore.study.handle import Study, create_study
from gbmcore.study.jobs import lifecycle, scheduler, training
from gbmcore.study.review import rounds
from gbmcore.study.review.model_regression import find_training_outcome

CORE_IMAGE_COUNT = 3
MAX_FIXES_PER_IMAGE = 1  # a fixed patch can never count as accepted unchanged, and fixing is slow
ROUND_COUNT = 3  # after round 0, which is the starter's
LAMINA_RARA_NM = 45

Laboratory = Callable[[SimulatedMicrograph], tuple[np.ndarray, np.ndarray]]


def invert_contrast(field: SimulatedMicrograph) -> tuple[np.ndarray, np.ndarray]:
    """Simulate a dark-field or backscatter detector."""
    return 255 - field.pixels, field.membrane


def label_lamina_densa(field: SimulatedMicrograph) -> tuple[np.ndarray, np.ndarray]:
    """Simulate readers who omit the lamina rara on each side."""
    return field.pixels, offset_mask_boundary(
        field.membrane, -2 * LAMINA_RARA_NM / field.pixel_size.nm_per_px
    )


def create_laboratory_study(
    directory: Path, count: int, laboratory: Laboratory
) -> tuple[Study, dict[int, np.ndarray]]:
    study, truths = create_study(directory / "study", simulated=True), {}
    for patient in simulate_cohort(7)[:count]:
        field, path = patient.images[0].render(), directory / f"{patient.patient_id}.png"
        pixels, truth = laboratory(field)
        cv2.imwrite(str(path), pixels)
        patients.enrol_patients(study, patients.Enrolment(patient.patient_id))
        added = images.add_micrograph(study, path, patient.patient_id, pixel_size=field.pixel_size)
        truths[added.image_id] = truth
    return study, truths


def run_loop(laboratory: Laboratory, count: int, minutes: float, *, fixing: bool) -> None:
    print(
        laboratory.__name__,
        "with a patch of each image fixed in every round:" if fixing else "with no fixing:",
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        study, truths = create_laboratory_study(Path(temporary_directory), count, laboratory)
        settings.change_settings(study, fix_and_accept=fixing)
        core = sets.choose_core_set(study, CORE_IMAGE_COUNT, seed=0)
        start_time = time.perf_counter()
        for number in range(ROUND_COUNT + 1):
            scheduler.catch_up(study)
            for image_id in truths.keys() - core:
                simulate_review(
                    study,
                    image_id,
                    truths[image_id],
                    iou_threshold_sd=0,
                    fix_probability=1,
                    max_fix_count=MAX_FIXES_PER_IMAGE,
                )
            progress = rounds.list_rounds(study)[-1].progress
            print(
                f"  round {number}: {progress.accepted_fraction:.1%} of {progress.patches} patches "
                "accepted unchanged, "
                f"{progress.fixed} fixed, after {time.perf_counter() - start_time:.0f} s",
                flush=True,
            )
            if progress.accepted_fraction >= study.settings.target_share or number == ROUND_COUNT:
                break
            for image_id in core if number == 0 else ():
                masks.save_mask(study, image_id, truths[image_id], base_id=None)
            lifecycle.wait_for_job(study, training.start_training(study, minutes=minutes, closing=True))
            if (outcome := find_training_outcome(study)) and outcome.is_pending:
                print(f"  continuing with the earlier model. {outcome.comparison.regression}")
                rounds.open_round(study, outcome.comparison.baseline_id)
        study.database.release()


def main(count: int = 20, minutes: float = 2.0) -> None:
    """`--minutes` limits each training."""
    print("Target: under 40% in round 0; 80% within 3 more rounds and 600 s.")
    for laboratory, fixing in product((invert_contrast, label_lamina_densa), (False, True)):
        run_loop(laboratory, count, minutes, fixing=fixing)


if __name__ == "__main__":
    typer.run(main)
