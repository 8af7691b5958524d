"""The table of clinical variables, where a biopsy's values are corrected and a variable is renamed."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st

from gbmcore.store.clinical import Variable
from gbmcore.study.handle import Study
from gbmcore.study.importing.sheets import clinical_records
from gbmcore.study.importing.sheets.clinical_records import BiopsyValues
from gbmcore.study.importing.sheets.mapping import DATE, NUMBER
from gbmcore.web.context import catch_and_show_errors, escape_markdown, queue_toast

_PLACEHOLDERS = {NUMBER: "Such as 45.5 or >60", DATE: "Such as 2024-01-31"}
_SHOWN_KEY = "clinical_values_shown"


def show_clinical_values(study: Study) -> None:
    variables = clinical_records.list_variables(study)
    if not variables:
        st.info(
            "The study has no clinical variables yet. Import a sheet of patients, and use its mapping to "
            "keep columns such as eGFR or proteinuria."
        )
        return
    biopsies = clinical_records.list_values(study)
    rows = [(each.patient_id, each.biopsy, *each.texts.values()) for each in biopsies]
    labels = ["Patient", "Biopsy", *map(str, variables)]
    st.dataframe(
        pd.DataFrame(rows, columns=[str(index) for index in range(len(labels))]),
        column_config={str(index): label for index, label in enumerate(labels)},  # labels may repeat
        hide_index=True,
        height=min(35 * (len(rows) + 1) + 3, 250),
    )
    values_column, variable_column = st.columns([3, 2], border=True)
    with values_column:
        _show_correction(study, variables, biopsies)
    if study.user.can_call(clinical_records.edit_variable):
        with variable_column:
            _show_variable_form(study, variables)
    else:
        variable_column.write("The coordinator of the whole study adds, renames and removes variables.")


def _show_correction(study: Study, variables: Sequence[Variable], biopsies: Sequence[BiopsyValues]) -> None:
    by_id = {each.biopsy_id: each for each in biopsies}
    biopsy_id = st.selectbox(
        "Correct the values of",
        by_id,
        index=None,
        format_func=lambda key: f"Patient {by_id[key].patient_id}, biopsy {by_id[key].biopsy}",
    )
    if biopsy_id is None:
        st.session_state.pop(_SHOWN_KEY, None)
        return
    # The form keeps the values that it was opened with, so that saving detects another user's change.
    shown = st.session_state.get(_SHOWN_KEY)
    if not shown or shown.biopsy_id != biopsy_id or shown.texts.keys() != by_id[biopsy_id].texts.keys():
        shown = st.session_state[_SHOWN_KEY] = by_id[biopsy_id]
    with st.form("clinical values", border=False):
        with st.container(horizontal=True):
            texts = {
                each.name: st.text_input(
                    escape_markdown(each),
                    shown.texts[each.name],
                    placeholder=_PLACEHOLDERS.get(each.kind),
                    key=f"clinical value {shown} {each.name}",
                    width=190,
                )
                for each in variables
            }
        st.caption("An empty field clears the value. The audit trail keeps the old one.")
        is_submitted = st.form_submit_button("Save the values", type="primary")
    if is_submitted:
        with catch_and_show_errors():
            clinical_records.correct_values(study, shown, texts)
            del st.session_state[_SHOWN_KEY]
            queue_toast("The values are saved.")
            st.rerun()


def _show_variable_form(study: Study, variables: Sequence[Variable]) -> None:
    variable = st.selectbox("Change a variable", variables, index=None, format_func=str)
    if variable is None:
        return
    with st.form(f"variable {variable}", border=False), catch_and_show_errors():
        name, unit = st.text_input("Name", variable.name), ""
        if variable.kind == NUMBER:
            unit = st.text_input("Unit", variable.unit or "", help="Changing the unit converts no value.")
        if st.form_submit_button("Save the variable"):
            clinical_records.edit_variable(study, variable.name, new_name=name, unit=unit)
            queue_toast("The variable is saved.")
            st.rerun()
    with st.popover("Remove it"), catch_and_show_errors():
        st.write(
            "This removes its values for every patient. To bring them back, map and import the sheet again."
        )
        if st.button(f"Remove {escape_markdown(variable.name)}"):
            clinical_records.remove_variable(study, variable.name)
            queue_toast("The variable is removed.")
            st.rerun()
