"""Preview and import a sheet, and correct what sheets have imported."""

from dataclasses import astuple

import pandas as pd
import streamlit as st

from gbmcore.limits import MAX_SHEET_MB
from gbmcore.spreadsheets import CSV_MIME, EXCEL_MIME, encode_csv, encode_excel
from gbmcore.study.importing.sheets.cells import SHEET_SUFFIXES
from gbmcore.study.importing.sheets.columns import IDENTIFIERS, TEMPLATES, Content
from gbmcore.study.importing.sheets.headers import MissingHeaderError
from gbmcore.study.importing.sheets.mapping import Mappings
from gbmcore.study.importing.sheets.mapping_step import SheetLayout, describe_sheet, load_mappings
from gbmcore.study.importing.sheets.parsing import Sheet, read_sheet
from gbmcore.study.importing.sheets.preview import import_sheet, preview_sheet
from gbmcore.web.context import catch_and_show_errors, escape_markdown, get_current_study
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.clinical_values import show_clinical_values
from gbmcore.web.views.cohort.pagination import show_messages
from gbmcore.web.views.sheet_mapping import show_mapping_step
from gbmcore.web.views.sheet_records import clear_selection, show_image_list, show_readings
from gbmcore.web.views.view_selector import select_view

EXPLANATIONS = {
    Content.PATIENTS: "One row a biopsy. Only patient_id is required.",
    Content.IMAGES: "Says whose each micrograph is. Import it before you add the files.",
    Content.MEASUREMENTS: "Thicknesses measured by hand. The unit must be stated.",
}
AUTOMATIC = "What its headings say"
VIEWS = {
    "readings": ("Imported measurements", show_readings),
    "image_list": ("Image list", show_image_list),
    "clinical": ("Clinical variables", show_clinical_values),
}


# An upload is parsed once for each mapping. `file_id` stands for `_data` in the cache key.
@st.cache_resource(scope="session", max_entries=1, show_spinner=False, hash_funcs={dict: repr})
def parse_upload(file_id: str, content: str, name: str, mappings: Mappings, _data: bytes) -> Sheet:
    return read_sheet(name, _data, only=None if content == AUTOMATIC else Content(content), mappings=mappings)


@st.cache_resource(scope="session", max_entries=1, show_spinner=False, hash_funcs={dict: repr})
def describe_upload(file_id: str, name: str, mappings: Mappings, _data: bytes) -> list[SheetLayout]:
    return describe_sheet(study, name, _data)


study = get_current_study()
st.title("Import sheets")
titles = {"import": "Import a sheet"} | {key: title for key, (title, _) in VIEWS.items()}
if (view := select_view(titles, on_change=clear_selection)) in VIEWS:
    VIEWS[view][1](study)
    st.stop()

if success_message := st.session_state.pop("sheet_done", None):
    st.success(success_message)
    show_page_link("patients", "Add micrographs", view="upload")

left, right = st.columns([3, 2], gap="large")
batch = st.session_state.get("sheet_batch", 0)
upload = left.file_uploader(
    "A CSV or Excel sheet", SHEET_SUFFIXES, key=f"sheet {batch}", max_upload_size=MAX_SHEET_MB
)
content_choice = right.selectbox(
    "Read it as", [AUTOMATIC, *(content.value for content in Content)], key=f"as {batch}"
)

sheet, tables, has_unsaved_mapping = None, [], False
if upload is not None:
    mappings = load_mappings(study)
    with catch_and_show_errors(), st.spinner("Reading the sheet…"):
        tables = describe_upload(upload.file_id, upload.name, mappings, upload.getvalue())
        try:
            sheet = parse_upload(upload.file_id, content_choice, upload.name, mappings, upload.getvalue())
        except MissingHeaderError:
            st.info("No column is recognised as the patient's id. Say below what the columns hold.")
    if tables:
        has_unsaved_mapping = show_mapping_step(study, tables, key=upload.file_id, is_readable=bool(sheet))
if upload is None or sheet is None:
    st.caption("You see every change before it is made. A blank cell never overwrites a value.")
    st.subheader("Templates", anchor=False)
    for column, (content, header) in zip(
        st.columns(len(Content), border=True), TEMPLATES.items(), strict=True
    ):
        name = content.name.lower()
        column.write(f"**{content.value}**")
        column.caption(f"{escape_markdown(EXPLANATIONS[content])}  \n{escape_markdown(', '.join(header))}")
        with column.container(horizontal=True):
            workbook = encode_excel({content.value: (header, [])}, text_columns=IDENTIFIERS)
            st.download_button("Excel", workbook, f"{name}.xlsx", EXCEL_MIME, icon=":material/download:")
            st.download_button(
                "CSV", encode_csv(header, []), f"{name}.csv", CSV_MIME, icon=":material/download:"
            )
    st.stop()

preview = preview_sheet(study, sheet)
previous_preview, st.session_state["sheet_preview"] = st.session_state.get("sheet_preview"), preview
if not preview.problems:
    st.write(f"**{', '.join(content.value for content in sheet.contents)}**. Rows read: {len(sheet.rows):,}.")
if sheet.unread:
    st.warning(
        f"Not read: {escape_markdown(', '.join(sheet.unread))}. To keep a column, choose it under Mapping."
    )
if preview.remarks:
    with st.expander(f"Remarks that do not stop the import: {len(preview.remarks):,}", expanded=True):
        show_messages([[remark] for remark in preview.remarks], ["Remark"], key="remarks")

if preview.problems:
    st.error(f"Nothing was imported. Correct the sheet, or its mapping. Errors: {len(preview.problems):,}.")
    errors = [astuple(problem) for problem in preview.problems]
    show_messages(errors, ["Row", "Column", "What to correct"], key="errors")
elif not preview.edits:
    st.info("The study already holds everything in this sheet.")
else:
    replaced_count = sum(edit.old is not None for edit in preview.edits)
    with st.container(horizontal=True, vertical_alignment="center"):
        confirmed = st.button("Import", type="primary", disabled=has_unsaved_mapping)
        st.write(
            "Save the mapping first."
            if has_unsaved_mapping
            else f"New values: **{len(preview.edits) - replaced_count:,}**. "
            f"Replaced (listed first): **{replaced_count:,}**."
        )
    if confirmed:
        with catch_and_show_errors(), st.spinner("Importing…"):
            import_sheet(study, sheet, as_previewed=previous_preview)
            st.session_state["sheet_done"] = f"Imported {escape_markdown(upload.name)}."
            st.session_state["sheet_batch"] = batch + 1
            st.rerun()
    changes = [edit.format_cells() for edit in sorted(preview.edits, key=lambda edit: edit.old is None)]
    headings = ["Patient", "Record", "Field", "In the study now", "From the sheet"]
    st.dataframe(pd.DataFrame(changes, columns=headings), hide_index=True)
