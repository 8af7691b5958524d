"""Enrol patients, upload their micrographs, and select the core and held-out sets."""

import streamlit as st

from gbmcore.study.cohort.sets import list_memberships
from gbmcore.web.context import get_current_study
from gbmcore.web.views.cohort.gallery import show_images
from gbmcore.web.views.cohort.patients import show_patients
from gbmcore.web.views.cohort.sets import show_sets
from gbmcore.web.views.cohort.upload import show_upload, show_upload_notice
from gbmcore.web.views.view_selector import select_view

TITLES = {
    "patients": "Patients",
    "upload": "Add micrographs",
    "images": "Images",
    "sets": "Core and held-out sets",
}

st.title("Patients and images")
views = {"patients": show_patients, "upload": show_upload, "images": show_images, "sets": show_sets}
study = get_current_study()
if not study.user.can_call(list_memberships):
    del TITLES["sets"]
view = select_view(TITLES, default="images" if "image" in st.query_params else None)
with st.container():  # always present, so that the notice does not shift and rebuild the view below
    if view != "upload":
        show_upload_notice(study)
views[view](study)
