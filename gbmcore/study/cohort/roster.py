"""An in-memory copy of the patients and biopsies, on which edits are validated before they are saved."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store import patients, sets
from gbmcore.store.audit import AuditEntry
from gbmcore.store.sql import Sql
from gbmcore.study import parsers
from gbmcore.study.cohort.patient_ids import IdValidator
from gbmcore.study.parsers import BIOPSY_FIELDS, PATIENT_FIELDS

FIRST_BIOPSY = "1"
_FIELD_NAMES = {
    "patient_id": "id",
    "hospital_number": "hospital number",
    "age_years": "age (years)",
    "gbm_class": "class",
}

# A patient or biopsy under edit. A new one lacks the columns that the database generates.
type DraftRow = dict[str, Any]


@dataclass(frozen=True)
class Edit:
    """A change to one field, shown as one row of a preview."""

    patient_id: str
    record: str  # such as "new patient" or "biopsy 2"
    field: str
    old: Any
    new: Any

    def format_cells(self) -> tuple[str, ...]:
        values = (self.patient_id, self.record, _FIELD_NAMES.get(self.field, self.field), self.old, self.new)
        return tuple(
            "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
            for value in values
        )


def parse_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Parse `values` by field name with the parsers that sheets use. None stays None."""
    parser_by_field = parsers.TEXT_PARSERS | {"age_years": parsers.parse_age_years}
    return {
        name: None if value is None else parser_by_field[name](str(value)) for name, value in values.items()
    }


def select_biopsy[Biopsy: Mapping[str, Any]](
    patient_id: str, biopsies: Iterable[Biopsy], label: str | None
) -> Biopsy:
    """Return the biopsy with `label` or, if `label` is None, the only one. Else raise InvalidInputError."""
    candidates = list(biopsies)
    matches = [
        biopsy for biopsy in candidates if label is None or biopsy["biopsy"].casefold() == label.casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    labels = ", ".join(biopsy["biopsy"] for biopsy in candidates)
    if label is None:
        raise InvalidInputError(
            f"Patient {patient_id} has the biopsies {labels}. Say which one is meant.",
            code="ambiguous_biopsy",
        )
    raise InvalidInputError(
        f"Patient {patient_id} has no biopsy {label}, only {labels}. Enrol it first.", code="unknown_biopsy"
    )


class Roster:
    def __init__(self, sql: Sql, *, confirmed_ids: bool = False) -> None:
        self.edits: list[Edit] = []
        self._patients: dict[str, DraftRow] = {
            row["patient_id"]: dict(row) for row in patients.fetch_patients(sql)
        }
        self._biopsies: dict[str, list[DraftRow]] = defaultdict(list)
        for row in patients.fetch_biopsies(sql):
            self._biopsies[row["patient_id"]].append(dict(row))
        self._ids = IdValidator(sql, confirmed=confirmed_ids)
        self._sites = {row["site"].casefold(): row["site"] for row in self._patients.values() if row["site"]}
        self._held_out_sites = sets.fetch_held_out_sites(sql)
        self._sites |= {site.casefold(): site for site in self._held_out_sites}
        self._confined_site = sql.site
        self._training_patient_ids = sets.fetch_training_patient_ids(sql)
        self._changed_rows: dict[int, DraftRow] = {}
        self._assigned_values: dict[tuple[int, str], Any] = {}

    def is_enrolled(self, patient_id: str) -> bool:
        return patient_id in self._patients

    def is_withdrawn(self, patient_id: str) -> bool:
        return self._patients.get(patient_id, {}).get("withdrawn_at") is not None

    def get_biopsy(self, patient_id: str, label: str | None) -> DraftRow:
        """Return an enrolled biopsy. A new one has no `biopsy_id` until the roster is saved."""
        if not self.is_enrolled(patient_id):
            self._ids.check_collisions(patient_id)
            raise InvalidInputError(
                f"Patient {patient_id} is not enrolled. Enrol them first, or correct the id.",
                code="unknown_patient",
            )
        return select_biopsy(patient_id, self._biopsies[patient_id], label)

    def resolve_exported_label(self, patient_id: str, label: str | None, biopsy_id: str) -> str | None:
        """Return the stored label of `biopsy_id` if a de-identified export replaced it, else `label`."""
        biopsies = self._biopsies.get(patient_id, [])
        if all(parsers.SERIAL_NUMBER.fullmatch(biopsy["biopsy"]) for biopsy in biopsies):
            return label
        return next(
            (biopsy["biopsy"] for biopsy in biopsies if str(biopsy.get("biopsy_id")) == biopsy_id), label
        )

    def upsert_biopsy(self, patient_id: str, label: str | None, values: Mapping[str, Any]) -> None:
        """Add the patient and the biopsy `label` if they are new, and set exactly the fields in `values`."""
        if not self.is_enrolled(patient_id):
            self._ids.reserve_id(patient_id)
            self._patients[patient_id] = {"patient_id": patient_id} | dict.fromkeys(PATIENT_FIELDS)
            self._record_edit(self._patients[patient_id], "patient_id", None)
            if self._confined_site:
                self._set_site(self._patients[patient_id], self._confined_site)
        biopsies = self._biopsies[patient_id]
        if not biopsies or (
            label and all(biopsy["biopsy"].casefold() != label.casefold() for biopsy in biopsies)
        ):
            biopsies.append({"patient_id": patient_id, "biopsy": label or FIRST_BIOPSY})
            biopsies[-1] |= dict.fromkeys(BIOPSY_FIELDS)
            self._record_edit(biopsies[-1], "biopsy", None)
        for name, value in values.items():
            if name == "site":
                self._set_site(self._patients[patient_id], value)
            elif name in PATIENT_FIELDS:
                self._set_field(self._patients[patient_id], name, value)
            elif name in BIOPSY_FIELDS:
                self._set_field(select_biopsy(patient_id, biopsies, label), name, value)

    def _set_site(self, patient: DraftRow, site: str | None) -> None:
        if self._confined_site and (site or "").casefold() != self._confined_site.casefold():
            raise InvalidInputError(
                f"Your account is confined to the site {self._confined_site}, so patient "
                f"{patient['patient_id']} cannot be given another.",
                code="other_site",
            )
        site = site and self._sites.setdefault(site.casefold(), site)
        if site != patient["site"]:
            if site in self._held_out_sites and patient["patient_id"] in self._training_patient_ids:
                raise ConflictError(
                    f"A model was trained on patient {patient['patient_id']}, who therefore cannot join "
                    f"the held-out site {site}.",
                    code="trained_patient",
                )
            if patient["site"] in self._held_out_sites and patient.get("held_out") is False:
                # Correcting a site must not move a test patient into the training set.
                patient["held_out_at"] = self._held_out_sites[patient["site"]]
                self._set_field(patient, "held_out", True)
        self._set_field(patient, "site", site)

    def _set_field(self, row: DraftRow, name: str, value: Any) -> None:
        first_value = self._assigned_values.setdefault((id(row), name), value)
        if first_value != value:
            hint = " If these are two biopsies, give each a label in a column “biopsy”." * ("biopsy" in row)
            raise InvalidInputError(
                f"Patient {row['patient_id']} is given {name} {first_value} and also {value}.{hint}",
                code="conflicting_values",
            )
        if row[name] != value:
            old, row[name] = row[name], value
            self._record_edit(row, name, old)

    def _record_edit(self, row: DraftRow, name: str, old: Any) -> None:
        record = f"biopsy {row['biopsy']}" if "biopsy" in row else "patient"
        is_new = "biopsy_id" not in row and "added_at" not in row
        self.edits.append(
            Edit(row["patient_id"], f"new {record}" if is_new else record, name, old, row[name])
        )
        self._changed_rows[id(row)] = row

    def save(self, sql: Sql) -> None:
        patient_rows = [row for row in self._changed_rows.values() if "biopsy" not in row]
        biopsies = [row for row in self._changed_rows.values() if "biopsy" in row]
        new_biopsies = [row for row in biopsies if "biopsy_id" not in row]
        for row, biopsy_id in zip(
            new_biopsies, patients.allocate_biopsy_ids(sql, len(new_biopsies)), strict=True
        ):
            row["biopsy_id"] = biopsy_id
        sql.insert_many("patients", [row for row in patient_rows if "added_at" not in row])
        patients.replace_rows(sql, "patients", [row for row in patient_rows if "added_at" in row])
        patients.replace_rows(sql, "biopsies", biopsies)


def build_audit_entries(edits: Iterable[Edit]) -> list[AuditEntry]:
    """Return one audit entry for each record that `edits` change."""
    by_record: dict[tuple[str, str], list[Edit]] = defaultdict(list)
    for edit in edits:
        by_record[edit.patient_id, edit.record].append(edit)
    entries = []
    for (patient_id, record), record_edits in by_record.items():
        subject = record.removeprefix("new ")
        old = None if subject != record else {edit.field: edit.old for edit in record_edits}
        action = f"{'edit' if old else 'add'} {subject.split()[0]}"
        entries.append(
            AuditEntry(
                action,
                patient_id,
                subject=subject,
                old=old,
                new={edit.field: edit.new for edit in record_edits},
            )
        )
    return entries
