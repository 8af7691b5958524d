"""The input fields of a patient and a biopsy, shared by the forms that add, edit and rename."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import streamlit as st

from gbmcore.study import parsers
from gbmcore.study.cohort.patient_ids import UnconfirmedIdError
from gbmcore.web.context import catch_and_show_errors, escape_markdown, get_current_study
from gbmcore.web.views.cohort.forms import FormState

FIELD_LABELS = {
    "sex": "Sex",
    "site": "Site",
    "hospital_number": "Hospital number (never exported)",
    "age_years": "Age at biopsy (years)",
    "preparation": "Preparation",
    "diagnosis": "Diagnosis",
    "gbm_class": "Membrane class",
    "notes": "Notes (never exported)",
}
_ROWS = (("sex", "site", "hospital_number"), ("age_years", "preparation", "diagnosis", "gbm_class"))
_OPTIONS: dict[str, Sequence[str]] = {
    "sex": parsers.SEXES,
    "preparation": parsers.PREPARATIONS,
    "gbm_class": parsers.CLASSES,
}
_HELP = {
    "preparation": "Resin: fixed and embedded for electron microscopy. Paraffin: recovered from a paraffin "
    "block, which makes the membrane read thinner."
}
_NOT_KNOWN = "not known"


def format_value(value: str | float | None) -> str:
    return f"{value:.12g}" if isinstance(value, float) else value or ""


def show_fields(form: FormState) -> dict[str, Any]:
    """Show every field except the notes, filled from `form.baseline`, and return the input by field name."""
    values: dict[str, Any] = {}
    for names in _ROWS:
        with st.container(horizontal=True):
            values |= {name: _show_field(form, name) for name in names}
    return values


def _show_field(form: FormState, name: str) -> str | None:
    label, key, default = FIELD_LABELS[name], form.get_widget_key(name), form.baseline.get(name)
    if name == "site" and (confined_site := get_current_study().user.site):
        return st.text_input(label, default or confined_site, key=key, disabled=True)
    if name not in _OPTIONS:
        return st.text_input(label, format_value(default), key=key)
    options = [_NOT_KNOWN, *_OPTIONS[name]]
    selected = st.selectbox(
        label, options, options.index(default or _NOT_KNOWN), key=key, help=_HELP.get(name)
    )
    return None if selected == _NOT_KNOWN else selected


@contextmanager
def confirm_patient_id(form_name: str, patient_id: str) -> Iterator[bool]:
    """Show the block's errors. After an UnconfirmedIdError, offer a checkbox that applies to that id only.

    Yields whether the checkbox is ticked for `patient_id`.
    """
    pending_key, checkbox_key = f"{form_name} unconfirmed id", f"{form_name} confirm {patient_id}"
    with catch_and_show_errors():
        try:
            yield st.session_state.get(checkbox_key, False)
        except UnconfirmedIdError:
            st.session_state[pending_key] = patient_id
            raise
    if st.session_state.get(pending_key) == patient_id:
        st.checkbox(
            f"“{escape_markdown(patient_id)}” is a pseudonym, and is the right id for this patient",
            key=checkbox_key,
        )
