"""The viewer on one image for one task, whether or not a round is open."""

from enum import StrEnum

import streamlit as st

from gbmcore.morphometry.overlay import DEPOSIT_COLORS
from gbmcore.study.annotation import drafts
from gbmcore.study.annotation.barrier import reveal_prediction, would_unblind
from gbmcore.study.annotation.calipers import MIN_LINE_COUNT, TARGET_LINE_COUNT
from gbmcore.study.annotation.masks import is_interval_too_wide
from gbmcore.study.annotation.regions import REGION_REASONS
from gbmcore.study.handle import Study
from gbmcore.web.canvas.component import show_deferred_error
from gbmcore.web.context import catch_and_show_errors
from gbmcore.web.viewer import resume_saving, show_workbench
from gbmcore.web.viewer.component import DONE_BUTTON_KEY, SAVE_BUTTON_KEY
from gbmcore.web.views import mask_versions

__all__ = ["DONE_BUTTON_KEY", "ImageTask", "show_barrier_step", "show_image_task"]


class ImageTask(StrEnum):
    MASK = "mask"
    EXCLUSIONS = "exclusions"
    BARRIER = "barrier"
    CALIPERS = "calipers"

    @property
    def label(self) -> str:
        return {
            ImageTask.MASK: "Correct the mask",
            ImageTask.EXCLUSIONS: "Exclude a stretch",
            ImageTask.BARRIER: "Check slits and deposits",
            ImageTask.CALIPERS: "Measure by hand",
        }[self]


def show_image_task(study: Study, image_id: int, task: ImageTask) -> None:
    """Show the viewer for `task`, with its controls to save. It fills the rest of the window.

    Every task but CALIPERS may show a prediction, and records that as unblinding without asking.
    """
    if task == ImageTask.CALIPERS:
        show_workbench(
            study, "calipers", f"calipers/{image_id}", wanted=TARGET_LINE_COUNT, fewest=MIN_LINE_COUNT
        )
    elif task == ImageTask.BARRIER:
        sites = [
            {"value": int(site), "name": site.name.lower(), "rgb": rgb}
            for site, rgb in DEPOSIT_COLORS.items()
        ]
        show_workbench(study, "barrier", f"barriers/{image_id}", sites=sites)
    else:
        with catch_and_show_errors():
            _show_mask_editor(study, image_id, is_excluding=task == ImageTask.EXCLUSIONS)


def show_barrier_step(study: Study, image_id: int) -> None:
    """Show the BARRIER task to a reader who may be blind, after a question if it would show a prediction."""
    with catch_and_show_errors():
        if not would_unblind(study, image_id):
            show_image_task(study, image_id, ImageTask.BARRIER)
            return
        st.info(
            "Slits and deposits are checked along a mask, and so far this image has only the model's. "
            "Once you have seen that, a mask that you draw is no longer an independent test. "
            "If you mean to draw it, draw and save it first."
        )
        st.button("Show the model's mask", on_click=reveal_prediction, args=(study, image_id))
    resume_saving(study)


def _show_mask_editor(study: Study, image_id: int, *, is_excluding: bool) -> None:
    drawing = drafts.open_correction(study, image_id)
    with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
        with st.container():
            mask_versions.show_status(study, drawing)
        if is_interval_too_wide(drawing.segmentation):
            mask_versions.show_action_button(
                "Measure it anyway",
                "The thickness is measured once you save this mask.",
                lambda: drafts.drop_model_interval(study, image_id),
                help="The model is too unsure of these edges to report a thickness. Vouch for them yourself.",
            )
        with st.popover(
            "Start over",
            key=f"correction_start/{mask_versions.get_drawing_revision()}",
            disabled=not drawing.is_draft,
        ):
            if drawing.is_draft:
                mask_versions.show_discard_button(study, image_id)
        mask_versions.show_action_button(
            "Save the mask",
            "The mask is saved.",
            lambda: mask_versions.save_nonempty_version(study, image_id),
            key=SAVE_BUTTON_KEY,
        )
    with st.container():
        show_deferred_error()
        mask_versions.show_conflict(study, drawing)
        mask_versions.show_empty_mask_question(study, drawing)
    show_workbench(
        study,
        "refine",
        f"corrections/{image_id}",
        reasons=REGION_REASONS,
        has_draft=drawing.is_draft,
        edition=mask_versions.get_drawing_revision(),
        is_excluding=is_excluding,
    )
