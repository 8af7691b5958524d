"""The progress and outcome of each user's latest upload batch."""

from collections.abc import Sequence
from typing import TypedDict

from gbmcore.store.sql import Sql

INCOMING = "incoming"  # uploads pass through the study directory, never the system's temporary directory


class UploadFileRow(TypedDict):
    file_name: str | None
    biopsy_id: int | None
    status: str | None
    message: str | None


def list_files(sql: Sql, user_name: str) -> list[UploadFileRow]:
    return sql.fetch_all(
        "FROM upload_files WHERE uploaded_by = ? ORDER BY file_index", user_name, row_type=UploadFileRow
    )


def add_files(sql: Sql, user_name: str, files: Sequence[tuple[str, int | None]]) -> None:
    """Add one pending row per (file name, biopsy id) in `files`."""
    rows = [
        {"uploaded_by": user_name, "file_index": index, "file_name": file_name, "biopsy_id": biopsy_id}
        for index, (file_name, biopsy_id) in enumerate(files)
    ]
    sql.insert_many("upload_files", rows)


def set_outcome(sql: Sql, user_name: str, file_index: int, status: str, message: str) -> None:
    sql.update(
        "upload_files", {"uploaded_by": user_name, "file_index": file_index}, status=status, message=message
    )


def delete_files(sql: Sql, user_name: str) -> None:
    sql.execute("DELETE FROM upload_files WHERE uploaded_by = ?", user_name)


def erase_details(sql: Sql) -> None:
    """Clear the text of processed and unmatched files, which can name a patient besides the row's own."""
    sql.execute(
        "UPDATE upload_files SET file_name = NULL, message = NULL "
        "WHERE status IS NOT NULL OR biopsy_id IS NULL"
    )
