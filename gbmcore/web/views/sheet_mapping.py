"""The mapping step of a sheet's import: what each column holds, and what its codes mean."""

from collections.abc import Sequence
from dataclasses import replace

import streamlit as st

from gbmcore.errors import GbmError
from gbmcore.limits import MAX_CATEGORIES
from gbmcore.study.handle import Study
from gbmcore.study.importing.sheets.mapping import (
    CATEGORY,
    DATE,
    DATE_ORDERS,
    DECIMAL_SEPARATORS,
    IGNORE,
    KEYWORDS,
    NUMBER,
    VARIABLE_KINDS,
    Code,
    ColumnMapping,
    validate_mapping,
)
from gbmcore.study.importing.sheets.mapping_step import SheetColumn, SheetLayout, save_mapping
from gbmcore.web.context import catch_and_show_errors, escape_markdown, queue_toast

TARGET_LABELS = {
    IGNORE: "Leave it out",
    NUMBER: "Clinical variable: a number",
    CATEGORY: "Clinical variable: a category",
    DATE: "Clinical variable: a date",
    "patient_id": "Patient id (a pseudonym)",
    "sex": "Sex",
    "site": "Site",
    "biopsy": "Biopsy label",
    "age_years": "Age at biopsy",
    "preparation": "Preparation",
    "diagnosis": "Diagnosis",
    "gbm_class": "Class (thin, normal or thick)",
    "hospital_number": "Hospital number",
    "notes": "Notes",
    "file": "Micrograph's file name",
    "glomerulus": "Glomerulus",
    "reader": "Reader",
    "thickness_nm": "Manual thickness",
    "mad_nm": "MAD of the manual thickness",
}
UNIT_CHOICES = {"age_years": ("years", "months"), "thickness_nm": ("nm", "µm"), "mad_nm": ("nm", "µm")}
LABELLED_TARGETS = (CATEGORY, "site", "diagnosis", "reader")  # their numeric codes can be given names
NO_VALUE, REAL_VALUE = "No value", "A real value"
EXAMPLE_COUNT = 4
MAX_PRESELECTED_COLUMNS = 8


def show_mapping_step(study: Study, tables: Sequence[SheetLayout], *, key: str, is_readable: bool) -> bool:
    """Show the mapping form of each table, and return whether one has changes that are not saved."""
    is_needed = not is_readable or any(
        _has_unknown_codes(column) for each in tables for column in each.columns
    )
    if not study.user.can_call(save_mapping):
        if is_needed:
            st.info("This sheet needs a mapping. Ask the coordinator of the whole study to save one for it.")
        return False
    has_changes = False
    with st.expander("Mapping: say what the columns and codes mean", expanded=is_needed):
        st.caption(
            "Any column of numbers, categories or dates can be kept as a clinical variable. The mapping is "
            "remembered for every sheet with exactly these headings."
        )
        for index, table in enumerate(tables):
            if len(tables) > 1:
                st.write(f"**Worksheet {escape_markdown(table.worksheet)}**")
            has_changes |= _show_table_form(study, table, f"mapping {key} {index}", is_readable=is_readable)
    return has_changes


def _has_unknown_codes(column: SheetColumn) -> bool:
    target = column.proposal.read_as
    if target not in KEYWORDS:
        return False
    codes = column.list_unknown_codes(target)
    return any(code.isdecimal() if not column.saved else column.saved.decode(code) == code for code in codes)


def _show_table_form(study: Study, table: SheetLayout, key: str, *, is_readable: bool) -> bool:
    by_heading = {column.heading: column for column in table.columns}
    saved = [column.saved for column in table.columns if column.saved]
    preselected = [column.heading for column in table.columns if column.saved or _has_unknown_codes(column)]
    if not is_readable and not saved:
        preselected = list(by_heading)[:MAX_PRESELECTED_COLUMNS]
    selected = st.multiselect("Columns to map", by_heading, preselected, key=key)
    answers = [
        _show_column(each, f"{key} {each.heading}") for each in table.columns if each.heading in selected
    ]
    columns = [answer for answer in answers if answer]
    is_complete = len(columns) == len(answers)
    has_changes = not is_complete or _differs(columns, saved)
    with st.container(horizontal=True, vertical_alignment="center"):
        is_disabled = not (is_complete and has_changes)
        is_clicked = st.button("Save the mapping", type="primary", disabled=is_disabled, key=f"save {key}")
        if not is_complete:
            st.caption("Say what each code means. Look it up in the data dictionary of the sheet's source.")
    if is_clicked:
        with catch_and_show_errors():
            save_mapping(study, table.layout, columns)
            queue_toast("The mapping is saved.")
            st.rerun()
    return has_changes


def _differs(columns: list[ColumnMapping], saved: list[ColumnMapping]) -> bool:
    def normalize(side: list[ColumnMapping]) -> list[object]:
        return [(replace(each, heading="", codes=()), each.meanings) for each in validate_mapping(side)]

    try:
        return normalize(columns) != normalize(saved)
    except GbmError:  # saving reports it
        return True


def _show_column(column: SheetColumn, key: str) -> ColumnMapping | None:
    """Show the choices for `column`, and return its mapping, or None while a code has no meaning."""
    proposal, targets = column.proposal, list(TARGET_LABELS)
    left, right = st.container(border=True).columns([1, 3])
    examples = ", ".join(value[:30] for value in column.values[:EXAMPLE_COUNT])
    left.write(f"**{escape_markdown(column.heading)}**")
    left.caption(escape_markdown(examples + ", …" * (len(column.values) > EXAMPLE_COUNT) or "No values"))
    with right.container(horizontal=True):
        target = st.selectbox(
            "It holds",
            targets,
            targets.index(proposal.read_as),
            TARGET_LABELS.__getitem__,
            key=key,
            width=250,
        )
        key = f"{key} {target}"
        if target != proposal.read_as:
            proposal = ColumnMapping(column.heading, target)
        mapping = _show_options(replace(proposal, heading=column.heading), key)
        meanings = _show_codes(column, proposal, key)
    if None in meanings.values():
        return None
    # Codes that this sheet happens not to use keep their saved meanings.
    codes = {code.cell: code.meaning for code in proposal.codes} | meanings
    return replace(
        mapping, codes=tuple(Code(cell, meaning) for cell, meaning in codes.items() if meaning is not None)
    )


def _show_options(proposal: ColumnMapping, key: str) -> ColumnMapping:
    def choose(label: str, labels: dict[str, str], value: str | None) -> str | None:
        options = list(dict.fromkeys(["", value or "", *labels]))
        selected = st.selectbox(
            label,
            options,
            options.index(value or ""),
            lambda option: labels.get(option, option) if option else "As the sheet shows",
            key=f"{key} {label}",
            width=190,
        )
        return selected or None

    target, mapping = proposal.read_as, proposal
    if target in VARIABLE_KINDS:
        name = st.text_input("Name", proposal.variable.name, key=f"{key} name", width=190)
        mapping = replace(mapping, name=name)
    if target == NUMBER:
        unit = st.text_input("Unit", proposal.unit or "", key=f"{key} unit", width=150)
        return replace(
            mapping, unit=unit, decimal=choose("Numbers have", DECIMAL_SEPARATORS, proposal.decimal)
        )
    if target == DATE:
        return replace(mapping, date_order=choose("Order", DATE_ORDERS, proposal.date_order))
    if target in UNIT_CHOICES:
        return replace(
            mapping, unit=choose("Unit", {unit: unit for unit in UNIT_CHOICES[target]}, proposal.unit)
        )
    return mapping


def _show_codes(column: SheetColumn, proposal: ColumnMapping, key: str) -> dict[str, str | None]:
    """Ask what the column's codes mean. An answer is "" for a missing value, and None until it is given."""

    def choose(code: str, meanings: dict[str, str]) -> str | None:
        saved_meaning = proposal.find_meaning(code)
        index = next((i for i, meaning in enumerate(meanings.values()) if meaning == saved_meaning), None)
        if saved_meaning and index is None:
            meanings, index = {saved_meaning: saved_meaning} | meanings, 0
        label = st.selectbox(
            f"{escape_markdown(code[:30])} means", meanings, index, key=f"{key} code {code}", width=150
        )
        return meanings[label] if label else None

    target = proposal.read_as
    if target in KEYWORDS:
        choices = {keyword: keyword for keyword in KEYWORDS[target]} | {NO_VALUE: ""}
        return {code: choose(code, choices) for code in column.list_unknown_codes(target)}
    if target == NUMBER:
        return {
            code: choose(code, {NO_VALUE: ""} | ({REAL_VALUE: code} if code[-1].isdecimal() else {}))
            for code in column.unclear_numbers
        }
    meanings: dict[str, str | None] = {}
    if target in LABELLED_TARGETS and len(column.values) <= MAX_CATEGORIES:
        for code in sorted(value for value in column.values if value.lstrip("-").isdecimal()):
            saved_meaning = proposal.find_meaning(code)
            options = [code, NO_VALUE, *filter(None, {saved_meaning} - {code})]
            label = st.selectbox(
                f"{escape_markdown(code)} means",
                options,
                options.index(code if saved_meaning is None else saved_meaning or NO_VALUE),
                accept_new_options=True,
                help="Type a name for this code, or keep the number.",
                key=f"{key} code {code}",
                width=150,
            )
            if label != code or saved_meaning is not None:
                meanings[code] = "" if label == NO_VALUE else label
    return meanings
