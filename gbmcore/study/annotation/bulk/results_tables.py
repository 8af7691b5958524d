"""ImageJ's Results tables, whose column Length holds one caliper value a row and states no unit."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gbmcore.errors import InvalidFileError, InvalidInputError
from gbmcore.study.importing.sheets.cells import HEADER_SEARCH_ROWS, read_grids
from gbmcore.study.parsers import (
    MISSING_VALUES,
    NM_PER_UNIT,
    THICKNESS_RANGE_NM,
    normalize_word,
    parse_number,
    parse_text,
)

PIXELS = "px"
LENGTH_UNITS = {PIXELS: "pixels", "nm": "nm", "um": "µm"}
# ImageJ gives a line of n pixels an Area of n + 1 pixels, so Area over Length is just over a pixel's size.
AREA_RATIO_RANGE = (0.85, 1.3)

_LENGTH_HEADING = re.compile(r"length(?:[ _]*[(\[]?(?:in )?([^\W\d_]+)[)\]]?)?")
_SUMMARY_LABELS = ("mean", "sd", "min", "max")  # the rows that Results > Summarize appends
_PIXEL_WORDS = (PIXELS, "pixel", "pixels")


class NotResultsTableError(InvalidFileError):
    code = "not_results_table"


@dataclass(frozen=True)
class Measurement:
    location: str  # such as "Row 7"
    label: str | None  # the image's title
    length: float
    area: float | None
    unit: str | None  # a key of LENGTH_UNITS, if the table states one


@dataclass(frozen=True)
class ResultsTable:
    measurements: list[Measurement]
    remarks: list[str]


def read_results_table(file_name: str, data: bytes) -> ResultsTable:
    """Return the lengths of a table, or raise NotResultsTableError if it has no column Length."""
    if not data.startswith((b"PK", b"\xd0\xcf")):  # ImageJ has long saved tab-separated text as .xls
        file_name += ".txt"
    grids = read_grids(file_name, data, score_header=lambda cells: len(cells) * bool(_find_length(cells)))
    measurements: list[Measurement] = []
    skipped: Counter[str] = Counter()
    has_header = False
    for grid in grids:
        header_index = next(
            (index for index, row in enumerate(grid.rows[:HEADER_SEARCH_ROWS]) if _find_length(row)), None
        )
        if header_index is not None and "start_x_px" not in grid.rows[header_index]:  # not our own export
            has_header = True
            measurements += _read_rows(grid.rows, header_index, skipped, is_text=not grid.name)
    if not has_header:
        raise NotResultsTableError("It is not an ImageJ Results table, which has a column Length.")
    if not measurements:
        raise InvalidFileError("The table has no row with a length.", code="empty_sheet")
    return ResultsTable(measurements, [f"Rows {cause}, not imported: {n:,}." for cause, n in skipped.items()])


def convert_lengths(
    measurements: Sequence[Measurement], default_unit: str | None, nm_per_px: float | None
) -> list[tuple[float, float | None]]:
    """Return (length in nm, length in px if it was given so) for one image's `measurements`."""
    lengths = []
    for each in measurements:
        unit = each.unit or default_unit
        if unit is None:
            raise InvalidInputError(
                "ImageJ does not save the unit of a length. Say whether it is pixels, nm or µm "
                "(--length-unit).",
                code="missing_length_unit",
            )
        factor = nm_per_px if unit == PIXELS else NM_PER_UNIT[unit]
        if factor is None:
            raise InvalidInputError(
                "Its lengths are in pixels, and the micrograph has no scale. Give the scale first.",
                code="uncalibrated",
            )
        length_nm, (minimum, maximum) = round(each.length * factor, 6), THICKNESS_RANGE_NM
        if not minimum <= length_nm <= maximum:
            raise InvalidInputError(
                f"{each.location}: {each.length:g} {LENGTH_UNITS[unit]} is {length_nm:g} nm, outside "
                f"{minimum:g}–{maximum:g} nm. Check the unit, or delete the row.",
                code="value_out_of_range",
            )
        lengths.append((length_nm, each.length if unit == PIXELS else None))
    if nm_per_px and default_unit:
        _check_unit_against_areas([each for each in measurements if not each.unit], default_unit, nm_per_px)
    return lengths


def _check_unit_against_areas(measurements: Sequence[Measurement], unit: str, nm_per_px: float) -> None:
    """Raise InvalidInputError if the pixel size that the column Area implies fits only another unit."""
    if not (ratios := [each.area / each.length for each in measurements if each.area]):
        return
    low, high = AREA_RATIO_RANGE
    pixel_sizes = {PIXELS: 1.0, "nm": nm_per_px, "um": nm_per_px / 1000}
    fitting = [name for name, size in pixel_sizes.items() if low <= statistics.median(ratios) / size <= high]
    if fitting and unit not in fitting:
        raise InvalidInputError(
            f"The table's column Area shows that it is in {LENGTH_UNITS[fitting[0]]}, not in "
            f"{LENGTH_UNITS[unit]}. Choose that unit or, if the lines were over one pixel wide, delete the "
            "column.",
            code="conflicting_units",
        )


def _find_length(cells: Sequence[str]) -> dict[int, str | None]:
    """Return the unit in each Length heading of `cells`, by column index."""
    matches = (
        (index, _LENGTH_HEADING.fullmatch(normalize_word(cell[:50]))) for index, cell in enumerate(cells)
    )
    return {index: match[1] for index, match in matches if match}


def _read_rows(
    rows: list[list[str]], header_index: int, skipped: Counter[str], *, is_text: bool
) -> list[Measurement]:
    header = [normalize_word(cell) for cell in rows[header_index]]
    length_columns = _find_length(rows[header_index])
    if len(length_columns) > 1:
        raise InvalidFileError("The table has two columns of lengths. Remove one.", code="duplicate_column")
    ((length_index, heading_unit),) = length_columns.items()
    # The column of row numbers has a blank heading, and may have been moved to the end.
    width = len(header) if header[0] else max(index for index, cell in enumerate(header) if cell) + 1
    measurements = []
    for number, cells in enumerate(rows[header_index + 1 :], header_index + 2):
        location, words = f"Row {number}", [normalize_word(cell) for cell in cells]
        if not any(words) or _find_length(cells):
            continue
        if is_text and (any(words[width:]) or len(cells) < width):
            raise InvalidFileError(
                f"{location} has {len(cells)} cells under {width} headings. Save it again from ImageJ.",
                code="misaligned_row",
            )
        by_heading = dict(zip(header, cells, strict=False))
        label = parse_text(by_heading.get("label", "")) or ""
        text = words[length_index] if length_index < len(words) else ""
        if normalize_word(label) in _SUMMARY_LABELS or words[0] in _SUMMARY_LABELS:
            skipped["that summarise the others"] += 1
        elif text in MISSING_VALUES or (length := parse_number(text)) == 0:
            skipped["without a length, such as areas"] += 1
        elif length is None:
            raise InvalidFileError(f"{location}: “{text[:40]}” is not a length.", code="invalid_number")
        else:
            unit = heading_unit or normalize_word(by_heading.get("unit", by_heading.get("units", "")))
            area = parse_number(normalize_word(by_heading.get("area", "")))
            title = re.sub(r"^[A-Za-z]:(?=[\\/])", "", label).partition(":")[0].strip()  # title:ROI:slice
            measurements.append(Measurement(location, title or None, length, area, _parse_unit(unit)))
    return measurements


def _parse_unit(word: str) -> str | None:
    if not word:
        return None
    if word in _PIXEL_WORDS:
        return PIXELS
    if word not in NM_PER_UNIT:
        raise InvalidFileError(f"The unit “{word}” is not pixels, nm or µm.", code="unknown_unit")
    return "nm" if NM_PER_UNIT[word] == 1 else "um"
