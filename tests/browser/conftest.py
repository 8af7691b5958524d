from contextlib import ExitStack
from itertools import count

import pytest
from playwright.sync_api import expect

from benchmarks.support.band_study import add_band
from benchmarks.support.browser import (
    TIMEOUT_S,
    VIEWPORT,
    create_page,
    launch_chromium,
    navigate_signed_in,
)
from benchmarks.support.users import create_user_study
from gbmcore.study.handle import create_study
from gbmcore.study.roles import Role
from tests.servers import ForkedServer

expect.set_options(timeout=TIMEOUT_S * 1000)

# Without a GPU, each frame of a loading animation is rendered on the CPU.
DISABLE_ANIMATIONS_JS = """{
    const sheet = new CSSStyleSheet();
    sheet.replaceSync("*, ::after { animation-duration: 0s !important; transition: none !important }");
    document.adoptedStyleSheets.push(sheet);
}"""
_seeds = count(1000)


# Package scope: Playwright keeps an event loop running, which would conflict with other packages' tests.
@pytest.fixture(scope="package")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def start_server():
    """Return a function that starts a server on a study. The server stops with the test."""
    with ExitStack() as servers:
        yield lambda study, **options: servers.enter_context(ForkedServer(study.folder, **options))


@pytest.fixture(scope="package")
def study(tmp_path_factory):
    """The study that the tests of drawing share. A module may define its own, with its own `server`."""
    return create_study(tmp_path_factory.mktemp("drawing") / "study", simulated=True)


@pytest.fixture(scope="package")
def server(study):
    with ForkedServer(study.folder, base_path="lab/gbm", has_scheduler=False) as running:
        yield running


@pytest.fixture
def add_image(study):
    """Return a function that adds a band to the study, and returns the id of an image that is this test's."""
    return lambda: add_band(study, "A", next(_seeds))


@pytest.fixture
def image_id(add_image):
    return add_image()


@pytest.fixture
def ann(study):
    return create_user_study(study, Role.PATHOLOGIST, name="ann")


@pytest.fixture
def bob(study):
    return create_user_study(study, Role.PATHOLOGIST, name="bob")


@pytest.fixture(scope="package")
def page_pool(browser):
    """Idle pages. Reusing one takes a third of the CPU time of a new browser context."""
    return []


@pytest.fixture
def open_tab(browser, page_pool):
    """Return a function that opens a signed-in page, which shares no cookie or storage with another.

    A test that routes the websocket passes `is_reusable=False`, because that route cannot be removed.
    """
    reusable_pages = []

    def open_page(server, user_study, name="", *, is_reusable=True, **context_options):
        is_reusable &= not context_options
        if is_reusable and page_pool:
            page = page_pool.pop()
        else:
            page = create_page(browser, **context_options)
            page.add_init_script(DISABLE_ANIMATIONS_JS)
        if is_reusable:
            reusable_pages.append(page)
        return navigate_signed_in(page, server, user_study, name)

    yield open_page
    for page in [page for context in browser.contexts for page in context.pages if page not in page_pool]:
        print_diagnostics(page)
        if page in reusable_pages:
            reset_page(page)
            page_pool.append(page)
        else:
            page.close()
    for context in browser.contexts:
        if not context.pages:
            context.close()


def print_diagnostics(page):
    """Print the errors and the text of `page`, which pytest shows if the test failed."""
    errors = [message.text for message in page.console_messages() if message.type == "error"]
    print(page.url, errors, page.page_errors(), page.locator("body, .viewer").all_inner_texts())  # noqa: T201


def reset_page(page):
    page.unroute_all(behavior="ignoreErrors")
    page.evaluate("origin === 'null' || localStorage.clear()")
    page.goto("about:blank")
    page.context.set_offline(False)
    page.context.clear_cookies()
    page.set_viewport_size(VIEWPORT)
