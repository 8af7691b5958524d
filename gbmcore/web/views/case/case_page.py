"""One case: the question about blinding, the header and the headline, above its images or its report."""

from functools import partial

import streamlit as st

from gbmcore.errors import InvalidInputError
from gbmcore.store.labels import format_image_label
from gbmcore.study import parsers
from gbmcore.study.cases import editing
from gbmcore.study.cases.case import BlindReadingError, Case, get_case, open_case
from gbmcore.study.cases.images import ImageStatus, format_labels
from gbmcore.study.cases.intake import get_case_upload
from gbmcore.study.cases.processing import Progress, get_progress, start_processing
from gbmcore.study.handle import Study
from gbmcore.study.importing.uploads import UploadReport
from gbmcore.study.roles import Role
from gbmcore.web.context import POLL_SECONDS, escape_markdown
from gbmcore.web.navigation import show_page_link
from gbmcore.web.viewer import resume_saving
from gbmcore.web.views.case.findings_form import show_findings_view
from gbmcore.web.views.case.gallery import show_gallery, show_gallery_actions
from gbmcore.web.views.case.image_editor import show_image_editor
from gbmcore.web.views.case.intake import show_upload_outcome
from gbmcore.web.views.case.signed_report import show_amendment_notice, show_signed_actions, show_signed_case
from gbmcore.web.views.case.slides import show_slides_view
from gbmcore.web.views.case.widgets import (
    OPEN_CASE_KEY,
    bind_widget,
    format_state_badge,
    get_query_id,
    navigate,
    run_action,
    show_error,
    show_query_selector,
)
from gbmcore.web.views.cohort.patient_fields import format_value
from gbmcore.web.views.headline import show_headline

BUSY_POLL_SECONDS = 0.25
IMAGES_VIEW, SLIDES_VIEW, FINDINGS_VIEW = "images", "slides", "findings"
_VIEW_TITLES = {
    IMAGES_VIEW: ":material/counter_1: Check the images",
    SLIDES_VIEW: "Slides",
    FINDINGS_VIEW: ":material/counter_2: Findings and signature",
}
_BLIND_TASKS = {"draw": "Draw", "calipers": "Measure"}  # by the name of the task and of its page


def show_case(study: Study, biopsy_id: int) -> None:
    show_error()
    # Read before the case, so that no change between the two is missed.
    revision, progress = study.revision(), get_progress(study, biopsy_id)
    step_count = progress.step_count if progress and progress.is_running else None
    upload = get_case_upload(study, biopsy_id)
    case = _load_case(study, biopsy_id)
    if case is None:
        return
    if any(image.row["is_pending"] or image.is_bar_pending for image in case.images):
        progress = start_processing(study, biopsy_id)
    image = next((each for each in case.images if each.image_id == get_query_id("image")), None)
    if image and image.is_included and not case.is_locked:
        show_image_editor(study, case, image)
        return
    with st.container(key="case_helpers"):
        _poll_changes(study, revision, progress, step_count)
        if study.user.has(Role.PATHOLOGIST):
            resume_saving(study)
    if case.is_locked:
        with st.container(horizontal=True, vertical_alignment="bottom", key="case_signed_header"):
            _show_title(case)
            show_signed_actions(study, case)
        show_signed_case(study, case)
        return
    with st.container(horizontal=True, vertical_alignment="bottom", key="case_header"):
        _show_title(case)
        _show_details(study, case)
    with st.container(key="case_notices"):
        show_amendment_notice(study, case)
        show_upload_outcome(study, upload)
    with st.container(key="case_headline"):
        _show_headline(case, upload)
    with st.container(horizontal=True, vertical_alignment="center", key="case_toolbar"):
        view = st.query_params.get("view", "")
        view = view if view in _VIEW_TITLES else IMAGES_VIEW
        show_query_selector("view", _VIEW_TITLES, view, biopsy=biopsy_id)
        if view == IMAGES_VIEW:
            show_gallery_actions(study, case)
    if view == IMAGES_VIEW:
        show_gallery(study, case, progress.errors if progress else {})
    elif view == SLIDES_VIEW:
        show_slides_view(study, case)
    else:
        show_findings_view(study, case)


def _load_case(study: Study, biopsy_id: int) -> Case | None:
    """Return the case, or None after showing why it is not open. Only the first run audits the opening."""
    load = get_case if st.session_state.get(OPEN_CASE_KEY) == biopsy_id else open_case
    try:
        case = load(study, biopsy_id)
    except BlindReadingError as error:
        _show_blinding_question(study, biopsy_id, error)
    except InvalidInputError as error:
        st.title("Cases", anchor=False)
        st.warning(escape_markdown(error))
        st.button("Show all cases", on_click=navigate)
    else:
        st.session_state[OPEN_CASE_KEY] = biopsy_id
        return case
    return None


def _show_blinding_question(study: Study, biopsy_id: int, error: BlindReadingError) -> None:
    def end_blinding() -> None:
        if run_action(open_case, study, biopsy_id, end_blinding=True):
            st.session_state[OPEN_CASE_KEY] = biopsy_id

    st.title("Read these images blind first?", anchor=False)
    st.warning(
        f"{error} The case shows their masks and thicknesses. If you open it, that is recorded, and what "
        "you then draw or measure on them no longer counts as blind."
    )
    with st.container(horizontal=True):
        for image_id, tasks in error.tasks.items():
            for task in tasks:
                show_page_link(task, f"{_BLIND_TASKS[task]} {format_image_label(image_id)}", image=image_id)
    with st.container(horizontal=True):
        st.button("Stay blind and go back", type="primary", on_click=navigate)
        st.button("Open the case anyway", on_click=end_blinding)


def _poll_changes(study: Study, revision: int, progress: Progress | None, step_count: int | None) -> None:
    """Rerun the page after each step of the case's worker or, without one, when the study changes."""
    has_worker = progress is not None and (progress.is_running or step_count is not None)
    is_first_call = True

    @st.fragment(run_every=BUSY_POLL_SECONDS if has_worker else POLL_SECONDS)
    def poll() -> None:
        nonlocal is_first_call
        if is_first_call:  # part of the page's run, which a rerun would abandon before it shows anything
            is_first_call = False
        elif progress and has_worker:
            if not progress.is_running or progress.step_count != (step_count or 0):
                st.rerun()
        elif study.revision() != revision:
            st.rerun()

    poll()


def _show_title(case: Case) -> None:
    row = case.row
    with st.container(key="case_title", gap=None):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button("All cases", type="tertiary", icon=":material/arrow_back:", on_click=navigate)
            st.markdown(format_state_badge(case.state), width="content")
        st.subheader(escape_markdown(f"{row['patient_id']}, biopsy {row['biopsy']}"), anchor=False)


def _show_details(study: Study, case: Case) -> None:
    row, biopsy_id = case.row, case.biopsy_id

    def bind_subject(field: str, value: str | None, parameter: str = "default") -> dict:
        return bind_widget(
            f"case_{field} {biopsy_id}",
            value,
            partial(editing.set_subject, study, biopsy_id, field),
            parameter=parameter,
        )

    st.segmented_control("Sex", parsers.SEXES, format_func=str.capitalize, **bind_subject("sex", row["sex"]))
    st.text_input(
        "Age (years)", width=84, **bind_subject("age_years", format_value(row["age_years"]), "value")
    )
    st.segmented_control(
        "Preparation",
        parsers.PREPARATIONS,
        format_func=str.capitalize,
        **bind_subject("preparation", row["preparation"]),
    )
    st.text_input(
        "Accession number",
        width=160,
        **bind_widget(
            f"case_accession {biopsy_id}",
            row["accession_number"] or "",
            partial(editing.set_accession_number, study, biopsy_id),
        ),
    )
    st.text_input(
        "Biopsy date",
        placeholder="YYYY-MM-DD",
        width=115,
        **bind_widget(
            f"case_date {biopsy_id}",
            str(row["biopsy_date"] or ""),
            partial(editing.set_biopsy_date, study, biopsy_id),
        ),
    )


def _show_headline(case: Case, upload: UploadReport | None) -> None:
    if conflicts := case.select_images(ImageStatus.SCALE_CONFLICT):
        with st.container(key="case_no_headline"):
            st.subheader(":material/error: No result until the scale is settled", anchor=False)
            st.markdown(
                f"The scale bar of {format_labels(conflicts)} contradicts the scale in use. Choose the right "
                "one on the image's card."
            )
    elif (upload and upload.is_running) or not case.assessment:
        included = [image for image in case.images if image.is_included]
        waiting_count = upload.file_count - len(upload.outcomes) if upload else 0
        total_count = sum(image.pixel_size is not None for image in included) + waiting_count
        title, open_count = "Measuring…", sum(image.row["is_pending"] for image in included) + waiting_count
        if not open_count:
            title, total_count = "Reading the scale bars…", len(included)
            open_count = sum(image.is_bar_pending for image in included)
        with st.container(key="case_no_headline"):
            st.subheader(title, anchor=False)
            st.progress(
                1 - open_count / total_count, f"{total_count - open_count} of {total_count} micrographs"
            )
    else:
        unscaled = case.select_images(ImageStatus.NO_SCALE)
        note = f"Without {format_labels(unscaled)}, whose scale is not confirmed." if unscaled else ""
        show_headline(case.assessment, note=note)
