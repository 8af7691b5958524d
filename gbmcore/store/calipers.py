"""Caliper readings and their lines."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from gbmcore.store.sql import Sql

if TYPE_CHECKING:
    import pandas as pd

Line = tuple[tuple[float, float], tuple[float, float]]
_ENDPOINT_COLUMNS = ("start_row", "start_col", "end_row", "end_col")


@dataclass(frozen=True)
class CaliperReading:
    reader: str
    blind: bool = True
    finished: bool = False
    confirmed_by: str | None = None


class _ReadingRow(TypedDict):
    reader: str
    blind: bool
    finished: bool
    confirmed_by: str | None


class _LineRow(TypedDict):
    line: str
    start_row: float
    start_col: float
    end_row: float
    end_col: float


def fetch_readings(sql: Sql, image_id: int) -> dict[str, CaliperReading]:
    """Return the readings of `image_id` by reader, in the order in which they were finished."""
    rows = sql.fetch_all(
        "SELECT reader, blind, finished_at IS NOT NULL AS finished, confirmed_by FROM caliper_readings "
        "WHERE image_id = ? ORDER BY finished_at",
        image_id,
        row_type=_ReadingRow,
    )
    return {row["reader"]: CaliperReading(**row) for row in rows}


def upsert_reading(sql: Sql, image_id: int, reading: CaliperReading) -> None:
    sql.execute("DELETE FROM caliper_readings WHERE image_id = ? AND reader = ?", image_id, reading.reader)
    sql.execute(
        "INSERT INTO caliper_readings (image_id, reader, blind, finished_at) "
        "VALUES (?, ?, ?, if(?, utc_now(), NULL))",
        image_id,
        reading.reader,
        reading.blind,
        reading.finished,
    )


def set_confirmed_by(sql: Sql, image_id: int, reader: str, confirmed_by: str) -> None:
    sql.update("caliper_readings", {"image_id": image_id, "reader": reader}, confirmed_by=confirmed_by)


def fetch_lines(sql: Sql, image_id: int, reader: str) -> dict[str, Line]:
    rows = sql.fetch_all(
        "FROM caliper_lines WHERE image_id = ? AND reader = ? ORDER BY line",
        image_id,
        reader,
        row_type=_LineRow,
    )
    return {
        row["line"]: ((row["start_row"], row["start_col"]), (row["end_row"], row["end_col"])) for row in rows
    }


def upsert_lines(sql: Sql, image_id: int, reader: str, changed: Mapping[str, Line | None]) -> None:
    sql.execute(
        "DELETE FROM caliper_lines WHERE image_id = ? AND reader = ? AND line IN (SELECT unnest(?))",
        image_id,
        reader,
        list(changed),
    )
    rows = [
        {"image_id": image_id, "reader": reader, "line": name}
        | dict(zip(_ENDPOINT_COLUMNS, map(float, (*line[0], *line[1])), strict=True))
        for name, line in changed.items()
        if line is not None
    ]
    sql.insert_many("caliper_lines", rows)


def is_assigned(sql: Sql, image_id: int, reader: str) -> bool:
    return sql.fetch_value(
        "SELECT count(*) > 0 FROM assignments WHERE task = 'calipers' AND image_id = ? AND reader = ?",
        image_id,
        reader,
    )


def fetch_guide_mask_id(sql: Sql, image_id: int) -> int | None:
    return sql.fetch_value(
        "SELECT mask_id FROM best_masks JOIN masks USING (image_id, mask_id) "
        "WHERE image_id = ? AND membrane_px > 0",
        image_id,
    )


def fetch_queue(sql: Sql, reader: str) -> pd.DataFrame:
    """Return image_id, done and a status code for what `reader` can measure or confirm, open work first."""
    return sql.fetch_frame(
        """
        WITH assigned AS (
            SELECT image_id, bool_or(reader = $1) AS is_own FROM assignments
            WHERE task = 'calipers' GROUP BY image_id
        ), others AS (
            SELECT image_id, bool_or(confirmed_by IS NULL) AS unconfirmed FROM caliper_readings
            WHERE reader <> $1 AND finished_at IS NOT NULL GROUP BY image_id
        ), states AS (
            SELECT image_id, CASE
                WHEN own.finished_at IS NOT NULL THEN 'finished'
                WHEN own.reader IS NOT NULL THEN 'started'
                WHEN is_own THEN 'assigned'
                WHEN unconfirmed THEN 'to_confirm'
                WHEN NOT unconfirmed THEN 'confirmed'
                WHEN is_own IS NULL THEN 'to_measure'
            END AS status
            FROM study_images LEFT JOIN assigned USING (image_id) LEFT JOIN others USING (image_id)
            LEFT JOIN (FROM caliper_readings WHERE reader = $1) own USING (image_id)
        )
        SELECT image_id, status IN ('finished', 'confirmed') AS done, status FROM states
        WHERE status IS NOT NULL
        ORDER BY done, CASE status WHEN 'started' THEN 0 WHEN 'assigned' THEN 1 ELSE 2 END, image_id
        """,
        reader,
    )
