"""Draw a mask: outline it on the canvas, refine it in the viewer, and have a second reader check it."""

import streamlit as st

from gbmcore.study.annotation.masks import open_drawing
from gbmcore.study.annotation.regions import REGION_REASONS
from gbmcore.study.review.queues import get_drawing_queue
from gbmcore.web.canvas.component import save_strokes, show_canvas, show_deferred_error
from gbmcore.web.context import get_current_study
from gbmcore.web.navigation import show_page_link
from gbmcore.web.viewer import resume_saving, show_workbench
from gbmcore.web.viewer.component import SAVE_BUTTON_KEY
from gbmcore.web.viewer.queues import get_requested_image_id
from gbmcore.web.views import mask_versions
from gbmcore.web.views.image_task import show_barrier_step
from gbmcore.web.views.patient_filter import filter_by_patient

OUTLINE, REFINE, VERSIONS, BARRIER = STEPS = ("Outline", "Refine", "Versions", "Slits, deposits")

study = get_current_study()
header = st.container(horizontal=True, vertical_alignment="center")
header.subheader("Draw a mask", anchor=False, width="content")
save_strokes()
with header:
    images = filter_by_patient(study, get_drawing_queue(study))
if images.empty:
    st.info("There is nothing to draw yet. The coordinator adds micrographs and chooses the core set.")
    show_page_link("patients", "Add micrographs", view="upload")
    st.stop()

# The URL holds the image and the step, so that a reload restores them.
image_id = get_requested_image_id(images)
st.query_params["image"] = str(image_id)
entries = images.set_index("image_id")
labels = (entries.label + (" (" + entries.note + ")").where(entries.note != "", "")).to_dict()
drawing = open_drawing(study, image_id)
step = st.query_params.get("step")
if step not in STEPS:
    is_by_colleague = drawing.head and drawing.head.author != study.user.name and not drawing.is_draft
    step = VERSIONS if is_by_colleague else OUTLINE
st.session_state.update(draw_image=image_id, draw_step=step)
edition = mask_versions.get_drawing_revision()


def open_selected_image() -> None:
    """Open the selected image. The selectbox also fires when a first stroke changes the current label."""
    selected_id = st.session_state.draw_image
    if selected_id in labels and selected_id != image_id:
        st.query_params.from_dict({"image": selected_id})


# This row's width is constant, so that the image does not shift when the first stroke creates a draft.
with st.container(horizontal=True, vertical_alignment="center"):
    st.selectbox(
        "Image",
        labels,
        format_func=labels.get,
        key="draw_image",
        on_change=open_selected_image,
        label_visibility="collapsed",
        width=270,
    )
    st.segmented_control(
        "Step",
        STEPS,
        key="draw_step",
        required=True,
        on_change=lambda: st.query_params.update(step=st.session_state.draw_step),
        label_visibility="collapsed",
    )
    start_label = "Start over" if drawing.is_draft else "Start from…"
    with st.popover(start_label, key=f"draw_start/{edition}", width=130):
        mask_versions.show_start_options(study, drawing)
    mask_versions.show_action_button(
        "Save as a version",
        "Saved. A second reader can now check it.",
        lambda: mask_versions.save_nonempty_version(study, image_id),
        type="primary",
        key=SAVE_BUTTON_KEY,
        disabled=step in (VERSIONS, BARRIER) and not drawing.is_draft,
    )
    pending_ids = entries.index[~entries.done.astype(bool)]
    if other_ids := [other_id for other_id in pending_ids if other_id != image_id]:
        disabled = image_id in pending_ids
        show_page_link("draw", "Next image", disabled, image=other_ids[0])
with st.container():
    mask_versions.show_status(study, drawing)
    show_deferred_error()
    mask_versions.show_conflict(study, drawing)
    mask_versions.show_empty_mask_question(study, drawing)

if step == OUTLINE:
    show_canvas(study, drawing, edition=edition)
elif step == REFINE:
    task = f"drawings/{image_id}"
    show_workbench(study, "refine", task, reasons=REGION_REASONS, has_draft=drawing.is_draft, edition=edition)
elif step == BARRIER:
    show_barrier_step(study, image_id)
else:
    mask_versions.show_versions(study, drawing)
    resume_saving(study)
