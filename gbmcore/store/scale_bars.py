"""The scale bars that have been read from images."""

from collections.abc import Sequence
from typing import TypedDict

from gbmcore.store.sql import Sql


class ScaleBarRow(TypedDict):
    image_id: int
    crop_box: list[int] | None  # None if the image has no bar
    bar_label: str | None
    bar_nm_per_px: float | None  # None if the label is unclear
    kept_nm_per_px: float | None


def fetch_scale_bars(sql: Sql, image_ids: Sequence[int]) -> dict[int, ScaleBarRow]:
    """Return the rows of those of `image_ids` that have been searched for a bar."""
    rows = sql.fetch_all(
        "FROM scale_bars WHERE image_id IN (SELECT unnest(?::INTEGER[]))",
        list(image_ids),
        row_type=ScaleBarRow,
    )
    return {row["image_id"]: row for row in rows}


def insert_scale_bar(
    sql: Sql, image_id: int, crop_box: Sequence[int] | None, label: str | None, nm_per_px: float | None
) -> None:
    """Record nothing if `image_id` already has a row or has been erased."""
    sql.execute(
        "INSERT INTO scale_bars SELECT image_id, ?, ?, ?, NULL "
        "FROM images ANTI JOIN scale_bars USING (image_id) WHERE image_id = ?",
        crop_box and list(crop_box),
        label,
        nm_per_px,
        image_id,
    )


def set_kept_scale(sql: Sql, image_id: int, nm_per_px: float) -> None:
    sql.update("scale_bars", {"image_id": image_id}, kept_nm_per_px=nm_per_px)
