"""Listing and correcting clinical variables and their values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gbmcore.errors import ConflictError
from gbmcore.store import clinical, patients
from gbmcore.store.clinical import Variable
from gbmcore.store.sql import Sql
from gbmcore.study import parsers
from gbmcore.study.handle import Study
from gbmcore.study.importing.sheets.clinical_cells import ColumnParser
from gbmcore.study.importing.sheets.clinical_plan import ClinicalPlan
from gbmcore.study.importing.sheets.mapping import NUMBER, Code, ColumnMapping, parse_variable_name
from gbmcore.study.importing.sheets.mapping_step import replace_variable_in_mappings
from gbmcore.study.importing.sheets.number_formats import NumericCell
from gbmcore.study.roles import Role, require_roles


@dataclass(frozen=True)
class BiopsyValues:
    patient_id: str
    biopsy: str
    biopsy_id: int
    texts: dict[str, str]  # by variable name; empty where there is no value


@require_roles(Role.COORDINATOR)
def list_variables(study: Study) -> list[Variable]:
    with study.read_transaction() as sql:
        return clinical.fetch_variables(sql)


@require_roles(Role.COORDINATOR)
def list_values(study: Study) -> list[BiopsyValues]:
    with study.read_transaction() as sql:
        variables, values = clinical.fetch_variables(sql), clinical.fetch_values(sql)
        biopsies = patients.fetch_biopsies(sql)
    return [
        BiopsyValues(
            row["patient_id"],
            row["biopsy"],
            row["biopsy_id"],
            {each.name: str(values.get((row["biopsy_id"], each.name), "")) for each in variables},
        )
        for row in biopsies
    ]


@require_roles(Role.COORDINATOR)
def correct_values(study: Study, shown: BiopsyValues, texts: Mapping[str, str]) -> None:
    """Store those of `texts` that differ from `shown`. An empty text clears the value.

    Raise ConflictError if one of those values has changed since it was `shown`.
    """
    with study.transaction() as sql:
        biopsy = next(
            (row for row in patients.fetch_biopsies(sql) if row["biopsy_id"] == shown.biopsy_id), None
        )
        if biopsy is None:
            raise ConflictError("This biopsy has been removed from the study.", code="unknown_biopsy")
        plan, current = ClinicalPlan(sql), clinical.fetch_values(sql)
        for name, text in texts.items():
            if text == shown.texts[name]:
                continue
            variable = _find_variable(sql, name)
            current_text = str(current.get((shown.biopsy_id, name), ""))
            if current_text not in (shown.texts[name], text):
                raise ConflictError(
                    f"Somebody has just changed {name} to “{current_text}”. Reload the page to see it.",
                    code="stale_value",
                )
            # A typed 999 or "-" is meant as it is, and a typed point is a decimal point.
            is_literal = re.fullmatch(r"-?\d+|-", text.strip())
            codes = (Code(text, text.strip()),) if is_literal else ()
            column = ColumnMapping("", variable.kind, name, variable.unit, codes)
            parser = ColumnParser(column, [])
            plan.set_value(biopsy, variable, parser.parse_cell(NumericCell(text)))
        study.audit_all(plan.save(sql))


@require_roles(Role.COORDINATOR)
def edit_variable(study: Study, name: str, *, new_name: str, unit: str = "") -> None:
    """Rename the variable `name` and relabel its unit. No value is converted."""
    with study.transaction() as sql:
        old = _find_variable(sql, name)
        new_unit = parsers.parse_label(unit) if old.kind == NUMBER else None
        new = Variable(parse_variable_name(new_name), old.kind, new_unit)
        if any(each != old and each.name.casefold() == new.name.casefold() for each in list_variables(study)):
            raise ConflictError(f"There is already a variable {new.name}.", code="duplicate_variable")
        if new != old:
            clinical.update_variable(sql, name, new)
            replace_variable_in_mappings(sql, name, new)
            study.audit("edit clinical variable", old=str(old), new=str(new))


@require_roles(Role.COORDINATOR)
def remove_variable(study: Study, name: str) -> None:
    """Delete the variable `name` and its values, which the audit trail keeps."""
    with study.transaction() as sql:
        variable, plan = _find_variable(sql, name), ClinicalPlan(sql)
        biopsies = patients.fetch_biopsies(sql)
        for biopsy in biopsies:
            plan.set_value(biopsy, variable, None)
        study.audit_all(plan.save(sql))
        clinical.delete_variable(sql, name)
        replace_variable_in_mappings(sql, name, None)
        study.audit("remove clinical variable", old=str(variable))


def _find_variable(sql: Sql, name: str) -> Variable:
    for variable in clinical.fetch_variables(sql):
        if variable.name == name:
            return variable
    raise ConflictError(f"The variable {name} has been renamed or removed.", code="unknown_variable")
