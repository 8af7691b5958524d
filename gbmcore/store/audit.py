"""Writing the audit trail, which is append-only except for erasure."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from gbmcore.store.sql import Sql


@dataclass(frozen=True)
class AuditEntry:
    """One audit entry. Set `patient_id` or `image_id` if it holds patient data, so that erasure finds it."""

    action: str
    patient_id: str | None = None
    image_id: int | None = None
    subject: str | None = None
    old: Any = None
    new: Any = None
    file_name: str | None = None  # the micrograph or sheet that the change came from


class _OwnerRow(TypedDict):
    image_id: int
    patient_id: str


def format_image_subject(image_id: int) -> str:
    """Return the stored `subject` of an image's entries, by which erasure finds them."""
    return f"Image {image_id}"


def append_entries(sql: Sql, actor: str, entries: Sequence[AuditEntry]) -> None:
    image_ids = [
        entry.image_id for entry in entries if entry.image_id is not None and entry.patient_id is None
    ]
    owners = _fetch_image_owners(sql, image_ids) if image_ids else {}
    rows = [
        {
            "actor": actor,
            "action": entry.action,
            "patient_id": entry.patient_id or owners.get(entry.image_id),
            "subject": entry.subject or (entry.image_id and format_image_subject(entry.image_id)),
            "old_value": _encode_json(entry.old),
            "new_value": _encode_json(entry.new),
            "file_name": entry.file_name,
        }
        for entry in entries
    ]
    sql.insert_many("audit", rows)


def erase_values(sql: Sql, patient_id: str, subjects: list[str]) -> None:
    """Clear the values and file names in the patient's entries. Actor, action and time are kept."""
    # A sheet's name is repeated in the other entries of its import, which share one transaction timestamp.
    sql.execute(
        "UPDATE audit SET file_name = NULL WHERE (happened_at, file_name) IN "
        "(SELECT happened_at, file_name FROM audit WHERE patient_id = ? AND file_name IS NOT NULL)",
        patient_id,
    )
    sql.update("audit", {"patient_id": patient_id}, subject=None, old_value=None, new_value=None, erased=True)
    sql.execute(  # entries written while one of `subjects` belonged to another patient
        "UPDATE audit SET old_value = NULL, new_value = NULL, file_name = NULL, erased = true "
        "WHERE subject IN (SELECT unnest(?::TEXT[]))",
        subjects,
    )


def _fetch_image_owners(sql: Sql, image_ids: list[int]) -> dict[int | None, str]:
    rows = sql.fetch_all(
        "SELECT image_id, patient_id FROM images JOIN biopsies USING (biopsy_id) "
        "WHERE image_id IN (SELECT unnest(?))",
        image_ids,
        row_type=_OwnerRow,
    )
    return {row["image_id"]: row["patient_id"] for row in rows}


def _encode_json(value: Any) -> str | None:
    return None if value is None else json.dumps(value, default=str, ensure_ascii=False)
