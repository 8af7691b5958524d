"""The current measurements of images, with their profile files."""

from typing import TypedDict

import pandas as pd

from gbmcore.store.sql import Sql


class _ImageCountRow(TypedDict):
    biopsy_id: int
    image_count: int


def fetch_displayed_measurements(sql: Sql) -> pd.DataFrame:
    """Return the measurements of each image's best mask and newest prediction, which may coincide."""
    return sql.fetch_frame(
        "SELECT * EXCLUDE (caption, measured_at) RENAME (nm_per_px AS measured_nm_per_px) "
        "FROM current_measurements WHERE best OR latest_prediction"
    )


def fetch_excluded_image_counts(sql: Sql) -> dict[int, int]:
    """Count the images that the coordinator excluded, per `biopsy_id`."""
    rows = sql.fetch_all(
        "SELECT biopsy_id, count(*) AS image_count FROM images WHERE excluded_reason IS NOT NULL GROUP BY 1",
        row_type=_ImageCountRow,
    )
    return {row["biopsy_id"]: row["image_count"] for row in rows}
