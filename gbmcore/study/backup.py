"""Backing up, restoring and verifying a study."""

import logging
import shutil
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gbmcore.atomic_io import create_staging_directory, replace_atomically
from gbmcore.errors import ConflictError, GbmError, InvalidFileError, InvalidInputError
from gbmcore.store import catalogue
from gbmcore.store.database import DATABASE_NAME, open_temporary_database
from gbmcore.store.files import STORED_NAME
from gbmcore.study.handle import Study, open_study, stage_study
from gbmcore.study.roles import Role, require_roles

_logger = logging.getLogger(__name__)


@require_roles(Role.COORDINATOR)
def back_up(study: Study, file: Path | str) -> list[str]:
    """Write a snapshot of `study` to the ZIP archive `file`, while other processes keep working.

    Return a message for each stored file that is missing or corrupt; all other files are backed up.
    """
    target = Path(file).resolve()
    if target.exists():
        raise ConflictError(f"{target} already exists. Give the backup a new name.", code="output_exists")
    if target.is_relative_to(study.folder):
        raise InvalidInputError(
            "Keep the backup outside the study's folder, and best on another disk.",
            code="backup_inside_study",
        )
    try:
        with create_staging_directory(target.parent) as staging:
            names = _write_archive(study, staging / "backup.zip")
            replace_atomically(staging / "backup.zip", target)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot write the backup {target}: {error}.", code="backup_failed"
        ) from error
    try:
        study.audit("back up", new={"files": len(names)})
    except (GbmError, OSError) as error:  # a read-only study or a full disk does not invalidate the backup
        _logger.warning("The backup is complete, but is not recorded in the audit trail. %s", error)
    return _find_file_faults(study, names)


def _write_archive(study: Study, archive_path: Path) -> dict[str, int | None]:
    """Write a database snapshot and the stored files that it names, and return their image ids."""
    with open_temporary_database(archive_path.parent) as snapshot:
        study.database.copy_to(snapshot.path)
        with snapshot.read_transaction() as sql:
            names = catalogue.fetch_referenced_files(sql)
    archive_path.touch(mode=0o600)
    with zipfile.ZipFile(archive_path, "w", strict_timestamps=False) as archive:
        archive.write(snapshot.path, DATABASE_NAME, zipfile.ZIP_DEFLATED)
        for name in names:
            if study.files.path(name).exists():
                archive.write(study.files.path(name), f"files/{name[:2]}/{name}")
    return names


def restore(file: Path | str, folder: Path | str) -> Study:
    """Extract the backup `file` into the new or empty directory `folder`, atomically."""
    target = Path(folder).resolve()
    with stage_study(target) as staged:
        _extract_archive(Path(file), staged.folder)
        open_study(staged.folder).audit("restore backup")
    return open_study(target)


def _extract_archive(file: Path, directory: Path) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            stored = [
                entry for entry in archive.infolist() if STORED_NAME.fullmatch(Path(entry.filename).name)
            ]
            entries = [archive.getinfo(DATABASE_NAME), *stored]
            if sum(entry.file_size for entry in entries) > shutil.disk_usage(directory).free:
                raise ConflictError(
                    f"The disk has too little free space to restore {file}.", code="disk_full"
                )
            archive.extractall(directory, entries)
    except FileNotFoundError as error:
        raise InvalidInputError(f"There is no file {file}.", code="file_not_found") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, IsADirectoryError) as error:
        raise InvalidFileError(
            f"{file} is damaged, or is not a backup of a study.", code="invalid_backup"
        ) from error


@require_roles(Role.COORDINATOR)
def check(study: Study) -> list[str]:
    """Return a message for each broken reference, and each file that is missing or differs from its hash."""
    with study.database.read_transaction() as sql:  # valid for any format, so a pending upgrade is not needed
        catalogue.scan_all_tables(sql)
        faults, names = catalogue.find_broken_references(sql), catalogue.fetch_referenced_files(sql)
    return faults + _find_file_faults(study, names)


def _find_file_faults(study: Study, image_ids: dict[str, int | None]) -> list[str]:
    with ThreadPoolExecutor() as pool:
        results = zip(image_ids, pool.map(study.files.find_fault, image_ids), strict=True)
        return [
            (f"Image {image_ids[name]}: " if image_ids[name] else "")
            + f"{study.files.path(name).relative_to(study.folder).as_posix()} is {fault}."
            for name, fault in results
            if fault
        ]
