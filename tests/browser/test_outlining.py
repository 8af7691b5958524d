"""The Outline canvas, on a server under a base URL path."""

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.support.band_study import BAND_PX, SHAPE, create_band_mask
from benchmarks.support.browser import wait_until_idle
from benchmarks.support.users import create_user_study
from benchmarks.support.viewer import (
    drag_mouse,
    map_to_canvas,
)
from gbmcore.study.annotation.masks import (
    check_mask,
    list_versions,
    load_mask,
    open_drawing,
    save_draft,
    save_mask,
)
from gbmcore.study.roles import Role
from tests.browser.helpers import click_text

pytestmark = pytest.mark.slow


def has_unload_prompt(page):
    return page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")


def click_corners(page, left, *, top=299.5):
    """Place the four vertices of a 200 × 100 px rectangle, without closing it."""
    corners = [(top, left), (top, left + 200), (top + 100, left + 200), (top + 100, left)]
    for position in map_to_canvas(page, SHAPE, *corners):
        page.mouse.click(*position)


def count_rectangles(reader, image_id):
    return pytest.approx(open_drawing(reader, image_id).mask.sum() / (200 * 100), abs=0.05)


def test_canvas_strokes_are_kept_as_they_are_drawn(server, ann, open_tab, image_id, add_image):
    other_id = add_image()
    page = open_tab(server, ann, f"draw?image={image_id}")
    box = page.locator("canvas.upper-canvas").bounding_box()
    assert box["y"] + box["height"] <= 768
    drag_mouse(page, map_to_canvas(page, SHAPE, *[(115 + 3 * (-1) ** i, 100 + 20 * i) for i in range(21)]))
    expect(page.get_by_text("is kept as you draw")).to_be_visible()
    page.reload()
    wait_until_idle(page)
    traced = open_drawing(ann, image_id).mask
    assert np.mean(traced[80:150, 130:470] == create_band_mask()[80:150, 130:470]) > 0.97

    click_text(page, "Add a polygon")
    corners = [(299.5, 99.5), (299.5, 299.5), (399.5, 299.5), (399.5, 99.5)]
    for position in map_to_canvas(page, SHAPE, *corners, corners[0]):
        page.mouse.click(*position)
    wait_until_idle(page)
    click_text(page, "Subtract a stroke")
    drag_mouse(page, map_to_canvas(page, SHAPE, (280, 200), (350, 200), (420, 200)))
    wait_until_idle(page)
    assert open_drawing(ann, image_id).mask[260:].sum() == pytest.approx((200 - 20) * 100, rel=0.02)
    page.locator("canvas.upper-canvas").hover()
    page.get_by_role("button", name="Undo").click()
    wait_until_idle(page)
    assert open_drawing(ann, image_id).mask[260:].sum() == pytest.approx(200 * 100, rel=0.02)

    drag_mouse(page, map_to_canvas(page, SHAPE, (350, 80), (350, 200), (350, 320)))
    page.get_by_role("combobox", name="Image").click()
    page.keyboard.type(f"Image {other_id}")
    page.get_by_role("option", name=f"Image {other_id}", exact=True).click()
    wait_until_idle(page)
    mask = open_drawing(ann, image_id).mask
    assert not mask[350].any()
    assert mask[320, 200]
    assert np.array_equal(mask[:260], traced[:260])
    assert not open_drawing(ann, other_id).is_draft


def test_a_canvas_stroke_made_while_the_server_is_down_is_saved_when_it_is_back(
    server, bob, open_tab, image_id
):
    page = open_tab(server, bob, f"draw?image={image_id}&step=Outline")
    server.stop()
    expect(page.locator(".stApp")).not_to_have_attribute("data-test-connection-state", "CONNECTED")
    notice = page.locator(".st-key-draw_board").evaluate(
        "board => getComputedStyle(board, '::after').content"
    )
    had_prompt_before = has_unload_prompt(page)
    drag_mouse(page, map_to_canvas(page, SHAPE, (115, 100), (115, 200), (115, 300)))
    had_prompt_after = has_unload_prompt(page)
    server.start()
    assert "kept in this browser" in notice
    assert (had_prompt_before, had_prompt_after) == (False, True)
    expect(page.get_by_text("is kept as you draw")).to_be_visible()
    assert open_drawing(bob, image_id).mask[115, 120:280].all()
    wait_until_idle(page)
    assert not has_unload_prompt(page)


def test_open_polygon_survives_a_canvas_reset_and_a_change_of_tool_or_page(server, study, open_tab, image_id):
    reader = create_user_study(study, Role.PATHOLOGIST, name="gil")  # the queue shows only the first drafts
    page = open_tab(server, reader, f"draw?image={image_id}")
    click_text(page, "Add a polygon")
    click_corners(page, 49.5)
    page.get_by_role("button", name="Reset canvas").click()
    wait_until_idle(page)
    assert count_rectangles(reader, image_id) == 1
    click_corners(page, 279.5)
    click_text(page, "Subtract a polygon")
    click_text(page, "Add a polygon")
    click_corners(page, 509.5)
    page.get_by_role("link", name="My queue").click()
    expect(page.get_by_text(f"Image {image_id} · draft")).to_be_visible()
    page.wait_for_function("!Object.keys(localStorage).some((key) => key.startsWith('gbm-outbox'))")
    assert count_rectangles(reader, image_id) == 3


def test_shapes_drawn_offline_survive_a_reload(server, ann, open_tab, image_id):
    page = open_tab(server, ann, "queue", is_reusable=False)
    is_delivering = True

    def connect_socket(socket):
        upstream = socket.connect_to_server()
        socket.on_message(lambda message: is_delivering and upstream.send(message))

    page.route_web_socket("**/_stcore/stream", connect_socket)
    page.goto(f"{server.url}/draw?image={image_id}")
    wait_until_idle(page)
    for tool, draw_shapes in [
        (
            "Trace and snap",
            lambda: drag_mouse(page, map_to_canvas(page, SHAPE, (115, 100), (115, 200), (115, 300))),
        ),
        ("Add a polygon", lambda: click_corners(page, 49.5)),
    ]:
        click_text(page, tool)
        is_delivering = False
        draw_shapes()
        if tool == "Trace and snap":
            drag_mouse(page, map_to_canvas(page, SHAPE, (115, 450), (115, 550), (115, 650)))
            page.get_by_role("button", name="Undo").click()
        page.goto("about:blank")
        is_delivering = True
        with page.expect_response(f"**/outlines/{image_id}/edits"):
            page.goto(f"{server.url}/draw?image={image_id}")
        expect(page.get_by_text("is kept as you draw")).to_be_visible()
        wait_until_idle(page)
    mask = open_drawing(ann, image_id).mask
    assert mask[:200, 200].sum() == pytest.approx(BAND_PX, abs=1)
    assert not mask[:, 400:].any()
    assert mask[200:].sum() == pytest.approx(200 * 100, rel=0.02)


def test_a_double_click_acts_once_and_an_undone_polygon_is_not_saved(server, ann, open_tab, image_id):
    page = open_tab(server, ann, f"draw?image={image_id}")
    click_text(page, "Add a polygon")
    corners = [(299.5, 99.5), (299.5, 299.5), (399.5, 299.5), (399.5, 99.5)]
    for position in map_to_canvas(page, SHAPE, *corners, corners[0]):
        page.mouse.dblclick(*position)
    wait_until_idle(page)
    assert count_rectangles(ann, image_id) == 1
    click_corners(page, 349.5)
    page.mouse.click(*map_to_canvas(page, SHAPE, (299.5, 349.5))[0])
    wait_until_idle(page)
    assert count_rectangles(ann, image_id) == 2
    page.get_by_role("button", name="Undo").click()
    wait_until_idle(page)
    page.get_by_role("button", name="Save as a version").hover()
    for click_count in (1, 2):
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        wait_until_idle(page)
    [version] = list_versions(ann, image_id)
    assert load_mask(ann, version.mask_id).mask.sum() == pytest.approx(200 * 100, rel=0.02)
    expect(page.get_by_text("nothing new to save")).to_have_count(0)


def test_notices_about_other_readers_do_not_shift_the_canvas(server, study, ann, bob, open_tab, image_id):
    first = save_mask(ann, image_id, create_band_mask(), base_id=None)
    check_mask(
        bob, first, approved=False, note="Too wide at the left, where it takes in a foot process. " * 3
    )
    page = open_tab(server, ann, f"draw?image={image_id}&step=Outline")
    canvas = page.locator("canvas.upper-canvas")
    before = canvas.bounding_box()
    save_draft(
        create_user_study(study, Role.PATHOLOGIST, name="ed"), image_id, create_band_mask(), base_id=first
    )
    drag_mouse(page, map_to_canvas(page, SHAPE, (115, 100), (115, 200), (115, 300)))
    expect(page.get_by_text("Also being drawn by ed")).to_be_visible()
    click_text(page, "Add a stroke")
    drag_mouse(page, map_to_canvas(page, SHAPE, (300, 100), (300, 200), (300, 300)))
    expect(page.get_by_text("is kept as you draw")).to_be_visible()
    assert canvas.bounding_box() == before
    save_mask(bob, image_id, create_band_mask(top=200), base_id=first)
    drag_mouse(page, map_to_canvas(page, SHAPE, (350, 100), (350, 200), (350, 300)))
    expect(page.get_by_role("button", name="Keep only mine")).to_be_in_viewport()
    assert canvas.bounding_box() == before
