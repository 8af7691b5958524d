"""The stratification of patients: Figure 4 of Curti et al. 2025, and the classifier over rounds."""

import pandas as pd
import plotly.graph_objects as go

from gbmcore.reports.figures import values
from gbmcore.reports.figures.theme import (
    BLUE,
    CLASS_COLORS,
    CLASS_SYMBOLS,
    GREY,
    MAX_POINT_COUNT,
    ORANGE,
    create_figure,
)
from gbmcore.statistics.estimates import get_estimate_columns
from gbmcore.statistics.pooling import compute_quartiles
from gbmcore.statistics.scores import CLASSES

HEIGHT = 330
_SCORES = (("accuracy", "Accuracy", BLUE, "circle"), ("mcc", "MCC", ORANGE, "square"))


def plot_class_sizes(cohort: pd.DataFrame) -> go.Figure:
    figure = create_figure("Pathologist's class", "Patients", height=HEIGHT)
    sizes = values.count_class_patients(cohort)
    figure.add_bar(x=CLASSES, y=sizes, text=sizes, marker_color=[CLASS_COLORS[name] for name in CLASSES])
    figure.update_yaxes(dtick=1 if max(sizes) < 10 else None)  # integer ticks
    return figure


def plot_thickness_by_class(cohort: pd.DataFrame) -> go.Figure:
    figure = create_figure("Pathologist's class", "Median thickness (nm)", height=HEIGHT)
    for name, values_nm in values.iterate_class_thickness(cohort):
        marker = {"color": CLASS_COLORS.get(name, GREY), "symbol": CLASS_SYMBOLS.get(name, "x")}
        add_box(figure, name, values_nm, marker, total_count=len(cohort))
    return figure


def add_box(
    figure: go.Figure, name: str, samples: pd.Series, marker: dict[str, str], *, total_count: int
) -> None:
    """Add a box of `samples`. It shows every point if the figure's `total_count` allows."""
    # Plotly's own quartile methods all differ from that of the tables.
    lower, median, upper = compute_quartiles(samples)
    figure.add_box(
        x=[name],
        y=[samples.tolist()],
        q1=[lower],
        median=[median],
        q3=[upper],
        name=name,
        boxpoints="all" if total_count <= MAX_POINT_COUNT else "outliers",
        pointpos=0,
        jitter=0.5,
        marker=marker,
        yhoverformat=".0f",
        showlegend=False,
    )


def plot_confusion_matrix(confusion: pd.DataFrame) -> go.Figure:
    """Plot `confusion`, which has a row per cell: `gbm_class`, `predicted_class` and `biopsies`."""
    figure = create_figure("Predicted class", "Pathologist's class", height=HEIGHT)
    figure.add_heatmap(
        z=values.build_confusion_matrix(confusion),
        x=CLASSES,
        y=CLASSES,
        zmin=0,
        texttemplate="%{z}",
        textfont={"size": 16},
        colorscale=[(0, "white"), (1, BLUE)],
        showscale=False,
        hovertemplate="%{z} %{y} called %{x}<extra></extra>",
    )
    return figure.update_yaxes(autorange="reversed", showgrid=False).update_xaxes(showgrid=False)


def plot_class_agreement(class_pairs: pd.DataFrame) -> go.Figure:
    """Plot the counts of the table `class_pairs` as a confusion matrix."""
    cells = pd.MultiIndex.from_product([CLASSES, CLASSES], names=["gbm_class", "predicted_class"])
    counts = class_pairs.groupby(["manual_class", "automatic_class"]).size().reindex(cells, fill_value=0)
    figure = plot_confusion_matrix(counts.reset_index(name="biopsies"))
    return figure.update_layout(xaxis_title_text="Automatic class", yaxis_title_text="Manual class")


def plot_svm_rounds(rounds: pd.DataFrame) -> go.Figure:
    """Plot accuracy and MCC with their intervals, from `rounds`, the svm_rounds table."""
    figure = create_figure("Round", "Score (1 is perfect)", height=HEIGHT)
    for shift, (column, name, color, symbol) in zip((-0.03, 0.03), _SCORES, strict=True):
        value, low, high = rounds[[*get_estimate_columns(column)]].to_numpy(float).T
        figure.add_scatter(
            x=rounds["round"].to_numpy(float) + shift,  # side by side, so that the intervals do not overlap
            y=value,
            error_y={"array": high - value, "arrayminus": value - low, "thickness": 1},
            mode="lines+markers",
            name=name,
            marker={"color": color, "symbol": symbol, "size": 9},
            hovertemplate="%{y:.2f}",
        )
    first, last = rounds["round"].min(), rounds["round"].max()
    return figure.update_xaxes(dtick=1, range=[first - 0.5, last + 0.5]).update_yaxes(rangemode="tozero")
