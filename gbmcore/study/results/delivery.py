"""A rendered export: its cache and its audit entry. A cache hit imports no analysis library."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import gbmcore
from gbmcore.errors import ConflictError
from gbmcore.store.export_cache import fetch_content_checksums, read_cached_export, write_cached_export
from gbmcore.study.annotation.blinding import record_unblinding
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

_LIBRARIES = ("numpy", "pandas", "plotly", "scikit-learn", "scipy", "statsmodels", "xlsxwriter")
_METADATA_NAME = "export.json"  # in the cache only


@dataclass(frozen=True)
class CacheKey:
    """A digest of an export's inputs, and the study's revision when they were read."""

    digest: str
    revision: int


@dataclass(frozen=True)
class Export:
    """The files of an export, and what its delivery records."""

    files: dict[str, bytes]
    patient_count: int
    image_ids: list[int]  # of the images whose thickness it includes
    masks: str
    free_text: bool = False
    frozen_name: str | None = None
    micrographs: bool = False
    cache_key: CacheKey | None = None  # set if the files are to be cached


@require_roles(Role.COORDINATOR, Role.PI)
def compute_cache_key(study: Study, options: object) -> CacheKey:
    """Return the key of the study's content, the code, the user's scope and the repr of `options`."""
    revision = study.revision()
    with study.read_transaction() as sql:
        checksums = fetch_content_checksums(sql)
    scope = replace(study.user, name="", roles=frozenset())
    inputs = repr((_compute_code_checksums(), checksums, scope, options))
    return CacheKey(hashlib.sha256(inputs.encode()).hexdigest(), revision)


@require_roles(Role.COORDINATOR, Role.PI)
def load_cached_export(study: Study, key: CacheKey) -> Export | None:
    if files := read_cached_export(study.folder, key.digest):
        metadata = json.loads(files.pop(_METADATA_NAME))
        return Export(files, **metadata)
    return None


@cache
def _compute_code_checksums() -> list[object]:
    """Return a checksum of each source file, and the versions of the libraries that shape an export."""
    package_directory = Path(gbmcore.__file__).parent
    paths = sorted(path for path in package_directory.rglob("*") if path.suffix in (".py", ".sql", ".toml"))
    return [*map(version, _LIBRARIES), *(zlib.crc32(path.read_bytes()) for path in paths)]


@require_roles(Role.COORDINATOR, Role.PI)
@contextmanager
def record_export(study: Study, export: Export) -> Iterator[None]:
    """Audit `export` and unblind its user if, and only if, the block that delivers it succeeds."""
    details = {"patients": export.patient_count, "free_text": export.free_text, "masks": export.masks}
    if export.micrographs:
        details["micrographs"] = True
    with study.transaction():
        # After a change during rendering, such as an erasure, the files may not match their key.
        is_cacheable = export.cache_key is not None and export.cache_key.revision == study.revision()
        if study.user.has(Role.PATHOLOGIST):
            record_unblinding(study, export.image_ids, "thickness")
        study.audit("export results", subject=export.frozen_name or "live analysis", new=details)
        yield
        if export.cache_key and is_cacheable:
            metadata = {name: getattr(export, name) for name in ("patient_count", "image_ids", "masks")}
            files = export.files | {_METADATA_NAME: json.dumps(metadata).encode()}
            with suppress(OSError, ConflictError):  # the export is complete without its cache
                write_cached_export(study.folder, export.cache_key.digest, files)
