"""Changing a patient's id. Columns are found by name, so new tables are covered without changes here."""

import json
from typing import TypedDict

from gbmcore.store import catalogue
from gbmcore.store.sql import Sql


class _RenameRow(TypedDict):
    patient_id: str
    former_id: str


class _HeadersRow(TypedDict):
    analysis_id: int
    headers: str


class _FrozenRow(TypedDict):
    analysis_id: int
    table_name: str
    cells: str


def rename_patient(sql: Sql, old_id: str, new_id: str) -> None:
    """Replace `old_id` with `new_id` in every table, and record `old_id` as a former id."""
    _rename_in_frozen_cells(sql, old_id, new_id)
    _rename_in_audit_values(sql, old_id, new_id)
    for table, column in catalogue.find_columns(sql, "patient_id"):
        sql.update(table, {column: old_id}, **{column: new_id})
    sql.insert("patient_renames", patient_id=new_id, former_id=old_id)


def fetch_original_ids(sql: Sql) -> dict[str, str]:
    """Map the current id of each renamed patient to the id under which they were enrolled."""
    rows = sql.fetch_all("FROM patient_renames ORDER BY rename_id DESC", row_type=_RenameRow)
    return {row["patient_id"]: row["former_id"] for row in rows}


def fetch_current_ids(sql: Sql) -> dict[str, str]:
    """Map each former id that no patient has to the current id of the last patient who had it."""
    rows = sql.fetch_all(
        "FROM patient_renames WHERE former_id NOT IN (SELECT patient_id FROM patients) ORDER BY rename_id",
        row_type=_RenameRow,
    )
    return {row["former_id"]: row["patient_id"] for row in rows}


def _rename_in_frozen_cells(sql: Sql, old_id: str, new_id: str) -> None:
    """Replace `old_id` in the JSON list `cells`, where a frozen row repeats its `patient_id`."""
    column_names = {
        (analysis["analysis_id"], table_name): list(types)
        for analysis in sql.fetch_all(
            "SELECT analysis_id, headers FROM frozen_analyses", row_type=_HeadersRow
        )
        for table_name, types in json.loads(analysis["headers"]).items()
    }
    rows = sql.fetch_all(
        "DELETE FROM frozen_rows WHERE patient_id = ? RETURNING *", old_id, row_type=_FrozenRow
    )
    for row in rows:
        cells = json.loads(row["cells"])
        cells[column_names[row["analysis_id"], row["table_name"]].index("patient_id")] = new_id
        row["cells"] = json.dumps(cells)
    sql.insert_many("frozen_rows", rows)


def _rename_in_audit_values(sql: Sql, old_id: str, new_id: str) -> None:
    """Replace `old_id` where another patient's audit entry names it as an image-list entry's old owner."""
    old_text, new_text = (
        json.dumps(f"patient {patient_id}, biopsy ", ensure_ascii=False).removesuffix('"')
        for patient_id in (old_id, new_id)
    )
    sql.execute(
        "UPDATE audit SET old_value = replace(old_value, $1, $2) WHERE contains(old_value::TEXT, $1)",
        old_text,
        new_text,
    )
