"""A study from its first patient to a thickness, through the pages alone."""

import re

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.support.browser import click_menu_page, wait_until_idle
from benchmarks.support.users import create_user_study
from benchmarks.support.viewer import (
    drag_mouse,
    map_to_canvas,
    press_keys,
    wait_until_ready,
    wait_until_saved,
)
from gbmcore.imaging import PixelSize
from gbmcore.morphometry import thickness_profile
from gbmcore.simulation import simulate_micrograph
from gbmcore.study.backup import check
from gbmcore.study.handle import create_study
from gbmcore.study.review.rounds import list_rounds
from gbmcore.study.roles import Role
from tests.browser.helpers import click_text

pytestmark = pytest.mark.slow

SCALE = PixelSize(12)
TRAINING_TIMEOUT_MS = 300_000


def enrol_with_micrograph(page, patient_id, file, nm_per_px):
    click_menu_page(page, "patients")
    click_text(page, "Patients")
    if not page.get_by_label("Patient id").is_visible():
        click_text(page, "Add a patient")
    page.get_by_label("Patient id").fill(patient_id)
    click_text(page, "Add patient")
    click_text(page, "Add their micrographs")
    page.get_by_role("textbox", name="Scale (nm per pixel)").fill(str(nm_per_px))
    page.keyboard.press("Enter")
    wait_until_idle(page)
    page.locator("input[type=file]").set_input_files(file)
    click_text(page, "Add 1 of 1 to the study")
    expect(page.get_by_text("1 added.")).to_be_visible()


def choose_core_set(page):
    click_text(page, "Core and held-out sets")
    click_text(page, "Pick images at random")


def trace_first_image(page, mask, pixel_size):
    """Draw the queue's first image, with one stroke along the middle of each of its longest loops."""
    click_menu_page(page, "queue")
    page.get_by_role("link", name="to draw").click()
    page.locator("canvas.upper-canvas").wait_for()
    wait_until_idle(page)
    axis = thickness_profile(mask, pixel_size)
    for loop in np.argsort(-np.bincount(axis.loop))[:2]:
        drag_mouse(page, map_to_canvas(page, mask.shape, *axis.points[axis.loop == loop][::8].tolist()))
        wait_until_idle(page)
    click_text(page, "Save as a version")
    expect(page.get_by_text("no second reader has checked it")).to_be_visible()


def run_training(page, minutes, *, next_round):
    click_menu_page(page, "train")
    page.get_by_label("Time limit").fill(str(minutes))
    page.keyboard.press("Enter")
    wait_until_idle(page)
    click_text(page, "Start training")
    expect(page.get_by_text("Training goes on if you close this tab")).to_be_visible()
    page.reload()
    expect(page.get_by_text("The last training finished")).to_be_visible(timeout=TRAINING_TIMEOUT_MS)
    click_menu_page(page, "overview")
    expect(page.get_by_role("button", name=f"Close round {next_round}")).to_be_visible()


def accept_first_image(page):
    click_menu_page(page, "queue")
    page.get_by_role("link", name=re.compile(r"\d patch")).first.click()
    press_keys(wait_until_ready(page), "Shift+A")
    wait_until_saved(page)


def close_round(page, number):
    click_menu_page(page, "overview")
    popover_button = page.get_by_role("button", name=f"Close round {number}")
    popover_button.click()
    page.get_by_role("button", name="Close the round").click()
    expect(popover_button).to_have_count(0)


def read_displayed_median_nm(page, patient_id):
    click_menu_page(page, "thickness")
    page.get_by_role("combobox", name="Patient").fill(patient_id)
    page.keyboard.press("Enter")
    wait_until_idle(page)
    expect(page).to_have_url(re.compile(f"patient={patient_id}"))
    return float(page.locator(".stMain").get_by_text(re.compile(r"^\d+ ± \d+")).first.inner_text().split()[0])


def test_a_study_goes_from_files_to_a_thickness_in_the_browser(tmp_path, start_server, open_tab):
    study = create_study(tmp_path / "study", simulated=True)
    server = start_server(study)
    coordinator = open_tab(server, create_user_study(study, Role.COORDINATOR))
    pathologist = open_tab(server, create_user_study(study, Role.PATHOLOGIST))
    fields = {}
    for seed, (patient_id, thickness_nm) in enumerate({"007": 260, "008": 480}.items(), start=1):
        field = simulate_micrograph(seed, thickness_nm=thickness_nm, pixel_size=SCALE, shape=(512, 768))
        fields[patient_id], file = field, tmp_path / f"{seed}.png"
        cv2.imwrite(file, field.pixels)
        enrol_with_micrograph(coordinator, patient_id, file, SCALE.nm_per_px)
        if seed == 1:
            choose_core_set(coordinator)

    trace_first_image(pathologist, fields["007"].mask, SCALE)
    accept_first_image(pathologist)
    close_round(coordinator, 0)
    run_training(coordinator, 0.05, next_round=1)

    reviewed, newest = list_rounds(study)
    assert reviewed.closed and reviewed.progress.accepted > 0
    assert newest.training.train_image_count + newest.training.test_image_count == 2
    for patient_id, field in fields.items():
        # 007 was traced and 008 accepted. A pixel at each edge is 9% of the thinner membrane.
        expected_nm = thickness_profile(field.mask, SCALE).median_nm
        assert read_displayed_median_nm(coordinator, patient_id) == pytest.approx(expected_nm, rel=0.12)
    assert check(study) == []
