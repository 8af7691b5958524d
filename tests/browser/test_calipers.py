"""Measuring by hand, on a server under a base URL path."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.viewer import (
    draw_stroke,
    map_to_screen,
    press_keys,
    wait_until_ready,
    wait_until_saved,
)
from gbmcore.study.annotation.calipers import finish_reading, record_lines

pytestmark = pytest.mark.slow


def test_a_caliper_is_moved_or_deleted_and_a_second_reader_confirms(server, ann, bob, open_tab, image_id):
    record_lines(ann, image_id, {str(col): ((100, col), (130, col)) for col in (100, 200, 300, 400)})
    page = wait_until_ready(open_tab(server, ann, f"calipers?image={image_id}"))
    expect(page.locator("canvas.mask")).to_be_hidden()
    start, end = map_to_screen(page, (130, 100), (140, 100))
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    press_keys(page, "Enter")  # too early: the line still belongs to this image
    page.mouse.up()
    expect(page).to_have_url(re.compile(f"image={image_id}"))
    draw_stroke(page, (115, 200), (5, 200))  # against the image's edge, where it must keep its length
    draw_stroke(page, (115, 400))
    press_keys(page, "Delete")
    expect(page.locator(".panel")).to_contain_text("3 of 15 lines")
    wait_until_saved(page)
    finish_reading(ann, image_id)

    page = wait_until_ready(open_tab(server, bob, f"calipers?image={image_id}"))
    expect(page.locator(".panel")).to_contain_text("0 of 15 lines")
    page.get_by_role("button", name="Check the first reading").click()
    page.get_by_role("button", name="Confirm it").click()
    expect(page.locator(".message")).to_contain_text("Confirmed")
    query = "SELECT round(thickness_nm, 2), confirmed_by FROM caliper_values WHERE image_id = ? ORDER BY ALL"
    assert fetch_rows(ann, query, image_id) == [(300, "bob"), (300, "bob"), (400, "bob")]


def test_an_outlier_requires_confirmation_and_a_double_click_finishes_the_reading(
    server, ann, open_tab, image_id
):
    lines = {str(col): ((100, col), (130, col)) for col in (100, 200, 300)} | {
        "slip": ((300, 50), (300, 260))
    }
    record_lines(ann, image_id, lines)
    page = wait_until_ready(open_tab(server, ann, f"calipers?image={image_id}"))
    expect(page.locator(".panel")).to_contain_text("Mean 750 nm")
    expect(page.locator(".panel")).to_contain_text("Far from the others: 2100 nm")
    dialog_messages = []
    page.once("dialog", lambda dialog: (dialog_messages.append(dialog.message), dialog.dismiss()))
    page.get_by_role("button", name="Finish with 4 lines").click()
    wait_until_saved(page)
    assert "2100 nm" in dialog_messages[0]
    assert fetch_rows(ann, "FROM caliper_values WHERE image_id = ?", image_id) == []

    draw_stroke(page, (300, 155))
    press_keys(page, "Delete")
    page.get_by_role("button", name="Finish with 3 lines").dblclick()
    wait_until_saved(page)
    assert len(fetch_rows(ann, "FROM caliper_values WHERE image_id = ?", image_id)) == 3
