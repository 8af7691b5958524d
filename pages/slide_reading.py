"""Read a slide by eye, outline it, and review a model's glomeruli and IFTA on it."""

import streamlit as st

from gbmcore.statistics.light_microscopy import MAX_GLOMERULUS_COUNT
from gbmcore.store.slides import SlideRow, format_slide_label
from gbmcore.study.slides.intake import list_slides
from gbmcore.study.slides.readings import get_slide_reading, save_slide_reading
from gbmcore.web.context import (
    catch_and_show_errors,
    escape_markdown,
    get_current_study,
    queue_toast,
    rerun_on_change,
)
from gbmcore.web.navigation import show_page_link
from gbmcore.web.viewer import resume_saving
from gbmcore.web.viewer.component import show_slide, show_slide_workbench
from gbmcore.web.views.case.widgets import bind_widget, get_query_id, navigate, show_query_selector
from gbmcore.web.views.slides.status import format_slide_state

VIEWS = {"read": "Read by eye", "outline": "Outline", "glomeruli": "Review glomeruli", "ifta": "Review IFTA"}

study = get_current_study()


def show_reading_form(row: SlideRow) -> None:
    slide_id = row["slide_id"]
    reading, is_blind = get_slide_reading(study, slide_id)
    fraction = reading["ifta_fraction"] if reading else None
    with st.form(f"slide_reading {slide_id}", border=False):
        glomerulus_count, sclerotic_count = (
            st.number_input(label, 0, MAX_GLOMERULUS_COUNT, reading[name] if reading else None)  # type: ignore[literal-required]
            for name, label in (
                ("glomerulus_count", "All glomeruli"),
                ("sclerotic_count", "Globally sclerotic"),
            )
        )
        percent = st.number_input(
            "IFTA (% of the cortex)", 0, 100, None if fraction is None else round(100 * fraction), 5
        )
        if st.form_submit_button("Save my reading", type="primary"):
            with catch_and_show_errors():
                save_slide_reading(
                    study,
                    slide_id,
                    glomerulus_count=glomerulus_count,
                    sclerotic_count=sclerotic_count,
                    ifta_fraction=None if percent is None else percent / 100,
                )
                queue_toast("Your reading is saved.")
                st.rerun()
    if is_blind:
        st.caption(
            "This reading is optional. Given before you see any outlines, it lets the PI compare the model "
            "with you."
        )
    elif reading and reading["blind"]:
        st.caption("You gave this reading blind. If you change it now, it leaves the comparison of readers.")
    else:
        st.caption("You have seen outlines of this slide, so your reading is not compared with the model.")


rows = {row["slide_id"]: row for row in list_slides(study) if not row["excluded_reason"]}
if not rows:
    st.title("Slides")
    rerun_on_change(study)
    st.info(
        "There are no light-microscopy slides yet. Add one to a case, or ask the coordinator to add them."
    )
    show_page_link("case", "Open the cases")
    st.stop()
slide_id = get_query_id("slide") or next(iter(rows))
if slide_id not in rows:
    st.warning("The slide that this link names is not in your list. It may have been excluded or withdrawn.")
    st.button("Open the first slide", on_click=navigate)
    st.stop()
row, view = rows[slide_id], st.query_params.get("view", "")
view = view if view in VIEWS else "read"
with st.container(horizontal=True, vertical_alignment="center"):
    st.subheader("Slides", anchor=False, width="content")
    # Another slide opens without outlines, so that choosing it unblinds nobody.
    st.selectbox(
        "Slide",
        rows,
        list(rows).index(slide_id),
        format_slide_label,  # Streamlit identifies an option by its text, so that must not change
        label_visibility="collapsed",
        width=130,
        **bind_widget("slide_choice", slide_id, lambda each: navigate(slide=each), parameter=None),
    )
    show_query_selector("view", VIEWS, view, slide=slide_id)
    with st.popover(format_slide_state(row).partition(":")[0]):
        states = {format_slide_label(key): format_slide_state(each) for key, each in rows.items()}
        st.dataframe({"Slide": list(states), "State": list(states.values())}, hide_index=True, width=420)
    if row["held_out"]:
        st.caption(
            "Held out: outline it before you review it, so that it can test the model.", width="content"
        )
if view == "read":
    resume_saving(study)
    viewer_column, form_column = st.columns([4, 1])
    with viewer_column:
        show_slide(row)
    with form_column:
        show_reading_form(row)
elif view != "outline" and row["is_pending"]:
    rerun_on_change(study)
    st.info("The model is analysing this slide. The review opens here by itself.", icon="spinner")
else:
    if view != "outline" and row["fault"]:
        st.warning(f"The model could not analyse this slide. {escape_markdown(row['fault'])}")
    elif view == "glomeruli" and row["glomerulus_count"] is None:
        st.info(
            "No model has proposed glomeruli yet. Outline a few regions, so that the coordinator can train "
            "one."
        )
    show_slide_workbench(study, row, view)
