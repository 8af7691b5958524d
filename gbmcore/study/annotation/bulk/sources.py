"""The files of a bulk import: on disk, uploaded, or inside a ZIP file. Each is read only when needed."""

import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from gbmcore.errors import InvalidFileError, InvalidInputError
from gbmcore.imaging.archives import list_members, read_member
from gbmcore.imaging.decoding import translate_decode_errors
from gbmcore.imaging.discovery import find_files
from gbmcore.imaging.imagej import is_roi_set
from gbmcore.limits import MAX_ARCHIVE_MB, MAX_UPLOAD_MB
from gbmcore.study.importing.paths import compute_relative_name


@dataclass(frozen=True, eq=False)
class SourceFile:
    name: str  # a relative POSIX path, by which the file is matched to an image
    load: Callable[[], bytes]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def read(self) -> bytes:
        with translate_decode_errors():
            return self.load()


def list_source_files(paths: Iterable[Path], study_directory: Path) -> list[SourceFile]:
    """Return each file of `paths` and of the directories among them once, except the study's own."""
    files: dict[Path, SourceFile] = {}
    for path in paths:
        if not path.exists():
            raise InvalidInputError(f"There is no file or folder {path}.", code="file_missing")
        for file in find_files(path) if path.is_dir() else [path]:
            if not file.resolve().is_relative_to(study_directory):
                source = SourceFile(compute_relative_name(file, path), partial(_read_file, file))
                files.setdefault(file.resolve(), source)
    return list(files.values())


def expand_archive(file: SourceFile) -> Iterator[SourceFile]:
    """Yield the members of a ZIP file of annotations. Yield any other `file`, or a ROI set, as it is."""
    if file.suffix != ".zip":
        yield file
        return
    with translate_decode_errors():
        archive = zipfile.ZipFile(io.BytesIO(file.load()))
        members = list_members(archive, max_total_mb=MAX_ARCHIVE_MB)
    if is_roi_set(members):
        yield file
        return
    for member in members:
        name = PurePosixPath(
            file.name.removesuffix(PurePosixPath(file.name).suffix), member.filename.lstrip("/")
        )
        yield SourceFile(str(name), partial(read_member, archive, member))


def _read_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_UPLOAD_MB * 2**20:
        raise InvalidFileError(f"The file is larger than {MAX_UPLOAD_MB:,} MB.", code="mask_too_large")
    return path.read_bytes()
