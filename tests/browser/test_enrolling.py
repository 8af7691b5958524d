import pytest
from playwright.sync_api import expect

from benchmarks.support.browser import click_menu_page, wait_until_idle
from benchmarks.support.enrolment import create_study_with_images, fetch_rows, write_image
from benchmarks.support.users import create_user_study
from gbmcore.spreadsheets import encode_csv
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, reinstate_patient
from gbmcore.study.handle import create_study
from gbmcore.study.roles import Role

pytestmark = pytest.mark.slow

SPECIAL_TEXT = "=1+1 **b** [l](x) <script>alert(1)</script> ../'\"&"


def test_special_characters_from_a_sheet_are_escaped_on_every_page(tmp_path, start_server, open_tab):
    study = create_study(tmp_path / "study")
    page = open_tab(
        start_server(study, has_scheduler=False), create_user_study(study, Role.COORDINATOR), "sheets"
    )

    def upload_file(name, content):
        wait_until_idle(page)
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        page.locator("input[type=file]").set_input_files(file)

    def wait_for_text(text):
        """Wait until the page shows `text` verbatim, ignoring the word joiners of `escape_markdown`."""
        page.wait_for_function(
            "text => document.querySelector('.stMain').innerText.replaceAll('\\u2060', '').includes(text)",
            arg=text,
        )

    upload_file("wrong.csv", encode_csv(["patient_id", "sex"], [["A", SPECIAL_TEXT]]))
    wait_for_text(f"“{SPECIAL_TEXT}” is not understood")
    upload_file(
        "right.csv", encode_csv(["patient_id", "sex", "file"], [[SPECIAL_TEXT, "F", "**x** <b>.tif"]])
    )
    page.get_by_role("button", name="Import", exact=True).click()
    page.get_by_role("link", name="Add micrographs").click()
    expect(page.get_by_text("Whose are they?")).to_be_visible()
    upload_file("**x** <b>.tif", write_image(tmp_path / "a.tif", 1).read_bytes())
    page.get_by_role("button", name="Add 1 of 1").click()
    wait_for_text(f"Added as Image 1 of patient {SPECIAL_TEXT}.")
    page.get_by_role("button", name="See the images").click()
    page.get_by_role("button", name="Open Image 1").click()
    wait_for_text("**x** <b>.tif")
    click_menu_page(page, "quality")
    wait_for_text(f"{SPECIAL_TEXT}, Image 1")
    page.get_by_text("No class").click()
    page.get_by_role("link", name="Open the patient").click()
    wait_for_text(f"Patient {SPECIAL_TEXT}")
    assert fetch_rows(study, "SELECT patient_id, file_name FROM study_images") == [
        (SPECIAL_TEXT, "**x** <b>.tif")
    ]


def click_cell(page, x_px, row_index):
    """Click the page's data grid, which is a canvas with a header and rows of about 35 px."""
    page.locator(".stDataFrame .dvn-scroller").click(position={"x": x_px, "y": 50 + 34 * row_index})


def test_upload_keeps_corrections_and_finishes_after_the_page_is_left(tmp_path, start_server, open_tab):
    study = create_study_with_images(tmp_path, {"A": 0, "B": 0})
    files = [write_image(tmp_path / f"A_{index:02}.tif", index) for index in range(14)]
    server = start_server(study, has_scheduler=False)
    page = open_tab(server, create_user_study(study, Role.COORDINATOR), "patients?view=upload")
    page.locator("input[type=file]").set_input_files(files[-1])
    expect(page.get_by_role("button", name="Add 1 of 1")).to_be_visible()
    wait_until_idle(page)
    click_cell(page, 30, 0)
    page.keyboard.press("ArrowRight", delay=200)
    page.keyboard.press("Enter")
    page.locator("#portal textarea").fill("B")
    page.keyboard.press("Enter")
    expect(page.get_by_test_id("glide-cell-4-0")).to_have_text("Corrected by hand")
    page.locator("input[type=file]").set_input_files(files[:-1])
    page.get_by_role("button", name="Add 14 of 14").click()
    expect(page.get_by_role("button", name="Add 14 of 14")).to_be_hidden()
    page.get_by_role("link", name="Administration").click()
    page = open_tab(server, create_user_study(study, Role.COORDINATOR), "patients")
    page.get_by_role("button", name="See its progress and outcome").click()
    expect(page.get_by_text("14 added.")).to_be_visible()
    patient_ids = fetch_rows(study, "SELECT patient_id FROM study_images ORDER BY file_name")
    assert patient_ids == [("A",)] * 13 + [("B",)]


def test_row_opens_its_biopsy_and_a_double_click_acts_once(tmp_path, start_server, open_tab):
    study = create_study_with_images(tmp_path, {"A": 1}, age_years=30)
    enrol_patients(study, Enrolment("A", biopsy="2", age_years=40))
    page = open_tab(
        start_server(study, has_scheduler=False), create_user_study(study, Role.COORDINATOR), "patients"
    )

    def double_click(locator):
        """Let the page update between the two clicks, so that the second hits whatever is there then."""
        locator.click()
        page.wait_for_timeout(300)
        wait_until_idle(page)
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        page.wait_for_timeout(300)
        wait_until_idle(page)

    click_cell(page, 30, 1)
    expect(page.get_by_label("Age at biopsy")).to_have_value("40")
    page.get_by_text("Add or remove a biopsy").click()
    double_click(page.get_by_role("button", name="Add biopsy"))
    assert fetch_rows(study, "SELECT biopsy FROM biopsies ORDER BY 1") == [("1",), ("2",), ("3",)]
    page.get_by_text("Withdraw or erase this patient").click()
    page.get_by_label("Reason for withdrawing").fill("Consent")
    double_click(page.get_by_role("button", name="Withdraw", exact=True))
    assert fetch_rows(study, "SELECT withdrawn_reason FROM patients") == [("Consent",)]
    reinstate_patient(study, "A")
    page.goto(page.url.partition("?")[0] + "?view=images")
    double_click(page.get_by_text("Core", exact=True))
    assert fetch_rows(study, "SELECT core FROM images") == [(True,)]
    page.get_by_text("Core", exact=True).click()
    expect(page.get_by_role("checkbox", name="Core")).not_to_be_checked()
