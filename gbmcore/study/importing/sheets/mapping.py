"""A mapping says how to read the columns and codes of the sheets that have one set of headings."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

from gbmcore.errors import InvalidInputError
from gbmcore.statistics.scores import CLASSES
from gbmcore.store.clinical import Variable
from gbmcore.stored_keys import store_as
from gbmcore.study import parsers
from gbmcore.study.importing.sheets.columns import TEMPLATES, UNITS

NUMBER, CATEGORY, DATE, IGNORE = "number", "category", "date", "ignore"
VARIABLE_KINDS = (NUMBER, CATEGORY, DATE)
FIELDS = tuple(dict.fromkeys(name for template in TEMPLATES.values() for name in template))
KEYWORDS = {"sex": parsers.SEXES, "preparation": parsers.PREPARATIONS, "gbm_class": tuple(CLASSES)}
DATE_ORDERS = {"dmy": "day, month, year", "mdy": "month, day, year", "ymd": "year, month, day"}
DECIMAL_SEPARATORS = {".": "a decimal point", ",": "a decimal comma"}
MAX_NAME_CHARACTERS = 80


@dataclass(frozen=True)
class Code:
    cell: str = store_as("cell")
    meaning: str = store_as("meaning")  # empty for a missing value


@dataclass(frozen=True)
class ColumnMapping:
    heading: str = store_as("heading")
    read_as: str = store_as("read_as")  # one of FIELDS or VARIABLE_KINDS, or IGNORE
    name: str | None = store_as("name", None)  # of a clinical variable; the heading if None
    unit: str | None = store_as("unit", None)
    codes: tuple[Code, ...] = store_as("codes", ())
    decimal: str | None = store_as("decimal", None)  # a key of DECIMAL_SEPARATORS
    date_order: str | None = store_as("date_order", None)  # a key of DATE_ORDERS

    @property
    def variable(self) -> Variable:
        return Variable(self.name or self.heading, self.read_as, self.unit)

    @cached_property
    def meanings(self) -> dict[str, str]:
        return {normalize_code(code.cell): code.meaning for code in self.codes}

    def find_meaning(self, cell: str) -> str | None:
        return self.meanings.get(normalize_code(cell)) if self.codes else None

    def decode(self, cell: str) -> str:
        return cell if (meaning := self.find_meaning(cell)) is None else meaning

    def format_summary(self) -> str:
        """Return, for example, "sex, with 1 = male, 0 = female"."""
        details = [f"{code.cell} = {code.meaning or 'no value'}" for code in self.codes]
        details += filter(None, [DECIMAL_SEPARATORS.get(self.decimal or "")])
        details += [f"dates as {DATE_ORDERS[self.date_order]}"] if self.date_order else []
        subject = (self.name or self.read_as) + f" in {self.unit}" * bool(self.unit)
        return f"{subject}, with {', '.join(details)}" if details else subject


type Mappings = Mapping[str, Sequence[ColumnMapping]]  # by layout


def normalize_heading(heading: str) -> str:
    return re.sub(r"[\s_]+", "", parsers.normalize_word(heading[: parsers.MAX_LABEL_CHARACTERS]))


def normalize_code(cell: str) -> str:
    """Normalize `cell`, so that 1, 1.0 and 1E+00 are one code. 1.000 may be a thousand, and is not."""
    word = parsers.normalize_word(cell).replace("−", "-")
    is_respelled = re.fullmatch(r"-?(\d{1,6}[.,]00?|\d(\.\d+)?e\+0[0-4])", word)
    return f"{float(word.replace(',', '.')):g}" if is_respelled else word


def compute_layout(headings: Iterable[str]) -> str:
    """Return a digest of `headings` that ignores their order, case and spacing."""
    names = sorted(set(filter(None, map(normalize_heading, headings))))
    return hashlib.sha256("\n".join(names).encode(errors="replace")).hexdigest()


def parse_variable_name(text: str) -> str:
    name = parsers.parse_label(text)
    if not name or len(name) > MAX_NAME_CHARACTERS:
        raise InvalidInputError(
            f"Give the variable a name of 1 to {MAX_NAME_CHARACTERS} characters.",
            code="invalid_variable_name",
        )
    return name


def validate_mapping(columns: Sequence[ColumnMapping]) -> list[ColumnMapping]:
    """Return `columns` with their text trimmed, or raise InvalidInputError."""
    validated = [_validate_column(column) for column in columns]
    headings_by_target: dict[str, str] = {}
    for column in validated:
        target = f"the variable {column.name.casefold()}" if column.name else column.read_as
        first_heading = headings_by_target.setdefault(target, column.heading)
        if first_heading != column.heading and target != IGNORE:
            _raise_invalid(column, f"Column “{first_heading}” already gives {target}.")
    return validated


def _validate_column(column: ColumnMapping) -> ColumnMapping:
    read_as, unit = parsers.normalize_word(column.read_as), parsers.parse_label(column.unit or "")
    if read_as not in (targets := (*FIELDS, *VARIABLE_KINDS, IGNORE)):
        _raise_invalid(column, f"read_as must be one of {', '.join(targets)}, not “{read_as}”.")
    if unit and read_as != NUMBER and parsers.normalize_word(unit) not in UNITS.get(read_as, ()):
        _raise_invalid(column, f"“{unit}” is not a unit of {read_as}.")
    if column.decimal not in (None, *DECIMAL_SEPARATORS) or column.date_order not in (None, *DATE_ORDERS):
        _raise_invalid(column, f"decimal must be “.” or “,”, and date_order one of {', '.join(DATE_ORDERS)}.")
    codes = tuple(Code(code.cell.strip(), parsers.parse_label(code.meaning) or "") for code in column.codes)
    if len({normalize_code(code.cell) for code in codes} - {""}) < len(codes):
        _raise_invalid(column, "A code is blank, or is given twice.")
    for code in codes:
        if read_as in KEYWORDS:
            parsers.TEXT_PARSERS[read_as](code.meaning)
    name = parse_variable_name(column.variable.name) if read_as in VARIABLE_KINDS else None
    return replace(column, read_as=read_as, name=name, unit=unit, codes=codes)


def _raise_invalid(column: ColumnMapping, message: str) -> NoReturn:
    raise InvalidInputError(f"Column “{column.heading}”: {message}", code="invalid_mapping")
