"""The routes, lifespan and error handler that app.py passes to `st.App`."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import streamlit as st
import typer
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route

from gbmcore.demo.preparation import run_demo_filler
from gbmcore.errors import ConflictError, GbmError, PermissionDeniedError
from gbmcore.study.accounts.invitations import create_first_account_link
from gbmcore.study.jobs.scheduler import start_scheduler
from gbmcore.web.auth import sign_in
from gbmcore.web.canvas.routes import ROUTES as CANVAS_ROUTES
from gbmcore.web.serving import (
    PLAIN_HTTP_VARIABLE,
    is_role_picker_enabled,
    open_served_study,
    require_encryption,
)
from gbmcore.web.urls import build_url, get_home_url
from gbmcore.web.viewer.routes import ROUTES as VIEWER_ROUTES

_STATUS_BY_ERROR_TYPE = {PermissionDeniedError: 403, ConflictError: 409}


def create_routes() -> list[BaseRoute]:
    """Return the application's routes, prefixed with the base URL path."""
    return [
        Route(build_url(route.path), route.endpoint, methods=route.methods)
        for route in (*sign_in.ROUTES, *VIEWER_ROUTES, *CANVAS_ROUTES)
    ]


async def handle_gbm_error(_request: Request, error: GbmError) -> JSONResponse:
    status = next(
        (code for error_type, code in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, error_type)), 400
    )
    return JSONResponse({"error": str(error), "code": error.code}, status)


@asynccontextmanager
async def lifespan(_app: st.App) -> AsyncIterator[None]:
    """Open the study, print its URL, and run the scheduler and the demo filler until shutdown."""
    # Checked here as well, because `streamlit run app.py` takes an address of its own.
    is_encrypted = bool(st.get_option("server.sslCertFile") or os.environ.get(PLAIN_HTTP_VARIABLE))
    require_encryption(st.get_option("server.address"), encrypted=is_encrypted)
    study = open_served_study()
    url = f"{get_home_url()}/"
    typer.echo(f"\nGBM Study is serving {study.folder}\n  {url}")
    if not is_role_picker_enabled() and (link := create_first_account_link(study)):
        url += f"welcome?link={link}"
        typer.echo(f"\nIt has no account yet. Create the first with this link, which works once:\n  {url}")
    typer.echo("\nPress Ctrl+C to stop.")
    if not st.get_option("server.headless"):
        typer.launch(url)
    scheduler_stop_event = start_scheduler(study)
    with run_demo_filler(study):
        yield
    scheduler_stop_event.set()
