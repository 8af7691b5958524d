"""Masks, drafts, approvals, and the record of who is unblinded to which image."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypedDict

from gbmcore.store.sql import Sql


class SegmentationColumns(TypedDict):
    """The columns of `masks` that hold one Segmentation."""

    mask_file: str
    exclusions_file: str | None
    refusal: str | None
    refusal_code: str | None
    barrier_file: str | None
    relative_error: float | None


class MaskRow(SegmentationColumns):
    image_id: int
    origin: str
    author: str | None
    regions: str
    exclusion_source_id: int | None


class VersionRow(TypedDict):
    mask_id: int
    origin: str
    author: str
    created_at: datetime
    approval: str
    checked_by: str | None
    note: str | None
    independent: bool


class DraftRow(TypedDict):
    author: str
    base_id: int | None
    from_prediction: bool
    png: bytes
    exclusions_png: bytes | None
    refusal: str | None
    refusal_code: str | None
    barrier_zip: bytes | None
    relative_error: float | None
    model_mask_id: int | None
    regions: str
    exclusion_source_id: int | None


def fetch_mask(sql: Sql, mask_id: int) -> MaskRow | None:
    return sql.fetch_one(
        "FROM masks SEMI JOIN study_images USING (image_id) WHERE mask_id = ?", mask_id, row_type=MaskRow
    )


def fetch_best_mask_id(sql: Sql, image_id: int) -> int | None:
    """Return the mask that is measured for `image_id`, or None if it has none or that awaits assembly."""
    return sql.fetch_value("SELECT mask_id FROM best_masks WHERE image_id = ?", image_id)


def insert_mask(sql: Sql, **columns: Any) -> int:
    return sql.insert("masks", returning="mask_id", **columns)


def fetch_versions(sql: Sql, image_id: int) -> list[VersionRow]:
    """Return the masks that readers saved for `image_id`, newest first."""
    return sql.fetch_all(
        "SELECT mask_id, origin, author, created_at, approval, checked_by, note, independent "
        "FROM mask_versions WHERE image_id = ? ORDER BY mask_id DESC",
        image_id,
        row_type=VersionRow,
    )


def find_model_mask(sql: Sql, image_id: int, mask_file: str) -> MaskRow | None:
    """Return the image's newest predicted, else accepted, mask that has the pixels of `mask_file`."""
    return sql.fetch_one(
        "FROM masks WHERE image_id = ? AND mask_file = ? AND origin IN ('predicted', 'accepted') "
        "ORDER BY origin = 'predicted' DESC, mask_id DESC LIMIT 1",
        image_id,
        mask_file,
        row_type=MaskRow,
    )


def fetch_drafts(sql: Sql, image_id: int) -> dict[str, DraftRow]:
    """Return the drafts of `image_id` by author."""
    rows = sql.fetch_all("FROM drafts WHERE image_id = ?", image_id, row_type=DraftRow)
    return {row["author"]: row for row in rows}


def upsert_draft(sql: Sql, image_id: int, author: str, **columns: Any) -> None:
    delete_draft(sql, image_id, author)
    sql.insert("drafts", image_id=image_id, author=author, **columns)


def delete_draft(sql: Sql, image_id: int, author: str) -> bool:
    """Delete the draft of `author`, and return whether it existed."""
    return bool(sql.fetch_value("DELETE FROM drafts WHERE image_id = ? AND author = ?", image_id, author))


def insert_approval(sql: Sql, **columns: Any) -> None:
    sql.insert("approvals", **columns)


def fetch_unblinded_image_ids(sql: Sql, user_name: str, kinds: Iterable[str]) -> set[int]:
    """Return the images of which `user_name` has been shown any of `kinds`."""
    return set(
        sql.fetch_column(
            "SELECT image_id FROM sightings WHERE person = ? AND list_contains(?, seen)",
            user_name,
            list(kinds),
        )
    )


def insert_unblindings(sql: Sql, user_name: str, image_ids: Iterable[int], kind: str) -> None:
    sql.execute(
        "INSERT INTO sightings BY NAME SELECT image_id, ? AS person, ? AS seen FROM images "
        "WHERE image_id IN (SELECT unnest(?))",
        user_name,
        kind,
        list(image_ids),
    )
