"""The findings form, beside the paragraph that it gives and the button that signs it."""

from collections.abc import Callable, Iterable
from functools import partial
from html import escape
from typing import Any

import streamlit as st

from gbmcore.biopsy.terms import FORM_FIELDS, FormField
from gbmcore.biopsy.text import NOT_ASSESSED, capitalize_first, format_terms
from gbmcore.limits import MAX_TEXT_CHARACTERS
from gbmcore.study.cases import editing, signing
from gbmcore.study.cases.case import Case
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role
from gbmcore.web.context import escape_markdown
from gbmcore.web.views.case.widgets import bind_action, bind_widget, navigate, run_action

MAX_GLOMERULUS_COUNT = 50
_COUNT_LABELS = {"glomerulus_count": "Glomeruli examined", "sclerotic_count": "Sclerotic"}
_SLIDE_LABELS = {
    "slide_glomerulus_count": "Slides: glomeruli",
    "slide_sclerotic_count": "Globally sclerotic",
    "ifta_percent": "IFTA (% of cortex)",
}


def show_findings_view(study: Study, case: Case) -> None:
    form_column, report_column = st.columns([3, 2], gap="medium")
    with form_column, st.container(key="case_form", gap="xsmall"):
        _show_form(study, case)
    with report_column, st.container(key="case_signature", gap="xsmall"):
        _show_signature(study, case)


def _show_form(study: Study, case: Case) -> None:
    is_reader = study.user.has(Role.PATHOLOGIST)
    is_disabled = not is_reader or case.assessment is None

    def bind_field(name: str, value: object, parameter: str | None = None) -> dict[str, Any]:
        save = partial(editing.set_finding, study, case.biopsy_id, name)
        arguments = bind_widget(f"case_finding_{name} {case.biopsy_id}", value, save, parameter=parameter)
        return arguments | {"disabled": is_disabled, "placeholder": NOT_ASSESSED}

    def show_choice(
        name: str, label: str, choices: Iterable[object], format_choice: Callable[[Any], str]
    ) -> None:
        value = getattr(case.form, name)
        # A selectbox with an initial index cannot be cleared, so None is an option.
        options = list(dict.fromkeys([None, *choices, value]))
        st.selectbox(
            label,
            options,
            None if value is None else options.index(value),
            lambda choice: NOT_ASSESSED if choice is None else format_choice(choice),
            **bind_field(name, value),
        )

    columns = st.columns(2)
    with columns[0].container(horizontal=True, wrap=False):
        for name, label in _COUNT_LABELS.items():
            show_choice(name, label, range(MAX_GLOMERULUS_COUNT + 1), str)
    for index, field in enumerate(FORM_FIELDS, start=1):
        if index % 2 == 0:
            columns = st.columns(2)
        label, format_term = _format_field_label(case, field), partial(_format_term, field)
        with columns[index % 2]:
            if field.is_multiple:
                arguments = bind_field(field.name, list(case.form.get_codes(field)), "default")
                st.multiselect(
                    label, list(field.terms), format_func=format_term, select_all=False, **arguments
                )
            else:
                show_choice(field.name, label, field.terms, format_term)
    with st.container(horizontal=True, wrap=False, vertical_alignment="bottom"):
        for name, label in _SLIDE_LABELS.items():
            text = _format_number(getattr(case.form, name))
            proposal = _format_number(getattr(case.assessment.proposals, name)) if case.assessment else ""
            save = partial(editing.set_slide_figure, study, case.biopsy_id, name)
            st.text_input(
                _add_proposal(label, proposal, text),
                placeholder=NOT_ASSESSED,
                disabled=is_disabled,
                **bind_widget(f"case_finding_{name} {case.biopsy_id}", text, save),
            )
    st.text_area(
        "Comment",
        max_chars=MAX_TEXT_CHARACTERS,
        height=90,
        disabled=not is_reader,
        **bind_widget(
            f"case_comment {case.biopsy_id}",
            case.row["comment"] or "",
            partial(editing.set_comment, study, case.biopsy_id),
        ),
    )
    if is_reader and case.assessment and case.form != case.assessment.proposals:
        st.button(
            "Reset the findings to the proposals",
            type="tertiary",
            on_click=bind_action(editing.reset_findings, study, case.biopsy_id),
        )


def _format_term(field: FormField, code: str) -> str:
    return capitalize_first(field.terms[code].label)


def _format_field_label(case: Case, field: FormField) -> str:
    """Return the field's title, and say whether it holds the proposal or what the proposal was."""
    proposal = format_terms(case.assessment.proposals, field) if case.assessment else ""
    return _add_proposal(field.title, proposal, format_terms(case.form, field))


def _add_proposal(title: str, proposal: str, value: str) -> str:
    if not proposal:
        return title
    return f"{title} :blue[· proposed]" if proposal == value else f"{title} :gray[· proposal: {proposal}]"


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:g}"


def _show_signature(study: Study, case: Case) -> None:
    def sign_report() -> None:
        if run_action(signing.sign_case, study, case.biopsy_id, expected_digest=case.digest):
            navigate(biopsy=case.biopsy_id)

    # The button is above everything whose height a saved field changes, so it never moves under a click.
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input(
            "Laboratory, on every report",
            placeholder=study.settings.name,
            disabled=not study.user.can_call(editing.set_laboratory_name),
            **bind_widget(
                "case_laboratory", study.settings.laboratory_name, partial(editing.set_laboratory_name, study)
            ),
        )
        st.button(
            "Sign the amendment" if case.reports else "Sign the report",
            type="primary",
            icon=":material/draw:",
            disabled=bool(case.blockers) or not study.user.has(Role.PATHOLOGIST),
            on_click=sign_report,
            key="case_sign",
        )
    if case.blockers:
        st.warning("\n".join(["Before signing:", *(f"- {escape_markdown(each)}" for each in case.blockers)]))
    elif study.user.has(Role.PATHOLOGIST):
        st.caption(f"Signing as {escape_markdown(study.user.name)} freezes the numbers, masks and text.")
    else:
        st.caption("A pathologist completes the findings and signs the report.")
    if case.assessment:
        st.html(f'<p class="case-paragraph">{escape(signing.preview_paragraph(study, case))}</p>')
