"""The thumbnail gallery, and the detail view of one micrograph."""

import pandas as pd
import streamlit as st

from gbmcore.errors import InvalidFileError
from gbmcore.imaging import Box, PixelSize
from gbmcore.store.micrographs import ImageRecord
from gbmcore.study.cohort import images, patients, sets
from gbmcore.study.handle import Study
from gbmcore.web.context import catch_and_show_errors, escape_markdown, queue_toast
from gbmcore.web.navigation import show_page_link
from gbmcore.web.viewer import show_viewer
from gbmcore.web.views.cohort.pagination import paginate_table
from gbmcore.web.views.image_records import find_linked_image, swap_displayed_record
from gbmcore.web.views.view_selector import open_view

COLUMN_COUNT, ROW_COUNT = 5, 3


def show_images(study: Study) -> None:
    if "image" in st.query_params:
        st.button(
            "All images", icon=":material/arrow_back:", type="tertiary", on_click=open_view, args=["images"]
        )
        if image := find_linked_image(study):
            _show_image(study, image)
        return
    with st.container(horizontal=True):
        search = st.text_input("Search", placeholder="Patient id, file name or image number")
        image_filter = st.selectbox("Show", images.IMAGE_FILTERS, width=240)
    matches = images.list_images(study, search, image_filter)
    if not matches.empty:
        st.caption(f"{len(matches):,} {'image' if len(matches) == 1 else 'images'}")
        show_thumbnails(study, matches, key=f"images {image_filter} {search}")
    elif search or image_filter != images.IMAGE_FILTERS[0]:
        st.info("No image matches.")
    else:
        st.info("The study has no micrographs yet.")
        st.button("Add the first micrographs", on_click=open_view, args=["upload"])


def show_thumbnails(study: Study, table: pd.DataFrame, *, key: str) -> None:
    records = images.get_image_records(
        study, paginate_table(table, COLUMN_COUNT * ROW_COUNT, key=key).image_id.tolist()
    )
    for start in range(0, len(records), COLUMN_COUNT):
        for column, image in zip(
            st.columns(COLUMN_COUNT), records[start : start + COLUMN_COUNT], strict=False
        ):
            with column.container(gap=None):
                _show_card(study, image)


def _show_card(study: Study, image: ImageRecord) -> None:
    image_id = image["image_id"]
    try:
        st.image(images.load_thumbnail(study, image), width="stretch", output_format="JPEG")
    except InvalidFileError:
        st.warning("Its file is missing or damaged. Add the micrograph again.")
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
        st.button(
            f"Open {image['label']}",
            type="tertiary",
            on_click=open_view,
            args=["images"],
            kwargs={"image": image_id},
        )
        if not (image["held_out"] or image["withdrawn"] or image["excluded_reason"]):
            key = f"core {image_id}"
            st.session_state[key] = image["core"]
            st.checkbox("Core", key=key, on_change=_set_core, args=[study, image_id, not image["core"]])
    st.caption(f"{_format_source(image)}  \n{_format_badges(image)}")


def _set_core(study: Study, image_id: int, core: bool) -> None:
    with catch_and_show_errors():
        sets.set_core(study, [image_id], core=core)


def _format_source(image: ImageRecord) -> str:
    glomerulus = f", glomerulus {image['glomerulus']}" if image["glomerulus"] else ""
    return escape_markdown(f"{image['patient_id']}, biopsy {image['biopsy']}{glomerulus}")


def _format_badges(image: ImageRecord) -> str:
    missing_scale_badge = (
        ":orange-badge[scale in doubt]" if image["scale_doubt"] else ":orange-badge[no scale]"
    )
    badges = {
        str(PixelSize(image["nm_per_px"])) if image["nm_per_px"] else missing_scale_badge: True,
        ":blue-badge[held out]": image["held_out"],
        ":gray-badge[left out]": image["excluded_reason"],
    }
    return " ".join(badge for badge, applies in badges.items() if applies)


def _show_image(study: Study, image: ImageRecord) -> None:
    image_id = image["image_id"]
    displayed = swap_displayed_record("gallery.displayed", image)
    image_column, details_column = st.columns([2, 1])
    with image_column, catch_and_show_errors():
        show_viewer(
            images.load_redacted_pixels(study, image),
            key=f"image {image_id}",
            pixel_size=PixelSize(image["nm_per_px"]) if image["nm_per_px"] else None,
            boxes=[Box(*image["caption"])] if image["caption"] else [],
            height=480,
        )
    with details_column:
        st.subheader(image["label"], anchor=False)
        size = f"{image['width_px']} × {image['height_px']} px"
        st.write(
            f"{_format_source(image)}  \n{escape_markdown(image['file_name'])}  \n"
            f"{size}, {_format_badges(image)}"
        )
        if image["scale_doubt"]:
            st.warning(escape_markdown(image["scale_doubt"]))
        show_page_link("scales", "Check its scale and caption, or black out text", image=image_id)
        with st.form(f"glomerulus {image_id}", border=False), catch_and_show_errors():
            glomerulus = st.text_input("Glomerulus", image["glomerulus"] or "", key=f"glomerulus.{image_id}")
            if st.form_submit_button("Save"):
                images.set_glomerulus(study, image_id, glomerulus, expected=displayed)
                queue_toast("Saved.")
                st.rerun()
        with st.expander("Move to another patient or biopsy"), catch_and_show_errors():
            if (biopsy := choose_biopsy(study)) and st.button("Move image", key=f"move {image_id}"):
                images.move_image(study, image_id, biopsy[0], biopsy=biopsy[1])
                queue_toast("Moved.")
                st.rerun()
        with (
            st.expander("Leave out of the study", expanded=bool(image["excluded_reason"])),
            catch_and_show_errors(),
        ):
            _show_exclusion_form(study, image)


def _show_exclusion_form(study: Study, image: ImageRecord) -> None:
    if image["excluded_reason"]:
        st.write(f"Left out: {escape_markdown(image['excluded_reason'])}")
        reason, is_clicked = None, st.button("Include it again")
    else:
        reason, is_clicked = st.text_input("Reason"), st.button("Leave it out")
    if is_clicked:
        images.exclude_image(study, image["image_id"], reason)
        st.rerun()


def choose_biopsy(study: Study, *, patient_id: str | None = None) -> tuple[str, str] | None:
    """Show a patient selector, and a biopsy selector if needed. Return (patient id, label) or None."""
    table = patients.list_patients(study).query("status != 'withdrawn'")
    patient_ids = table.patient_id.unique().tolist()
    selected_id = st.selectbox(
        "Patient",
        patient_ids,
        index=patient_ids.index(patient_id) if patient_id in patient_ids else None,
        key=f"chosen patient {patient_id}",
    )
    if selected_id is None:
        return None
    labels = table.biopsy[table.patient_id == selected_id].tolist()
    label = (
        labels[0]
        if len(labels) == 1
        else st.selectbox("Biopsy", labels, index=None, key=f"chosen biopsy {selected_id}")
    )
    return None if label is None else (selected_id, label)
