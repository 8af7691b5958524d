"""A patient's provisional PDF for research, with a report for each biopsy, and many of them in one ZIP file.

It holds no caption strip, file name, note, hospital number, accession number or diagnosis.
"""

import io
import re
import zipfile
from collections.abc import Callable, Sequence

from gbmcore.biopsy.pdf import render_pdf
from gbmcore.errors import GbmError, InvalidInputError
from gbmcore.study.handle import Study
from gbmcore.study.results.patient_report import build_patient_reports
from gbmcore.study.results.thickness import record_reports
from gbmcore.study.roles import Role, require_roles

MAX_PATIENT_COUNT = 500  # in one ZIP file, which is held in memory: about 200 MB
FAILURES_FILE_NAME = "NOT MADE.txt"


def format_file_name(patient_id: str) -> str:
    """Return a file name for `patient_id` that is valid on every operating system."""
    return "gbm-" + re.sub(r"[^\w-]", "_", patient_id)[:50] + ".pdf"


@require_roles(Role.COORDINATOR, Role.PI)
def create_patient_pdf(study: Study, patient_id: str, masks: str = "best") -> bytes:
    """Return the PDF of `patient_id` on the chosen `masks`, and audit it."""
    content = render_pdf(*build_patient_reports(study, patient_id, masks))
    record_reports(study, [patient_id], masks)
    return content


@require_roles(Role.COORDINATOR, Role.PI)
def create_pdf_zip(
    study: Study,
    patient_ids: Sequence[str],
    masks: str = "best",
    *,
    on_progress: Callable[[int], object] = lambda index: None,
) -> tuple[bytes, list[str]]:
    """Return a ZIP file of PDFs, and a message for each that failed, which the file also lists.

    `on_progress` receives the number of patients completed.
    """
    if len(patient_ids) > MAX_PATIENT_COUNT:
        raise InvalidInputError(
            f"One download holds at most {MAX_PATIENT_COUNT} patients, not {len(patient_ids)}.",
            code="too_many_patients",
        )
    buffer, failures, used_names = io.BytesIO(), {}, set()
    with zipfile.ZipFile(buffer, "w") as archive:
        for index, patient_id in enumerate(patient_ids):
            on_progress(index)
            name = format_file_name(patient_id)
            if name.casefold() in used_names:  # format_file_name never emits a bracket
                name = name.replace(".pdf", f" ({index + 1}).pdf")
            used_names.add(name.casefold())
            try:
                archive.writestr(name, render_pdf(*build_patient_reports(study, patient_id, masks)))
            except GbmError as error:
                failures[patient_id] = f"{patient_id}: {error}"
        if failures:
            archive.writestr(FAILURES_FILE_NAME, "\n".join(failures.values()))
    record_reports(study, [each for each in patient_ids if each not in failures], masks)
    return buffer.getvalue(), list(failures.values())
