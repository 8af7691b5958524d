"""The PDF of one patient, and of all."""

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import streamlit as st

from gbmcore.reports.pdf import report
from gbmcore.study.handle import Study
from gbmcore.web.context import catch_and_show_errors, escape_markdown

_show_download_button = partial(
    st.download_button, on_click="ignore", icon=":material/download:", type="primary"
)


class _PreparedDownload:
    """A session's latest download. The second click of a double click reuses it, so it is audited once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # the first click's script can still be running
        self._key: Hashable = None
        self._result: Any = None

    def get_or_create[Result](self, study: Study, request: Hashable, create: Callable[[], Result]) -> Result:
        with self._lock:
            if self._key != (request, study.revision()):
                self._result = create()
                self._key = request, study.revision()  # read afterwards: the audit entry raises the revision
            return self._result


def _prepare_once[Result](study: Study, request: Hashable, create: Callable[[], Result]) -> Result:
    return st.session_state.setdefault("prepared_pdfs", _PreparedDownload()).get_or_create(
        study, request, create
    )


def show_downloads(study: Study, patient_id: str | None, measured: list[str], masks: str) -> None:
    st.markdown(
        "The PDF has one page for each biopsy, with its overlays, histogram, measurements and masks. "
        "It gives the study id, age and sex, and never a caption strip, file name, hospital number, "
        "diagnosis or note. Regions that the coordinator has blacked out stay black, and images are "
        "blurred away from the membrane. Every PDF is recorded in the audit trail."
    )
    patient_column, cohort_column = st.columns(2, gap="large")
    with patient_column, catch_and_show_errors():
        st.subheader("This patient")
        if st.button("Prepare the PDF", disabled=patient_id is None) and patient_id:
            content = _prepare_once(
                study, (patient_id, masks), partial(report.create_patient_pdf, study, patient_id, masks)
            )
            _show_download_button(
                "Download the PDF", content, report.format_file_name(patient_id), "application/pdf"
            )
    with cohort_column, catch_and_show_errors():
        st.subheader(f"All measured patients ({len(measured):,})")
        _show_zip_download(study, measured, masks)


def _show_zip_download(study: Study, measured: list[str], masks: str) -> None:
    parts = [
        measured[start : start + report.MAX_PATIENT_COUNT]
        for start in range(0, len(measured), report.MAX_PATIENT_COUNT)
    ]
    if len(parts) > 1:
        label = f"One download holds {report.MAX_PATIENT_COUNT} patients"
        measured = st.selectbox(label, parts, format_func=lambda part: f"{part[0]} to {part[-1]}")
    if st.button("Prepare all PDFs", disabled=not measured):
        bar = st.empty()
        create_zip = partial(
            report.create_pdf_zip,
            study,
            measured,
            masks,
            on_progress=lambda completed_count: bar.progress(
                completed_count / len(measured), f"{completed_count} of {len(measured)} made"
            ),
        )
        content, failures = _prepare_once(study, (tuple(measured), masks), create_zip)
        bar.empty()
        if failures:
            st.warning(
                f"Not made ({len(failures)}), as the file {report.FAILURES_FILE_NAME} lists. "
                f"{escape_markdown(failures[0])}"
            )
        _show_download_button("Download all PDFs", content, "gbm-reports.zip", "application/zip")
