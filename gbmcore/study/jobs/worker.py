"""The entry point of a job's process: python -m gbmcore.study.jobs.worker STUDY JOB"""

import logging
import os
import sys
import threading
from pathlib import Path

from gbmcore.atomic_io import DISK_FULL_ERRNOS
from gbmcore.errors import GbmError
from gbmcore.store import jobs as stored
from gbmcore.study.handle import open_study
from gbmcore.study.jobs.job_directory import JobDirectory
from gbmcore.study.jobs.lifecycle import DISK_FULL_MESSAGE, find_job
from gbmcore.study.jobs.scheduler import run_measurement_job
from gbmcore.study.jobs.slide_training import run_slide_training
from gbmcore.study.jobs.training import run_training
from gbmcore.study.roles import AUTOMATIC

TRAINING_NICENESS = 5  # gives the server's requests priority
# How long a job of each kind survives a missing study directory, such as a dropped network share. Measuring
# loses nothing by exiting at once, because the scheduler restarts it.
DIRECTORY_TIMEOUTS_S = {"train": 600, "measure": 0}

log = logging.getLogger("gbmcore.study.jobs.worker")


def run_job(directory: JobDirectory) -> None:
    """Run the job to its end, and record its final state."""
    study = open_study(directory.study_directory).with_user(AUTOMATIC)
    job = find_job(study, directory.job_id)
    threading.Thread(
        target=_exit_on_stop, args=(directory, DIRECTORY_TIMEOUTS_S[job.kind]), daemon=True
    ).start()
    try:
        if job.kind == "train":
            if sys.platform != "win32":
                os.nice(TRAINING_NICENESS)
            (run_slide_training if job.structure == "slide" else run_training)(study, job)
        else:
            run_measurement_job(study)
    except Exception as error:
        cause = describe_error(error)
        log.exception(cause)
        with study.transaction() as sql:
            stored.end_job(sql, job.job_id, "failed", cause)
            study.audit("job failed", subject=f"Job {job.job_id}", new=cause)
    else:
        log.info("Done.")
        with study.transaction() as sql:
            stored.end_job(sql, job.job_id, "done")
    study.database.release()


def describe_error(error: Exception) -> str:
    """Return the cause of `error` and its remedy, in words for the coordinator."""
    if isinstance(error, GbmError):
        return str(error)
    # TensorFlow wraps both a full disk and a failed allocation in ResourceExhaustedError.
    if any(os.strerror(code) in str(error) for code in DISK_FULL_ERRNOS):
        return DISK_FULL_MESSAGE
    if (
        isinstance(error, MemoryError)
        or type(error).__name__ in ("ResourceExhaustedError", "OutOfMemoryError")  # TensorFlow, PyTorch
        or "RESOURCE_EXHAUSTED" in str(error)  # JAX
    ):
        return (
            "The computer ran out of memory. Close other programs or use the fast recipe, then run it again."
        )
    if isinstance(error, ImportError):
        return f"A library is missing or broken ({error.name}). Install GBM Study again, then run it again."
    return (
        f"It stopped on an unexpected error ({type(error).__name__}). Run it again; if it fails again, "
        "send the log to whoever installed GBM Study."
    )


def _exit_on_stop(directory: JobDirectory, directory_timeout_s: float) -> None:
    directory.wait_for_stop(directory_timeout_s)
    log.info("Cancelled.")
    os._exit(1)  # a training step cannot be interrupted, and no write needs a clean exit


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("gbmcore").setLevel(logging.INFO)
    job_directory = JobDirectory(Path(sys.argv[1]), int(sys.argv[2]))
    with job_directory.lock:
        job_directory.remove_startup_marker()
        run_job(job_directory)
