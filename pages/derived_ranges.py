"""Reference ranges derived from the laboratory's own normal biopsies."""

import streamlit as st

from gbmcore.statistics.ranges import ESTIMATORS
from gbmcore.statistics.reference_limits import MIN_REFERENCE_PATIENTS
from gbmcore.study.results.derived_ranges import FROM_AGE_YEARS, TO_AGE_YEARS
from gbmcore.study.results.ranges import adopt_range, convert_derived_range, get_reference_ranges
from gbmcore.web.context import catch_and_show_errors, escape_markdown, get_current_study, queue_toast
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.analysis import is_ready, show_analysis_selector, show_table

study = get_current_study()
st.title("Derive a range")
st.caption(
    f"The limits are the mean ± 1.96 SD of patients aged {FROM_AGE_YEARS} to {TO_AGE_YEARS} whose "
    "resin-embedded biopsy a pathologist has classed as normal. Each patient counts once, and a range needs "
    f"{MIN_REFERENCE_PATIENTS} of them."
)
analysis = show_analysis_selector(study, ["derived_ranges"], readings=False)
if not is_ready(analysis, "derived_ranges"):
    st.stop()
table = analysis.tables["derived_ranges"]
if sites := table["site"].dropna().unique().tolist():
    site = st.selectbox("Site", sites, None, placeholder="All sites", key="site", width=280)
    table = table[table["site"] == site if site else table["site"].isna()]
show_table(
    table.assign(
        estimator=table["estimator"].map(ESTIMATORS).str.capitalize(),
        sex=table["sex"].fillna("either").str.capitalize(),
    ),
    {"estimator": "Estimator", "sex": "Sex", "patients": "Patients", "provisional_biopsies": "Provisional"}
    | {"lower_limit_nm": "Lower limit (nm, 95% CI)", "upper_limit_nm": "Upper limit (nm, 95% CI)"},
)
for note in table["note"].dropna().unique():
    st.info(f"A dash marks a range that is refused. {note}")

rows_by_range = {convert_derived_range(row): row for _, row in table[table["note"].isna()].iterrows()}
ranges = get_reference_ranges(study)
if rows_by_range and "frozen_at" not in analysis.facts:
    st.subheader("Use a range")
    # The label holds the limits, so that the choice is cleared if they change before the click.
    choices = {
        f"{ESTIMATORS[each.estimator].capitalize()}, {each.population}: {each.limits}": each
        for each in rows_by_range
    }
    if chosen := choices.get(
        st.selectbox("Range", choices, None, placeholder="Choose a range", width=560) or ""
    ):
        if rows_by_range[chosen]["provisional_biopsies"]:
            st.warning("This range rests partly on masks that no pathologist has checked.")
        if chosen in ranges:
            st.success("This range is in use.")
        else:
            for replaced in filter(chosen.overlaps, ranges):
                st.markdown(
                    escape_markdown(f"It takes the place of {replaced.limits} ({replaced.population}).")
                )
            if st.button("Use this range", type="primary"):
                with catch_and_show_errors():
                    adopt_range(study, chosen, expected=st.session_state["ranges_displayed"])
                    queue_toast("The range is saved.")
                    st.rerun()
st.session_state["ranges_displayed"] = ranges
show_page_link("ranges", "See or change the ranges in use")
