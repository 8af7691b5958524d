"""Upload batches. Each runs in a thread of the server, so it continues when its page is left or closed."""

import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gbmcore.errors import ConflictError
from gbmcore.imaging import PixelSize
from gbmcore.imaging.uploads import write_temporary_upload
from gbmcore.store import uploads as upload_store
from gbmcore.study.handle import Study
from gbmcore.study.importing.matching import Match
from gbmcore.study.importing.micrographs import ImportResult, add_matched_file, resolve_biopsy_ids
from gbmcore.study.roles import Role, require_roles

_INTERRUPTED = "The server stopped before it reached this file. Upload it again."
_ERASED = "The details were removed when a patient was erased."

log = logging.getLogger(__name__)
_workers: dict[tuple[Path, str], threading.Thread] = {}  # by study directory and user name
_workers_lock = threading.Lock()  # makes a batch's rows and its worker appear together


@dataclass(frozen=True)
class UploadReport:
    file_count: int
    outcomes: tuple[ImportResult, ...]  # of the files processed so far
    biopsy_ids: frozenset[int | None]  # that the files were matched to

    @property
    def is_running(self) -> bool:
        return len(self.outcomes) < self.file_count


@require_roles(Role.COORDINATOR)
def start_upload(
    study: Study,
    uploads: Mapping[str, BinaryIO],
    matches: Sequence[Match],
    *,
    pixel_size: PixelSize | None = None,
) -> threading.Thread:
    """Start adding the micrographs in `matches`, with their sidecars in `uploads`, and return the worker.

    A user has one batch at a time: the previous report must have been dismissed.
    """
    matches = resolve_biopsy_ids(study, matches)
    # Not a daemon: a server that is asked to stop finishes the batch first.
    worker = threading.Thread(target=_run_batch, args=(study, uploads, matches, pixel_size), daemon=False)
    with _workers_lock:
        with study.transaction(quiet=True) as sql:
            if upload_store.list_files(sql, study.user.name):
                raise ConflictError("You have already started an upload.", code="upload_exists")
            upload_store.add_files(sql, study.user.name, [(match.file, match.biopsy_id) for match in matches])
        _workers[study.folder, study.user.name] = worker
        worker.start()
    return worker


@require_roles(Role.COORDINATOR)
def get_upload_report(study: Study) -> UploadReport | None:
    """Return the state of the user's batch. If its worker has died, pending files count as refused."""
    with _workers_lock:
        worker = _workers.get((study.folder, study.user.name))
        is_alive = worker is not None and worker.is_alive()
        with study.read_transaction() as sql:
            rows = upload_store.list_files(sql, study.user.name)
    outcomes = tuple(
        ImportResult(
            row["file_name"] or "(erased)",
            row["status"] or "refused",
            (row["message"] or _ERASED) if row["status"] else _INTERRUPTED,
        )
        for row in rows
        if row["status"] or not is_alive
    )
    return UploadReport(len(rows), outcomes, frozenset(row["biopsy_id"] for row in rows)) if rows else None


@require_roles(Role.COORDINATOR)
def dismiss_upload_report(study: Study) -> None:
    """Delete the report of the user's batch, unless the batch is still running."""
    report = get_upload_report(study)
    if report and not report.is_running:
        with study.transaction(quiet=True) as sql:
            upload_store.delete_files(sql, study.user.name)


def _run_batch(
    study: Study, uploads: Mapping[str, BinaryIO], matches: Sequence[Match], pixel_size: PixelSize | None
) -> None:
    for file_index, match in enumerate(matches):
        try:
            with write_temporary_upload(match.file, uploads, study.folder / upload_store.INCOMING) as path:
                outcome = add_matched_file(study, path, match, pixel_size)
        except OSError as error:
            outcome = ImportResult(match.file, "refused", f"The file could not be stored: {error.strerror}.")
        except Exception:  # one file must not end the batch
            log.exception("Adding file %d of an upload failed.", file_index + 1)
            outcome = ImportResult(
                match.file, "refused", "An unexpected error is shown in the server's terminal."
            )
        with study.transaction(quiet=True) as sql:
            upload_store.set_outcome(sql, study.user.name, file_index, outcome.status, outcome.message)
