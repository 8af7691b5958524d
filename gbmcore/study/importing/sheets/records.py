"""Listing, moving and removing what sheets have imported: manual readings and image-list entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store import micrographs, patients, sheets
from gbmcore.store.audit import AuditEntry
from gbmcore.store.sheets import Reading
from gbmcore.store.sql import Sql
from gbmcore.study.cohort.roster import select_biopsy
from gbmcore.study.handle import Study
from gbmcore.study.importing.matching import normalize_path_parts
from gbmcore.study.roles import Role, require_roles


@dataclass(frozen=True)
class ListEntry:
    """The biopsy and glomerulus that a file of this name is assigned to when it is added."""

    patient_id: str
    biopsy: str
    biopsy_id: int
    file_name: str
    glomerulus: str | None


def format_reading(values: Sequence[Mapping[str, Any]]) -> str | None:
    """Return rows of `thickness_nm` and `mad_nm` as sorted text, such as "300 ± 20, 310 nm"."""
    pairs = sorted(
        (row["thickness_nm"], "" if row["mad_nm"] is None else f" ± {row['mad_nm']:.10g}") for row in values
    )
    return ", ".join(f"{nm:.10g}{spread}" for nm, spread in pairs) + " nm" if pairs else None


@require_roles(Role.COORDINATOR)
def list_readings(study: Study) -> list[Reading]:
    with study.read_transaction() as sql:
        return sheets.fetch_grouped_readings(sql)


@require_roles(Role.COORDINATOR)
def remove_readings(study: Study, readings: Sequence[Reading]) -> None:
    with study.transaction() as sql:
        _exclude_selection(list_readings(study), readings)
        sheets.delete_readings(sql, [reading.key for reading in readings])
        study.audit_all([_create_audit_entry("remove measurement", reading) for reading in readings])


@require_roles(Role.COORDINATOR)
def move_readings(
    study: Study,
    readings: Sequence[Reading],
    patient_id: str,
    *,
    biopsy: str | None = None,
    image_id: int | None = None,
) -> None:
    """Reassign `readings` to an image of the target biopsy or, if `image_id` is None, to the whole biopsy."""
    with study.transaction() as sql:
        others = _exclude_selection(list_readings(study), readings)
        target = _get_target_biopsy(sql, patient_id, biopsy)
        if image_id is not None and image_id not in list_biopsy_images(study, patient_id, target["biopsy"]):
            raise InvalidInputError(
                f"Image {image_id} is not in biopsy {target['biopsy']} of patient {patient_id}.",
                code="unknown_image",
            )
        moved = [replace(reading, **target, image_id=image_id) for reading in readings]
        readers = {
            other.reader
            for other in others
            if (other.biopsy_id, other.image_id) == (target["biopsy_id"], image_id)
        }
        for reading in moved:
            if reading.reader in readers:
                raise ConflictError(
                    f"The reader {reading.reader} would have two measurements of the same image or biopsy. "
                    "Remove one, or choose another image.",
                    code="duplicate_reading",
                )
            readers.add(reading.reader)
        for reading in readings:
            if sheets.is_in_pixels(sql, reading):
                raise ConflictError(
                    f"The lengths by {reading.reader} were imported in pixels, so they depend on their "
                    "micrograph's scale. Remove them, and import their table for the right micrograph.",
                    code="reading_in_pixels",
                )
            sheets.move_reading(sql, reading, target["biopsy_id"], image_id)
        study.audit_all(_create_move_audit_entries("measurement", readings, moved))


@require_roles(Role.COORDINATOR)
def list_biopsy_images(study: Study, patient_id: str, biopsy: str) -> dict[int, str]:
    """Return the file name of each image of the biopsy, by image id."""
    with study.read_transaction() as sql:
        images = micrographs.fetch_patient_images(sql, patient_id)
    return {image["image_id"]: image["file_name"] for image in images if image["biopsy"] == biopsy}


@require_roles(Role.COORDINATOR)
def list_entries(study: Study) -> list[ListEntry]:
    with study.read_transaction() as sql:
        return [
            ListEntry(row["patient_id"], row["biopsy"], row["biopsy_id"], row["file_name"], row["glomerulus"])
            for row in sheets.fetch_listed_images(sql)
        ]


@require_roles(Role.COORDINATOR)
def remove_entries(study: Study, entries: Sequence[ListEntry]) -> None:
    """Remove `entries` from the image list. Images that have been added are unaffected."""
    with study.transaction() as sql:
        _save_entries(sql, _exclude_selection(list_entries(study), entries))
        study.audit_all([_create_audit_entry("remove list entry", entry) for entry in entries])


@require_roles(Role.COORDINATOR)
def move_entries(
    study: Study, entries: Sequence[ListEntry], patient_id: str, *, biopsy: str | None = None
) -> None:
    """Reassign `entries` to another biopsy. Images that have been added are unaffected."""
    with study.transaction() as sql:
        others = _exclude_selection(list_entries(study), entries)
        target = _get_target_biopsy(sql, patient_id, biopsy)
        paths = {normalize_path_parts(entry.file_name) for entry in others if entry.patient_id == patient_id}
        for entry in entries:
            if normalize_path_parts(entry.file_name) in paths:
                raise ConflictError(
                    f"{entry.file_name} would be listed twice for patient {patient_id}. Remove one entry.",
                    code="duplicate_list_entry",
                )
            paths.add(normalize_path_parts(entry.file_name))
        moved = [replace(entry, **target) for entry in entries]
        _save_entries(sql, [*others, *moved])
        study.audit_all(_create_move_audit_entries("list entry", entries, moved))


def _exclude_selection[Record](stored: Sequence[Record], selection: Sequence[Record]) -> list[Record]:
    """Return `stored` without `selection`, or raise ConflictError if a selected record is out of date."""
    selected = set(selection)
    if not selected.issubset(stored):
        raise ConflictError(
            "The selected rows have been changed or removed. Check the table and select them again.",
            code="stale_selection",
        )
    return [record for record in stored if record not in selected]


def _get_target_biopsy(sql: Sql, patient_id: str, label: str | None) -> dict[str, Any]:
    if patients.fetch_patient(sql, patient_id)["withdrawn_at"] is not None:
        raise ConflictError(
            f"Patient {patient_id} has been withdrawn. Reinstate them first.", code="patient_withdrawn"
        )
    biopsy = select_biopsy(patient_id, patients.fetch_patient_biopsies(sql, patient_id), label)
    return {"patient_id": patient_id, "biopsy": biopsy["biopsy"], "biopsy_id": biopsy["biopsy_id"]}


def _save_entries(sql: Sql, entries: Sequence[ListEntry]) -> None:
    sheets.replace_listed_images(
        sql,
        [
            {"file_name": entry.file_name, "biopsy_id": entry.biopsy_id, "glomerulus": entry.glomerulus}
            for entry in entries
        ],
    )


def _create_audit_entry(action: str, record: Reading | ListEntry, *, is_new: bool = False) -> AuditEntry:
    if isinstance(record, Reading):
        image_id, values = (
            record.image_id,
            {"reader": record.reader, "thickness": format_reading(record.values)},
        )
    else:
        image_id, values = None, {"file": record.file_name, "glomerulus": record.glomerulus}
    values["biopsy"] = record.biopsy
    return AuditEntry(
        action, record.patient_id, image_id, old=None if is_new else values, new=values if is_new else None
    )


def _create_move_audit_entries(
    noun: str, sources: Sequence[Reading | ListEntry], targets: Sequence[Reading | ListEntry]
) -> list[AuditEntry]:
    """Return separate audit entries for both patients, so that neither names the other patient."""
    return [
        *(_create_audit_entry(f"move {noun} out", record) for record in sources),
        *(_create_audit_entry(f"move {noun} in", record, is_new=True) for record in targets),
    ]
