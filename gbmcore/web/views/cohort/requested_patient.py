"""The patient that the URL names."""

import streamlit as st

from gbmcore.study.cohort import patients
from gbmcore.study.handle import Study
from gbmcore.web.context import catch_and_show_errors, escape_markdown


def get_requested_patient(study: Study) -> patients.PatientRecord | None:
    """Return the patient that the URL names. Show a message if the id is unknown or a former one."""
    if requested_id := st.query_params.get("patient"):
        with st.container(), catch_and_show_errors():
            patient_id = patients.resolve_patient_id(study, requested_id)
            if patient_id != requested_id:
                st.info(escape_markdown(f"Patient {requested_id} has been renamed to {patient_id}."))
            return patients.get_patient_record(study, patient_id)
    return None
