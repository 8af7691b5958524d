"""Reading a CSV file or a workbook as grids of cells, each as it is displayed."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath

from gbmcore.errors import InvalidFileError
from gbmcore.limits import MAX_SHEET_MB, MAX_SHEET_ROWS
from gbmcore.study.importing.sheets.workbooks import (
    Worksheet,
    check_cell_count,
    check_row_count,
    read_worksheets,
)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
SHEET_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
HEADER_SEARCH_ROWS = 50
# A sheet has too few accented letters to distinguish code pages. Adding Windows-1250, Windows-1251 or Mac
# Roman makes chardet misread 3-4% of Windows-1252 sheets, such as Mondovì as Mondově.
TEXT_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_NOT_TEXT = (
    "The file is not Unicode or Windows-1252 text. In Excel, save the sheet as “CSV UTF-8” or as .xlsx."
)


@dataclass(frozen=True)
class Grid:
    name: str  # of the worksheet; empty for a CSV file
    rows: list[list[str]]


def read_sheet_bytes(path: Path) -> bytes:
    """Return the content of `path`, cut off just past the size limit, which `read_grids` then reports."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_SHEET_MB * 2**20 + 1)
    except OSError as error:
        raise InvalidFileError(
            f"The file cannot be read: {error.strerror}.", code="file_unreadable"
        ) from error


def read_grids(file_name: str, data: bytes, *, score_header: Callable[[list[str]], int]) -> list[Grid]:
    """Return the visible tables of a file. A CSV file's separator is chosen to maximize `score_header`."""
    if len(data) > MAX_SHEET_MB * 2**20:
        raise InvalidFileError(
            f"The sheet is larger than {MAX_SHEET_MB} MB. Split it.", code="sheet_too_large"
        )
    if not data.strip():
        raise InvalidFileError("The file is empty. Save or export it again.", code="empty_file")
    if PurePath(file_name).suffix.lower() in WORKBOOK_SUFFIXES:
        return [_convert_to_grid(worksheet) for worksheet in read_worksheets(data)]
    content = decode_text(data)

    def score_separator(separator: str) -> int:
        first_rows = islice(_read_records(content, separator, strict=False), HEADER_SEARCH_ROWS)
        return max(map(score_header, first_rows), default=0)

    rows = list(
        islice(_read_records(content, max(",;\t|", key=score_separator), strict=True), MAX_SHEET_ROWS + 2)
    )
    check_row_count(len(rows))
    return [Grid("", rows)]


def _read_records(content: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    reader = csv.reader(
        io.StringIO(content, newline=None), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line_number = 0
    try:
        for row in reader:
            line_number = reader.line_num
            yield row
    except csv.Error as error:
        if strict:
            raise InvalidFileError(
                f"Line {line_number + 1} has a stray or unclosed quotation mark ({error}).",
                code="invalid_csv_quoting",
            ) from error


def decode_text(data: bytes) -> str:
    import chardet  # slow to import, and only text sheets need it

    encoding = chardet.detect(
        data, max_bytes=len(data), include_encodings=TEXT_ENCODINGS, no_match_encoding=None
    )["encoding"]
    if encoding is None:
        raise InvalidFileError(_NOT_TEXT, code="unknown_encoding")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:  # a byte order mark, followed by other or truncated content
        raise InvalidFileError(_NOT_TEXT, code="unknown_encoding") from error


def _convert_to_grid(worksheet: Worksheet) -> Grid:
    """Keep row numbers and drop blank columns. A row ends at its last non-blank cell."""
    used_columns = sorted({column for row in worksheet.rows.values() for column in row})
    widths = {column: index + 1 for index, column in enumerate(used_columns)}
    check_cell_count(sum(widths[max(row)] for row in worksheet.rows.values()))
    rows: list[list[str]] = [[] for _ in range(max(worksheet.rows, default=-1) + 1)]
    for index, row in worksheet.rows.items():
        rows[index] = [row.get(column, "") for column in used_columns[: widths[max(row)]]]
    return Grid(worksheet.name, rows)
