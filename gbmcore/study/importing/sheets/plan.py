"""The changes that a sheet makes to a study. The preview and the import share this plan."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from gbmcore.errors import GbmError, InvalidInputError
from gbmcore.store import micrographs, sheets
from gbmcore.store.audit import AuditEntry, format_image_subject
from gbmcore.store.micrographs import ImageNameRow
from gbmcore.store.sheets import ListedImageRow, ReadingRow
from gbmcore.store.sql import Sql
from gbmcore.study.cohort.roster import DraftRow, Edit, Roster, build_audit_entries
from gbmcore.study.importing.matching import build_file_index, normalize_path_parts
from gbmcore.study.importing.sheets.clinical_plan import ClinicalPlan
from gbmcore.study.importing.sheets.columns import CLINICAL_KEY, Content
from gbmcore.study.importing.sheets.parsing import EXPORTED_KEY, Problem, Sheet
from gbmcore.study.importing.sheets.records import format_reading
from gbmcore.study.parsers import normalize_word

UNNAMED_READER = "(sheet)"
_CODED_SITE = re.compile(r"Site \d+")  # a de-identified export's placeholder

Values = dict[str, Any]


class Plan:
    def __init__(self, sql: Sql, sheet: Sheet) -> None:
        self.problems = list(sheet.problems)
        self.remarks = list(sheet.remarks)
        self._roster = Roster(sql)
        self._clinical = ClinicalPlan(sql)
        self._images = build_file_index(micrographs.fetch_all_images(sql))
        self._list_edits: list[Edit] = []
        self._old_list: dict[tuple[str, ...], list[ListedImageRow]] = defaultdict(list)
        for row in sheets.fetch_listed_images(sql):
            self._old_list[normalize_path_parts(row["file_name"])].append(row)
        self._new_list: dict[tuple[str, ...], dict[str, tuple[str, DraftRow, str | None]]] = defaultdict(dict)
        self._glomeruli: dict[int, str] = {}
        self._old_readings: dict[tuple[Any, ...], list[ReadingRow]] = defaultdict(list)
        self._readers: dict[str, str] = {}
        for reading in sheets.fetch_readings(sql):
            self._old_readings[reading["biopsy_id"], reading["image_id"], reading["reader"]].append(reading)
            self._readers[normalize_word(reading["reader"])] = reading["reader"]
        self._new_readings: dict[tuple[Any, ...], tuple[DraftRow, list[Values]]] = {}

        steps = {
            Content.PATIENTS: self._plan_enrolment,
            Content.IMAGES: self._plan_list_entry,
            Content.MEASUREMENTS: self._plan_reading,
        }
        for content, step in steps.items():
            for sheet_row in sheet.rows:
                try:
                    if content in sheet_row.contents and (remark := step(sheet_row.values)):
                        self.remarks.append(f"{sheet_row.location}: {remark}")
                except GbmError as error:
                    self.problems.append(Problem(sheet_row.location, "", str(error)))
        self._reading_edits = self._compute_reading_edits()
        self.remarks.extend(
            f"Patient {patient_id} has withdrawn. The sheet changes their record, but no result uses it."
            for patient_id in dict.fromkeys(edit.patient_id for edit in self.edits)
            if self._roster.is_withdrawn(patient_id)
        )

    @property
    def edits(self) -> list[Edit]:
        return [*self._roster.edits, *self._clinical.edits, *self._list_edits, *self._reading_edits.values()]

    def _require_patient_id(self, values: Values) -> str:
        if "patient_id" not in values:
            raise InvalidInputError(
                "It names no patient. Fill in patient_id, or delete the row.", code="missing_patient_id"
            )
        return values["patient_id"]

    def _plan_enrolment(self, values: Values) -> None:
        patient_id, label = self._require_patient_id(values), values.get("biopsy")
        if EXPORTED_KEY in values:
            label = self._roster.resolve_exported_label(patient_id, label, values[EXPORTED_KEY])
            if self._roster.is_enrolled(patient_id) and _CODED_SITE.fullmatch(values.get("site", "")):
                values = {name: value for name, value in values.items() if name != "site"}
        self._roster.upsert_biopsy(patient_id, label, values)
        for variable, value in values.get(CLINICAL_KEY, {}).items():
            self._clinical.set_value(self._roster.get_biopsy(patient_id, label), variable, value)

    def _plan_list_entry(self, values: Values) -> str | None:
        file, patient_id = values.get("file"), self._require_patient_id(values)
        if file is None or not (key := normalize_path_parts(file)):
            return "It names no file, so it adds nothing to the image list."
        biopsy = self._roster.get_biopsy(patient_id, values.get("biopsy"))
        glomerulus = values.get("glomerulus")
        if first_entry := self._new_list[key].get(patient_id):
            if first_entry[1] is not biopsy or glomerulus not in (None, first_entry[2]):
                raise InvalidInputError(
                    f"{file} is listed twice, differently. If these are two files, add their folders.",
                    code="duplicate_list_entry",
                )
            return None
        old = next((row for row in self._old_list.get(key, ()) if row["patient_id"] == patient_id), None)
        biopsy_images = [
            image
            for image in self._images.find(file, patient_id)
            if image["biopsy_id"] == biopsy.get("biopsy_id")
        ]
        if glomerulus is None and old and old["biopsy"] == biopsy["biopsy"]:
            glomerulus = old["glomerulus"]
        self._new_list[key][patient_id] = file, biopsy, glomerulus
        previous = old or next(iter(self._old_list.get(key, ())), None)
        old_target = (
            _format_target(
                previous["patient_id"], previous["biopsy"], previous["glomerulus"], owner_id=patient_id
            )
            if previous
            else None
        )
        new_target = _format_target(patient_id, biopsy["biopsy"], glomerulus, owner_id=patient_id)
        if old_target != new_target:
            self._list_edits.append(Edit(patient_id, "image list", file, old_target, new_target))
        if len(biopsy_images) == 1 and values.get("glomerulus") not in (None, biopsy_images[0]["glomerulus"]):
            image_id = biopsy_images[0]["image_id"]
            self._glomeruli[image_id] = values["glomerulus"]
            self._list_edits.append(
                Edit(
                    patient_id,
                    format_image_subject(image_id),
                    "glomerulus",
                    biopsy_images[0]["glomerulus"],
                    glomerulus,
                )
            )
        if not biopsy_images and (same_name_images := self._images.find(file)):
            other = same_name_images[0]
            return (
                f"Image {other['image_id']} of patient {other['patient_id']} is also called {file}, and "
                "stays where it is. If it is this file, move it under Patients and images."
            )
        return None

    def _plan_reading(self, values: Values) -> str | None:
        if "thickness_nm" not in values:
            return "It gives no thickness, so it adds no measurement."
        image_id = None
        if "file" in values:
            image = self._find_image(values)
            image_id, biopsy = (
                image["image_id"],
                self._roster.get_biopsy(image["patient_id"], image["biopsy"]),
            )
        else:
            biopsy = self._roster.get_biopsy(values["patient_id"], values.get("biopsy"))
        reader = values.get("reader", UNNAMED_READER)
        reader = self._readers.setdefault(normalize_word(reader), reader)
        _, reading = self._new_readings.setdefault((id(biopsy), image_id, reader), (biopsy, []))
        reading.append({"thickness_nm": values["thickness_nm"], "mad_nm": values.get("mad_nm")})
        return None

    def _find_image(self, values: Values) -> ImageNameRow:
        file = values["file"]
        matches = self._images.find(file, values.get("patient_id"))
        if "biopsy" in values:
            matches = [
                image for image in matches if image["biopsy"].casefold() == values["biopsy"].casefold()
            ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InvalidInputError(
                f"Several images are called {file}. Add the patient, the biopsy or the folder.",
                code="ambiguous_image",
            )
        if same_name_images := self._images.find(file):
            other = same_name_images[0]
            raise InvalidInputError(
                f"{file} belongs to patient {other['patient_id']}, biopsy {other['biopsy']}.",
                code="image_of_other_biopsy",
            )
        raise InvalidInputError(
            f"No image is called {file}. Add the micrographs before their measurements.", code="unknown_image"
        )

    def _compute_reading_edits(self) -> dict[tuple[Any, ...], Edit]:
        edits = {}
        for key, (biopsy, reading) in self._new_readings.items():
            _, image_id, reader = key
            old = self._old_readings.get((biopsy.get("biopsy_id"), image_id, reader), [])
            spreads = {row["thickness_nm"]: row["mad_nm"] for row in old}
            for row in reading:  # a blank never overwrites
                if row["mad_nm"] is None:
                    row["mad_nm"] = spreads.get(row["thickness_nm"])
            if format_reading(old) != format_reading(reading):
                record = format_image_subject(image_id) if image_id else f"biopsy {biopsy['biopsy']}"
                field = f"manual thickness by {reader}"
                edits[key] = Edit(
                    biopsy["patient_id"], record, field, format_reading(old), format_reading(reading)
                )
        return edits

    def save(self, sql: Sql) -> list[AuditEntry]:
        """Write the planned changes, and return their audit entries."""
        self._roster.save(sql)
        clinical_entries = self._clinical.save(sql)
        if self._list_edits:
            entries: list[tuple[str, Mapping[str, Any], str | None]] = [
                (row["file_name"], row, row["glomerulus"])
                for key, rows in self._old_list.items()
                if key not in self._new_list
                for row in rows
            ]
            entries += [entry for by_patient in self._new_list.values() for entry in by_patient.values()]
            sheets.replace_listed_images(
                sql,
                [
                    {"file_name": file, "biopsy_id": biopsy["biopsy_id"], "glomerulus": glomerulus}
                    for file, biopsy, glomerulus in entries
                ],
            )
            sheets.set_glomeruli(sql, self._glomeruli)
        sheets.replace_readings(
            sql,
            [
                {"biopsy_id": biopsy["biopsy_id"], "image_id": key[1], "reader": key[2]} | row
                for key, (biopsy, reading) in self._new_readings.items()
                if key in self._reading_edits
                for row in reading
            ],
        )
        edits_by_action = {"list image": self._list_edits, "import measurement": self._reading_edits.values()}
        return [*build_audit_entries(self._roster.edits), *clinical_entries] + [
            AuditEntry(
                action,
                edit.patient_id,
                subject=edit.record,
                old=edit.old and {edit.field: edit.old},
                new={edit.field: edit.new},
            )
            for action, edits in edits_by_action.items()
            for edit in edits
        ]


def _format_target(patient_id: str, biopsy: str, glomerulus: str | None, *, owner_id: str) -> str:
    """Describe the target of an image-list entry. `patient_id` is omitted if it equals `owner_id`."""
    parts = [
        patient_id != owner_id and f"patient {patient_id}",
        f"biopsy {biopsy}",
        glomerulus and f"glomerulus {glomerulus}",
    ]
    return ", ".join(part for part in parts if part)
