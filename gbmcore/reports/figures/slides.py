"""A figure of light microscopy against thickness."""

import pandas as pd
import plotly.graph_objects as go

from gbmcore.reports.figures.theme import BLUE, create_figure
from gbmcore.study.results.tables import MEAN_OF_MEDIANS_COLUMN

AXIS_TITLES = {
    "sclerotic_fraction": "Globally sclerotic glomeruli (%)",
    "ifta_fraction": "IFTA (% of the cortex)",
}


def plot_against_thickness(biopsies: pd.DataFrame, metric: str) -> go.Figure:
    """Plot `metric`, a key of AXIS_TITLES, for the `biopsies` of `join_thickness`."""
    return create_figure("GBM thickness (nm)", AXIS_TITLES[metric]).add_scatter(
        x=biopsies[MEAN_OF_MEDIANS_COLUMN],
        y=100 * biopsies[metric],
        mode="markers",
        marker={"color": BLUE, "size": 8},
        hovertemplate="%{x:.0f} nm, %{y:.0f}%<extra></extra>",
    )
