"""GBM Study. `streamlit run app.py` serves the study directory named by GBM_STUDY, or else the demo."""

import streamlit as st
from starlette.middleware import Middleware

from gbmcore.errors import GbmError
from gbmcore.web.application import create_routes, handle_gbm_error, lifespan
from gbmcore.web.auth.middleware import AuthMiddleware
from gbmcore.web.context import show_uncaught_error
from gbmcore.web.shell import run_shell

app = st.App(
    run_shell,
    lifespan=lifespan,
    routes=create_routes(),
    middleware=[Middleware(AuthMiddleware)],
    on_script_error=show_uncaught_error,
    exception_handlers={GbmError: handle_gbm_error},
)
