"""Cases: take one biopsy from a folder of micrographs to a signed report."""

import streamlit as st

from gbmcore.study.cases.processing import start_warm_up
from gbmcore.web.context import get_current_study
from gbmcore.web.views.case.case_list import show_case_list
from gbmcore.web.views.case.case_page import show_case
from gbmcore.web.views.case.intake import show_new_case
from gbmcore.web.views.case.widgets import get_query_id, show_page_style

study = get_current_study()
start_warm_up(study)
show_page_style()
if biopsy_id := get_query_id("biopsy"):
    show_case(study, biopsy_id)
else:
    st.title("Cases", anchor=False)
    show_new_case(study)
    show_case_list(study)
