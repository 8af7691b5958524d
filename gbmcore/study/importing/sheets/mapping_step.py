"""The mapping step: describing a sheet's columns with a proposal for each, and saving the user's answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gbmcore.errors import InvalidInputError
from gbmcore.limits import MAX_CATEGORIES
from gbmcore.store import clinical, sheets
from gbmcore.store.clinical import Variable
from gbmcore.store.sql import Sql
from gbmcore.stored_keys import convert_to_stored, parse_stored
from gbmcore.study import parsers
from gbmcore.study.handle import Study
from gbmcore.study.importing.sheets.clinical_cells import ColumnParser, find_unclear_numbers
from gbmcore.study.importing.sheets.headers import Table, find_tables
from gbmcore.study.importing.sheets.mapping import (
    CATEGORY,
    DATE,
    FIELDS,
    IGNORE,
    MAX_NAME_CHARACTERS,
    NUMBER,
    ColumnMapping,
    Mappings,
    compute_layout,
    normalize_code,
    normalize_heading,
    validate_mapping,
)
from gbmcore.study.roles import Role, require_roles

SAMPLE_ROW_COUNT = 500  # a proposal needs no more; the import checks every row
_UNIT_IN_HEADING = re.compile(r"(.+?)\s*[(\[](.+)[)\]]")
_AMBIGUITY_CODES = ("ambiguous_date", "ambiguous_number", "possible_missing_code")


@dataclass(frozen=True)
class SheetColumn:
    heading: str
    values: tuple[str, ...]  # the first distinct ones; one more than MAX_CATEGORIES if there are more
    unclear_numbers: tuple[str, ...]  # values that may be codes for a missing number
    field: str | None  # what its heading or the saved mapping makes it
    saved: ColumnMapping | None
    proposal: ColumnMapping  # never applied until the user saves it

    def list_unknown_codes(self, field: str) -> list[str]:
        """Return the values that are not understood as the keyword `field`, such as the 1 of a sex."""
        return [value for value in self.values if not _is_keyword(field, value)]


@dataclass(frozen=True)
class SheetLayout:
    layout: str
    worksheet: str  # empty for a text file
    columns: list[SheetColumn]


@require_roles(Role.COORDINATOR)
def load_mappings(study: Study) -> Mappings:
    with study.read_transaction() as sql:
        return _read_mappings(sql)


@require_roles(Role.COORDINATOR)
def describe_sheet(study: Study, file_name: str, data: bytes) -> list[SheetLayout]:
    """Return the columns of each table in the file, each with its saved and its proposed mapping."""
    with study.read_transaction() as sql:
        mappings, variables = _read_mappings(sql), clinical.fetch_variables(sql)
    precedents = {
        normalize_heading(each.name): ColumnMapping(each.name, each.kind, each.name, each.unit)
        for each in variables
    }
    # Another layout is another source, whose codes and conventions may differ, so they are not proposed.
    precedents |= {
        normalize_heading(each.heading): ColumnMapping(each.heading, each.read_as, each.name, each.unit)
        for columns in mappings.values()
        for each in columns
    }
    tables = find_tables(file_name, data, mappings)
    return [_describe_table(table, precedents) for table in tables if table.grid.rows]


@require_roles(Role.COORDINATOR)
def save_mapping(study: Study, layout: str, columns: Sequence[ColumnMapping]) -> None:
    """Remember `columns` for every sheet of `layout`. With no columns, forget its mapping."""
    with study.transaction() as sql:
        old, new = tuple(_read_mappings(sql).get(layout, ())), tuple(validate_mapping(columns))
        if old != new:
            sheets.replace_mapping(sql, layout, convert_to_stored(new))
            old_value, new_value = (
                {each.heading: each.format_summary() for each in side} or None for side in (old, new)
            )
            study.audit("save sheet mapping", old=old_value, new=new_value)


def replace_variable_in_mappings(sql: Sql, name: str, new: Variable | None) -> None:
    """Replace the variable `name` in the saved mappings or, if `new` is None, ignore its columns."""
    for layout, columns in _read_mappings(sql).items():
        updated = list(columns)
        for index, column in enumerate(columns):
            if column.name and column.name.casefold() == name.casefold():
                updated[index] = (
                    replace(column, name=new.name, unit=new.unit)
                    if new
                    else ColumnMapping(column.heading, IGNORE)
                )
        if updated != columns:
            sheets.replace_mapping(sql, layout, convert_to_stored(tuple(updated)))


def _read_mappings(sql: Sql) -> dict[str, list[ColumnMapping]]:
    return {
        layout: [parse_stored(ColumnMapping, column) for column in columns]
        for layout, columns in sheets.fetch_mappings(sql).items()
    }


def _describe_table(table: Table, precedents: dict[str, ColumnMapping]) -> SheetLayout:
    headings, rows = table.grid.rows[table.header_index], table.grid.rows[table.header_index + 1 :]
    columns: dict[str, SheetColumn] = {}
    for index, heading in enumerate(map(str.strip, headings)):
        if not (key := normalize_heading(heading)) or key in columns:
            continue
        cells = [row[index] for row in rows if index < len(row) and row[index].strip()]
        distinct = list({normalize_code(cell): cell.strip() for cell in dict.fromkeys(cells)}.values())
        recognised, saved = table.header.columns.get(index), table.header.mapped_columns.get(index)
        field = recognised.field if recognised and recognised.field in FIELDS else None
        if saved or field:
            proposal = saved or ColumnMapping(heading, field or IGNORE)
        elif key in precedents:
            proposal = replace(precedents[key], heading=heading)
        else:
            proposal = _propose_variable(heading, cells[:SAMPLE_ROW_COUNT])
        values, unclear = distinct[: MAX_CATEGORIES + 1], find_unclear_numbers(distinct)
        columns[key] = SheetColumn(heading, tuple(values), tuple(unclear), field, saved, proposal)
    return SheetLayout(compute_layout(headings), table.grid.name, list(columns.values()))


def _propose_variable(heading: str, cells: list[str]) -> ColumnMapping:
    """Return the first kind of variable that all `cells` can be. Zeros and ones are a category."""
    named = _UNIT_IN_HEADING.fullmatch(heading[: parsers.MAX_LABEL_CHARACTERS])
    is_binary = set(map(normalize_code, cells)) <= {"0", "1"}
    for kind in (CATEGORY,) if is_binary else (DATE, NUMBER, CATEGORY):
        name, unit = named.groups() if named and kind == NUMBER else (heading, None)
        column = ColumnMapping(heading, kind, name[:MAX_NAME_CHARACTERS], unit)
        if cells and _can_parse(column, cells):
            return column
    return ColumnMapping(heading, IGNORE)


def _can_parse(column: ColumnMapping, cells: list[str]) -> bool:
    try:
        parser = ColumnParser(column, cells)
    except InvalidInputError:
        return False
    for cell in cells:
        try:
            parser.parse_cell(cell)
        except InvalidInputError as error:
            if error.code not in _AMBIGUITY_CODES:
                return False
    return True


def _is_keyword(field: str, value: str) -> bool:
    try:
        parsers.TEXT_PARSERS[field](value)
    except InvalidInputError:
        return False
    return True
