"""The style, sizes and file formats that a manuscript's Matplotlib figures share."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from gbmcore.reports.figures.theme import CLASS_COLORS, GREY, VERMILION

SINGLE_COLUMN_MM, DOUBLE_COLUMN_MM = 85, 174
MM_PER_INCH = 25.4
DPI = 300
FONT_SIZE_PT = 7.5
SIMULATED_LABEL = "Simulated data"
CLASS_MARKERS = {"thin": "v", "normal": "o", "thick": "^"}
# Dates are omitted, so that one analysis always gives the same bytes.
_FORMAT_OPTIONS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": {"compress_level": 2}},
}
# Journals ask for Arial or Helvetica. Matplotlib takes a missing glyph from the next installed family.
_FONT_FAMILIES = (
    *("Arial", "Liberation Sans", "DejaVu Sans"),
    *("Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS"),
)
_STYLE: dict[Any, Any] = {
    "font.size": FONT_SIZE_PT,
    "axes.titlesize": FONT_SIZE_PT,
    "axes.titley": 1,  # a fixed position skips a slow search for overlaps
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.7,
    "figure.constrained_layout.wspace": 0.06,
    "legend.frameon": False,
    "text.parse_math": False,  # a user's "$" stays text
    "svg.fonttype": "none",  # text stays editable
    "svg.hashsalt": "gbm-study",
    "pdf.compression": 2,
    "image.interpolation_stage": "data",  # faster, and the same without smoothing
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
}
_STYLE_LOCK = threading.Lock()  # Matplotlib's settings are global to the process


@dataclass(frozen=True)
class ManuscriptFigure:
    name: str  # ends its file name, and is its key in a citation
    title: str
    legend: str
    figure: Figure


@contextmanager
def use_journal_style() -> Iterator[None]:
    """Apply the style over Matplotlib's defaults. Figures are created and encoded inside this block."""
    installed = {font.name for font in fontManager.ttflist}
    with _STYLE_LOCK, matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        matplotlib.rcParams["font.family"] = [name for name in _FONT_FAMILIES if name in installed]
        yield


def create_figure(width_mm: float, height_mm: float) -> Figure:
    return Figure(figsize=(width_mm / MM_PER_INCH, height_mm / MM_PER_INCH), dpi=DPI, layout="constrained")


def label_panels(panels: Sequence[Axes]) -> None:
    """Letter `panels` in order, unless there is only one."""
    if len(panels) > 1:
        for letter, axes in zip(ascii_lowercase, panels, strict=False):
            axes.set_title(letter, loc="left", fontweight="bold", fontsize=FONT_SIZE_PT + 2.5)


def format_panel_legends(legends: Sequence[str]) -> str:
    """Join the `legends` of a figure's panels, lettered as by `label_panels`."""
    if len(legends) == 1:
        return legends[0]
    return " ".join(f"({letter}) {text}" for letter, text in zip(ascii_lowercase, legends, strict=False))


def draw_box(axes: Axes, position: int, values_nm: np.ndarray) -> None:
    """Draw the quartiles of `values_nm`, with whiskers to the last value within 1.5 interquartile ranges."""
    line = {"color": "black", "linewidth": 0.7}
    axes.boxplot(
        values_nm,
        positions=[position],
        widths=0.6,
        showfliers=False,
        showcaps=False,
        manage_ticks=False,
        boxprops=line,
        whiskerprops=line,
        medianprops=line | {"linewidth": 1.2},
        zorder=3,
    )


def draw_class_points(axes: Axes, positions: np.ndarray, values_nm: np.ndarray, class_name: str) -> None:
    """Draw `values_nm` around their `positions`, with the colour and marker of `class_name`."""
    jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(values_nm))
    axes.plot(
        positions + jitter,
        values_nm,
        CLASS_MARKERS.get(class_name, "X"),
        color=CLASS_COLORS.get(class_name, GREY),
        markersize=4.2,
        markeredgewidth=0,
        alpha=0.75,
        label=class_name.capitalize(),
    )


def finish_figure(figure: Figure, *, simulated: bool) -> None:
    """Mark `figure` if it is `simulated`, and fix its layout, so that it is computed once for all formats."""
    if simulated:
        figure.suptitle(
            SIMULATED_LABEL, x=0.995, ha="right", color=VERMILION, fontweight="bold", fontsize=FONT_SIZE_PT
        )
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)


def encode_figure(figure: Figure) -> dict[str, bytes]:
    """Return `figure` in each file format, by suffix."""
    contents = {}
    for suffix, options in _FORMAT_OPTIONS.items():
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix, dpi=DPI, **options)
        contents[suffix] = buffer.getvalue()
    return contents
