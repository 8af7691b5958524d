"""Figures of round progress, training curves and per-image model errors."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from gbmcore.reports.figures.theme import (
    BLUE,
    GREY,
    GRID,
    INK,
    ORANGE,
    PURPLE,
    SKY,
    VERMILION,
    create_figure,
    escape_plotly_text,
)
from gbmcore.segmentation import TrainingProgress
from gbmcore.store.labels import format_image_label
from gbmcore.study.review.rounds import Round

_OUTCOMES = (
    ("accepted", "Accepted unchanged", BLUE, ""),
    ("fixed", "Fixed", SKY, "/"),
    ("rejected", "Rejected", VERMILION, "x"),
    ("disputed", "Disputed", PURPLE, "."),
    ("waiting", "Not reviewed", GRID, ""),
)
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "triangle-down", "star")


def plot_round_progress(rounds: Sequence[Round], target_fraction: float) -> go.Figure:
    figure = create_figure("Patches that hold membrane (%)", "", height=135 + 36 * len(rounds))
    names = [
        f"Round {round_.number} ({'' if round_.closed else 'open; '}images: {round_.progress.images:,})"
        for round_ in rounds
    ]
    for outcome, name, colour, pattern in _OUTCOMES:
        counts = [getattr(round_.progress, outcome) for round_ in rounds]
        if any(counts):
            figure.add_bar(
                x=[
                    100 * count / max(round_.progress.patches, 1)
                    for count, round_ in zip(counts, rounds, strict=True)
                ],
                y=names,
                customdata=counts,
                name=name,
                orientation="h",
                marker={
                    "color": colour,
                    "pattern": {"shape": pattern, "solidity": 0.12, "fillmode": "overlay"},
                },
                hovertemplate="%{customdata} patches, %{x:.0f}%",
            )
    figure.add_vline(
        100 * target_fraction,
        line={"color": INK, "dash": "dash"},
        annotation={"text": f"Target {target_fraction:.0%}", "bgcolor": "white"},
        annotation_position="bottom right",
    )
    figure.update_layout(barmode="stack", showlegend=True, legend_traceorder="normal")
    return figure.update_xaxes(range=[0, 100]).update_yaxes(autorange="reversed", ticks="")


def plot_training_curve(epochs: Sequence[TrainingProgress], score: str, title: str) -> go.Figure:
    """Plot `score` (loss, iou or f1) by epoch, for the training set and, if recorded, the test set."""
    figure = create_figure("Epoch", title, height=260)
    for field, name, colour, dash in (
        (score, "Training", BLUE, "solid"),
        (f"test_{score}", "Test", ORANGE, "dash"),
    ):
        values = [getattr(epoch, field, None) for epoch in epochs]
        if any(value is not None for value in values):
            figure.add_scatter(
                x=[epoch.epoch for epoch in epochs],
                y=values,
                name=name,
                mode="lines+markers",
                line={"color": colour, "dash": dash},
                marker={"size": 4},
            )
    figure.update_xaxes(rangemode="tozero", dtick=max(1, epochs[-1].epoch // 6))
    return figure.update_layout(showlegend=True).update_yaxes(rangemode="tozero")


def plot_thickness_errors(scores: pd.DataFrame) -> go.Figure:
    """Plot each model's error against the drawn thickness. A constant prediction has a slope of -1."""
    figure = create_figure("Median of the drawn mask (nm)", "Model − drawn (nm)", height=340)
    for index, ((_, name), rows) in enumerate(scores.groupby(["model_id", "model"])):
        figure.add_scatter(
            x=rows.drawn_nm,
            y=rows.predicted_nm - rows.drawn_nm,
            text=rows.image_id.map(format_image_label),
            name=escape_plotly_text(name),
            mode="markers",
            marker={"symbol": _SYMBOLS[index % len(_SYMBOLS)], "size": 9},
        )
    return figure.add_hline(0, line={"color": GREY, "dash": "dot"}).update_layout(showlegend=True)
