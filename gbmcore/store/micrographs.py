"""The coordinator's records of micrographs: owner, files, scale and caption."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from gbmcore.errors import InvalidInputError
from gbmcore.store.labels import IMAGE_LABEL_PREFIX, format_image_label
from gbmcore.store.sql import Sql

if TYPE_CHECKING:
    import pandas as pd

TYPED, CONFIRMED = "typed", "file, confirmed"  # values of scale_source besides the names of headers
_RECORDS = """
    SELECT i.* REPLACE (i.core AND NOT coalesce(p.held_out, false) AS core), patient_id, biopsy,
        coalesce(p.held_out, false) AS held_out, p.patient_id IS NULL AS withdrawn
    FROM images i JOIN biopsies USING (biopsy_id) LEFT JOIN study_patients p USING (patient_id)
"""

type ImageFilter = Literal["all", "no_scale", "unconfirmed_caption", "core", "held_out", "excluded"]

_IN_USE = "NOT withdrawn AND excluded_reason IS NULL"
_FILTER_CONDITIONS: dict[ImageFilter, str] = {
    "all": "NOT withdrawn",
    "no_scale": f"{_IN_USE} AND nm_per_px IS NULL",
    "unconfirmed_caption": f"{_IN_USE} AND caption IS NOT NULL AND NOT caption_confirmed",
    "core": f"{_IN_USE} AND core",
    "held_out": f"{_IN_USE} AND held_out",
    "excluded": "excluded_reason IS NOT NULL",
}


class ImageRow(TypedDict):
    """A row of the table `images`."""

    image_id: int
    biopsy_id: int
    glomerulus: str | None
    file_name: str
    original_file: str
    picture_file: str
    thumbnail_file: str | None
    fingerprint: str
    width_px: int
    height_px: int
    stated_nm_per_px: float | None
    nm_per_px: float | None
    scale_source: str | None
    scale_doubt: str | None
    caption: list[int] | None
    caption_confirmed: bool
    redactions: list[list[int]] | None
    core: bool
    excluded_reason: str | None
    added_at: datetime


class _OwnedImageRow(ImageRow):
    patient_id: str
    biopsy: str
    held_out: bool
    withdrawn: bool


class ImageRecord(_OwnedImageRow):
    label: str


class ImageNameRow(TypedDict):
    image_id: int
    file_name: str
    patient_id: str
    biopsy: str
    biopsy_id: int
    glomerulus: str | None


class _ScaleRow(TypedDict):
    image_id: int
    patient_id: str
    file_name: str
    nm_per_px: float | None


class ScaleCandidate(_ScaleRow):
    label: str


def insert_image(sql: Sql, sidecars: Sequence[tuple[str, str]], **columns: Any) -> int:
    """Insert an image with its `sidecars`, each a (file name, stored file), and return its id."""
    image_id = sql.insert("images", returning="image_id", **columns)
    sql.insert_many(
        "sidecars",
        [{"image_id": image_id, "file_name": name, "sidecar_file": file} for name, file in sidecars],
    )
    return image_id


def _fetch_records(sql: Sql, condition: str, parameter: object) -> list[ImageRecord]:
    rows = sql.fetch_all(
        f"{_RECORDS} WHERE {condition} ORDER BY image_id", parameter, row_type=_OwnedImageRow
    )
    return [{**row, "label": format_image_label(row["image_id"])} for row in rows]


def fetch_images(sql: Sql, image_ids: Sequence[int]) -> list[ImageRecord]:
    """Return the records of `image_ids`, or raise InvalidInputError if one does not exist."""
    records = _fetch_records(sql, "image_id IN (SELECT unnest(?))", list(image_ids))
    if missing_ids := set(image_ids) - {record["image_id"] for record in records}:
        raise InvalidInputError(f"There is no image {min(missing_ids)} in this study.", code="unknown_image")
    return records


def fetch_all_images(sql: Sql) -> list[ImageNameRow]:
    return sql.fetch_all(
        f"SELECT image_id, file_name, patient_id, biopsy, biopsy_id, glomerulus FROM ({_RECORDS}) ORDER BY 1",
        row_type=ImageNameRow,
    )


def fetch_patient_images(sql: Sql, patient_id: str) -> list[ImageRecord]:
    return _fetch_records(sql, "patient_id = ?", patient_id)


def fetch_image_by_fingerprint(sql: Sql, fingerprint: str) -> ImageRecord | None:
    # Most files are new, and this query is much cheaper to plan than the joins of a record.
    if not sql.fetch_value("SELECT count(*) FROM images WHERE fingerprint = ?", fingerprint):
        return None
    return _fetch_records(sql, "fingerprint = ?", fingerprint)[0]


def search_images(sql: Sql, text: str, image_filter: ImageFilter) -> pd.DataFrame:
    """Return the records under `image_filter` whose patient id, file name or label contains `text`."""
    return sql.fetch_frame(
        f"SELECT *, $2 || image_id AS label FROM ({_RECORDS}) "
        f"WHERE {_FILTER_CONDITIONS[image_filter]} "
        "AND contains(lower(concat_ws(' ', patient_id, file_name, label)), lower($1)) ORDER BY image_id",
        text.strip(),
        IMAGE_LABEL_PREFIX,
    )


def fetch_same_size_images(sql: Sql, image_id: int) -> list[ScaleCandidate]:
    """Return the other images of the size of `image_id` whose scale is missing or equal to its scale."""
    rows = sql.fetch_all(
        "SELECT o.image_id, o.patient_id, o.file_name, o.nm_per_px "
        "FROM study_images o JOIN images i USING (width_px, height_px) "
        "WHERE i.image_id = ? AND o.image_id <> i.image_id "
        "AND (o.nm_per_px IS NULL OR o.nm_per_px = i.nm_per_px) ORDER BY o.nm_per_px NULLS FIRST, o.image_id",
        image_id,
        row_type=_ScaleRow,
    )
    return [{**row, "label": format_image_label(row["image_id"])} for row in rows]


def update_images(sql: Sql, image_ids: Sequence[int], **values: Any) -> None:
    """Set the columns in `values`, and clear the images' faults so that measurement is retried."""
    ids = list(image_ids)
    if values:
        changes = ", ".join(f"{name} = ?" for name in values)
        sql.execute(
            f"UPDATE images SET {changes} WHERE image_id IN (SELECT unnest(?))", *values.values(), ids
        )
    if values.get("nm_per_px"):
        sql.execute(
            "UPDATE sheet_readings SET thickness_nm = length_px * ? "
            "WHERE length_px IS NOT NULL AND image_id IN (SELECT unnest(?))",
            values["nm_per_px"],
            ids,
        )
    sql.execute("DELETE FROM image_faults WHERE image_id IN (SELECT unnest(?))", ids)


def invalidate_results(sql: Sql, image_id: int) -> None:
    """Make an image's predictions, scores and measurements stale, by clearing the inputs that they record."""
    for table in ("predictions", "model_scores", "measurements"):
        sql.execute(f"UPDATE {table} SET caption = [] WHERE image_id = ?", image_id)


def move_images(sql: Sql, image_ids: Sequence[int], biopsy_id: int) -> None:
    for table in ("images", "sheet_readings"):
        sql.execute(
            f"UPDATE {table} SET biopsy_id = ? WHERE image_id IN (SELECT unnest(?))",
            biopsy_id,
            list(image_ids),
        )
