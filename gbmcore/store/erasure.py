"""Deleting a patient's rows. Columns are found by name, so new tables are covered without changes here."""

from collections.abc import Iterable
from typing import TypedDict

from gbmcore.store import audit, catalogue, signed_reports, uploads
from gbmcore.store.slides import format_slide_label
from gbmcore.store.sql import Sql

_KEY_QUERIES = {
    "mask_id": "SELECT mask_id FROM masks JOIN images USING (image_id) JOIN biopsies USING (biopsy_id) "
    "WHERE patient_id = ?",
    "image_id": "SELECT image_id FROM images JOIN biopsies USING (biopsy_id) WHERE patient_id = ?",
    "slide_id": "SELECT slide_id FROM slides JOIN biopsies USING (biopsy_id) WHERE patient_id = ?",
    "biopsy_id": "SELECT biopsy_id FROM biopsies WHERE patient_id = ?",
    "patient_id": "SELECT patient_id FROM patients WHERE patient_id = ?",
}


class ErasureRow(TypedDict):
    erased_id: str
    leftovers: list[str]  # stored files that are yet to be deleted


class IdDigestRow(TypedDict):
    salt: bytes
    digest: bytes


def erase_rows(sql: Sql, patient_id: str) -> None:
    """Delete the patient's rows, mark the models trained on them, and record the files to delete."""
    keys = {column: sql.fetch_column(query, patient_id) for column, query in _KEY_QUERIES.items()}
    previous_files = set(catalogue.fetch_referenced_files(sql))
    sql.execute(
        "UPDATE models SET used_erased_data = true "
        "WHERE model_id IN (SELECT model_id FROM training_patients WHERE patient_id = ?)",
        patient_id,
    )
    signed_reports.remove_pdfs_of_images(sql, keys["image_id"])
    for table, column in catalogue.find_columns(sql, "|".join(keys)):
        if table != "audit" and keys[column]:
            sql.execute(f"DELETE FROM {table} WHERE {column} IN (SELECT unnest(?))", keys[column])
    uploads.erase_details(sql)
    subjects = [
        *map(audit.format_image_subject, keys["image_id"]),
        *map(format_slide_label, keys["slide_id"]),
    ]
    audit.erase_values(sql, patient_id, subjects)
    sql.insert(
        "erasures",
        erased_id=patient_id,
        leftovers=sorted(previous_files - set(catalogue.fetch_referenced_files(sql))),
    )


def is_training_patient(sql: Sql, job_id: int, patient_id: str) -> bool:
    return bool(
        sql.fetch_value(
            "SELECT count(*) FROM training_patients WHERE job_id = ? AND patient_id = ?", job_id, patient_id
        )
    )


def fetch_erased_ids(sql: Sql) -> list[str]:
    return sql.fetch_column("SELECT erased_id FROM erasures")


def insert_id_digests(sql: Sql, rows: Iterable[IdDigestRow]) -> None:
    sql.insert_many("erased_id_digests", list(rows))


def fetch_id_digests(sql: Sql) -> list[IdDigestRow]:
    return sql.fetch_all("FROM erased_id_digests", row_type=IdDigestRow)


def fetch_unfinished_erasures(sql: Sql) -> list[ErasureRow]:
    return sql.fetch_all("FROM erasures WHERE leftovers IS NOT NULL", row_type=ErasureRow)


def mark_erasures_finished(sql: Sql, erased_ids: list[str]) -> None:
    sql.execute("UPDATE erasures SET leftovers = NULL WHERE erased_id IN (SELECT unnest(?))", erased_ids)
