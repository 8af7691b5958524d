"""Foot processes, deposits and lamellation over the cohort. Fractions are plotted as percentages."""

import pandas as pd
import plotly.graph_objects as go

from gbmcore.reports.figures.theme import BLUE, GREY, INK, create_figure, escape_plotly_text
from gbmcore.statistics.findings import FINDING_BY_FIELD
from gbmcore.statistics.findings_text import METRIC_NAMES, format_metric_title, get_display_factor

_JITTER_STEP, _JITTER_WIDTH = 0.618, 0.5  # multiples of the golden ratio spread evenly, and never change


def plot_finding_groups(
    biopsies: pd.DataFrame, groups: pd.DataFrame, label_column: str, metric: str
) -> go.Figure:
    """Plot a point per biopsy, and the median and quartiles of each of `groups`, the rows of `metric`."""
    figure = create_figure(format_metric_title(metric), "", height=max(260, 130 + 44 * len(groups)))
    factor = get_display_factor(metric)
    positions = {label: index for index, label in enumerate(_normalize_labels(groups[label_column]))}
    measured = biopsies.dropna(subset=metric)
    jitter = (measured["biopsy_id"] * _JITTER_STEP % 1 - 0.5) * _JITTER_WIDTH
    y = _normalize_labels(measured[label_column]).map(positions) + jitter
    is_proposal = measured[f"{FINDING_BY_FIELD[metric]}_proposal"].astype(bool)
    for name, symbol, is_selected in (
        ("Checked", "circle", ~is_proposal),
        ("Proposal", "circle-open", is_proposal),
    ):
        figure.add_scatter(
            x=measured[metric][is_selected] * factor,
            y=y[is_selected],
            mode="markers",
            name=name,
            marker={"color": BLUE, "symbol": symbol, "size": 8},
            text=[escape_plotly_text(patient_id) for patient_id in measured["patient_id"][is_selected]],
            hovertemplate="%{text}: %{x:.0f}<extra></extra>",
        )
    figure.add_scatter(
        x=groups["median"] * factor,
        y=list(range(len(groups))),
        error_x={
            "array": (groups["upper_quartile"] - groups["median"]) * factor,
            "arrayminus": (groups["median"] - groups["lower_quartile"]) * factor,
            "color": INK,
        },
        mode="markers",
        name="Median and quartiles",
        marker={"symbol": "line-ns", "size": 22, "line": {"color": INK, "width": 3}},
        hoverinfo="skip",
    )
    labels = [escape_plotly_text(label) for label in groups[label_column].fillna("not recorded")]
    figure.update_yaxes(tickvals=list(range(len(groups))), ticktext=labels, range=[len(groups) - 0.5, -0.5])
    return figure.update_xaxes(rangemode="tozero")


def plot_finding_pairs(pairs: pd.DataFrame, metric: str) -> go.Figure:
    """Plot the reader's value against the model's, for the `pairs` of `metric`."""
    title, factor = format_metric_title(metric), get_display_factor(metric)
    figure = create_figure(f"{title}, automatic", f"{title}, checked")
    x, y = pairs["automatic"] * factor, pairs["reviewed"] * factor
    span = [0, max(x.max(), y.max(), 1)]
    figure.add_scatter(x=span, y=span, mode="lines", name="Equal", line={"color": GREY, "dash": "dot"})
    figure.add_scatter(
        x=x,
        y=y,
        mode="markers",
        name=f"{METRIC_NAMES[metric]} of an image",
        marker={"color": BLUE, "size": 8},
        text=[escape_plotly_text(patient_id) for patient_id in pairs["patient_id"]],
        hovertemplate="%{text}: %{x:.0f}, %{y:.0f}<extra></extra>",
    )
    return figure


def _normalize_labels(labels: pd.Series) -> pd.Series:
    return labels.astype("str").fillna("").str.casefold()
