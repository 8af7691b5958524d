"""List the pathologist's pending tasks."""

import streamlit as st

from gbmcore.study.annotation.calipers import get_caliper_queue
from gbmcore.study.review.queues import get_queue
from gbmcore.web.context import get_current_study, rerun_on_change
from gbmcore.web.navigation import show_page_link
from gbmcore.web.viewer import resume_saving

MAX_LINK_COUNT = 4

study = get_current_study()
st.title("My queue")
resume_saving(study)
rerun_on_change(study)

# Drawing comes first: a mask is independent test truth only if its author has seen no prediction.
TASKS = [
    ("Draw", "Outline the GBM. These masks train and test the model.", get_queue(study, "draw"), "draw", {}),
    ("Check a mask", "Approve a colleague's mask, or send it back.", get_queue(study, "check"), "draw", {}),
    (
        "Review patches",
        "Review the predicted masks, starting with the least certain.",
        get_queue(study, "review"),
        "review",
        {},
    ),
    (
        "Settle disagreements",
        "Decide the patches on which two readers disagree.",
        get_queue(study, "adjudicate"),
        "review",
        {"adjudicate": 1},
    ),
    (
        "Measure by hand",
        "Measure with calipers, blind to the automatic value.",
        get_caliper_queue(study),
        "calipers",
        {},
    ),
]
tasks = [task for task in TASKS if not task[2].empty]
if all(images.done.all() for _, _, images, _, _ in tasks):
    st.info("You have no pending work. Images appear here as soon as they are added, assigned or predicted.")
    show_page_link("quick_measure", "Measure a file of your own")

with st.container(horizontal=True):
    for title, description, images, page, query in tasks:
        pending = images[~images.done]
        with st.container(border=True, width=345, height="stretch", gap="xsmall"):
            st.subheader(title, anchor=False)
            st.caption(description)
            done_count = len(images) - len(pending)
            st.progress(done_count / len(images), f"**{len(pending):,} waiting**, {done_count:,} done")
            for image in pending.head(MAX_LINK_COUNT).itertuples():
                show_page_link(page, f"{image.label} · :gray[{image.note}]", image=image.image_id, **query)
