"""The row and the directory of each background job, and the liveness of its process."""

import json
import time
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypedDict

from filelock import FileLock, Timeout

from gbmcore.store.sql import Sql

JOBS = "jobs"
CHECKPOINTS = Path(JOBS, "checkpoints")
STARTUP_MARKER = "starting"
STOP_MARKER = "stop"
STARTUP_TIMEOUT_S = 60  # a new process counts as alive for this long before it holds its lock
EXIT_POLL_INTERVAL_S = 0.1

JobKind = Literal["train", "measure"]
Structure = Literal["gbm", "slide"]  # of a training; a measuring job serves both
JobState = Literal["running", "done", "failed", "cancelled"]


class JobRow(TypedDict):
    job_id: int
    kind: JobKind
    structure: Structure
    options: str  # JSON
    state: JobState
    cause: str | None
    started_by: str
    started_at: datetime
    ended_at: datetime | None


def get_job_directory(study_directory: Path, job_id: int) -> Path:
    return study_directory / JOBS / str(job_id)


def create_process_lock(job_directory: Path) -> FileLock:
    """Return the lock that a job holds while it runs; the operating system releases it on any exit."""
    return FileLock(job_directory / "alive.lock")


def is_process_alive(job_directory: Path) -> bool:
    try:
        if time.time() - (job_directory / STARTUP_MARKER).stat().st_mtime < STARTUP_TIMEOUT_S:
            return True
    except FileNotFoundError:
        if not job_directory.is_dir():
            return False
    try:
        # A non-zero timeout, because other processes may be probing the lock too.
        with create_process_lock(job_directory).acquire(timeout=0.01, poll_interval=0.005):
            return False
    except Timeout:
        return True


def request_stop(job_directory: Path) -> None:
    """Create the marker file that makes the job's process exit."""
    if job_directory.is_dir():
        (job_directory / STOP_MARKER).touch()


def wait_for_exit(job_directory: Path) -> None:
    while is_process_alive(job_directory):
        time.sleep(EXIT_POLL_INTERVAL_S)


def is_training_running(sql: Sql, study_directory: Path, structure: Structure | None = "gbm") -> bool:
    return any(
        job["state"] == "running" and is_process_alive(get_job_directory(study_directory, job["job_id"]))
        for job in fetch_latest_jobs(sql, "train", 1, structure)
    )


def insert_job(sql: Sql, kind: JobKind, structure: Structure, options: dict[str, Any], user_name: str) -> int:
    return sql.insert(
        "jobs",
        returning="job_id",
        kind=kind,
        structure=structure,
        options=json.dumps(options),
        started_by=user_name,
    )


def fetch_job(sql: Sql, job_id: int) -> JobRow | None:
    return sql.fetch_one("FROM jobs WHERE job_id = ?", job_id, row_type=JobRow)


def fetch_latest_jobs(
    sql: Sql, kind: JobKind, count: int, structure: Structure | None = None
) -> list[JobRow]:
    """Return the newest jobs of `structure`, or of any if that is None."""
    return sql.fetch_all(
        "FROM jobs WHERE kind = ? AND structure = coalesce(?, structure) ORDER BY job_id DESC LIMIT ?",
        kind,
        structure,
        count,
        row_type=JobRow,
    )


def end_job(sql: Sql, job_id: int, state: JobState, cause: str | None = None) -> bool:
    """Set the final `state` of a running job. Return False if it had already ended."""
    return bool(
        sql.fetch_value(
            "UPDATE jobs SET state = ?, cause = ?, ended_at = utc_now() "
            "WHERE job_id = ? AND state = 'running'",
            state,
            cause,
            job_id,
        )
    )
