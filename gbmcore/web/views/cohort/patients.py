"""The list of patients, and the forms that add, edit, rename, withdraw and erase one."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import streamlit as st

from gbmcore.study import parsers
from gbmcore.study.cohort import patients
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.patients import EditConflictError, Enrolment, PatientRecord
from gbmcore.study.handle import Study
from gbmcore.web.context import catch_and_show_errors, escape_markdown, queue_toast
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.cohort.forms import FormState, get_form_state, reset_form_state
from gbmcore.web.views.cohort.gallery import show_thumbnails
from gbmcore.web.views.cohort.patient_fields import (
    FIELD_LABELS,
    confirm_patient_id,
    format_value,
    show_fields,
)
from gbmcore.web.views.cohort.requested_patient import get_requested_patient
from gbmcore.web.views.view_selector import open_view

HEADINGS = {
    "patient_id": "Patient",
    "biopsy": "Biopsy",
    "sex": "Sex",
    "age_years": "Age (years)",
    "site": "Site",
    "preparation": "Preparation",
    "diagnosis": "Diagnosis",
    "gbm_class": "Class",
    "images": "Images",
    "status": "Status",
}


def show_patients(study: Study) -> None:
    if st.query_params.get("patient"):
        st.button(
            "All patients",
            icon=":material/arrow_back:",
            type="tertiary",
            on_click=open_view,
            args=["patients"],
        )
        if record := get_requested_patient(study):
            _show_patient(study, record)
        return
    all_patients = patients.list_patients(study)
    if all_patients.empty:
        st.info("Nobody is enrolled yet. Add the first patient here, or import many from a sheet.")
        show_page_link("sheets", "Import a sheet of patients")
    with st.expander("Add a patient", expanded=all_patients.empty, icon=":material/person_add:"):
        _show_enrolment_form(study)
    if all_patients.empty:
        return
    search = st.text_input("Search", placeholder="Patient id, site, diagnosis or hospital number")
    matches = patients.list_patients(study, search) if search else all_patients
    st.caption(
        f"{matches.patient_id.nunique():,} of {all_patients.patient_id.nunique():,} patients. "
        "Click one to open it."
    )
    st.dataframe(
        matches,
        column_config=HEADINGS,
        hide_index=True,
        placeholder="",
        key="patient_table",
        selection_mode="single-cell",
        on_select=lambda: _open_selected_row(matches),
    )


def _open_selected_row(matches: pd.DataFrame) -> None:
    for row, _ in st.session_state["patient_table"].selection.cells:
        open_view("patients", patient=matches.patient_id.iloc[row], biopsy=matches.biopsy.iloc[row])


def _show_enrolment_form(study: Study) -> None:
    with st.form("enrol", border=False):
        patient_id = st.text_input(
            "Patient id (the study's pseudonym: it appears in exports, so never a name)"
        )
        values = show_fields(FormState("enrol", {}))
        submitted = st.form_submit_button("Add patient", type="primary")
        with confirm_patient_id("enrol", patient_id) as confirmed:
            if submitted:
                patients.enrol_patients(
                    study, Enrolment(patient_id, **values), only_new=True, confirmed=confirmed
                )
                queue_toast(f"Patient {escape_markdown(patient_id)} added.")
                open_view("patients", patient=parsers.parse_label(patient_id))
                st.rerun()


def _show_patient(study: Study, record: PatientRecord) -> None:
    patient, patient_id = record.patient, record.patient["patient_id"]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(f"Patient {escape_markdown(patient_id)}", anchor=False)
        if not patient["withdrawn_at"]:
            st.button(
                "Add their micrographs",
                type="primary",
                on_click=open_view,
                args=["upload"],
                kwargs={"patient": patient_id},
            )
    if patient["withdrawn_at"]:
        st.warning(
            f"Withdrawn on {patient['withdrawn_at']:%Y-%m-%d}: {escape_markdown(patient['withdrawn_reason'])}"
        )
    labels = [biopsy["biopsy"] for biopsy in record.biopsies]
    label = _select_biopsy(patient_id, labels)
    if label is None:
        return
    biopsy = record.biopsies[labels.index(label)]
    _show_edit_form(study, patient | biopsy)
    if biopsy_images := [image for image in record.images if image["biopsy"] == label]:
        show_thumbnails(study, pd.DataFrame(biopsy_images), key=f"biopsy {biopsy['biopsy_id']}")
    else:
        st.caption("This biopsy has no micrographs yet.")
    # Unlike the id, this is never passed to another patient, so input cannot carry over to one.
    patient_key = f"patient {record.biopsies[0]['biopsy_id']}"
    with st.expander("Add or remove a biopsy"):
        _show_biopsy_actions(study, patient_id, labels, label)
    if study.user.can_call(patients.rename_patient):
        with st.expander("Change this patient's id"):
            _show_rename_form(study, patient_id, key=f"rename {patient_key}")
    with st.expander("Withdraw or erase this patient"):
        _show_withdrawal_and_erasure(study, patient, key=patient_key)


def _select_biopsy(patient_id: str, labels: list[str]) -> str | None:
    """Return the label in the URL, by default the first. Return None for an unknown label."""
    requested = st.query_params.get("biopsy", labels[0])
    label = requested if requested in labels else None
    if label is None:
        st.error(
            escape_markdown(f"Patient {patient_id} has no biopsy {requested}. Choose one of their biopsies.")
        )
    if label is None or len(labels) > 1:
        st.session_state["biopsy_label"] = label
        st.selectbox(
            "Biopsy",
            labels,
            key="biopsy_label",
            on_change=lambda: open_view(
                "patients", patient=patient_id, biopsy=st.session_state["biopsy_label"]
            ),
            width=240,
        )
    return label


def _show_edit_form(study: Study, stored: Mapping[str, Any]) -> None:
    form_name = f"edit {stored['biopsy_id']}"
    form = get_form_state(form_name, {name: stored[name] for name in FIELD_LABELS})
    with st.form(form.key), catch_and_show_errors():
        values = show_fields(form)
        values["notes"] = st.text_area(
            FIELD_LABELS["notes"], stored["notes"] or "", height=68, key=form.get_widget_key("notes")
        )
        if not st.form_submit_button("Save changes"):
            return
        try:
            patients.update_patient(
                study, stored["patient_id"], biopsy=stored["biopsy"], baseline=form.baseline, **values
            )
        except EditConflictError as conflict:
            changes = "; ".join(
                f"{FIELD_LABELS[name]} to “{format_value(value)}”"
                if value is not None
                else f"{FIELD_LABELS[name]} to blank"
                for name, value in conflict.stored_values.items()
            )
            st.error(
                escape_markdown(
                    f"Nothing was saved, because somebody else has just changed {changes}. Save again to "
                    "use your values, or reload the page to keep theirs."
                )
            )
            form.baseline.update(conflict.stored_values)
        else:
            queue_toast("Saved.")
            reset_form_state(form_name)
            st.rerun()


def _show_rename_form(study: Study, patient_id: str, *, key: str) -> None:
    st.write(
        "The new id replaces the old one in every record, frozen analyses and the audit trail included. "
        "Exports and reports made earlier keep the old one."
    )
    with st.form(key, border=False):
        new_id = st.text_input("New id", key=f"{key} {patient_id}", width=240)
        submitted = st.form_submit_button("Change id")
        with confirm_patient_id(key, new_id) as confirmed:
            if submitted:
                new_id = patients.rename_patient(study, patient_id, new_id, confirmed=confirmed)
                queue_toast(escape_markdown(f"Patient {patient_id} is now {new_id}."))
                st.query_params["patient"] = new_id
                st.rerun()


def _show_biopsy_actions(study: Study, patient_id: str, labels: list[str], selected_label: str) -> None:
    # The keys change with the biopsies, so that a repeated click cannot add or remove a second one.
    key = f"biopsies {patient_id} {labels}"
    label = st.text_input("Label of the new biopsy", str(len(labels) + 1), key=key, width=240)
    with catch_and_show_errors():
        if st.button("Add biopsy", key=f"add {key}"):
            open_view("patients", patient=patient_id, biopsy=patients.add_biopsy(study, patient_id, label))
            st.rerun()
        if len(labels) > 1 and st.button(
            f"Remove biopsy {escape_markdown(selected_label)}", key=f"remove {selected_label} {key}"
        ):
            patients.remove_biopsy(study, patient_id, selected_label)
            open_view("patients", patient=patient_id)
            st.rerun()


def _show_withdrawal_and_erasure(study: Study, patient: Mapping[str, Any], *, key: str) -> None:
    patient_id = patient["patient_id"]
    left, right = st.columns(2, border=True)
    with left, catch_and_show_errors():
        st.write("**Withdrawing** keeps the records, but out of every queue, training, result and export.")
        if patient["withdrawn_at"]:
            if st.button("Reinstate"):
                patients.reinstate_patient(study, patient_id)
                st.rerun()
        else:
            reason = st.text_input("Reason for withdrawing", key=f"withdraw {key}")
            if st.button("Withdraw"):
                patients.withdraw_patient(study, patient_id, reason)
                st.rerun()
    if not study.user.can_call(erase_patient):
        right.write("**Erasing** a patient, or changing their id, is for the coordinator of the whole study.")
        return
    with right, catch_and_show_errors():
        st.write(
            "**Erasing** deletes the patient's images, masks and values for good. Backups and exports made "
            "earlier still hold them: delete those yourself."
        )
        reason = st.text_input(
            "Reason for erasing (kept in the audit trail, so name nobody)", key=f"erase {key}"
        )
        entered_id = st.text_input("Type the patient's id to confirm", key=f"confirm erase {key}")
        if st.button("Erase for good", icon=":material/delete_forever:"):
            if parsers.parse_label(entered_id) != patient_id:
                st.error("That is not this patient's id. Nothing was erased.")
                return
            with st.spinner("Erasing…"):
                erase_patient(study, patient_id, reason)
            queue_toast(f"Patient {escape_markdown(patient_id)} erased.")
            open_view("patients")
            st.rerun()
