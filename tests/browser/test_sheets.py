import pytest
from playwright.sync_api import expect

from benchmarks.support.browser import wait_until_idle
from benchmarks.support.enrolment import create_study_with_images, fetch_rows
from benchmarks.support.users import create_user_study, expire_sessions
from gbmcore.study.roles import Role

pytestmark = pytest.mark.slow


def test_imported_reading_is_moved_and_a_double_click_removes_one_row(tmp_path, start_server, open_tab):
    study = create_study_with_images(tmp_path, {"A": 1, "B": 1})
    page = open_tab(
        start_server(study, has_scheduler=False), create_user_study(study, Role.COORDINATOR), "sheets"
    )

    def select_first_row():
        wait_until_idle(page)
        page.locator(".dvn-scroller").click(position={"x": 16, "y": 52})

    content = "patient_id\treader\tthickness_nm\r\nA\tMüller\t300\r\nB\tAna\t400\r\n".encode("utf-16")
    page.locator("input[type=file]").set_input_files(
        {"name": "a.txt", "mimeType": "text/plain", "buffer": content}
    )
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.get_by_role("link", name="Add micrographs")).to_be_visible()
    page.get_by_text("Imported measurements").click()
    wait_until_idle(page)
    page.reload()
    select_first_row()
    page.get_by_role("combobox", name="Patient").click()
    page.get_by_role("option", name="B").click()
    wait_until_idle(page)
    page.get_by_role("button", name="Move", exact=True).click()
    expect(page.get_by_text("Measurements moved: 1")).to_be_visible()
    select_first_row()
    page.get_by_role("button", name="Remove 1 selected").dblclick()
    expect(page.get_by_role("button", name="Remove 1 selected")).to_be_hidden()
    wait_until_idle(page)
    assert fetch_rows(study, "SELECT biopsy_id, reader FROM sheet_readings") == [(2, "Müller")]

    expire_sessions(study)
    page.get_by_role("button", name="Sign out").evaluate("button => button.click()")
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
