"""Content-addressed files. A name is the SHA-256 of the content and a suffix, so a file never changes."""

import hashlib
import io
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from gbmcore.atomic_io import write_atomically
from gbmcore.errors import ConflictError, InvalidFileError
from gbmcore.store.database import DATABASE_NAME
from gbmcore.store.permissions import require_writable

if TYPE_CHECKING:
    import numpy as np

FileFault = Literal["missing", "damaged"]
STORED_NAME = re.compile(r"[0-9a-f]{64}(\.[a-z0-9]{1,8})?")


@dataclass(frozen=True)
class FileStore:
    """Put a file before the transaction that references it, so that a crash leaves no dangling reference."""

    folder: Path

    def put(self, content: bytes, suffix: str) -> str:
        """Write `content` durably, unless it is already stored, and return its name."""
        return self._put(io.BytesIO(content), suffix)

    def put_file(self, source: Path) -> str:
        """Copy the file `source` durably, unless it is already stored, and return its name."""
        with source.open("rb") as content:
            return self._put(content, source.suffix)

    def path(self, name: str) -> Path:
        if not STORED_NAME.fullmatch(name):
            raise InvalidFileError(
                f"{name!r} is not the name of a file in this study.", code="stored_name_invalid"
            )
        return self.folder / name[:2] / name

    def read(self, name: str) -> bytes:
        """Return the content of the file `name`, or raise InvalidFileError if it is missing or damaged."""
        try:
            content = self.path(name).read_bytes()
        except FileNotFoundError as error:
            raise _create_fault_error(name, "missing") from error
        if not name.startswith(hashlib.sha256(content).hexdigest()):
            raise _create_fault_error(name, "damaged")
        return content

    def read_grayscale(self, name: str) -> np.ndarray:
        """Decode the 8-bit PNG file `name`."""
        import cv2
        import numpy as np

        pixels = cv2.imdecode(np.frombuffer(self.read(name), np.uint8), cv2.IMREAD_GRAYSCALE)
        if pixels is None:
            raise _create_fault_error(name, "damaged")
        return pixels

    def find_fault(self, name: str) -> FileFault | None:
        """Verify the file `name` against its hash, and return None if it is intact."""
        if not self.path(name).is_file():
            return "missing"
        with self.path(name).open("rb") as content:
            return None if name.startswith(_compute_digest(content)) else "damaged"

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self.path(name).unlink(missing_ok=True)

    def _put(self, content: io.BufferedIOBase, suffix: str) -> str:
        digest = _compute_digest(content)
        name = digest + suffix.lower()
        if not STORED_NAME.fullmatch(name):
            name = digest
        if self.find_fault(name):
            if not self.folder.parent.is_dir():  # writing would recreate it
                raise ConflictError(
                    f"The study directory {self.folder.parent} has been moved or removed.", code="study_moved"
                )
            require_writable(self.folder.with_name(DATABASE_NAME))
            content.seek(0)
            with write_atomically(self.path(name)) as partial, partial.open("wb") as file:
                shutil.copyfileobj(content, file)
        return name


def _compute_digest(content: io.BufferedIOBase) -> str:
    return hashlib.file_digest(content, "sha256").hexdigest()


def _create_fault_error(name: str, fault: FileFault) -> InvalidFileError:
    return InvalidFileError(
        f"A stored file ({name[:12]}…) is {fault}. Ask the coordinator to run gbm check, "
        "and to copy the file back from a backup.",
        code=f"stored_file_{fault}",
    )
