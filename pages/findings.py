"""Foot processes, deposits and lamellation by class and diagnosis, and the model against readers' checks."""

import pandas as pd
import streamlit as st

from gbmcore.reports.figures.findings import plot_finding_groups, plot_finding_pairs
from gbmcore.statistics.estimates import get_estimate_columns
from gbmcore.statistics.findings import FINDING_BY_FIELD
from gbmcore.statistics.findings_text import DEFINITIONS, METRIC_NAMES, format_metric
from gbmcore.study.results.findings import COMPARED_METRICS
from gbmcore.study.results.tables import format_estimate
from gbmcore.web.context import get_current_study
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.analysis import is_ready, show_analysis_selector, show_figure

GROUP_TABLES = {
    "gbm_class": ("findings_by_class", "Class"),
    "diagnosis": ("findings_by_diagnosis", "Diagnosis"),
}
QUARTILE_TITLES = {"median": "Median", "lower_quartile": "Lower quartile", "upper_quartile": "Upper quartile"}


def format_metric_estimate(row: pd.Series, name: str) -> str:
    value, low, high = (format_metric(row["metric"], row[column]) for column in get_estimate_columns(name))
    return value if low == "–" else f"{value} ({low} to {high})"


st.title("Foot processes and deposits")
analysis = show_analysis_selector(get_current_study(), ["findings"], readings=False)
tables = analysis.tables
if "biopsy_findings" not in tables:
    st.info("This analysis was frozen before foot processes and deposits were measured. Choose the live one.")
    st.stop()
biopsies = tables["biopsy_findings"]
if biopsies[list(METRIC_NAMES)].isna().all(axis=None):
    st.info(
        "No biopsy has these findings yet. They appear once a pathologist has checked an image's slits or "
        "deposits, or a round's model has proposed them. A model from an earlier release proposes none."
    )
    show_page_link("models", "See the models")
    st.stop()

metric = st.segmented_control(
    "Finding",
    METRIC_NAMES,
    format_func=METRIC_NAMES.__getitem__,
    default=next(iter(METRIC_NAMES)),
    required=True,
    key="finding",
    bind="query-params",
    label_visibility="collapsed",
)
measured = biopsies.dropna(subset=metric)
if measured.empty:
    st.info("No biopsy has this finding yet. The Thickness page gives each biopsy's reason.")
    st.stop()
if proposal_count := measured[f"{FINDING_BY_FIELD[metric]}_proposal"].sum():
    st.info(
        f"In {proposal_count:,} of {len(measured):,} biopsies this finding is a proposal from a model "
        "trained on simulated micrographs, which no pathologist has checked.",
        icon=":material/hourglass_top:",
    )
st.caption(f"A point is a biopsy; {len(measured):,} of {len(biopsies):,} have this finding. {DEFINITIONS}")
if not is_ready(analysis, "findings_by_class"):
    st.stop()

for label_column, (table_name, title) in GROUP_TABLES.items():
    st.subheader(f"By {title.lower()}")
    groups = tables[table_name][tables[table_name]["metric"] == metric]
    show_figure(plot_finding_groups(measured, groups, label_column, metric), label_column)
    rows = [
        {title: "not recorded" if pd.isna(row[label_column]) else row[label_column]}
        | {"Biopsies": row["biopsies"], "Proposals": row["proposal_biopsies"]}
        | {heading: format_metric(metric, row[name]) for name, heading in QUARTILE_TITLES.items()}
        for _, row in groups.iterrows()
    ]
    st.dataframe(rows, hide_index=True)

st.subheader("Automatic against checked")
agreement = tables["finding_agreement"]
if metric not in COMPARED_METRICS:
    st.info("Readers do not mark lamellation in the viewer, so there is nothing to compare it with.")
elif agreement.empty or (agreement := agreement[agreement["metric"] == metric]).empty:
    st.info("This needs at least three images that have both the model's value and a pathologist's.")
else:
    pairs = tables["finding_pairs"]
    show_figure(plot_finding_pairs(pairs[pairs["metric"] == metric], metric), "pairs")
    rows = [
        {
            "Patients": row["comparison"].capitalize(),
            "Images": row["pairs"],
            "Automatic − checked": format_metric_estimate(row, "bias"),
            "Mean absolute error": format_metric_estimate(row, "mean_absolute_error"),
            "ICC": format_estimate(row, "icc"),
        }
        for _, row in agreement.iterrows()
    ]
    st.dataframe(rows, hide_index=True)
    st.caption(
        "Brackets hold 95% intervals. A reader who starts from the model's proposal tends to agree with it, "
        "so this agreement is optimistic."
    )
