"""Clinical variables against thickness, the other findings and light microscopy. Dates are not analysed."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from gbmcore.statistics.correlation import estimate_rank_correlation, recensor_values
from gbmcore.statistics.estimates import Estimate, flatten_estimates, get_estimate_columns
from gbmcore.statistics.group_differences import estimate_group_differences
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.slides import SLIDE_METRICS
from gbmcore.study.results.tables import MEAN_OF_MEDIANS_COLUMN, Tables, format_estimate, format_value

FINDING_OUTCOMES = ("foot_process_width_nm", "deposit_fraction")
SLIDE_OUTCOMES = ("sclerotic_fraction", "ifta_fraction")
# The keys are columns of a table with a row per biopsy, and values of the exported column `outcome`.
OUTCOMES = {
    MEAN_OF_MEDIANS_COLUMN: "Thickness (nm)",
    "foot_process_width_nm": "Foot-process width (nm)",
    "deposit_fraction": "Fraction of the wall with deposits",
    **{name: SLIDE_METRICS[name] for name in SLIDE_OUTCOMES},
}
NUMBER, CATEGORY = "number", "category"


def add_outcomes(tables: Tables) -> pd.DataFrame:
    """Return the table `patients` with a column for each of OUTCOMES, which is NaN where not measured."""
    biopsies = tables["patients"]
    for table_name, names in (("biopsy_findings", FINDING_OUTCOMES), ("biopsy_slides", SLIDE_OUTCOMES)):
        # An analysis that an earlier release froze may lack the table.
        table = tables.get(table_name, pd.DataFrame(columns=["biopsy_id", *names])).set_index("biopsy_id")
        biopsies = biopsies.assign(
            **{name: biopsies["biopsy_id"].map(table[name]).astype(float) for name in names}
        )
    return biopsies


def join_clinical_outcomes(tables: Tables) -> pd.DataFrame:
    """Return a row per biopsy and clinical variable that is not a date, with a column per outcome."""
    if "clinical_values" not in tables:  # an analysis frozen before format 3
        return pd.DataFrame(columns=["variable", "kind", *OUTCOMES])
    values = tables["clinical_values"]
    return values[values["kind"].isin([NUMBER, CATEGORY])].merge(
        add_outcomes(tables)[["biopsy_id", *OUTCOMES]], on="biopsy_id"
    )


@BackgroundTask
def compute_clinical_tables(values: pd.DataFrame) -> Tables:
    """Relate each variable of `values`, from `join_clinical_outcomes`, to each outcome that is measured."""
    rows = [
        of_variable.iloc[0][["variable", "kind", "unit"]].to_dict() | row
        for _, of_variable in values.groupby("variable", sort=False)
        for outcome in OUTCOMES
        for row in _iterate_associations(of_variable.dropna(subset=outcome), outcome)
    ]
    table = pd.DataFrame(rows)
    types = {"unit": "str", "category": "str", "outcome_mean": float}
    return {"clinical_associations": table.astype(types) if rows else table}


def _iterate_associations(rows: pd.DataFrame, outcome: str) -> Iterator[dict[str, Any]]:
    """Yield one row for a numeric variable, and one per category for a categorical one."""
    if rows.empty:
        return
    if rows["kind"].iloc[0] == NUMBER:
        numbers = recensor_values(rows["number"], rows["censoring"])
        rho = estimate_rank_correlation(numbers, rows[outcome], rows["patient_id"])
        yield _create_row(rows, outcome, spearman_rho=rho)
        return
    differences = {
        each.group: each.difference
        for each in estimate_group_differences(rows, value=outcome, group=CATEGORY)
    }
    # The reference category, which has no difference, comes first.
    for category, members in sorted(rows.groupby(CATEGORY), key=lambda item: item[0] in differences):
        yield _create_row(
            members,
            outcome,
            category=category,
            is_reference=category not in differences,
            outcome_mean=members[outcome].mean(),
            difference=differences.get(str(category), Estimate(None)),
        )


def _create_row(rows: pd.DataFrame, outcome: str, **values: Any) -> dict[str, Any]:
    defaults = {
        "category": None,
        "outcome": outcome,
        "biopsies": len(rows),
        "patients": rows["patient_id"].nunique(),
        "censored_biopsies": rows["censoring"].count(),
        "spearman_rho": Estimate(None),
        "outcome_mean": None,
        "is_reference": False,
        "difference": Estimate(None),
    }
    return flatten_estimates(**defaults | values)


def format_association(row: pd.Series) -> list[str]:
    """Return Spearman's ρ, the mean and the difference of a `row` of the table `clinical_associations`."""
    name = row["outcome"]  # gives the precision of the mean and the difference
    difference = row[list(get_estimate_columns("difference"))].set_axis(get_estimate_columns(name))
    return [
        format_estimate(row, "spearman_rho"),
        format_value(name, row["outcome_mean"]),
        "Reference" if row["is_reference"] else format_estimate(difference, name),
    ]
