"""Middleware that checks the Host, Origin and session of every HTTP request and websocket."""

from contextlib import suppress
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnected

from gbmcore.study.accounts.sessions import authenticate_token
from gbmcore.study.handle import Study
from gbmcore.web.serving import get_cookie_name, get_served_study
from gbmcore.web.urls import build_url, is_own_name, parse_host_name

PUBLIC_PATHS = ("/sign-in", "/sign-in/demo", "/welcome", "/_stcore/health")
# Streamlit shows this in a tab that has lost its connection, if the response is JSON.
SIGN_IN_ENDED = "Your sign-in has ended.\nReload this page to sign in again."
POLICY_VIOLATION = 1008  # RFC 6455's close code
SECURITY_HEADERS = {
    # The browser itself then refuses to fetch anything from, or post anything to, another site.
    "content-security-policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; "
    "form-action 'self'; frame-ancestors 'self'",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class AuthMiddleware:
    """Rejects foreign and unauthenticated requests, and sets `request.state.study` to the user's study."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await self._handle_websocket(HTTPConnection(scope), receive, send)
        else:
            handler = await self._select_handler(HTTPConnection(scope))
            await handler(scope, receive, _add_security_headers(send))

    async def _select_handler(self, request: HTTPConnection) -> ASGIApp:
        if _has_foreign_host_or_origin(request):
            return PlainTextResponse("This server does not answer to that name or site (see --name).", 403)
        path = request.scope["path"]
        if not path.startswith(build_url("/")):
            return RedirectResponse(build_url("/"), 303)
        if path in map(build_url, PUBLIC_PATHS):
            return self.app
        if study := await _authenticate_request(request):
            request.state.study = study
            return self.app
        if path == build_url("/sign-out"):  # the session has already ended
            return RedirectResponse(build_url("/sign-in"), 303)
        if "text/html" in request.headers.get("accept", ""):  # a navigation: a link or a submitted form
            next_url = f"{quote(path)}?{request.url.query}".rstrip("?")
            return RedirectResponse(f"{build_url('/sign-in')}?next={quote(next_url)}", 303)
        return JSONResponse(SIGN_IN_ENDED, 401)

    async def _handle_websocket(self, socket: HTTPConnection, receive: Receive, send: Send) -> None:
        close_message = {"type": "websocket.close", "code": POLICY_VIOLATION}
        study = None if _has_foreign_host_or_origin(socket) else await _authenticate_request(socket)
        if study is None:
            await send(close_message)
            return

        # A socket can outlive its session, and widget callbacks and fragments run without the shell.
        async def receive_authenticated() -> Message:
            message = await receive()
            if message["type"] == "websocket.receive" and await _authenticate_request(socket) != study:
                await send(close_message)
                return {"type": "websocket.disconnect", "code": POLICY_VIOLATION}
            return message

        # Streamlit resumes a tab's state only for the identity that began it (server.trustedUserHeaders).
        user = study.user
        identity = " ".join([quote(user.name), f"site={quote(user.site or '')}", *sorted(user.roles)])
        MutableHeaders(scope=socket.scope)["x-gbm-user"] = identity
        with suppress(WebSocketDisconnected):  # the tab closed while one of its messages waited
            await self.app(socket.scope, receive_authenticated, send)


def _has_foreign_host_or_origin(request: HTTPConnection) -> bool:
    host = request.headers.get("host", "").lower()
    origin = request.headers.get("origin")
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return True
    return not is_own_name(parse_host_name(host), local_address=request.scope["server"][0])


async def _authenticate_request(request: HTTPConnection) -> Study | None:
    study = get_served_study()
    token = request.cookies.get(get_cookie_name(study))
    return await run_in_threadpool(authenticate_token, study, token) if token else None


def _add_security_headers(send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in SECURITY_HEADERS.items():
                headers.setdefault(name, value)
        await send(message)

    return send_with_headers
