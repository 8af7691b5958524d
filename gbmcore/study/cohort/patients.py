"""Enrolling, editing and withdrawing patients and their biopsies."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store import micrographs, patients, renames
from gbmcore.store.export_cache import clear_export_cache
from gbmcore.store.micrographs import ImageRecord
from gbmcore.store.patients import BiopsyRow, PatientRow
from gbmcore.study import parsers
from gbmcore.study.cohort.patient_ids import IdValidator
from gbmcore.study.cohort.roster import Roster, build_audit_entries, parse_values, select_biopsy
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

if TYPE_CHECKING:
    import pandas as pd

_STATUS_TEXT = {
    "withdrawn": "withdrawn",
    "external": "held out with site",
    "held_out": "held out",
    "active": "",
}


@dataclass(frozen=True)
class Enrolment:
    """A patient and one biopsy: the one labelled `biopsy` or, if that is None, their only one."""

    patient_id: str
    _: KW_ONLY
    sex: str | None = None
    site: str | None = None
    hospital_number: str | None = None
    notes: str | None = None
    biopsy: str | None = None
    age_years: float | None = None
    preparation: str | None = None
    diagnosis: str | None = None
    gbm_class: str | None = None


@dataclass(frozen=True)
class PatientRecord:
    patient: PatientRow
    biopsies: list[BiopsyRow]
    images: list[ImageRecord]


class EditConflictError(ConflictError):
    """Fields were changed by another user during an edit. `stored_values` has their stored values."""

    code = "edit_conflict"

    def __init__(self, stored_values: Mapping[str, Any]) -> None:
        super().__init__(f"Nothing was saved: somebody else has changed {', '.join(stored_values)}.")
        self.stored_values = stored_values


@require_roles(Role.COORDINATOR)
def enrol_patients(
    study: Study, *enrolments: Enrolment, only_new: bool = False, confirmed: bool = False
) -> None:
    """Insert or update patients and biopsies in one transaction. A blank value never overwrites.

    With `only_new`, an enrolled id raises ConflictError. `confirmed` accepts new ids that would raise
    UnconfirmedIdError.
    """
    rows = [parse_values(vars(enrolment)) for enrolment in enrolments]
    with study.transaction() as sql:
        roster = Roster(sql, confirmed_ids=confirmed)
        for row in rows:
            if row["patient_id"] is None:
                raise InvalidInputError("Give the patient an id.", code="missing_patient_id")
            if only_new and roster.is_enrolled(row["patient_id"]):
                raise ConflictError(
                    f"Patient {row['patient_id']} is already enrolled. Open them to edit them.",
                    code="duplicate_patient_id",
                )
            non_blank_values = {name: value for name, value in row.items() if value is not None}
            roster.upsert_biopsy(row["patient_id"], row["biopsy"], non_blank_values)
        roster.save(sql)
        study.audit_all(build_audit_entries(roster.edits))


@require_roles(Role.COORDINATOR)
def update_patient(
    study: Study,
    patient_id: str,
    *,
    biopsy: str | None = None,
    baseline: Mapping[str, Any] | None = None,
    **values: Any,
) -> None:
    """Set the fields in `values` on an enrolled patient or their `biopsy`. None clears a field.

    `baseline` has the values that the editor was shown. Only fields that differ from it are written, and
    EditConflictError is raised if one of those has a third value in the study.
    """
    changes = parse_values(values)
    with study.transaction() as sql:
        stored: dict[str, Any] = dict(patients.fetch_patient(sql, patient_id))
        roster = Roster(sql)
        if biopsy is not None or baseline is not None:
            stored |= roster.get_biopsy(patient_id, biopsy)
        if baseline is not None:
            changes = {name: value for name, value in changes.items() if value != baseline[name]}
            conflicts = {
                name: stored[name]
                for name, value in changes.items()
                if stored[name] not in (baseline[name], value)
            }
            if conflicts:
                raise EditConflictError(conflicts)
        roster.upsert_biopsy(patient_id, biopsy, changes)
        roster.save(sql)
        study.audit_all(build_audit_entries(roster.edits))


@require_roles(Role.COORDINATOR)
def add_biopsy(study: Study, patient_id: str, biopsy: str) -> str:
    """Add an empty biopsy to an enrolled patient, and return its label as stored."""
    label = parsers.parse_serial(biopsy)
    if label is None:
        raise InvalidInputError("Give the biopsy a label.", code="missing_biopsy_label")
    with study.transaction() as sql:
        patients.fetch_patient(sql, patient_id)
        if any(
            row["biopsy"].casefold() == label.casefold()
            for row in patients.fetch_patient_biopsies(sql, patient_id)
        ):
            raise ConflictError(
                f"Patient {patient_id} already has a biopsy {label}.", code="duplicate_biopsy_label"
            )
        enrol_patients(study, Enrolment(patient_id, biopsy=label))
    return label


@require_roles(Role.COORDINATOR)
def rename_patient(study: Study, patient_id: str, new_id: str, *, confirmed: bool = False) -> str:
    """Change a patient's id in every record, frozen analyses included, and return the id as stored.

    `confirmed` accepts a `new_id` that would raise UnconfirmedIdError.
    """
    parsed_id = parsers.parse_label(new_id)
    if parsed_id is None:
        raise InvalidInputError("Type the patient's new id.", code="missing_patient_id")
    with study.transaction() as sql:
        patients.fetch_patient(sql, patient_id)
        if parsed_id != patient_id:
            IdValidator(sql, confirmed=confirmed).reserve_id(parsed_id, replaces=patient_id)
            renames.rename_patient(sql, patient_id, parsed_id)
            study.audit("rename patient", patient_id=parsed_id, old={"id": patient_id}, new={"id": parsed_id})
            clear_export_cache(study.folder)
    return parsed_id


@require_roles(Role.COORDINATOR)
def resolve_patient_id(study: Study, patient_id: str) -> str:
    """Return the current id of the patient who has or had `patient_id`. Raise if there is none."""
    with study.read_transaction() as sql:
        current_id = renames.fetch_current_ids(sql).get(patient_id, patient_id)
        return patients.fetch_patient(sql, current_id)["patient_id"]


@require_roles(Role.COORDINATOR)
def remove_biopsy(study: Study, patient_id: str, biopsy: str) -> None:
    """Delete `biopsy`. Raise ConflictError if it is the patient's only one or a record refers to it."""
    with study.transaction() as sql:
        biopsies = patients.fetch_patient_biopsies(sql, patient_id)
        row = select_biopsy(patient_id, biopsies, biopsy)
        if len(biopsies) == 1:
            raise ConflictError(
                f"Biopsy {biopsy} is the only biopsy of patient {patient_id}. Withdraw the patient instead.",
                code="only_biopsy",
            )
        if not patients.delete_biopsy_if_unused(sql, row["biopsy_id"]):
            raise ConflictError(
                f"Biopsy {biopsy} has images, listed files or measurements, so it must stay.",
                code="biopsy_in_use",
            )
        study.audit("remove biopsy", patient_id=patient_id, subject=f"biopsy {biopsy}", old=row)


@require_roles(Role.COORDINATOR)
def withdraw_patient(study: Study, patient_id: str, reason: str) -> None:
    """Exclude the patient from every queue, training, result and export, and keep their records."""
    _set_withdrawn(study, patient_id, parsers.parse_reason(reason))


@require_roles(Role.COORDINATOR)
def reinstate_patient(study: Study, patient_id: str) -> None:
    _set_withdrawn(study, patient_id, None)


def _set_withdrawn(study: Study, patient_id: str, reason: str | None) -> None:
    with study.transaction() as sql:
        old = patients.fetch_patient(sql, patient_id)["withdrawn_reason"]
        if old == reason:
            return
        if old and reason:
            raise ConflictError(f"Patient {patient_id} is already withdrawn: {old}", code="already_withdrawn")
        patients.set_withdrawn(sql, patient_id, reason)
        study.audit(
            "withdraw patient" if reason else "reinstate patient", patient_id=patient_id, old=old, new=reason
        )


@require_roles(Role.COORDINATOR)
def list_patients(study: Study, search: str = "") -> pd.DataFrame:
    """Return one row per biopsy whose patient id, site, hospital number or diagnosis contains `search`."""
    with study.read_transaction() as sql:
        table = patients.search_biopsies(sql, search)
    return table.assign(status=table["status"].map(_STATUS_TEXT))


@require_roles(Role.COORDINATOR)
def get_patient_record(study: Study, patient_id: str) -> PatientRecord:
    with study.read_transaction() as sql:
        return PatientRecord(
            patients.fetch_patient(sql, patient_id),
            patients.fetch_patient_biopsies(sql, patient_id),
            micrographs.fetch_patient_images(sql, patient_id),
        )
