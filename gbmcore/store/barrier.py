"""Readers' versions and drafts of an image's slits and deposits."""

from datetime import datetime
from typing import Any, TypedDict

from gbmcore.store.models import LabelledImageRow
from gbmcore.store.sql import Sql


class BarrierVersionRow(TypedDict):
    version_id: int
    image_id: int
    finding: str
    barrier_file: str | None  # None withdraws the check
    mask_id: int | None
    proposal_id: int | None
    author: str
    created_at: datetime


class BarrierDraftRow(TypedDict):
    author: str
    barrier_zip: bytes
    mask_id: int
    proposal_id: int | None
    base_id: int | None


def fetch_versions(sql: Sql, image_id: int, finding: str) -> list[BarrierVersionRow]:
    """Return the versions of `finding` on `image_id`, newest first."""
    return sql.fetch_all(
        "FROM barrier_versions WHERE image_id = ? AND finding = ? ORDER BY version_id DESC",
        image_id,
        finding,
        row_type=BarrierVersionRow,
    )


def fetch_version(sql: Sql, image_id: int, version_id: int) -> BarrierVersionRow | None:
    return sql.fetch_one(
        "FROM barrier_versions WHERE image_id = ? AND version_id = ?",
        image_id,
        version_id,
        row_type=BarrierVersionRow,
    )


def fetch_checked_versions(sql: Sql, image_id: int | None = None) -> list[BarrierVersionRow]:
    """Return the versions that count for `image_id`, or for every image if it is None."""
    return sql.fetch_all(
        "FROM checked_barriers WHERE image_id = coalesce(?, image_id) ORDER BY version_id",
        image_id,
        row_type=BarrierVersionRow,
    )


def fetch_proposal_id(sql: Sql, image_id: int, mask_id: int) -> int | None:
    """Return the mask whose model labels are proposed on `mask_id`: itself, else the newest prediction."""
    return sql.fetch_value(
        """
        SELECT mask_id FROM masks WHERE barrier_file IS NOT NULL AND (
            mask_id = $2 OR refusal IS NULL
            AND mask_id = (SELECT arg_max(mask_id, round) FROM predictions WHERE image_id = $1)
        ) ORDER BY mask_id = $2 DESC
        """,
        image_id,
        mask_id,
    )


def fetch_checked_images(sql: Sql) -> list[LabelledImageRow]:
    """Return the images outside the held-out set with checked slits or deposits, as having no mask labels."""
    return sql.fetch_all(
        """
        SELECT image_id, patient_id, NULL AS mask_id, false AS independent,
            height_px::BIGINT * width_px AS size_px, false AS has_membrane
        FROM study_images SEMI JOIN checked_barriers USING (image_id) ANTI JOIN image_faults USING (image_id)
        WHERE NOT held_out AND nm_per_px IS NOT NULL ORDER BY md5(image_id::TEXT)
        """,
        row_type=LabelledImageRow,
    )


def insert_version(sql: Sql, **columns: Any) -> int:
    return sql.insert("barrier_versions", returning="version_id", **columns)


def fetch_drafts(sql: Sql, image_id: int, finding: str) -> dict[str, BarrierDraftRow]:
    """Return the drafts of `finding` on `image_id` by author."""
    rows = sql.fetch_all(
        "FROM barrier_drafts WHERE image_id = ? AND finding = ?", image_id, finding, row_type=BarrierDraftRow
    )
    return {row["author"]: row for row in rows}


def upsert_draft(sql: Sql, image_id: int, finding: str, author: str, **columns: Any) -> None:
    delete_draft(sql, image_id, finding, author)
    sql.insert("barrier_drafts", image_id=image_id, finding=finding, author=author, **columns)


def delete_draft(sql: Sql, image_id: int, finding: str, author: str) -> bool:
    """Delete the draft of `author`, and return whether it existed."""
    return bool(
        sql.fetch_value(
            "DELETE FROM barrier_drafts WHERE image_id = ? AND finding = ? AND author = ?",
            image_id,
            finding,
            author,
        )
    )
