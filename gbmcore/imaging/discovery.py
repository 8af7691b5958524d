"""Discovery of the micrographs among the given files and directories."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from gbmcore.imaging.micrograph import MICROGRAPH_SUFFIXES
from gbmcore.imaging.sidecars import SIDECAR_SUFFIXES, find_sidecars

MASK_SUFFIX, OVERLAY_SUFFIX = ".mask.png", ".overlay.png"
VECTOR_SUFFIXES = (".geojson", ".roi", ".zip")  # a file of these types is an annotation, never a micrograph
# What a mask's stem adds to the stem of its micrograph.
MASK_TAG = re.compile(r"[._ -]+(masks?|labels?|seg|roi(s|set)?|annotations?)$", re.IGNORECASE)


def find_files(directory: Path, suffixes: Collection[str] | None = None) -> Iterator[Path]:
    """Yield the non-hidden files under `directory` by name: all, or those with `suffixes` in any case."""
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            if not name.startswith(".") and (suffixes is None or Path(name).suffix.lower() in suffixes):
                yield Path(parent, name)


def find_micrographs(
    paths: Iterable[str | Path], suffixes: Collection[str] = MICROGRAPH_SUFFIXES
) -> list[Path]:
    """Return each micrograph once: every file in `paths`, and the files with `suffixes` under each directory.

    Sidecars are omitted. So are the masks and overlays that `gbm measure` writes, even if a wildcard matches
    them, unless there is no other file.
    """
    input_paths = list(map(Path, paths))
    micrographs: dict[Path, Path] = {}
    for path in input_paths:
        for file in find_files(path, suffixes) if path.is_dir() else [path]:
            if not file.name.lower().endswith((MASK_SUFFIX, OVERLAY_SUFFIX)):
                micrographs.setdefault(normalize_path(file), file)
    if any(file.suffix.lower() in SIDECAR_SUFFIXES for file in micrographs.values()):
        for sidecar in [sidecar for file in micrographs.values() for sidecar in find_sidecars(file)]:
            micrographs.pop(normalize_path(sidecar), None)
    return list(micrographs.values()) or [path for path in input_paths if not path.is_dir()]


def normalize_path(path: Path) -> Path:
    """Return the absolute `path` without `..`. Symbolic links are not resolved: each counts as a file."""
    return Path(os.path.normpath(path.absolute()))
