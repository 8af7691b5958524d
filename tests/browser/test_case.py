import pytest
from playwright.sync_api import expect
from pypdf import PdfReader

from benchmarks.support.band_study import create_band_study, write_band
from benchmarks.support.browser import wait_until_idle
from benchmarks.support.users import create_user_study
from gbmcore.study.audit_trail import list_actors_and_actions
from gbmcore.study.cases.case import get_case
from gbmcore.study.roles import Role

pytestmark = pytest.mark.slow


def test_dropped_file_becomes_a_signed_pdf(tmp_path, start_server, open_tab):
    study = create_band_study(tmp_path, patients="")
    reader = create_user_study(study, Role.PATHOLOGIST, name="Ann")
    page = open_tab(start_server(study), reader, "case")

    page.get_by_role("textbox", name="Patient's study id").fill("P-1")
    wait_until_idle(page)
    page.locator("input[type=file]").set_input_files(write_band(tmp_path / "band.tif", 1))
    page.get_by_role("button", name="Set the scale").click()
    page.get_by_text("Type nm per pixel").click()
    page.get_by_role("textbox", name="Scale (nm per pixel)").fill("10")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Use 10 nm/px").click()
    expect(page.locator(".headline")).to_contain_text("GBM 300 nm")
    page.get_by_role("button", name="Mark all as checked").click()
    expect(page.get_by_role("checkbox", name="Checked by Ann")).to_be_checked()
    page.get_by_role("radio", name="Findings and signature").click()
    page.get_by_role("textbox", name="Comment").fill("Typed just before the click")
    page.get_by_role("button", name="Sign the report").dblclick()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the PDF").click()

    assert "Typed just before the click" in PdfReader(download.value.path()).pages[0].extract_text()
    assert len(get_case(study, 1).reports) == 1
    assert "uncheck image" not in list_actors_and_actions(study)[1]
