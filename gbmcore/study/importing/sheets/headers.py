"""Finding the header row of each table in a file, and what its columns hold."""

import re
from dataclasses import dataclass

from gbmcore.errors import InvalidFileError
from gbmcore.study.importing.sheets import redcap
from gbmcore.study.importing.sheets.cells import HEADER_SEARCH_ROWS, Grid, read_grids
from gbmcore.study.importing.sheets.columns import (
    REDCAP_RECORD_ID,
    Column,
    Content,
    find_column,
    infer_contents,
)
from gbmcore.study.importing.sheets.mapping import (
    FIELDS,
    VARIABLE_KINDS,
    ColumnMapping,
    Mappings,
    compute_layout,
    normalize_heading,
)
from gbmcore.study.parsers import normalize_word

MAPPED_RANK = -1  # before every built-in heading
MIN_HEADER_WIDTH_FRACTION = 0.6  # of the most words in a row; a title above the header has fewer
_RECOGNISED_COLUMN_WEIGHT = 100_000  # outweighs any number of unrecognised headings


class MissingHeaderError(InvalidFileError):
    """A file has no row that is recognised as a header."""

    code = "missing_header"


@dataclass(frozen=True)
class Header:
    columns: dict[int, Column]  # the recognised fields, by column index
    mapped_columns: dict[int, ColumnMapping]
    redcap_layout: redcap.Layout | None

    @property
    def variable_indices(self) -> list[int]:
        return [index for index, column in self.mapped_columns.items() if column.read_as in VARIABLE_KINDS]

    @property
    def contents(self) -> frozenset[Content]:
        fields = {column.field for column in self.columns.values()}
        has_variables = "patient_id" in fields and bool(self.variable_indices)
        return infer_contents(fields) | ({Content.PATIENTS} if has_variables else set())

    @property
    def score(self) -> int:
        """The number of fields and variables, or 0 if they make up no type of record."""
        field_count = len({column.field for column in self.columns.values()})
        return field_count + len(self.variable_indices) if self.contents else 0

    def require_distinct_mapped_headings(self) -> None:
        headings = [column.heading for column in self.mapped_columns.values()]
        if repeated := [heading for heading in set(headings) if headings.count(heading) > 1]:
            raise InvalidFileError(
                f"Two columns have the heading “{repeated[0]}”. Rename one.", code="duplicate_column"
            )


@dataclass(frozen=True, eq=False)
class Table:
    grid: Grid
    header_index: int  # if `header.score` is 0, the row that looks most like a header
    header: Header


def find_tables(file_name: str, data: bytes, mappings: Mappings) -> list[Table]:
    """Return a table for each visible worksheet, or the one of a text file."""

    def score_row(cells: list[str]) -> int:
        return _identify_header(cells, mappings).score * _RECOGNISED_COLUMN_WEIGHT or _count_words(cells)

    tables = []
    for grid in read_grids(file_name, data, score_header=score_row):
        rows = grid.rows[:HEADER_SEARCH_ROWS] or [[]]
        headers = [_identify_header(row, mappings) for row in rows]
        scores, word_counts = [header.score for header in headers], [*map(_count_words, rows)]
        index = scores.index(max(scores))
        if not scores[index]:
            min_count = MIN_HEADER_WIDTH_FRACTION * max(word_counts)
            index = next(index for index, count in enumerate(word_counts) if count >= min_count)
        tables.append(Table(grid, index, headers[index]))
    return tables


def select_tables(tables: list[Table], only: Content | None) -> list[Table]:
    """Return the `tables` that are read, or raise MissingHeaderError if there is none."""
    best_score = max((table.header.score for table in tables), default=0)
    if best_score == 0:
        raise MissingHeaderError(
            f"None of the first {HEADER_SEARCH_ROWS} rows is a header with a column patient_id (or, for "
            "measurements, file and thickness_nm). Say what its columns hold (gbm map-sheet), or compare it "
            "with a template. An ImageJ Results table is imported as an annotation (--drawn-by)."
        )
    selected = [table for table in tables if table.header.score >= min(best_score, 2)]
    return [table for table in selected if only in table.header.contents] or selected


def _count_words(cells: list[str]) -> int:
    return sum(bool(re.search(r"[^\W\d]", cell[:100])) for cell in cells)


def _identify_header(cells: list[str], mappings: Mappings) -> Header:
    mapped = {}
    if mappings and (saved := mappings.get(compute_layout(cells))):
        by_heading = {normalize_heading(column.heading): column for column in saved}
        keys = enumerate(map(normalize_heading, cells))
        mapped = {index: by_heading[key] for index, key in keys if key in by_heading}
    mapped_fields = {column.read_as for column in mapped.values()}
    columns = {
        index: column
        for index, cell in enumerate(cells)
        if cell and index not in mapped and (column := find_column(cell[:100]))
        if column.field not in mapped_fields
    }
    for index, each in mapped.items():
        if each.read_as in FIELDS:
            named = find_column(cells[index][:100])
            unit = normalize_word(each.unit) if each.unit else named.unit if named else None
            columns[index] = Column(each.read_as, MAPPED_RANK, unit)
    if (layout := redcap.detect_layout(cells, columns)) is not None:
        index = layout.record_index  # the record id, whatever its heading
        has_study_id = any(
            column.field == "patient_id" and column.rank < REDCAP_RECORD_ID.rank
            for column in columns.values()
        )
        # A hospital number must not become the id, which is exported.
        is_taken = index in mapped or (index in columns and columns[index].field == "hospital_number")
        if not has_study_id and not is_taken:
            columns = {i: column for i, column in columns.items() if column.field != "patient_id"}
            columns[index] = REDCAP_RECORD_ID
    return Header(columns, mapped, layout)
