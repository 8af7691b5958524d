"""Choosing, saving and deleting the calibrations for an image's size."""

from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from gbmcore.study.cohort.calibrations import (
    Calibration,
    apply_calibration,
    delete_calibration,
    list_calibrations,
    parse_setup,
    save_calibration,
)
from gbmcore.study.handle import Study
from gbmcore.web.context import catch_and_show_errors, escape_markdown, queue_toast


def show_saved_calibrations(
    study: Study, image_id: int, *, expected: Sequence[Mapping[str, Any]] = ()
) -> bool:
    """Offer the calibrations for this image's size, if any, and return whether one was just applied."""
    calibrations = {_format_calibration(each): each for each in list_calibrations(study, image_id)}
    if not calibrations:
        return False
    # Nothing is preselected: only the user knows the image's microscope, camera and magnification.
    chosen = st.selectbox(
        "Saved calibration",
        calibrations,
        index=None,
        placeholder="Choose what this image was taken with",
        key=f"calibration.choice.{image_id}",
    )
    if chosen and st.button("Use this calibration", type="primary", key=f"calibration.use.{image_id}"):
        with catch_and_show_errors():
            apply_calibration(study, image_id, calibrations[chosen], expected=expected)
            return True
    return False


def show_save_calibration(study: Study, image_id: int) -> None:
    """Show a collapsed form that saves the image's scale, with the calibrations of its size to delete."""
    if not study.user.can_call(save_calibration):
        return
    calibrations = list_calibrations(study, image_id)
    latest = max(calibrations, key=lambda each: each.saved_at, default=None)
    with st.expander("Save this scale as a calibration"):
        with st.form(f"calibration.form.{image_id}", border=False):
            st.caption("It is offered for other images of exactly this size in pixels.")
            microscope = st.text_input("Microscope", latest.setup.microscope if latest else "")
            camera = st.text_input("Camera", latest.setup.camera if latest else "")
            magnification = st.text_input("Magnification", placeholder="such as 4800")
            if st.form_submit_button("Save the calibration"):
                with catch_and_show_errors():
                    save_calibration(study, image_id, parse_setup(microscope, camera, magnification))
                    queue_toast("The calibration is saved.")
                    st.rerun()
        for calibration in calibrations:
            with st.container(horizontal=True, vertical_alignment="center"):
                st.caption(escape_markdown(_format_calibration(calibration)))
                if st.button("Delete", key=f"calibration.delete.{image_id}.{calibration}"):
                    delete_calibration(study, calibration)
                    queue_toast("The calibration is deleted. Images that used it keep their scale.")
                    st.rerun()


def _format_calibration(calibration: Calibration) -> str:
    return f"{calibration.setup}: {calibration.pixel_size.nm_per_px:.4g} nm/px"
