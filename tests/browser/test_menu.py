"""The menu, links between pages, and live updates."""

import re

import pytest
from playwright.sync_api import expect
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.util import calc_hash

from benchmarks.support.band_study import create_band_study
from benchmarks.support.browser import VIEWPORT, click_menu_page, wait_until_idle
from benchmarks.support.users import create_user_study
from benchmarks.support.viewer import wait_until_ready
from gbmcore.study.cohort.sets import set_core
from gbmcore.study.roles import Role

pytestmark = pytest.mark.slow


def test_menu_fits_and_navigation_keeps_views_filters_and_popovers(tmp_path, start_server, open_tab):
    study = create_band_study(tmp_path, "ABC")
    page = open_tab(start_server(study, has_scheduler=False), create_user_study(study, *Role), "overview")
    account = page.locator(".gbm-bar").bounding_box()
    assert account["y"] + account["height"] <= VIEWPORT["height"]

    page.get_by_role("button", name="Close round 0").click()
    set_core(study, [1])
    expect(page.get_by_text("Pathologists draw the core set")).to_be_visible()
    expect(page.get_by_role("button", name="Close the round")).to_be_visible()
    page.keyboard.press("Escape")
    page.locator('.stMain a[href*="view=Assignments"]').click()
    expect(page.get_by_role("radio", name="Assignments")).to_be_checked()

    click_menu_page(page, "sheets")
    tabs = [tab.bounding_box() for tab in page.locator(".st-key-page_tabs a").all()]
    assert len({tab["y"] for tab in tabs}) == 1

    click_menu_page(page, "review")
    wait_until_ready(page)
    for patient_id, image_id in (("C", 3), ("B", 2)):
        page.get_by_role("combobox", name="Patient").click()
        page.get_by_role("option", name=patient_id, exact=True).click()
        wait_until_idle(page)
        wait_until_ready(page, f"review/{image_id}")
        expect(page.locator(".viewer").get_by_label("Image", exact=True).locator("option")).to_have_text(
            [re.compile(f"Image {image_id}")]
        )


def test_a_menu_click_that_a_live_rerun_supersedes_is_repeated(server, ann, open_tab):
    page, superseded_requests = open_tab(server, ann, "queue", is_reusable=False), []

    def connect_socket(socket):
        upstream = socket.connect_to_server()

        def supersede_first_navigation(content):
            message = BackMsg.FromString(content)
            if message.rerun_script.page_script_hash == calc_hash("review") and not superseded_requests:
                superseded_requests.append(content)
                message.rerun_script.page_script_hash = calc_hash("queue")
            upstream.send(message.SerializeToString())

        socket.on_message(supersede_first_navigation)

    page.route_web_socket("**/_stcore/stream", connect_socket)
    page.reload()
    wait_until_idle(page)
    page.get_by_test_id("stSidebarNav").get_by_role("link", name="Review patches").click()
    expect(page.get_by_role("heading", name="Review patches")).to_be_visible()
    assert superseded_requests
