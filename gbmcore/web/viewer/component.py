"""The viewer's Streamlit component, with one function for each of its modes."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import streamlit as st
from streamlit import runtime

from gbmcore.imaging import Box, PixelSize
from gbmcore.imaging.rle import encode_rle
from gbmcore.store.slides import SlideRow
from gbmcore.study.annotation.calipers import Line
from gbmcore.study.annotation.exclusions import EXCLUSION_LABELS, encode_exclusion_runs
from gbmcore.study.annotation.regions import Region
from gbmcore.study.handle import Study
from gbmcore.web.urls import build_url
from gbmcore.web.viewer.images import encode_uncompressed_png
from gbmcore.web.viewer.tasks import get_owner_key

STATIC_DIRECTORY = Path(__file__).with_name("static")
STATIC_URL_PATH = "/viewer/static"
DEFAULT_HEIGHT_PX = 520
# static/holdback.js delays a click on a button with one of these keys until the outbox is empty.
SAVE_BUTTON_KEY, DONE_BUTTON_KEY = "draw_save", "viewer_done"

# Streamlit runs this from a blob, where a path alone cannot be resolved. Reruns that wait for the import
# resume in any order, and Streamlit cleans up after each outdated one although the viewer is still mounted.
_LOADER = """
const newest = new WeakMap();
export default async function (component) {
  const { data, parentElement: parent } = component;
  newest.set(parent, component);
  const { default: mount } = await import(new URL(`${data.modules}/${data.mode}.js`, location.href));
  const close = mount(newest.get(parent));
  return () => parent.isConnected || close();
}
"""
_component = st.components.v2.component(
    "gbm_viewer", js=_LOADER, css=(STATIC_DIRECTORY / "viewer.css").read_text(encoding="utf-8")
)


def show_viewer(
    image: np.ndarray | int,
    *,
    key: str,
    mask: np.ndarray | None = None,
    overlay: np.ndarray | None = None,
    pixel_size: PixelSize | None = None,
    boxes: Iterable[Box] = (),
    regions: Iterable[Region] = (),
    exclusions: np.ndarray | None = None,
    height: int | None = DEFAULT_HEIGHT_PX,
) -> None:
    """Show `image`: a grayscale or RGB array, or an image id. With `height=None` it fills the window."""
    mount_component(
        "look",
        key,
        _build_scene(image, key, pixel_size, boxes),
        height=height,
        regions=[asdict(region) for region in regions],
        exclusions={} if exclusions is None else encode_exclusion_runs(exclusions),
        exclusion_labels={int(reason): text for reason, text in EXCLUSION_LABELS.items()},
        mask=None if mask is None else encode_rle(mask),
        overlay=None if overlay is None else _register_image_url(overlay, f"{key}.overlay"),
    )


def show_ruler(
    image: np.ndarray | int,
    *,
    key: str,
    line: Line | None = None,
    pixel_size: PixelSize | None = None,
    boxes: Iterable[Box] = (),
    height: int = DEFAULT_HEIGHT_PX,
) -> float | None:
    """Let the user drag a line, initially `line`, and return its length in pixels."""
    endpoints = st.session_state.get(key, {}).get("line") or (line and np.asarray(line, float).tolist())
    mount_component("ruler", key, _build_scene(image, key, pixel_size, boxes), height=height, line=endpoints)
    return math.dist(*endpoints) if endpoints else None


def show_box_picker(image: np.ndarray, *, key: str, boxes: Iterable[Box] = ()) -> Line | None:
    """Let the user drag a rectangle, and return two opposite corners as (row, col)."""
    corners = st.session_state.get(key, {}).get("line")
    mount_component("box", key, _build_scene(image, key, None, boxes), height=DEFAULT_HEIGHT_PX, line=corners)
    return corners


def show_workbench(study: Study, mode: str, task: str, *, scope: str = "", **data: Any) -> None:
    """Show the editing `mode`, which fills the window, and loads and saves `task` through the routes.

    A change of `scope`, such as a filter of the queue, mounts a new viewer.
    """
    mount_component(mode, f"workbench/{task}{scope}", data, owner=get_owner_key(study), task=task)


def show_slide(row: SlideRow) -> None:
    """Show a slide with no outlines, filling the window."""
    mount_component("slide", f"slide/{row['slide_id']}", _describe_slide(row))


def show_slide_workbench(study: Study, row: SlideRow, stage: str) -> None:
    """Show a slide in the editing `stage`: outline, glomeruli or ifta."""
    show_workbench(study, "slide", f"slides/{row['slide_id']}/{stage}", stage=stage, **_describe_slide(row))


def _describe_slide(row: SlideRow) -> dict[str, Any]:
    return {
        "slide_id": row["slide_id"],
        "shape": [row["height_px"], row["width_px"]],
        "nm_per_px": row["nm_per_px"],
    }


def resume_saving(study: Study) -> None:
    """Send the edits that a closed tab left in this browser's outbox. Show a notice only on failure."""
    mount_component("resume", "resume_saving", {}, owner=get_owner_key(study))


def _build_scene(
    image: np.ndarray | int, key: str, pixel_size: PixelSize | None, boxes: Iterable[Box]
) -> dict:
    return {
        "picture": _register_image_url(image, key)
        if isinstance(image, np.ndarray)
        else f"images/{int(image)}/picture",
        "nm_per_px": pixel_size and pixel_size.nm_per_px,
        "boxes": [box.edges for box in boxes],
    }


def _register_image_url(pixels: np.ndarray, key: str) -> str:
    """Return a URL for `pixels` that is valid while the page shows them, like that of `st.image`."""
    media = runtime.get_instance().media_file_mgr
    return build_url(media.add(encode_uncompressed_png(pixels), "image/png", f"gbm_viewer.{key}"))


def mount_component(mode: str, key: str, data: dict[str, Any], **extra_data: Any) -> None:
    """Mount the ES module `mode` with `data`. The key `modules` overrides the URL of its directory."""
    data = {"mode": mode, "modules": build_url(STATIC_URL_PATH), **data, **extra_data}
    _component(key=key, data=data, on_line_change=lambda: None, on_saved_change=lambda: None)
