"""Classification scores against the pathologist's classes, with intervals clustered by patient."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from gbmcore.statistics.estimates import Estimate
from gbmcore.statistics.intervals import correct_for_chance, estimate_proportion

CLASSES = ("thin", "normal", "thick")


@dataclass(frozen=True)
class Scores:
    """`confusion` has the pathologist's class in rows and the predicted one in columns, both as CLASSES."""

    confusion: np.ndarray
    accuracy: Estimate
    balanced_accuracy: Estimate
    mcc: Estimate
    sensitivity: dict[str, Estimate]
    specificity: dict[str, Estimate]


def score_classification(
    truth: ArrayLike, predicted: ArrayLike, patients: ArrayLike, *, fold_count: int = 0
) -> Scores:
    """Score one or more predictions. `fold_count` is that of their cross-validation, or 0 for none."""
    estimate_rate = partial(estimate_proportion, variance_inflation=_compute_variance_inflation(fold_count))
    truth, predicted, patients = np.asarray(truth), np.asarray(predicted), np.asarray(patients)
    confusion = _count_confusion(truth, predicted)
    accuracy = estimate_rate(truth == predicted, patients)
    sensitivity = {
        name: estimate_rate(predicted[truth == name] == name, patients[truth == name]) for name in CLASSES
    }
    specificity = {
        name: estimate_rate(predicted[truth != name] != name, patients[truth != name]) for name in CLASSES
    }
    return Scores(
        confusion=confusion,
        accuracy=accuracy,
        balanced_accuracy=_average_estimates(sensitivity.values()),
        mcc=_estimate_mcc(confusion, accuracy),
        sensitivity=sensitivity,
        specificity=specificity,
    )


def compute_point_scores(truth: ArrayLike, predicted: ArrayLike) -> dict[str, float | None]:
    """Return accuracy, balanced accuracy and MCC without intervals."""
    confusion = _count_confusion(np.asarray(truth), np.asarray(predicted))
    correct_counts, true_counts = confusion.diagonal(), confusion.sum(axis=1)
    accuracy = float(correct_counts.sum() / true_counts.sum())
    return {
        "accuracy": accuracy,
        "balanced_accuracy": float(np.mean(correct_counts[true_counts > 0] / true_counts[true_counts > 0])),
        "mcc": _estimate_mcc(confusion, Estimate(accuracy)).value,
    }


def estimate_accuracy_difference(
    truth: ArrayLike, first: ArrayLike, second: ArrayLike, patients: ArrayLike, *, fold_count: int = 0
) -> Estimate:
    """Return the accuracy of the predictions `first` minus that of `second`, on the same biopsies.

    The two intervals are combined by MOVER (Newcombe 1998). `fold_count` is that of `first`.
    """
    is_correct = [np.asarray(truth) == np.asarray(predicted) for predicted in (first, second)]
    inflation = _compute_variance_inflation(fold_count)
    first_bounds, second_bounds = (
        np.array(astuple(estimate_proportion(each, patients, variance_inflation=inflation)))
        for each in is_correct
    )
    correlation = 0.0
    if all(each.any() and not each.all() for each in is_correct):
        correlation = float(np.corrcoef(*is_correct)[0, 1])
        if correlation > 0:  # Newcombe's continuity correction: identical predictions still leave doubt
            correction = 0.5 / (len(is_correct[0]) * np.std(is_correct[0]) * np.std(is_correct[1]))
            correlation = max(correlation - correction, 0)
    first_margins = np.abs(first_bounds[1:] - first_bounds[0])
    second_margins = np.abs(second_bounds[:0:-1] - second_bounds[0])  # its upper bound lowers the difference
    below, above = np.sqrt(
        first_margins**2 + second_margins**2 - 2 * correlation * first_margins * second_margins
    )
    difference = float(first_bounds[0] - second_bounds[0])
    return Estimate(difference, float(difference - below), float(difference + above))


def _compute_variance_inflation(fold_count: int) -> float:
    """Folds share training data, which correlates their errors (Nadeau and Bengio 2003)."""
    return 1 + fold_count / (fold_count - 1) if fold_count else 1


def _count_confusion(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    true_one_hot, predicted_one_hot = (
        np.array([labels == name for name in CLASSES], int) for labels in (truth, predicted)
    )
    return true_one_hot @ predicted_one_hot.T


def _estimate_mcc(confusion: np.ndarray, accuracy: Estimate) -> Estimate:
    """Return MCC and its interval. Given the class frequencies, it is linear in `accuracy`."""
    true, predicted = (confusion.sum(axis=axis) / confusion.sum() for axis in (1, 0))
    scale = float(np.sqrt((1 - true @ true) * (1 - predicted @ predicted)))
    if scale == 0:
        return Estimate(0.0)  # one side is constant; scikit-learn also gives 0
    return correct_for_chance(accuracy, chance=float(true @ predicted), scale=scale)


def _average_estimates(estimates: Iterable[Estimate]) -> Estimate:
    """Return the mean of the defined `estimates`, combining their intervals by MOVER (Zou 2008)."""
    values, lows, highs = np.array([astuple(each) for each in estimates if each.value is not None]).T
    below, above = (np.linalg.norm(bounds - values) / len(values) for bounds in (lows, highs))
    return Estimate(float(values.mean()), float(values.mean() - below), float(values.mean() + above))
