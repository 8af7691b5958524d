"""The values that a figure plots. A page's Plotly figure and a manuscript's both take them from here."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gbmcore.statistics.scores import CLASSES
from gbmcore.study.results.tables import MEAN_OF_MEDIANS_COLUMN, format_value
from gbmcore.study.results.wording import format_equation

NO_CLASS = "no class"
TRAINING_GROUPS = ("In training", "Outside training", "Training unknown")
BLAND_ALTMAN_LEVELS = {"upper_limit_nm": "Upper limit", "bias_nm": "Bias", "lower_limit_nm": "Lower limit"}


def select_training_groups(pairs: pd.DataFrame) -> list[np.ndarray]:
    """Return a boolean mask over `pairs` for each of TRAINING_GROUPS."""
    in_training = pairs["in_training"].astype("boolean")
    selections = (in_training.fillna(False), ~in_training.fillna(True), in_training.isna())
    return [selection.to_numpy(bool) for selection in selections]


def compute_error_bars(pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y of one line, broken by NaN, that draws ± SD on both axes of each of `pairs`."""
    x, y, x_sd, y_sd = (
        pairs[["automatic_nm", "manual_nm", "automatic_sd_nm", "manual_sd_nm"]].to_numpy(float).T
    )
    gap = np.full(len(pairs), np.nan)
    return (
        np.column_stack([x - x_sd, x + x_sd, gap, x, x, gap]).ravel(),
        np.column_stack([y, y, gap, y - y_sd, y + y_sd, gap]).ravel(),
    )


def compute_regression_line(pairs: pd.DataFrame, statistics: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the span of `pairs`, and the line of `statistics` at its ends: NaN if there is no line."""
    values_nm = pairs[["automatic_nm", "manual_nm"]].to_numpy(float)
    span = np.array([values_nm.min(), values_nm.max()])
    return span, statistics["slope"] * span + statistics["intercept_nm"]


def format_regression(statistics: pd.Series) -> str:
    """Return, for example, "y = 0.93x + 30; R² = 0.85; n = 89"."""
    count = f"n = {statistics['pairs']:,}"
    if pd.isna(statistics["slope"]):
        return count
    return (
        f"{format_equation(statistics)}; R² = {format_value('r_squared', statistics['r_squared'])}; {count}"
    )


def compute_bland_altman_points(pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, and automatic − manual, of each of `pairs`."""
    automatic, manual = pairs[["automatic_nm", "manual_nm"]].to_numpy(float).T
    return (automatic + manual) / 2, automatic - manual


def compute_bland_altman_range(differences_nm: np.ndarray, statistics: pd.Series) -> tuple[float, float]:
    """Return the y axis's range. With few patients the intervals are many times wider than the data."""
    levels = [*differences_nm, statistics["lower_limit_nm"], statistics["upper_limit_nm"]]
    padding = max(np.ptp(levels) / 3, 1)
    return min(levels) - padding, max(levels) + padding


def count_class_patients(cohort: pd.DataFrame) -> list[int]:
    return cohort.groupby("gbm_class")["patient_id"].nunique().reindex(CLASSES, fill_value=0).tolist()


def iterate_class_thickness(cohort: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """Yield the name and the thicknesses of each class of `cohort` that has a biopsy, then of NO_CLASS."""
    classes = cohort["gbm_class"].fillna(NO_CLASS)
    for name in (*CLASSES, NO_CLASS):
        if len(values_nm := cohort[MEAN_OF_MEDIANS_COLUMN][classes == name]):
            yield name, values_nm


def build_confusion_matrix(cells: pd.DataFrame) -> list[list[int]]:
    """Return one evaluation's rows of the table `confusion` as a matrix, with a row per true class."""
    counts = cells.set_index(["gbm_class", "predicted_class"])["biopsies"]
    return [[int(counts[true, predicted]) for predicted in CLASSES] for true in CLASSES]


def format_scores(scores: pd.Series) -> str:
    """Return, for example, "Accuracy = 0.76; MCC = 0.63; n = 42"."""
    accuracy, mcc = (format_value(name, scores[name]) for name in ("accuracy", "mcc"))
    return f"Accuracy = {accuracy}; MCC = {mcc}; n = {scores['biopsies']:,}"


def sort_sites(sites: pd.Series) -> list[str]:
    """Return the distinct `sites` in order, with "Site 2" before "Site 10"."""
    names = sites.dropna().unique().tolist()
    is_coded = all(name.removeprefix("Site ").isdecimal() for name in names)
    return sorted(names, key=lambda name: (len(name) * is_coded, name))


def format_variable(row: pd.Series) -> str:
    """Return the name of the clinical variable of `row`, with its unit."""
    return row["variable"] if pd.isna(row["unit"]) else f"{row['variable']} ({row['unit']})"
