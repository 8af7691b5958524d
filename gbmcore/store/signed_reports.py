"""Signed reports, their images, and their comparison with the current result."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import TypedDict

from gbmcore.store.sql import Sql


class SignedReportRow(TypedDict):
    biopsy_id: int
    version: int
    signed_by: str
    signed_at: datetime
    amendment_reason: str | None
    accession_number: str | None
    biopsy_date: date | None
    assessment: str  # JSON
    form: str  # JSON
    findings: str  # JSON
    comment: str | None
    paragraph: str
    pdf_file: str | None


class SignedImageRow(TypedDict):
    biopsy_id: int
    version: int
    image_id: int
    mask_id: int | None
    barrier_version_ids: list[int]
    nm_per_px: float | None
    glomerulus: str | None
    checked_by: str | None
    median_nm: float | None
    thumbnail_file: str


class ComparisonRow(TypedDict):
    biopsy_id: int
    inputs_digest: str
    differs: bool


def insert_report(sql: Sql, report: SignedReportRow, images: Sequence[SignedImageRow]) -> None:
    sql.insert_many("signed_reports", [report])
    sql.insert_many("signed_images", images)


def fetch_reports(sql: Sql, biopsy_id: int) -> list[SignedReportRow]:
    """Return the signed versions of `biopsy_id`, oldest first."""
    return sql.fetch_all(
        "FROM signed_reports WHERE biopsy_id = ? ORDER BY version", biopsy_id, row_type=SignedReportRow
    )


def fetch_signed_images(sql: Sql, biopsy_id: int) -> list[SignedImageRow]:
    """Return the images of every signed version of `biopsy_id`."""
    return sql.fetch_all(
        "FROM signed_images WHERE biopsy_id = ? ORDER BY version, image_id",
        biopsy_id,
        row_type=SignedImageRow,
    )


def fetch_comparisons(sql: Sql, biopsy_ids: Sequence[int]) -> dict[int, ComparisonRow]:
    rows = sql.fetch_all(
        "FROM report_comparisons WHERE biopsy_id IN (SELECT unnest(?::INTEGER[]))",
        list(biopsy_ids),
        row_type=ComparisonRow,
    )
    return {row["biopsy_id"]: row for row in rows}


def upsert_comparisons(sql: Sql, rows: Sequence[ComparisonRow], versions: Mapping[int, int]) -> None:
    """Store `rows`, except those whose biopsy's newest signed version is no longer the one in `versions`."""
    newest = {
        row["biopsy_id"]: row["version"]
        for row in sql.fetch_all("SELECT biopsy_id, max(version) AS version FROM signed_reports GROUP BY ALL")
    }
    rows = [row for row in rows if newest.get(row["biopsy_id"]) == versions[row["biopsy_id"]]]
    sql.execute(
        "DELETE FROM report_comparisons WHERE biopsy_id IN (SELECT unnest(?::INTEGER[]))",
        [row["biopsy_id"] for row in rows],
    )
    sql.insert_many("report_comparisons", rows)


def remove_pdfs_of_images(sql: Sql, image_ids: Sequence[int]) -> None:
    """Drop the reference to each PDF that shows one of `image_ids`, whichever biopsy it was signed for."""
    sql.execute(
        "UPDATE signed_reports SET pdf_file = NULL WHERE (biopsy_id, version) IN "
        "(SELECT biopsy_id, version FROM signed_images WHERE image_id IN (SELECT unnest(?::INTEGER[])))",
        list(image_ids),
    )
