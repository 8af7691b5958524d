"""Analyses that were frozen under a name."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import TypedDict

import pandas as pd

from gbmcore.store.sql import Sql, convert_to_rows


class FrozenRow(TypedDict):
    table_name: str
    position: int
    patient_id: str | None
    cells: str  # a JSON list


class AnalysisRow(TypedDict):
    analysis_id: int
    name: str
    frozen_by: str
    frozen_at: datetime
    patients: int
    erased: int
    withdrawn: int


class _TableCellsRow(TypedDict):
    table_name: str
    cells: str


def encode_rows(tables: Mapping[str, pd.DataFrame]) -> list[FrozenRow]:
    """Return the rows for `insert_analysis`. The json module writes floats exactly; pandas rounds them."""
    return [
        {
            "table_name": name,
            "position": position,
            "patient_id": row.get("patient_id"),
            "cells": json.dumps([*row.values()]),
        }
        for name, table in tables.items()
        for position, row in enumerate(convert_to_rows(table))
    ]


def insert_analysis(
    sql: Sql, name: str, user_name: str, tables: Mapping[str, pd.DataFrame], rows: list[FrozenRow]
) -> None:
    analysis_id = sql.insert(
        "frozen_analyses",
        returning="analysis_id",
        name=name,
        headers=json.dumps({title: table.dtypes.astype(str).to_dict() for title, table in tables.items()}),
        patients=len({row["patient_id"] for row in rows} - {None}),
        frozen_by=user_name,
    )
    sql.insert_many("frozen_rows", [{"analysis_id": analysis_id, **row} for row in rows])


def fetch_analyses(sql: Sql) -> list[AnalysisRow]:
    """Return the analyses, newest first, with counts of their patients since erased or withdrawn."""
    return sql.fetch_all(
        """
        SELECT analysis_id, name, frozen_by, frozen_at, patients,
            patients - count(patient_id) AS erased, count(withdrawn_at) AS withdrawn
        FROM frozen_analyses
        LEFT JOIN (SELECT DISTINCT analysis_id, patient_id FROM frozen_rows) USING (analysis_id)
        LEFT JOIN patients USING (patient_id)
        GROUP BY 1, 2, 3, 4, 5 ORDER BY analysis_id DESC
        """,
        row_type=AnalysisRow,
    )


def fetch_tables(sql: Sql, analysis_id: int) -> dict[str, pd.DataFrame]:
    headers = json.loads(
        sql.fetch_value("SELECT headers FROM frozen_analyses WHERE analysis_id = ?", analysis_id)
    )
    rows = sql.fetch_all(
        "SELECT table_name, string_agg(cells, ',' ORDER BY position) AS cells "
        "FROM frozen_rows WHERE analysis_id = ? GROUP BY ALL",
        analysis_id,
        row_type=_TableCellsRow,
    )
    cells = {row["table_name"]: json.loads(f"[{row['cells']}]") for row in rows}
    return {
        name: pd.DataFrame(cells.get(name, []), columns=list(types)).astype(types)
        for name, types in headers.items()
    }
