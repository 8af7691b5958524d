"""The theme of all figures, with the colour-blind-safe palette of Okabe and Ito."""

import html

import plotly.graph_objects as go

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
VERMILION = "#D55E00"
SKY = "#56B4E9"
PURPLE = "#CC79A7"
GREY = "#6B7280"
INK = "#1F2937"
GRID = "#E5E7EB"
PALETTE = (BLUE, ORANGE, GREEN, VERMILION, SKY, PURPLE, GREY)

# A class has a shape as well as a colour, for grayscale printing.
CLASS_COLORS = {"thin": BLUE, "normal": GREEN, "thick": VERMILION}
CLASS_SYMBOLS = {"thin": "triangle-down", "normal": "circle", "thick": "triangle-up"}

MAX_POINT_COUNT = 800  # more points overplot, and take a browser seconds to render

_AXIS = {"gridcolor": GRID, "linecolor": GREY, "zeroline": False, "ticks": "outside", "automargin": True}
# Set on each figure rather than as a Plotly template: Streamlit restyles templates, and an export must
# look like its page.
_LAYOUT = {
    "template": "none",
    "colorway": PALETTE,
    "font": {"family": "Source Sans, system-ui, sans-serif", "size": 14, "color": INK},
    "paper_bgcolor": "white",
    "plot_bgcolor": "white",
    "margin": {"l": 60, "r": 20, "t": 40, "b": 50},
    "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
    "hovermode": "closest",
    "modebar": {"remove": ["lasso2d", "select2d"]},
}


def create_figure(x_title: str, y_title: str, *, height: int = 380) -> go.Figure:
    """Return an empty themed figure. An axis title with a dimension ends in its unit: "Thickness (nm)"."""
    axes = {
        axis: _AXIS | {"title": {"text": title, "standoff": 10}}
        for axis, title in (("xaxis", x_title), ("yaxis", y_title))
    }
    return go.Figure(layout=_LAYOUT | axes | {"height": height})


def escape_plotly_text(text: object) -> str:
    """Escape a user's `text`, which Plotly would otherwise parse as HTML, LaTeX or a template."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "%&#123;")
