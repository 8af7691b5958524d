"""Reading the non-blank cells of .xlsx, .xls and .ods workbooks.

Worksheets are sparse, so that time and memory depend on the cell count and not on the farthest cell.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from typing import Any
from xml.etree.ElementTree import Element, iterparse

from gbmcore.errors import GbmError, InvalidFileError
from gbmcore.limits import MAX_SHEET_CELLS, MAX_SHEET_MB, MAX_SHEET_ROWS, MAX_TEXT_CHARACTERS
from gbmcore.study.importing.sheets.number_formats import (
    NumericCell,
    UnsupportedFormatError,
    format_number,
    format_text,
    restore_precision,
)

_XML_BYTES_PER_BYTE = 10  # about what a workbook's XML takes for each byte of the same table as CSV
_XLSX = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "style", "table", "text")
)
_ODS_ERROR_ATTRIBUTE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
_ODS_CONTENT = "content.xml"
_DATE_OR_ERROR = "holds a date or an error ({}). Format the column as text and type it again."
UNCALCULATED = "holds a formula with no saved result. Open the workbook in Excel and save it again."
_UNSUPPORTED_FORMAT = "has a number format that may change its meaning ({}). Format it as General or as text."


class UnreadableCell(str):
    """A cell whose value is lost or ambiguous. `cause` completes a sentence that starts with its address."""

    cause: str
    address: str
    iso_date: str | None = None  # set if the cell holds a date

    def __new__(cls, text: object, cause: str) -> UnreadableCell:
        cell = super().__new__(cls, text)
        cell.cause = cause
        return cell


@dataclass
class Worksheet:
    """Non-blank cells by zero-based row index and column index."""

    name: str
    rows: dict[int, dict[int, str]] = field(default_factory=dict)

    def set_cell(self, row_index: int, column_index: int, text: str) -> None:
        if not text.strip():
            return
        if row_index > MAX_SHEET_ROWS:
            check_row_count(row_index + 1)
        if isinstance(text, UnreadableCell):
            from openpyxl.utils import get_column_letter

            text.address = f"{get_column_letter(column_index + 1)}{row_index + 1}"
        self.rows.setdefault(row_index, {})[column_index] = text

    def fill_down(self, top: int, stop: int, column_index: int) -> None:
        """Copy a merged cell into the other non-blank rows of its range, which ends before row `stop`."""
        if text := self.rows.get(top, {}).get(column_index):
            for row_index in range(top + 1, min(stop, MAX_SHEET_ROWS + 1)):
                if row_index in self.rows:
                    self.rows[row_index][column_index] = text


def check_row_count(row_count: int) -> None:
    if row_count > MAX_SHEET_ROWS + 1:
        raise InvalidFileError(
            f"The sheet has more than {MAX_SHEET_ROWS:,} rows. Split it.", code="sheet_too_large"
        )


def check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_SHEET_CELLS:
        raise InvalidFileError(
            f"The workbook has more than {MAX_SHEET_CELLS:,} cells. Split it.", code="sheet_too_large"
        )


def read_worksheets(data: bytes) -> list[Worksheet]:
    """Return the visible worksheets of a workbook, whose format is identified by its content."""
    try:
        if not data.startswith(b"PK"):
            return list(_read_xls(data))
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if (
                sum(part.file_size for part in archive.infolist())
                > _XML_BYTES_PER_BYTE * MAX_SHEET_MB * 2**20
            ):
                raise InvalidFileError(
                    f"The workbook holds more than {MAX_SHEET_MB} MB of values. Split it.",
                    code="sheet_too_large",
                )
            return list(
                _read_ods(archive) if _ODS_CONTENT in archive.namelist() else _read_xlsx(data, archive)
            )
    except GbmError:
        raise
    except Exception as error:  # openpyxl and xlrd have no common error class for a damaged file
        raise InvalidFileError(
            f"The file cannot be opened as a workbook ({error}). Save it again as an Excel Workbook (.xlsx), "
            "without a password.",
            code="invalid_workbook",
        ) from error


def _format_value(value: object, format_code: str) -> str:
    if isinstance(value, str):
        return format_text(value, format_code)
    if isinstance(value, bool):
        return str(value)
    if not isinstance(value, int | float):
        text = str(value).removesuffix(" 00:00:00")
        cell = UnreadableCell(text, _DATE_OR_ERROR.format(text))
        cell.iso_date = text if isinstance(value, date) else None
        return cell
    try:
        return format_number(value, format_code)
    except UnsupportedFormatError:
        return UnreadableCell(value, _UNSUPPORTED_FORMAT.format(format_code))


def _read_xlsx(data: bytes, archive: zipfile.ZipFile) -> Iterator[Worksheet]:
    import openpyxl  # slow to import, and CSV files do not need it

    # Libraries that cannot calculate store 0 as a formula's result, and set this flag for Excel.
    needs_calculation = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
    with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, keep_links=False)) as book:
        if not book.worksheets:
            raise ValueError("it has no worksheet, or is Strict Open XML")
        for source in book.worksheets:
            if source.sheet_state == "visible":
                yield _read_xlsx_worksheet(source, needs_calculation=needs_calculation)


def _read_xlsx_worksheet(source: Any, *, needs_calculation: bool) -> Worksheet:
    """Use openpyxl's row parser: its public iterators pad rows and omit either formulas or results."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.utils import range_boundaries
    from openpyxl.worksheet._reader import WorkSheetParser

    worksheet, book = Worksheet(source.title), source.parent
    parser = WorkSheetParser(None, source._shared_strings, True, book.epoch, book._date_formats)
    format_codes: dict[int, str] = {}

    def read_cell(element: Element, cell: dict[str, Any]) -> str:
        value, style_id = cell["value"], cell["style_id"]
        is_missing = value is None and element.get("t") != "str"
        if (is_missing or (needs_calculation and value == 0)) and element.find(f"{_XLSX}f") is not None:
            return UnreadableCell(f"={element.findtext(f'{_XLSX}f')}", UNCALCULATED)
        if value is None or value == "":
            return ""
        if cell["data_type"] == "e":
            return UnreadableCell(value, _DATE_OR_ERROR.format(value))
        if isinstance(value, str):  # escapes that openpyxl leaves
            value = value.replace("_x000D_", "\r").replace("_x005F_x", "_x")
        if style_id not in format_codes:
            format_codes[style_id] = ReadOnlyCell(source, **cell).number_format
        return _format_value(value, format_codes[style_id])

    with source._get_source() as xml:
        for _, element in iterparse(xml):
            if element.tag == f"{_XLSX}row":
                row_number, cells = parser.parse_row(element)
                for cell_element, cell in zip(element, cells, strict=True):
                    worksheet.set_cell(row_number - 1, cell["column"] - 1, read_cell(cell_element, cell))
                element.clear()
                parser.row_dimensions.clear()
            elif element.tag == f"{_XLSX}mergeCell":
                left, top, _, bottom = range_boundaries(element.attrib["ref"])
                if left and top:
                    worksheet.fill_down(top - 1, bottom, left - 1)
    return worksheet


def _read_xls(data: bytes) -> Iterator[Worksheet]:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=data, formatting_info=True, ragged_rows=True, on_demand=True, logfile=io.StringIO()
    )

    def read_cell(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            text = xlrd.error_text_from_code[cell.value]
            return UnreadableCell(text, _DATE_OR_ERROR.format(text))
        value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        if cell.ctype == xlrd.XL_CELL_DATE:
            value = xlrd.xldate_as_datetime(value, book.datemode)
        return _format_value(value, book.format_map[book.xf_list[cell.xf_index].format_key].format_str)

    for source in book:
        if source.visibility == 0:
            worksheet = Worksheet(source.name)
            for row_index in range(source.nrows):
                for column_index, value in enumerate(source.row_values(row_index)):
                    if value != "":
                        worksheet.set_cell(
                            row_index, column_index, read_cell(source.cell(row_index, column_index))
                        )
            for top, stop, left, _ in source.merged_cells:
                worksheet.fill_down(top, stop, left)
            yield worksheet


def _read_ods(archive: zipfile.ZipFile) -> Iterator[Worksheet]:
    hidden_styles: set[str | None] = set()
    worksheet, row_index, cell_count = Worksheet(""), 0, 0
    merges: list[tuple[int, int, int]] = []
    with archive.open(_ODS_CONTENT) as xml:
        for _, element in iterparse(xml):
            if element.tag == f"{_STYLE}style" and element.find(f"*[@{_TABLE}display='false']") is not None:
                hidden_styles.add(element.attrib[f"{_STYLE}name"])
            elif element.tag == f"{_TABLE}table-row":
                row_count, column_index = _get_count(element, "number-rows-repeated"), 0
                for cell in element:
                    column_count = _get_count(cell, "number-columns-repeated")
                    if (text := _read_ods_cell(cell)).strip():
                        check_row_count(row_index + row_count)
                        check_cell_count(cell_count := cell_count + row_count * column_count)
                        for index in range(row_count * column_count):
                            row_offset, column_offset = divmod(index, column_count)
                            worksheet.set_cell(row_index + row_offset, column_index + column_offset, text)
                        if (span := _get_count(cell, "number-rows-spanned")) > 1:
                            merges.append((row_index, row_index + span, column_index))
                    column_index += column_count
                row_index += row_count
                element.clear()
            elif element.tag == f"{_TABLE}table":
                worksheet.name = element.get(f"{_TABLE}name", "")
                for merge in merges:
                    worksheet.fill_down(*merge)
                if element.get(f"{_TABLE}style-name") not in hidden_styles:
                    yield worksheet
                worksheet, row_index, merges = Worksheet(""), 0, []


def _get_count(element: Element, attribute: str) -> int:
    return int(element.get(_TABLE + attribute, 1))


def _read_ods_cell(cell: Element) -> str:
    displayed = "\n".join(map(_read_ods_text, cell.iterfind(f"{_TEXT}p")))
    value_type = cell.get(f"{_OFFICE}value-type")
    if value_type is None and not displayed and (formula := cell.get(f"{_TABLE}formula")):
        return UnreadableCell(formula, UNCALCULATED) if cell.find(f"{_TEXT}p") is None else ""
    if value_type in ("date", "time") or cell.get(_ODS_ERROR_ATTRIBUTE) == "error":
        displayed = displayed or cell.get(f"{_OFFICE}{value_type}-value", "#N/A")
        unreadable = UnreadableCell(displayed, _DATE_OR_ERROR.format(displayed))
        unreadable.iso_date = cell.get(f"{_OFFICE}date-value")
        return unreadable
    if value_type == "percentage":
        return UnreadableCell(displayed or "%", _UNSUPPORTED_FORMAT.format("%"))
    if value_type in ("float", "currency"):
        return NumericCell(restore_precision(float(cell.attrib[f"{_OFFICE}value"]), displayed))
    return displayed or cell.get(f"{_OFFICE}string-value", "")


def _read_ods_text(element: Element) -> str:
    if element.tag == f"{_TEXT}s":
        return " " * min(int(element.get(f"{_TEXT}c", 1)), MAX_TEXT_CHARACTERS)
    whitespace = {f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}.get(element.tag, "")
    children = (_read_ods_text(child) + (child.tail or "") for child in element)
    return whitespace + (element.text or "") + "".join(children)
