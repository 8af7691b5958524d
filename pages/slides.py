"""Add light-microscopy slides to biopsies, and keep their records."""

import streamlit as st

from gbmcore.store.slides import format_slide_label
from gbmcore.study.cohort.patients import list_patients
from gbmcore.study.slides.intake import list_slides, move_slide
from gbmcore.web.context import catch_and_show_errors, get_current_study, queue_toast
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.slides.intake import show_slide_actions, show_slide_uploader
from gbmcore.web.views.slides.status import format_slide_state

study = get_current_study()
st.title("Slides")
table = list_patients(study)
biopsies = list(
    table[table["status"] != "withdrawn"][["patient_id", "biopsy"]].itertuples(index=False, name=None)
)
if not biopsies:
    st.info("A slide belongs to a biopsy, so enrol its patient first.")
    show_page_link("patients", "Enrol patients")
    st.stop()


def select_biopsy(label: str, key: str) -> tuple[str, str] | None:
    return st.selectbox(
        label,
        biopsies,
        None,
        lambda each: f"{each[0]}, biopsy {each[1]}",
        key=key,
        placeholder="Choose a biopsy",
        width=360,
    )


with st.container(border=True):
    if target := select_biopsy("Add slides to", "slide_biopsy"):
        show_slide_uploader(study, *target)

rows = {row["slide_id"]: row for row in list_slides(study)}
if not rows:
    st.info(
        "There are no slides yet. Add scans of PAS or H&E sections to count glomeruli and measure IFTA. A "
        "slide's label and header text are never shown."
    )
    st.stop()
st.dataframe(
    [
        {
            "Slide": format_slide_label(slide_id),
            "Patient": row["patient_id"],
            "Biopsy": row["biopsy"],
            "File": row["file_name"],
            "Size (px)": f"{row['width_px']:,} × {row['height_px']:,}",
            "nm per pixel": row["nm_per_px"],
            "Held out": row["held_out"],
            "State": format_slide_state(row),
        }
        for slide_id, row in rows.items()
    ],
    hide_index=True,
)
slide_id = st.selectbox("Work on", rows, format_func=format_slide_label, key="slide_id", width=200)
show_slide_actions(study, rows[slide_id])
with st.popover("Move to another biopsy"), catch_and_show_errors():
    destination = select_biopsy("Its right biopsy", "slide_destination")
    if st.button("Move the slide") and destination:
        move_slide(study, slide_id, destination[0], biopsy=destination[1])
        queue_toast(f"{format_slide_label(slide_id)} is moved, with its outlines.")
        st.rerun()
