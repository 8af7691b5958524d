"""The drawable canvas and its tool panel."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import streamlit as st

from gbmcore.errors import GbmError
from gbmcore.study.annotation.masks import Drawing
from gbmcore.study.handle import Study
from gbmcore.web.canvas.outlines import Tool
from gbmcore.web.canvas.routes import STATIC_URL_PATH
from gbmcore.web.canvas.sketch import CanvasReport, Sketch
from gbmcore.web.context import escape_markdown
from gbmcore.web.urls import build_url
from gbmcore.web.viewer.component import STATIC_DIRECTORY, mount_component, resume_saving
from gbmcore.web.viewer.images import load_display_pixels
from gbmcore.web.viewer.tasks import get_owner_key

MAX_DISPLAY_SIZE_PX = (800, 540)  # the space available on a 1366 × 768 screen
TOOLS_WIDTH_PX = 230
THIN_LINE_PX = 2
MASK_BGR, EXCLUDED_BGR, REGION_BGR = (66, 228, 240), (184, 96, 232), (167, 121, 204)  # as in the viewer
TOOLS = {
    "Trace and snap": (Tool.TRACE, "freedraw"),
    "Add a polygon": (Tool.ADD, "polygon"),
    "Add a stroke": (Tool.ADD, "freedraw"),
    "Subtract a polygon": (Tool.REMOVE, "polygon"),
    "Subtract a stroke": (Tool.REMOVE, "freedraw"),
}
# The padding is for the canvas's toolbar. The offline notice is CSS, as it shows without a server.
# The canvas is disabled until outline.js has loaded, because an earlier stroke would not be journaled.
_STYLE = """<style>
.st-key-draw_board { position: relative; padding-top: 2.2rem; }
.stMain:not(:has([data-outline-journal])) .st-key-draw_board { pointer-events: none; opacity: .5; }
.stApp:not([data-test-connection-state="CONNECTED"]) .st-key-draw_board::after {
  content: "Not connected. New strokes are kept in this browser, and will be saved by themselves.";
  position: absolute; margin: 8px; padding: 8px 12px; border-radius: 5px; background: #a33d00; color: white;
}
</style>"""
_SKETCH_KEY, _ERROR_KEY = "draw_sketch", "draw_error"


@contextmanager
def defer_errors() -> Iterator[None]:
    """Store a GbmError for `show_deferred_error`. Shown from a callback, it would remount the canvas."""
    try:
        yield
    except GbmError as error:
        st.session_state[_ERROR_KEY] = str(error)


def show_deferred_error() -> None:
    if message := st.session_state.pop(_ERROR_KEY, None):
        # A toast, because a banner would shift the canvas.
        st.toast(escape_markdown(message), icon=":material/error:", duration="infinite")


def save_strokes() -> bool:
    """Save the canvas's objects to the draft, and return whether they had changed.

    Call this before reading the draft.
    """
    key, sketch = st.session_state.get(_SKETCH_KEY, (None, None))
    if key in st.session_state:
        report = CanvasReport(**st.session_state.get(f"{key}/journal", {}).get("saved") or {})
        with defer_errors():
            return sketch.save_objects(st.session_state[key]["drawing"]["raw"]["objects"], report)
    return False


def show_canvas(study: Study, drawing: Drawing, *, edition: str) -> None:
    """Show the canvas over `drawing`. A new `edition` clears it, and must follow any replaced draft."""
    from streamlit_drawable_canvas import st_canvas  # it can only be imported inside a running app

    with st.container(horizontal=True, wrap=False):
        canvas_area = st.container(key="draw_board")
        sidebar = st.container(width=TOOLS_WIDTH_PX, gap="xsmall")
    tool, mode = TOOLS[sidebar.radio("Tool", TOOLS, label_visibility="collapsed")]
    zoom = sidebar.segmented_control("Zoom", (1, 2, 4), default=1, required=True, format_func="{}×".format)
    scale = zoom * min(np.divide(MAX_DISPLAY_SIZE_PX, drawing.image.shape[::-1]))
    width, height = (max(1, round(size * scale)) for size in drawing.image.shape[::-1])
    line_px = THIN_LINE_PX
    if tool is Tool.TRACE:
        sidebar.caption("Draw one stroke along the middle of a membrane. The mask finds both edges.")
    elif mode == "polygon":
        sidebar.caption("Click each corner, then the first again to close the polygon.")
    else:
        line_px = max(1, round(sidebar.slider("Stroke width (image px)", 2, 100, 20) * scale))
    sidebar.image((STATIC_DIRECTORY / "edges.svg").read_text(encoding="utf-8"))

    key = f"draw_canvas/{drawing.image.image_id}/{zoom}/{edition}"
    previous_key, sketch = st.session_state.get(_SKETCH_KEY, (None, None))
    if previous_key != key or key not in st.session_state:
        sketch = Sketch(study, drawing, (width, height))
        st.session_state[_SKETCH_KEY] = key, sketch
    with sidebar:
        # outline.js makes the canvas report every change at once, and journals it in the browser until then.
        journal_data = {
            "modules": build_url(STATIC_URL_PATH),
            "owner": get_owner_key(study),
            "task": f"outlines/{drawing.image.image_id}",
            "label": drawing.image.label,
            "base": sketch.base_id,
            "shape": drawing.image.shape,
            "tool": tool.value,
            "width_px": None if mode == "polygon" else line_px / scale,
        }
        mount_component("outline", f"{key}/journal", journal_data)
        resume_saving(study)
        if sketch.warning:
            st.warning(escape_markdown(sketch.warning))
    st.html(_STYLE)
    _rerun_on_reconnect()
    with canvas_area:
        st_canvas(
            key=key,
            background_image=_render_background(
                load_display_pixels(study, drawing.image), drawing, (width, height)
            ),
            width=width,
            height=height,
            max_display_height=MAX_DISPLAY_SIZE_PX[1] if zoom > 1 else None,
            drawing_mode=mode,
            stroke_color=tool.value,
            stroke_width=line_px,
            fill_color=f"{tool.value[:7]}20",
            on_change=save_strokes,  # type: ignore[arg-type]
        )
    # After a server restart, the strokes of a canvas that stayed open are known only from here on.
    if save_strokes():
        st.rerun()


@st.fragment(run_every="1h")
def _rerun_on_reconnect() -> None:
    """Make Streamlit resend widget state after a reconnect, which requires a fragment on a timer."""


def _render_background(pixels: np.ndarray, drawing: Drawing, size: tuple[int, int]) -> bytes:
    """Return a JPEG of `pixels` at `size`, overlaid with the mask, exclusions and regions of `drawing`."""
    is_downscaling = size[0] < pixels.shape[1]
    grayscale = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR)
    mask, exclusions = (
        cv2.resize(layer, size, interpolation=cv2.INTER_NEAREST_EXACT)
        for layer in (drawing.mask.view(np.uint8), drawing.segmentation.exclusions)
    )
    image = cv2.cvtColor(grayscale, cv2.COLOR_GRAY2BGR)
    inside = mask > 0
    colors = np.where(exclusions[inside, None] > 0, EXCLUDED_BGR, MASK_BGR)
    is_edge = (mask > cv2.erode(mask, np.ones((3, 3), np.uint8)))[inside, None]
    image[inside] = np.where(is_edge, colors, 0.75 * image[inside] + 0.25 * colors)
    for region in drawing.regions:
        corners = np.rint(np.array(region.points)[:, ::-1] * size[0] / pixels.shape[1]).astype(np.int32)
        cv2.polylines(image, [corners], isClosed=True, color=REGION_BGR, thickness=2)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()
