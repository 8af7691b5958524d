"""Slide models, their rounds and predictions, and the figures and scores that are derived from them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict

from gbmcore.store.sql import Sql

if TYPE_CHECKING:
    import pandas as pd


class SlideModelRow(TypedDict):
    model_id: int
    name: str
    origin: str
    recipe: str
    model_file: str
    training: str | None  # JSON
    used_erased_data: bool
    created_at: datetime


class SlideRoundRow(TypedDict):
    round: int
    model_id: int
    name: str
    model_file: str
    opened_at: datetime


class RoundProgressRow(SlideRoundRow):
    slide_count: int
    detection_count: int
    unjudged_count: int
    judged_count: int
    confirmed_count: int


class PredictionRow(TypedDict):
    round: int
    analysis_file: str | None


_ROUNDS = "SELECT r.*, m.name, m.model_file FROM slide_rounds r JOIN models m USING (model_id)"


def fetch_slide_models(sql: Sql) -> list[SlideModelRow]:
    return sql.fetch_all("FROM models WHERE structure = 'slide' ORDER BY model_id", row_type=SlideModelRow)


def fetch_open_round(sql: Sql) -> SlideRoundRow | None:
    return sql.fetch_one(f"{_ROUNDS} ORDER BY round DESC LIMIT 1", row_type=SlideRoundRow)


def fetch_round_progress(sql: Sql) -> list[RoundProgressRow]:
    return sql.fetch_all(
        f"""
        SELECT r.*, count(s.slide_id) AS slide_count,
            coalesce(sum(COLUMNS('^(detection|unjudged|judged|confirmed)_count$')), 0)
        FROM ({_ROUNDS}) r
        LEFT JOIN (FROM slide_scores SEMI JOIN study_slides USING (slide_id)) s USING (round)
        GROUP BY ALL ORDER BY round
        """,
        row_type=RoundProgressRow,
    )


def insert_round(sql: Sql, model_id: int) -> int:
    number = sql.fetch_value("SELECT coalesce(max(round), 0) + 1 FROM slide_rounds")
    return sql.insert("slide_rounds", returning="round", round=number, model_id=model_id)


def fetch_pending_slide_ids(sql: Sql) -> list[int]:
    return sql.fetch_column("FROM pending_slides ORDER BY slide_id")


def fetch_newest_prediction(sql: Sql, slide_id: int) -> PredictionRow | None:
    return sql.fetch_one(
        "FROM slide_predictions WHERE slide_id = ? ORDER BY round DESC LIMIT 1",
        slide_id,
        row_type=PredictionRow,
    )


def insert_prediction(sql: Sql, **columns: Any) -> None:
    sql.insert("slide_predictions", **columns)


def delete_predictions(sql: Sql, slide_id: int) -> None:
    for table in ("slide_predictions", "slide_scores"):
        sql.execute(f"DELETE FROM {table} WHERE slide_id = ?", slide_id)


def clear_fault(sql: Sql, slide_id: int) -> None:
    sql.execute("DELETE FROM slide_predictions WHERE cause IS NOT NULL AND slide_id = ?", slide_id)


def replace_figures(sql: Sql, slide_id: int, rows: Sequence[Mapping[str, Any]]) -> None:
    sql.execute("DELETE FROM slide_figures WHERE slide_id = ?", slide_id)
    sql.insert_many("slide_figures", [{"slide_id": slide_id, **row} for row in rows])


def replace_scores(sql: Sql, slide_id: int, round_number: int, **columns: Any) -> None:
    sql.execute("DELETE FROM slide_scores WHERE slide_id = ? AND round = ?", slide_id, round_number)
    sql.insert("slide_scores", slide_id=slide_id, round=round_number, **columns)


def fetch_figure_table(sql: Sql) -> pd.DataFrame:
    """Return two rows for each slide, one for each source. in_training is NULL for an imported model."""
    return sql.fetch_frame(
        """
        SELECT s.patient_id, s.biopsy_id, s.site, s.held_out, s.external, f.*,
            if(m.origin = 'trained', t.patient_id IS NOT NULL, NULL) AS in_training,
            c.matched_count, c.false_count, c.missed_count, c.ifta_intersection_mm2, c.ifta_union_mm2
        FROM study_slides s JOIN slide_figures f USING (slide_id)
        LEFT JOIN slide_scores c USING (slide_id, round)
        LEFT JOIN slide_rounds r USING (round) LEFT JOIN models m USING (model_id)
        LEFT JOIN training_patients t ON t.model_id = m.model_id AND t.patient_id = s.patient_id
        ORDER BY slide_id, source
        """
    )


def fetch_reading_table(sql: Sql) -> pd.DataFrame:
    return sql.fetch_frame(
        "SELECT patient_id, biopsy_id, r.* FROM slide_readings r JOIN study_slides USING (slide_id) "
        "ORDER BY slide_id, reader"
    )


def fetch_typed_findings(sql: Sql) -> dict[int, str]:
    """Return the JSON of the findings that a pathologist has set on each case, by biopsy id."""
    rows = sql.fetch_all("SELECT biopsy_id, findings FROM cases WHERE findings <> '{}'")
    return {row["biopsy_id"]: row["findings"] for row in rows}
