"""Slides, their labels, and readers' readings."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

from gbmcore.errors import InvalidInputError
from gbmcore.store.sql import Sql

SightingKind = Literal["prediction", "labels"]


class SlideRow(TypedDict):
    slide_id: int
    biopsy_id: int
    patient_id: str
    biopsy: str
    file_name: str
    slide_file: str
    width_px: int
    height_px: int
    nm_per_px: float
    excluded_reason: str | None
    held_out: bool
    is_pending: bool  # the open round's model has yet to analyse it
    fault: str | None  # why that analysis failed
    # Of the source 'best'.
    glomerulus_count: int | None
    sclerotic_count: int | None
    ifta_area_mm2: float | None
    reference_area_mm2: float | None
    is_count_checked: bool
    is_ifta_checked: bool


class LabelRow(TypedDict):
    label_key: str
    kind: str
    origin: str
    geometry_wkb: bytes
    independent: bool
    author: str


class ReadingRow(TypedDict):
    glomerulus_count: int | None
    sclerotic_count: int | None
    ifta_fraction: float | None
    blind: bool


_SLIDES = """
SELECT s.* EXCLUDE (added_at, tissue_wkb), patient_id, biopsy, held_out, cause AS fault,
    slide_id IN (FROM pending_slides) AS is_pending, f.* EXCLUDE (slide_id, source, round)
FROM slides s JOIN biopsies USING (biopsy_id) JOIN study_patients USING (patient_id)
JOIN (FROM slide_figures WHERE source = 'best') f USING (slide_id)
LEFT JOIN (FROM slide_predictions WHERE round = (SELECT max(round) FROM slide_rounds)) USING (slide_id)
"""


def format_slide_label(slide_id: int) -> str:
    """Return all that a pathologist is told about a slide's origin, and its audit entries' subject."""
    return f"Slide {slide_id}"


def fetch_slides(sql: Sql, biopsy_ids: Collection[int] | None = None) -> list[SlideRow]:
    """Return the slides of `biopsy_ids`, or of every patient in the study. Excluded ones are included."""
    if biopsy_ids is None:
        return sql.fetch_all(f"{_SLIDES} ORDER BY slide_id", row_type=SlideRow)
    query = f"{_SLIDES} WHERE biopsy_id IN (SELECT unnest(?::INTEGER[])) ORDER BY slide_id"
    return sql.fetch_all(query, list(biopsy_ids), row_type=SlideRow)


def fetch_slide(sql: Sql, slide_id: int) -> SlideRow:
    return _require_slide(
        sql.fetch_one(f"{_SLIDES} WHERE slide_id = ?", slide_id, row_type=SlideRow), slide_id
    )


def fetch_slide_file(sql: Sql, slide_id: int) -> str:
    """Return `slide_file` alone, which is quick enough for each tile."""
    query = (
        "SELECT slide_file FROM slides JOIN biopsies USING (biopsy_id) JOIN study_patients USING (patient_id)"
    )
    return _require_slide(sql.fetch_value(f"{query} WHERE slide_id = ?", slide_id), slide_id)


def _require_slide[Value](value: Value | None, slide_id: int) -> Value:
    if value is None:
        raise InvalidInputError(f"{format_slide_label(slide_id)} is not in the study.", code="unknown_slide")
    return value


def find_same_file(sql: Sql, slide_file: str) -> str | None:
    """Return the stored name of a slide that has the content of `slide_file`, under any suffix."""
    return sql.fetch_value("SELECT slide_file FROM slides WHERE slide_file[:64] = ?", slide_file[:64])


def fetch_tissue_wkb(sql: Sql, slide_id: int) -> bytes | None:
    return sql.fetch_value("SELECT tissue_wkb FROM slides WHERE slide_id = ?", slide_id)


def insert_slide(sql: Sql, **columns: Any) -> int:
    return sql.insert("slides", returning="slide_id", **columns)


def update_slide(sql: Sql, slide_id: int, **columns: Any) -> None:
    sql.update("slides", {"slide_id": slide_id}, **columns)


def fetch_labels(sql: Sql, slide_id: int) -> list[LabelRow]:
    return sql.fetch_all(
        "FROM current_slide_labels WHERE slide_id = ? ORDER BY first_edit_id", slide_id, row_type=LabelRow
    )


def fetch_edited_keys(sql: Sql, slide_id: int) -> set[str]:
    """Return the keys of the labels that a reader, and not an import, last set or deleted."""
    query = "SELECT label_key FROM newest_slide_labels WHERE slide_id = ? AND origin <> 'imported'"
    return set(sql.fetch_column(query, slide_id))


def insert_labels(sql: Sql, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert `rows` with edit ids in their order."""
    edit_ids = sorted(sql.fetch_column("SELECT nextval('slide_edit_ids') FROM range(?)", len(rows)))
    sql.insert_many(
        "slide_labels", [{**row, "edit_id": edit_id} for row, edit_id in zip(rows, edit_ids, strict=True)]
    )


def fetch_labelled_slides(sql: Sql) -> list[SlideRow]:
    """Return the included slides that have a completely labelled region."""
    return sql.fetch_all(
        f"{_SLIDES} WHERE excluded_reason IS NULL AND slide_id IN "
        "(SELECT slide_id FROM current_slide_labels WHERE kind IN ('glomeruli_region', 'ifta_region')) "
        "ORDER BY slide_id",
        row_type=SlideRow,
    )


def fetch_sightings(sql: Sql, slide_id: int, person: str) -> set[SightingKind]:
    return set(
        sql.fetch_column(
            "SELECT seen FROM slide_sightings WHERE slide_id = ? AND person = ?", slide_id, person
        )
    )


def insert_sighting(sql: Sql, slide_id: int, person: str, kind: SightingKind) -> None:
    sql.insert("slide_sightings", slide_id=slide_id, person=person, seen=kind)


def fetch_reading(sql: Sql, slide_id: int, reader: str) -> ReadingRow | None:
    return sql.fetch_one(
        "SELECT * EXCLUDE (slide_id, reader) FROM slide_readings WHERE slide_id = ? AND reader = ?",
        slide_id,
        reader,
        row_type=ReadingRow,
    )


def replace_reading(sql: Sql, slide_id: int, reader: str, reading: ReadingRow | None) -> None:
    sql.execute("DELETE FROM slide_readings WHERE slide_id = ? AND reader = ?", slide_id, reader)
    if reading:
        sql.insert("slide_readings", slide_id=slide_id, reader=reader, **reading)
