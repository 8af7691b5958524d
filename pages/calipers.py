"""Manual measurement with calipers, blind to the mask and the automatic value."""

import streamlit as st

from gbmcore.study.annotation.calipers import MIN_LINE_COUNT, TARGET_LINE_COUNT, get_caliper_queue
from gbmcore.web.context import get_current_study
from gbmcore.web.navigation import show_page_link
from gbmcore.web.viewer import show_workbench
from gbmcore.web.viewer.queues import build_picker_data

study = get_current_study()
queue = get_caliper_queue(study)
st.subheader("Measure by hand", anchor=False)
if queue.empty:
    st.info("There is nothing for you to measure. Images appear here once the coordinator has added them.")
    show_page_link("patients", "Add micrographs", view="upload")
    st.stop()
show_workbench(
    study, "calipers", "calipers", wanted=TARGET_LINE_COUNT, fewest=MIN_LINE_COUNT, **build_picker_data(queue)
)
