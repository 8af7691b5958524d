"""The report's vector drawings. Plotly would need a browser to put a figure into a PDF."""

from collections.abc import Sequence

import numpy as np
from reportlab.graphics.shapes import Circle, Drawing, Group, Line, Rect, String
from reportlab.lib.colors import Color, HexColor, toColor, white
from reportlab.pdfbase.pdfmetrics import stringWidth

from gbmcore.biopsy.colors import BAR_COLORS, GREY, INK, RANGE_FILL, RULE
from gbmcore.biopsy.histogram import WidthBins
from gbmcore.biopsy.pdf.paragraphs import REGULAR
from gbmcore.biopsy.thickness import Thickness
from gbmcore.morphometry.overlay import COLORMAP, CONTOUR_COLOR
from gbmcore.statistics.ranges import ReferenceRange

FONT_SIZE = 7.5
LINE_HEIGHT = 11  # points, as are all lengths here
MAX_TICK_COUNT = 8

type LegendEntry = tuple[str, str | Sequence[int]]  # a name, and a hexadecimal or RGB colour


def draw_range_gauge(thickness: Thickness, reference: ReferenceRange, color: str, width: float) -> Drawing:
    """Draw the value and its interval on a linear axis with the band of `reference`."""
    drawing, value_nm = _create_drawing(width, 44), thickness.value_nm
    bounds_nm = thickness.low_nm or value_nm, thickness.high_nm or value_nm
    low_nm, high_nm = min(reference.low_nm, bounds_nm[0]), max(reference.high_nm, bounds_nm[1])
    margin_nm = 0.25 * (high_nm - low_nm)
    band_left, band_right, left, right, x = np.interp(
        (reference.low_nm, reference.high_nm, *bounds_nm, value_nm),
        (low_nm - margin_nm, high_nm + margin_nm),
        (0, width),
    )
    drawing.add(Rect(0, 14, width, 14, fillColor=white, strokeColor=HexColor(RULE), strokeWidth=0.5))
    drawing.add(_create_box(band_left, 14, band_right - band_left, 14, RANGE_FILL))
    drawing.add(_create_text((band_left + band_right) / 2, 32, "Reference range", "middle"))
    for limit_x, limit_nm in ((band_left, reference.low_nm), (band_right, reference.high_nm)):
        drawing.add(Line(limit_x, 12, limit_x, 28, strokeColor=HexColor(GREY), strokeWidth=0.6))
        drawing.add(_create_text(limit_x, 4, f"{limit_nm:g}", "middle"))
    drawing.add(_create_text(width, 4, "nm", "end"))
    for line in ((left, 21, right, 21), (left, 18, left, 24), (right, 18, right, 24)):
        drawing.add(Line(*line, strokeColor=HexColor(color), strokeWidth=1.4))
    drawing.add(Circle(x, 21, 3.6, fillColor=HexColor(color), strokeColor=white, strokeWidth=0.6))
    return drawing


def draw_overlay_legend(
    color_range_nm: tuple[float, float] | None, marks: Sequence[LegendEntry], width: float
) -> Drawing:
    """Draw the colour scale of every overlay, if there is one, and then `marks`."""
    group, start_x = Group(), 0
    if color_range_nm:
        group.add(_create_text(0, 0, "Thickness"))
        group.add(_create_text(60, 0, f"{color_range_nm[0]:.0f}", "end"))
        for index, color in enumerate(COLORMAP.tolist()):
            group.add(_create_box(63 + 96 * index / len(COLORMAP), -1, 96 / len(COLORMAP) + 0.3, 7, color))
        group.add(_create_text(162, 0, f"{color_range_nm[1]:.0f} nm"))
        start_x, marks = 205, [("edge of the GBM", CONTOUR_COLOR), *marks]
    height = _add_legend(group, marks, start_x, width) + 3
    group.translate(0, height - LINE_HEIGHT)
    return _create_drawing(width, height, group)


def draw_histogram(bins: WidthBins, reference: ReferenceRange | None, width: float, height: float) -> Drawing:
    """Draw the length of membrane at each thickness, over the band of `reference`."""
    drawing, left, bottom, top = _create_drawing(width, height), 34, 26, height - 18
    edges_nm, stacked_um = bins.edges_nm, np.zeros(len(bins.other_um))
    max_um = 1.05 * float(np.add(bins.perpendicular_um, bins.other_um).max())
    x_scale, y_scale = (width - left - 10) / edges_nm[-1], (top - bottom) / max_um
    entries: list[LegendEntry] = []
    if reference:
        band_width = (reference.high_nm - reference.low_nm) * x_scale
        drawing.add(
            _create_box(left + reference.low_nm * x_scale, bottom, band_width, top - bottom, RANGE_FILL)
        )
        entries.append((f"reference range, {reference.limits}", RANGE_FILL))
    layers = {"perpendicular sections": bins.perpendicular_um, "other sections": bins.other_um}
    for (name, heights_um), color in zip(layers.items(), BAR_COLORS, strict=True):
        for index in np.flatnonzero(heights_um):
            x, y = left + edges_nm[index] * x_scale, bottom + stacked_um[index] * y_scale
            drawing.add(_create_box(x, y, bins.step_nm * x_scale - 0.4, heights_um[index] * y_scale, color))
        stacked_um += heights_um
        if any(heights_um):
            entries.append((name, color))
    for line in ((left, bottom, width - 10, bottom), (left, bottom, left, top)):
        drawing.add(Line(*line, strokeColor=HexColor(GREY), strokeWidth=0.5))
    for tick_nm in _compute_ticks(edges_nm[-1]):
        drawing.add(_create_text(left + tick_nm * x_scale, bottom - 10, f"{tick_nm:g}", "middle"))
    for tick_um in _compute_ticks(max_um):
        drawing.add(_create_text(left - 4, bottom + tick_um * y_scale - 2.5, f"{tick_um:g}", "end"))
    drawing.add(_create_text((left + width) / 2, 4, "Thickness (nm)", "middle"))
    y_title = _create_text(0, 0, "Length of membrane (µm)", "middle")
    drawing.add(Group(y_title, transform=(0, 1, -1, 0, 7, (bottom + top) / 2)))
    legend = Group(transform=(1, 0, 0, 1, left, height - 10))
    _add_legend(legend, entries, 0, width)
    drawing.add(legend)
    return drawing


def _compute_ticks(end: float) -> np.ndarray:
    decade = 10 ** np.floor(np.log10(end / MAX_TICK_COUNT))
    step = next(factor * decade for factor in (1, 2, 5, 10) if end / (factor * decade) <= MAX_TICK_COUNT)
    return np.arange(0, end, step)


def _add_legend(group: Group, entries: Sequence[LegendEntry], start_x: float, width: float) -> float:
    """Add `entries` to `group` in lines that run down from y = 0, and return the height of the lines."""
    x, y = start_x, 0
    for name, color in entries:
        entry_width = 10 + stringWidth(name, REGULAR, FONT_SIZE)
        if x + entry_width > width:
            x, y = 0, y - LINE_HEIGHT
        group.add(_create_box(x, y - 1, 7, 7, color))
        group.add(_create_text(x + 10, y, name))
        x += entry_width + 10
    return LINE_HEIGHT - y


def _create_drawing(width: float, height: float, *shapes: Group) -> Drawing:
    # ReportLab's default initial font would be referenced without being embedded.
    return Drawing(width, height, *shapes, initialFontName=REGULAR)


def _create_box(x: float, y: float, width: float, height: float, color: str | Sequence[int]) -> Rect:
    fill = toColor(color) if isinstance(color, str) else Color(*(channel / 255 for channel in color))
    return Rect(x, y, width, height, fillColor=fill, strokeColor=None)


def _create_text(x: float, y: float, text: str, anchor: str = "start") -> String:
    return String(
        x, y, text, fontName=REGULAR, fontSize=FONT_SIZE, fillColor=HexColor(INK), textAnchor=anchor
    )
