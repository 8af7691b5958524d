"""Quick measure, from a file with only a scale bar to a provisional PDF and a case."""

import re

import cv2
import pytest
from playwright.sync_api import expect
from pypdf import PdfReader

from benchmarks.support.browser import wait_until_idle
from benchmarks.support.captions import draw_scale_bar
from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.image_files import write_specimen
from benchmarks.support.users import create_user_study
from gbmcore import measure_files
from gbmcore.study.handle import create_study
from gbmcore.study.roles import Role

pytestmark = pytest.mark.slow


def test_a_confirmed_bar_gives_a_pdf_and_carries_into_a_case(tmp_path, start_server, open_tab):
    study, pixels = create_study(tmp_path / "study"), cv2.imread(write_specimen(tmp_path / "a.tif"), 0)
    cv2.imwrite(tmp_path / "bar.png", draw_scale_bar(pixels, "3 µm", 200, background="strip"))
    server = start_server(study, has_scheduler=False)
    page = open_tab(server, create_user_study(study, Role.PATHOLOGIST), "quick_measure")
    page.locator("input[type=file]").set_input_files(tmp_path / "bar.png")
    page.get_by_role("button", name="Confirm the scale bar").click()
    expect(page.get_by_role("button", name="Overlay: shown")).to_be_visible()
    page.get_by_label("Age at biopsy").fill("40")
    page.keyboard.press("Enter")
    wait_until_idle(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Provisional report (PDF)").click()
    (measured,) = measure_files(tmp_path / "a.tif")
    text = PdfReader(download.value.path()).pages[0].extract_text()
    assert int(re.search(r"(\d+) nm ·", text)[1]) == pytest.approx(measured.direct_nm, rel=0.02)
    assert fetch_rows(study, "FROM patients") == []

    page.get_by_role("button", name="Add to the study").click()
    page.get_by_label("Patient's study id").fill("P-1")
    page.get_by_role("button", name="Start the case").click()
    expect(page.get_by_text("Image 1").first).to_be_visible()
    rows = fetch_rows(study, "SELECT patient_id, age_years, nm_per_px FROM study_images")
    assert rows == [("P-1", 40, pytest.approx(15))]
