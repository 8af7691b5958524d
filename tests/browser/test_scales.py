"""The scales page and Quick measure, from a burned-in bar to nanometres."""

import csv

import cv2
import pytest
from playwright.sync_api import expect

from benchmarks.support.browser import wait_until_idle
from benchmarks.support.image_files import add_caption, create_texture, write_specimen
from benchmarks.support.users import create_user_study
from gbmcore import measure_files
from gbmcore.study.cohort.images import add_micrograph, get_image_record
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import create_study
from gbmcore.study.roles import Role

pytestmark = pytest.mark.slow


def type_bar_label(page, micrometres):
    page.get_by_label("The bar's label").fill(str(micrometres))
    page.keyboard.press("Enter")
    wait_until_idle(page)


def test_a_bar_calibrates_a_batch_and_a_dropped_file(tmp_path, start_server, open_tab):
    study = create_study(tmp_path / "study")
    enrol_patients(study, Enrolment("A"))
    for seed in range(3):
        cv2.imwrite(tmp_path / f"{seed}.png", add_caption(create_texture(seed), bar_px=100))
        add_micrograph(study, tmp_path / f"{seed}.png", "A")
    server, coordinator = start_server(study, has_scheduler=False), create_user_study(study, Role.COORDINATOR)

    page = open_tab(server, coordinator, "scales")
    type_bar_label(page, "2,0")
    page.get_by_label("Also for these").click()
    page.get_by_role("option", name="Image 2").click()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Use 20 nm/px for 2 images").click()
    expect(page.get_by_text("Images: 1")).to_be_visible()
    assert [get_image_record(study, number)["nm_per_px"] for number in (1, 2, 3)] == [20, 20, None]
    page.get_by_text("Caption to confirm").click()
    expect(page.get_by_role("radio", name="Caption to confirm")).to_be_checked()
    wait_until_idle(page)
    page.get_by_text("Also for the 2 others").click()
    wait_until_idle(page)
    page.get_by_role("button", name="Confirm the caption").click()
    expect(page.get_by_text("Every caption is confirmed.")).to_be_visible()
    expect(page.get_by_role("radio", name="Caption to confirm")).to_be_checked()
    assert get_image_record(study, 1)["caption"] == [240, 0, 300, 320]

    scaled, unscaled = write_specimen(tmp_path / "=1+1.tif"), tmp_path / "bar.png"
    cv2.imwrite(unscaled, add_caption(cv2.imread(scaled, 0), bar_px=200))
    page = open_tab(server, coordinator, "quick_measure")
    page.locator("input[type=file]").set_input_files(unscaled)
    type_bar_label(page, 3)
    page.get_by_role("button", name="Measure at 15 nm/px").click()
    expect(page.get_by_text("Median ± MAD")).to_be_visible()
    page.locator("input[type=file]").set_input_files(scaled)
    expect(page.get_by_label("Look at")).to_be_visible()
    wait_until_idle(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Numbers (CSV)").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    (by_command,) = measure_files(scaled)
    assert [row["file"] for row in rows] == ["bar.png", "'=1+1.tif"]
    # The masks are equal, but a profile may end a step sooner at a caption than at the frame.
    assert [float(row["median_nm"]) for row in rows] == pytest.approx([by_command.median_nm] * 2, rel=1e-3)


def test_double_click_confirms_one_caption_and_a_region_is_blacked_out(tmp_path, start_server, open_tab):
    study = create_study(tmp_path / "study")
    enrol_patients(study, Enrolment("A"))
    for seed in range(2):
        cv2.imwrite(tmp_path / f"{seed}.png", add_caption(create_texture(seed), rows=60 + seed))
        add_micrograph(study, tmp_path / f"{seed}.png", "A")
    page = open_tab(
        start_server(study, has_scheduler=False), create_user_study(study, Role.COORDINATOR), "scales"
    )
    page.get_by_text("Caption to confirm").click()
    wait_until_idle(page)
    page.get_by_role("button", name="Confirm the caption").dblclick(delay=120)
    expect(page.get_by_text("Images: 1")).to_be_visible()
    wait_until_idle(page)
    assert [get_image_record(study, number)["caption_confirmed"] for number in (1, 2)] == [True, False]

    page.get_by_role("tab", name="Black out").click()
    expect(page.get_by_role("button", name="Black it out")).to_be_disabled()
    wait_until_idle(page)
    stage = page.locator("[data-zoom]")
    bounds = stage.bounding_box()
    x, y, zoom = (float(stage.get_attribute(f"data-{name}")) for name in ("x", "y", "zoom"))
    for move_button, (row, column) in ((page.mouse.down, (40.5, 30.5)), (page.mouse.up, (59.5, 199.5))):
        page.mouse.move(bounds["x"] + x + column * zoom, bounds["y"] + y + row * zoom, steps=3)
        move_button()
    page.get_by_role("button", name="Black it out").click()
    restore = page.get_by_role("button", name="Restore")
    expect(restore).to_be_visible()
    assert get_image_record(study, 2)["redactions"] == [pytest.approx([40, 30, 60, 200], abs=1)]
    restore.click()
    expect(restore).to_be_hidden()
    assert get_image_record(study, 2)["redactions"] is None
