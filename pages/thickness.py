"""The thickness of one patient, the pictures behind it, and the PDFs."""

import streamlit as st

from gbmcore.reports.thickness_text import format_biopsy_facts, format_coverage
from gbmcore.study.results.thickness import get_patient_thickness, list_measured_patients
from gbmcore.study.roles import Role
from gbmcore.web.context import escape_markdown, get_current_study, rerun_on_change
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.analysis import choose_masks
from gbmcore.web.views.thickness.biopsy import show_biopsy, show_biopsy_findings
from gbmcore.web.views.thickness.images import show_images
from gbmcore.web.views.thickness.selection import select_from_query

REPORTS = "PDF reports"

study = get_current_study()
st.title("Thickness")
# A rerun caused by a change to the study would interrupt a download or remove its button.
with st.container():
    if st.session_state.get("thickness_tab") != REPORTS:
        rerun_on_change(study)
patients = list_measured_patients(study)
if not patients:
    st.info("A patient's thickness appears here once the coordinator has added their micrographs.")
    show_page_link("patients", "Add patients and micrographs")
    st.stop()

# A pathologist gets no default patient, because displaying one unblinds them.
is_reader = study.user.has(Role.PATHOLOGIST)
first_patient = None if is_reader else max(patients, key=patients.__getitem__)
choices = st.container(horizontal=True, vertical_alignment="bottom")
with choices:
    patient_id = select_from_query("patient", patients, default=first_patient, width=280, resets=["biopsy"])
    masks = choose_masks()

biopsy = None
if patient_id is not None:
    biopsies = {each.label: each for each in get_patient_thickness(study, patient_id, masks)}
    label: str | None = next(iter(biopsies))
    if len(biopsies) > 1 or st.query_params.get("biopsy", label) != label:
        with choices:
            label = select_from_query("biopsy", biopsies, default=label, width=160)
    if label is None:
        st.error(
            escape_markdown(
                f"Patient {patient_id} has no biopsy {st.query_params['biopsy']}. Choose another."
            )
        )
        st.stop()
    biopsy = biopsies[label]
    st.caption(escape_markdown(f"{format_biopsy_facts(biopsy)} {format_coverage(biopsy)}"))
elif requested_id := st.query_params.get("patient"):
    st.error(
        escape_markdown(f"Patient {requested_id} is not in the study, or has been withdrawn. Choose another.")
    )
    st.stop()

summary, images, reports = st.tabs(["Biopsy", "Images", REPORTS], key="thickness_tab", on_change="rerun")
if reports.open:
    from gbmcore.web.views.thickness.downloads import show_downloads  # the PDF's libraries are slow to load

    with reports:
        measured = [each for each, has_value in list_measured_patients(study, masks).items() if has_value]
        show_downloads(study, patient_id, measured, masks)
    st.stop()
st.session_state.pop("prepared_pdfs", None)
with images if images.open else summary:
    if biopsy is None:
        st.info(
            "Choose a patient. Once you have seen their values, your readings of them count as unblinded."
        )
    elif images.open and biopsy.images:
        show_images(study, biopsy)
    elif biopsy.measured:
        show_biopsy(biopsy)
    else:
        reasons = dict.fromkeys(
            image.mask.reason for image in biopsy.images if image.mask and image.mask.reason
        )
        why = " ".join(reasons) or "An image is measured once it has a scale and a mask."
        st.info(escape_markdown(f"No thickness is measured on these masks. {why}"))
        show_page_link("quality", "See what is missing")
        show_biopsy_findings(biopsy)
