"""Clinical variables against thickness, foot-process width and deposits."""

import pandas as pd
import streamlit as st

from gbmcore.reports.figures.clinical import plot_clinical_variable
from gbmcore.reports.figures.values import format_variable
from gbmcore.study.results.clinical import (
    FINDING_OUTCOMES,
    OUTCOMES,
    format_association,
    join_clinical_outcomes,
)
from gbmcore.web.context import get_current_study
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.analysis import is_ready, show_analysis_selector, show_figure

st.title("Clinical variables")
analysis = show_analysis_selector(get_current_study(), ["clinical"], readings=False)
if not is_ready(analysis, "clinical_associations"):
    st.stop()
if (associations := analysis.tables["clinical_associations"]).empty:
    st.info(
        "Numeric and categorical variables, such as eGFR or proteinuria, are related to the measurements "
        "here once a sheet has supplied them for measured biopsies."
    )
    show_page_link("sheets", "Import a sheet")
    st.stop()

with st.container(horizontal=True):
    measured = [name for name in OUTCOMES if associations["outcome"].eq(name).any()]
    outcome = st.selectbox(
        "Measurement", measured, format_func=OUTCOMES.__getitem__, key="outcome", width=320
    )
    associations = associations[associations["outcome"] == outcome]
    variable = st.selectbox("Plotted variable", associations["variable"].unique(), key="variable", width=320)
if outcome in FINDING_OUTCOMES:
    st.caption("Until a pathologist has checked them, slits and deposits are a model's proposals.")
points = join_clinical_outcomes(analysis.tables).dropna(subset=outcome)
if len(points := points[points["variable"] == variable]):
    show_figure(plot_clinical_variable(points, outcome), "clinical")
rows = [
    [format_variable(row), row["category"], row["biopsies"], row["patients"], *format_association(row)]
    for _, row in associations.iterrows()
]
titles = [
    "Variable",
    "Category",
    "Biopsies",
    "Patients",
    "Spearman's ρ (95% CI)",
    "Mean",
    "Difference (95% CI)",
]
st.dataframe(pd.DataFrame(rows, columns=titles), hide_index=True, placeholder="–")
st.caption(
    "A number is related by its rank, and a category by its difference from the most frequent one. An "
    "estimate needs five patients. Values given as a limit, such as >60, are tied with every value beyond "
    "it. These results are exploratory: they are adjusted neither for each other nor for their number."
)
