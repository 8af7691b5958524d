"""The ruler and the input fields that calibrate an image from its burned-in scale bar."""

import zlib

import numpy as np
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from gbmcore.errors import InvalidInputError, UncalibratedError
from gbmcore.imaging import Box, Micrograph, PixelSize, resolve_scale
from gbmcore.imaging.bar_reading import BarReading, read_scale_bar
from gbmcore.imaging.decoded import NM_PER_UNIT
from gbmcore.web.context import catch_and_show_errors, escape_markdown
from gbmcore.web.viewer import show_ruler

UNITS_NM = {"µm": NM_PER_UNIT["um"], "nm": NM_PER_UNIT["nm"]}
FROM_BAR, TYPED = "From the scale bar", "Type nm per pixel"
RULER_HEIGHT_PX = 500
CLOSE_UP_WIDTH_PX, CLOSE_UP_HEIGHT_PX = 340, 100  # at most
_READING_KEY = "scale_bar.reading"


def get_bar_reading(micrograph: Micrograph) -> BarReading | None:
    """Return the scale bar of `micrograph`. The session keeps the latest reading, which takes a while."""
    inputs = zlib.crc32(np.ascontiguousarray(micrograph.pixels)), micrograph.caption
    if st.session_state.get(_READING_KEY, (None, None))[0] != inputs:
        st.session_state[_READING_KEY] = inputs, read_scale_bar(micrograph.pixels, micrograph.caption)
    return st.session_state[_READING_KEY][1]


def show_close_up(pixels: np.ndarray) -> None:
    width_px = min(CLOSE_UP_WIDTH_PX, CLOSE_UP_HEIGHT_PX * pixels.shape[1] // len(pixels))
    st.image(pixels, width=max(1, width_px), output_format="PNG")


def show_bar_ruler(
    micrograph: Micrograph, *, key: str, boxes: list[Box], beside: DeltaGenerator
) -> float | None:
    """Show `micrograph` with a line on the detected scale bar, and return the line's length in pixels.

    A close-up of the bar and the line's length in µm are shown in the container `beside`.
    """
    reading, line = get_bar_reading(micrograph), None
    if reading:
        with beside:
            show_close_up(micrograph.pixels[reading.crop_box.slices])
        row, column = (
            (reading.bar.top + reading.bar.bottom - 1) / 2,
            (reading.bar.left + reading.bar.right - 1) / 2,
        )
        line = (row, column - reading.length_px / 2), (row, column + reading.length_px / 2)
    length_px = show_ruler(
        micrograph.pixels,
        key=key,
        line=line,
        pixel_size=micrograph.pixel_size,
        boxes=boxes,
        height=RULER_HEIGHT_PX,
    )
    if not length_px:
        beside.caption("No scale bar was found. If there is one, zoom in and drag a line from end to end.")
    elif reading and reading.pixel_size:
        sentence = (
            f"The label reads **{reading.label}**, which gives {reading.pixel_size.nm_per_px:.4g} nm/px."
        )
        if micrograph.pixel_size and not micrograph.pixel_size.is_close_to(reading.pixel_size):
            beside.warning(f"{sentence} That contradicts the scale of {micrograph.pixel_size}.")
        else:
            beside.caption(f"{sentence} The line is {length_px:.1f} px long. Check both against the image.")
    elif micrograph.pixel_size:
        length_um = length_px * micrograph.pixel_size.nm_per_px / UNITS_NM["µm"]
        beside.caption(
            f"The line is {length_px:.1f} px long: **{length_um:.3g} µm** at {micrograph.pixel_size}. "
            "If the bar's own label says otherwise, that scale is wrong."
        )
    else:
        beside.caption(
            f"The line is {length_px:.1f} px long. Zoom in to check that it spans the bar exactly, and "
            "type the bar's label."
        )
    return length_px


def prompt_for_scale(
    length_px: float | None, stated: PixelSize | None, *, key: str, reading: BarReading | None = None
) -> tuple[PixelSize | None, bool]:
    """Return the entered scale, or None until it is valid, and whether the user overrode a warning.

    A clear `reading` fills in the bar's label.
    """
    number, unit = "", next(iter(UNITS_NM))
    if reading and reading.label and reading.pixel_size:
        unit = reading.label.split()[-1]
        number = f"{reading.pixel_size.nm_per_px * reading.length_px / UNITS_NM[unit]:g}"
    method = st.radio("New scale", (FROM_BAR, TYPED), horizontal=True, key=f"{key}.way")
    given = None
    with catch_and_show_errors():
        if method == TYPED:
            given = show_scale_input("Scale (nm per pixel)", key=f"{key}.typed")
        else:
            value_column, unit_column = st.columns([3, 2])
            label = value_column.text_input(
                "The bar's label", number, placeholder="such as 2", key=f"{key}.label", live=True
            )
            unit_nm = UNITS_NM[
                unit_column.selectbox("Unit", UNITS_NM, list(UNITS_NM).index(unit), key=f"{key}.unit")
            ]
            if label.strip():
                given = PixelSize.from_bar(length_nm=_parse_number(label) * unit_nm, length_px=length_px or 0)
    if given is None:
        return None, False
    try:
        resolve_scale(stated, given=given)
    except UncalibratedError as error:
        st.warning(escape_markdown(error))
        # The key holds the value, so that a tick never carries over to another one.
        override = st.checkbox(f"Override: {given} is right", key=f"{key}.override.{given}")
        return (given if override else None), override
    return given, False


def show_scale_input(label: str, *, key: str) -> PixelSize | None:
    """Show a text field for nm per pixel. A browser's number field would parse 1,5 as 15."""
    text = st.text_input(label, key=key)
    return PixelSize(_parse_number(text)) if text.strip() else None


def _parse_number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError as error:
        raise InvalidInputError(
            f"Type a number alone, such as 2 or 0.5, and not “{text.strip()}”.", code="invalid_number"
        ) from error
