"""The widgets that the pages of both structures show for a training job."""

import math

import streamlit as st

from gbmcore.study.handle import Study
from gbmcore.study.jobs.lifecycle import Job, cancel_job, get_job_log, get_job_progress
from gbmcore.web.context import catch_and_show_errors


def show_job_progress(study: Study, job: Job) -> None:
    """Show the progress bar of a running `job`."""
    epochs = get_job_progress(study, job.job_id)
    if not epochs:
        st.progress(0.0, "The training is starting.")
        return
    last = epochs[-1]
    remaining = (
        f"{math.ceil(last.seconds_left / 60)} min" if last.seconds_left > 90 else f"{last.seconds_left:.0f} s"
    )
    text = (
        "Comparing the new model with the last…"
        if last.fraction == 1
        else f"Epoch {last.epoch}, about {remaining} left"
    )
    st.progress(last.fraction, text)


def show_job_log(study: Study, job: Job) -> None:
    with st.expander("Log"):
        st.code(get_job_log(study, job.job_id) or "The log is empty.", language=None, height=240)


def show_cancel_control(study: Study, job: Job) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("Training goes on if you close this tab or restart the server.", width="stretch")
        with st.popover("Cancel training"):
            st.write("The model that is being trained is discarded.")
            if st.button("Stop the training", type="primary", key=f"cancel_{job.job_id}"):
                with catch_and_show_errors():
                    cancel_job(study, job.job_id)
                    st.rerun()


def show_weights_input() -> str:
    return st.text_input(
        "Folder with the ImageNet weights",
        placeholder="Leave empty to download them from huggingface.co",
        help="If the study's computer has no internet access, name a folder on that computer.",
    )
