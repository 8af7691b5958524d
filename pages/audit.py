"""Search and export the audit trail."""

import math
from typing import Any

import streamlit as st

from gbmcore.spreadsheets import CSV_MIME, convert_to_table, encode_csv
from gbmcore.study.audit_trail import (
    AuditFilter,
    count_entries,
    export_audit_trail,
    find_entries,
    format_audit_value,
    list_actors_and_actions,
)
from gbmcore.web.context import get_current_study

ENTRIES_PER_PAGE = 200
COLUMNS: dict[str, Any] = {
    "time_utc": st.column_config.DatetimeColumn("Time (UTC)", format="YYYY-MM-DD HH:mm:ss"),
    "actor": "Who",
    "action": "Did",
    "patient_id": "Patient",
    "subject": "To",
    "file_name": "File or sheet",
    "old_value": st.column_config.TextColumn("Old value", width=170),
    "new_value": st.column_config.TextColumn("New value", width=300),
}

study = get_current_study()
st.title("Audit trail")
st.caption("The audit trail records every change, sign-in and export. Only an erasure alters earlier lines.")

actors, actions = list_actors_and_actions(study)
search_column, actor_column, action_column, from_column, until_column = st.columns([3, 2.5, 2.5, 1.5, 1.5])
audit_filter = AuditFilter(
    search_column.text_input("Search", placeholder="A patient, image, file or value").strip(),
    actor_column.selectbox("Who", actors, None, placeholder="Anybody", key="audit_who"),
    action_column.selectbox("Did", actions, None, placeholder="Anything", key="audit_what"),
    from_column.date_input("From", None, format="YYYY-MM-DD"),
    until_column.date_input("Until", None, format="YYYY-MM-DD"),
)
entry_count = count_entries(study, audit_filter)
if not entry_count:
    st.info("No line matches. Clear a filter to see more.")
    st.stop()

table = st.container()
with st.container(horizontal=True, vertical_alignment="center"):
    st.caption(f"Matching lines: {entry_count:,}. Double-click a cell to read all of it.")
    page_count = math.ceil(entry_count / ENTRIES_PER_PAGE)
    page = st.pagination(page_count, key=f"audit_page_{audit_filter}") if page_count > 1 else 1
entries = find_entries(study, audit_filter, limit=ENTRIES_PER_PAGE, offset=(page - 1) * ENTRIES_PER_PAGE)
entries["subject"] = entries.subject.mask(entries.erased, "(erased)")
for column in ("old_value", "new_value"):
    entries[column] = entries[column].map(format_audit_value, na_action="ignore")
table.dataframe(entries[list(COLUMNS)], hide_index=True, column_config=COLUMNS, placeholder="")

with st.container(horizontal=True, vertical_alignment="center"):
    download = st.container(width="content")
    with_values = st.checkbox("With file names and values, which can hold notes, names and hospital numbers")
    download.download_button(
        "Export these lines (CSV)",
        lambda: encode_csv(
            *convert_to_table(export_audit_trail(study, audit_filter, with_values=with_values))
        ),
        "audit-trail.csv",
        CSV_MIME,
        on_click="ignore",
        icon=":material/download:",
    )
