"""Calibrate each image, confirm its caption strip, and redact printed text."""

import math

import streamlit as st

from gbmcore.imaging import Box, Micrograph, PixelSize
from gbmcore.imaging.caption import SIDES, create_edge_strip, get_strip_side
from gbmcore.study.cohort.images import (
    add_redaction,
    confirm_caption,
    confirm_scale,
    get_image_record,
    list_images,
    list_scale_candidates,
    load_redacted_pixels,
    remove_redaction,
    set_scale,
)
from gbmcore.web.context import catch_and_show_errors, escape_markdown, get_current_study, queue_toast
from gbmcore.web.navigation import show_page_link
from gbmcore.web.viewer.component import show_box_picker
from gbmcore.web.views.calibrations import show_save_calibration, show_saved_calibrations
from gbmcore.web.views.image_records import find_linked_image, swap_displayed_record
from gbmcore.web.views.scale_bar import get_bar_reading, prompt_for_scale, show_bar_ruler

NO_SCALE, CAPTIONS, ALL = "No scale in use", "Caption to confirm", "All"
DISPLAYED_KEY = "scales.displayed"


def confirm_and_rerun(message: str) -> None:
    queue_toast(message)
    st.query_params.pop("image", None)
    st.session_state.pop(DISPLAYED_KEY, None)
    st.rerun()


def prompt_for_caption(shape: tuple[int, ...], stored_caption: Box | None) -> Box | None:
    side, size_px = get_strip_side(stored_caption, shape) if stored_caption else (SIDES[0], 0)
    side_column, size_column = st.columns(2)
    side = side_column.selectbox("Side", SIDES, SIDES.index(side), key=f"side.{image_id}")
    size_px = size_column.number_input(
        "Depth (px)", 0, max(size_px, min(shape) - 1), size_px, key=f"depth.{image_id}"
    )
    return create_edge_strip(side, size_px, shape)


def show_scale_form(length_px: float | None) -> None:
    candidates = {row["image_id"]: row for row in list_scale_candidates(study, image_id)}
    if (
        stated_scale
        and stated_scale != current_scale
        and st.button(f"The file's {stated_scale} is right", key=f"stated.{image_id}")
    ):
        with catch_and_show_errors():
            confirm_scale(study, [image_id], expected=displayed)
            confirm_and_rerun(f"{image['label']} now uses {stated_scale}.")
    given, override = prompt_for_scale(
        length_px, stated_scale, key=f"scale.{image_id}", reading=get_bar_reading(micrograph)
    )
    batch = candidates and st.multiselect(
        "Also for these, of the same magnification",
        candidates,
        format_func=lambda candidate_id: "{label} · {patient_id} · {file_name}".format(
            **candidates[candidate_id]
        ),
        placeholder=f"None chosen, of {len(candidates)} with the same size in pixels",
        key=f"batch.{image_id}",
    )
    image_ids = [image_id, *batch]
    target = "this image" if len(image_ids) == 1 else f"{len(image_ids)} images"
    label = f"Use {given or 'it'} for {target}"
    if st.button(label, type="primary", disabled=given is None, key=f"use.{image_id}") and given:
        with catch_and_show_errors():
            set_scale(study, image_ids, given, override=override, expected=[*candidates.values(), *displayed])
            confirm_and_rerun(f"Saved {given} for {target}.")


def show_redaction_form() -> None:
    boxes = [Box(*edges) for edges in image["redactions"] or ()]
    with image_column:
        # A new key after each change clears the rectangle.
        corners = show_box_picker(pixels, key=f"redaction-{image_id}-{len(boxes)}", boxes=boxes)
    st.markdown(
        "Drag a rectangle over any text that is printed on the tissue. It is then black for every reader "
        "and in every PDF, and is kept out of training and measuring."
    )
    with catch_and_show_errors():
        if (
            st.button("Black it out", type="primary", disabled=not corners, key=f"redact.{image_id}")
            and corners
        ):
            # Whole numbers are pixel centres; every pixel that the rectangle touches is included.
            (top, bottom), (left, right) = (
                (math.floor(min(axis) + 0.5), math.ceil(max(axis) + 0.5))
                for axis in zip(*corners, strict=True)
            )
            add_redaction(study, image_id, Box(top, left, bottom, right))
            queue_toast("Blacked out.")
            st.rerun()
        for box in boxes:
            label = f"Restore {box.width_px} × {box.height_px} px at column {box.left}, row {box.top}"
            if st.button(label, key=f"restore.{image_id}.{box.edges}"):
                remove_redaction(study, image_id, box)
                queue_toast("Restored.")
                st.rerun()


study = get_current_study()
st.title("Scales and captions")
images_by_filter = {
    image_filter: list_images(study, which=image_filter) for image_filter in (NO_SCALE, CAPTIONS, ALL)
}
if images_by_filter[ALL].empty:
    st.info("There are no micrographs yet. Once there are, this is where you check their scale bars.")
    show_page_link("patients", "Add micrographs", view="upload")
    st.stop()

linked_id = None
if "image" in st.query_params:
    linked_image = find_linked_image(study)
    if not linked_image or linked_image["withdrawn"]:
        st.button("Show the other images", on_click=st.query_params.clear)
        st.stop()
    linked_id = linked_image["image_id"]
matching_filters = [
    image_filter for image_filter, rows in images_by_filter.items() if linked_id in set(rows.image_id)
]
filter_column, picker_column = st.columns([5, 4])
image_filter = filter_column.radio(
    "Show",
    images_by_filter,
    list(images_by_filter).index(
        (matching_filters or [image_filter for image_filter, rows in images_by_filter.items() if len(rows)])[
            0
        ]
    ),
    captions=[f"Images: {len(rows):,}" for rows in images_by_filter.values()],
    horizontal=True,
    label_visibility="collapsed",
    key="scales.which",
)
rows = images_by_filter[image_filter]
if DISPLAYED_KEY in st.session_state:  # an image stays open when another user's edit takes it off the list
    rows = images_by_filter[ALL][
        images_by_filter[ALL].image_id.isin([*rows.image_id, st.session_state.get(f"image.{image_filter}")])
    ]
if rows.empty:
    st.success("Every image has a scale." if image_filter == NO_SCALE else "Every caption is confirmed.")
    show_page_link("overview", "See the next step")
    st.stop()
labels = dict(zip(rows.image_id, rows.label + " · " + rows.patient_id + " · " + rows.file_name, strict=True))
default_index = list(labels).index(linked_id) if linked_id in labels else 0
image_id = picker_column.selectbox(
    "Image",
    labels,
    default_index,
    format_func=labels.__getitem__,
    label_visibility="collapsed",
    key=f"image.{image_filter}",
)

image = get_image_record(study, image_id)
displayed = swap_displayed_record(DISPLAYED_KEY, image)
current_scale, stated_scale = (
    PixelSize(value) if value else None for value in (image["nm_per_px"], image["stated_nm_per_px"])
)
pixels = load_redacted_pixels(study, image)
stored_caption = Box(*image["caption"]) if image["caption"] else None
image_column, panel = st.columns([5, 3])
is_caption_unconfirmed = bool(stored_caption) and not image["caption_confirmed"]
scale_tab, caption_tab, redaction_tab = panel.tabs(
    ["Scale", "Caption", "Black out"],
    default="Caption" if image_filter == CAPTIONS else "Scale",
    key=f"tabs.{image_filter}",
    on_change="rerun",
)

if current_scale:
    scale_tab.markdown(f"In use: **{current_scale}** ({escape_markdown(image['scale_source'])})")
else:
    scale_tab.warning(escape_markdown(image["scale_doubt"] or "No scale yet, so this image is not measured."))

with caption_tab:
    if is_caption_unconfirmed:
        st.markdown("The dashed strip looks like a caption. It is kept out of training and measuring.")
    elif stored_caption:
        st.markdown("The dashed strip is a confirmed caption, kept out of training and measuring.")
    else:
        st.markdown("This image has no caption strip. If you see one, give its side and depth.")
    caption = prompt_for_caption(pixels.shape, stored_caption)
    unconfirmed = images_by_filter[CAPTIONS]
    same_size = unconfirmed[
        (unconfirmed.height_px == pixels.shape[0]) & (unconfirmed.width_px == pixels.shape[1])
    ]
    same_caption_ids = [
        row.image_id
        for row in same_size.itertuples()
        if row.image_id != image_id and Box(*row.caption) == stored_caption
    ]
    applies_to_all = same_caption_ids and st.checkbox(
        f"Also for the {len(same_caption_ids)} others with the very same strip", key=f"together.{image_id}"
    )
    with st.container(horizontal=True), catch_and_show_errors():
        # Each key holds the image's id, so that a late click never acts on the next image.
        if st.button(
            "Confirm the caption", type="primary", disabled=caption is None, key=f"confirm.{image_id}"
        ):
            for target_id in (image_id, *(same_caption_ids if applies_to_all else ())):
                confirm_caption(study, target_id, caption, expected=displayed)
            confirm_and_rerun("Confirmed.")
        if st.button("There is none", disabled=stored_caption is None, key=f"dismiss.{image_id}"):
            confirm_caption(study, image_id, None, expected=displayed)
            confirm_and_rerun(f"{image['label']} has no caption.")

if redaction_tab.open:
    with redaction_tab:
        show_redaction_form()
else:
    with image_column:
        micrograph = Micrograph(pixels, current_scale or stated_scale, caption=stored_caption)
        length_px = show_bar_ruler(
            micrograph, key=f"ruler-{image_id}", boxes=[caption] if caption else [], beside=scale_tab
        )
    with scale_tab:
        if show_saved_calibrations(study, image_id, expected=displayed):
            confirm_and_rerun(f"{image['label']} now uses the saved calibration.")
        show_scale_form(length_px)
        if current_scale:
            show_save_calibration(study, image_id)
