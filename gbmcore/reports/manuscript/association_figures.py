"""Thickness by site, and against numeric clinical variables."""

import math
import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gbmcore.reports.figures import values
from gbmcore.reports.figures.sites import ADJUSTMENT_COLORS, ADJUSTMENT_TITLES
from gbmcore.reports.figures.theme import BLUE, GREY
from gbmcore.reports.manuscript.drawing import (
    DOUBLE_COLUMN_MM,
    SINGLE_COLUMN_MM,
    ManuscriptFigure,
    create_figure,
    draw_box,
    draw_class_points,
    format_panel_legends,
    label_panels,
)
from gbmcore.reports.manuscript.result_figures import BOX_LEGEND
from gbmcore.statistics.estimates import get_estimate_columns
from gbmcore.study.results.clinical import join_clinical_outcomes
from gbmcore.study.results.methods import has_rows
from gbmcore.study.results.sites import select_site_biopsies
from gbmcore.study.results.tables import MEAN_OF_MEDIANS_COLUMN, Tables, format_estimate

MAX_CLINICAL_PANEL_COUNT = 6
MAX_UPRIGHT_SITE_COUNT = 4  # more names do not fit side by side


def plot_sites(tables: Tables) -> ManuscriptFigure | None:
    if not has_rows(tables, "site_differences"):
        return None
    biopsies = select_site_biopsies(tables["patients"])
    differences = tables["site_differences"].dropna(subset="difference_nm")
    height_mm = min(max(78, 40 + 9 * differences["site"].nunique()), 220)
    figure = create_figure(DOUBLE_COLUMN_MM if len(differences) else SINGLE_COLUMN_MM, height_mm)
    panels = figure.subplots(1, 2 if len(differences) else 1, squeeze=False)[0].tolist()
    _draw_site_boxes(panels[0], biopsies)
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="outside lower left",
        ncols=2,
        title="Pathologist's class",
        alignment="left",
    )
    legends = [f"Thickness at each site. Each point is a biopsy; {BOX_LEGEND}."]
    if len(differences):
        _draw_site_differences(panels[1], differences)
        figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower right")
        legends.append("Mean difference from the largest site, with its 95% confidence interval.")
    label_panels(panels)
    return ManuscriptFigure("sites", "Thickness by site", format_panel_legends(legends), figure)


def _format_site(site: str) -> str:
    return textwrap.fill(site, 12, max_lines=3, placeholder="…")


def _draw_site_boxes(axes: Axes, biopsies: pd.DataFrame) -> None:
    sites = values.sort_sites(biopsies["site"])
    positions = biopsies["site"].map(sites.index)
    for position in range(len(sites)):
        draw_box(axes, position, biopsies[MEAN_OF_MEDIANS_COLUMN][positions == position].to_numpy())
    for name, values_nm in values.iterate_class_thickness(biopsies):
        draw_class_points(axes, positions[values_nm.index].to_numpy(), values_nm.to_numpy(), name)
    rotation = 90 if len(sites) > MAX_UPRIGHT_SITE_COUNT else 0
    axes.set_xticks(range(len(sites)), map(_format_site, sites), rotation=rotation)
    axes.set(ylabel="Thickness (nm)", xlim=(-0.6, len(sites) - 0.4))
    axes.set_title(f"n = {len(biopsies):,}", loc="right")


def _draw_site_differences(axes: Axes, differences: pd.DataFrame) -> None:
    sites = values.sort_sites(differences["site"])
    axes.axvline(0, color=GREY, linestyle=":")
    for (adjustment, title), offset, marker in zip(
        ADJUSTMENT_TITLES.items(), (-0.22, 0, 0.22), "Dos", strict=True
    ):
        if len(rows := differences[differences["adjustment"] == adjustment]):
            value, low, high = rows[list(get_estimate_columns("difference_nm"))].to_numpy(float).T
            y, color = (
                np.array([sites.index(site) for site in rows["site"]]) + offset,
                ADJUSTMENT_COLORS[adjustment],
            )
            axes.hlines(y, low, high, color=color)
            axes.plot(value, y, marker, color=color, label=title)
    axes.set_yticks(range(len(sites)), map(_format_site, sites))
    reference = differences["reference_site"].iloc[0]
    axes.set(xlabel=textwrap.fill(f"Difference from {reference} (nm)", 45), ylim=(len(sites) - 0.5, -0.5))


def plot_clinical_variables(tables: Tables) -> ManuscriptFigure | None:
    if not has_rows(tables, "clinical_associations"):
        return None
    correlations = tables["clinical_associations"].dropna(subset="spearman_rho")
    correlations = correlations[correlations["outcome"] == MEAN_OF_MEDIANS_COLUMN]
    if (plotted := correlations.head(MAX_CLINICAL_PANEL_COUNT)).empty:
        return None
    column_count = 2 if len(plotted) == 4 else min(len(plotted), 3)
    row_count = math.ceil(len(plotted) / column_count)
    figure = create_figure(DOUBLE_COLUMN_MM if column_count > 1 else SINGLE_COLUMN_MM, 6 + 62 * row_count)
    points = join_clinical_outcomes(tables).dropna(subset=MEAN_OF_MEDIANS_COLUMN)
    for index, (_, row) in enumerate(plotted.iterrows(), start=1):
        axes = figure.add_subplot(row_count, column_count, index)
        of_variable = points[points["variable"] == row["variable"]]
        for marker, rows in of_variable.groupby(of_variable["censoring"].fillna("o")):  # or "<" and ">"
            fill = BLUE if marker == "o" else "none"
            axes.plot(
                rows["number"], rows[MEAN_OF_MEDIANS_COLUMN], marker, color=BLUE, mfc=fill, markersize=3
            )
        axes.set(xlabel=textwrap.fill(values.format_variable(row), 32), ylabel="Thickness (nm)")
        axes.locator_params(nbins=5)
        axes.set_title(f"ρ = {format_estimate(row, 'spearman_rho')}\nn = {row['biopsies']:,}", loc="right")
    label_panels(figure.axes)
    sentences = [
        "Each point is a biopsy; ρ is Spearman's rank correlation, with its 95% confidence interval."
    ]
    if plotted["censored_biopsies"].any():
        sentences.append("An open triangle is a value beyond a reporting limit, drawn at that limit.")
    if len(plotted) < len(correlations):
        sentences.append("Only the first variables in alphabetical order are shown.")
    return ManuscriptFigure("clinical", "Thickness against clinical variables", " ".join(sentences), figure)
