"""The selection, input records and table helpers that all parts of an analysis share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gbmcore.statistics.estimates import get_estimate_columns
from gbmcore.statistics.ranges import Ranges
from gbmcore.store.results import StudySummaryRow
from gbmcore.stored_keys import store_as

Tables = dict[str, pd.DataFrame]

MASKS = {
    "best": "Best mask of each image",
    "reviewed": "Drawn or accepted masks only",
    "automatic": "Untouched predictions only",
}
GROUPINGS = ("site", "magnification", "preparation")
ALL = "all"
UNKNOWN = "unknown"
# Tables with a row per biopsy are exported and frozen with the mean of the images' medians under this key.
MEAN_OF_MEDIANS_COLUMN = "median_nm"


@dataclass(frozen=True)
class Selection:
    masks: str = store_as("masks", "best")  # a key of MASKS
    unblinded: bool = store_as("unblinded", False)  # whether unblinded manual readings are included
    extra_features: str = store_as("extra_features", "")  # the SVM's OPTIONAL_FEATURES, joined by spaces


@dataclass(frozen=True)
class Records:
    """The study at one revision, as gbmcore.store.results reads it."""

    summary: StudySummaryRow
    settings: Mapping[str, object]  # by column of the study table
    biopsies: pd.DataFrame
    images: pd.DataFrame
    measurements: pd.DataFrame
    readings: pd.DataFrame
    drawn_scores: pd.DataFrame
    decided_patches: pd.DataFrame
    paired_verdicts: pd.DataFrame
    rounds: pd.DataFrame
    ranges: Ranges
    clinical: pd.DataFrame
    findings: pd.DataFrame
    slides: pd.DataFrame
    slide_readings: pd.DataFrame
    typed_findings: Mapping[int, str]  # the JSON of each case's form, by biopsy id


def merge_tables(*parts: Tables) -> Tables:
    """Return the tables of all `parts`, with their coverage tables concatenated."""
    coverage = pd.concat([part["coverage"] for part in parts if "coverage" in part], ignore_index=True)
    return {name: table for part in parts for name, table in part.items()} | {"coverage": coverage}


def iterate_groups(table: pd.DataFrame) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    """Yield (labels, rows) for the whole `table`, and then for each group of each of GROUPINGS."""
    if table.empty:
        return
    yield {"grouping": ALL, "group": ALL}, table
    for grouping in GROUPINGS:
        for group, rows in table.groupby(table[grouping].fillna(UNKNOWN)):
            yield {"grouping": grouping, "group": str(group)}, rows


def build_coverage_table(
    topic: str, *, included: Mapping[Any, int], excluded: Mapping[Any, int]
) -> pd.DataFrame:
    """Return the `included` and `excluded` counts. Each key completes the phrase "12 images …"."""
    rows = [
        (topic, is_included, description, int(count))
        for is_included, counts in ((True, included), (False, excluded))
        for description, count in counts.items()
        if count
    ]
    types = {"topic": "str", "included": bool, "which": "str", "count": int}
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def format_coverage_sentence(tables: Tables, topic: str) -> str:
    """Return, for example: "Images included: 80 with a drawn mask. Left out: 2 with no scale"."""
    rows = tables["coverage"][tables["coverage"]["topic"] == topic]
    included, excluded = (
        ", ".join(f"{count:,} {description}" for description, count in side[["which", "count"]].to_numpy())
        or "none"
        for side in (rows[rows["included"]], rows[~rows["included"]])
    )
    return f"{topic.capitalize()} included: {included}. Left out: {excluded}."


def get_overall_row(table: pd.DataFrame, **labels: str) -> pd.Series | None:
    """Return the row with `labels` that is not split by group or reader, or None."""
    if table.empty:
        return None
    matches = table[(table[["grouping", *labels]] == [ALL, *labels.values()]).all(axis="columns")]
    return None if matches.empty else matches.iloc[0]  # all readers together come before each by name


def format_value(name: str, value: float) -> str:
    """Format a `value` of the column `name`: whole nanometres, and otherwise two decimals."""
    if pd.isna(value):
        return "–"
    return (f"{value:z.0f}" if name.endswith("_nm") else f"{value:z.2f}").replace("-", "−")


def format_estimate(row: pd.Series, name: str) -> str:
    """Format the estimate `name` with its interval, such as "0.85 (0.78 to 0.91)"."""
    value, low, high = (format_value(name, row[column]) for column in get_estimate_columns(name))
    return value if low == "–" else f"{value} ({low} to {high})"
