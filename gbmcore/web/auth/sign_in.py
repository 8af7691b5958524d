"""The sign-in and password forms. They are plain HTML, so Streamlit never runs without a session."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import jinja2
import streamlit as st
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from gbmcore.demo.preparation import DEMO_USERS
from gbmcore.errors import GbmError, InvalidInputError, PermissionDeniedError
from gbmcore.limits import MAX_TEXT_CHARACTERS
from gbmcore.study.accounts import invitations, sessions
from gbmcore.study.accounts.credentials import MIN_PASSWORD_LENGTH
from gbmcore.study.roles import Role
from gbmcore.web.serving import get_cookie_name, get_served_study, is_role_picker_enabled
from gbmcore.web.urls import build_url, is_loopback

FormFields = dict[str, str]

TITLES = {
    "sign-in": "Sign in",
    "demo": "Try the simulated demo",
    "first": "Create the first account",
    "invited": "Choose your password",
    "password": "Change your password",
    "dead-link": "This link no longer works",
}
_TEMPLATE = jinja2.Template(Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True)


def _handle_sign_in(request: Request, fields: FormFields) -> Response:
    def authenticate() -> str:
        return sessions.sign_in(get_served_study(), fields.get("name", ""), fields.get("password", ""))

    if request.method != "POST" and _can_select_role(request):
        return _render_page("demo", fields)
    return _handle_form("sign-in", request, fields, authenticate)


def _handle_demo_sign_in(request: Request, fields: FormFields) -> Response:
    if not _can_select_role(request):
        raise PermissionDeniedError(
            "Only the simulated demo, on its own machine, can be entered without a password.",
            code="password_required",
        )
    if fields.get("role") not in list(Role):
        raise InvalidInputError("Choose one of the three roles.", code="invalid_roles")
    demo_user = DEMO_USERS[Role(fields["role"])]
    return _handle_form(
        "demo", request, fields, lambda: sessions.sign_in_to_demo(get_served_study(), demo_user)
    )


def _handle_invitation(request: Request, fields: FormFields) -> Response:
    study, link = get_served_study(), fields.get("link", "")
    try:
        invited_user = invitations.get_invited_user(study, link)
    except PermissionDeniedError as error:
        return _render_page("dead-link", fields, error=error, status=403)

    def authenticate() -> str:
        name, roles = fields.get("name", ""), {role for role in Role if role in fields}
        return invitations.accept_link(study, link, _get_new_password(fields), name=name, roles=roles)

    if invited_user:
        return _handle_form("invited", request, fields, authenticate, name=invited_user.name)
    return _handle_form("first", request, fields, authenticate)


def _handle_password_change(request: Request, fields: FormFields) -> Response:
    def authenticate() -> str:
        return sessions.change_password(
            request.state.study, fields.get("current", ""), _get_new_password(fields)
        )

    return _handle_form("password", request, fields, authenticate)


def _handle_sign_out(request: Request, _fields: FormFields) -> Response:
    name = get_cookie_name(get_served_study())
    sessions.sign_out(request.state.study, request.cookies[name])
    response = RedirectResponse(build_url("/sign-in"), 303)
    response.delete_cookie(name, path=build_url("/"))
    return response


def _can_select_role(request: Request) -> bool:
    # Behind a proxy the client is the forwarded address, so a proxied demo asks for a password.
    return is_role_picker_enabled() and request.client is not None and is_loopback(request.client.host)


def _get_new_password(fields: FormFields) -> str:
    if fields.get("password") != fields.get("again"):
        raise InvalidInputError("The two passwords differ. Type them again.", code="password_mismatch")
    return fields.get("password", "")


def _handle_form(
    form: str, request: Request, fields: FormFields, authenticate: Callable[[], str], **template_values: str
) -> Response:
    """Render `form`. On a POST, call `authenticate`, which returns a session token or raises GbmError."""
    if request.method != "POST":
        return _render_page(form, fields, status=200, **template_values)
    try:
        return _redirect_with_cookie(request, fields, authenticate())
    except GbmError as error:
        return _render_page(
            form,
            fields,
            error=error,
            status=403 if isinstance(error, PermissionDeniedError) else 400,
            **template_values,
        )


def _render_page(form: str, fields: FormFields, *, status: int = 200, **template_values: object) -> Response:
    html = _TEMPLATE.render(
        form=form,
        title=TITLES[form],
        fields=fields,
        build_url=build_url,
        get_theme_option=lambda name: st.get_option(f"theme.{name}"),
        min_password_length=MIN_PASSWORD_LENGTH,
        **template_values,
    )
    return HTMLResponse(html, status)


def _redirect_with_cookie(request: Request, fields: FormFields, token: str) -> Response:
    home = build_url("/")
    next_url = fields.get("next", "")
    is_local_url = next_url.startswith(home) and next_url[len(home) : len(home) + 1].isalpha()
    response = RedirectResponse(next_url if is_local_url else home, 303)
    response.set_cookie(
        get_cookie_name(get_served_study()),
        token,
        max_age=int(sessions.SESSION_LIFETIME.total_seconds()),
        path=home,
        httponly=True,
        secure=request.url.scheme == "https",
        samesite="lax",
    )
    return response


def _create_endpoint(
    handler: Callable[[Request, FormFields], Response],
) -> Callable[[Request], Awaitable[Response]]:
    """Wrap `handler` to receive the query and form fields in a thread, because hashing blocks."""

    async def handle_request(request: Request) -> Response:
        form = await request.form(max_files=0, max_fields=10, max_part_size=12 * MAX_TEXT_CHARACTERS)
        fields = {key: str(value) for key, value in (*request.query_params.items(), *form.items())}
        return await run_in_threadpool(handler, request, fields)

    return handle_request


ROUTES = [
    Route("/sign-in", _create_endpoint(_handle_sign_in), methods=["GET", "POST"]),
    Route("/sign-in/demo", _create_endpoint(_handle_demo_sign_in), methods=["POST"]),
    Route("/welcome", _create_endpoint(_handle_invitation), methods=["GET", "POST"]),
    Route("/password", _create_endpoint(_handle_password_change), methods=["GET", "POST"]),
    Route("/sign-out", _create_endpoint(_handle_sign_out), methods=["POST"]),
]
