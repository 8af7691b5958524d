"""Dates as sheets spell them. The order of day and month is taken from evidence or given, never assumed."""

import calendar
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

from gbmcore.errors import InvalidInputError
from gbmcore.study.parsers import normalize_word

MIN_YEAR = 1900
_TIME = re.compile(r"[ t,]+\d{1,2}:\d\d[\d:.,+ -]*(z|utc|[ap]\.?m)?$")
_PARTS = re.compile(r"(?:[a-z]+day,? |(?:mon|tue|wed|thu|fri|sat|sun),? )?(\w+)[-/., ]+(\w+)[-/., ]+(\w+)")
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
_MONTHS = {
    name: month.value for month in calendar.Month for name in (month.name.lower(), month.name.lower()[:3])
}
_MONTHS["sept"] = calendar.SEPTEMBER.value
_ORDERS = ("dmy", "mdy", "ymd")


def find_readings(text: str) -> dict[str, date]:
    """Return the date that `text` is in each order, such as "dmy", in which it is one."""
    word = _ORDINAL.sub("", _TIME.sub("", normalize_word(text[:60])))
    if compact := re.fullmatch(r"(\d{4})(\d\d)(\d\d)|(\d{1,2})([a-z]{3})(\d{4})", word):  # ISO basic; SAS
        word = "-".join(filter(None, compact.groups()))
    readings = {}
    if match := _PARTS.fullmatch(word):
        for order in _ORDERS:
            day, month, year = (match[order.index(part) + 1] for part in "dmy")
            with suppress(ValueError):
                if len(day) <= 2 and len(month.lstrip("abcdefghijklmnopqrstuvwxyz")) <= 2:
                    readings[order] = _create_date(year, _MONTHS.get(month) or int(month), int(day))
    return readings


def infer_order(texts: Iterable[str]) -> str | None:
    """Return the only order that fits every date in `texts` whose spelling depends on a convention."""
    orders = set(_ORDERS)
    for text in texts:
        if not re.match(r"\s*\d{4}", text) and (readings := find_readings(text)):
            orders &= readings.keys()
    return orders.pop() if len(orders) == 1 else None


def parse_date(text: str, order: str | None) -> date:
    readings = find_readings(text)
    if not readings:
        raise InvalidInputError(
            f"“{text.strip()[:40]}” is not a date. Write it as 2024-01-31, or format the column as dates.",
            code="invalid_date",
        )
    if order in readings:
        return readings[order]
    dates = sorted(set(readings.values()))
    if order and len(dates) == 1 and re.match(r"\s*\d\d?\W+\d", text):
        raise InvalidInputError(
            f"“{text.strip()}” does not fit the order of day and month that the mapping gives.",
            code="conflicting_date_order",
        )
    if len(dates) > 1:
        raise InvalidInputError(
            f"“{text.strip()}” could be {' or '.join(f'{each.day} {each:%B %Y}' for each in dates)}. Give "
            "the order of day and month in the mapping, or write it as 2024-01-31.",
            code="ambiguous_date",
        )
    return dates[0]


def _create_date(year: str, month: int, day: int) -> date:
    """Return the date, or raise ValueError. A year of two digits is the latest that is not in the future."""
    if len(year) == 2:
        this_year = date.today().year
        return date(this_year - (this_year - int(year)) % 100, month, day)
    if int(year) < MIN_YEAR:
        raise ValueError(f"year {year} is before {MIN_YEAR}")
    return date(int(year), month, day)
