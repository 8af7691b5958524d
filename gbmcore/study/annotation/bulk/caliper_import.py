"""Storing imported caliper lines and Results-table values as a reader's manual measurements."""

import hashlib
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.imaging.annotations import Caliper
from gbmcore.store import annotation_files as stored
from gbmcore.store import calipers, sheets
from gbmcore.store.annotation_files import IMPORTED_LINE_PREFIX, ImportedReadingRow
from gbmcore.store.audit import AuditEntry
from gbmcore.store.calipers import CaliperReading, Line
from gbmcore.store.images import StudyImage
from gbmcore.store.sql import Sql
from gbmcore.study.annotation.calipers import MIN_LINE_COUNT
from gbmcore.study.handle import Study
from gbmcore.study.parsers import THICKNESS_RANGE_NM
from gbmcore.study.roles import Role, require_roles

MAX_LINE_COUNT = 2_000  # of one reading


def select_lines(image: StudyImage, candidates: Sequence[Caliper]) -> tuple[list[Line], list[str]]:
    """Return the distinct lines that can be thicknesses on `image`, and a remark on each other kind."""
    if len(candidates) > MAX_LINE_COUNT:
        raise InvalidInputError(f"It has more than {MAX_LINE_COUNT:,} lines.", code="too_many_lines")
    valid, (minimum, maximum) = image.compute_valid_area(), THICKNESS_RANGE_NM
    lines: list[Line] = []
    skipped: Counter[str] = Counter()
    for line in dict.fromkeys((each.start, each.end) for each in candidates):
        if not all(
            -0.5 <= value <= size - 0.5 for end in line for value, size in zip(end, image.shape, strict=True)
        ):
            raise InvalidInputError(
                f"A line lies outside this {image.width_px} × {image.height_px} px micrograph.",
                code="invalid_caliper_line",
            )
        length_px = math.dist(*line)
        if not all(valid[max(int(row), 0), max(int(col), 0)] for row, col in line):
            skipped["on the caption or a blacked-out region"] += 1
        elif not length_px or (image.nm_per_px and not minimum <= length_px * image.nm_per_px <= maximum):
            skipped[f"under {minimum:g} nm or over {maximum:,g} nm long"] += 1
        else:
            lines.append(line)
    return lines, [f"Lines {cause}, not imported: {count:,}." for cause, count in skipped.items()]


def check_lines(sql: Sql, image_id: int, reader: str, lines: Sequence[Line]) -> bool:
    """Return whether `lines` are new. Raise ConflictError if they would replace lines drawn in the study."""
    prefix = _compute_name_prefix(lines)
    existing = calipers.fetch_lines(sql, image_id, reader)
    if any(name.startswith(prefix) for name in existing):  # imported before, and perhaps edited since
        return False
    # An export may have replaced the reader's name by a code, so every reader's lines are compared.
    for other in calipers.fetch_readings(sql, image_id):
        if _compute_name_prefix(calipers.fetch_lines(sql, image_id, other).values()) == prefix:
            return False
    if not all(name.startswith(_compute_name_prefix(existing.values())) for name in existing):
        raise ConflictError(
            f"{reader} has measured this image in the study, and an import never replaces those lines. "
            "Import the file under another name.",
            code="reading_exists",
        )
    return True


def format_lines_summary(sql: Sql, image: StudyImage, reader: str, lines: Sequence[Line]) -> str:
    mean_px = statistics.fmean(math.dist(*line) for line in lines)
    mean = f"{mean_px * image.nm_per_px:.0f} nm" if image.nm_per_px else f"{mean_px:.1f} px"
    sentences = [f"Caliper lines by {reader}: {len(lines):,}, with a mean of {mean}."]
    if calipers.fetch_lines(sql, image.image_id, reader):
        sentences.append("They replace the lines that were imported before.")
    if len(lines) < MIN_LINE_COUNT:
        sentences.append(f"A reading counts only from {MIN_LINE_COUNT} lines, so this one stays unfinished.")
    elif stored.fetch_imported_values(sql, image.image_id, reader):
        sentences.append("This reader's values from a table count too; remove them if they are these lines.")
    return " ".join(sentences)


def save_lines(
    study: Study,
    sql: Sql,
    image_id: int,
    reader: str,
    lines: Sequence[Line],
    *,
    is_blind: bool,
    file_name: str,
) -> None:
    prefix, old = _compute_name_prefix(lines), calipers.fetch_lines(sql, image_id, reader)
    named = {f"{prefix}{index:04}": line for index, line in enumerate(lines)}
    stored.delete_caliper_reading(sql, image_id, reader)
    calipers.upsert_lines(sql, image_id, reader, named)
    calipers.upsert_reading(sql, image_id, CaliperReading(reader, is_blind, len(lines) >= MIN_LINE_COUNT))
    new = {"reader": reader, "blind": is_blind, "lines": lines}
    study.audit("import calipers", image_id=image_id, old=old or None, new=new, file_name=file_name)


def save_lengths(
    study: Study,
    sql: Sql,
    image: StudyImage,
    reader: str,
    lengths: Sequence[tuple[float, float | None]],
    *,
    is_blind: bool,
    file_name: str,
) -> None:
    """Replace the values of `reader` for `image` with `lengths`, each in nm and, if it has one, in px."""
    key = {"biopsy_id": image.biopsy_id, "image_id": image.image_id, "reader": reader}
    old = stored.fetch_imported_values(sql, image.image_id, reader)
    blind = None if is_blind else False  # as for any sheet, blinding is otherwise unknown
    rows = [key | {"thickness_nm": nm, "length_px": px, "blind": blind} for nm, px in lengths]
    sheets.replace_readings(sql, rows)
    field = f"manual thickness by {reader} (nm)"
    study.audit(
        "import measurement",
        image_id=image.image_id,
        old={field: old} if old else None,
        new={field: sorted(nm for nm, _ in lengths)},
        file_name=file_name,
    )


@require_roles(Role.COORDINATOR)
def list_imported_readings(study: Study) -> list[ImportedReadingRow]:
    with study.read_transaction() as sql:
        return stored.fetch_imported_readings(sql)


@require_roles(Role.COORDINATOR)
def remove_imported_readings(study: Study, readings: Iterable[tuple[int, str]]) -> None:
    """Delete the imported lines of each (image id, reader). The audit trail keeps them."""
    with study.transaction() as sql:
        removable = {(row["image_id"], row["reader"]) for row in stored.fetch_imported_readings(sql)}
        entries = []
        for image_id, reader in readings:
            if (image_id, reader) not in removable:
                raise ConflictError(
                    "These lines have been changed or removed. Select them again.", code="stale_selection"
                )
            old = {"reader": reader, "lines": list(calipers.fetch_lines(sql, image_id, reader).values())}
            entries.append(AuditEntry("remove calipers", image_id=image_id, old=old))
            stored.delete_caliper_reading(sql, image_id, reader)
        study.audit_all(entries)


def _compute_name_prefix(lines: Iterable[Line]) -> str:
    """Return the prefix of the names of imported `lines`. It shows whether a reader has edited them."""
    ends = sorted(" ".join(f"{value:z.2f}" for end in line for value in end) for line in lines)
    return f"{IMPORTED_LINE_PREFIX}{hashlib.sha256(repr(ends).encode()).hexdigest()[:16]}-"
