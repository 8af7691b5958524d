"""The tables of the Word document, as text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import batched

import numpy as np
import pandas as pd

from gbmcore.reports.figures.sites import ADJUSTMENT_TITLES
from gbmcore.reports.figures.values import format_variable, sort_sites
from gbmcore.statistics.estimates import get_estimate_columns
from gbmcore.statistics.ranges import ESTIMATORS
from gbmcore.study.results import agreement, characteristics, classes
from gbmcore.study.results.clinical import CATEGORY, NUMBER, OUTCOMES, format_association
from gbmcore.study.results.estimators import ESTIMATOR_TITLES
from gbmcore.study.results.methods import has_rows, has_site_estimates, select_derived_ranges
from gbmcore.study.results.tables import ALL, UNKNOWN, Tables, format_estimate, format_value, get_overall_row
from gbmcore.study.results.wording import format_p_value

MISSING = "–"
INDENT = "\u2003"  # starts a row that belongs to the heading above it
MAX_GROUP_COLUMN_COUNT = 5
_CHARACTERISTIC_TITLES = {
    "patients": "Patients",
    "biopsies": "Biopsies",
    "images": "Micrographs",
    "age_years": "Age (years)",
    "sex": "Sex",
    "preparation": "Preparation",
    "gbm_class": "Class",
    "direct_nm": "Direct mean (nm)",
    **OUTCOMES,
}
_SCORE_TITLES = {
    "biopsies": "Biopsies",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "mcc": "MCC",
}
_INTERVAL_NOTE = "Parentheses give 95% confidence intervals."

Grid = list[list[str]]  # the header, then the rows; a row of one cell is a heading across the table


@dataclass(frozen=True)
class ManuscriptTable:
    name: str  # its key in a citation
    title: str
    parts: list[Grid]
    note: str


def build_manuscript_tables(tables: Tables) -> list[ManuscriptTable]:
    """Return the tables for which the analysis has data, in the order in which the results cite them."""
    builders = (
        _build_characteristics,
        _build_agreement,
        _build_classification,
        _build_rounds,
        _build_sites,
        _build_clinical_associations,
        _build_derived_ranges,
    )
    return [table for build in builders if (table := build(tables))]


def _format_cells(row: pd.Series, titles: Mapping[str, str]) -> list[str]:
    """Format the columns `titles` of `row`, each as an estimate or else as a count."""
    return [
        format_estimate(row, name) if get_estimate_columns(name)[1] in row else _format_integer(row[name])
        for name in titles
    ]


def _format_integer(value: float) -> str:
    return MISSING if pd.isna(value) else f"{int(value):,}"


def _build_characteristics(tables: Tables) -> ManuscriptTable | None:
    if (table := tables["characteristics"]).empty:
        return None
    groups = dict(iter(table.groupby(["grouping", "group"], sort=False)))
    by_class = {
        "No class" if group == UNKNOWN else group.capitalize(): rows
        for (grouping, group), rows in groups.items()
        if grouping != "site"
    }
    sites = sort_sites(table["group"][(table["grouping"] == "site") & (table["group"] != UNKNOWN)])
    by_site = {site: groups["site", site] for site in sites}
    if ("site", UNKNOWN) in groups:
        by_site["No site"] = groups["site", UNKNOWN]
    overall = groups[ALL, ALL]
    parts = [_build_characteristic_grid("By class", overall, by_class, omitted="gbm_class")]
    if len(by_site) > 1:
        parts += [
            _build_characteristic_grid("By site", overall, dict(batch), omitted=None)
            for batch in batched(by_site.items(), MAX_GROUP_COLUMN_COUNT, strict=False)
        ]
    note = (
        "Values are n, n (%) or median (interquartile range) over the measured biopsies. A value in square "
        "brackets is the number of biopsies with data, where some have none. A dash marks a value that is "
        "missing or lies beyond a reporting limit. Thickness is the mean of the micrographs' medians."
    )
    title = f"Characteristics of the biopsies, by class{' and by site' * (len(parts) > 1)}"
    return ManuscriptTable("characteristics", title, parts, note)


def _build_characteristic_grid(
    corner: str, overall: pd.DataFrame, groups: Mapping[str, pd.DataFrame], *, omitted: str | None
) -> Grid:
    """Return a column per group. Every group has the rows of `overall`, in the same order."""
    grid, previous_title = [[corner, *groups]], None
    decimals = _count_decimals(overall)
    columns = [list(_iterate_characteristic_cells(rows, decimals)) for rows in groups.values()]
    for (_, row), *cells in zip(overall.iterrows(), *columns, strict=True):
        if not row["count"] or row["characteristic"] == omitted:
            continue
        title = _CHARACTERISTIC_TITLES.get(row["characteristic"]) or format_variable(row)
        if row["kind"] != CATEGORY:
            grid.append([title, *cells])
            continue
        if title != previous_title:
            grid.append([previous_title := title])
        is_typed = row["characteristic"] == characteristics.CLINICAL
        grid.append([INDENT + (row[CATEGORY] if is_typed else row[CATEGORY].capitalize()), *cells])
    return grid


def _count_decimals(overall: pd.DataFrame) -> list[int]:
    """Return each row's decimals. A clinical variable gets three significant digits over all biopsies."""
    magnitudes = overall[characteristics.QUARTILE_COLUMNS].abs().max(axis="columns").fillna(0)
    is_clinical = (overall["characteristic"] == characteristics.CLINICAL) & (magnitudes > 0)
    decimals = 2 * overall["characteristic"].str.endswith("_fraction")
    return (
        decimals.mask(is_clinical, 2 - np.floor(np.log10(magnitudes[is_clinical])))
        .clip(0)
        .astype(int)
        .tolist()
    )


def _iterate_characteristic_cells(rows: pd.DataFrame, decimals: list[int]) -> Iterator[str]:
    biopsy_count = rows["count"][rows["characteristic"] == "biopsies"].item()
    for row, precision in zip(rows.to_dict("records"), decimals, strict=True):
        count = f"{row['count']:,}"
        if row["kind"] == CATEGORY:
            yield MISSING if pd.isna(row["share"]) else f"{count} ({row['share']:.0%})"
        elif row["kind"] != NUMBER:
            yield count
        elif not row["count"]:
            yield MISSING
        else:
            lower, median, upper = (
                MISSING if pd.isna(row[name]) else f"{row[name]:z.{precision}f}".replace("-", "−")
                for name in characteristics.QUARTILE_COLUMNS
            )
            yield f"{median} ({lower} to {upper})" + (f" [{count}]" if row["count"] < biopsy_count else "")


def _build_agreement(tables: Tables) -> ManuscriptTable | None:
    titles = {"pairs": "Pairs", "bias_nm": "Bias (nm)", "lower_limit_nm": "Lower limit (nm)"}
    titles |= {"upper_limit_nm": "Upper limit (nm)", "icc": "ICC", "r_squared": "R²"}
    grid = [["Automatic estimator", *titles.values()]]
    for comparison, population in agreement.POPULATION_TITLES.items():
        filtered = get_overall_row(tables["agreement"], comparison=comparison)
        if filtered is None or (len(grid) > 1 and _format_integer(filtered["pairs"]) == grid[2][1]):
            continue  # no pairs, or the same ones again
        grid += [[population], [f"{INDENT}Filtered median", *_format_cells(filtered, titles)]]
        if has_rows(tables, "estimator_agreement"):
            grid += [
                [INDENT + ESTIMATOR_TITLES[row["estimator"]], *_format_cells(row, titles)]
                for _, row in tables["estimator_agreement"].iterrows()
                if row["comparison"] == comparison
            ]
    note = (
        f"{_INTERVAL_NOTE} Bias is automatic minus manual, and the limits are Bland–Altman limits of "
        "agreement. ICC, intraclass correlation coefficient."
    )
    title = "Agreement of each automatic estimator with the manual mean"
    return ManuscriptTable("agreement", title, [grid], note) if len(grid) > 1 else None


def _build_classification(tables: Tables) -> ManuscriptTable | None:
    order = (
        *(classes.CROSS_VALIDATED, classes.MAJORITY, classes.RANGE_RULE, classes.BESIDE_RANGE),
        *(
            classes.DECISIVE_RANGE_RULE,
            classes.BESIDE_DECISIVE_RANGE,
            classes.EXTERNAL,
            classes.EXTERNAL_MAJORITY,
        ),
    )
    grid = [
        [name, *_format_cells(row, _SCORE_TITLES)]
        for name in order
        if (row := get_overall_row(tables["classification"], evaluation=name)) is not None
    ]
    if has_rows(tables, "site_classification"):
        rows = tables["site_classification"]
        by_site = rows[rows["grouping"] != ALL]
        grid += [
            ["SVM, leave-one-site-out"],
            [f"{INDENT}All sites", *_format_cells(rows.iloc[0], _SCORE_TITLES)],
        ]
        grid += [
            [INDENT + site, *_format_cells(by_site[by_site["group"] == site].iloc[0], _SCORE_TITLES)]
            for site in sort_sites(by_site["group"])
        ]
    note = f"{_INTERVAL_NOTE} MCC, Matthews correlation coefficient; SVM, support vector machine."
    title = "Classification against the pathologist's class"
    return (
        ManuscriptTable("classification", title, [[["Method", *_SCORE_TITLES.values()], *grid]], note)
        if grid
        else None
    )


def _build_rounds(tables: Tables) -> ManuscriptTable | None:
    if (rounds := tables["rounds"]).empty:
        return None
    counts = {"round": "Round", "train_images": "Training images", "train_patches": "Training patches"}
    counts |= {"test_patches": "Test patches"}
    scores = {"accepted_iou": "IoU, accepted patches", "accepted_f1": "Dice, accepted patches"}
    scores |= {"drawn_iou": "IoU, drawn masks", "drawn_f1": "Dice, drawn masks", "share": "Fraction accepted"}
    counts, scores = (
        {name: titles[name] for name in titles if rounds[name].notna().any()} for titles in (counts, scores)
    )
    grid = [[*counts.values(), *scores.values()]] + [
        [
            *(_format_integer(row[name]) for name in counts),
            *(format_value(name, row[name]) for name in scores),
        ]
        for row in rounds.to_dict("records")
    ]
    sentences = {
        "Accepted patches are those of test patients; a model had proposed them, so their scores are "
        "optimistic.": "accepted_iou" in scores,
        "Drawn masks are of patients outside training, and are the same in every round.": "drawn_iou"
        in scores,
        "The fraction accepted is cumulative, of the patches with membrane.": True,
        "A dash marks a value that does not apply, as for a model that was not trained in this study.": any(
            MISSING in row for row in grid
        ),
        "IoU, intersection over union.": len(scores) > 1,
    }
    note = " ".join(sentence for sentence, applies in sentences.items() if applies)
    return ManuscriptTable("rounds", "Rounds of active learning", [grid], note)


def _build_sites(tables: Tables) -> ManuscriptTable | None:
    if not has_site_estimates(tables):
        return None
    differences = tables["site_differences"]
    reference = differences["reference_site"].iloc[0]
    titles = {
        "patients": "Patients",
        "reference_patients": f"Patients at {reference}",
        "difference_nm": "Difference (nm)",
    }
    grid = [["Model", *titles.values(), "P value"]]
    for site in sort_sites(differences["site"]):
        grid += [[f"{site} minus {reference}"]] + [
            [
                INDENT + ADJUSTMENT_TITLES[row["adjustment"]],
                *_format_cells(row, titles),
                format_p_value(row["p_value"]),
            ]
            for _, row in differences[differences["site"] == site].iterrows()
        ]
    notes = differences["note"].dropna().unique().tolist()
    note = " ".join(
        [_INTERVAL_NOTE, *(["A dash marks a difference that cannot be estimated."] * bool(notes)), *notes]
    )
    return ManuscriptTable("sites", "Differences in thickness between sites", [grid], note)


def _build_clinical_associations(tables: Tables) -> ManuscriptTable | None:
    if not has_rows(tables, "clinical_associations"):
        return None
    table = tables["clinical_associations"]
    has_estimate = table[["spearman_rho", "difference"]].notna().any(axis="columns")
    is_estimated = has_estimate.groupby([table["variable"], table["outcome"]]).transform("any")
    table = table[has_estimate | (table["is_reference"] & is_estimated)]
    if table.empty:
        return None
    grid = [["Variable", "Biopsies", "Spearman's ρ", "Mean", "Difference"]]
    for outcome, title in OUTCOMES.items():
        if len(rows := table[table["outcome"] == outcome]):
            grid.append([title])
        for _, row in rows.iterrows():
            label = format_variable(row) + ("" if pd.isna(row[CATEGORY]) else f": {row[CATEGORY]}")
            grid.append([INDENT + label, _format_integer(row["biopsies"]), *format_association(row)])
    note = (
        f"{_INTERVAL_NOTE} The mean and the difference are in the unit of the measurement. Variables and "
        "categories with too few patients for an estimate are omitted."
    )
    return ManuscriptTable("clinical", "Clinical variables against the measurements", [grid], note)


def _build_derived_ranges(tables: Tables) -> ManuscriptTable | None:
    if (ranges := select_derived_ranges(tables)).empty:
        return None
    titles = {
        "patients": "Patients",
        "lower_limit_nm": "Lower limit (nm)",
        "upper_limit_nm": "Upper limit (nm)",
    }
    grid = [["Site and sex", *titles.values()]]
    for estimator, rows in ranges.fillna({"site": "All sites", "sex": "either sex"}).groupby("estimator"):
        grid += [[ESTIMATORS[str(estimator)].capitalize()]] + [
            [f"{INDENT}{row['site']}, {row['sex']}", *_format_cells(row, titles)]
            for _, row in rows.iterrows()
        ]
    first = ranges.iloc[0]
    note = (
        f"{_INTERVAL_NOTE} Patients aged {first['from_age_years']} to {first['to_age_years']} years were "
        "eligible. Groups with too few patients are omitted."
    )
    return ManuscriptTable("ranges", "Reference limits derived from the normal biopsies", [grid], note)
