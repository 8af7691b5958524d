"""Filling the demo study with its simulated history: python -m gbmcore.demo.history STUDY

Every step calls the same use cases as the pages and is idempotent, so an interrupted run resumes at its last
step. This process also predicts and measures, so the server starts no measuring job until it exits.
"""

import logging
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from gbmcore.demo.clinical_sheet import import_clinical_variables
from gbmcore.demo.preparation import (
    DEMO_USERS,
    PATIENT_COUNT,
    READERS,
    TEMPORARY_DIRECTORY,
    get_demo_progress,
    mark_demo_complete,
    save_progress,
)
from gbmcore.demo.simulated_reader import (
    simulate_barrier_check,
    simulate_calipers,
    simulate_review,
    simulate_sign_out,
)
from gbmcore.demo.slides import SLIDE_COUNT, add_simulated_slide
from gbmcore.errors import ConflictError, InvalidFileError, InvalidInputError
from gbmcore.imaging import PixelSize, decode_mask_png, encode_mask_png
from gbmcore.imaging.barrier_file import decode_barrier, encode_barrier
from gbmcore.simulation.cohort import SimulatedImage, simulate_cohort
from gbmcore.store.images import StudyImage, fetch_study_images
from gbmcore.study.annotation import masks
from gbmcore.study.cases.editing import set_laboratory_name
from gbmcore.study.cohort import sets
from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import Study, open_study
from gbmcore.study.jobs import lifecycle
from gbmcore.study.jobs.prediction import predict_missing
from gbmcore.study.jobs.scheduler import catch_up, count_pending_images
from gbmcore.study.jobs.training import start_training
from gbmcore.study.jobs.worker import describe_error
from gbmcore.study.results.frozen import freeze_analysis
from gbmcore.study.results.tables import Selection
from gbmcore.study.review import rounds
from gbmcore.study.review.assignments import Task, assign_images
from gbmcore.study.review.model_regression import find_training_outcome
from gbmcore.study.roles import AUTOMATIC, Role, User, require_roles

SEED = 2025
COORDINATOR = User("Simulated coordinator", frozenset({Role.COORDINATOR}))
VISITOR = DEMO_USERS[Role.PATHOLOGIST]
TRAINING_MINUTES = 0.25  # for the full cohort; the starter knows this simulator, so few steps suffice
MAX_SIMULATION_THREADS = 4  # more would outrun the import
MIN_NM_PER_PX = 10
ENROLLED_FIELDS = ("sex", "site", "age_years", "preparation", "diagnosis", "gbm_class")

log = logging.getLogger("gbmcore.demo.history")


@dataclass(frozen=True)
class Step:
    description: str  # shown to the visitor
    estimated_s: float  # its weight in the progress bar
    run: Callable[[], object]


@require_roles(Role.COORDINATOR)
def fill_demo(study: Study) -> None:
    """Run the remaining steps. An unexpected error is saved in the progress file, and raised."""
    # Threads suffice, because the simulator spends its time in OpenCV and NumPy, which release the GIL.
    # The extra one keeps the cores busy while another waits for the GIL.
    thread_count = min((os.process_cpu_count() or 1) + 1, MAX_SIMULATION_THREADS)
    with FileLock(study.folder / "demo.lock"), ThreadPoolExecutor(thread_count) as executor:
        progress = get_demo_progress(study)
        if progress is None:
            return
        steps = list(DemoHistory(study, progress.patient_count, progress.image_shape).list_steps(executor))
        elapsed_s = np.cumsum([0, *(step.estimated_s for step in steps)])
        for index, step in list(enumerate(steps))[progress.completed_step_count :]:
            fraction = float(elapsed_s[index] / elapsed_s[-1])
            progress = replace(
                progress, completed_step_count=index, fraction=fraction, step=step.description, failure=None
            )
            save_progress(study, progress)
            try:
                step.run()
            except (ConflictError, InvalidInputError) as error:
                # The study is already being served, so a visitor may have made a conflicting change.
                log.warning("The demo skips one step of “%s”. %s", step.description, error)
            except Exception as error:
                save_progress(study, replace(progress, failure=describe_error(error)))
                raise
        mark_demo_complete(study)


def _bin_field(field: SimulatedImage) -> SimulatedImage:
    """Bin a high-magnification `field` 2 × 2, so that a small image still shows a measurable wall."""
    nm_per_px = field.pixel_size.nm_per_px
    return replace(field, pixel_size=PixelSize(2 * nm_per_px)) if nm_per_px < MIN_NM_PER_PX else field


class DemoHistory:
    """The demo's steps. The progress file stores an index into them, so their order must not change."""

    def __init__(self, study: Study, patient_count: int, image_shape: tuple[int, int]) -> None:
        self.study = study.with_user(COORDINATOR)
        self.cohort = simulate_cohort(SEED, with_deposits=True)[:patient_count]
        self.fields = [
            (patient.patient_id, _bin_field(field)) for patient in self.cohort for field in patient.images
        ]
        self.image_shape = image_shape
        self.temporary_directory = study.folder / TEMPORARY_DIRECTORY
        self._rendered_fields: Iterator[tuple[bytes, bytes, bytes]] | None = None

    def list_steps(self, executor: Executor) -> Iterator[Step]:
        """Yield the steps in order. `executor` renders micrographs ahead of their import."""
        count = len(self.fields)
        yield Step("Enrolling patients", 1, self.enrol_cohort)
        for index in range(count):
            yield Step(
                f"Adding micrograph {index + 1} of {count}", 0.3, partial(self.add_image, index, executor)
            )
        yield Step("Choosing the held-out and core sets", 0.2, self.choose_sets)
        yield from self._list_image_steps("Simulated readers are drawing", 0.04, self.draw_mask)
        yield from self._list_image_steps("Simulated readers are measuring by hand", 0.1, self.place_calipers)
        yield Step("The starter model is predicting round 0", 0.3 * count, self.process_pending_images)
        yield from self._list_image_steps(
            "Simulated readers are reviewing round 0", 0.08, partial(self.review_image, round_number=0)
        )
        yield Step("Closing round 0", 0.2 * count, self.close_first_round)
        yield Step("Training the next model", 0.3 * count, self.train_model)
        yield Step("The new model is predicting round 1", 0.25 * count, self.process_pending_images)
        yield Step("Assigning images to readers", 0.2, self.assign_reviews)
        yield from self._list_image_steps(
            "Simulated readers are reviewing round 1", 0.03, partial(self.review_image, round_number=1)
        )
        yield Step("Measuring what was accepted", 0.03 * count, self.process_pending_images)
        yield Step(
            "Importing simulated clinical variables",
            0.3,
            partial(import_clinical_variables, self.study, self.cohort, SEED),
        )
        for index in range(min(SLIDE_COUNT, len(self.cohort))):
            yield Step("Adding simulated slides", 2, partial(self.add_slide, index))
        for has_deposits in (False, True):
            yield Step("A simulated reader is signing a case", 4, partial(self.sign_one_case, has_deposits))

    def enrol_cohort(self) -> None:
        enrolments = (
            Enrolment(patient.patient_id, **{name: getattr(patient, name) for name in ENROLLED_FIELDS})
            for patient in self.cohort
        )
        enrol_patients(self.study, *enrolments)

    def add_image(self, index: int, executor: Executor) -> None:
        """Import the field at `index`. Successive calls must pass consecutive indices."""
        if self._rendered_fields is None:
            remaining_fields = [field for _, field in self.fields[index:]]
            self._rendered_fields = executor.map(
                self._render_field, remaining_fields, buffersize=MAX_SIMULATION_THREADS
            )
        patient_id, field = self.fields[index]
        image_png, truth_png, barrier_zip = next(self._rendered_fields)
        path = self.temporary_directory / f"simulated-{patient_id}-{field.glomerulus}.png"
        path.write_bytes(image_png)
        added = add_micrograph(
            self.study, path, patient_id, glomerulus=field.glomerulus, pixel_size=field.pixel_size
        )
        self._get_truth_path(added.image_id, ".zip").write_bytes(barrier_zip)
        self._get_truth_path(added.image_id).write_bytes(truth_png)
        path.unlink()

    def choose_sets(self) -> None:
        core_count, held_out_count = sets.suggest_set_sizes(len(self.fields))
        held_out_count = math.ceil(held_out_count / 2)  # each is drawn, and scored with both models
        with self.study.transaction():
            sets.choose_held_out(self.study, held_out_count if len(self.cohort) > 1 else 0, seed=SEED)
            sets.choose_core_set(self.study, core_count, seed=SEED)

    def draw_mask(self, index: int, image: StudyImage) -> None:
        """Draw a core or held-out image, leaving one for the visitor to draw and one in eight to check."""
        author, checker = (self.study.with_user(READERS[(index + offset) % 2]) for offset in (0, 1))
        if not (image.core or image.held_out) or masks.list_versions(author, image.image_id):
            return
        if self._is_left_to_visitor(image):
            self._assign_images([image], [VISITOR], "draw")
            return
        mask_id = masks.save_mask(author, image.image_id, self._load_truth(image), base_id=None)
        if index % 8:
            masks.check_mask(checker, mask_id, approved=True)

    def place_calipers(self, index: int, image: StudyImage) -> None:
        """Record a reading, and a second of every third image. Leave one image in 30 to the visitor."""
        if index % 30 == 1 or image.pixel_size is None:
            self._assign_images([image], [VISITOR], "calipers")
            return
        readers = READERS[: 1 if index % 3 else 2]
        with suppress(ConflictError):  # finished before an interruption
            simulate_calipers(self.study, readers, image.image_id, self._load_truth(image), image.pixel_size)

    def review_image(self, index: int, image: StudyImage, *, round_number: int) -> None:
        """Review two images in five in round 0, and one in five in round 1. Half of them get two readers."""
        is_selected = index % 5 in ((0, 3), (1,))[round_number] and not image.core
        if is_selected and not self._is_left_to_visitor(image):
            readers = [READERS[index // 2 % 2]] if index % 2 or image.held_out else list(READERS)
            self._assign_images([image], readers, "review", readers_each=len(readers))
            truth = self._load_truth(image)
            for reader in readers:
                simulate_review(self.study.with_user(reader), image.image_id, truth)

    def process_pending_images(self) -> None:
        """Do the pending work, and show the number of pending images, because it can take a while."""
        progress = get_demo_progress(self.study)
        assert progress is not None

        def report_pending_count(count: int) -> None:
            save_progress(self.study, replace(progress, step=f"{progress.step} ({count} to go)"))

        # Predicting first spares each batch the queries with which `catch_up` looks for other work.
        pending_count = count_pending_images(self.study)
        while predicted_count := predict_missing(self.study.with_user(AUTOMATIC)):
            pending_count = max(pending_count - predicted_count, 0)
            report_pending_count(pending_count)
        catch_up(self.study)

    def close_first_round(self) -> None:
        """Close round 0 and freeze its analysis, on the core that is idle while the training job starts."""
        if not rounds.list_rounds(self.study)[0].closed:
            rounds.close_round(self.study)
        with suppress(ConflictError):  # `train_model` tries again, and reports the cause
            self._ensure_training()
        self.process_pending_images()
        # The training job is detached, so it can open round 1 while this process is interrupted.
        name = "After round 0" if len(rounds.list_rounds(self.study)) == 1 else "During round 1"
        freeze_analysis(self.study, f"{name} (simulated)", Selection())

    def train_model(self) -> None:
        """Wait for the training, and open round 1 with its model even if it is worse than the starter."""
        if job_id := self._ensure_training():
            job = lifecycle.wait_for_job(self.study, job_id)
            if job.state != "done":
                raise InvalidFileError(
                    job.cause or "Its training was cancelled.", code="demo_training_failed"
                )
        if (outcome := find_training_outcome(self.study)) and outcome.is_pending:
            rounds.open_round(self.study, outcome.comparison.candidate_id)

    def assign_reviews(self) -> None:
        images = [image for image in self._images if not (image.core or image.held_out)]
        self._assign_images(images, [VISITOR, *READERS], "review")

    def sign_one_case(self, has_deposits: bool) -> None:
        """Check the slits and deposits of one patient, and sign their case."""
        patient_ids = {
            patient.patient_id
            for patient in self.cohort
            if patient.images[0].disease.startswith("membranous") == has_deposits
        }
        eligible = [image for image in self._images if image.patient_id in patient_ids and not image.held_out]
        if not eligible:
            return
        # The first patient with deposits has the earliest stage, and so the most measurable membrane.
        reader, biopsy_id = self.study.with_user(READERS[0]), eligible[0 if has_deposits else -1].biopsy_id
        for image in eligible:
            path = self._get_truth_path(image.image_id, ".zip")
            if image.biopsy_id == biopsy_id and path.exists():
                simulate_barrier_check(reader, image.image_id, decode_barrier(path.read_bytes()))
                path.unlink()  # so that a resumed step adds no second version
        self.process_pending_images()
        set_laboratory_name(self.study, "Simulated laboratory")
        simulate_sign_out(reader, biopsy_id)

    def add_slide(self, index: int) -> None:
        patient_id = self.cohort[index].patient_id
        add_simulated_slide(self.study, READERS, patient_id, index, self.temporary_directory)

    @cached_property
    def _images(self) -> list[StudyImage]:
        """The simulated images, without any that a visitor added. First read after `choose_sets`."""
        with self.study.read_transaction() as sql:
            images = fetch_study_images(sql)
        return [images[image_id] for image_id in sorted(images) if self._get_truth_path(image_id).exists()]

    def _list_image_steps(
        self, description: str, estimated_s: float, action: Callable[[int, StudyImage], None]
    ) -> list[Step]:
        def run_action(index: int) -> None:
            if index < len(self._images):  # a visitor may have removed images
                action(index, self._images[index])

        return [
            Step(description, estimated_s, partial(run_action, index)) for index in range(len(self.fields))
        ]

    def _ensure_training(self) -> int | None:
        """Return the training job's id, starting it if necessary, or None if a model has been trained."""
        with self.study.transaction():
            if running_job := lifecycle.get_running_training(self.study):
                return running_job.job_id
            if len(rounds.list_rounds(self.study)) > 1 or find_training_outcome(self.study):
                return None
            return start_training(self.study, minutes=TRAINING_MINUTES * len(self.cohort) / PATIENT_COUNT)

    def _render_field(self, field: SimulatedImage) -> tuple[bytes, bytes, bytes]:
        """Return the encoded micrograph, ground truth mask and ground truth barrier labels."""
        simulated = field.render(self.image_shape)
        image_png = cv2.imencode(".png", simulated.pixels)[1].tobytes()
        return image_png, encode_mask_png(simulated.mask), encode_barrier(simulated.barrier)

    def _assign_images(
        self, images: Sequence[StudyImage], users: Sequence[User], task: Task, *, readers_each: int = 1
    ) -> None:
        image_ids, names = [image.image_id for image in images], [user.name for user in users]
        assign_images(self.study, image_ids, names, task, readers_each=readers_each)

    def _is_left_to_visitor(self, image: StudyImage) -> bool:
        return [image] == [other for other in self._images if other.held_out][-1:]

    def _load_truth(self, image: StudyImage) -> np.ndarray:
        return decode_mask_png(self._get_truth_path(image.image_id).read_bytes())

    def _get_truth_path(self, image_id: int, suffix: str = ".png") -> Path:
        return self.temporary_directory / f"truth-{image_id}{suffix}"


if __name__ == "__main__":
    cv2.setNumThreads(1)  # the cores are already busy, and OpenCV's own threads would spin while they wait
    with suppress(KeyboardInterrupt):  # Ctrl+C in the server's terminal
        fill_demo(open_study(sys.argv[1]))
