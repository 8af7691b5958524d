"""A signed case: its frozen report, its earlier versions, and the start of an amendment."""

from functools import partial
from itertools import batched

import streamlit as st

from gbmcore.biopsy.text import build_headline, format_subject
from gbmcore.limits import MAX_TEXT_CHARACTERS
from gbmcore.reports.pdf.report import format_file_name
from gbmcore.store.labels import format_image_label
from gbmcore.store.signed_reports import SignedReportRow
from gbmcore.study.cases import signing
from gbmcore.study.cases.case import Case
from gbmcore.study.cases.inputs import assess_inputs
from gbmcore.study.cases.overlays import load_signed_thumbnail
from gbmcore.study.cases.states import CaseState, parse_assessment
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role
from gbmcore.web.context import catch_and_show_errors, escape_markdown
from gbmcore.web.views.case.gallery import COLUMN_COUNT, format_median, show_image_badges, show_legend
from gbmcore.web.views.case.widgets import bind_action
from gbmcore.web.views.headline import show_headline


def show_signed_actions(study: Study, case: Case) -> None:
    report = case.reports[-1]
    subject = format_subject(parse_assessment(report).subject)
    details = " · ".join(
        str(each) for each in (subject, report["accession_number"], report["biopsy_date"]) if each
    )
    st.markdown(f"**{_format_signature(report)}**  \n:gray[{escape_markdown(details)}]", width="content")
    if study.user.has(Role.PATHOLOGIST):
        _show_amend_button(study, case)
    _show_download_button(study, case, report, "Download the PDF", is_primary=True)


def show_signed_case(study: Study, case: Case) -> None:
    *earlier, report = case.reports
    with st.container(key="case_notices"):
        if case.state is CaseState.NEEDS_AMENDMENT:
            _show_changes(study, case, report)
    show_headline(parse_assessment(report), is_signed=True)
    with st.container(key="case_signed_paragraph", gap="xxsmall"):
        st.caption("For the laboratory system. Point at the paragraph to show its copy button.")
        st.code(report["paragraph"], language=None, wrap_lines=True)
    for previous in reversed(earlier):
        with st.expander(f"Replaced: {_format_signature(previous)}"):
            st.code(previous["paragraph"], language=None, wrap_lines=True)
            _show_download_button(study, case, previous, f"Download the PDF of version {previous['version']}")
    _show_signed_images(study, case, report["version"])


def show_amendment_notice(study: Study, case: Case) -> None:
    if not (reason := case.row["amendment_reason"]):
        return
    report = case.reports[-1]
    with st.container(horizontal=True, vertical_alignment="center", key="case_amendment"):
        st.markdown(
            f"Version {report['version']} stays in force until this amendment is signed. "
            f"Reason: {escape_markdown(reason)}",
            width="stretch",
        )
        _show_download_button(study, case, report, f"Version {report['version']}")
        if study.user.has(Role.PATHOLOGIST):
            st.button(
                "Cancel the amendment",
                help="Restores the signed text and findings. Changes to the images or the patient stay.",
                on_click=bind_action(signing.cancel_amendment, study, case.biopsy_id),
            )


def _format_signature(report: SignedReportRow) -> str:
    return (
        f"Version {report['version']}, signed by {escape_markdown(report['signed_by'])} on "
        f"{report['signed_at']:%Y-%m-%d at %H:%M} UTC"
    )


def _show_amend_button(study: Study, case: Case) -> None:
    key = f"case_amendment_reason {case.biopsy_id} {case.row['version']}"
    with st.popover("Amend", icon=":material/edit:"), st.form("case_amend", border=False, width=380):
        st.text_input("Reason, printed on the amended report", max_chars=MAX_TEXT_CHARACTERS, key=key)
        st.form_submit_button(
            "Start the amendment",
            type="primary",
            on_click=bind_action(
                lambda: signing.start_amendment(study, case.biopsy_id, st.session_state[key])
            ),
        )


def _show_download_button(
    study: Study, case: Case, report: SignedReportRow, label: str, *, is_primary: bool = False
) -> None:
    if report["pdf_file"] is None:
        st.caption("The PDF was deleted, because it showed an image of a patient who has been erased.")
        return
    st.download_button(
        label,
        partial(signing.export_signed_pdf, study, case.biopsy_id, report["version"]),
        format_file_name(f"{case.row['patient_id']}-{case.row['biopsy']}-v{report['version']}"),
        "application/pdf",
        type="primary" if is_primary else "secondary",
        icon=":material/download:",
        on_click="ignore",
        key=f"case_pdf_{report['version']}",
    )


def _show_changes(study: Study, case: Case, report: SignedReportRow) -> None:
    lines = [
        "**The result has changed since this report was signed,** for instance because a scale or a "
        "reference range was corrected. The signed report is unchanged; a pathologist should amend it."
    ]
    if not case.inputs.is_pending:
        signed_rows = build_headline(parse_assessment(report))
        lines += [
            f"- {row.title} today: **{escape_markdown(row.value)}**. {escape_markdown(row.detail)}"
            for row in build_headline(assess_inputs(study.files, case.inputs))
            if row not in signed_rows
        ]
    st.error("\n".join(lines))


def _show_signed_images(study: Study, case: Case, version: int) -> None:
    images = [image for image in case.signed_images if image["version"] == version]
    for row in batched(images, COLUMN_COUNT, strict=False):
        for column, image in zip(st.columns(COLUMN_COUNT), row, strict=False):
            label = format_image_label(image["image_id"])
            with (
                column.container(key=f"case_thumbnail_{image['image_id']}", gap=None),
                catch_and_show_errors(),
            ):
                jpeg = load_signed_thumbnail(study, image)
                st.image(jpeg, width="stretch", output_format="JPEG", alt=f"Signed overlay of {label}")
                name = f"{label} · glomerulus {image['glomerulus']}" if image["glomerulus"] else label
                title = f"Checked by {image['checked_by']}"
                show_image_badges(name, title, format_median(image["median_nm"]), "checked")
    if images:
        show_legend(())
