"""Rounds and their predictions."""

import json
from datetime import datetime
from typing import Any, TypedDict

from gbmcore.store.labels import format_image_label
from gbmcore.store.sql import Sql


class RoundRow(TypedDict):
    round: int
    model_id: int
    model: str
    closed_at: datetime | None
    progress: str | None  # JSON, written when the round closes
    training: str | None  # JSON, for a model trained in this study


class LatestRoundRow(TypedDict):
    round: int
    model_id: int
    model_file: str
    open: bool


class PredictionRow(TypedDict):
    round: int
    image_id: int
    mask_id: int
    mask_file: str
    uncertainty_file: str
    doubt: float
    nm_per_px: float
    caption: list[int] | None
    membrane_patches: list[int]


class FaultRow(TypedDict):
    image_id: int
    cause: str
    model: str | None  # the model that could not be scored; None for a fault of the image itself


class LabelledFault(FaultRow):
    label: str


def fetch_rounds(sql: Sql) -> list[RoundRow]:
    return sql.fetch_all(
        "SELECT r.*, m.name AS model, m.training FROM rounds r JOIN models m USING (model_id) ORDER BY round",
        row_type=RoundRow,
    )


def fetch_latest_round(sql: Sql) -> LatestRoundRow | None:
    return sql.fetch_one(
        "SELECT round, model_id, model_file, closed_at IS NULL AS open "
        "FROM rounds JOIN models USING (model_id) ORDER BY round DESC LIMIT 1",
        row_type=LatestRoundRow,
    )


def fetch_open_round_number(sql: Sql) -> int | None:
    return sql.fetch_value("SELECT round FROM rounds WHERE closed_at IS NULL")


def insert_round(sql: Sql, model_id: int) -> int:
    round_number = sql.fetch_value("SELECT coalesce(max(round) + 1, 0) FROM rounds")
    sql.insert("rounds", round=round_number, model_id=model_id)
    return round_number


def mark_round_closed(sql: Sql, round_number: int, user_name: str, progress: dict[str, Any]) -> None:
    sql.execute(
        "UPDATE rounds SET closed_at = utc_now(), closed_by = ?, progress = ? WHERE round = ?",
        user_name,
        json.dumps(progress),
        round_number,
    )


def fetch_latest_prediction(sql: Sql, image_id: int) -> PredictionRow | None:
    return sql.fetch_one(
        "SELECT p.*, mask_file FROM predictions p JOIN masks USING (mask_id) "
        "WHERE p.image_id = ? ORDER BY round DESC LIMIT 1",
        image_id,
        row_type=PredictionRow,
    )


def fetch_unpredicted_image_ids(sql: Sql) -> list[int]:
    """Return the calibrated images that the latest round has not predicted at their scale and caption.

    A prediction that has a verdict, or whose round is closed, is never replaced.
    """
    return sql.fetch_column(
        """
        WITH latest_round AS (FROM rounds ORDER BY round DESC LIMIT 1)
        SELECT i.image_id FROM study_images i ANTI JOIN image_faults USING (image_id)
        LEFT JOIN (FROM predictions SEMI JOIN latest_round USING (round)) p USING (image_id)
        WHERE i.nm_per_px IS NOT NULL AND (
            p.mask_id IS NULL
            OR (p.nm_per_px <> i.nm_per_px OR p.caption IS DISTINCT FROM i.caption) AND image_id NOT IN (
                SELECT image_id FROM verdicts SEMI JOIN latest_round USING (round)
                UNION SELECT image_id FROM reviews JOIN latest_round USING (round) WHERE closed_at IS NOT NULL
            )
        ) ORDER BY image_id
        """
    )


def upsert_prediction(sql: Sql, round_number: int, image_id: int, **columns: Any) -> list[str]:
    """Store the prediction, and return the uncertainty files of the rows that it replaces."""
    replaced_files = sql.fetch_column(
        "DELETE FROM predictions WHERE round = ? AND image_id = ? RETURNING uncertainty_file",
        round_number,
        image_id,
    )
    sql.insert("predictions", round=round_number, image_id=image_id, **columns)
    return replaced_files


def fetch_faults(sql: Sql) -> list[LabelledFault]:
    rows = sql.fetch_all(
        """
        SELECT DISTINCT image_id, cause, name AS model
        FROM (FROM image_faults UNION ALL BY NAME FROM score_faults)
        JOIN study_images USING (image_id) LEFT JOIN models USING (model_id) ORDER BY image_id, model
        """,
        row_type=FaultRow,
    )
    return [{**row, "label": format_image_label(row["image_id"])} for row in rows]


def insert_fault(sql: Sql, image_id: int, cause: str) -> None:
    """Record nothing if `image_id` has left the study."""
    sql.execute(
        "INSERT INTO image_faults SELECT image_id, ? FROM study_images WHERE image_id = ?", cause, image_id
    )


def clear_faults(sql: Sql) -> None:
    sql.execute("DELETE FROM image_faults")
    sql.execute("DELETE FROM score_faults")


def has_verdicts(sql: Sql, round_number: int) -> bool:
    return bool(sql.fetch_value("SELECT count(*) FROM verdicts WHERE round = ?", round_number))
