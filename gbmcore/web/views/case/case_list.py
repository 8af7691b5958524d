"""The list of cases with their states."""

import math

import streamlit as st

from gbmcore.study.cases.states import CaseState, CaseSummary, list_cases
from gbmcore.study.handle import Study
from gbmcore.web.context import escape_markdown
from gbmcore.web.views.case.widgets import format_state_badge, navigate

PAGE_SIZE = 12
_FILTERS = {
    "All": set(CaseState),
    "Open": {CaseState.NEEDS_SCALE, CaseState.TO_CHECK, CaseState.READY, CaseState.AMENDING},
    "Signed": {CaseState.SIGNED, CaseState.NEEDS_AMENDMENT},
    "To amend": {CaseState.NEEDS_AMENDMENT},
}
_COLUMN_WIDTHS = {"Case": 3, "Accession number": 2, "Biopsy date": 1.5, "State": 2.2, "Progress": 3.3}


def show_case_list(study: Study) -> None:
    bar = st.empty()
    cases = list_cases(study, lambda fraction: bar.progress(fraction, "Comparing the signed reports…"))
    bar.empty()
    if not cases:
        st.info(
            "There is no case yet. Type a study id and drop the micrographs of one biopsy above. They are "
            "measured at once; you then check the overlays, complete the findings and sign the report."
        )
        return
    _show_filtered_cases(cases)


@st.fragment
def _show_filtered_cases(cases: list[CaseSummary]) -> None:
    counts = {name: sum(case.state in states for case in cases) for name, states in _FILTERS.items()}
    with st.container(horizontal=True, horizontal_alignment="distribute"):
        selected = st.segmented_control(
            "State",
            _FILTERS,
            default="All",
            required=True,
            format_func=lambda name: f"{name} ({counts[name]:,})",
            key="case_filter",
            label_visibility="collapsed",
        )
        search = st.text_input(
            "Search",
            placeholder="Study id or accession number",
            icon=":material/search:",
            live=True,
            label_visibility="collapsed",
            width=300,
        )
    text = search.strip().casefold()
    matches = [
        case
        for case in cases
        if case.state in _FILTERS[selected]
        and text in f"{case.row['patient_id']}\n{case.row['accession_number'] or ''}".casefold()
    ]
    if not matches:
        st.info("No case matches.")
        return
    table, page_count = st.container(key="case_table", gap=None), math.ceil(len(matches) / PAGE_SIZE)
    page = st.pagination(page_count, key=f"case_page of {page_count}") if page_count > 1 else 1
    with table:
        for column, title in zip(st.columns(list(_COLUMN_WIDTHS.values())), _COLUMN_WIDTHS, strict=True):
            column.caption(title)
        for case in matches[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]:
            _show_row(case)


def _show_row(case: CaseSummary) -> None:
    row = case.row
    name, *columns = st.columns(list(_COLUMN_WIDTHS.values()), vertical_alignment="center")
    label = escape_markdown(f"{row['patient_id']}, biopsy {row['biopsy']}")
    if name.button(label, type="tertiary", key=f"case_open_{row['biopsy_id']}"):
        navigate(biopsy=row["biopsy_id"])
        st.rerun()
    if row["signed_at"]:
        progress = f"Signed by {row['signed_by']}, {row['signed_at']:%Y-%m-%d}" + ", amended" * (
            row["version"] > 1
        )
    elif case.image_count:
        progress = f"{case.checked_count} of {case.image_count} images checked"
    else:
        progress = "No micrographs"
    cells = (
        escape_markdown(row["accession_number"] or "–"),
        str(row["biopsy_date"] or "–"),
        format_state_badge(case.state),
        escape_markdown(progress),
    )
    for column, cell in zip(columns, cells, strict=True):
        column.markdown(cell)
