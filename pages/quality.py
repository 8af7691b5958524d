"""List missing and inconsistent data, with a link or an action that fixes each finding."""

import pandas as pd
import streamlit as st

from gbmcore.study.cohort.erasure import finish_erasures
from gbmcore.study.cohort.images import get_image_record
from gbmcore.study.cohort.sets import set_core
from gbmcore.study.data_quality import CHECKS, list_findings
from gbmcore.web.context import escape_markdown, get_current_study, rerun_on_change
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.cohort.pagination import paginate_table

ROWS_PER_PAGE = 10


def show_fix_action(kind: str, row: pd.Series) -> None:
    if kind in ("no scale", "doubtful scale", "caption"):
        show_page_link("scales", "Check it", image=int(row.image_id))
    elif kind in ("unreadable", "no images", "not arrived"):
        show_page_link("patients", "Add micrographs", view="upload", patient=row.patient_id)
    elif kind == "not measurable":
        show_page_link("patients", "See the image", image=int(row.image_id))
        image = get_image_record(study, int(row.image_id))
        if image["core"] or image["held_out"]:
            st.caption("It is in the queue to be drawn.")
        elif st.button(
            "Add it to the core set",
            key=f"draw {row.image_id}",
            help="A pathologist will then draw its mask.",
        ):
            set_core(study, [image["image_id"]])
            st.rerun()
    elif kind == "stale":
        show_page_link("overview", "See progress")
    elif kind != "erasure":
        show_page_link("patients", "Open the patient", patient=row.patient_id, **row[["biopsy"]].dropna())
    elif st.button("Finish erasing", key=f"finish {row.patient_id}"):
        finish_erasures(study)
        st.rerun()


study = get_current_study()
rerun_on_change(study)
st.title("Data quality")
findings = list_findings(study)
if findings.empty:
    st.success(
        "Nothing needs correcting. Missing scales and classes, and results that are out of date, show here."
    )
    show_page_link("patients", "Add patients and micrographs")
    st.stop()

counts = findings.kind.value_counts()
kinds = [kind for kind in CHECKS if kind in counts]
menu_column, list_column = st.columns([1, 3], gap="large")
with menu_column:
    # The counts stay out of the widget's options, so that the choice survives a change in them.
    kind = st.radio(
        "What needs correcting",
        kinds,
        format_func=lambda kind: CHECKS[kind].title,
        captions=[f"{counts[kind]:,} to check" for kind in kinds],
        key="quality_kind",
    )
with list_column:
    title, explanation = CHECKS[kind]
    st.subheader(title, anchor=False)
    st.caption(explanation)
    for _, row in paginate_table(findings[findings.kind == kind], ROWS_PER_PAGE, key=kind).iterrows():
        subject_column, detail_column, action_column = st.columns([3, 4, 2], vertical_alignment="center")
        subject = f"Image {int(row.image_id)}" if pd.notna(row.image_id) else f"biopsy {row.biopsy}"
        subject_column.write(
            escape_markdown(row.patient_id if pd.isna(row.biopsy) else f"{row.patient_id}, {subject}")
        )
        detail_column.caption(escape_markdown(row.detail))
        with action_column:
            show_fix_action(kind, row)
