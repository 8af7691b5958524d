"""The masks that pathologists have checked on the case page."""

from gbmcore.store.sql import Sql


def copy_as_accepted(sql: Sql, mask_id: int) -> int:
    """Copy a predicted or accepted mask with its measurements, and return the id of the 'accepted' copy.

    The original stays the untouched prediction of its round, or the outcome of its review.
    """
    copy_id = sql.fetch_value("SELECT nextval('mask_ids')")
    sql.execute(
        "INSERT INTO masks SELECT * REPLACE ($2 AS mask_id, 'accepted' AS origin, utc_now() AS created_at, "
        "if(origin = 'accepted', parent_id, mask_id) AS parent_id) FROM masks WHERE mask_id = $1",
        mask_id,
        copy_id,
    )
    for table in ("measurements", "barrier_measurements"):
        sql.execute(
            f"INSERT INTO {table} SELECT * REPLACE ($2 AS mask_id) FROM {table} WHERE mask_id = $1",
            mask_id,
            copy_id,
        )
    return copy_id


def upsert_check(sql: Sql, image_id: int, mask_id: int | None, nm_per_px: float, checked_by: str) -> None:
    delete_check(sql, image_id)
    sql.insert("image_checks", image_id=image_id, mask_id=mask_id, nm_per_px=nm_per_px, checked_by=checked_by)


def delete_check(sql: Sql, image_id: int) -> bool:
    """Delete the check of `image_id`, and return whether it existed."""
    return bool(sql.fetch_value("DELETE FROM image_checks WHERE image_id = ?", image_id))
