"""The uploaders that start a case and add to one, and the outcome of an upload."""

from collections.abc import Mapping
from typing import Any, BinaryIO

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from gbmcore.study.cases.case import Case
from gbmcore.study.cases.intake import BiopsyChoiceError, dismiss_case_upload, start_case
from gbmcore.study.handle import Study
from gbmcore.study.importing.uploads import UploadReport
from gbmcore.web.context import escape_markdown
from gbmcore.web.navigation import switch_page
from gbmcore.web.views.case.widgets import run_action
from gbmcore.web.views.cohort.patient_fields import confirm_patient_id
from gbmcore.web.views.cohort.upload import show_uploader

MAX_LISTED_FILES = 5
_BATCH_KEY, _SEEN_UPLOADS_KEY = "case_upload_batch", "case_seen_uploads"
_UPLOADER_LABEL = "Drop the biopsy's folder, or its micrographs"


@st.fragment
def show_new_case(study: Study) -> None:
    """Start a case as soon as files arrive for a typed id. An id typed afterwards waits for a click."""
    with st.container(border=True, key="case_new"):
        left, right = st.columns([1, 2], gap="large")
        with left:
            st.subheader("New case", anchor=False)
            patient_id = st.text_input(
                "Patient's study id",
                placeholder="A pseudonym, such as P-017",
                help="The id appears in research exports. The accession number has its own field.",
                key=f"case_patient_id {get_upload_batch()}",
                live=True,
            ).strip()
        with right:
            uploads = _show_uploader("new")
        file_ids = {file.file_id for file in uploads.values()}
        has_new_files = bool(file_ids - st.session_state.get(_SEEN_UPLOADS_KEY, set()))
        st.session_state[_SEEN_UPLOADS_KEY] = file_ids
        if uploads and not patient_id:
            st.info("Type the patient's study id to start the case.")
        elif uploads:
            show_start_case(study, uploads, patient_id, is_requested=has_new_files)


def show_start_case(
    study: Study,
    uploads: Mapping[str, BinaryIO],
    patient_id: str,
    *,
    is_requested: bool = False,
    **options: Any,
) -> None:
    """Show the button that starts and opens a case, or do so at once if `is_requested`.

    It asks for the biopsy if that is ambiguous. `options` are passed to `start_case`.
    """
    choice_key = f"case_biopsy_choice {get_upload_batch()} {patient_id}"
    choice: BiopsyChoiceError | None = st.session_state.get(choice_key)
    biopsy = None
    if choice:
        titles = {choice.new_label: f"A new biopsy, {choice.new_label}"}
        titles |= {label: f"Biopsy {escape_markdown(label)}" for label in choice.labels}
        biopsy = st.radio(
            escape_markdown(choice), titles, index=None, format_func=titles.__getitem__, horizontal=True
        )
    is_clicked = st.button("Start the case", type="primary", disabled=bool(choice and not biopsy))
    with confirm_patient_id("case", patient_id) as is_confirmed:
        if is_clicked or (is_requested and not choice):
            try:
                biopsy_id = start_case(
                    study, uploads, patient_id=patient_id, biopsy=biopsy, confirmed=is_confirmed, **options
                )
            except BiopsyChoiceError as error:
                st.session_state[choice_key] = error
                st.rerun()
            _reset_uploader()
            switch_page("case", biopsy=biopsy_id)


def show_add_images(study: Study, case: Case) -> None:
    if uploads := _show_uploader(f"add {case.biopsy_id}"):
        run_action(start_case, study, uploads, patient_id=case.row["patient_id"], biopsy=case.row["biopsy"])
        _reset_uploader()
        st.rerun()


def get_upload_batch() -> int:
    """Return a number that increases with each upload, for the keys of widgets that an upload resets."""
    return st.session_state.get(_BATCH_KEY, 0)


def show_upload_outcome(study: Study, report: UploadReport | None) -> None:
    """List the files of a finished upload that were not added. Dismiss the report if there are none."""
    if report is None or report.is_running:
        return
    not_added = [outcome for outcome in report.outcomes if outcome.status != "ok"]
    if not not_added:
        dismiss_case_upload(study)
        return
    not_added.sort(key=lambda outcome: outcome.status != "refused")
    lines = [f"- {escape_markdown(each.file)}: {escape_markdown(each.message)}" for each in not_added]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.warning(f"**Not added: {len(lines):,} of {report.file_count:,} files.**")
        st.button("Dismiss", on_click=dismiss_case_upload, args=[study], key="case_dismiss_upload")
    with st.container(height=160 if len(lines) > MAX_LISTED_FILES else "content"):
        st.markdown("\n".join(lines))


def _show_uploader(name: str) -> dict[str, UploadedFile]:
    toggle_key = f"case_directory {name}"
    uploads = show_uploader(
        _UPLOADER_LABEL,
        key=f"case_files {name} {get_upload_batch()}",
        is_directory=st.session_state.get(toggle_key, False),
    )
    st.toggle("Browse for a folder instead of files", key=toggle_key)
    return uploads


def _reset_uploader() -> None:
    """Replace the uploader, which frees the memory of its files once they are added."""
    st.session_state[_BATCH_KEY] = get_upload_batch() + 1
