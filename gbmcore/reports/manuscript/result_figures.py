"""Agreement (Figure 3 of Curti et al. 2025), classification (their Figure 4) and the rounds."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from gbmcore.reports.figures import values
from gbmcore.reports.figures.agreement import TRAINING_COLORS
from gbmcore.reports.figures.theme import BLUE, CLASS_COLORS, GREY, ORANGE
from gbmcore.reports.manuscript import image_panels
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
from gbmcore.statistics.estimates import get_estimate_columns
from gbmcore.statistics.scores import CLASSES
from gbmcore.study.results import agreement, classes
from gbmcore.study.results.example import ExampleImage
from gbmcore.study.results.tables import MEAN_OF_MEDIANS_COLUMN, Tables, get_overall_row
from gbmcore.study.results.wording import format_count, format_quantity

BOX_LEGEND = "boxes show the median and quartiles, and whiskers extend to at most 1.5 interquartile ranges"
_TRAINING_MARKERS = ("s", "o", "D")
_TRAINING_PHRASES = {True: "a patient in training", False: "a patient outside training", None: "one patient"}
_CLASS_TITLES = [name.capitalize() for name in CLASSES]


def plot_agreement(tables: Tables, example: ExampleImage | None) -> ManuscriptFigure | None:
    pairs, row = tables["pairs"], get_overall_row(tables["agreement"], comparison=agreement.EVERY_PATIENT)
    if row is None or pairs.empty:
        return None
    panels, legends = [], []
    if example is None or example.prediction is None:
        figure = plots = create_figure(DOUBLE_COLUMN_MM, 85)
    else:
        heights_mm = [image_panels.compute_panel_height_mm(example, 84) + 7, 85]
        figure = create_figure(DOUBLE_COLUMN_MM, sum(heights_mm))
        images, plots = figure.subfigures(2, height_ratios=heights_mm, squeeze=False)[:, 0]
        masks = {"Drawn mask": example.mask, "Automatic mask": example.prediction}
        for axes, (title, mask) in zip(images.subplots(1, 2), masks.items(), strict=True):
            image_panels.draw_mask(axes, example, mask)
            axes.set_title(title)
        panels.append(images.axes[0])
        legends.append(
            "Mask drawn by a reader (left) and the model's unedited prediction (right) on a micrograph of "
            f"{_TRAINING_PHRASES[example.in_training]}. Scale bars, {image_panels.format_scale_bar(example)}."
        )
    regression_axes, difference_axes = plots.subplots(1, 2)
    _draw_regression(regression_axes, pairs, row)
    _draw_bland_altman(difference_axes, pairs, row)
    plots.legend(*regression_axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    label_panels([*panels, regression_axes, difference_axes])
    shading = " Shading shows their 95% confidence intervals." if _has_separate_intervals(row) else ""
    legends += [
        f"Manual mean against automatic median in {format_count(row['pairs'], 'pair')} from "
        f"{format_count(row['patients'], 'patient')}. Grey bars show ± 1 SD on each axis; the equation is "
        "that of the least-squares line, in nanometres.",
        "Bland–Altman plot of the same pairs, with the bias (solid line) and the limits of agreement (dashed "
        f"lines).{shading} Symbols show whether the model had been trained on the patient.",
    ]
    return ManuscriptFigure(
        "agreement", "Automatic against manual thickness", format_panel_legends(legends), figure
    )


def _draw_regression(axes: Axes, pairs: pd.DataFrame, row: pd.Series) -> None:
    axes.plot(*values.compute_error_bars(pairs), color=GREY, linewidth=0.4, alpha=0.45)
    _draw_pairs(axes, pairs, *pairs[["automatic_nm", "manual_nm"]].to_numpy(float).T)
    span, fitted = values.compute_regression_line(pairs, row)
    axes.plot(span, fitted, color="black", label="Least-squares line")
    axes.plot(span, span, color=GREY, linestyle=":", label="Line of identity")
    limits = min(axes.get_xlim() + axes.get_ylim()), max(axes.get_xlim() + axes.get_ylim())
    axes.set(xlabel="Automatic median (nm)", ylabel="Manual mean (nm)", xlim=limits, ylim=limits)
    axes.set_title(values.format_regression(row), loc="right")


def _has_separate_intervals(row: pd.Series) -> bool:
    """Return whether the bias and both limits have intervals, which do not overlap as those of few do."""
    return row["lower_limit_high_nm"] < row["bias_low_nm"] and row["bias_high_nm"] < row["upper_limit_low_nm"]


def _draw_bland_altman(axes: Axes, pairs: pd.DataFrame, row: pd.Series) -> None:
    means, differences = values.compute_bland_altman_points(pairs)
    _draw_pairs(axes, pairs, means, differences)
    for name, title in values.BLAND_ALTMAN_LEVELS.items():
        level, low, high = row[list(get_estimate_columns(name))]
        if _has_separate_intervals(row):
            axes.axhspan(low, high, color=GREY, alpha=0.13, linewidth=0)
        axes.axhline(level, color="black", linewidth=0.7, linestyle="-" if name == "bias_nm" else "--")
        label = f"{title}\n{format_quantity(name, level)}"
        axes.text(1.02, level, label, transform=axes.get_yaxis_transform(), va="center")
    axes.set(
        xlabel="Mean of automatic and manual (nm)",
        ylabel="Automatic − manual (nm)",
        ylim=values.compute_bland_altman_range(differences, row),
    )
    axes.set_title(f"n = {row['pairs']:,}", loc="right")


def _draw_pairs(axes: Axes, pairs: pd.DataFrame, x: np.ndarray, y: np.ndarray) -> None:
    for is_selected, name, color, marker in zip(
        values.select_training_groups(pairs),
        values.TRAINING_GROUPS,
        TRAINING_COLORS,
        _TRAINING_MARKERS,
        strict=True,
    ):
        if is_selected.any():
            fill = color if marker == "o" else "none"
            axes.plot(x[is_selected], y[is_selected], marker, color=color, mfc=fill, markersize=3, label=name)


def plot_classification(tables: Tables) -> ManuscriptFigure | None:
    scores = get_overall_row(tables["classification"], evaluation=classes.CROSS_VALIDATED)
    cohort = (
        tables["patients"] if scores is None else classes.select_training_biopsies(tables["svm_predictions"])
    )
    cohort = cohort.dropna(subset=["gbm_class", MEAN_OF_MEDIANS_COLUMN])
    if cohort.empty:
        return None
    figure = create_figure(DOUBLE_COLUMN_MM, 66)
    widths = [2, 3] if scores is None else [2, 2.7, 3]
    panels = figure.subplots(1, len(widths), width_ratios=widths).tolist()
    colors = [CLASS_COLORS[name] for name in CLASSES]
    panels[0].bar_label(
        panels[0].bar(_CLASS_TITLES, values.count_class_patients(cohort), color=colors), padding=2
    )
    panels[0].set(xlabel="Pathologist's class", ylabel="Patients", ymargin=0.1)
    panels[0].yaxis.set_major_locator(MaxNLocator(5, integer=True))
    for name, values_nm in values.iterate_class_thickness(cohort):
        draw_box(panels[1], CLASSES.index(name), values_nm.to_numpy())
        draw_class_points(panels[1], np.array(CLASSES.index(name)), values_nm.to_numpy(), name)
    panels[1].set_xticks(range(len(CLASSES)), _CLASS_TITLES)
    panels[1].set(xlabel="Pathologist's class", ylabel="Thickness (nm)", xlim=(-0.6, 2.6))
    legends = [
        "Number of patients in each class.",
        f"Thickness by class. Each point is a biopsy; {BOX_LEGEND}.",
    ]
    if scores is not None:
        cells = tables["confusion"][tables["confusion"]["evaluation"] == classes.CROSS_VALIDATED]
        _draw_confusion_matrix(panels[2], np.array(values.build_confusion_matrix(cells)))
        panels[2].set_title(values.format_scores(scores), loc="right")
        legends.append(
            f"Confusion matrix of the support vector machine (SVM) in {tables['svm']['folds'].iloc[0]}-fold "
            "cross-validation, in biopsies. MCC, Matthews correlation coefficient."
        )
    label_panels(panels)
    title = "Classification as thin, normal or thick"
    return ManuscriptFigure("classification", title, format_panel_legends(legends), figure)


def _draw_confusion_matrix(axes: Axes, counts: np.ndarray) -> None:
    colormap = LinearSegmentedColormap.from_list("counts", ["white", BLUE])
    axes.pcolormesh(range(len(CLASSES)), range(len(CLASSES)), counts, cmap=colormap, vmin=0)
    for (row, col), count in np.ndenumerate(counts):
        color = "white" if count > 0.7 * counts.max() else "black"
        axes.text(col, row, f"{count:,}", ha="center", va="center", color=color, fontsize="large")
    axes.set_xticks(range(len(CLASSES)), _CLASS_TITLES)
    axes.set_yticks(range(len(CLASSES)), _CLASS_TITLES)
    axes.set(xlabel="Class by the SVM", ylabel="Pathologist's class", ylim=(len(CLASSES) - 0.5, -0.5))
    axes.spines[:].set_visible(True)


def plot_rounds(tables: Tables) -> ManuscriptFigure | None:
    rounds, svm_rounds = tables["rounds"], tables["svm_rounds"]
    if rounds.empty:  # as it is for a site-confined account
        return None
    drawers: dict[str, Callable[[Axes], None]] = {}  # by legend
    if rounds[["drawn_f1", "accepted_f1"]].notna().any(axis=None):
        remarks = {
            "drawn_f1": " The drawn masks are of patients outside training, and the same in every round.",
            "accepted_f1": " Scores on accepted patches are optimistic, because a model had proposed them.",
        }
        legend = "Dice coefficient of each round's model."
        legend += "".join(text for name, text in remarks.items() if rounds[name].notna().any())
        series = {"drawn_f1": "Drawn masks", "accepted_f1": "Accepted patches"}
        drawers[legend] = partial(_draw_series, rounds, series, "Dice coefficient")
    if not tables["patch_acceptance"].empty:
        legend = "Fraction of the patches with membrane that readers had accepted unchanged, cumulatively."
        drawers[legend] = partial(
            _draw_series, rounds, {"share": "Accepted unchanged"}, "Fraction of patches"
        )
    if len(svm_rounds) > 1 or (drawers and len(svm_rounds)):
        legend = (
            "Cross-validated accuracy and Matthews correlation coefficient (MCC) of the classifier on each "
            "round's own predictions, for the same "
            f"{format_count(svm_rounds['patients'].iloc[0], 'patient')}. Bars show 95% confidence intervals."
        )
        drawers[legend] = partial(_draw_series, svm_rounds, {"accuracy": "Accuracy", "mcc": "MCC"}, "Score")
    if not drawers:
        return None
    figure = create_figure(DOUBLE_COLUMN_MM if len(drawers) > 1 else SINGLE_COLUMN_MM, 68)
    panels = figure.subplots(1, len(drawers), squeeze=False)[0].tolist()
    for axes, draw in zip(panels, drawers.values(), strict=True):
        draw(axes)
        axes.set_xlim(rounds["round"].min() - 0.5, rounds["round"].max() + 0.5)
    label_panels(panels)
    return ManuscriptFigure(
        "rounds", "Rounds of active learning", format_panel_legends(list(drawers)), figure
    )


def _draw_series(table: pd.DataFrame, series: dict[str, str], y_title: str, axes: Axes) -> None:
    """Draw the columns `series` of `table` by round, with an interval where the table has one."""
    for (name, title), color, marker, side in zip(
        series.items(), (BLUE, ORANGE), "os", (-1, 1), strict=False
    ):
        value, low, high = table.reindex(columns=get_estimate_columns(name)).to_numpy(float).T
        if not np.isnan(value).all():
            has_interval = not np.isnan(low).all()
            x = table["round"].to_numpy(float) + 0.06 * side * has_interval  # so that the bars do not overlap
            axes.plot(x, value, marker=marker, color=color, label=title, clip_on=False)
            axes.vlines(x, low, high, color=color, linewidth=0.7)
    axes.set(xlabel="Round", ylabel=y_title, ylim=(min(0, axes.get_ylim()[0]), 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), borderaxespad=0.4)
