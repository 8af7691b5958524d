import re

import pytest
from playwright.sync_api import expect

from benchmarks.support.browser import create_page, create_session_cookie
from benchmarks.support.users import create_user_study, expire_sessions
from gbmcore.study.accounts.users import reset_password, set_roles
from gbmcore.study.handle import create_study
from gbmcore.study.roles import Role
from tests.servers import ForkedServer

pytestmark = pytest.mark.slow

PASSWORD = "lamina rara interna"
SPECIAL_TEXT = "**Ben** <b>x</b> :smile: a@b.org -> $x$"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return create_study(tmp_path_factory.mktemp("sessions"))


@pytest.fixture(scope="module")
def server(study):
    with ForkedServer(study.folder) as running:
        yield running


def choose_password(page):
    page.get_by_label("New password").fill(PASSWORD)
    page.get_by_label("The same password again").fill(PASSWORD)
    page.keyboard.press("Enter")


def sign_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")


def test_first_account_link_and_invitation_sign_users_in(tmp_path, start_server, browser):
    server = start_server(create_study(tmp_path / "study"))
    link = re.search(r"http\S+welcome\S+", server.log)[0]
    page = create_page(browser)
    page.goto(link)
    page.get_by_label("Your name").fill("Ada")
    choose_password(page)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.get_by_role("link", name="Administration").click()
    page.get_by_label("Add a person").fill(SPECIAL_TEXT)
    page.get_by_text("pathologist", exact=True).click()
    page.get_by_role("button", name="Add", exact=True).click()
    invitation = page.locator("code").inner_text()
    assert f"to {SPECIAL_TEXT}, and" in page.locator(".stAlert").inner_text().replace("\u2060", "")
    assert "gbm_" not in page.evaluate("document.cookie")

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.goto(link)
    expect(page.get_by_text("no longer works")).to_be_visible()
    page.goto(invitation)
    choose_password(page)
    expect(page.get_by_role("heading", name="My queue")).to_be_visible()
    page.goto(f"{server.url}/patients")
    expect(page.get_by_role("heading", name="My queue")).to_be_visible()
    expect(page.locator(".gbm-bar span")).to_have_text(SPECIAL_TEXT)
    page.context.close()


def test_tab_reports_an_expired_session_and_resumes_after_sign_in(study, server, open_tab):
    ada = create_user_study(study, Role.COORDINATOR, name="Ada")
    reset_password(study, "Ada", PASSWORD)
    page = open_tab(server, ada, "audit")
    expire_sessions(study)
    search = page.get_by_role("textbox", name="Search")
    search.fill("no such words")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Your sign-in has ended")).to_be_visible()
    expect(page.get_by_text("No line matches")).to_be_hidden()
    second_tab = page.context.new_page()
    second_tab.goto(page.url)
    sign_in(second_tab, "Ada")
    expect(second_tab.get_by_role("heading", name="Audit trail")).to_be_visible()
    expect(page.get_by_text("Your sign-in has ended")).to_be_hidden()
    search.press("s")
    search.press("Enter")
    expect(page.get_by_text("No line matches")).to_be_visible()


def test_tab_never_acts_as_the_previous_user(study, server, open_tab):
    page = open_tab(server, create_user_study(study, Role.COORDINATOR, name="Cy"), "people")
    name, value = create_session_cookie(create_user_study(study, Role.PATHOLOGIST, name="Ben"))
    page.context.add_cookies([{"name": name, "value": value, "url": page.url}])
    set_roles(study, "Cy", [Role.COORDINATOR, Role.PI])  # which ends that socket at its next message
    with page.expect_websocket():
        page.get_by_text("Assignments").click()
    page.get_by_text("Accounts", exact=True).click()
    expect(page.locator(".gbm-bar span")).to_have_text("Ben")
    expect(page.get_by_role("heading", name="My queue", include_hidden=True)).to_be_visible()
