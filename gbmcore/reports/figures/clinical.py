"""One clinical variable against one measurement."""

import pandas as pd
import plotly.graph_objects as go

from gbmcore.reports.figures.classes import add_box
from gbmcore.reports.figures.theme import BLUE, create_figure, escape_plotly_text
from gbmcore.reports.figures.values import format_variable
from gbmcore.study.results.clinical import CATEGORY, OUTCOMES

_CENSORING_SYMBOLS = {"<": "triangle-left-open", ">": "triangle-right-open"}


def plot_clinical_variable(rows: pd.DataFrame, outcome: str) -> go.Figure:
    """Plot one variable's `rows` of `join_clinical_outcomes`. A censored value is drawn at its limit."""
    figure = create_figure(escape_plotly_text(format_variable(rows.iloc[0])), OUTCOMES[outcome])
    if rows["kind"].iloc[0] == CATEGORY:
        for category, members in rows.groupby(CATEGORY):
            add_box(
                figure, escape_plotly_text(category), members[outcome], {"color": BLUE}, total_count=len(rows)
            )
        return figure.update_xaxes(type="category").update_traces(yhoverformat=".3~r")
    return figure.add_scatter(
        x=rows["number"],
        y=rows[outcome],
        mode="markers",
        marker={
            "color": BLUE,
            "symbol": [_CENSORING_SYMBOLS.get(each, "circle") for each in rows["censoring"]],
            "size": 8,
        },
        hovertemplate="%{x}, %{y:.3~r}<extra></extra>",
    )
