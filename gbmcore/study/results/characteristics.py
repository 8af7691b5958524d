"""The characteristics of the measured biopsies, by class and by site: a manuscript's Table 1."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gbmcore.statistics.pooling import compute_quartiles
from gbmcore.statistics.scores import CLASSES
from gbmcore.study.parsers import PREPARATIONS, SEXES
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.clinical import CATEGORY, NUMBER, OUTCOMES, add_outcomes, join_clinical_outcomes
from gbmcore.study.results.tables import ALL, MEAN_OF_MEDIANS_COLUMN, UNKNOWN, Tables

COUNT = "count"
CLINICAL = "clinical"  # the `characteristic` of a row that describes a clinical variable
QUARTILE_COLUMNS = ["lower_quartile", "median", "upper_quartile"]
MAX_CATEGORY_COUNT = 8  # a clinical variable with more is closer to free text than to a classification
_CATEGORIES = {"sex": SEXES, "preparation": PREPARATIONS, "gbm_class": CLASSES}
_MEASUREMENTS = [MEAN_OF_MEDIANS_COLUMN, "direct_nm", *list(OUTCOMES)[1:]]
_COLUMN_TYPES = {
    **dict.fromkeys(["grouping", "group", "characteristic", "variable", "kind", "unit", "category"], "str"),
    "count": int,
    **dict.fromkeys(["share", *QUARTILE_COLUMNS], float),
}
_FAR_BEYOND_LIMIT = 1e30  # finite, because interpolating a quantile with infinity gives NaN at weight 0


def prepare_characteristic_inputs(tables: Tables) -> tuple[pd.DataFrame, pd.DataFrame]:
    biopsies = add_outcomes(tables).dropna(subset=MEAN_OF_MEDIANS_COLUMN)
    return biopsies, join_clinical_outcomes(tables).dropna(subset=MEAN_OF_MEDIANS_COLUMN)


def build_characteristic_tables(biopsies: pd.DataFrame, clinical_values: pd.DataFrame) -> Tables:
    """Return a row per group and characteristic, or per category of a categorical one."""
    rows = [
        {"grouping": grouping, "group": group} | row
        for grouping, group, members in _iterate_groups(biopsies)
        for row in (*_describe_biopsies(members), *_describe_clinical_values(clinical_values, members))
    ]
    return {"characteristics": pd.DataFrame(rows, columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)}


compute_characteristic_tables = BackgroundTask(build_characteristic_tables)


def _iterate_groups(biopsies: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    if biopsies.empty:
        return
    yield ALL, ALL, biopsies
    classes = biopsies["gbm_class"].fillna(UNKNOWN)
    for name in (*CLASSES, UNKNOWN):
        if len(members := biopsies[classes == name]):
            yield "class", name, members
    for site, members in biopsies.groupby(biopsies["site"].fillna(UNKNOWN)):
        yield "site", str(site), members


def _describe_biopsies(biopsies: pd.DataFrame) -> Iterator[dict[str, Any]]:
    counts = {
        "patients": biopsies["patient_id"].nunique(),
        "biopsies": len(biopsies),
        "images": biopsies["images"].sum(),
    }
    for name, count in counts.items():
        yield {"characteristic": name, "kind": COUNT, "count": count}
    yield {"characteristic": "age_years"} | _describe_numbers(biopsies["age_years"].to_numpy(float))
    for name, categories in _CATEGORIES.items():
        for row in _describe_categories(biopsies[name].fillna(UNKNOWN), (*categories, UNKNOWN)):
            yield {"characteristic": name} | row
    for name in _MEASUREMENTS:
        yield {"characteristic": name} | _describe_numbers(biopsies[name].to_numpy(float))


def _describe_clinical_values(values: pd.DataFrame, biopsies: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for variable, every_row in values.groupby("variable", sort=False):
        labels = {"characteristic": CLINICAL, "variable": variable, "unit": every_row["unit"].iloc[0]}
        rows = every_row[every_row["biopsy_id"].isin(biopsies["biopsy_id"])]
        if every_row["kind"].iloc[0] == NUMBER:
            offsets = rows["censoring"].map({"<": -_FAR_BEYOND_LIMIT, ">": _FAR_BEYOND_LIMIT}).fillna(0)
            yield labels | _describe_numbers(rows["number"].to_numpy(float), offsets.to_numpy(float))
        elif len(categories := sorted(every_row[CATEGORY].unique())) <= MAX_CATEGORY_COUNT:
            yield from (labels | row for row in _describe_categories(rows[CATEGORY], tuple(categories)))


def _describe_numbers(values: np.ndarray, censoring_offsets: np.ndarray | float = 0) -> dict[str, Any]:
    """Return the count and quartiles of the known `values`. One that a censored value can move is NaN."""
    is_known = ~np.isnan(values)
    row: dict[str, Any] = {"kind": NUMBER, "count": is_known.sum()}
    if is_known.any():
        quartiles = np.array(compute_quartiles(values[is_known]))
        bounds = [
            compute_quartiles((values + select(censoring_offsets, 0))[is_known])
            for select in (np.minimum, np.maximum)
        ]
        row |= dict(
            zip(QUARTILE_COLUMNS, np.where(np.equal(bounds[0], bounds[1]), quartiles, np.nan), strict=True)
        )
    return row


def _describe_categories(values: pd.Series, categories: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    counts = values.value_counts().to_dict()
    for name in categories:
        count = counts.get(name, 0)
        yield {"kind": CATEGORY, "category": name, "count": count, "share": count / (len(values) or np.nan)}
