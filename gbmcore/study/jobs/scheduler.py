"""Scheduling the study's missing predictions, measurements and scores.

There is no queue. The pending work is derived from the tables, so no trigger can be lost, and interrupted
work is still pending afterwards.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock

from gbmcore.errors import GbmError
from gbmcore.store import measurements, reviews, rounds, slide_rounds
from gbmcore.store.models import fetch_missing_scores
from gbmcore.study.faults import require_study_directory
from gbmcore.study.handle import Study, is_study
from gbmcore.study.jobs.batching import BATCH_IMAGES
from gbmcore.study.jobs.evaluation import score_missing
from gbmcore.study.jobs.findings import measure_missing_findings
from gbmcore.study.jobs.job_directory import JobDirectory
from gbmcore.study.jobs.lifecycle import get_latest_job, start_job
from gbmcore.study.jobs.measurement import measure_missing
from gbmcore.study.jobs.prediction import predict_missing
from gbmcore.study.jobs.slide_analysis import analyze_next_slide
from gbmcore.study.review.accepted_masks import assemble_pending_masks
from gbmcore.study.review.outcomes import recompute_outdated_reviews
from gbmcore.study.roles import AUTOMATIC, Role, require_roles

POLL_INTERVAL_S = 0.5
IDLE_TIMEOUT_S = 20  # a job waits this long for more work, so that the next verdict needs no new process
JOB_RETRY_DELAY = timedelta(minutes=1)
SCHEDULER_RETRY_S = 10

log = logging.getLogger(__name__)
_deferred_directories: list[Path] = []  # one entry for each open `defer_jobs` block


@require_roles(*Role)
def count_pending_images(study: Study) -> int:
    """Return how many images and slides still have to be predicted, measured or scored."""
    with study.read_transaction() as sql:
        return len(slide_rounds.fetch_pending_slide_ids(sql)) + len(
            {
                *rounds.fetch_unpredicted_image_ids(sql),
                *measurements.fetch_unmeasured_image_ids(sql),
                *reviews.fetch_outdated_reviews(sql),
                *(
                    row["image_id"]
                    for row in (*reviews.fetch_unassembled_reviews(sql), *fetch_missing_scores(sql))
                ),
            }
        )


@require_roles(Role.COORDINATOR, Role.PI)
def catch_up(study: Study, on_progress: Callable[[int], None] | None = None) -> None:
    """Do all pending work in this process. `on_progress` gets the pending image count after each batch."""
    worker_study = _attribute_to_automatic(study.lift_confinement())
    while _process_pending_batch(worker_study):
        if on_progress:
            on_progress(count_pending_images(study))


def score_models(study: Study, model_ids: Collection[int]) -> None:
    """Compute scores in this process until none of `model_ids` lacks one."""
    while True:
        with _create_batch_lock(study):
            with study.read_transaction() as sql:
                if not any(row["model_id"] in model_ids for row in fetch_missing_scores(sql)):
                    return
            score_missing(study)


def _attribute_to_automatic(study: Study) -> Study:
    """Return `study` with the caller's roles, but with AUTOMATIC's name for the audit trail."""
    return study.with_user(replace(study.user, name=AUTOMATIC.name))


def _create_batch_lock(study: Study) -> FileLock:
    """Return the lock that keeps two processes from computing the same batch."""
    require_study_directory(study)  # acquiring the lock would recreate it
    return FileLock(study.folder / "upkeep.lock")


def _process_pending_batch(study: Study) -> int:
    """Process one batch of each kind of pending work, and return the number of items."""
    with _create_batch_lock(study):
        with study.read_transaction() as sql:
            outdated = reviews.fetch_outdated_reviews(sql)
        if outdated:
            with study.transaction() as sql:
                recompute_outdated_reviews(sql)
        processed_count = assemble_pending_masks(study, limit=BATCH_IMAGES)
        try:
            processed_count += predict_missing(study)
        except GbmError:  # with no usable model, drawn masks can still be measured
            while measure_missing(study) or measure_missing_findings(study) or analyze_next_slide(study):
                pass
            raise
        processed_count += measure_missing(study) + measure_missing_findings(study)
        return processed_count or analyze_next_slide(study) or score_missing(study)


def run_measurement_job(study: Study) -> None:
    """Catch up after each change to the study, until it has been idle for IDLE_TIMEOUT_S."""
    last_revision, last_work_time = None, time.monotonic()
    while time.monotonic() - last_work_time < IDLE_TIMEOUT_S:
        if last_revision != (last_revision := study.revision()) and count_pending_images(study):
            catch_up(study, lambda pending_count: log.info("%d images to go", pending_count))
            last_work_time = time.monotonic()
        time.sleep(POLL_INTERVAL_S)


@require_roles(Role.COORDINATOR, Role.PI)
def list_image_faults(study: Study) -> list[rounds.LabelledFault]:
    """Return the image_id, label, cause and model of each failed prediction, measurement or score."""
    with study.read_transaction() as sql:
        return rounds.fetch_faults(sql)


@require_roles(Role.COORDINATOR)
def retry_measurement(study: Study) -> None:
    """Clear the recorded image faults, and start a measuring job unless one is running."""
    with study.transaction() as sql:
        rounds.clear_faults(sql)
        study.audit("measure again")
        latest_job = get_latest_job(study, "measure")
        if latest_job is None or latest_job.state != "running":
            start_job(study, "measure", {})


@require_roles(Role.COORDINATOR)
def start_scheduler(study: Study) -> threading.Event:
    """Start a thread that launches a measuring job whenever work is pending. Set the event to stop it."""
    study.database.set_high_priority()
    stop = threading.Event()
    threading.Thread(target=_poll_study, args=(_attribute_to_automatic(study), stop), daemon=True).start()
    return stop


@contextmanager
def defer_jobs(study: Study) -> Iterator[None]:
    """Keep this process's scheduler from starting a job, which would compete with work that a user awaits."""
    _deferred_directories.append(study.folder)
    try:
        yield
    finally:
        _deferred_directories.remove(study.folder)


def _poll_study(study: Study, stop: threading.Event) -> None:
    idle_revision, job = None, None
    while not stop.wait(POLL_INTERVAL_S):
        try:
            if not is_study(study.folder):  # for example a dropped network share: poll until it returns
                idle_revision = None
                continue
            if study.folder in _deferred_directories:
                continue
            revision = study.revision()
            if revision != idle_revision and not (job and job.is_alive()):
                job, is_idle = _start_if_needed(study)
                idle_revision = revision if is_idle else None
        except Exception:  # this thread must survive any error, such as a full disk
            log.exception("Measuring could not be started.")
            stop.wait(SCHEDULER_RETRY_S)


def _start_if_needed(study: Study) -> tuple[JobDirectory | None, bool]:
    """Start a job if work is pending. Return the running job, if any, and whether the study is idle."""
    latest_job = get_latest_job(study, "measure")
    if latest_job and latest_job.state == "running":
        return JobDirectory(study.folder, latest_job.job_id), False
    if (
        latest_job
        and latest_job.state == "failed"
        and datetime.now(UTC) - latest_job.started_at.replace(tzinfo=UTC) < JOB_RETRY_DELAY
    ):
        return None, False
    if not count_pending_images(study):
        return None, True
    return JobDirectory(study.folder, start_job(study, "measure", {})), False
