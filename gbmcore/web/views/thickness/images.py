"""One image: where it was measured, how, and how the model's mask compares with a reader's."""

import streamlit as st

from gbmcore.morphometry import Profile
from gbmcore.morphometry.overlay import render_overlay
from gbmcore.reports import thickness_text
from gbmcore.reports.figures import thickness as figures
from gbmcore.segmentation.scores import compute_overlap
from gbmcore.study.handle import Study
from gbmcore.study.results.biopsy import BiopsyThickness, DisplayedMask, ImageThickness
from gbmcore.study.results.thickness import (
    get_reviewed_and_predicted_masks,
    load_barrier_labels,
    load_measured_image,
)
from gbmcore.web.context import escape_markdown
from gbmcore.web.viewer import show_viewer
from gbmcore.web.views.analysis import show_figure
from gbmcore.web.views.findings import show_findings

VIEWS = AXIS, BARRIER, STEPS, BESIDE = (
    "Medial axis",
    "Slits and deposits",
    "Steps of the method",
    "Drawn beside predicted",
)
VIEWER_PX = 2400
PANEL_PX = 1000
TRAINING_SENTENCES = {
    True: "The model learnt from this patient, so this score is optimistic.",
    False: "The model did not learn from this patient.",
    None: "The model was imported, so it is not known whether it learnt from this patient.",
}


def show_images(study: Study, biopsy: BiopsyThickness) -> None:
    images = {each.image_id: each for each in (*biopsy.measured, *biopsy.images)}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        image_id = st.selectbox(
            "Image",
            images,
            format_func=lambda number: thickness_text.format_image_name(images[number]),
            key=f"thickness_image_{biopsy.biopsy_id}",
            width=280,
            label_visibility="collapsed",
        )
        view = st.segmented_control(
            "View", VIEWS, default=AXIS, required=True, key="thickness_view", label_visibility="collapsed"
        )
    image = images[image_id]
    if image.exclusion_reason:
        reason = image.mask and image.mask.reason
        st.warning(
            escape_markdown(
                f"Left out of the thickness, as an image {image.exclusion_reason}. {reason or ''}"
            )
        )
    if image.mask is None:
        return
    if view == AXIS:
        _show_axis(study, image, image.mask)
    elif view == BARRIER:
        _show_barrier(study, image, image.mask, biopsy.masks)
    elif view == STEPS:
        _show_steps(study, image.mask)
    else:
        _show_mask_comparison(study, image_id)


def _show_axis(study: Study, image: ImageThickness, mask: DisplayedMask) -> None:
    measured_image = load_measured_image(study, mask, max_side_px=VIEWER_PX)
    left, right = st.columns([3, 2], gap="medium")
    with left:
        show_viewer(
            measured_image.pixels,
            key=f"thickness_axis_{mask.mask_id}",
            overlay=render_overlay(
                measured_image.pixels, measured_image.mask, measured_image.profile, None, annotation_scale=1.4
            ),
            pixel_size=measured_image.pixel_size,
            height=440,
        )
    if mask.profile is None:
        return
    with right:
        show_figure(
            figures.plot_histogram(figures.Histogram.from_profiles([mask.profile])), "image_histogram"
        )
        st.caption(f"Mask: {mask.provenance}. {thickness_text.format_excluded_lengths([mask.profile])}")
        if mask.median_interval_nm:
            low_nm, high_nm = mask.median_interval_nm
            st.caption(f"Allowing for the model's error, the median is {low_nm:.0f} to {high_nm:.0f} nm.")
    st.dataframe(thickness_text.build_image_table([image]), hide_index=True)
    _show_loops(mask.profile, mask.mask_id)


def _show_barrier(study: Study, image: ImageThickness, mask: DisplayedMask, masks: str) -> None:
    if image.findings.labelled:
        measured_image = load_measured_image(study, mask, max_side_px=VIEWER_PX)
        barrier = load_barrier_labels(study, mask, masks, shape=measured_image.pixels.shape)
        show_viewer(
            measured_image.pixels,
            key=f"thickness_barrier_{mask.mask_id}",
            overlay=render_overlay(measured_image.pixels, measured_image.mask, None, None, barrier=barrier),
            pixel_size=measured_image.pixel_size,
            height=440,
        )
    show_findings(image.findings)


def _show_loops(profile: Profile, mask_id: int) -> None:
    st.subheader("Thickness along each loop")
    loops, first = profile.get_loop_profiles(), 0
    if len(loops) > figures.MAX_LOOP_COUNT:
        first = st.selectbox(
            f"Loops, of {len(loops)}",
            range(0, len(loops), figures.MAX_LOOP_COUNT),
            format_func=lambda start: f"{start + 1} to {min(start + figures.MAX_LOOP_COUNT, len(loops))}",
            key=f"thickness_loops_{mask_id}",
            width=200,
        )
    show_figure(figures.plot_loops(loops[first : first + figures.MAX_LOOP_COUNT], first=first + 1), "loops")
    st.caption("A loop is an unbranched stretch of membrane; the longest comes first. Gaps were left out.")


def _show_steps(study: Study, mask: DisplayedMask) -> None:
    steps = figures.render_method_steps(load_measured_image(study, mask, max_side_px=PANEL_PX))
    for column, (caption, pixels) in zip(st.columns(len(steps)), steps.items(), strict=True):
        column.image(pixels, caption, width="stretch")
    st.caption(
        f"As in Figure 2 of Curti et al. 2025. Mask: {mask.provenance}. The default method follows the same "
        "axis, but finds the edges to a fraction of a pixel and leaves out spurs, ends and junctions."
    )


def _show_mask_comparison(study: Study, image_id: int) -> None:
    masks = get_reviewed_and_predicted_masks(study, image_id)
    if masks is None:
        st.info("This needs a mask that a reader drew or accepted, and the model's prediction of the image.")
        return
    reader, model = (load_measured_image(study, mask, max_side_px=PANEL_PX) for mask in masks)
    for column, mask, pixels in zip(
        st.columns(2), masks, figures.render_mask_comparison(reader, model), strict=True
    ):
        description = (
            f"median ± MAD {thickness_text.format_profile_median(mask.profile)} nm"
            if mask.profile
            else mask.reason
        )
        column.markdown(f"**{mask.provenance.capitalize()}**: {escape_markdown(description)}")
        column.image(pixels, width="stretch")
    if masks[0].provenance == "drawn":
        training = TRAINING_SENTENCES[masks[1].in_training]
        st.caption(f"Dice {compute_overlap(model.mask, reader.mask).dice:.2f}. {training}")
    else:
        st.caption(
            "An accepted mask began as a prediction. Only its accepted and fixed patches are measured."
        )
