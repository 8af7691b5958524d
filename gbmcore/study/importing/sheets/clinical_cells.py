"""Parsing the cells of one clinical variable. A cell's column resolves its ambiguous spellings."""

import math
import re
from collections.abc import Iterable, Sequence

from gbmcore.errors import InvalidInputError
from gbmcore.spreadsheets import FORMULA_STARTS
from gbmcore.store.clinical import ClinicalValue
from gbmcore.study import parsers
from gbmcore.study.importing.sheets import dates
from gbmcore.study.importing.sheets.identifiers import diagnose_column
from gbmcore.study.importing.sheets.mapping import CATEGORY, DATE, NUMBER, ColumnMapping, normalize_code
from gbmcore.study.importing.sheets.number_formats import NumericCell
from gbmcore.study.importing.sheets.workbooks import UnreadableCell

SENTINEL_RATIO = 3  # a run of nines this many times every other value may be a code
MAX_WORD_CODES = 5

# With SAS's and SPSS's period (which normalize_word drops), and REDCap's missing data codes.
_MISSING_WORDS = (parsers.MISSING_VALUES - {"none"}) | {
    "<na>",
    "#n/a",
    "missing",
    "not done",
    "not available",
}
_MISSING_WORDS |= {"n/d", "n.d", "unk", "nask", "asku", "navu"}
_MISSING_QUANTITY_WORDS = _MISSING_WORDS | {"none", "nd", "ni", "nav", "msk", "inv"}
_DASHES = {"-", "–", "—"}
_CENSORING = {"<": "<", "<=": "<", "≤": "<", ">": ">", ">=": ">", "≥": ">"}
_QUANTITY = re.compile(
    r"(?P<censoring>[<>]=?|[≤≥])? ?(?P<number>[+-]?[\d.,' ]*\d(?:e[+-]?\d+)?) ?(?P<unit>(?:[^\W\d]|[%/]).*)?"
)
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # a decimal fraction, or thousands
_DECIMAL_SEPARATOR = re.compile(r"([.,])\d+(?:e[+-]?\d+)?$")
_SENTINEL = re.compile(r"-9+|9{3,}|-1")
_ERROR_VALUE = re.compile(r"#[A-Z/0]+[!?]")


class ColumnParser:
    def __init__(self, column: ColumnMapping, cells: Sequence[str]) -> None:
        """Prepare to parse `cells`, or raise InvalidInputError if they cannot be of the column's kind."""
        self.variable, self._column = column.variable, column
        self._missing_words = _MISSING_WORDS if column.read_as == CATEGORY else _MISSING_QUANTITY_WORDS
        if column.read_as == CATEGORY and any(cell.strip().endswith("+") for cell in cells):
            self._missing_words = self._missing_words - _DASHES  # beside + and ++, a dash means negative
        texts = [text for cell in cells if (text := self._clean_text(cell)) and not _get_iso_date(cell)]
        if column.read_as == DATE:
            self._date_order = column.date_order or dates.infer_order(texts)
            return
        if cause := diagnose_column(column.heading, texts, is_category=column.read_as == CATEGORY):
            raise InvalidInputError(cause, code="identifying_column")
        if column.read_as == NUMBER:
            separators = _find_decimal_separators(cell for cell in cells if not isinstance(cell, NumericCell))
            self._decimal = separators.pop() if len(separators) == 1 else column.decimal
            self._sentinels = _find_sentinels(texts) - column.meanings.keys()

    def parse_cell(self, cell: str) -> ClinicalValue | None:
        kind = self.variable.kind
        if kind == DATE and (iso_date := _get_iso_date(cell)):
            return ClinicalValue(date=dates.parse_date(iso_date, None))
        if not (text := self._clean_text(cell)):
            return None
        if isinstance(cell, UnreadableCell):
            raise InvalidInputError(f"Cell {cell.address} {cell.cause}", code="unreadable_cell")
        if _ERROR_VALUE.fullmatch(text):
            raise InvalidInputError(
                f"The cell holds the error {text}. Correct it, or leave it blank.", code="error_cell"
            )
        if kind == DATE:
            return ClinicalValue(date=dates.parse_date(text, self._date_order))
        if kind == CATEGORY:
            label = parsers.parse_serial(text)
            return ClinicalValue(category=" ".join(label.split())) if label else None
        return self._parse_quantity(text, is_point_decimal=isinstance(cell, NumericCell))

    def _clean_text(self, cell: str) -> str | None:
        """Return `cell` decoded and trimmed, or None if it stands for a missing value."""
        if (meaning := self._column.find_meaning(cell)) is not None:
            return meaning or None
        text = cell.strip()
        if text.startswith("'") and text[1:].startswith(FORMULA_STARTS):
            text = text[1:]  # the escape with which our CSV exports prevent formula evaluation
        return None if parsers.normalize_word(text) in self._missing_words else text

    def _parse_quantity(self, text: str, *, is_point_decimal: bool) -> ClinicalValue:
        parts, quoted_text = match_quantity(text), f"“{text[:40]}”"
        digits = parts["number"].strip() if parts else ""
        if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(digits):
            decimal = "." if is_point_decimal and ambiguous[1] == "." else self._decimal
            if decimal is None:
                raise InvalidInputError(
                    f"In {quoted_text} the separator could mark decimals or thousands. Give the decimal "
                    "separator in the mapping, or write the number another way.",
                    code="ambiguous_number",
                )
            digits = digits if ambiguous[1] == decimal else digits.replace(ambiguous[1], "")
        number = parsers.parse_number(digits)
        if parts is None or number is None or not math.isfinite(number):
            raise InvalidInputError(
                f"{quoted_text} is not a number. Write one number, such as 60 or >60, or make it a code for "
                "a missing value in the mapping.",
                code="invalid_number",
            )
        if parts["unit"] and normalize_unit(parts["unit"]) != normalize_unit(self.variable.unit):
            raise InvalidInputError(
                f"The unit of {quoted_text} is not that of {self.variable}. Convert the value, or give the "
                "unit in the mapping.",
                code="conflicting_units",
            )
        if normalize_code(text) in self._sentinels:
            raise InvalidInputError(
                f"{quoted_text} may be a code for a missing value. Say in the mapping whether it is.",
                code="possible_missing_code",
            )
        return ClinicalValue(number, _CENSORING.get(parts["censoring"]))


def match_quantity(text: str) -> re.Match[str] | None:
    return _QUANTITY.fullmatch(parsers.normalize_word(text[:100]).replace("−", "-").replace("’", "'"))


def normalize_unit(unit: str | None) -> str:
    return parsers.normalize_word(unit or "").replace(" ", "").replace("μ", "u").replace("^", "")


def find_unclear_numbers(texts: Sequence[str]) -> list[str]:
    """Return the `texts` of a numeric column that may be codes for a missing value: words, and sentinels."""
    words = [text for text in texts if not re.search(r"\d", text)]
    words = [word for word in words if parsers.normalize_word(word) not in _MISSING_QUANTITY_WORDS]
    return [*sorted(_find_sentinels(texts)), *words[:MAX_WORD_CODES]]


def _find_sentinels(texts: Iterable[str]) -> set[str]:
    """Return the values, such as -99 and 999, that stand apart from the others as missing-value codes do."""
    codes = set(map(normalize_code, texts))
    candidates = set(filter(_SENTINEL.fullmatch, codes))
    matches = filter(None, map(match_quantity, codes - candidates if candidates else ()))
    others = [number for match in matches if (number := parsers.parse_number(match["number"])) is not None]
    return {
        code
        for code in candidates
        if (
            min(others, default=0) >= 0
            if code[0] == "-"
            else float(code) > SENTINEL_RATIO * max(others, default=0)
        )
    }


def _find_decimal_separators(texts: Iterable[str]) -> set[str]:
    """Return the characters that are certainly a decimal separator in one of `texts`."""
    separators = set()
    for parts in filter(None, map(match_quantity, texts)):
        digits = parts["number"].strip()
        if not _AMBIGUOUS_NUMBER.fullmatch(digits) and (last := _DECIMAL_SEPARATOR.search(digits)):
            is_repeated = digits.count(last[1]) > 1  # as in 1,234,567
            separators.add({".": ",", ",": "."}[last[1]] if is_repeated else last[1])
    return separators


def _get_iso_date(cell: str) -> str | None:
    return cell.iso_date if isinstance(cell, UnreadableCell) else None
