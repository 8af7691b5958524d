"""Accept, reject or fix the model's masks, patch by patch; and settle what two readers disagree on."""

import streamlit as st

from gbmcore.study.annotation.regions import REASON_BY_NAME
from gbmcore.study.review.outcomes import REJECT_REASONS
from gbmcore.study.review.queues import Stage, get_review_queue
from gbmcore.web.context import get_current_study, rerun_on_change
from gbmcore.web.navigation import show_page_link
from gbmcore.web.viewer import resume_saving, show_workbench
from gbmcore.web.viewer.queues import build_picker_data
from gbmcore.web.views.patient_filter import PATIENT_FILTER_KEY, filter_by_patient

study = get_current_study()
is_adjudicating = "adjudicate" in st.query_params
stage: Stage = "adjudicate" if is_adjudicating else "review"
round_number, queue = get_review_queue(study, stage)

with st.container(horizontal=True, vertical_alignment="center"):
    title = "Settle disagreements" if is_adjudicating else "Review patches"
    st.subheader(
        title if round_number is None else f"{title}: round {round_number}", anchor=False, width="content"
    )
    queue = filter_by_patient(study, queue)
    if is_adjudicating:
        show_page_link("review", "Back to reviewing")
    elif disputed_count := len(get_review_queue(study, "adjudicate")[1]):
        show_page_link("review", f"Images on which the readers disagree: {disputed_count}", adjudicate=1)

if queue.empty:
    rerun_on_change(study)
    resume_saving(study)
    if round_number is None:
        st.info("No round is open. The next one begins when a model has predicted the images.")
    elif is_adjudicating:
        st.info("There are no disagreements for you to settle.")
    else:
        st.info("You have no images to review. Images appear here as soon as the model has predicted them.")
    show_page_link("queue", "See my queue")
    st.stop()
show_workbench(
    study,
    "review",
    f"rounds/{round_number}/{stage}",
    scope=st.session_state[PATIENT_FILTER_KEY] or "",
    reasons=REJECT_REASONS,
    exclusion_codes=REASON_BY_NAME,
    **build_picker_data(queue),
)
