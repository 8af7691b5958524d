"""Manage accounts and image assignments."""

import streamlit as st

from gbmcore.web.context import get_current_study
from gbmcore.web.views.users.accounts import show_accounts
from gbmcore.web.views.users.workload import show_workload
from gbmcore.web.views.view_selector import select_view

VIEWS = {"Accounts": show_accounts, "Assignments": show_workload}

st.title("People")
VIEWS[select_view({name: name for name in VIEWS})](get_current_study())
