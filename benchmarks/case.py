"""From six real micrographs to a signed PDF in Chromium: the action count, and the first overlay's delay.

Run `python -m benchmarks.case [SCREENSHOT_DIRECTORY]`. It starts from a new study with no round or model.
It then signs a case of hand measurements alone, and checks that the first PDF outlasts changes to the study.
"""

import io
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import tifffile
from playwright.sync_api import expect
from pypdf import PdfReader

from benchmarks.support.browser import TIMEOUT_S, Server, launch_chromium, open_page, wait_until_idle
from benchmarks.support.shared import SHARED
from benchmarks.support.users import create_user_study
from gbmcore.imaging import PixelSize, read_micrograph
from gbmcore.statistics.ranges import PUBLISHED
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.handle import create_study
from gbmcore.study.results.ranges import change_range
from gbmcore.study.review.rounds import close_round, list_rounds, open_round
from gbmcore.study.roles import Role

# These files state no scale, so each is copied to a TIFF that does.
NM_PER_PX = {"micrographs/seattle_good.png": 10, "tem/teamkidney_1.jpg": 6.7, "tem/affmae_1.jpg": 6.7}
UNCHANGED_FILES = ("micrographs/bologna.tif", "micrographs/glommf_deposits.jpg", "tem/snider.jpg")
SCREENSHOT_STEPS = ("Measured", "Mark all as checked", "Findings and signature", "Hand measurements")


def write_biopsy(directory):
    """Write six micrographs, of which the two JPEG files have only a scale bar, and return their paths."""
    directory.mkdir()
    for name in UNCHANGED_FILES:
        (SHARED / name).copy_into(directory)
    for name, nm_per_px in NM_PER_PX.items():
        tifffile.imwrite(
            directory / f"{Path(name).stem}.tif",
            read_micrograph(SHARED / name).pixels,
            imagej=True,
            resolution=(1 / nm_per_px,) * 2,
            metadata={"unit": "nm"},
        )
    return sorted(directory.iterdir())


def sign_biopsy(page, paths, pdf_path, on_step=lambda name: None):
    """Go from any page to the downloaded PDF. Return the actions, and the seconds to the first overlay."""
    actions = []

    def perform(name, action, *arguments):
        actions.append(name)
        action(*arguments)
        wait_until_idle(page)
        on_step(name)

    def click(name, role="button", scope=page):
        perform(name, scope.get_by_role(role, name=name).click)

    def type_text(label, text):
        field = page.get_by_role("textbox", name=label)
        perform(label, lambda: [field.fill(text), field.blur()])

    click("Cases", "link", page.get_by_test_id("stSidebarNav"))
    type_text("Patient's study id", "P-017")
    actions.append("Drop the files")
    page.locator("input[type=file]").set_input_files(paths)
    started = time.perf_counter()
    page.wait_for_function(
        """() => [...document.querySelectorAll('[class*="st-key-case_thumbnail_"]')].some((thumbnail) =>
            thumbnail.querySelector("img")?.complete && /Reading the|nm/.test(thumbnail.innerText))""",
        polling=50,
    )
    first_overlay_s = time.perf_counter() - started
    on_step("First overlay")
    expect(page.locator(".headline")).to_be_visible(timeout=TIMEOUT_S * 1000)
    on_step("Measured")
    click("Confirm these 2 scale bars")
    expect(page.locator(".headline")).not_to_contain_text("not confirmed", timeout=TIMEOUT_S * 1000)
    click("Female", "radio")
    type_text("Age (years)", "46")
    click("Resin", "radio")
    type_text("Accession number", "S27-00142")
    type_text("Biopsy date", "2026-01-05")
    click("New", "radio", page.locator(".st-key-case_card_4"))
    click("Mark all as checked")
    click("Findings and signature", "radio")
    click("Sign the report")
    with page.expect_download() as download:
        click("Download the PDF")
    download.value.save_as(pdf_path)
    return actions, first_overlay_s


def download_pdf(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the PDF").click()
    return download.value.path().read_bytes()


def change_study(study):
    """Open a new round, edit a reference range and recalibrate an image."""
    close_round(study)
    open_round(study, list_rounds(study)[-1].model_id)
    change_range(study, old=PUBLISHED[0], new=replace(PUBLISHED[0], high_nm=300))
    set_scale(study, [1], PixelSize(7.5), override=True)


def sign_hand_measurements(page, path):
    """Start a case from the micrograph at `path`, which has no scale, place three calipers, and sign it."""

    def click(name, role="button"):
        page.get_by_role(role, name=name).first.click()

    click("All cases")
    page.get_by_role("textbox", name="Patient's study id").fill("P-018")
    wait_until_idle(page)
    page.locator("input[type=file]").set_input_files(path)
    click("Open Image")
    page.get_by_text("Type nm per pixel").click()
    page.get_by_role("textbox", name="Scale (nm per pixel)").fill("9.2")
    page.keyboard.press("Enter")
    click("Use 9.2 nm/px")
    page.locator(".case-badges", has_text="No thickness").wait_for()
    click("Open Image")
    click("Calipers", "radio")
    page.get_by_text("0 of 15 lines").wait_for()
    for x in (560, 660, 760):
        page.mouse.move(x, 400)
        page.mouse.down()
        page.mouse.move(x, 420, steps=3)
        page.mouse.up()
    click("Checked")
    click("Findings and signature", "radio")
    click("Sign the report")
    return download_pdf(page)


def main(screenshot_directory=None):
    with tempfile.TemporaryDirectory() as name, launch_chromium() as browser:
        directory = Path(name)
        paths, pdf_path = write_biopsy(directory / "biopsy"), directory / "report.pdf"
        study = create_study(directory / "study")
        reader = create_user_study(study, Role.PATHOLOGIST, name="Dr Example")

        def save_screenshot(step):
            if screenshot_directory and step in SCREENSHOT_STEPS:
                page.screenshot(path=Path(screenshot_directory, f"{step}.png"))

        with Server(study.folder) as server:
            page = open_page(browser, server, reader)
            actions, first_overlay_s = sign_biopsy(page, paths, pdf_path, save_screenshot)
            print(f"{len(actions)} actions: {', '.join(actions)}")
            print(f"First overlay {first_overlay_s:.1f} s after the files were dropped")
            hand_pdf = sign_hand_measurements(page, SHARED / "tem/negative_fly_nerve_1.jpg")
            print(PdfReader(io.BytesIO(hand_pdf)).pages[0].extract_text())
            save_screenshot("Hand measurements")
            server.stop()
            change_study(study)
            server.start()
            page.goto(f"{server.url}/case?biopsy=1")
            page.get_by_text("Needs an amendment").wait_for()
            is_identical = download_pdf(page) == pdf_path.read_bytes()
            print(f"Flagged for amendment after the changes and a restart. Same bytes: {is_identical}")
            erase_patient(study, "P-017", "Benchmark")
            page.get_by_text("This case is not in the study").wait_for()
            print(f"PDFs left of 2 after one erasure: {len(list(study.folder.rglob('*.pdf')))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
