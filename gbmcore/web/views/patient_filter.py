"""Filtering a reader's queue by patient."""

import pandas as pd
import streamlit as st

from gbmcore.study.handle import Study
from gbmcore.study.review.queues import get_identified_images

PATIENT_FILTER_KEY = "queue_patient"


def filter_by_patient(study: Study, queue: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `queue` for the selected patient. Without an identified patient, show no filter."""
    queued_ids = set(queue.image_id)
    images = {patient: ids for patient, ids in get_identified_images(study).items() if queued_ids & {*ids}}
    selected_ids = images.get(st.session_state.get(PATIENT_FILTER_KEY, ""), [])
    linked_id = st.query_params.get("image")
    if not selected_ids or (linked_id and linked_id not in map(str, selected_ids)):
        st.session_state[PATIENT_FILTER_KEY] = None  # a link to another patient's image overrides the filter
    if not images:
        return queue
    patient_id = st.selectbox(
        "Patient",
        images,
        index=None,
        placeholder="All patients",
        key=PATIENT_FILTER_KEY,
        persist_state="session",
        on_change=_clear_linked_image,
        label_visibility="collapsed",
        width=180,
    )
    return queue if patient_id is None else queue[queue.image_id.isin(images[patient_id])]


def _clear_linked_image() -> None:
    for name in ("image", "step", "edition"):
        st.query_params.pop(name, None)
