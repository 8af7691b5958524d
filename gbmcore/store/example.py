"""The stored masks and profile of the image that illustrates a manuscript."""

from typing import TypedDict

from gbmcore.store.sql import Sql


class ExampleRow(TypedDict):
    profile_file: str
    prediction_id: int | None
    in_training: bool | None


def fetch_example(
    sql: Sql, *, mask_id: int, nm_per_px: float, median_nm: float, round_number: int | None
) -> ExampleRow | None:
    """Return the profile that gave `median_nm` on `mask_id`, and the image's prediction in `round_number`.

    Return None if the image has left the study, or its scale is no longer `nm_per_px`.
    """
    return sql.fetch_one(
        """
        SELECT profile_file, p.mask_id AS prediction_id, p.in_training
        FROM measurements m JOIN study_images USING (image_id, nm_per_px)
        LEFT JOIN (FROM round_predictions WHERE round = ?) p USING (image_id)
        WHERE m.mask_id = ? AND nm_per_px = ? AND median_nm = ? AND profile_file IS NOT NULL
        """,
        *(round_number, mask_id, nm_per_px, median_nm),
        row_type=ExampleRow,
    )
