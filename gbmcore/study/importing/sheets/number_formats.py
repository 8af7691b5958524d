"""Applying a spreadsheet's number format to a stored number, keeping every stored digit.

The syntax is that of ECMA-376 part 1, section 18.8.31. Literals, such as a unit or the prefix of an id, and
zero padding are applied. Rounding, digit grouping, fractions and exponents only change the notation of
a value, and are not.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|e[+-][0#]+|[?#]+/[?#\d]+|.', re.IGNORECASE)
_DISPLAYED_NUMBER = re.compile(r"(?P<prefix>\D*)(?P<number>\d(?:[\d.,'\s]*\d)?(?:E[+-]\d+)?)(?P<suffix>\D*)")
_DIGIT_PLACEHOLDERS = ("0", "#", "?")


class UnsupportedFormatError(ValueError):
    """The format scales the value or depends on a condition."""


class NumericCell(str):
    """The text of a stored number. A point in it is certainly a decimal point."""


class GroupedNumber(NumericCell):
    """A number that is displayed with thousands separators, which depend on the viewer's locale."""


@dataclass(frozen=True)
class _Section:
    """One of the up to four parts of a format. A token is a placeholder or, after a `"`, literal text."""

    tokens: tuple[str, ...]
    is_grouped: bool
    is_supported: bool


def format_number(value: float, format_code: str) -> str:
    """Return `value` as text under `format_code`, or raise UnsupportedFormatError."""
    if format_code == "General":
        return NumericCell(_format_general(value))
    sections = _parse_format(format_code)
    if not all(section.is_supported for section in sections):
        raise UnsupportedFormatError(format_code)
    section = sections[2 if value == 0 and len(sections) > 2 else 0]
    tokens, digits = list(section.tokens), _format_general(abs(value))
    if "@" in tokens:
        text = _join_tokens([digits if token == "@" else token for token in tokens])
    elif any(token in _DIGIT_PLACEHOLDERS for token in tokens):
        text = _fill_placeholders(tokens, digits)
    else:  # only literals: a word stands for the value, and an accounting dash or a blank hides it
        text = _join_tokens(tokens)
        text = text if any(map(str.isalpha, text)) else digits
    text = "-" * (value < 0) + text
    return GroupedNumber(text) if section.is_grouped and abs(value) >= 1000 else NumericCell(text)


def format_text(text: str, format_code: str) -> str:
    """Return a text cell with the literals that the text section of `format_code` adds."""
    if "@" not in format_code or "@" not in (tokens := _parse_format(format_code)[-1].tokens):
        return text
    return _join_tokens([f'"{text}' if token == "@" else token for token in tokens])


def restore_precision(value: float, displayed: str) -> str:
    """Return the text that an .ods cell displays, with the stored `value` in place of a rounded one."""
    parts = _DISPLAYED_NUMBER.fullmatch(displayed)
    if parts is None:
        return displayed if any(map(str.isalnum, displayed)) else _format_general(value)
    if parts["number"].isdecimal() and float(parts["number"]) == abs(value):
        return displayed
    return parts["prefix"] + _format_general(abs(value)) + parts["suffix"]


def _format_general(value: float) -> str:
    digits = f"{value:.15g}"  # all that a spreadsheet keeps
    if abs(value) >= 1e15:  # digits are lost: the exponent lets an id be refused as rounded
        return f"{value:.14e}"
    return format(Decimal(digits), "f") if "e" in digits else digits


def _fill_placeholders(tokens: list[str], digits: str) -> str:
    integer, _, fraction = digits.partition(".")
    point_index = tokens.index(".") if "." in tokens else len(tokens)
    integer_slots = [index for index in range(point_index) if tokens[index] in _DIGIT_PLACEHOLDERS]
    fraction_slots = [i for i in range(point_index, len(tokens)) if tokens[i] in _DIGIT_PLACEHOLDERS]
    fraction = fraction.ljust(sum(tokens[index] == "0" for index in fraction_slots), "0")
    for index in reversed(integer_slots):  # right to left; the leftmost takes the remaining digits
        digit_count = len(integer) if index == integer_slots[0] else 1
        tokens[index] = integer[-digit_count:] or ("0" if tokens[index] == "0" else "")
        integer = integer[:-digit_count]
    for index in fraction_slots:
        tokens[index] = ""
    decimals = integer + (f".{fraction}" if fraction else "")
    if point_index < len(tokens):
        tokens[point_index] = decimals
    else:
        tokens[integer_slots[-1]] += decimals
    return _join_tokens(tokens)


def _join_tokens(tokens: list[str]) -> str:
    return "".join(token.removeprefix('"') for token in tokens).strip()


@lru_cache(maxsize=1024)
def _parse_format(format_code: str) -> tuple[_Section, ...]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(format_code or "General"):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return tuple(map(_parse_section, sections))


def _parse_section(raw_tokens: list[str]) -> _Section:
    tokens: list[str] = []
    is_grouped, is_supported = False, True
    for token, next_token in zip(raw_tokens, [*raw_tokens[1:], ""], strict=False):
        if token == "%" or token.startswith(("[<", "[>", "[=")):
            is_supported = False
        elif token == "," and tokens and tokens[-1] in _DIGIT_PLACEHOLDERS:
            is_grouped = True
            is_supported &= next_token in _DIGIT_PLACEHOLDERS  # a trailing comma divides by 1,000
        elif token in (*_DIGIT_PLACEHOLDERS, ".", "@"):
            tokens.append(token)
        elif token.lower() == "general":
            tokens.append("@")
        elif token.startswith("[$"):  # a currency symbol and a locale, either of which may be empty
            tokens.append('"' + token[2:-1].partition("-")[0])
        elif token.startswith(('"', "\\")):
            tokens.append('"' + (token[1:-1] if token[0] == '"' else token[1:]))
        elif len(token) == 1:
            tokens.append('"' + token)
        elif token[0] in "?#" and not any(each in _DIGIT_PLACEHOLDERS for each in tokens):
            tokens.append("@")  # a fraction with no integer part
        # Colours, padding, exponents and the fractional part of a mixed fraction add no text.
    return _Section(tuple(tokens), is_grouped, is_supported)
