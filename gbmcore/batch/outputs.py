"""Naming and writing the masks, overlays and slits of a batch, so that nothing else is ever overwritten.

Each mask stores the digests of its inputs and its result in a PNG text chunk. A later run reads them to
skip finished files, and to distinguish its own masks from drawn or corrected ones.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from gbmcore.atomic_io import write_atomically
from gbmcore.errors import InvalidFileError
from gbmcore.imaging.decoding import open_image
from gbmcore.imaging.discovery import MASK_SUFFIX, OVERLAY_SUFFIX, normalize_path
from gbmcore.imaging.masks import encode_segmentation_png
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.stored_keys import convert_to_stored, store_as

RECORD_KEY = "gbm-study"
SLITS_SUFFIX = ".slits.csv"


@dataclass(frozen=True)
class Outputs:
    mask: Path
    overlay: Path
    slits: Path  # exists only if the result has a `slit_count`


@dataclass(frozen=True)
class InputDigests:
    """Hashes of a micrograph's path, of its bytes, and of the measurement's options."""

    path: str = store_as("place")
    content: str = store_as("content")
    settings: str = store_as("settings")


@dataclass(frozen=True)
class OutputReservation:
    """The output paths of a micrograph, and the `result` that they hold if they are up to date."""

    outputs: Outputs
    digests: InputDigests
    result: dict[str, Any] | None = None

    def write(
        self,
        segmentation: Segmentation,
        overlay: np.ndarray,
        slits: np.ndarray | None,
        result: dict[str, Any],
    ) -> None:
        """Write the mask last, since its record marks all files as complete."""
        self.outputs.mask.unlink(missing_ok=True)
        with write_atomically(self.outputs.overlay) as partial:
            partial.write_bytes(cv2.imencode(".png", cv2.cvtColor(overlay, cv2.COLOR_RGB2BGR))[1].data)
        if slits is None:
            self.outputs.slits.unlink(missing_ok=True)
        else:
            with write_atomically(self.outputs.slits) as partial:
                np.savetxt(partial, slits, fmt="%.1f", delimiter=",", header="row,col", comments="")
        record = json.dumps(
            {
                **convert_to_stored(self.digests),
                "pixels": _compute_pixel_digest(Image.fromarray(segmentation.mask.view(np.uint8) * 255)),
                "slits": _compute_slits_digest(self.outputs.slits),
                "result": result,
            }
        )
        with write_atomically(self.outputs.mask) as partial:
            partial.write_bytes(encode_segmentation_png(segmentation, text={RECORD_KEY: record}))


def reserve_outputs(stem: Path, digests: InputDigests) -> OutputReservation:
    """Reserve `stem`, or `stem~2` and so on if a user's file or another micrograph's has that name."""
    name, number = stem.name, 1
    while True:
        outputs = Outputs(
            *(stem.with_name(name + each) for each in (MASK_SUFFIX, OVERLAY_SUFFIX, SLITS_SUFFIX))
        )
        # An interrupted run leaves its slits with an overlay and no mask.
        if not outputs.mask.exists() and (outputs.overlay.exists() or not outputs.slits.exists()):
            return OutputReservation(outputs, digests)
        record, slits_digest = _read_record(outputs.mask), _compute_slits_digest(outputs.slits)
        has_same_content = record.get("content") == digests.content
        has_own_slits = slits_digest in (None, record.get("slits"))
        if has_own_slits and (has_same_content or record.get("place") == digests.path):
            is_current = (
                has_same_content
                and record.get("settings") == digests.settings
                and record.get("slits") == slits_digest
                and outputs.overlay.exists()
            )
            return OutputReservation(outputs, digests, record["result"] if is_current else None)
        number += 1
        name = f"{stem.name}~{number}"


def compute_output_stems(files: Sequence[Path], input_paths: Sequence[Path]) -> list[Path]:
    """Return each file's stem relative to its directory in `input_paths`.

    Files whose stems collide keep their suffix or their parent directories.
    """
    directories = {path for path in input_paths if path.is_dir()}
    roots = [
        next((parent for parent in reversed(file.parents) if parent in directories), file.parent)
        for file in files
    ]
    stems = [file.relative_to(root).parent / file.stem for file, root in zip(files, roots, strict=True)]
    indices_by_stem = defaultdict(list)
    for index, stem in enumerate(stems):
        indices_by_stem[str(stem).casefold()].append(index)
    for indices in (indices for indices in indices_by_stem.values() if len(indices) > 1):
        # Without its drive, any Windows path has a common ancestor with any other.
        bases = [Path(*normalize_path(roots[index]).parts[1:]) for index in indices]
        common = os.path.commonpath(bases)
        for index, base in zip(indices, bases, strict=True):
            has_unique_base = bases.count(base) == 1
            name = stems[index] if has_unique_base else files[index].relative_to(roots[index])
            stems[index] = base.relative_to(common) / name
    return stems


def _read_record(mask: Path) -> dict[str, Any]:
    """Return the record stored in `mask`, or an empty dict if it has none or its pixels were edited."""
    try:
        with open_image(mask, ("PNG",)) as image:
            record = json.loads(image.info[RECORD_KEY])
            return record if record["pixels"] == _compute_pixel_digest(image) else {}
    except OSError, ValueError, KeyError, InvalidFileError:
        return {}


def _compute_pixel_digest(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()


def _compute_slits_digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
