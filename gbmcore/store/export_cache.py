"""The files of the latest de-identified export, stored in the study under a digest of their inputs.

They contain patient ids and measurements, so erasing or renaming a patient must delete them.
"""

import zipfile
from collections.abc import Mapping
from pathlib import Path

from gbmcore.atomic_io import write_atomically
from gbmcore.store.catalogue import find_columns
from gbmcore.store.sql import Sql

CACHE_DIRECTORY_NAME = "cache"
# No live analysis reads these tables, and exporting or signing in changes most of them.
_UNANALYSED_TABLES = {"accounts", "audit", "frozen_analyses", "frozen_rows", "sightings", "tokens"}


def fetch_content_checksums(sql: Sql) -> list[str]:
    """Return a checksum of the rows, in any order, of every table that an analysis can read."""
    tables = {table for table, _ in find_columns(sql, ".*")} - _UNANALYSED_TABLES
    selects = (f"SELECT concat('{table} ', sum(hash(t::TEXT))) FROM {table} t" for table in tables)
    return sorted(sql.fetch_column(" UNION ALL ".join(selects)))


def read_cached_export(study_directory: Path, digest: str) -> dict[str, bytes] | None:
    """Return the files cached under `digest`, or None if they are absent or fail their checksum."""
    try:
        with zipfile.ZipFile(study_directory / CACHE_DIRECTORY_NAME / f"{digest}.zip") as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except Exception:  # zipfile has no base class for its errors, and every one is a cache miss
        return None


def write_cached_export(study_directory: Path, digest: str, files: Mapping[str, bytes]) -> None:
    """Replace the cache's content with `files`."""
    clear_export_cache(study_directory)
    with (
        write_atomically(study_directory / CACHE_DIRECTORY_NAME / f"{digest}.zip") as partial_path,
        zipfile.ZipFile(partial_path, "w") as archive,
    ):
        for name, content in files.items():
            archive.writestr(name, content)


def clear_export_cache(study_directory: Path) -> None:
    """Delete every cached file, including those of an interrupted write."""
    for path in (study_directory / CACHE_DIRECTORY_NAME).glob("*"):
        path.unlink(missing_ok=True)
