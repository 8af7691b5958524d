"""Parsing a sheet into typed rows and a list of problems by row, without a study."""

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from gbmcore.errors import InvalidFileError, InvalidInputError
from gbmcore.spreadsheets import FORMULA_STARTS
from gbmcore.store.clinical import ClinicalValue, Variable
from gbmcore.study import parsers
from gbmcore.study.importing.sheets import redcap
from gbmcore.study.importing.sheets.cells import Grid
from gbmcore.study.importing.sheets.clinical_cells import ColumnParser
from gbmcore.study.importing.sheets.columns import (
    AMBIGUOUS_ID_HEADINGS,
    CLINICAL_KEY,
    IDENTIFIERS,
    TEMPLATES,
    UNITS,
    Column,
    Content,
    find_column,
)
from gbmcore.study.importing.sheets.headers import Header, find_tables, select_tables
from gbmcore.study.importing.sheets.mapping import KEYWORDS, Mappings
from gbmcore.study.importing.sheets.number_formats import GroupedNumber
from gbmcore.study.importing.sheets.workbooks import UNCALCULATED, UnreadableCell

EXPORTED_KEY = "exported_biopsy_id"

_QUANTITIES = {
    "age_years": parsers.parse_age_years,
    "thickness_nm": parsers.parse_thickness_nm,
    "mad_nm": parsers.parse_spread_nm,
}
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|median|count)( ?[:(=].*)?")
_ROUNDED_ID = re.compile(r"\d[.,]\d+e\+\d\d", re.IGNORECASE)
_ERROR_VALUE = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!)")  # as saved in a CSV file
_MISSING_VALUE = re.compile(r"n/?a|nan|null|<na>|[-–—]", re.IGNORECASE)  # as R, pandas and SQL write a blank
# Not the reader or the site, for which NA may be initials.
_OPTIONAL_LABELS = ("biopsy", "glomerulus", "file", "hospital_number", "diagnosis")
_EXPONENT_NOTATION = re.compile(r"\d(\.\d+)?e\+0[01]", re.IGNORECASE)
_CODED_DIAGNOSIS = re.compile(r"Diagnosis \d+")  # a de-identified export's placeholder
_REQUIRED_FIELDS = {
    Content.PATIENTS: ("patient_id",),
    Content.IMAGES: ("file", "patient_id"),
    Content.MEASUREMENTS: ("thickness_nm",),
}


@dataclass(frozen=True)
class Problem:
    location: str  # such as "Row 7"
    column: str
    message: str

    def __str__(self) -> str:
        return f"{self.location}{', ' if self.column else ''}{self.column}: {self.message}"


@dataclass(frozen=True)
class SheetRow:
    location: str
    contents: frozenset[Content]
    values: dict[str, Any]  # by field; a blank cell has no entry


@dataclass(frozen=True)
class Sheet:
    rows: list[SheetRow] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # columns and worksheets that are ignored
    file_name: str | None = None
    remarks: list[str] = field(default_factory=list)  # how a saved mapping decodes the columns

    @property
    def contents(self) -> list[Content]:
        row_contents = {row.contents for row in self.rows}
        return [content for content in Content if any(content in contents for contents in row_contents)]

    def part(self, *contents: Content) -> Sheet:
        """Return the sheet restricted to `contents`."""
        rows = [replace(row, contents=row.contents.intersection(contents)) for row in self.rows]
        return replace(self, rows=[row for row in rows if row.contents])


def read_sheet(
    file_name: str, data: bytes, *, only: Content | None = None, mappings: Mappings | None = None
) -> Sheet:
    """Parse every table of a CSV file or workbook, or raise InvalidFileError.

    The content of each table is inferred from its headings, unless `only` gives it. A table whose layout is
    in `mappings` is read with that mapping.
    """
    all_tables = find_tables(file_name, data, mappings or {})
    tables = select_tables(all_tables, only)
    sheet = Sheet(file_name=PurePath(file_name).name)
    sheet.unread.extend(f"worksheet “{table.grid.name}”" for table in all_tables if table not in tables)
    for table in tables:
        prefix = f"“{table.grid.name}” row" if len(tables) > 1 else "Row"
        _TableReader(sheet, table.grid, table.header_index, table.header, only, prefix=prefix).read_rows()
    if not sheet.rows and not sheet.problems:
        raise InvalidFileError("The sheet has a header but no rows to import.", code="empty_sheet")
    return sheet


class _TableReader:
    """Reads one header and the rows below it into a sheet."""

    def __init__(
        self,
        sheet: Sheet,
        grid: Grid,
        header_index: int,
        header: Header,
        only: Content | None,
        *,
        prefix: str,
    ) -> None:
        self.sheet, self.grid, self.header_index, self.prefix = sheet, grid, header_index, prefix
        self.header = [cell.strip() for cell in grid.rows[header_index]]
        self.contents = frozenset([only]) if only else header.contents
        self.header_width = max(index for index, cell in enumerate(self.header) if cell) + 1
        header.require_distinct_mapped_headings()
        self.redcap_layout, self.mapped_columns = header.redcap_layout, header.mapped_columns
        self.variable_indices = header.variable_indices if Content.PATIENTS in self.contents else []
        self.variable_parsers: dict[int, ColumnParser] = {}
        self.columns = self._select_columns(dict(header.columns))
        self.units = {column.field: column.unit for column in self.columns.values()}
        sheet.remarks.extend(
            f"The saved mapping reads column “{self.header[index]}” as {column.format_summary()}."
            for index, column in self.mapped_columns.items()
            if column.codes or column.unit or column.date_order or column.decimal
        )

    def _select_columns(self, recognised_columns: dict[int, Column]) -> dict[int, Column]:
        expected_fields = {name for content in self.contents for name in TEMPLATES[content]}
        if Content.MEASUREMENTS in self.contents:
            expected_fields.add("unit")
        index_by_field: dict[str, int] = {}
        for index, column in sorted(recognised_columns.items(), key=lambda item: item[1].rank):
            if column.field not in expected_fields:
                continue
            first_index = index_by_field.setdefault(column.field, index)
            is_ambiguous = (
                column.field == "thickness_nm"
                or parsers.normalize_word(self.header[first_index]) in AMBIGUOUS_ID_HEADINGS
            )
            if first_index != index and (recognised_columns[first_index].rank == column.rank or is_ambiguous):
                raise InvalidFileError(
                    f"The columns “{self.header[first_index]}” and “{self.header[index]}” both give "
                    f"{column.field}. Rename or remove one.",
                    code="duplicate_column",
                )
        for content in self.contents:
            if missing := [name for name in _REQUIRED_FIELDS[content] if name not in index_by_field]:
                raise InvalidFileError(
                    f"{content.value} cannot be read without a column {missing[0]}.", code="missing_column"
                )
        if "biopsy" in self.header and "biopsy_id" in self.header:  # as in the study's export
            index_by_field[EXPORTED_KEY] = self.header.index("biopsy_id")
            recognised_columns[index_by_field[EXPORTED_KEY]] = Column(EXPORTED_KEY, 0)
        used = {*index_by_field.values(), *(self.redcap_layout.indices if self.redcap_layout else ())}
        used.update(self.variable_indices)
        self.sheet.unread.extend(
            f"column “{cell}”" for index, cell in enumerate(self.header) if cell and index not in used
        )
        return {index: recognised_columns[index] for index in sorted(index_by_field.values())}

    def read_rows(self) -> None:
        body = [
            (f"{self.prefix} {number}", cells)
            for number, cells in enumerate(self.grid.rows[self.header_index + 1 :], self.header_index + 2)
            if "".join(cells).strip(" \t\xa0-–") and not self._is_repeated_header(cells)
        ]
        if body and self._read_unit_row(body[0][1]):
            del body[0]
        has_uniform_width = len({len(cells) for _, cells in body}) == 1
        self._create_variable_parsers([cells for _, cells in body])
        parsed_rows = []
        for location, cells in body:
            if message := self._diagnose_row(cells, has_uniform_width=has_uniform_width):
                self.sheet.problems.append(Problem(location, "", message))
            elif (values := self._parse_cells(location, cells)) is not None:
                parsed_rows.append((location, cells, values))
        if self.redcap_layout:
            self._add_redcap_rows(
                [
                    (location, self.redcap_layout.read_key(cells), values)
                    for location, cells, values in parsed_rows
                ]
            )
        else:
            for location, _, values in parsed_rows:
                self._add_row(SheetRow(location, self.contents, values))

    def _create_variable_parsers(self, rows: list[list[str]]) -> None:
        for index in self.variable_indices:
            cells = [row[index] for row in rows if index < len(row)]
            try:
                self.variable_parsers[index] = ColumnParser(self.mapped_columns[index], cells)
            except InvalidInputError as error:
                location = f"{self.prefix} {self.header_index + 1}"
                self.sheet.problems.append(Problem(location, self.header[index], str(error)))

    def _add_row(self, row: SheetRow) -> None:
        if row.values.keys() & {"patient_id", "file"}:
            self.sheet.rows.append(row)
        else:
            message = "It names no patient. Fill in patient_id, or delete the row."
            self.sheet.problems.append(Problem(row.location, "", message))

    def _add_redcap_rows(self, rows: list[tuple[str, redcap.RowKey, dict[str, Any]]]) -> None:
        records = redcap.Records([(key, values) for _, key, values in rows])
        for location, key, own_values in rows:
            try:
                for values in records.resolve_row(key, own_values):
                    # Each row fills only its own instrument's columns.
                    contents = (
                        frozenset(
                            content for content in self.contents if _REQUIRED_FIELDS[content][0] in values
                        )
                        or self.contents
                    )
                    self._add_row(SheetRow(location, contents, values))
            except InvalidInputError as error:
                self.sheet.problems.append(Problem(location, "", str(error)))

    def _is_repeated_header(self, cells: list[str]) -> bool:
        return all(
            index < len(cells)
            and (cells[index].strip() == self.header[index] or find_column(cells[index][:100]) == column)
            for index, column in self.columns.items()
        )

    def _read_unit_row(self, cells: list[str]) -> bool:
        """Return whether `cells` hold only units and, if so, set them as the columns' units."""
        units_by_field = {
            column.field: word
            for index, column in self.columns.items()
            if index < len(cells) and (word := parsers.normalize_word(cells[index]).strip("()[]-–"))
        }
        if not units_by_field or not all(
            word in UNITS.get(name, ()) for name, word in units_by_field.items()
        ):
            return False
        for name, word in units_by_field.items():
            if (unit := self.units[name]) and UNITS[name].get(unit) != UNITS[name][word]:
                raise InvalidFileError(
                    f"The header gives {name} in {unit}, and the row below it in {word}.",
                    code="conflicting_units",
                )
        self.units.update(units_by_field)
        return True

    def _diagnose_row(self, cells: list[str], *, has_uniform_width: bool) -> str | None:
        """Return the reason why `cells` are not a record, or None if they are one."""
        heading_count = self.header_width
        has_extra_cells = "".join(cells[heading_count:]).strip() or (
            len(cells) > len(self.header) and not has_uniform_width
        )
        if has_extra_cells and not self.grid.name:
            return (
                f"It has {len(cells)} cells under {heading_count} headings. Put quotation marks around a "
                "value that holds the separator, such as a decimal comma."
            )
        non_blank_cells = [cell.strip() for cell in cells if cell.strip()]
        first_cell = non_blank_cells[0]
        if _SUMMARY.fullmatch(parsers.normalize_word(first_cell)):
            return f"“{first_cell}” looks like a row of totals. Delete the row."
        if (
            len(non_blank_cells) == 1
            and len(self.columns) > 1
            and re.search(r"\s.*\s|:|^#|^\W+$", first_cell)
        ):
            return f"“{first_cell[:60]}” looks like a note, not a record. Delete the row or fill it in."
        return None

    def _parse_cells(self, location: str, cells: list[str]) -> dict[str, Any] | None:
        """Return the row's values by field, or record its problems and return None."""
        cells_by_field = {
            column.field: (index, cells[index])
            for index, column in self.columns.items()
            if index < len(cells)
        }
        row_unit = parsers.normalize_word(cells_by_field.pop("unit", (0, ""))[1]) or None
        values: dict[str, Any] = {}
        problems = []
        for name, (index, cell) in cells_by_field.items():
            if index in self.mapped_columns:
                cell = self.mapped_columns[index].decode(cell)
            try:
                if cell and (value := self._parse_cell(name, cell, row_unit)) is not None:
                    values[name] = value
            except InvalidInputError as error:
                problems.append(Problem(location, self.header[index], str(error)))
        clinical_values: dict[Variable, ClinicalValue] = {}
        for index, parser in self.variable_parsers.items():
            try:
                if index < len(cells) and (clinical_value := parser.parse_cell(cells[index])):
                    clinical_values[parser.variable] = clinical_value
            except InvalidInputError as error:
                problems.append(Problem(location, self.header[index], str(error)))
        if clinical_values:
            values[CLINICAL_KEY] = clinical_values
        self.sheet.problems.extend(problems)
        return None if problems else values

    def _parse_cell(self, name: str, cell: str, row_unit: str | None) -> str | float | None:
        if isinstance(cell, UnreadableCell) and (name != "notes" or cell.cause == UNCALCULATED):
            raise InvalidInputError(f"Cell {cell.address} {cell.cause}", code="unreadable_cell")
        if isinstance(cell, GroupedNumber) and name in IDENTIFIERS:
            raise InvalidInputError(
                f"The id {cell} is shown with a thousands separator. Format the column as text.",
                code="grouped_id",
            )
        if name != "notes" and _ERROR_VALUE.fullmatch(cell.strip()):
            raise InvalidInputError(
                f"The cell holds the error {cell}. Correct it, or leave it blank.", code="error_cell"
            )
        if name in _OPTIONAL_LABELS and _MISSING_VALUE.fullmatch(cell.strip()):
            return None
        if name in ("biopsy", "glomerulus") and _EXPONENT_NOTATION.fullmatch(cell.strip()):
            cell = f"{float(cell):g}"
        if name == EXPORTED_KEY:
            return cell.strip()
        if name == "diagnosis" and _CODED_DIAGNOSIS.fullmatch(cell):
            return None
        if name in _QUANTITIES:
            return _QUANTITIES[name](cell, self._resolve_unit(name, row_unit))
        if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS):
            cell = cell[1:]  # the escape with which our CSV exports prevent formula evaluation
        if name in KEYWORDS and cell.strip().isdecimal():
            raise InvalidInputError(
                f"“{cell.strip()}” is a code. Write {' or '.join(KEYWORDS[name])}, or say in the mapping "
                "what each code means.",
                code="unknown_keyword",
            )
        value = parsers.TEXT_PARSERS[name](cell)
        if value and name in IDENTIFIERS and _ROUNDED_ID.fullmatch(value):
            raise InvalidInputError(
                f"A spreadsheet has rounded this id to {value}. Format the column as text.", code="rounded_id"
            )
        return value

    def _resolve_unit(self, name: str, row_unit: str | None) -> str | None:
        if name == "age_years":
            return self.units[name]
        unit = self.units[name] or self.units["thickness_nm"]
        if unit and row_unit and UNITS[name].get(unit) != UNITS[name].get(row_unit):
            raise InvalidInputError(
                f"The header says {unit} and the unit column says {row_unit}. Make them agree.",
                code="conflicting_units",
            )
        return unit or row_unit
