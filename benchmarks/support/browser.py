"""Start a real server on a study, and open its pages in Chromium, for tests and benchmarks."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

from benchmarks.support.users import create_user_study
from gbmcore.study.accounts.sessions import start_session
from gbmcore.web.navigation import PAGES
from gbmcore.web.serving import get_cookie_name

TIMEOUT_S = 90  # for a start-up or a page on a busy two-core machine
VIEWPORT = {"width": 1366, "height": 768}  # a small laptop
CHROMIUM_COMMANDS = ("chromium-headless-shell", "chromium", "chromium-browser")  # the lightest first
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",  # headless Chromium emulates one, which is slower than its software renderer
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
GBM = [sys.executable, "-c", "from gbmcore.cli import app; app()"]
# A loaded server may take seconds to begin a requested run, and the page looks idle until then.
_TRACK_RERUN_REQUESTS_JS = """{
    const RERUN_SCRIPT_TAG = 0x5a, send = WebSocket.prototype.send;  // BackMsg's field 11
    const clearRequest = () => window.rerunRequestedAt = null;
    WebSocket.prototype.send = function (message) {
        if (message[0] === RERUN_SCRIPT_TAG) window.rerunRequestedAt = performance.now();
        this.addEventListener("message", clearRequest);
        send.call(this, message);
    };
}"""


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """A server subprocess on a free loopback port. `command` replaces `gbm serve STUDY`."""

    def __init__(
        self,
        study_directory=None,
        *,
        base_path="",
        command=None,
        port=None,
        port_flag="--port",
        tls=None,
        **popen_options,
    ):
        self.tls = tls
        self.port = port or find_free_port()
        self.base_path = f"/{base_path.strip('/')}".rstrip("/")
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}{self.base_path}"
        command = command or [*GBM, "serve", study_directory, "--no-browser", "--base-path", base_path]
        self.command = [*map(str, command), port_flag, str(self.port)]
        self._temporary_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.log_path = Path(self._temporary_directory.name, "server.log")
        self._options = {"cwd": self._temporary_directory.name} | popen_options
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._temporary_directory.cleanup()

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def launch_process(self):
        with self.log_path.open("ab") as log:
            return subprocess.Popen(self.command, stdout=log, stderr=log, **self._options)

    def start(self):
        self.process = self.launch_process()
        deadline = time.monotonic() + TIMEOUT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.request("GET", "/_stcore/health")
                return
            except OSError:
                time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"The server did not start:\n{self.log}")

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def request(self, method, path, body=None, *, user_study=None, headers=None):
        """Send one request without following redirects. Return the response, with its bytes in `.body`."""
        cookie = {"Cookie": "=".join(create_session_cookie(user_study))} if user_study else {}
        connection_type = (
            partial(http.client.HTTPSConnection, context=self.tls) if self.tls else http.client.HTTPConnection
        )
        connection = connection_type("127.0.0.1", self.port, timeout=TIMEOUT_S)
        try:
            connection.request(method, self.base_path + path, body, cookie | (headers or {}))
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()


def create_session_cookie(user_study):
    """Return the name and value of a session cookie for the user of `user_study`."""
    user = create_user_study(user_study, *user_study.user.roles, name=user_study.user.name.strip("()")).user
    return get_cookie_name(user_study), start_session(user_study, user)


@contextmanager
def launch_chromium():
    """Launch the Chromium that GBM_CHROMIUM names, else the one on PATH, else Playwright's own."""
    path = os.environ.get("GBM_CHROMIUM") or next(filter(None, map(shutil.which, CHROMIUM_COMMANDS)), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


def create_page(browser, **context_options):
    """Return a blank page in a new browser context, by default with a 1366 × 768 viewport."""
    context = browser.new_context(**{"viewport": VIEWPORT} | context_options)
    context.set_default_timeout(TIMEOUT_S * 1000)
    context.add_init_script(_TRACK_RERUN_REQUESTS_JS)
    return context.new_page()


def open_page(browser, server, user_study, name="", **context_options):
    """Return the page `name`, signed in as the user of `user_study`."""
    return navigate_signed_in(create_page(browser, **context_options), server, user_study, name)


def navigate_signed_in(page, server, user_study, name=""):
    """Sign `page` in as the user of `user_study`, load the page `name` in it, and return it."""
    key, value = create_session_cookie(user_study)
    page.context.add_cookies([{"name": key, "value": value, "url": f"{server.url}/", "httpOnly": True}])
    page.goto(f"{server.url}/{name}")
    wait_until_idle(page)
    return page


def click_menu_page(page, name):
    """Open the page `name` through its menu entry and, if the entry opens another page, its tab."""
    entry_names = [other for other in PAGES if PAGES[other].entry is PAGES[name].entry]
    menu = page.get_by_test_id("stSidebarNav")
    menu.locator(", ".join(f'a[href$="/{other}"]' for other in entry_names)).click()
    page.wait_for_url(lambda url: urlsplit(url).path.rpartition("/")[2] in entry_names)
    wait_until_idle(page)
    if not urlsplit(page.url).path.endswith(f"/{name}"):
        page.locator(".st-key-page_tabs").get_by_role("link", name=PAGES[name].title).click()
        page.wait_for_url(lambda url: urlsplit(url).path.endswith(f"/{name}"))
        wait_until_idle(page)


def wait_until_idle(page):
    """Wait until the Streamlit script has been idle, and any drawing canvas enabled, for 300 ms.

    A requested run counts as busy for up to 3 s, because the server ignores some requests.
    """
    page.evaluate("window.idleSince = null")
    page.wait_for_function(
        """() => {
            const idle = document.querySelector('.stApp[data-test-script-state="notRunning"] .gbm-bar')
                && !(window.rerunRequestedAt && performance.now() - window.rerunRequestedAt < 3000)
                && !document.querySelector('[data-stale="true"], [data-testid="stSkeleton"]')
                && !document.querySelector('.stMain:not(:has([data-outline-journal])) .st-key-draw_board');
            window.idleSince = idle ? window.idleSince ?? performance.now() : null;
            return idle && performance.now() - window.idleSince > 300;
        }""",
        polling=50,
    )


class DelayingProxy:
    """A websocket proxy that can delay the server's messages. It applies from the next page load."""

    def __init__(self, page):
        self._page, self._delayed_messages = page, None
        page.route_web_socket("**/_stcore/stream", self._connect)

    def _connect(self, tab):
        self._tab = tab
        tab.connect_to_server().on_message(
            lambda message: (
                tab.send(message)
                if self._delayed_messages is None
                else self._delayed_messages.append(message)
            )
        )

    @contextmanager
    def delay_messages(self):
        self._delayed_messages, self._expected_run_count = [], 0
        yield
        while self._delayed_messages:
            self._tab.send(self._delayed_messages.pop(0))
        self._delayed_messages = None

    def wait_for_script_run(self):
        """Wait until the delayed messages include the end of one more script run."""
        self._expected_run_count += 1
        deadline = time.monotonic() + TIMEOUT_S
        while (
            sum(
                ForwardMsg.FromString(message).HasField("script_finished")
                for message in self._delayed_messages
            )
            < self._expected_run_count
        ):
            assert time.monotonic() < deadline
            self._page.wait_for_timeout(50)
