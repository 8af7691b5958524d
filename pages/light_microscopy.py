"""Glomerulosclerosis and IFTA: against thickness, by site, and with the model as one more reader."""

import streamlit as st

from gbmcore.reports.figures.slides import AXIS_TITLES, plot_against_thickness
from gbmcore.study.results.slides import SLIDE_METRICS, join_thickness
from gbmcore.study.results.tables import format_estimate
from gbmcore.web.context import get_current_study
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.analysis import is_ready, show_analysis_selector, show_figure, show_table

st.title("Light microscopy")
analysis = show_analysis_selector(get_current_study(), ["slides"], readings=False)
if not is_ready(analysis, "slide_agreement"):
    st.stop()
tables = analysis.tables
biopsies = join_thickness(tables)
if biopsies.empty:
    st.info(
        "Glomerulosclerosis and IFTA appear here once slides have been analysed or outlined, or a "
        "pathologist has typed them on a case."
    )
    show_page_link("slides", "Add slides")
    st.stop()

with st.container(horizontal=True):
    st.metric("Biopsies", len(biopsies))
    st.metric("Glomeruli", int(biopsies["glomerulus_count"].sum()))
    for metric, title in AXIS_TITLES.items():
        values = biopsies[metric].dropna()
        st.metric(f"{title}, median", f"{100 * values.median():.0f}" if len(values) else "–")

st.subheader("Against thickness")
associations = tables["slide_associations"]
if associations.empty:
    st.info("This needs biopsies that have both a slide's figures and a thickness.")
for column, (_, row) in zip(st.columns(len(AXIS_TITLES)), associations.iterrows(), strict=False):
    with column:
        show_figure(plot_against_thickness(biopsies, row["slide_metric"]), row["slide_metric"])
        st.caption(f"Spearman's ρ: {format_estimate(row, 'spearman_rho')}. Biopsies: {row['biopsies']}.")
show_page_link("clinical", "Relate them to clinical variables")

st.subheader("The model at each site")
if (scores := tables["slide_site_scores"]).empty:
    st.info(
        "This needs a model, and regions that were outlined without sight of its proposals, on slides of "
        "patients outside its training. Hold out a site to test it on another laboratory."
    )
else:
    show_table(
        scores,
        {
            "group": "Tested on",
            "external": "Held-out site",
            "slides": "Slides",
            "glomerulus_count": "Glomeruli",
        }
        | {"object_f1": "Object F1", "ifta_dice": "Dice of IFTA"},
    )

st.subheader("The model among the pathologists")
if (agreement := tables["slide_agreement"]).empty:
    st.info("This needs three slides that a pathologist has read by eye before seeing any outlines.")
else:
    show_table(
        agreement.assign(
            slide_metric=agreement["slide_metric"].map(SLIDE_METRICS),
            reader=agreement["reader"].fillna("(the model)"),
        ),
        {"slide_metric": "Figure", "reader": "Reader", "slides": "Slides", "icc": "ICC (95% CI)"}
        | {"difference": "Mean difference (95% CI)"},
    )
    st.caption(
        "Each reader is compared with the mean of the other pathologists' blind readings. The model is "
        "compared only on patients whom this study did not train it on."
    )
