"""Authentication on a real server, over HTTP and the websocket, for every route and role."""

import json
import re
import shutil
import ssl
import subprocess
from urllib.parse import urlencode

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from benchmarks.support.band_study import create_band_study
from benchmarks.support.browser import GBM, Server, create_session_cookie
from benchmarks.support.users import create_user_study, expire_sessions
from gbmcore.study.accounts.users import reset_password, set_disabled
from gbmcore.study.handle import create_study
from gbmcore.study.roles import Role
from gbmcore.web.canvas.routes import ROUTES as CANVAS_ROUTES
from gbmcore.web.navigation import PAGES
from gbmcore.web.serving import serve
from gbmcore.web.viewer.routes import ROUTES as VIEWER_ROUTES
from gbmcore.web.viewer.tasks import get_owner_key
from tests.errors import raises_code
from tests.servers import ForkedServer

pytestmark = pytest.mark.slow

PASSWORD = "lamina rara externa"
FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded"}
PATH_PARAMETERS = dict.fromkeys(("slide_id", "level", "row", "col", "side_px"), "1") | {
    "name": "viewer.js",
    "round": "0",
    "stage": "review",
    "image_id": "1",
}
VIEWER_REQUESTS = [
    (
        "POST" if "POST" in route.methods else "GET",
        re.sub(r"{(\w+)[:\w]*}", lambda m: PATH_PARAMETERS[m[1]], route.path),
    )
    for route in (*VIEWER_ROUTES, *CANVAS_ROUTES)
]
STREAMLIT_REQUESTS = [
    *[
        ("GET", f"/{name}")
        for name in ("", *PAGES, "index.html", "favicon.png", "app/static/x", "component/x/y")
    ],
    *[
        ("GET", f"/_stcore/{name}")
        for name in ("host-config", "metrics", "bidi-components/x/y", "health/../metrics")
    ],
    ("GET", "/media/0123.png"),
    ("GET", "/sign-in/../media/0123.png"),
    ("PUT", "/_stcore/upload_file/a/b"),
    ("POST", "/_stcore/agent/interact"),
]
ALL_REQUESTS = [*VIEWER_REQUESTS, *STREAMLIT_REQUESTS, ("GET", "/password"), ("POST", "/password")]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return create_band_study(tmp_path_factory.mktemp("auth"), patients=["SECRET-1"])


@pytest.fixture(scope="module")
def server(study):
    # A name makes it a shared server, on which even a simulated study asks for a password.
    command = [*GBM, "serve", study.folder, "--no-browser", "--base-path", "lab/gbm", "--name", "gbm.test"]
    with ForkedServer(command=command, base_path="lab/gbm", has_scheduler=False) as running:
        yield running


def connect_websocket(server, **headers):
    return connect(f"ws{server.url[4:]}/_stcore/stream", additional_headers=headers, proxy=None)


def create_cookie_header(user_study):
    return "=".join(create_session_cookie(user_study))


def test_every_route_rejects_unauthenticated_requests(server, study):
    for headers in ({}, {"Cookie": create_cookie_header(create_user_study(study, Role.PI))[:-1]}):
        assert {server.request(*route, headers=headers).status for route in ALL_REQUESTS} == {401}
        with pytest.raises(InvalidStatus, match="403"):
            connect_websocket(server, **headers)


@pytest.mark.parametrize(
    ("path", "expected_location"),
    [("/sign-out", "/lab/gbm/sign-in"), ("/password", "/lab/gbm/sign-in?next=/lab/gbm/password")],
)
def test_form_submitted_after_session_expiry_redirects_to_sign_in(server, study, path, expected_location):
    headers = {"Cookie": create_cookie_header(create_user_study(study, Role.PI)), "Accept": "text/html"}
    expire_sessions(study)
    response = server.request("POST", path, headers=headers)
    assert (response.status, response.headers["location"]) == (303, expected_location)


@pytest.mark.parametrize("role", Role)
def test_viewer_task_routes_require_the_pathologist_role(server, study, role):
    user_study = create_user_study(study, role)
    body = {
        "owner": get_owner_key(user_study),
        "stream": "tab",
        "base": None,
        "edits": [],
        "image_ids": [],
        "reader": "x",
        "points": [[115, 9], [115, 300]],
    }
    headers = {"Cookie": create_cookie_header(user_study)}
    base = {"mask_id": 1, "version_id": None, "proposal_id": None}
    bodies = {"/viewer/barriers/1/actions": body | {"action": "discard", "finding": "deposits", "base": base}}
    responses = {
        path: server.request(
            method, path, json.dumps(bodies.get(path, body)) if method == "POST" else None, headers=headers
        )
        for method, path in VIEWER_REQUESTS
    }
    forbidden_paths = {path for path, response in responses.items() if response.status == 403}
    shared_pattern = "/(static/|vendor/|images/|review-settings)" + "|/tiles/|/squares/" * (
        role is Role.COORDINATOR
    )
    shared_paths = {path for path in responses if re.search(shared_pattern, path)}
    assert forbidden_paths == (set() if role is Role.PATHOLOGIST else responses.keys() - shared_paths)
    assert responses["/viewer/images/1/picture"].body.startswith(b"\x89PNG")
    assert not [path for path, response in responses.items() if response.status >= 500]
    assert not [path for path, response in responses.items() if re.search(rb"SECRET-1|band-0", response.body)]


@pytest.mark.parametrize(
    "foreign_headers",
    [
        {"Host": "other.test"},
        {"Host": "localhost.other.test"},
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1"},
    ],
    ids=str,
)
def test_a_foreign_host_or_origin_is_refused_even_when_signed_in(server, study, foreign_headers):
    headers = {"Cookie": create_cookie_header(create_user_study(study, *Role))} | foreign_headers
    routes = [*ALL_REQUESTS, ("POST", "/sign-out"), ("POST", "/sign-in"), ("GET", "/welcome")]
    assert {server.request(*route, headers=headers).status for route in routes} == {403}
    if "Origin" in foreign_headers:
        with pytest.raises(InvalidStatus, match="403"):
            connect_websocket(server, **headers)


def test_an_open_websocket_closes_when_its_account_is_disabled(server, study):
    with connect_websocket(
        server, Cookie=create_cookie_header(create_user_study(study, Role.PI, name="Leaver"))
    ) as socket:
        set_disabled(study, "Leaver", disabled=True)
        socket.send(b"")
        with pytest.raises(ConnectionClosed, match="1008"):
            socket.recv(timeout=30)


def test_sign_in_sets_a_secure_cookie_and_redirects_only_to_local_urls(server, study):
    create_user_study(study, Role.PI, name="Ada")
    reset_password(study, "Ada", PASSWORD)
    sign_in_url = server.request("GET", "/draw?image=1", headers={"Accept": "text/html"}).getheader(
        "Location"
    )
    form = urlencode({"name": "Ada", "password": PASSWORD})
    proxied = FORM_HEADERS | {"Host": "gbm.test", "Origin": "https://gbm.test", "X-Forwarded-Proto": "https"}
    response = server.request("POST", sign_in_url.removeprefix(server.base_path), form, headers=proxied)
    assert response.getheader("Location") == "/lab/gbm/draw?image=1"
    assert {"HttpOnly", "Secure", "SameSite=lax", "Path=/lab/gbm/"} < set(
        response.getheader("Set-Cookie").split("; ")
    )
    assert (
        server.request("POST", "/sign-in?next=//other.test", form, headers=FORM_HEADERS).getheader("Location")
        == "/lab/gbm/"
    )


def test_sign_in_form_escapes_the_name_and_rejects_an_oversized_body(server):
    response = server.request(
        "POST", "/sign-in", urlencode({"name": '"><script>', "password": "x"}), headers=FORM_HEADERS
    )
    assert response.status == 403
    assert b"&lt;script&gt;" in response.body
    assert b"<script>" not in response.body
    assert server.request("POST", "/sign-in", "password=" + "x" * 50_000, headers=FORM_HEADERS).status == 400


def test_a_shared_server_has_no_role_picker(server):
    assert b'type="password"' in server.request("GET", "/sign-in").body
    assert server.request("POST", "/sign-in/demo", "role=PI", headers=FORM_HEADERS).status == 403


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"host": "0.0.0.0"}, "encryption_required"),
        ({"tls_cert": __file__}, "incomplete_tls_options"),
        ({"tls_cert": __file__, "tls_key": __file__}, "invalid_certificate"),
        ({"names": ["https://gbm.test"]}, "invalid_host_name"),
    ],
)
def test_invalid_server_options_are_rejected_before_binding(tmp_path, options, code):
    with raises_code(code):
        serve(tmp_path, **options)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_tls_is_served_from_the_given_certificate(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=gbm -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    study_directory = create_study(tmp_path / "study").folder
    command = [*GBM, "serve", study_directory, "--no-browser", "--tls-cert", cert, "--tls-key", key]
    with Server(command=command, tls=ssl.create_default_context(cafile=cert)) as server:
        assert server.request("GET", "/sign-in").status == 200
        assert f"https://127.0.0.1:{server.port}/welcome?link=" in server.log
        assert server.request("POST", "/sign-in/demo", "role=PI", headers=FORM_HEADERS).status == 403
