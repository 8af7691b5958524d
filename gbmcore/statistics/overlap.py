"""Scores of predicted masks against drawn ones, with intervals by patient."""

import numpy as np
from numpy.typing import ArrayLike

from gbmcore.statistics.estimates import Estimate
from gbmcore.statistics.intervals import LOG, LOGIT, Jackknife


def estimate_overlap_scores(
    *, intersection_px: ArrayLike, total_px: ArrayLike, error_nm: ArrayLike, patients: ArrayLike
) -> dict[str, Estimate]:
    """Return Dice and IoU over all pixels, and the bias and mean absolute error over images.

    Each argument has an entry per image. `total_px` is the sum of both masks' areas, and `error_nm` is NaN
    where either mask has no thickness.
    """
    areas_px = np.column_stack([intersection_px, total_px]).astype(float)
    errors_nm = np.asarray(error_nm, float)
    is_measured, errors_nm = np.isfinite(errors_nm), np.nan_to_num(errors_nm)
    areas = Jackknife(areas_px, patients, weights=areas_px[:, 1])
    errors = Jackknife(
        np.column_stack([is_measured, errors_nm, np.abs(errors_nm)]), patients, weights=is_measured
    )
    intersection, total = areas.totals.T
    image_count, signed_error, absolute_error = errors.totals.T
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "dice": areas.compute_estimate(2 * intersection / total, LOGIT),
            "iou": areas.compute_estimate(intersection / (total - intersection), LOGIT),
            "bias_nm": errors.compute_estimate(signed_error / image_count),
            "mean_absolute_error_nm": errors.compute_estimate(absolute_error / image_count, LOG),
        }
