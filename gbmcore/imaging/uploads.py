"""Temporary files for uploads, with each micrograph beside its sidecars as the readers require."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from gbmcore.imaging.sidecars import get_sidecar_names

MAX_STEM_LENGTH = 100  # leaves room for the directory within Windows's limit of 260 characters


def find_upload_sidecars(name: str, uploads: Mapping[str, BinaryIO]) -> list[str]:
    path = PurePosixPath(name)
    candidates = (str(path.parent / sidecar) for sidecar in get_sidecar_names(path))
    return [sidecar for sidecar in candidates if sidecar in uploads and sidecar != name]


@contextmanager
def write_temporary_upload(name: str, uploads: Mapping[str, BinaryIO], parent: Path) -> Iterator[Path]:
    """Write the upload `name` and its sidecars to a temporary directory under `parent`; yield its path."""
    parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as directory:
        # The name is untrusted, so keep only characters that are safe on every file system.
        safe_name = PurePosixPath(re.sub(r"[^\w.-]", "_", PurePosixPath(name).name, flags=re.ASCII))
        path = Path(directory, f"_{safe_name.stem[-MAX_STEM_LENGTH:]}{safe_name.suffix[:10]}")
        targets = {
            sidecar: path.with_name(get_sidecar_names(path)[0])
            for sidecar in find_upload_sidecars(name, uploads)
        }
        for upload, target in (targets | {name: path}).items():
            uploads[upload].seek(0)
            with target.open("wb") as file:
                shutil.copyfileobj(uploads[upload], file)
        yield path
