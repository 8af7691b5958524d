"""File-system permissions of a study directory."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from gbmcore.errors import ConflictError, InvalidInputError


def create_private_directory(directory: Path) -> None:
    """Create `directory` with access for its owner only, or restrict it so if it exists and is empty."""
    if sys.platform == "win32":
        with suppress(OSError):  # mkdir sets an owner-only ACL, which chmod cannot
            directory.rmdir()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform != "win32":
        with suppress(OSError):  # FAT and exFAT have no permission bits
            directory.chmod(0o700)
        status = directory.stat()
        if status.st_mode & stat.S_IRWXO and status.st_uid != os.geteuid():
            raise InvalidInputError(
                f"{directory} belongs to another user and cannot be made private. "
                "Give the study a new folder inside it.",
                code="directory_not_private",
            )


def revoke_world_access(directory: Path) -> None:
    """Restrict a world-accessible `directory` to its owner, and to its group if the group may write.

    Does nothing if another user owns the directory or an entry in it, since that user could lose access.
    """
    if sys.platform == "win32":
        return
    with suppress(OSError):  # a read-only file system, or one without permission bits
        mode = stat.S_IMODE(directory.stat().st_mode)
        paths = (directory, *directory.iterdir()) if mode & stat.S_IRWXO else ()
        if {path.lstat().st_uid for path in paths} == {os.geteuid()}:
            revoked = stat.S_IRWXO if mode & stat.S_IWGRP else stat.S_IRWXO | stat.S_IRWXG
            directory.chmod(mode & ~revoked)


def is_read_only(database_path: Path) -> bool:
    """Return whether the database file exists and this process cannot write to it or to its directory."""
    is_writable = os.access(database_path, os.W_OK) and os.access(database_path.parent, os.W_OK)
    return not is_writable and database_path.exists()


def require_writable(database_path: Path) -> None:
    if is_read_only(database_path):
        raise ConflictError(
            f"The study in {database_path.parent} is read-only. It can be checked and backed up; "
            "to work on it, make it writable or restore its backup into another folder.",
            code="read_only_study",
        )
