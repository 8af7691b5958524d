"""Automatic against manual thickness: Figure 3b of Curti et al. 2025, and the Bland–Altman plot.

`pairs` has a row per image: `patient_id`, `automatic_nm`, `automatic_sd_nm`, `manual_nm`, `manual_sd_nm` and
`in_training`. `statistics` is their row of the agreement table.
"""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from gbmcore.reports.figures import values
from gbmcore.reports.figures.theme import BLUE, GREY, INK, ORANGE, create_figure, escape_plotly_text
from gbmcore.statistics.estimates import get_estimate_columns

TRAINING_COLORS = (ORANGE, BLUE, GREY)  # of TRAINING_GROUPS
_TRAINING_SYMBOLS = ("square-open", "circle", "diamond-open")


def plot_regression(pairs: pd.DataFrame, statistics: pd.Series) -> go.Figure:
    figure = create_figure("Automatic median ± SD (nm)", "Manual mean ± SD (nm)", height=420)
    # One broken line draws every error bar; Plotly's own bars stall a browser on thousands of images.
    bars_x, bars_y = values.compute_error_bars(pairs)
    figure.add_scatter(
        x=bars_x,
        y=bars_y,
        mode="lines",
        line={"color": GREY, "width": 1},
        opacity=0.4,
        hoverinfo="skip",
        showlegend=False,
    )
    span, fitted = values.compute_regression_line(pairs, statistics)
    figure.add_scatter(x=span, y=span, mode="lines", name="Equal", line={"color": GREY, "dash": "dot"})
    if pd.notna(statistics["slope"]):
        figure.add_scatter(x=span, y=fitted, mode="lines", name="Fit", line={"color": INK})
    _add_points(figure, pairs, *pairs[["automatic_nm", "manual_nm"]].to_numpy(float).T)
    return figure.add_annotation(
        text=values.format_regression(statistics), x=0.01, y=1, xref="paper", yref="paper", showarrow=False
    )


def plot_bland_altman(pairs: pd.DataFrame, statistics: pd.Series) -> go.Figure:
    figure = create_figure("Mean of automatic and manual (nm)", "Automatic − manual (nm)", height=420)
    means, differences = values.compute_bland_altman_points(pairs)
    for name, title in values.BLAND_ALTMAN_LEVELS.items():
        level, dash = statistics[[*get_estimate_columns(name)]], "solid" if name == "bias_nm" else "dash"
        _add_reference_line(figure, [means.min(), means.max()], title, level, dash)
    _add_points(figure, pairs, means, differences)
    return figure.update_yaxes(range=values.compute_bland_altman_range(differences, statistics))


def _add_points(figure: go.Figure, pairs: pd.DataFrame, x: np.ndarray, y: np.ndarray) -> None:
    for is_selected, name, color, symbol in zip(
        values.select_training_groups(pairs),
        values.TRAINING_GROUPS,
        TRAINING_COLORS,
        _TRAINING_SYMBOLS,
        strict=True,
    ):
        figure.add_scatter(
            x=x[is_selected],
            y=y[is_selected],
            mode="markers",
            name=name,
            marker={"color": color, "symbol": symbol, "size": 8},
            text=np.array([escape_plotly_text(patient) for patient in pairs["patient_id"][is_selected]]),
            hovertemplate="%{text}<br>%{x:.0f} nm, %{y:.0f} nm<extra></extra>",
        )


def _add_reference_line(figure: go.Figure, span: list[float], name: str, level: pd.Series, dash: str) -> None:
    """Draw a horizontal line at `level`, over a band for its confidence interval."""
    value, low, high = level
    if pd.notna(low):
        band = {"y0": low, "y1": high, "fillcolor": GREY, "opacity": 0.12, "line_width": 0}
        figure.add_shape(type="rect", x0=span[0], x1=span[1], layer="below", **band)
    figure.add_scatter(
        x=span,
        y=[value] * 2,
        mode="lines+text",
        text=["", f"{name} {value:+.0f} nm"],
        textposition="top left",
        line={"color": INK, "dash": dash, "width": 1},
        hoverinfo="skip",
        showlegend=False,
    )
