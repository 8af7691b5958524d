"""One image of a case in the viewer: its overlay, the corrections, the calipers and its scale."""

from functools import partial

import streamlit as st

from gbmcore.imaging import PixelSize
from gbmcore.study.cases import checks, scales
from gbmcore.study.cases.case import Case
from gbmcore.study.cases.images import CaseImage, ImageStatus
from gbmcore.study.cases.overlays import render_large_overlay
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role
from gbmcore.web.viewer import show_viewer
from gbmcore.web.views.calibrations import show_save_calibration, show_saved_calibrations
from gbmcore.web.views.case.scale_question import SCALE_TASK
from gbmcore.web.views.case.widgets import navigate, run_action, show_query_selector
from gbmcore.web.views.image_task import DONE_BUTTON_KEY, ImageTask, show_image_task
from gbmcore.web.views.scale_bar import get_bar_reading, prompt_for_scale, show_bar_ruler

OVERLAY_TASK = "overlay"
_EDITING_TASKS: dict[str, str] = {
    ImageTask.MASK.value: "Mask",
    ImageTask.EXCLUSIONS.value: "Exclusions",
    ImageTask.BARRIER.value: "Slits and deposits",
    ImageTask.CALIPERS.value: "Calipers",
}


def show_image_editor(study: Study, case: Case, image: CaseImage) -> None:
    can_edit = study.user.has(Role.PATHOLOGIST) and image.pixel_size is not None
    titles = {OVERLAY_TASK: "Overlay"} if image.pixel_size else {}
    titles |= (_EDITING_TASKS if can_edit else {}) | {SCALE_TASK: "Scale"}
    task = st.query_params.get("task", "")
    if task not in titles:
        task = ImageTask.MASK.value if can_edit else next(iter(titles))
    unchecked = [each for each in case.select_images(ImageStatus.UNCHECKED) if each != image]
    following = min(unchecked, key=lambda each: each.image_id < image.image_id, default=None)

    def leave_image(*, check: bool) -> None:
        if can_edit and not run_action(checks.finish_image, study, image, check=check):
            return
        if check and following:
            navigate(biopsy=case.biopsy_id, image=following.image_id, task=task)
        else:
            navigate(biopsy=case.biopsy_id)

    # The viewer delays a click inside this container until the server has every edit.
    with st.container(horizontal=True, vertical_alignment="center", key=DONE_BUTTON_KEY):
        st.button(
            "Save and go back" if can_edit else "Back",
            type="tertiary",
            icon=":material/arrow_back:",
            on_click=partial(leave_image, check=False),
            key="case_leave_image",
        )
        st.markdown(f"**{image.label}**", width="content")
        show_query_selector("task", titles, task, biopsy=case.biopsy_id, image=image.image_id)
        st.space("stretch")
        if can_edit:
            st.button(
                "Checked, next image" if following else "Checked",
                type="primary",
                icon=":material/check:",
                disabled=image.has_scale_conflict,
                on_click=partial(leave_image, check=True),
                key="case_check_image",
            )
    if task == SCALE_TASK:
        _show_scale_form(study, image)
    elif task == OVERLAY_TASK:
        overlay, pixel_size = render_large_overlay(study, image)
        show_viewer(overlay, key=f"case_overlay_{image.image_id}", pixel_size=pixel_size, height=None)
    else:
        if case.row["held_out"] and task != ImageTask.CALIPERS:
            st.caption(
                "This patient is held out. A corrected mask is never trained on, and the image then no "
                "longer serves as an independent test of the models."
            )
        show_image_task(study, image.image_id, ImageTask(task))


def _show_scale_form(study: Study, image: CaseImage) -> None:
    image_column, form_column = st.columns([5, 3], gap="large")
    stated_nm_per_px, key = image.row["stated_nm_per_px"], f"case_ruler_{image.image_id}"
    micrograph = scales.load_micrograph(study, image)
    with image_column:
        length_px = show_bar_ruler(micrograph, key=key, boxes=[], beside=form_column)
    with form_column:
        stated = PixelSize(stated_nm_per_px) if stated_nm_per_px else None
        pixel_size, override = prompt_for_scale(
            length_px, stated, key=f"{key}.scale", reading=get_bar_reading(micrograph)
        )

        def save_scale() -> None:
            if run_action(scales.set_case_scale, study, image, pixel_size, override=override):
                navigate(biopsy=image.row["biopsy_id"])

        st.button(
            f"Use {pixel_size or 'this scale'}",
            type="primary",
            disabled=pixel_size is None,
            on_click=save_scale,
            key="case_save_scale",
        )
        if show_saved_calibrations(study, image.image_id, expected=[image.row]):
            navigate(biopsy=image.row["biopsy_id"])
            st.rerun()
        if image.pixel_size:
            show_save_calibration(study, image.image_id)
