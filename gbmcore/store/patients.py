"""Patients and their biopsies."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict

from gbmcore.errors import InvalidInputError
from gbmcore.store import catalogue
from gbmcore.store.sql import Sql

if TYPE_CHECKING:
    import pandas as pd

_PRIMARY_KEYS = {"patients": "patient_id", "biopsies": "biopsy_id"}


class PatientRow(TypedDict):
    patient_id: str
    sex: str | None
    site: str | None
    hospital_number: str | None
    notes: str | None
    held_out: bool
    held_out_at: datetime | None
    withdrawn_at: datetime | None
    withdrawn_reason: str | None
    added_at: datetime


class BiopsyRow(TypedDict):
    biopsy_id: int
    patient_id: str
    biopsy: str
    age_years: float | None
    preparation: str | None
    diagnosis: str | None
    gbm_class: str | None


class _LabelsRow(TypedDict):
    patient_id: str
    labels: list[str]


def fetch_patients(sql: Sql) -> list[PatientRow]:
    return sql.fetch_all("FROM patients ORDER BY patient_id", row_type=PatientRow)


def fetch_biopsies(sql: Sql) -> list[BiopsyRow]:
    return sql.fetch_all("FROM biopsies ORDER BY biopsy_id", row_type=BiopsyRow)


def fetch_patient_ids(sql: Sql) -> list[str]:
    return sql.fetch_column("SELECT patient_id FROM patients")


def fetch_patient(sql: Sql, patient_id: str) -> PatientRow:
    """Return the patient's row, or raise InvalidInputError if `patient_id` is not enrolled."""
    row = sql.fetch_one("FROM patients WHERE patient_id = ?", patient_id, row_type=PatientRow)
    if row is None:
        raise InvalidInputError(
            f"Patient {patient_id} is not enrolled. Enrol them first, or correct the id.",
            code="unknown_patient",
        )
    return row


def fetch_patient_biopsies(sql: Sql, patient_id: str) -> list[BiopsyRow]:
    return sql.fetch_all(
        "FROM biopsies WHERE patient_id = ? ORDER BY biopsy_id", patient_id, row_type=BiopsyRow
    )


def fetch_biopsy_owner(sql: Sql, biopsy_id: int) -> str | None:
    return sql.fetch_value("SELECT patient_id FROM biopsies WHERE biopsy_id = ?", biopsy_id)


def fetch_biopsy_labels(sql: Sql) -> dict[str, list[str]]:
    rows = sql.fetch_all(
        "SELECT patient_id, list(biopsy ORDER BY biopsy_id) AS labels FROM biopsies GROUP BY ALL",
        row_type=_LabelsRow,
    )
    return {row["patient_id"]: row["labels"] for row in rows}


def allocate_biopsy_ids(sql: Sql, count: int) -> list[int]:
    return sorted(sql.fetch_column("SELECT nextval('biopsy_ids') FROM range(?)", count))


def replace_rows(sql: Sql, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Replace `rows` of the `table` patients or biopsies by primary key, in two statements."""
    if rows:
        key = _PRIMARY_KEYS[table]
        sql.execute(f"DELETE FROM {table} WHERE {key} IN (SELECT unnest(?))", [row[key] for row in rows])
        sql.insert_many(table, rows)


def set_withdrawn(sql: Sql, patient_id: str, reason: str | None) -> None:
    sql.execute(
        "UPDATE patients SET withdrawn_reason = $1, withdrawn_at = if($1::TEXT IS NULL, NULL, utc_now()) "
        "WHERE patient_id = $2",
        reason,
        patient_id,
    )


def delete_biopsy_if_unused(sql: Sql, biopsy_id: int) -> bool:
    """Delete the biopsy and return True, unless a record refers to `biopsy_id`."""
    referencing_tables = {table for table, _ in catalogue.find_columns(sql, "biopsy_id")} - {
        "biopsies",
        "cases",
        "upload_files",
    }
    if any(
        sql.fetch_value(f"SELECT count(*) FROM {table} WHERE biopsy_id = ?", biopsy_id)
        for table in referencing_tables
    ):
        return False
    sql.update("upload_files", {"biopsy_id": biopsy_id}, biopsy_id=None)
    for table in ("cases", "biopsies"):
        sql.execute(f"DELETE FROM {table} WHERE biopsy_id = ?", biopsy_id)
    return True


def search_biopsies(sql: Sql, search: str) -> pd.DataFrame:
    """Return the biopsies that match `search`. `status` is withdrawn, external, held_out or active."""
    return sql.fetch_frame(
        """
        SELECT patient_id, biopsy, p.sex, age_years, p.site, preparation, diagnosis, gbm_class,
            coalesce(images, 0) AS images,
            CASE WHEN p.withdrawn_at IS NOT NULL THEN 'withdrawn' WHEN s.external THEN 'external'
                WHEN s.held_out THEN 'held_out' ELSE 'active' END AS status
        FROM patients p JOIN biopsies USING (patient_id) LEFT JOIN study_patients s USING (patient_id)
        LEFT JOIN (
            SELECT biopsy_id, count(*) AS images FROM images WHERE excluded_reason IS NULL GROUP BY ALL
        ) USING (biopsy_id)
        WHERE contains(lower(concat_ws(' ', patient_id, p.site, p.hospital_number, diagnosis)), lower(?))
        ORDER BY patient_id, biopsy_id
        """,
        search.strip(),
    )
