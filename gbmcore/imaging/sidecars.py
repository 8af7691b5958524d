"""Sidecars: the metadata files that a microscope writes beside an image."""

import re
from pathlib import Path, PurePath

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.decoded import (
    DIFFRACTION_MESSAGE,
    NUMBER_PATTERN,
    StatedScale,
    get_resize_doubt,
    parse_stated_scale,
)

SIDECAR_SUFFIXES = frozenset({".txt", ".emi"})
MAX_SIDECAR_BYTES = 65_536  # JEOL's and Hitachi's are under 4 kB
SIDECAR_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
HITACHI_SECTION = re.compile(r"\[[ST]emImageFile\]", re.IGNORECASE)
JEOL_KEY = re.compile(r"^\$+[A-Z]{2}_|MICRON_BAR", re.MULTILINE)


def get_sidecar_names(path: PurePath) -> tuple[str, str]:
    """Return `name.txt` for `name.bmp`, or `name.emi` for `name_1.ser`, with the suffix in both cases."""
    stem, suffix = (
        (path.stem.rpartition("_")[0], ".emi") if path.suffix.lower() == ".ser" else (path.stem, ".txt")
    )
    return stem + suffix, stem + suffix.upper()


def find_sidecars(path: Path) -> tuple[Path, ...]:
    candidates = (path.parent / name for name in get_sidecar_names(path))
    return tuple(candidate for candidate in candidates if candidate != path and candidate.is_file())[:1]


def is_microscope_sidecar(sidecar: Path) -> bool:
    """Return whether a microscope wrote `sidecar`. Another text file may hold other patients' data."""
    if sidecar.suffix.lower() == ".emi":
        return True
    text = _read_text(sidecar)
    return bool(HITACHI_SECTION.search(text) or JEOL_KEY.search(text))


def read_sidecar_scale(sidecar: Path, width_px: int) -> StatedScale | None:
    """Return the scale in a JEOL or Hitachi `sidecar` of an image that is `width_px` wide."""
    if sidecar.suffix.lower() == ".emi":
        return None
    text = _read_text(sidecar)
    return (_parse_hitachi_scale if HITACHI_SECTION.search(text) else _parse_jeol_scale)(text, width_px)


def _read_text(sidecar: Path) -> str:
    """Return the text of `sidecar`, which is empty for a binary file."""
    import chardet  # deferred: most micrographs have no sidecar

    with sidecar.open("rb") as file:
        data = file.read(MAX_SIDECAR_BYTES)
    encoding = chardet.detect(data, include_encodings=SIDECAR_ENCODINGS)["encoding"]
    return data.decode(encoding, "replace") if encoding else ""


def _parse_hitachi_scale(text: str, width_px: int) -> StatedScale | None:
    pixel_size = re.search(rf"^PixelSize[ \t]*=[ \t]*({NUMBER_PATTERN})", text, re.MULTILINE)
    if not pixel_size:
        return None
    size = re.search(r"^DataSize[ \t]*=[ \t]*(\d+)", text, re.MULTILINE)
    doubt = get_resize_doubt(int(size[1]) if size else None, width_px)
    return parse_stated_scale(
        "Hitachi sidecar", float(pixel_size[1].replace(",", ".")), None, "nm", doubt=doubt
    )


def _parse_jeol_scale(text: str, width_px: int) -> StatedScale | None:
    """Return the scale bar's labeled length over its length in pixels."""
    if re.search(r"^\$\S*MODE\s+\w*DIFF", text, re.MULTILINE):
        raise InvalidFileError(DIFFRACTION_MESSAGE, code="diffraction_pattern")
    bar = re.search(rf"MICRON_BAR[ \t=]+({NUMBER_PATTERN})", text)
    # The micro sign is one byte as JEOL writes it, and two or three once an editor has saved the file.
    marker = re.search(rf"MICRON_MARKER[ \t=]+({NUMBER_PATTERN}) *([unm]|[^\x00-\x7f]+)m", text)
    if not (bar and marker and (length_px := float(bar[1].replace(",", ".")))):
        return None
    unit = f"{marker[2]}m" if marker[2].isascii() else "um"
    size = re.search(r"FULL_SIZE\s+(\d+)", text)
    doubt = get_resize_doubt(int(size[1]) if size else None, width_px)
    units_per_px = float(marker[1].replace(",", ".")) / length_px
    return parse_stated_scale("JEOL sidecar", units_per_px, None, unit, doubt=doubt, allow_unity=True)
