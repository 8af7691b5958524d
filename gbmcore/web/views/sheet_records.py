"""The tables of imported measurements and image-list entries, where they are moved or removed."""

from collections.abc import Callable, Sequence

import pandas as pd
import streamlit as st

from gbmcore.study.handle import Study
from gbmcore.study.importing.sheets import records
from gbmcore.web.context import catch_and_show_errors, queue_toast
from gbmcore.web.views.cohort.gallery import choose_biopsy

_SELECTED_TABLE_KEY = "sheet_records_selected_table"


def clear_selection() -> None:
    """Forget which table had selected rows, so that a deliberate change of table gives no warning."""
    st.session_state.pop(_SELECTED_TABLE_KEY, None)


def show_readings(study: Study) -> None:
    readings = records.list_readings(study)
    if not readings:
        st.info("No manual measurements have been imported. Import a sheet of them to see them here.")
        return
    table = pd.DataFrame(
        [
            (
                reading.patient_id,
                reading.biopsy,
                reading.file_name or "Whole biopsy",
                reading.reader,
                records.format_reading(reading.values),
            )
            for reading in readings
        ],
        columns=["Patient", "Biopsy", "Image", "Reader", "Thickness"],
    )
    if not (selection := select_records(readings, table, key="readings")):
        return
    move_column, remove_column = st.columns(2, border=True)
    with move_column, catch_and_show_errors():
        st.write("**Move to another patient, biopsy or image**")
        if target := choose_biopsy(study):
            images = records.list_biopsy_images(study, *target)
            image_id = st.selectbox(
                "Image",
                [0, *images],
                format_func=lambda index: f"Image {index}: {images[index]}" if index else "Whole biopsy",
            )
            if st.button("Move"):
                records.move_readings(
                    study, selection, target[0], biopsy=target[1], image_id=image_id or None
                )
                _confirm_change(f"Measurements moved: {len(selection):,}.")
    with remove_column:
        show_removal(lambda: records.remove_readings(study, selection), len(selection))


def show_image_list(study: Study) -> None:
    entries = records.list_entries(study)
    if not entries:
        st.info("The image list is empty. Import a sheet with the columns file and patient_id to fill it.")
        return
    st.caption(
        "The list says whose each file is when it is added. To move a micrograph that is already in the "
        "study, open it under Patients and images."
    )
    table = pd.DataFrame(
        [(entry.file_name, entry.patient_id, entry.biopsy, entry.glomerulus or "") for entry in entries],
        columns=["File", "Patient", "Biopsy", "Glomerulus"],
    )
    if not (selection := select_records(entries, table, key="entries")):
        return
    move_column, remove_column = st.columns(2, border=True)
    with move_column, catch_and_show_errors():
        st.write("**Move to another patient or biopsy**")
        if (target := choose_biopsy(study)) and st.button("Move"):
            records.move_entries(study, selection, target[0], biopsy=target[1])
            _confirm_change(f"Entries moved: {len(selection):,}.")
    with remove_column:
        show_removal(lambda: records.remove_entries(study, selection), len(selection))


def select_records[Record](items: Sequence[Record], table: pd.DataFrame, *, key: str) -> list[Record]:
    """Show `table`, which has a row for each of `items`, and return the selected items."""
    query = st.text_input("Search", key=f"{key} query", on_change=clear_selection).strip()
    matches = table.apply(lambda column: column.str.contains(query, case=False, regex=False)).any(axis=1)
    matching_items = tuple(item for item, is_match in zip(items, matches, strict=True) if is_match)
    # A selection is a list of row indices. A key that depends on the rows clears it whenever they change.
    table_key, previous_key = f"{key} {hash(matching_items)}", st.session_state.get(_SELECTED_TABLE_KEY)
    event = st.dataframe(
        table[matches],
        hide_index=True,
        height=min(35 * (len(matching_items) + 1) + 3, 280),
        key=table_key,
        on_select="rerun",
        selection_mode="multi-row",
    )
    selection = [matching_items[index] for index in event["selection"]["rows"]]
    st.session_state[_SELECTED_TABLE_KEY] = table_key if selection else None
    if previous_key not in (None, table_key):
        st.warning("The table has changed, so nothing was moved or removed. Select the rows again.")
    elif not selection:
        st.caption("Tick the box at the left of a row to select it.")
    return selection


def show_removal(remove: Callable[[], None], row_count: int) -> None:
    st.write("**Remove from the study**")
    st.caption("The audit trail keeps the values. Importing their file again brings them back.")
    with catch_and_show_errors():
        if st.button(f"Remove {row_count:,} selected"):
            remove()
            _confirm_change(f"Rows removed: {row_count:,}.")


def _confirm_change(message: str) -> None:
    clear_selection()
    queue_toast(message)
    st.rerun()
