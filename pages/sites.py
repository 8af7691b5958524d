"""Differences in thickness between sites, and the SVM on a site that it has not learnt from."""

import streamlit as st

from gbmcore.reports.figures.sites import ADJUSTMENT_TITLES, plot_site_differences, plot_thickness_by_site
from gbmcore.study.results.cohort import IMAGES
from gbmcore.study.results.sites import select_site_biopsies
from gbmcore.study.results.wording import format_p_value
from gbmcore.web.context import get_current_study
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.analysis import (
    is_ready,
    show_analysis_selector,
    show_coverage,
    show_figure,
    show_table,
)

st.title("Sites")
analysis = show_analysis_selector(get_current_study(), ["sites"], readings=False, features=True)
if not is_ready(analysis, "site_differences"):
    st.stop()
differences, scores = analysis.tables["site_differences"], analysis.tables["site_classification"]
if differences.empty:
    st.info("Sites are compared here once patients of two sites have been measured.")
    show_page_link("patients", "Record each patient's site")
    st.stop()

show_coverage(analysis, IMAGES)
left, right = st.columns(2)
with left:
    show_figure(plot_thickness_by_site(select_site_biopsies(analysis.tables["patients"])), "by_site")
if differences["difference_nm"].notna().any():
    with right:
        show_figure(plot_site_differences(differences), "differences")
st.subheader("Difference from the largest site")
show_table(
    differences.sort_values("site", kind="stable").assign(
        adjustment=differences["adjustment"].map(ADJUSTMENT_TITLES),
        p_value=differences["p_value"].map(format_p_value),
    ),
    {"site": "Site", "reference_site": "Compared with", "adjustment": "Model", "patients": "Patients"}
    | {"difference_nm": "Difference (nm, 95% CI)", "p_value": "P value"},
)
for note in differences["note"].dropna().unique():
    st.warning(f"A dash marks a difference that cannot be estimated. {note}")
st.caption(
    "A site differs only if its interval excludes zero. Without the class, the difference includes any "
    "difference in the sites' diseases. With it, part of a technical difference can be hidden, because the "
    "class depends on thickness. With more than two sites, the intervals are widened to hold together."
)

st.subheader("Leave-one-site-out classification")
if scores.empty:
    st.info("This needs classed patients at one site, and two classes of two patients each at the others.")
else:
    show_table(
        scores,
        {"group": "Tested on", "biopsies": "Biopsies", "accuracy": "Accuracy", "mcc": "MCC"}
        | {"predicted_classes": "Classes that the SVM used"},
    )
    if scores["predicted_classes"].eq(1).any():
        st.warning("Where the SVM used one class, it gave every biopsy of that site the same class.")
    st.caption("Each site is classed by an SVM that learnt only from other sites, and from no held-out site.")
