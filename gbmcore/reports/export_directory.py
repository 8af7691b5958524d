"""Replacing the export in a directory, so that it never contains files of two exports."""

import csv
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gbmcore.atomic_io import create_staging_directory, sync_path
from gbmcore.errors import ConflictError

DICTIONARY = "data_dictionary"
_MANIFEST = f"{DICTIONARY}.csv"  # marks an export, and lists its tables
_OTHER_FILES = ("tables.xlsx", "figures.html", "methods.txt")
MANUSCRIPT_DIRECTORY_NAME = "manuscript"
# People edit a manuscript's files, so one belongs to an export only while it matches its line in this file.
_CHECKSUMS = f"{MANUSCRIPT_DIRECTORY_NAME}/SHA256SUMS"


@contextmanager
def replace_export(directory: Path, files: Mapping[str, bytes]) -> Iterator[Callable[[], None]]:
    """Stage `files` and yield a function that publishes them. An error restores the old export."""
    old_names = _list_export(directory) | _list_unedited_manuscript(directory)
    for name in files:
        if name not in old_names and (directory / name).exists():
            raise ConflictError(
                f"{directory / name} exists, and was edited or is not from an export. Choose another folder.",
                code="output_exists",
            )
    directory.mkdir(parents=True, exist_ok=True)
    with create_staging_directory(directory) as staging:
        for side in ("new", "old"):
            (staging / side / MANUSCRIPT_DIRECTORY_NAME).mkdir(parents=True)
        for name, content in files.items():
            (staging / "new" / name).write_bytes(content)
        for name in files:  # syncing after all writes lets the file system commit its journal once
            sync_path(staging / "new" / name)
        # The manifests leave last and arrive first, so that a killed run's files are still recognized.
        is_manifest = {_MANIFEST, _CHECKSUMS}.__contains__
        moves = [(directory / name, staging / "old" / name) for name in sorted(old_names, key=is_manifest)]
        moves += [
            (staging / "new" / name, directory / name)
            for name in sorted(files, key=is_manifest, reverse=True)
        ]
        completed: list[tuple[Path, Path]] = []

        def publish() -> None:
            for source, target in moves:
                target.parent.mkdir(exist_ok=True)
                source.rename(target)
                completed.append((source, target))
            for parent in {(directory / name).parent for name in files}:
                sync_path(parent)

        try:
            yield publish
        except BaseException:
            for source, target in reversed(completed):
                target.rename(source)
            raise
        finally:
            with suppress(OSError):  # succeeds only if the directory is empty
                (directory / MANUSCRIPT_DIRECTORY_NAME).rmdir()


def move_to_manuscript_directory(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return `files` under their paths in an export, with their checksums in the format of sha256sum."""
    checksums = "".join(f"{_format_checksum_line(name, content)}\n" for name, content in files.items())
    paths = {f"{MANUSCRIPT_DIRECTORY_NAME}/{name}": content for name, content in files.items()}
    return paths | {_CHECKSUMS: checksums.encode()}


def _format_checksum_line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"


def _list_unedited_manuscript(directory: Path) -> set[str]:
    """Return the paths, relative to `directory`, of an earlier manuscript's files that are unchanged."""
    if not (directory / _CHECKSUMS).is_file():
        return set()
    lines = (directory / _CHECKSUMS).read_text(encoding="utf-8", errors="replace").splitlines()
    listed_names = {line.partition("  ")[2] for line in lines}
    return {_CHECKSUMS} | {
        f"{MANUSCRIPT_DIRECTORY_NAME}/{path.name}"
        for path in (directory / MANUSCRIPT_DIRECTORY_NAME).iterdir()
        if path.name in listed_names and _format_checksum_line(path.name, path.read_bytes()) in lines
    }


def _list_export(directory: Path) -> set[str]:
    """Return the names of the files in `directory` that belong to an earlier export."""
    if not (directory / _MANIFEST).is_file():
        return set()
    with (directory / _MANIFEST).open(encoding="utf-8-sig", errors="replace", newline="") as manifest:
        tables = {f"{row[0]}.csv" for row in list(csv.reader(manifest))[1:] if row}
    return {path.name for path in directory.iterdir() if path.is_file()} & {_MANIFEST, *_OTHER_FILES, *tables}
