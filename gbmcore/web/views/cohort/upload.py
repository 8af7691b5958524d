"""The upload form, with an editable preview of the patient that each file is matched to."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd
import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from gbmcore.imaging.micrograph import FORMATS
from gbmcore.study.cohort import patients
from gbmcore.study.handle import Study
from gbmcore.study.importing import micrographs
from gbmcore.study.importing.matching import Match, MatchBy
from gbmcore.study.importing.uploads import (
    UploadReport,
    dismiss_upload_report,
    get_upload_report,
    start_upload,
)
from gbmcore.web.context import POLL_SECONDS, catch_and_show_errors, escape_markdown
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.cohort.gallery import choose_biopsy
from gbmcore.web.views.cohort.pagination import show_messages
from gbmcore.web.views.cohort.requested_patient import get_requested_patient
from gbmcore.web.views.scale_bar import show_scale_input
from gbmcore.web.views.view_selector import open_view

ONE_PATIENT = "All from one patient"
MATCH_METHODS = {
    "Match by list, subfolder or file name": None,
    "Match by the image list only": MatchBy.LIST,
    "Match by subfolder only": MatchBy.SUBFOLDER,
    "Match by file name only": MatchBy.FILE_NAME,
}
_WIDTHS_PX = {"Patient": 120, "Biopsy": 80, "Glomerulus": 105, "Matched by": 480}
_BATCH_KEY, _CORRECTIONS_KEY, _SHOWN_REPORT_KEY = "upload_batch", "upload_corrections", "upload_shown_report"


def show_upload(study: Study) -> None:
    if patients.list_patients(study).empty:
        st.info("Every micrograph belongs to a patient, and nobody is enrolled yet.")
        st.button("Add a patient first", on_click=open_view, args=["patients"])
        return
    if report := _get_unread_report(study):
        if report.is_running:
            _show_progress(study)
        else:
            _show_outcomes(report)
        return
    patient_id = _get_requested_patient_id(study)
    left, right = st.columns([3, 2], gap="large")
    with left:
        uploads = show_uploader(
            "Micrographs, with any sidecar files (.txt, .emi) that the microscope saved beside them",
            key=f"upload {st.session_state.get(_BATCH_KEY, 0)}",
            is_directory=st.toggle("Upload a whole folder, with its subfolders"),
        )
    with right:
        method = st.selectbox(
            "Whose are they?", [ONE_PATIENT, *MATCH_METHODS], index=0 if "patient" in st.query_params else 1
        )
        biopsy = choose_biopsy(study, patient_id=patient_id) if method == ONE_PATIENT else None
        pixel_size = show_scale_input("Scale (nm per pixel), for files that state none", key="upload scale")
        st.caption("Optional: you can measure the scale bar later.")
    if not uploads:
        return
    names = micrographs.filter_micrograph_names(sorted(uploads))
    if not names:
        st.warning(f"None of these files is a micrograph ({FORMATS}).")
        return
    if method != ONE_PATIENT:
        matches = micrographs.match_files(study, names, by=MATCH_METHODS[method])
    elif biopsy:
        matches = [Match(name, *biopsy) for name in names]
    else:
        st.info("Choose the patient and biopsy.")
        return
    matches = _show_match_preview(matches, uploads)
    matched_count = sum(match.patient_id is not None for match in matches)
    label = f"Add {matched_count:,} of {len(matches):,} to the study"
    if st.button(label, type="primary", disabled=not matched_count, key="add uploads"):
        with catch_and_show_errors():
            start_upload(study, uploads, matches, pixel_size=pixel_size)
            # A new uploader frees the old one's memory.
            st.session_state[_BATCH_KEY] = st.session_state.get(_BATCH_KEY, 0) + 1
            del st.session_state[_CORRECTIONS_KEY]
            st.rerun()


def _get_requested_patient_id(study: Study) -> str | None:
    """Return the id of the patient in the URL, if micrographs can be added to that patient."""
    record = get_requested_patient(study)
    if record is None:
        return None
    patient_id = record.patient["patient_id"]
    if record.patient["withdrawn_at"]:
        st.error(
            escape_markdown(
                f"Patient {patient_id} has been withdrawn. Reinstate them to add their micrographs."
            )
        )
        return None
    return patient_id


def show_uploader(label: str, *, key: str, is_directory: bool) -> dict[str, UploadedFile]:
    """Show an uploader of several files or of a directory, and return the files under unique names."""
    files = st.file_uploader(
        label, accept_multiple_files="directory" if is_directory else True, key=f"{key} {is_directory}"
    )
    uploads: dict[str, UploadedFile] = {}
    for index, file in enumerate(files):
        uploads[f"upload {index}/{file.name}" if file.name in uploads else file.name] = file
    return uploads


def _show_match_preview(matches: list[Match], uploads: Mapping[str, UploadedFile]) -> list[Match]:
    """Show `matches` in an editable table, and return them with the user's corrections."""
    matches = sorted(matches, key=lambda match: match.problem is None)
    # Stored by upload id, as the editor stores its edits by row index and loses them when the rows change.
    corrections_by_id = st.session_state.setdefault(_CORRECTIONS_KEY, {})
    corrections = [corrections_by_id.setdefault(uploads[match.file].file_id, {}) for match in matches]
    rows = [
        {
            "File": match.file,
            "Patient": match.patient_id or "",
            "Biopsy": match.biopsy or "",
            "Glomerulus": match.glomerulus or "",
            "Matched by": "Corrected by hand"
            if "Patient" in cells
            else match.problem or (match.by.value if match.by else ""),
        }
        | cells
        for match, cells in zip(matches, corrections, strict=True)
    ]
    key = f"matches {hash(tuple((match, uploads[match.file].file_id) for match in matches))}"

    def record_corrections() -> None:
        for index, cells in st.session_state[key]["edited_rows"].items():
            if "Patient" in cells:  # a later match's biopsy label would be another patient's
                corrections[index].setdefault("Biopsy", rows[index]["Biopsy"])
            corrections[index] |= {column: (value or "").strip() for column, value in cells.items()}

    sidecar_count = len(uploads) - len(matches)
    st.caption(
        "Check each row. Double-click a patient, biopsy or glomerulus to change it; a file with no "
        "patient is left out."
        + f" Other files, used only if they are sidecars: {sidecar_count:,}."
        * bool(sidecar_count)
    )
    st.data_editor(
        pd.DataFrame(rows, dtype="string"),
        disabled=["File", "Matched by"],
        column_config={name: st.column_config.TextColumn(width=width) for name, width in _WIDTHS_PX.items()},
        hide_index=True,
        height="content" if len(rows) < 7 else 260,
        key=key,
        on_change=record_corrections,
    )
    return [
        replace(
            match,
            patient_id=row["Patient"] or None,
            biopsy=row["Biopsy"] or None,
            glomerulus=row["Glomerulus"],
            arrived=match.arrived and row["Patient"] == match.patient_id,
            problem=match.problem or "It was left out of this upload.",
        )
        for match, row in zip(matches, rows, strict=True)
    ]


def _get_unread_report(study: Study) -> UploadReport | None:
    """Return the user's report. Dismiss it instead if this session has shown it and then navigated away."""
    report = get_upload_report(study)
    if report and "done" not in st.query_params and st.session_state.get(_SHOWN_REPORT_KEY) == hash(report):
        dismiss_upload_report(study)
        del st.session_state[_SHOWN_REPORT_KEY]
        return None
    return report


def show_upload_notice(study: Study) -> None:
    """Link to a batch that is running, or whose outcome has not been read."""
    if report := _get_unread_report(study):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.info(f"You uploaded a batch of micrographs (files: {report.file_count:,}).")
            st.button("See its progress and outcome", on_click=open_view, args=["upload"])


@st.fragment(run_every=POLL_SECONDS)
def _show_progress(study: Study) -> None:
    report = get_upload_report(study)
    if report is None or not report.is_running:
        st.rerun()
    done_count = len(report.outcomes)
    st.progress(
        done_count / report.file_count, f"Adding micrographs: {done_count:,} of {report.file_count:,} done."
    )
    st.caption("You can leave this page or close it. The outcome will be here when you return.")


def _show_outcomes(report: UploadReport) -> None:
    outcomes = report.outcomes
    counts = Counter(outcome.status for outcome in outcomes)
    status_labels = {"ok": "added", "skipped": "already there", "refused": "not added"}
    summary = ", ".join(
        f"{counts[status]:,} {label}" for status, label in status_labels.items() if counts[status]
    )
    (st.warning if counts["refused"] else st.success)(f"{summary}.")
    refused_first = sorted(outcomes, key=lambda outcome: outcome.status != "refused")
    show_messages(
        [(outcome.file, outcome.message) for outcome in refused_first], ["File", "Result"], key="outcomes"
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button("See the images", type="primary", on_click=open_view, args=["images"])
        st.button("Add more", on_click=open_view, args=["upload"])
        show_page_link("scales", "Check scales and captions")
    if "done" not in st.query_params:
        open_view("upload", done=report.file_count)
    st.session_state[_SHOWN_REPORT_KEY] = hash(report)
