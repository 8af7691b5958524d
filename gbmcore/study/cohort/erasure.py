"""Erasure on request: the only operation that deletes a patient's data from a study."""

import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from gbmcore.errors import ConflictError
from gbmcore.imaging.slide import open_cached_slide
from gbmcore.store import catalogue, erasure, jobs, patients, renames
from gbmcore.store.export_cache import clear_export_cache
from gbmcore.store.formats import BACKUPS
from gbmcore.store.uploads import INCOMING
from gbmcore.study import parsers
from gbmcore.study.cohort.patient_ids import record_former_id_digests
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

# A file is stored just before the row that refers to it, so only an old unreferenced file is an orphan.
MIN_ORPHAN_AGE_S = 600
_RETAINED_SUFFIXES = (".jsonl", ".lock")  # a job's learning curves and lock hold no patient data


@require_roles(Role.COORDINATOR)
def erase_patient(study: Study, patient_id: str, reason: str) -> None:
    """Delete a patient's files and values irreversibly, leaving a tombstone with `patient_id` and `reason`.

    Former ids are kept only as salted hashes, and an id that looks like a name is replaced by a random one.
    A running training that uses the patient is cancelled. Finished models are kept and marked.
    """
    reason = parsers.parse_reason(reason)
    with study.transaction() as sql:
        patients.fetch_patient(sql, patient_id)
        _cancel_training_on_patient(study, patient_id)
        record_former_id_digests(sql, patient_id)
        if parsers.is_person_name(patient_id):
            name, patient_id = patient_id, f"erased-{uuid.uuid4().hex[:8]}"
            renames.rename_patient(sql, name, patient_id)
        erasure.erase_rows(sql, patient_id)
        study.audit("erase patient", patient_id=patient_id, new={"reason": reason})
    finish_erasures(study)


@require_roles(Role.COORDINATOR)
def finish_erasures(study: Study) -> None:
    """Delete the files of erased patients and compact the database. This is idempotent.

    Raise ConflictError if a file cannot be deleted; the erasure then stays listed under Data quality.
    """
    with study.read_transaction() as sql:
        trainings = jobs.fetch_latest_jobs(sql, "train", 1)
    if trainings and trainings[0]["state"] == "cancelled":  # it could write another checkpoint until it exits
        job_directory = jobs.get_job_directory(study.folder, trainings[0]["job_id"])
        jobs.request_stop(job_directory)
        jobs.wait_for_exit(job_directory)
    with study.read_transaction() as sql:
        pending = erasure.fetch_unfinished_erasures(sql)
        referenced_files = catalogue.fetch_referenced_files(sql)
    leftovers = {name for row in pending for name in row["leftovers"]}
    open_cached_slide.cache_clear()
    try:
        for path in study.files.folder.glob("*/*"):
            if path.name not in referenced_files and (path.name in leftovers or _has_orphan_age(path)):
                path.unlink(missing_ok=True)
        for path in [*_find_unreferenced_data_files(study)]:
            path.unlink(missing_ok=True)
        clear_export_cache(study.folder)
    except OSError as error:
        raise ConflictError(
            f"The patient's records are erased, but a file could not be deleted ({error.strerror}). "
            "Close any program that has it open, then finish the erasure under Data quality.",
            code="erasure_incomplete",
        ) from error
    shutil.rmtree(study.folder / jobs.CHECKPOINTS, ignore_errors=True)
    study.database.compact()
    with study.transaction() as sql:
        erasure.mark_erasures_finished(sql, [row["erased_id"] for row in pending])


def _cancel_training_on_patient(study: Study, patient_id: str) -> None:
    """Mark a running training that uses `patient_id` as cancelled. `finish_erasures` stops its process."""
    with study.transaction() as sql:
        if jobs.is_training_running(sql, study.folder, structure=None):
            job_id = jobs.fetch_latest_jobs(sql, "train", 1)[0]["job_id"]
            if erasure.is_training_patient(sql, job_id, patient_id):
                jobs.end_job(sql, job_id, "cancelled")
                study.audit("cancel job", subject=f"Job {job_id}")


def _find_unreferenced_data_files(study: Study) -> Iterator[Path]:
    """Yield the files with no row that can hold patient data: old databases, uploads, weights and logs."""
    ended_jobs = [
        path for path in (study.folder / jobs.JOBS).glob("[0-9]*") if not jobs.is_process_alive(path)
    ]
    for directory in (study.folder / BACKUPS, study.folder / INCOMING, *ended_jobs):
        for path in directory.rglob("*"):
            if path.is_file() and path.suffix not in _RETAINED_SUFFIXES:
                yield path


def _has_orphan_age(path: Path) -> bool:
    return path.exists() and time.time() - path.stat().st_mtime > MIN_ORPHAN_AGE_S
