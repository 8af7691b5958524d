"""CSV and Excel writers. They escape users' text, so that a spreadsheet never evaluates it as a formula.

A table is a header and rows, so that the command line can write one without loading pandas. For a
DataFrame, pass `*convert_to_table(frame)`.
"""

import codecs
import csv
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from gbmcore.atomic_io import write_atomically
from gbmcore.errors import ConflictError

if TYPE_CHECKING:
    import pandas as pd

Table = tuple[Sequence[str], Iterable[Sequence[object]]]

MIN_HEADER_MATCH = 11  # the columns that `gbm measure --csv` has always had
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
CSV_MIME = "text/csv"
EXCEL_MIME = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def convert_to_table(frame: pd.DataFrame) -> Table:
    """Return the header and rows of `frame`, with every missing value as None."""
    return list(frame.columns), frame.to_numpy(object, na_value=None).tolist()


def encode_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return UTF-8 CSV, with a byte-order mark only if Excel needs one to read non-ASCII text."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(_encode_csv_cell, header))
    writer.writerows(map(_encode_csv_cell, row) for row in rows)
    text = buffer.getvalue()
    # A file name that is not UTF-8 contains surrogates, which are written as escapes.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace")


@contextmanager
def open_csv_writer(path: Path, header: Sequence[str]) -> Iterator[Callable[[object], None]]:
    """Yield a function that appends a row of an object's attributes, and write `path` on success.

    Raise ConflictError if `path` exists with a different header.
    """
    if path.exists():
        with path.open("rb") as existing:
            # Columns are only appended, so the header of any earlier release is a prefix of this one.
            columns = existing.readline(4096).removeprefix(codecs.BOM_UTF8).rstrip().split(b",")
            if len(columns) < MIN_HEADER_MATCH or columns != [
                name.encode() for name in header[: len(columns)]
            ]:
                raise ConflictError(
                    f"{path} exists and is not a results table. Choose another name.", code="output_exists"
                )
    rows: list[list[object]] = []
    with write_atomically(path) as partial:
        partial.touch()  # fail before the measurements if the directory is not writable
        yield lambda source: rows.append([getattr(source, name) for name in header])
        partial.write_bytes(encode_csv(header, rows))


def encode_excel(sheets: Mapping[str, Table], *, text_columns: Sequence[str] = ()) -> bytes:
    """Return a workbook of `sheets`. `text_columns` get the text format, which keeps leading zeros."""
    import xlsxwriter

    buffer = io.BytesIO()
    options = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(buffer, options) as book:
        bold, text = book.add_format({"bold": True}), book.add_format({"num_format": "@"})
        for name, (header, rows) in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            for column, title in enumerate(header):
                sheet.set_column(
                    column, column, max(12, len(title) + 2), text if title in text_columns else None
                )
                sheet.write_string(0, column, title, bold)
            for row_index, row in enumerate(rows, start=1):
                for column, value in enumerate(row):
                    if _is_missing(value):
                        continue
                    if isinstance(value, Real):
                        sheet.write(row_index, column, value)
                    else:  # write() would still take "{=1+1}" for an array formula
                        sheet.write_string(row_index, column, str(value))
    return buffer.getvalue()


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, Real) and not math.isfinite(value))


def _encode_csv_cell(value: object) -> object:
    if isinstance(value, str):  # CSV has no types, but a leading apostrophe stops a formula from running
        return "'" + value if value.lstrip(" ").startswith(FORMULA_STARTS) else value
    return None if _is_missing(value) else value
