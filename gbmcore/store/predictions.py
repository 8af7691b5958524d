"""The inputs that a prediction was made with."""

from gbmcore.store.sql import Sql


def fetch_round_inference_version(sql: Sql, round_number: int) -> int | None:
    """Return the inference version that a round is pinned to, or None if it uses its model file's."""
    return sql.fetch_value("SELECT inference_version FROM rounds WHERE round = ?", round_number)


def fetch_prediction_scale(sql: Sql, mask_id: int) -> float | None:
    """Return the nm per pixel given to the model, if `mask_id` is a prediction or a partly reviewed one."""
    return sql.fetch_value(
        "SELECT nm_per_px FROM predictions p LEFT JOIN review_masks r USING (round, image_id) "
        "WHERE p.mask_id = $1 OR r.mask_id = $1 AND NOT r.finished",
        mask_id,
    )
