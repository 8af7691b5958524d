"""Open tabs follow a change of their account's site."""

import pytest
from playwright.sync_api import expect

from benchmarks.support.band_study import create_band_study
from benchmarks.support.browser import click_menu_page
from benchmarks.support.users import create_user_study
from benchmarks.support.viewer import wait_until_ready
from gbmcore.study.accounts.users import set_site
from gbmcore.study.cohort.patients import update_patient
from gbmcore.study.roles import Role

pytestmark = pytest.mark.slow


def test_open_tab_loses_the_other_site(tmp_path, start_server, open_tab):
    study = create_band_study(tmp_path, ["A-south", "B-north"])
    update_patient(study, "A-south", site="South")
    update_patient(study, "B-north", site="North")
    server = start_server(study, has_scheduler=False)
    page = open_tab(server, create_user_study(study, Role.PI, name="pia"), "thickness")
    patient = page.get_by_role("combobox", name="Patient")
    expect(patient).to_have_value("A-south")

    set_site(study, "pia", "North")
    results_link = page.get_by_test_id("stSidebarNavLink").filter(has_text="Results")
    with page.expect_websocket():  # the server closes the old socket at its next message
        results_link.click()
    results_link.click()
    expect(page.locator(".gbm-bar")).to_contain_text("Site: North")
    expect(page.get_by_test_id("stSidebarNavLink").filter(has_text="Overview")).to_have_count(0)
    click_menu_page(page, "thickness")
    expect(patient).to_have_value("B-north")
    click_menu_page(page, "exports")
    expect(page.get_by_role("button", name="Prepare the download")).to_be_visible()
    expect(page.get_by_role("button", name="Freeze the live analysis")).to_have_count(0)

    reader = create_user_study(study, Role.PATHOLOGIST, name="ann")
    set_site(study, "ann", "North")
    page = open_tab(server, reader, "review")
    wait_until_ready(page, "review/2")
    statuses = [page.request.get(f"{server.url}/viewer/images/{each}/picture").status for each in (1, 2)]
    assert statuses == [400, 200]
