"""Atomic, durable file writes, and staging directories."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from gbmcore.errors import ConflictError

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
REPLACE_TIMEOUT_S = 5.0
REPLACE_RETRY_INTERVAL_S = 0.02
STAGING_PREFIX = ".gbm-staging-"
_STAGING_LOCK_NAME = "staging.lock"
_WINDOWS_SHARING_ERRORS = (5, 32)  # ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION
# stdin reaches end of file when the parent process closes the pipe or is killed.
_CLEANUP_SCRIPT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def translate_disk_full_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:
            raise ConflictError(
                "The disk is full, so this was not saved. Free some space and try again.", code="disk_full"
            ) from error
        raise


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to permanent storage."""
    is_directory = path.is_dir()
    if is_directory and os.name != "posix":  # Windows cannot open a directory, and journals its entries
        return
    descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
    try:
        if sys.platform == "darwin":  # fsync(2) on macOS leaves the data in the drive's volatile cache
            import fcntl

            with suppress(OSError):  # some file systems, such as SMB, support only fsync
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_atomically(source: Path, target: Path) -> None:
    """Rename `source` to `target`, which is either complete or unchanged even after a power failure."""
    sync_path(source)
    _replace_with_retry(source, target)
    sync_path(target.parent)


def _replace_with_retry(source: Path, target: Path) -> None:
    """Retry for up to REPLACE_TIMEOUT_S, because Windows cannot replace a file that a process has open."""
    deadline = time.monotonic() + REPLACE_TIMEOUT_S
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _WINDOWS_SHARING_ERRORS:
                raise
            if time.monotonic() > deadline:
                raise ConflictError(
                    f"Cannot replace {target}: it is read-only or open in another program. "
                    "Close it and try again.",
                    code="file_in_use",
                ) from error
            time.sleep(REPLACE_RETRY_INTERVAL_S)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` only if the block succeeds."""
    partial = target.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with translate_disk_full_errors():
            target.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            replace_atomically(partial, target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty, owner-only directory under `parent`, and remove it even if this process is killed.

    A detached child process does the removal after a kill. After a power cut, the next call does it.
    """
    with translate_disk_full_errors():
        parent.mkdir(parents=True, exist_ok=True)
        remove_stale_staging_directories(parent)
        root = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=parent))
        try:
            with _start_cleanup_process(root), FileLock(root / _STAGING_LOCK_NAME):
                (root / "content").mkdir(mode=0o700)
                yield root / "content"
        finally:
            shutil.rmtree(root, ignore_errors=True)


def remove_stale_staging_directories(parent: Path) -> None:
    """Remove the staging directories in `parent` whose lock no process holds."""
    for content in parent.glob(f"{STAGING_PREFIX}*/content"):  # created only after the lock is acquired
        with suppress(OSError):  # includes filelock.Timeout
            with FileLock(content.with_name(_STAGING_LOCK_NAME), blocking=False):
                pass
            shutil.rmtree(content.parent)


def _start_cleanup_process(directory: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, directory],
        stdin=subprocess.PIPE,
        start_new_session=True,  # a signal to this process group must not reach the child
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )
