"""Parsers from the text of a form or a sheet to stored values. Invalid text raises InvalidInputError."""

import re
import unicodedata
from collections.abc import Callable, Mapping

from gbmcore.errors import InvalidInputError
from gbmcore.limits import MAX_TEXT_CHARACTERS
from gbmcore.statistics.scores import CLASSES

SEXES = ("female", "male")
PREPARATIONS = ("resin", "paraffin")
PATIENT_FIELDS = ("sex", "site", "hospital_number", "notes")
BIOPSY_FIELDS = ("age_years", "preparation", "diagnosis", "gbm_class")

MAX_LABEL_CHARACTERS = 255  # also the longest file name that file systems allow
SERIAL_NUMBER = re.compile("[0-9]{1,2}")  # a longer label may be a laboratory's accession number
AGE_RANGE_YEARS = (0.0, 120.0)
# The range is under 1000-fold, so a value in the wrong unit always falls outside it.
THICKNESS_RANGE_NM = (30.0, 5_000.0)
SPREAD_RANGE_NM = (0.0, 5_000.0)

NM_PER_UNIT = {
    **dict.fromkeys(("nm", "nanometre", "nanometer", "nanometres", "nanometers"), 1.0),
    **dict.fromkeys(("μm", "um", "μ", "micron", "microns", "micrometre", "micrometer"), 1000.0),
    **dict.fromkeys(("micrometres", "micrometers"), 1000.0),
}
YEARS_PER_UNIT = {
    **dict.fromkeys(("y", "yr", "yrs", "year", "years"), 1.0),
    **dict.fromkeys(("mo", "month", "months"), 1 / 12),
}

MISSING_VALUES = {"", "-", "–", "—", "?", "na", "n/a", "n.a", "nan", "null", "none", "unknown", "not known"}
_SEX_SYNONYMS = {"f": "female", "woman": "female", "m": "male", "man": "male"}
_PREPARATION_SYNONYMS = {
    **dict.fromkeys(("epon", "epoxy", "epoxy resin", "glutaraldehyde", "resin embedded"), "resin"),
    **dict.fromkeys(("ffpe", "dewaxed", "paraffin recovered", "recovered from paraffin"), "paraffin"),
}
_CLASS_SYNONYMS = {"thinned": "thin", "thickened": "thick"}

_INVISIBLE_REPLACEMENTS = dict.fromkeys(map(ord, "\0\u200b\ufeff")) | {0xA0: " ", 0x202F: " "}
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_QUANTITY = re.compile(r"(?P<number>[+-]?[\d.,' ]*\d[.,]?(?:e[+-]?\d+)?) ?(?P<unit>[^\W\d]*)")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}")
# Matched against an id in which "A" stands for each upper-case letter and "a" for any other letter.
_NAME_PATTERN = re.compile(
    r"[Aa].*[ ,]+[Aa]{2}"  # Maria Rossi; M. Rossi
    r"|[Aa]{2}(, *[Aa]| [Aa]\.)"  # Rossi, M; Rossi M.
    r"|[Aa]aa[_.^-]+[Aa]aa|Aaa+Aaa"  # maria.rossi; MariaRossi
    r"|[Aa]{4}[_.^-]+[Aa]{4}"  # ROSSI_MARIA, but not a code such as GBM-AAB
)
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([., '])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


def normalize_word(text: str) -> str:
    """Normalize the case, character width and spacing of `text`, and drop a trailing period."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def parse_text(text: str) -> str | None:
    """Return `text` trimmed and NFC-normalized, or None if it is blank."""
    value = (
        unicodedata.normalize("NFC", text).translate(_INVISIBLE_REPLACEMENTS).replace("\r\n", "\n").strip()
    )
    if len(value) > MAX_TEXT_CHARACTERS:
        raise InvalidInputError(
            f"The text is longer than {MAX_TEXT_CHARACTERS:,} characters. Shorten it.", code="text_too_long"
        )
    if _CONTROL_CHARACTER.search(value):
        raise InvalidInputError(
            f"{value!r} holds an invisible control character. Type it again.", code="control_character"
        )
    return value or None


def parse_reason(text: str) -> str:
    if value := parse_text(text):
        return value
    raise InvalidInputError("Give a reason; it is kept in the audit trail.", code="missing_reason")


def parse_label(text: str) -> str | None:
    """Parse a single-line id or name. Leading zeros are kept."""
    value = parse_text(text)
    if value and ("\n" in value or "\t" in value):
        raise InvalidInputError(
            f"{value!r} holds a line break or a tab. Type it on one line.", code="multiline_label"
        )
    if value and len(value) > MAX_LABEL_CHARACTERS:
        raise InvalidInputError(
            f"“{value[:30]}…” is longer than {MAX_LABEL_CHARACTERS} characters.", code="label_too_long"
        )
    return value


def is_person_name(patient_id: str) -> bool:
    """Return whether `patient_id` has the form of a full name and no digit outside a date of birth."""
    shape = "".join(
        "A" if character.isupper() else "a" if character.isalpha() else character
        for character in _DATE.sub("", patient_id)
    )
    return bool(re.fullmatch(r"[ _-]*[Aa]\D*", shape) and _NAME_PATTERN.search(shape))


def parse_serial(text: str) -> str | None:
    """Parse the label of a biopsy or glomerulus, so that 2 and 2.0 are equal."""
    integer = re.fullmatch(r"(\d+)([.,]0+)?", normalize_word(text))
    return parse_label(integer[1] if integer else text)


def parse_sex(text: str) -> str | None:
    return _parse_keyword(text, SEXES, _SEX_SYNONYMS)


def parse_preparation(text: str) -> str | None:
    return _parse_keyword(text, PREPARATIONS, _PREPARATION_SYNONYMS)


def parse_gbm_class(text: str) -> str | None:
    return _parse_keyword(text, CLASSES, _CLASS_SYNONYMS)


def _parse_keyword(text: str, allowed: tuple[str, ...], synonyms: Mapping[str, str]) -> str | None:
    word = normalize_word(text)
    if word in MISSING_VALUES:
        return None
    if word in allowed:
        return word
    if keyword := synonyms.get(word.replace("-", " ")):
        return keyword
    raise InvalidInputError(
        f"“{text.strip()}” is not understood. Write {' or '.join(allowed)}, or leave it blank.",
        code="unknown_keyword",
    )


def parse_age_years(text: str, unit: str | None = None) -> float | None:
    """Parse an age in years. `unit` applies if `text` has none, and defaults to years."""
    return _parse_quantity(text, unit or "years", YEARS_PER_UNIT, AGE_RANGE_YEARS, "years")


def parse_thickness_nm(text: str, unit: str | None = None) -> float | None:
    """Parse a thickness in nanometres. Either `text` or `unit` must give the unit."""
    return _parse_quantity(text, unit, NM_PER_UNIT, THICKNESS_RANGE_NM, "nm")


def parse_spread_nm(text: str, unit: str | None = None) -> float | None:
    return _parse_quantity(text, unit, NM_PER_UNIT, SPREAD_RANGE_NM, "nm")


def _parse_quantity(
    text: str,
    unit: str | None,
    factors: Mapping[str, float],
    valid_range: tuple[float, float],
    target_unit: str,
) -> float | None:
    word, quoted_text = normalize_word(text), f"“{text.strip()}”"
    if word in MISSING_VALUES:
        return None
    parts = _QUANTITY.fullmatch(word)
    number = parse_number(parts["number"].strip()) if parts else None
    if parts is None or number is None:
        raise InvalidInputError(
            f"{quoted_text} is not a number. Write one number, or leave it blank.", code="invalid_number"
        )
    unit = parts["unit"] or unit
    if unit is None:
        raise InvalidInputError(
            f"{quoted_text} has no unit. Name the column thickness_nm or thickness_um, or add a column "
            "“unit”.",
            code="missing_unit",
        )
    if unit not in factors:
        raise InvalidInputError(
            f"The unit “{unit}” of {quoted_text} is not understood. Give the value in {target_unit}.",
            code="unknown_unit",
        )
    value = round(number * factors[unit], 9)
    minimum, maximum = valid_range
    if minimum <= value <= maximum:
        return value
    advice = "Check the value and its unit."
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", parts["number"].strip()):
        advice = "If its separator marks thousands, write it without one; otherwise check its unit."
    raise InvalidInputError(
        f"{quoted_text} reads as {value:g} {target_unit}, outside {minimum:g}–{maximum:g} {target_unit}. "
        + advice,
        code="value_out_of_range",
    )


def parse_number(digits: str) -> float | None:
    """Parse `digits`, or return None. A single point or comma is the decimal separator."""
    if re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", digits):
        return float(digits.replace(",", "."))
    if grouped := _GROUPED_NUMBER.fullmatch(digits):
        return float(digits.replace(grouped[1], "").replace(",", "."))
    return None


TEXT_PARSERS: dict[str, Callable[[str], str | None]] = {
    "patient_id": parse_label,
    "sex": parse_sex,
    "site": parse_label,
    "hospital_number": parse_label,
    "notes": parse_text,
    "biopsy": parse_serial,
    "preparation": parse_preparation,
    "diagnosis": parse_text,
    "gbm_class": parse_gbm_class,
    "file": parse_label,
    "glomerulus": parse_serial,
    "reader": parse_label,
}
