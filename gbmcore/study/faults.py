"""Fault isolation: a failure in one image is recorded against that image and does not stop the others."""

import logging
from collections.abc import Callable
from pathlib import Path

from gbmcore.atomic_io import translate_disk_full_errors
from gbmcore.errors import ConflictError, GbmError, InvalidFileError
from gbmcore.store.jobs import JOBS
from gbmcore.store.models import insert_score_fault
from gbmcore.store.rounds import insert_fault
from gbmcore.study.handle import Study, is_study

MAX_CRASH_COUNT = 3
CRASH_MESSAGE = "This image stopped the program each time. It may be too large for this computer's memory."

log = logging.getLogger(__name__)


def run_isolated(
    study: Study, image_id: int, task: Callable[[], None], *, scored_model_id: int | None = None
) -> None:
    """Run `task`, and record an exception as a fault of `image_id` instead of raising it.

    With `scored_model_id`, the fault suppresses only that model's score, unless a stored file of the image is
    invalid.
    """

    def record_fault(error: Exception) -> None:
        with study.transaction() as sql:
            if scored_model_id is None or isinstance(error, InvalidFileError):
                insert_fault(sql, image_id, describe_fault(error))
            else:
                insert_score_fault(sql, scored_model_id, image_id, describe_fault(error))

    run_attempt(study, str(image_id), task, record_fault)


def run_attempt(
    study: Study, name: str, task: Callable[[], None], on_fault: Callable[[Exception], None]
) -> None:
    """Run `task`, which `name` identifies, and pass an exception to `on_fault` instead of raising it.

    A task that kills the process fails with MemoryError after MAX_CRASH_COUNT attempts. Errors of the
    environment propagate: ConflictError (full disk, lock timeout, missing study directory) and ImportError.
    """
    require_study_directory(study)
    attempt_file = _get_attempt_file(study, name)
    for directory in (study.folder / JOBS, attempt_file.parent):  # never recreates the study directory
        directory.mkdir(exist_ok=True)
    with attempt_file.open("ab") as file:
        file.write(b".")
        attempt_count = file.tell()
    try:
        if attempt_count > MAX_CRASH_COUNT:
            raise MemoryError
        with translate_disk_full_errors():
            task()
    except ConflictError, ImportError:
        raise
    except Exception as error:
        require_study_directory(study)
        log.exception("Processing failed for item %s.", name)
        on_fault(error)
    finally:
        attempt_file.unlink(missing_ok=True)


def has_crashed(study: Study, image_id: int) -> bool:
    """Return whether an attempt of `run_isolated` on `image_id` has started and not ended."""
    return _get_attempt_file(study, str(image_id)).exists()


def _get_attempt_file(study: Study, name: str) -> Path:
    """Return the file that gains one byte per attempt, and survives a crash."""
    return study.folder / JOBS / "in-hand" / name


def require_study_directory(study: Study) -> None:
    """Raise ConflictError if the study directory has been moved, or its network share is disconnected."""
    if not is_study(study.folder):
        raise ConflictError(
            f"The study directory {study.folder} is not available.", code="study_directory_unavailable"
        )


def describe_fault(error: Exception) -> str:
    if isinstance(error, GbmError):
        return str(error)
    if isinstance(error, MemoryError):
        return CRASH_MESSAGE
    return (
        f"Processing this image raised an unexpected error ({type(error).__name__}). Run it again; if it "
        "fails again, tell whoever installed GBM Study."
    )
