"""Queries of the bulk import and export of masks and calipers."""

from typing import TypedDict

from gbmcore.store.sql import Sql

IMPORTED_LINE_PREFIX = "import-"  # of the names of caliper lines that came from a file


class TargetImageRow(TypedDict):
    image_id: int
    file_name: str
    original_file: str
    fingerprint: str
    patient_id: str
    biopsy_id: int
    biopsy: str
    nm_per_px: float | None
    height_px: int
    width_px: int


class MaskHistoryRow(TypedDict):
    mask_id: int
    author: str
    independent: bool
    digest: str | None  # None unless a bulk import added the version


class BestMaskRow(TypedDict):
    image_id: int
    mask_id: int
    provenance: str
    author: str | None


class ManualValueRow(TypedDict):
    """One caliper line, or one imported value. Only a line has ends, and only an image's value a scale."""

    patient_id: str
    biopsy_id: int
    image_id: int | None
    reader: str
    source: str
    length_nm: float | None
    start_row: float | None
    start_col: float | None
    end_row: float | None
    end_col: float | None


class ImportedReadingRow(TypedDict):
    image_id: int
    patient_id: str
    file_name: str
    reader: str
    line_count: int


def fetch_target_images(sql: Sql) -> list[TargetImageRow]:
    columns = ", ".join(TargetImageRow.__annotations__)
    return sql.fetch_all(f"SELECT {columns} FROM study_images ORDER BY image_id", row_type=TargetImageRow)


def fetch_annotator_names(sql: Sql) -> list[str]:
    """Return the pathologists' accounts, and everybody else who has a mask or a manual reading."""
    return sql.fetch_column(
        "SELECT name FROM accounts WHERE list_contains(roles, 'pathologist') "
        "UNION SELECT author FROM mask_versions UNION SELECT reader FROM caliper_readings "
        "UNION SELECT reader FROM sheet_readings ORDER BY 1"
    )


def fetch_mask_history(sql: Sql, image_id: int) -> list[MaskHistoryRow]:
    """Return the versions of the mask of `image_id`, newest first."""
    return sql.fetch_all(
        "SELECT mask_id, author, independent, digest FROM mask_versions "
        "LEFT JOIN mask_imports USING (mask_id) WHERE image_id = ? ORDER BY mask_id DESC",
        image_id,
        row_type=MaskHistoryRow,
    )


def insert_mask_import(sql: Sql, mask_id: int, digest: str) -> None:
    sql.insert("mask_imports", mask_id=mask_id, digest=digest)


def fetch_best_masks(sql: Sql) -> dict[int, BestMaskRow]:
    rows = sql.fetch_all(
        "SELECT image_id, mask_id, provenance, author FROM best_masks JOIN masks USING (image_id, mask_id) "
        "SEMI JOIN study_images USING (image_id)",
        row_type=BestMaskRow,
    )
    return {row["image_id"]: row for row in rows}


def fetch_imported_values(sql: Sql, image_id: int, reader: str) -> list[float]:
    return sql.fetch_column(
        "SELECT thickness_nm FROM sheet_readings WHERE image_id = ? AND reader = ? ORDER BY 1",
        image_id,
        reader,
    )


def fetch_manual_values(sql: Sql) -> list[ManualValueRow]:
    """Return the lines of finished readings, and the values from sheets and Results tables."""
    return sql.fetch_all(
        """
        SELECT patient_id, biopsy_id, image_id, reader, 'calipers' AS source,
            nm_per_px * sqrt((end_row - start_row) ^ 2 + (end_col - start_col) ^ 2) AS length_nm,
            start_row, start_col, end_row, end_col
        FROM caliper_readings JOIN caliper_lines USING (image_id, reader) JOIN study_images USING (image_id)
        WHERE finished_at IS NOT NULL
        UNION ALL BY NAME
        SELECT patient_id, biopsy_id, image_id, reader, 'sheet' AS source, thickness_nm AS length_nm
        FROM sheet_readings JOIN biopsies USING (biopsy_id) SEMI JOIN study_patients USING (patient_id)
        WHERE image_id IS NULL OR image_id IN (SELECT image_id FROM study_images)
        ORDER BY ALL
        """,
        row_type=ManualValueRow,
    )


def fetch_imported_readings(sql: Sql) -> list[ImportedReadingRow]:
    """Return the caliper readings whose lines all came from files."""
    return sql.fetch_all(
        "SELECT patient_id, file_name, image_id, reader, count(*) AS line_count "
        "FROM caliper_lines JOIN study_images USING (image_id) "
        "GROUP BY patient_id, file_name, image_id, reader "
        "HAVING bool_and(starts_with(line, ?)) ORDER BY ALL",
        IMPORTED_LINE_PREFIX,
        row_type=ImportedReadingRow,
    )


def delete_caliper_reading(sql: Sql, image_id: int, reader: str) -> None:
    for table in ("caliper_lines", "caliper_readings"):
        sql.execute(f"DELETE FROM {table} WHERE image_id = ? AND reader = ?", image_id, reader)
