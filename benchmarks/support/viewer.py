"""Mouse and keyboard input for the viewer and the drawing canvas, in image coordinates."""

from playwright.sync_api import expect

from benchmarks.support.browser import wait_until_idle


def wait_until_ready(page, task=""):
    page.locator(
        f'.viewer:not(.busy)[data-task$="{task}"]' if task else ".viewer[data-task]:not(.busy)"
    ).wait_for()
    wait_until_idle(page)
    return page


def wait_until_saved(page):
    expect(page.locator(".save-state")).to_have_text("✓ Saved")


def map_to_screen(page, *points):
    """Return the viewport (x, y) of each (row, col) in `points`."""
    left, top, zoom = page.locator(".stage").evaluate(
        """stage => {
            const box = stage.getBoundingClientRect(), {x, y, zoom} = stage.dataset;
            return [box.left + Number(x), box.top + Number(y), Number(zoom)];
        }"""
    )
    return [(left + (col + 0.5) * zoom, top + (row + 0.5) * zoom) for row, col in points]


def map_to_canvas(page, shape, *points):
    box = page.locator("canvas.upper-canvas").bounding_box()
    x_scale, y_scale = box["width"] / shape[1], box["height"] / shape[0]
    return [(box["x"] + (col + 0.5) * x_scale, box["y"] + (row + 0.5) * y_scale) for row, col in points]


def drag_mouse(page, positions):
    page.mouse.move(*positions[0])
    page.mouse.down()
    for position in positions[1:]:
        page.mouse.move(*position)
    page.mouse.up()


def draw_stroke(page, *points):
    drag_mouse(page, map_to_screen(page, *points))


def zoom_at(page, point, wheel_delta):
    stage = page.locator(".stage")
    before = stage.get_attribute("data-zoom")
    page.mouse.move(*map_to_screen(page, point)[0])
    page.mouse.wheel(0, -wheel_delta)
    expect(stage).not_to_have_attribute("data-zoom", before)


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)
