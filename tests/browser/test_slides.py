"""A slide from its upload to a signed report, through the pages alone."""

import pytest
import shapely
from playwright.sync_api import expect

from benchmarks.support import slides as phantom
from benchmarks.support.browser import click_menu_page, wait_until_idle
from benchmarks.support.users import create_user_study
from benchmarks.support.viewer import (
    draw_stroke,
    map_to_screen,
    press_keys,
    wait_until_ready,
    wait_until_saved,
)
from gbmcore.simulation.slides import write_pyramid
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import create_study
from gbmcore.study.roles import Role
from tests.browser.helpers import click_text

pytestmark = pytest.mark.slow

TRAINING_TIMEOUT_MS = 300_000
MISSED_POINT = (170, 1150)  # (row, col)


def encircle(page, key, polygon):
    press_keys(page, key)
    draw_stroke(page, *shapely.get_coordinates(polygon.simplify(3))[:, ::-1].tolist())


def test_slide_is_added_labelled_trained_on_reviewed_and_signed(tmp_path, start_server, open_tab):
    study = create_study(tmp_path / "study", simulated=True)
    enrol_patients(study, Enrolment("A"))
    write_pyramid(path := tmp_path / "slide.tif", phantom.create_phantom(), phantom.NM_PER_PX)
    user = create_user_study(study, Role.COORDINATOR, Role.PATHOLOGIST, name="ann")
    server = start_server(study)
    page = open_tab(server, user, "case?biopsy=1&view=slides")
    page.on("dialog", lambda dialog: dialog.accept())
    page.locator("input[type=file]").set_input_files(path)
    expect(page.get_by_text("slide.tif")).to_be_visible()
    wait_until_idle(page)
    page.get_by_role("button", name="Add the slides").dblclick()
    page.get_by_role("link", name="Outline").click()

    wait_until_ready(page, "outline")
    page.locator(".tiles[data-loaded]").wait_for()
    encircle(page, "5", phantom.TISSUE)
    encircle(page, "1", phantom.create_disc(phantom.OPEN_CENTERS[0]))
    encircle(page, "2", phantom.create_disc(phantom.OPEN_CENTERS[1]))
    press_keys(page, "z")
    encircle(page, "6", shapely.box(380, 110, 620, 480))
    wait_until_saved(page)
    page.reload()
    expect(page.get_by_text("Open: 1. Sclerotic: 0.")).to_be_visible()

    click_menu_page(page, "slide_models")
    page.get_by_label("Time limit (minutes)").fill("0.05")
    page.get_by_label("Time limit (minutes)").press("Tab")
    wait_until_idle(page)
    click_text(page, "Start training")
    expect(page.get_by_text("Taught glomeruli. Slides trained on: 1.")).to_be_visible(
        timeout=TRAINING_TIMEOUT_MS
    )
    # So short a training finds nothing definite, so the review is of a model that reads the phantom's colors.
    click_text(page, "Adopt a model")
    page.locator("input[type=file]").set_input_files(phantom.write_color_model(tmp_path / "Colors.onnx"))
    expect(page.get_by_label("Name")).to_have_value("Colors")
    click_text(page, "Adopt the model")
    click_text(page, "Open a round with it")

    page.goto(f"{server.url}/slide_reading?slide=1&view=glomeruli")
    wait_until_ready(page, "glomeruli")
    expect(page.get_by_text("To judge: 3.")).to_be_visible()
    press_keys(page, "o x s s")
    page.mouse.dblclick(*map_to_screen(page, MISSED_POINT)[0])
    press_keys(page, "s")
    expect(page.get_by_text("To judge: 0. Open: 2. Sclerotic: 2.")).to_be_visible()
    page.get_by_label("No glomerulus is missed").check()
    wait_until_saved(page)
    click_text(page, "Review IFTA")
    wait_until_ready(page, "ifta")
    press_keys(page, "a a a")
    expect(page.get_by_text("Decided: 3 of 3 patches.")).to_be_visible()
    wait_until_saved(page)

    page.goto(f"{server.url}/case?biopsy=1&view=findings")
    wait_until_idle(page)
    click_text(page, "Sign the report")
    # The exact interval of 2 in 4 is 6.8% to 93.2%, and IFTA is a fifth of the phantom.
    expect(page.locator(".st-key-case_signed_paragraph")).to_contain_text(
        "Light microscopy: 4 glomeruli, 2 globally sclerotic (50%; 95% interval 7–93%); IFTA in 20% of the "
        "cortex. Signed by ann"
    )
