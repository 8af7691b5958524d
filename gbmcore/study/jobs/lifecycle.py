"""Starting, querying and cancelling jobs: detached processes that outlive the browser tab and the server."""

import json
import shutil
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.segmentation.training.progress import TrainingProgress
from gbmcore.store import jobs as stored
from gbmcore.store.jobs import JobKind, JobRow, JobState, Structure
from gbmcore.study.handle import Study
from gbmcore.study.jobs.job_directory import JobDirectory
from gbmcore.study.roles import Role, require_roles

MIN_FREE_BYTES = 20 * 2**20  # with less, a dead job is attributed to a full disk
DISK_FULL_MESSAGE = "The disk is full. Free some space, then run it again."
KILLED_MESSAGE = (
    "It was stopped from outside: the computer restarted, ran out of memory, or somebody ended it. "
    "Close other programs, then run it again."
)


@dataclass(frozen=True)
class Job:
    job_id: int
    kind: JobKind
    options: dict[str, Any]
    state: JobState
    cause: str | None
    started_by: str
    started_at: datetime
    ended_at: datetime | None
    structure: Structure = "gbm"


@require_roles(Role.COORDINATOR, Role.PI)
def find_job(study: Study, job_id: int) -> Job:
    with study.read_transaction() as sql:
        row = stored.fetch_job(sql, job_id)
        if row is None:
            raise InvalidInputError(f"There is no job {job_id}.", code="unknown_job")
        return _convert_to_job(study, row)


@require_roles(Role.COORDINATOR, Role.PI)
def list_jobs(
    study: Study, kind: JobKind, *, count: int = 20, structure: Structure | None = None
) -> list[Job]:
    """Return the latest `count` jobs of this `kind` and `structure`, in descending order of id."""
    with study.read_transaction() as sql:
        return [_convert_to_job(study, row) for row in stored.fetch_latest_jobs(sql, kind, count, structure)]


@require_roles(Role.COORDINATOR, Role.PI)
def get_latest_job(study: Study, kind: JobKind, structure: Structure | None = None) -> Job | None:
    return next(iter(list_jobs(study, kind, count=1, structure=structure)), None)


@require_roles(Role.COORDINATOR, Role.PI)
def get_running_training(study: Study) -> Job | None:
    job = get_latest_job(study, "train")
    return job if job and job.state == "running" else None


@require_roles(Role.COORDINATOR, Role.PI)
def get_job_progress(study: Study, job_id: int) -> list[TrainingProgress]:
    """Return the completed epochs of a training job."""
    return JobDirectory(study.folder, job_id).read_progress()


@require_roles(Role.COORDINATOR, Role.PI)
def get_job_device_report(study: Study, job_id: int) -> str | None:
    """Return the sentences that name a training's backend and device, or None until it has reported them."""
    return JobDirectory(study.folder, job_id).read_device_report()


@require_roles(Role.COORDINATOR)
def get_job_log(study: Study, job_id: int) -> str:
    return JobDirectory(study.folder, job_id).read_log()


def require_no_training(study: Study) -> None:
    if get_running_training(study):
        raise ConflictError(
            "A training is already running. Wait for it, or cancel it.", code="training_running"
        )


def start_job(study: Study, kind: JobKind, options: dict[str, Any], *, structure: Structure = "gbm") -> int:
    """Launch a job and return its id. Raise ConflictError if one of this `kind` is running.

    The process can read its row only after the enclosing transaction has committed.
    """
    with study.transaction() as sql:
        if latest_job := get_latest_job(study, kind):
            if latest_job.state == "running":
                raise ConflictError(
                    f"Cannot start a {kind} job: job {latest_job.job_id} is still running.",
                    code="job_running",
                )
            if latest_job.ended_at is None:
                stored.end_job(sql, latest_job.job_id, latest_job.state, latest_job.cause)
            if kind == "measure":  # these are frequent, so only the latest one's log is kept
                shutil.rmtree(JobDirectory(study.folder, latest_job.job_id).path, ignore_errors=True)
        directory = JobDirectory(
            study.folder, stored.insert_job(sql, kind, structure, options, study.user.name)
        )
        shutil.rmtree(directory.path, ignore_errors=True)  # left by a start that was rolled back
        directory.launch()
    return directory.job_id


@require_roles(Role.COORDINATOR)
def cancel_job(study: Study, job_id: int) -> None:
    """Idempotent for a cancelled job. Raise ConflictError if the job has finished or failed."""
    with study.transaction() as sql:
        if find_job(study, job_id).state == "cancelled":
            return
        if not stored.end_job(sql, job_id, "cancelled"):
            raise ConflictError(f"Job {job_id} has already ended.", code="job_ended")
        study.audit("cancel job", subject=f"Job {job_id}")
    JobDirectory(study.folder, job_id).request_stop()


@require_roles(Role.COORDINATOR, Role.PI)
def wait_for_job(study: Study, job_id: int) -> Job:
    """Block until the job's process has exited, and return the job."""
    stored.wait_for_exit(JobDirectory(study.folder, job_id).path)
    return find_job(study, job_id)


def _convert_to_job(study: Study, row: JobRow) -> Job:
    """Report a running job without a process as failed.

    Call this inside a transaction, so that the job cannot record its end between the two checks.
    """
    state, cause = row["state"], row["cause"]
    if state == "running" and not JobDirectory(study.folder, row["job_id"]).is_alive():
        is_disk_full = shutil.disk_usage(study.folder).free < MIN_FREE_BYTES
        state, cause = "failed", DISK_FULL_MESSAGE if is_disk_full else KILLED_MESSAGE
    return Job(
        row["job_id"],
        row["kind"],
        json.loads(row["options"]),
        state,
        cause,
        row["started_by"],
        row["started_at"],
        row["ended_at"],
        row["structure"],
    )
