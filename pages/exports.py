"""Download an analysis, or freeze one under a name."""

import pandas as pd
import streamlit as st

from gbmcore.reports.export import create_export_zip
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.results.frozen import freeze_analysis, list_frozen_analyses
from gbmcore.web.context import catch_and_show_errors, get_current_study, queue_toast
from gbmcore.web.views.analysis import choose_analysis


def measure_pending() -> None:
    status = st.empty()

    def show_progress(image_count: int) -> None:
        status.info(f"Measuring first. Images to go: {image_count:,}.", icon="spinner")

    # An unusable model must not block the export of finished results. Pending predictions still do.
    with catch_and_show_errors():
        catch_up(study, show_progress)
    status.empty()


study = get_current_study()
st.title("Exports")
frozen, selection = choose_analysis(study, features=True)
download_column, freeze_column = st.columns(2, gap="large")

with download_column:
    st.subheader("Download")
    st.markdown(
        "One ZIP file with the tidy tables (CSV and Excel), a data dictionary, the figures, which open "
        "with no network, and methods filled in from what was really run."
    )
    manuscript = st.checkbox(
        "Add the manuscript: figures for a journal and a Word document",
        value=True,
        help="It has methods, results, tables and legends, and a script that recomputes the results.",
    )
    st.info(
        "**De-identified.** `patient_id` is the study's pseudonym, so it must not be a name or a hospital "
        "number. Hospital numbers, notes, file names, headers and captions are never exported. "
        "Diagnoses, sites, readers and biopsy labels become codes, and ages over 89 become 90.",
        icon=":material/shield:",
    )
    free_text = st.checkbox("Keep diagnoses, sites, readers' names, labels and all ages as typed")
    if free_text:
        st.warning("Typed text can identify a person. Read it before you share this file.")
    micrographs = manuscript and st.checkbox("Show a micrograph in the manuscript's figures")
    if micrographs:
        st.warning("Its caption is removed, but check the figures for any text printed over the tissue.")
    withdrawn_count = sum(each.withdrawn for each in list_frozen_analyses(study) if each.name == frozen)
    include_withdrawn = withdrawn_count > 0 and st.checkbox(
        f"Include the rows of patients who have since withdrawn ({withdrawn_count})"
    )
    if st.button("Prepare the download", type="primary"):
        with catch_and_show_errors():
            if frozen is None:
                measure_pending()
            progress = st.progress(0.0)
            try:
                content = create_export_zip(
                    study,
                    selection,
                    frozen=frozen,
                    free_text=free_text,
                    include_withdrawn=include_withdrawn,
                    manuscript=manuscript,
                    micrographs=micrographs,
                    on_step=lambda fraction, step: progress.progress(fraction, f"{step}…"),
                )
            finally:
                progress.empty()
            st.download_button(
                "Download gbm-results.zip",
                content,
                "gbm-results.zip",
                "application/zip",
                type="primary",
                on_click="ignore",
                icon=":material/download:",
            )
    st.caption("Every export is recorded in the audit trail.")

if not study.user.can_call(freeze_analysis):
    st.stop()

with freeze_column:
    st.subheader("Freeze")
    st.markdown(
        "A frozen analysis gives the same numbers later, whatever is added or corrected. Choose it under "
        "**Analysis** here and on the pages of results."
    )
    with st.form("freeze", border=False):
        name = st.text_input("Name", placeholder="First submission", disabled=frozen is not None)
        if st.form_submit_button("Freeze the live analysis", disabled=frozen is not None):
            with catch_and_show_errors():
                measure_pending()
                with st.spinner("Computing every table…", show_time=True):
                    freeze_analysis(study, name, selection)
                queue_toast("The analysis is frozen.")
                st.rerun()

if analyses := list_frozen_analyses(study):
    st.subheader("Frozen analyses")
    rows = [
        (each.name, f"{each.frozen_at:%Y-%m-%d %H:%M}", each.frozen_by, each.patients, each.caution)
        for each in analyses
    ]
    table = pd.DataFrame(rows, columns=["Name", "Frozen (UTC)", "By", "Patients", "Caution"])
    st.dataframe(table, hide_index=True, placeholder="–")
