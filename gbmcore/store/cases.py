"""Cases: their editable text, and the measurements of their images. Withdrawn patients have no case."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, TypedDict

from gbmcore.store.sql import Sql

_IN_BIOPSIES = "biopsy_id IN (SELECT unnest($1::INTEGER[]))"
_CASES = """
    SELECT biopsy_id, patient_id, biopsy, sex, age_years, preparation, site, held_out,
        c.* EXCLUDE (biopsy_id) REPLACE (coalesce(findings, '{}') AS findings),
        coalesce(version, 0) AS version, signed_by, signed_at
    FROM biopsies JOIN study_patients USING (patient_id) LEFT JOIN cases c USING (biopsy_id)
    LEFT JOIN (
        SELECT biopsy_id, version, signed_by, signed_at FROM signed_reports
        QUALIFY version = max(version) OVER (PARTITION BY biopsy_id)
    ) USING (biopsy_id)
"""


class CaseRow(TypedDict):
    biopsy_id: int
    patient_id: str
    biopsy: str
    sex: str | None
    age_years: float | None
    preparation: str | None
    site: str | None
    held_out: bool
    accession_number: str | None
    biopsy_date: date | None
    findings: str  # JSON
    comment: str | None
    amendment_reason: str | None
    version: int  # of the newest signed report, or 0
    signed_by: str | None
    signed_at: datetime | None


class CaseImageRow(TypedDict):
    """An image with the current measurement of its best mask, whose columns are None until it exists."""

    biopsy_id: int
    image_id: int
    file_name: str
    glomerulus: str | None
    nm_per_px: float | None
    stated_nm_per_px: float | None
    scale_doubt: str | None
    caption: list[int] | None
    redactions: list[list[int]] | None
    excluded_reason: str | None
    added_at: datetime
    fault: str | None
    is_pending: bool  # a prediction, thickness or finding has yet to be computed
    mask_id: int | None
    provenance: str | None
    median_nm: float | None
    relative_error: float | None
    profile_file: str | None
    reason: str | None
    checked_by: str | None  # None unless the check is of `mask_id`


class FindingRow(TypedDict):
    biopsy_id: int
    image_id: int
    version_id: int | None
    finding: str
    metric: str
    value: float
    unit: str
    reviewed: bool


class HandReadingRow(TypedDict):
    biopsy_id: int
    image_id: int | None  # None for a sheet's reading of the whole biopsy
    reader: str
    widths_nm: list[float]


def fetch_case(sql: Sql, biopsy_id: int) -> CaseRow | None:
    return sql.fetch_one(f"{_CASES} WHERE biopsy_id = ?", biopsy_id, row_type=CaseRow)


def fetch_cases(sql: Sql) -> list[CaseRow]:
    """Return the biopsies that have an image, a slide, a hand measurement or a signed report."""
    return sql.fetch_all(
        f"{_CASES} WHERE version IS NOT NULL OR biopsy_id IN "
        "(SELECT biopsy_id FROM images UNION SELECT biopsy_id FROM sheet_readings "
        "UNION SELECT biopsy_id FROM slides) ORDER BY biopsy_id",
        row_type=CaseRow,
    )


def update_case(sql: Sql, biopsy_id: int, **values: Any) -> None:
    if not sql.fetch_value("SELECT count(*) FROM cases WHERE biopsy_id = ?", biopsy_id):
        sql.insert("cases", biopsy_id=biopsy_id)
    sql.update("cases", {"biopsy_id": biopsy_id}, **values)


def fetch_case_images(sql: Sql, biopsy_ids: Sequence[int]) -> list[CaseImageRow]:
    """Return the images of `biopsy_ids`, excluded ones too."""
    return sql.fetch_all(
        f"""
        SELECT biopsy_id, i.image_id, file_name, glomerulus, i.nm_per_px, stated_nm_per_px, scale_doubt,
            i.caption, redactions, excluded_reason, added_at, fault,
            excluded_reason IS NULL AND i.nm_per_px IS NOT NULL AND fault IS NULL AND (
                m.mask_id IS NULL OR i.image_id IN (SELECT image_id FROM missing_findings WHERE best)
            ) AS is_pending,
            m.mask_id, provenance, median_nm, relative_error, profile_file, reason,
            if(c.mask_id IS NOT DISTINCT FROM m.mask_id, c.checked_by, NULL) AS checked_by
        FROM images i LEFT JOIN (FROM current_measurements WHERE best) m USING (image_id)
        LEFT JOIN (SELECT image_id, min(cause) AS fault FROM image_faults GROUP BY ALL) USING (image_id)
        LEFT JOIN valid_checks c USING (image_id)
        WHERE {_IN_BIOPSIES} ORDER BY i.image_id
        """,
        list(biopsy_ids),
        row_type=CaseImageRow,
    )


def fetch_case_findings(sql: Sql, biopsy_ids: Sequence[int]) -> list[FindingRow]:
    return sql.fetch_all(
        "SELECT biopsy_id, image_id, version_id, finding, metric, value, unit, reviewed "
        f"FROM current_findings JOIN images USING (image_id) WHERE best AND {_IN_BIOPSIES} ORDER BY ALL",
        list(biopsy_ids),
        row_type=FindingRow,
    )


def fetch_hand_readings(sql: Sql, biopsy_ids: Sequence[int]) -> list[HandReadingRow]:
    """Return the finished caliper readings and the sheets' readings, except those of excluded images."""
    return sql.fetch_all(
        f"""
        SELECT biopsy_id, image_id, reader, list(thickness_nm ORDER BY thickness_nm) AS widths_nm FROM (
            SELECT biopsy_id, image_id, reader, thickness_nm FROM caliper_values
            UNION ALL
            SELECT biopsy_id, image_id, reader, thickness_nm FROM sheet_readings
            WHERE image_id IS NULL OR image_id IN (SELECT image_id FROM study_images)
        ) WHERE {_IN_BIOPSIES} GROUP BY ALL ORDER BY biopsy_id, image_id, reader
        """,
        list(biopsy_ids),
        row_type=HandReadingRow,
    )


def fetch_unsaved_image_ids(sql: Sql, image_ids: Sequence[int], user_name: str) -> list[int]:
    """Return those of `image_ids` on which `user_name` has a draft, or calipers that are not finished."""
    return sql.fetch_column(
        """
        FROM (
            SELECT image_id FROM drafts WHERE author = $2
            UNION SELECT image_id FROM barrier_drafts WHERE author = $2
            UNION SELECT image_id FROM caliper_readings SEMI JOIN caliper_lines USING (image_id, reader)
            WHERE reader = $2 AND finished_at IS NULL
        ) WHERE image_id IN (SELECT unnest($1::INTEGER[])) ORDER BY image_id
        """,
        list(image_ids),
        user_name,
    )


def fetch_blind_tasks(sql: Sql, image_ids: Sequence[int], reader: str) -> dict[int, list[str]]:
    """Map each of `image_ids` that `reader` has yet to read blind to its tasks: "calipers", "draw" or both.

    A core or held-out image that is assigned to nobody is in every pathologist's drawing queue.
    """
    rows = sql.fetch_all(
        """
        WITH unseen AS (
            SELECT image_id, core OR held_out AS is_to_draw FROM study_images
            WHERE image_id IN (SELECT unnest($1::INTEGER[]))
                AND image_id NOT IN (SELECT image_id FROM sightings WHERE person = $2 AND seen = 'thickness')
        ), tasks AS (
            (
                SELECT image_id, 'draw' AS task FROM unseen LEFT JOIN (
                    SELECT image_id, bool_or(reader = $2) AS is_own FROM assignments
                    WHERE task = 'draw' GROUP BY ALL
                ) USING (image_id)
                WHERE coalesce(is_own, is_to_draw)
                    OR image_id IN (SELECT image_id FROM drafts WHERE author = $2 AND NOT from_prediction)
                EXCEPT SELECT image_id, 'draw' FROM drawn_masks
            ) UNION (
                SELECT image_id, task FROM assignments WHERE task = 'calipers' AND reader = $2
                UNION SELECT image_id, 'calipers' FROM caliper_readings WHERE reader = $2 AND blind
                EXCEPT SELECT image_id, 'calipers' FROM caliper_readings
                WHERE reader = $2 AND finished_at IS NOT NULL
            )
        )
        SELECT image_id, list(task ORDER BY task) AS tasks FROM tasks SEMI JOIN unseen USING (image_id)
        GROUP BY ALL ORDER BY image_id
        """,
        list(image_ids),
        reader,
    )
    return {row["image_id"]: row["tasks"] for row in rows}
