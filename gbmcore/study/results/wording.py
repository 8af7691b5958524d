"""Counts, lists and estimates as they are written in a sentence."""

from collections.abc import Iterable

import pandas as pd

from gbmcore.statistics.estimates import get_estimate_columns
from gbmcore.study.results.tables import format_value


def format_count(count: float, noun: str) -> str:
    """Return, for example, "1 biopsy" or "1,200 biopsies"."""
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}es" if noun.endswith("ch") else f"{noun}s"
    return f"{int(count):,} {noun if count == 1 else plural}"


def format_list(items: Iterable[str]) -> str:
    """Return, for example, "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def format_quantity(name: str, value: float) -> str:
    """Format a `value` of the column `name` with its unit."""
    return format_value(name, value) + (" nm" if name.endswith("_nm") else "")


def format_estimate_phrase(row: pd.Series, name: str) -> str:
    """Return, for example, "12 nm (95% CI 4 to 20)", or "undefined" if `row` has no value for `name`."""
    value, low, high = row[list(get_estimate_columns(name))]
    if pd.isna(value):
        return "undefined"
    interval = "" if pd.isna(low) else f" (95% CI {format_value(name, low)} to {format_value(name, high)})"
    return format_quantity(name, value) + interval


def format_equation(row: pd.Series) -> str:
    """Return the regression line of a `row` of agreement statistics, such as "y = 0.93x + 30"."""
    intercept = format_value("intercept_nm", row["intercept_nm"])
    sign = "−" if intercept.startswith("−") else "+"
    return f"y = {format_value('slope', row['slope'])}x {sign} {intercept.removeprefix('−')}"


def format_p_value(p_value: float) -> str:
    if pd.isna(p_value):
        return "–"
    return (
        "<0.001"
        if p_value < 0.001
        else ">0.99"
        if p_value > 0.99
        else f"{p_value:.{3 if p_value < 0.1 else 2}f}"
    )
