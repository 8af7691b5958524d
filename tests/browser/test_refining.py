"""The Refine viewer, on a server under a base URL path."""

import json
import re
from bisect import bisect_left

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.support.band_study import BAND_PX, NM_PER_PX, SHAPE, create_band_mask
from benchmarks.support.browser import DelayingProxy, wait_until_idle
from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.users import create_user_study
from benchmarks.support.viewer import (
    draw_stroke,
    map_to_screen,
    press_keys,
    wait_until_ready,
    wait_until_saved,
    zoom_at,
)
from gbmcore.limits import MAX_MASK_PAYLOAD_MB
from gbmcore.study.annotation.masks import (
    list_versions,
    load_mask,
    open_drawing,
    save_draft,
    save_mask,
)
from gbmcore.study.roles import Role
from gbmcore.web.viewer.tasks import get_owner_key
from tests.browser.helpers import click_text

pytestmark = pytest.mark.slow

# Returns whether the mask canvas is tinted at each viewport position.
IS_TINTED_JS = """(canvas, positions) => {
    const box = canvas.getBoundingClientRect(), scale = canvas.width / box.width;
    const context = canvas.getContext("2d");
    const pixel = ([x, y]) => context.getImageData((x - box.x) * scale, (y - box.y) * scale, 1, 1);
    return positions.map((position) => pixel(position).data[3] > 0);
}"""


@pytest.mark.parametrize(("width", "ratio", "wheel"), [(1366, 1, 600), (1100, 1.25, -200), (1700, 2, 2400)])
def test_masks_and_calipers_do_not_depend_on_zoom_width_or_pixel_ratio(
    server, ann, open_tab, image_id, width, ratio, wheel
):
    screen = {"viewport": {"width": width, "height": 768}, "device_scale_factor": ratio} if ratio > 1 else {}
    page = wait_until_ready(open_tab(server, ann, f"draw?image={image_id}&step=Refine", **screen))
    zoom_at(page, (115, 300), wheel)
    press_keys(page, "b [ [ [ [")
    draw_stroke(page, (110, 290), (110, 310))
    press_keys(page, "e [ [")
    draw_stroke(page, (110, 300))
    wait_until_saved(page)
    expected = np.zeros(SHAPE, bool)
    expected[109:112, 289:312] = True  # a 3 px brush is a 3 × 3 square
    expected[110, 300] = False
    assert np.array_equal(open_drawing(ann, image_id).mask, expected)

    page.reload()
    zoom_at(wait_until_ready(page), (110, 300), 1500)
    wait_until_idle(page)
    neighbourhood = [(row, col) for row in range(106, 115) for col in range(286, 315)]
    assert page.locator("canvas.mask").evaluate(IS_TINTED_JS, map_to_screen(page, *neighbourhood)) == [
        expected[point] for point in neighbourhood
    ]

    page.goto(f"{server.url}/calipers?image={image_id}")
    zoom_at(wait_until_ready(page), (115, 300), wheel / 2)
    for col in (270, 300, 330):
        draw_stroke(page, (99.5, col), (129.5, col))
    page.get_by_role("button", name="Finish with 3 lines").click()
    wait_until_saved(page)
    thicknesses_nm = [
        nm
        for (nm,) in fetch_rows(ann, "SELECT thickness_nm FROM caliper_values WHERE image_id = ?", image_id)
    ]
    assert thicknesses_nm == pytest.approx([BAND_PX * NM_PER_PX] * 3, abs=0.01)


def test_first_stroke_does_not_shift_the_image_at_any_width(server, study, open_tab, image_id, add_image):
    cy = create_user_study(study, Role.PATHOLOGIST, name="cy")
    save_draft(cy, add_image(), create_band_mask(), base_id=None)  # so that there is a next image to offer
    page = wait_until_ready(open_tab(server, cy, f"draw?image={image_id}&step=Refine"))

    def measure_stage_offset(width):
        page.set_viewport_size({"width": width, "height": 768})
        wait_until_idle(page)
        return page.locator(".stage").bounding_box()["y"]

    # If the toolbar's width changed, it would wrap at another window width.
    widths, unwrapped_offset = range(900, 1400, 8), measure_stage_offset(1400)
    index = bisect_left(widths, True, key=lambda width: measure_stage_offset(width) == unwrapped_offset)
    assert index > 0
    wrapped_offset = measure_stage_offset(widths[index - 1])
    press_keys(page, "b")
    draw_stroke(page, (110, 290), (110, 310))
    expect(page.get_by_text("is kept as you draw")).to_be_visible()
    assert measure_stage_offset(widths[index - 1]) == wrapped_offset
    assert measure_stage_offset(widths[index]) == unwrapped_offset


def test_delayed_response_to_the_first_stroke_keeps_the_image_selected(
    server, study, open_tab, image_id, add_image
):
    """The first stroke renames the image in the picker, while the browser still sends the old name."""
    other_id = add_image()
    page = open_tab(server, create_user_study(study, Role.PATHOLOGIST, name="di"), "queue", is_reusable=False)
    proxy = DelayingProxy(page)
    page.goto(url := f"{server.url}/draw?image={image_id}&step=Refine")
    press_keys(wait_until_ready(page), "b")
    with proxy.delay_messages():
        for row in (110, 120):
            draw_stroke(page, (row, 290), (row, 310))
            proxy.wait_for_script_run()
    expect(page.get_by_text("is kept as you draw")).to_be_visible()
    wait_until_idle(page)
    assert page.url == url
    expect(page.locator(f'.viewer[data-task="drawings/{image_id}"]')).to_be_visible()

    page.get_by_role("combobox", name="Image").click()
    page.keyboard.type(f"Image {other_id}")
    page.get_by_role("option", name=f"Image {other_id}", exact=True).click()
    expect(page).to_have_url(f"{server.url}/draw?image={other_id}")


def test_pieces_regions_undo_and_touch(server, ann, open_tab, image_id):
    save_mask(ann, image_id, create_band_mask() | create_band_mask(top=300), base_id=None)
    page = wait_until_ready(open_tab(server, ann, f"draw?image={image_id}&step=Refine", has_touch=True))
    press_keys(page, "d")
    for row in (310, 110):
        page.touchscreen.tap(*map_to_screen(page, (row, 400))[0])
    press_keys(page, "z z y")
    page.get_by_label("Reason to leave out").select_option("fold")
    draw_stroke(page, (80, 100), (80, 200), (150, 200), (150, 100))
    wait_until_saved(page)
    drawing = open_drawing(ann, image_id)
    assert np.array_equal(drawing.mask, create_band_mask())
    assert [(region.reason, region.points) for region in drawing.regions] == [
        ("fold", ((80, 100), (80, 200), (150, 200), (150, 100)))
    ]
    press_keys(page, "k")
    page.touchscreen.tap(*map_to_screen(page, (110, 150))[0])
    wait_until_saved(page)
    assert open_drawing(ann, image_id).regions == ()

    press_keys(page, "e")
    [(x, y)] = map_to_screen(page, (110, 400))
    before, cdp_session = (
        float(page.locator(".stage").get_attribute("data-zoom")),
        page.context.new_cdp_session(page),
    )
    for kind, gaps in [
        ("touchStart", [0]),
        ("touchStart", [0, 50]),
        ("touchMove", [0, 100]),
        ("touchEnd", []),
    ]:
        points = [{"id": i, "x": x + gap, "y": y} for i, gap in enumerate(gaps)]
        cdp_session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    wait_until_saved(page)
    assert float(page.locator(".stage").get_attribute("data-zoom")) == pytest.approx(2 * before)
    assert np.array_equal(open_drawing(ann, image_id).mask, create_band_mask())  # a pinch erases nothing

    press_keys(page, "d")
    page.touchscreen.tap(x, y)
    wait_until_saved(page)
    press_keys(page, "f t")
    page.route("**/snap", lambda route: route.abort(), times=1)  # the network drops just then
    with page.expect_response("**/edits"):
        draw_stroke(page, (118, 100), (112, 200), (118, 300))
    traced = open_drawing(ann, image_id).mask
    assert traced[:, 200].sum() == pytest.approx(BAND_PX, abs=1)
    assert not traced[:, 400].any()


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        ({"present": True, "runs": [0, 10**6]}, "rle_out_of_bounds"),
        ({"present": True, "runs": [-1, 4]}, "invalid_request"),
        (
            {"present": True, "region": {"reason": "dull", "points": [[0, 0], [0, 5], [5, 5]]}},
            "unknown_region_reason",
        ),
        ({"present": True, "padding": "x" * MAX_MASK_PAYLOAD_MB * 2**20}, "payload_too_large"),
    ],
    ids=["too long", "negative", "reason", "size"],
)
def test_invalid_edit_is_rejected_with_its_code_and_changes_nothing(server, ann, edit, code, image_id):
    batch = {"owner": get_owner_key(ann), "stream": "1", "base": None, "edits": [{"number": 1, **edit}]}
    response = server.request("POST", f"/viewer/drawings/{image_id}/edits", json.dumps(batch), user_study=ann)
    assert (response.status, json.loads(response.body)["code"]) == (400, code)
    assert not open_drawing(ann, image_id).is_draft


def test_saving_waits_for_a_stroke_that_is_still_being_snapped(server, ann, open_tab, image_id):
    page, delayed_routes = wait_until_ready(open_tab(server, ann, f"draw?image={image_id}&step=Refine")), []
    page.route("**/snap", lambda route: delayed_routes.append(route))
    press_keys(page, "t")
    draw_stroke(page, (115, 100), (115, 300), (115, 500))
    page.get_by_role("button", name="Save as a version").click()
    wait_until_idle(page)
    delayed_routes[0].continue_()
    expect(page.get_by_text("It counts now")).to_be_visible()
    (version,) = list_versions(ann, image_id)
    assert load_mask(ann, version.mask_id).mask[115, 150:450].all()


@pytest.mark.parametrize("next_step", ["Refine", "Versions"])
def test_stroke_that_is_waiting_to_be_snapped_survives_a_page_load(
    server, ann, open_tab, image_id, next_step
):
    page = wait_until_ready(open_tab(server, ann, f"draw?image={image_id}&step=Refine"))
    press_keys(page, "t")
    with page.expect_response("**/edits"):
        draw_stroke(page, (115, 450), (115, 550), (115, 650))
    press_keys(page, "z")  # a stroke that was snapped and undone must not be replayed
    wait_until_saved(page)
    page.route("**/snap", lambda route: route.abort())
    draw_stroke(page, (115, 100), (115, 200), (115, 300))
    expect(page.locator(".message")).to_contain_text("cannot be reached")
    with page.expect_response("**/edits"):
        page.goto(f"{server.url}/draw?image={image_id}&step={next_step}")
    mask = open_drawing(ann, image_id).mask
    assert mask[:, 200].sum() == pytest.approx(BAND_PX, abs=1)
    assert not mask[:, 400:].any()
    if next_step == "Refine":
        positions = map_to_screen(wait_until_ready(page), (115, 200), (115, 550))
        assert page.locator("canvas.mask").evaluate(IS_TINTED_JS, positions) == [True, False]


def test_the_viewer_opens_though_the_page_reruns_while_it_is_loading(server, ann, open_tab, image_id):
    save_draft(ann, image_id, create_band_mask(), base_id=None)
    page, delayed_routes = open_tab(server, ann, f"draw?image={image_id}&step=Versions"), []
    page.route("**/mask.js", lambda route: delayed_routes.append(route))
    click_text(page, "Refine")
    click_text(page, "Save as a version")
    expect(page).to_have_url(re.compile("edition="))
    page.evaluate("window.gone = []; Element.prototype.remove = function () { gone.push(this.className) }; 0")
    delayed_routes.pop().continue_()
    wait_until_ready(page, f"drawings/{image_id}")
    assert "viewer" not in " ".join(page.evaluate("gone"))
