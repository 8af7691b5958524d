"""The light-microscopy slides of a case."""

import streamlit as st

from gbmcore.store.slides import format_slide_label
from gbmcore.study.cases.case import Case
from gbmcore.study.handle import Study
from gbmcore.study.slides.pixels import render_overview
from gbmcore.web.context import catch_and_show_errors, escape_markdown
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.slides.intake import show_slide_actions, show_slide_uploader
from gbmcore.web.views.slides.status import format_slide_figures, format_slide_state


def show_slides_view(study: Study, case: Case) -> None:
    for row in case.inputs.slides:
        slide_id, label = row["slide_id"], format_slide_label(row["slide_id"])
        image_column, text_column = st.container(border=True).columns([1, 3], vertical_alignment="center")
        with image_column, catch_and_show_errors():
            st.image(render_overview(study, slide_id), output_format="JPEG", alt=f"Overview of {label}")
        with text_column:
            st.markdown(
                f"**{label}** · {escape_markdown(format_slide_state(row))}  \n{format_slide_figures(row)}"
            )
            if not row["excluded_reason"]:
                with st.container(horizontal=True):
                    show_page_link("slide_reading", "Outline", slide=slide_id, view="outline")
                    show_page_link("slide_reading", "Review the glomeruli", slide=slide_id, view="glomeruli")
                    show_page_link("slide_reading", "Review the IFTA", slide=slide_id, view="ifta")
            show_slide_actions(study, row)
    if not case.inputs.slides:
        st.info(
            "Add this biopsy's scanned slides to count its glomeruli and measure its IFTA. Without a scan, "
            "type those figures under Findings and signature."
        )
    elif len(case.inputs.slides) > 1:
        st.caption("Sections repeat the same glomeruli, so the report counts the slide that has the most.")
    show_slide_uploader(study, case.row["patient_id"], case.row["biopsy"])
