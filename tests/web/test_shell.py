import tomllib

import pytest
import streamlit as st

from benchmarks.support.enrolment import create_study_with_images
from benchmarks.support.users import create_user_study
from gbmcore.limits import MAX_UPLOAD_MB
from gbmcore.study.accounts.users import list_accounts
from gbmcore.study.cohort.sets import set_core
from gbmcore.study.handle import create_study
from gbmcore.study.review.assignments import list_assignments
from gbmcore.study.roles import Role
from gbmcore.web.navigation import PAGES, MenuEntry
from gbmcore.web.serving import APP_DIRECTORY
from tests.pages import run_page


def find_widget(widgets, label):
    return next(widget for widget in widgets if label in widget.label)


def test_every_page_file_is_in_the_menu():
    assert {file.stem for file in (APP_DIRECTORY / "pages").glob("*.py")} == PAGES.keys()


def test_streamlit_enforces_the_stated_upload_limit():
    settings = tomllib.loads((APP_DIRECTORY / ".streamlit" / "config.toml").read_text("utf-8"))
    assert settings["server"]["maxUploadSize"] == MAX_UPLOAD_MB


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "landing"),
    [(Role.COORDINATOR, "Overview"), (Role.PATHOLOGIST, "My queue"), (Role.PI, "Live results")],
)
def test_role_opens_its_pages_and_is_redirected_from_the_others(tmp_path, monkeypatch, role, landing):
    user_study = create_user_study(create_study(tmp_path), role)
    assert [title.value for title in run_page("", user_study).title] == [landing]

    # Run each page once: as the first of its roles. For other roles, only observe which page is selected.
    selected_names, run_script = [], st.Page.run

    def record_page(page):
        selected_names.append(page.url_path)
        if page.url_path == name and role == min(PAGES[name].roles):
            run_script(page)

    monkeypatch.setattr(st.Page, "run", record_page)
    for name, page in PAGES.items():
        assert not run_page(name, user_study).error, name
        assert selected_names.pop() == (name if role in page.roles else ""), name


def test_menu_has_at_most_10_entries_and_its_tabs_reach_every_page(tmp_path, monkeypatch):
    assert len(MenuEntry) <= 10
    user_study = create_user_study(create_study(tmp_path), *Role)
    menus, create_navigation = [], st.navigation

    def record_menu(pages, **options):
        menus.append([page.url_path for page in pages if page.visibility == "visible"])
        return create_navigation(pages, **options)

    monkeypatch.setattr(st, "navigation", record_menu)
    monkeypatch.setattr(st.Page, "run", lambda page: None)
    run_page("queue", user_study)
    [menu] = menus
    assert len(menu) == len(MenuEntry)
    tabs = [link.proto.page for name in menu for link in run_page(name, user_study).get("page_link")]
    assert {*menu, *tabs} == PAGES.keys()


@pytest.mark.slow
def test_a_coordinator_adds_a_reader_and_the_images_reach_their_queue(tmp_path):
    study = create_study_with_images(tmp_path, {"A": 2, "B": 1})
    set_core(study, [1, 3])
    coordinator = create_user_study(study, Role.COORDINATOR)
    app = run_page("people", coordinator)
    find_widget(app.text_input, "Add a person").set_value("Ben")
    assert "at least one role" in find_widget(app.button, "Add").click().run().error[0].value
    find_widget(app.pills, "Roles").set_value([Role.PATHOLOGIST])
    assert "/welcome?link=" in find_widget(app.button, "Add").click().run().code[0].value
    assert [account.user.name for account in list_accounts(study)] == ["Ben", "coordinator"]

    app = run_page("people", coordinator, query={"view": "Assignments"})
    find_widget(app.multiselect, "Divide").set_value(["Ben"]).run()
    find_widget(app.button, "Assign").click().run()
    assert list_assignments(study)[["image_id", "reader"]].to_numpy().tolist() == [[1, "Ben"], [3, "Ben"]]
    assert app.dataframe[0].value[["reader", "done", "assigned"]].to_numpy().tolist() == [["Ben", 0, 2]]

    def list_queue_links(name):
        app = run_page("queue", create_user_study(study, Role.PATHOLOGIST, name=name))
        return [link.proto.query_string for link in app.main.get("page_link") if link.proto.page == "draw"]

    assert list_queue_links("Ben") == ["image=1", "image=3"]
    assert list_queue_links("Cy") == []
