"""Each reader's progress, and the form that assigns images to readers."""

from typing import Any

import streamlit as st

from gbmcore.study.handle import Study
from gbmcore.study.review.assignments import (
    Task,
    assign_images,
    get_reader_progress,
    list_active_readers,
    list_image_groups,
    unassign_images,
)
from gbmcore.web.context import catch_and_show_errors, queue_toast
from gbmcore.web.navigation import show_page_link

TASKS: dict[Task, str] = {"draw": "Draw", "review": "Review patches", "calipers": "Measure by hand"}
BY_HAND = "Images that I choose"
PROGRESS_COLUMNS: dict[str, Any] = {
    "reader": "Reader",
    "task": "Task",
    "done": "Images done",
    "assigned": "Of",
    "share": st.column_config.ProgressColumn("Progress", format="%.0f%%", min_value=0, max_value=100),
    "per_day": st.column_config.NumberColumn("Pace (images a day)", format="%.1f"),
    "projected_finish": st.column_config.DateColumn("Projected finish", format="YYYY-MM-DD"),
}


def show_workload(study: Study) -> None:
    progress = get_reader_progress(study)
    if progress.empty:
        st.caption("No images are assigned yet. An unassigned image is open to every pathologist.")
    else:
        table = progress.assign(task=progress.task.map(TASKS), share=100 * progress.done / progress.assigned)
        st.dataframe(
            table[list(PROGRESS_COLUMNS)],
            hide_index=True,
            column_config=PROGRESS_COLUMNS,
            placeholder="",
            row_height=28,
        )
        st.caption(
            "Images that are open to everybody count once a reader has done them. Pace counts calendar days "
            "since their first image. Reviews are of the open round."
        )
    st.subheader("Assign images")
    _show_assignment_form(study)


def _show_assignment_form(study: Study) -> None:
    readers = list_active_readers(study)
    if not readers:
        st.info("No account has the pathologist role yet. Add one under Accounts.")
        return
    task_column, group_column, reader_column, count_column = st.columns([2, 3, 4, 2])
    task = task_column.selectbox("Task", TASKS, format_func=TASKS.__getitem__)
    labels, groups = list_image_groups(study, task)
    if not labels:
        st.info("There are no images for this task yet.")
        show_page_link("patients", "Add micrographs", view="upload")
        return
    group = group_column.selectbox("Images", [*groups, BY_HAND], key=f"group_{task}")
    selected_readers = reader_column.multiselect(
        "Divide them evenly between", readers, placeholder="Choose readers"
    )
    readers_each = count_column.selectbox("Readers for each image", (1,) if task == "draw" else (1, 2))
    image_ids = (
        groups[group] if group in groups else st.multiselect("Which", labels, format_func=labels.__getitem__)
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        is_assign_clicked = st.button("Assign", type="primary", disabled=not (image_ids and selected_readers))
        is_unassign_clicked = st.button("Open them to everybody", disabled=not image_ids)
        st.caption(
            f"Images chosen: {len(image_ids):,}. Their earlier readers are replaced; finished work stays."
        )
    with catch_and_show_errors():
        if is_assign_clicked:
            assign_images(study, image_ids, selected_readers, task, readers_each=readers_each)
        if is_unassign_clicked:
            unassign_images(study, image_ids, task)
        if is_assign_clicked or is_unassign_clicked:
            queue_toast("The assignments are saved.")
            st.rerun()
