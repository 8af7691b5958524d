"""Models, their training data, and their scores against drawn masks."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict

from gbmcore.store.sql import Sql

if TYPE_CHECKING:
    import pandas as pd


class ModelRow(TypedDict):
    model_id: int
    name: str
    origin: str
    recipe: str
    model_file: str
    used_erased_data: bool
    created_by: str
    created_at: datetime
    rounds: list[int]


class TrainedModelRow(TypedDict):
    model_id: int
    baseline_id: int | None  # the model of the latest round at the time of training
    is_pending: bool  # no round has been opened since


class LabelledImageRow(TypedDict):
    image_id: int
    patient_id: str
    mask_id: int | None
    independent: bool
    size_px: int
    has_membrane: bool


class MissingScoreRow(TypedDict):
    model_id: int
    model_file: str
    image_id: int
    mask_id: int
    nm_per_px: float
    caption: list[int] | None
    prediction_id: int | None  # set if a round already holds this model's prediction of the image


def fetch_models(sql: Sql) -> list[ModelRow]:
    return sql.fetch_all(
        "SELECT model_id, name, origin, recipe, model_file, used_erased_data, created_by, created_at, "
        "ARRAY(SELECT round FROM rounds r WHERE r.model_id = m.model_id ORDER BY 1) AS rounds "
        "FROM models m WHERE structure = 'gbm' ORDER BY model_id",
        row_type=ModelRow,
    )


def insert_model(sql: Sql, **columns: Any) -> int:
    return sql.insert("models", returning="model_id", **columns)


def count_trained_models(sql: Sql, structure: str) -> int:
    return sql.fetch_value(
        "SELECT count(*) FROM models WHERE origin = 'trained' AND structure = ?", structure
    )


def fetch_latest_trained_model(sql: Sql) -> TrainedModelRow | None:
    return sql.fetch_one(
        """
        SELECT m.model_id, r.model_id AS baseline_id, r.round = (SELECT max(round) FROM rounds) AS is_pending
        FROM models m LEFT JOIN rounds r ON r.round = (m.training ->> 'baseline_round')::INTEGER
        WHERE m.origin = 'trained' AND m.structure = 'gbm' ORDER BY m.model_id DESC LIMIT 1
        """,
        row_type=TrainedModelRow,
    )


def count_patients(sql: Sql, image_ids: Sequence[int]) -> int:
    return sql.fetch_value(
        "SELECT count(DISTINCT patient_id) FROM images JOIN biopsies USING (biopsy_id) "
        "WHERE image_id IN (SELECT unnest(?::INTEGER[]))",
        list(image_ids),
    )


def fetch_labelled_images(sql: Sql) -> list[LabelledImageRow]:
    """Return the labelled images outside the held-out set: drawn masks first, then accepted ones.

    `mask_id` is that of a drawn mask, else of a signed case's checked mask, else None for accepted patches.
    """
    return sql.fetch_all(
        """
        SELECT image_id, patient_id, coalesce(d.mask_id, s.mask_id) AS mask_id,
            coalesce(d.independent, false) AS independent, height_px::BIGINT * width_px AS size_px,
            coalesce(d.membrane_px, s.membrane_px, a.patches) > 0 AS has_membrane
        FROM study_images ANTI JOIN image_faults USING (image_id)
        LEFT JOIN drawn_masks d USING (image_id) LEFT JOIN signed_masks s USING (image_id)
        LEFT JOIN (
            SELECT image_id, count_if(has_membrane) AS patches FROM patch_outcomes
            WHERE patch >= 0 AND outcome IN ('accepted', 'fixed') GROUP BY ALL
        ) a USING (image_id)
        WHERE NOT held_out AND nm_per_px IS NOT NULL
            AND coalesce(d.image_id, s.image_id, a.image_id) IS NOT NULL
        ORDER BY d.mask_id IS NULL, md5(image_id::TEXT)
        """,
        row_type=LabelledImageRow,
    )


def insert_training_patients(sql: Sql, job_id: int, patient_ids: Iterable[str]) -> None:
    rows = [{"job_id": job_id, "patient_id": patient_id} for patient_id in patient_ids]
    sql.insert_many("training_patients", rows)


def link_training_to_model(sql: Sql, job_id: int, model_id: int) -> None:
    sql.update("training_patients", {"job_id": job_id}, model_id=model_id)


def fetch_trainable_image_ids(sql: Sql) -> set[int]:
    return set(sql.fetch_column("SELECT image_id FROM study_images WHERE NOT held_out"))


def fetch_missing_scores(sql: Sql) -> list[MissingScoreRow]:
    """Return the (model, drawn mask) pairs that lack a current score.

    The latest trained model and the latest round's model come first: a training waits for their scores.
    """
    return sql.fetch_all(
        """
        SELECT w.*, m.model_file, (
            SELECT max(p.mask_id) FROM predictions p JOIN rounds r USING (round)
            WHERE r.model_id = w.model_id AND p.image_id = w.image_id AND p.nm_per_px = w.nm_per_px
                AND p.caption IS NOT DISTINCT FROM w.caption
        ) AS prediction_id
        FROM (FROM wanted_scores ANTI JOIN current_scores USING (model_id, mask_id)) w
        ANTI JOIN image_faults USING (image_id) ANTI JOIN score_faults USING (model_id, image_id)
        JOIN models m USING (model_id)
        ORDER BY model_id IN (
            SELECT max(model_id) FROM models WHERE origin = 'trained' AND structure = 'gbm'
            UNION SELECT arg_max(model_id, round) FROM rounds
        ) DESC NULLS LAST, model_id DESC, image_id
        """,
        row_type=MissingScoreRow,
    )


def insert_score(sql: Sql, **columns: Any) -> None:
    if sql.fetch_value("SELECT count(*) FROM wanted_scores WHERE mask_id = ?", columns["mask_id"]):
        sql.insert("model_scores", **columns)


def insert_score_fault(sql: Sql, model_id: int, image_id: int, cause: str) -> None:
    """Record nothing if `image_id` has left the study."""
    sql.execute(
        "INSERT INTO score_faults SELECT ?, image_id, ? FROM study_images WHERE image_id = ?",
        model_id,
        cause,
        image_id,
    )


def fetch_score_fault_image_ids(sql: Sql, model_id: int) -> set[int]:
    return set(sql.fetch_column("SELECT image_id FROM score_faults WHERE model_id = ?", model_id))


def delete_scores(sql: Sql) -> None:
    sql.execute("DELETE FROM model_scores")


def fetch_scores(sql: Sql, model_ids: Sequence[int] | None = None) -> pd.DataFrame:
    """Return the current scores of `model_ids`, or of every model if it is None."""
    frame = sql.fetch_frame(
        "SELECT s.* EXCLUDE (caption), m.name AS model, i.patient_id, i.held_out "
        "FROM current_scores s JOIN study_images i USING (image_id) JOIN models m USING (model_id) "
        "ORDER BY model_id, image_id"
    )
    return frame if model_ids is None else frame[frame.model_id.isin(model_ids)]
