"""Changes to clinical values, validated against the study's variables before they are saved."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from gbmcore.errors import InvalidInputError
from gbmcore.limits import MAX_CATEGORIES, MAX_CLINICAL_VARIABLES
from gbmcore.store import clinical
from gbmcore.store.audit import AuditEntry
from gbmcore.store.clinical import ClinicalValue, Variable
from gbmcore.store.sql import Sql
from gbmcore.study.cohort.roster import Edit
from gbmcore.study.importing.sheets.clinical_cells import normalize_unit

type Biopsy = Mapping[str, Any]  # a new one gets its `biopsy_id` when the roster is saved


class ClinicalPlan:
    def __init__(self, sql: Sql) -> None:
        self.edits: list[Edit] = []
        self._variables = {variable.name.casefold(): variable for variable in clinical.fetch_variables(sql)}
        self._new_variables: list[Variable] = []
        self._stored = clinical.fetch_values(sql)
        self._labels: dict[str, dict[str, str]] = defaultdict(dict)  # each variable's spelling of a category
        for (_, name), value in self._stored.items():
            if value.category:
                self._labels[name][value.category.casefold()] = value.category
        self._assigned: dict[tuple[int, str], ClinicalValue | None] = {}
        self._changes: list[tuple[Biopsy, str, ClinicalValue | None]] = []

    def set_value(self, biopsy: Biopsy, variable: Variable, value: ClinicalValue | None) -> None:
        variable = self._resolve_variable(variable)
        if value and value.category:
            value = ClinicalValue(category=self._resolve_label(variable, value.category))
        key = id(biopsy), variable.name
        if key in self._assigned:
            if self._assigned[key] != value:
                raise InvalidInputError(
                    f"Patient {biopsy['patient_id']} is given {variable.name} {self._assigned[key]} and also "
                    f"{value}. A variable has one value a biopsy: keep one visit in the sheet.",
                    code="conflicting_values",
                )
            return
        self._assigned[key] = value
        old = self._stored.get((biopsy.get("biopsy_id", 0), variable.name))
        if old != value:
            self._changes.append((biopsy, variable.name, value))
            record = f"biopsy {biopsy['biopsy']}"
            self.edits.append(
                Edit(biopsy["patient_id"], record, str(variable), old and str(old), value and str(value))
            )

    def save(self, sql: Sql) -> list[AuditEntry]:
        """Write the changes, and return one audit entry for each biopsy."""
        for variable in self._new_variables:
            clinical.insert_variable(sql, variable)
        if self._changes:
            clinical.replace_values(sql, {(row["biopsy_id"], name): new for row, name, new in self._changes})
        edits_by_biopsy = defaultdict(list)
        for edit in self.edits:
            edits_by_biopsy[edit.patient_id, edit.record].append(edit)
        return [
            AuditEntry(
                "set clinical values",
                patient_id,
                subject=record,
                old={edit.field: edit.old for edit in edits if edit.old} or None,
                new={edit.field: edit.new for edit in edits},
            )
            for (patient_id, record), edits in edits_by_biopsy.items()
        ]

    def _resolve_variable(self, variable: Variable) -> Variable:
        known = self._variables.get(variable.name.casefold())
        if known is None:
            if len(self._variables) >= MAX_CLINICAL_VARIABLES:
                raise InvalidInputError(
                    f"A study keeps at most {MAX_CLINICAL_VARIABLES} clinical variables.",
                    code="too_many_variables",
                )
            self._variables[variable.name.casefold()] = variable
            self._new_variables.append(variable)
            return variable
        if known != variable and (
            known.kind != variable.kind or normalize_unit(known.unit) != normalize_unit(variable.unit)
        ):
            raise InvalidInputError(
                f"The study keeps {known} as a {known.kind}, but the sheet gives {variable} as a "
                f"{variable.kind}. Convert the column, or give it another name in the mapping.",
                code="conflicting_variable",
            )
        return known

    def _resolve_label(self, variable: Variable, label: str) -> str:
        labels = self._labels[variable.name]
        if label.casefold() not in labels and len(labels) >= MAX_CATEGORIES:
            raise InvalidInputError(
                f"{variable.name} already has {MAX_CATEGORIES} categories, and “{label}” is none of them.",
                code="too_many_categories",
            )
        return labels.setdefault(label.casefold(), label)
