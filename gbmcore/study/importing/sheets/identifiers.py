"""Recognising columns that identify people, which must not be kept as a number or a category."""

import re
from collections.abc import Sequence

from gbmcore.limits import MAX_CATEGORIES
from gbmcore.study.importing.sheets.dates import find_readings
from gbmcore.study.parsers import is_person_name, normalize_word

MAX_CATEGORY_CHARACTERS = 60
MIN_VALUES_FOR_UNIQUENESS = 8  # fewer values of a true category may well all differ

_IDENTIFYING_HEADING = re.compile(
    r"^((patient|pt|first|last|middle|full|given|family|maiden|subject)s? ?)*names?$"
    r"|\b(surname|forename|initials|nome|cognome|nom|pr[eé]nom|vorname|nachname|nombre|apellidos?"
    r"|mrn|ssn|nhs|(tele)?phone|e ?mail|address|zip|post ?code|postal|accession|hospital (no|number|id)"
    r"|physician|doctor|nephrologist|clinician|surgeon)\b"
)
_DATE_HEADING = re.compile(r"\b(date|dob|born|yob|birth ?(date|day|year)|year of birth)\b")
_SERIAL_NUMBER = re.compile(r"0\d{3,}|\d{7,}(?<!000)")  # a count such as 4500000 is rounded


def diagnose_column(heading: str, values: Sequence[str], *, is_category: bool) -> str | None:
    """Return why the non-blank `values` under `heading` cannot be a number or a category, or None."""
    words = re.sub(r"[\W_]+", " ", normalize_word(heading)).strip()
    distinct = set(map(normalize_word, values))
    if _DATE_HEADING.search(words) or (distinct and all(map(find_readings, distinct))):
        return "It holds dates. Keep it as a date, which stays out of de-identified exports."
    if _IDENTIFYING_HEADING.search(words) or (distinct and all(map(_SERIAL_NUMBER.fullmatch, distinct))):
        return "It seems to identify people. Leave it out, or read it as the hospital number or as notes."
    if not is_category:
        return None
    # A diagnosis such as "Minimal change" has the form of a name too, but it is repeated.
    name_count = sum(map(is_person_name, {value for value in values if value.istitle() or value.isupper()}))
    is_unique = len(distinct) == len(values)
    if (is_unique and len(values) >= MIN_VALUES_FOR_UNIQUENESS) or name_count > max(len(values) / 2, 1):
        return "Its values look like names or free text, as few repeat. Leave it out, or read it as notes."
    if len(distinct) > MAX_CATEGORIES or any(len(value) > MAX_CATEGORY_CHARACTERS for value in distinct):
        return (
            f"A category has at most {MAX_CATEGORIES} different values of up to {MAX_CATEGORY_CHARACTERS} "
            "characters. Leave it out, or read it as notes."
        )
    return None
