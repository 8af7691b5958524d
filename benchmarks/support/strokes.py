"""Simulated readers' strokes along a mask, and the accuracy of snapping them."""

from contextlib import suppress

import cv2
import numpy as np

from gbmcore.errors import InvalidInputError, NotMeasurableError
from gbmcore.morphometry import snap_stroke, thickness_profile
from gbmcore.morphometry.curves import compute_normals, find_runs, smooth_line

JITTER_PX = 4
STEP_PX = 12


def simulate_strokes(mask, pixel_size, *, offset_px=0.0):
    """Return the center lines of `mask` with sinusoidal jitter, shifted sideways by `offset_px`."""
    profile = thickness_profile(mask, pixel_size)
    stride = max(1, round(STEP_PX * pixel_size.nm_per_px / profile.spacing_nm))
    lines = [profile.points[loop][::stride].astype(float) for loop in find_runs(profile.loop)]
    return [
        line
        + compute_normals(smooth_line(line, 1))
        * (JITTER_PX * np.sin(np.arange(len(line))) + offset_px)[:, None]
        for line in lines
        if len(line) > 3
    ]


def snap_all_strokes(pixels, mask, pixel_size, *, offset_px=0.0):
    """Return the union of the snapped strokes along `mask`. A refused stroke adds nothing."""
    snapped = np.zeros_like(mask)
    for stroke in simulate_strokes(mask, pixel_size, offset_px=offset_px):
        with suppress(InvalidInputError):
            snapped |= snap_stroke(pixels, stroke, pixel_size)
    return snapped


def measure_snap_error(snapped, mask, pixel_size):
    """Return the fraction of `mask` that was snapped, and there the relative error of the median width."""
    if not snapped.any():
        return 0.0, np.nan
    profile = thickness_profile(mask, pixel_size)
    distance_px = cv2.distanceTransform((~snapped).view(np.uint8), cv2.DIST_L2, 5)
    expected = mask & (distance_px <= profile.median_nm / pixel_size.nm_per_px)
    try:
        actual_nm, expected_nm = (
            thickness_profile(each, pixel_size).median_nm for each in (snapped, expected)
        )
    except NotMeasurableError:
        return 0.0, np.nan
    return expected.sum() / mask.sum(), actual_nm / expected_nm - 1


def score_snapping(pixels, mask, pixel_size, *, offset_px=0.0):
    """Return the Dice of the snapped strokes against `mask`, and the relative error of the median."""
    snapped = snap_all_strokes(pixels, mask, pixel_size, offset_px=offset_px)
    dice = 2 * (snapped & mask).sum() / (snapped.sum() + mask.sum())
    return dice, measure_snap_error(snapped, mask, pixel_size)[1]
