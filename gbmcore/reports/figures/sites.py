"""Thickness by site, and the differences between sites."""

import pandas as pd
import plotly.graph_objects as go

from gbmcore.reports.figures.classes import add_box
from gbmcore.reports.figures.theme import BLUE, GREY, ORANGE, create_figure, escape_plotly_text
from gbmcore.reports.figures.values import sort_sites
from gbmcore.statistics.estimates import get_estimate_columns
from gbmcore.study.results.sites import ADJUSTED, ADJUSTED_WITH_CLASS, UNADJUSTED
from gbmcore.study.results.tables import MEAN_OF_MEDIANS_COLUMN

ADJUSTMENT_TITLES = {
    UNADJUSTED: "Unadjusted",
    ADJUSTED: "Adjusted for age, sex and preparation",
    ADJUSTED_WITH_CLASS: "Also adjusted for class",
}
ADJUSTMENT_COLORS = {UNADJUSTED: GREY, ADJUSTED: BLUE, ADJUSTED_WITH_CLASS: ORANGE}
_SYMBOLS = {UNADJUSTED: "circle-open", ADJUSTED: "circle", ADJUSTED_WITH_CLASS: "square"}


def plot_thickness_by_site(biopsies: pd.DataFrame) -> go.Figure:
    figure = create_figure("Site", "Median thickness (nm)")
    for site in sort_sites(biopsies["site"]):
        values_nm = biopsies[MEAN_OF_MEDIANS_COLUMN][biopsies["site"] == site]
        add_box(figure, escape_plotly_text(site), values_nm, {"color": BLUE}, total_count=len(biopsies))
    return figure.update_xaxes(type="category")


def plot_site_differences(differences: pd.DataFrame) -> go.Figure:
    """Plot the table `site_differences`, with a point and an interval for each site and adjustment."""
    reference = escape_plotly_text(differences["reference_site"].iloc[0])
    height = max(380, 160 + 50 * differences["site"].nunique())
    figure = create_figure(f"Difference from {reference} (nm)", "", height=height)
    for adjustment, title in ADJUSTMENT_TITLES.items():
        rows = differences[differences["adjustment"] == adjustment]
        value, low, high = rows[[*get_estimate_columns("difference_nm")]].to_numpy(float).T
        figure.add_scatter(
            x=value,
            y=rows["site"].map(escape_plotly_text),
            error_x={"array": high - value, "arrayminus": value - low, "thickness": 1.5},
            mode="markers",
            orientation="h",
            name=title,
            marker={"color": ADJUSTMENT_COLORS[adjustment], "symbol": _SYMBOLS[adjustment], "size": 9},
            hovertemplate="%{x:.0f} nm",
        )
    figure.add_vline(0, line={"color": GREY, "dash": "dot"})
    figure.update_layout(scattermode="group", scattergap=0.5)
    return figure.update_yaxes(type="category", autorange="reversed")
