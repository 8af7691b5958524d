"""Import and export the masks and calipers of many micrographs at once."""

import pandas as pd
import streamlit as st

from gbmcore.study.annotation.bulk import caliper_import, exporter
from gbmcore.web.context import catch_and_show_errors, get_current_study
from gbmcore.web.views.annotation_import import show_annotation_import
from gbmcore.web.views.sheet_records import clear_selection, select_records, show_removal
from gbmcore.web.views.view_selector import select_view

VIEWS = {"import": "Import", "calipers": "Imported caliper lines", "export": "Export"}


def show_imported_calipers() -> None:
    readings = [
        (row["image_id"], row["reader"], row["patient_id"], row["file_name"], f"{row['line_count']:,}")
        for row in caliper_import.list_imported_readings(study)
    ]
    if not readings:
        st.info("No caliper lines have been imported. The lengths of Results tables are under Import sheets.")
        return
    table = pd.DataFrame([row[1:] for row in readings], columns=["Reader", "Patient", "Image", "Lines"])
    if selection := select_records(readings, table, key="imported calipers"):
        keys = [row[:2] for row in selection]
        show_removal(lambda: caliper_import.remove_imported_readings(study, keys), len(keys))


def show_export() -> None:
    st.write(
        "The download has the mask that is measured on each micrograph, with its exclusions, and a table of "
        "every single caliper value. The QuPath and ImageJ files also hold the caliper lines."
    )
    file_format = st.radio(
        "Format", exporter.FORMATS, format_func=exporter.FORMATS.__getitem__, horizontal=True
    )
    automatic = st.checkbox("Add the automatic masks that nobody has checked")
    free_text = st.checkbox("Keep the micrographs' file names and the readers' names")
    if free_text:
        st.warning("A file name can identify a person. Read the names before you share this download.")
    if st.button("Prepare the download", type="primary"):
        progress_bar = st.progress(0.0, "Writing the masks…")
        with catch_and_show_errors():
            content = exporter.create_annotations_zip(
                study,
                file_format,
                automatic=automatic,
                free_text=free_text,
                on_progress=lambda done, total: progress_bar.progress(done / total, "Writing the masks…"),
            )
            name = f"gbm-annotations-{file_format}.zip"
            st.download_button(
                f"Download {name}",
                content,
                name,
                "application/zip",
                on_click="ignore",
                icon=":material/download:",
            )
        progress_bar.empty()
    st.caption("Every export is recorded in the audit trail.")


study = get_current_study()
st.title("Annotations")
view = select_view(VIEWS, on_change=clear_selection)
if view == "calipers":
    show_imported_calipers()
elif view == "export":
    show_export()
else:
    show_annotation_import(study)
