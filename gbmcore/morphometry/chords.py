"""Chords across one branch of the medial axis, measured between sub-pixel edges."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gbmcore.morphometry.cleaning import EDGE_LEVEL, SmoothedMask
from gbmcore.morphometry.curves import (
    compute_arc_length,
    compute_normals,
    find_runs,
    interpolate_columns,
    sample_labels,
    sample_profiles,
    smooth_line,
    smooth_values,
)
from gbmcore.morphometry.profile import SampleStatus
from gbmcore.morphometry.skeleton import Branch

SPACING_NM = 25.0
MAX_WIDTH_NM = 5000.0  # several times the thickest diabetic membrane
MAX_CHORD_TO_DIAMETER_RATIO = 1.5  # a longer chord, relative to the inscribed circle, has entered a spur
TAPER_RADIUS_FRACTION = 0.85  # of the branch's radius; below it, a free end is tapering
MIN_SMOOTHING_SIGMA_PX = 7.0  # removes the aliasing of a band that is tilted by 1° or more
SMOOTHING_SIGMA_WIDTHS = 0.35
CUT_MARGIN_PX = 2.0  # masks often stop a pixel or two short of the frame
_SEARCH_STEPS = (20, 4)  # coarse-to-fine edge search


@dataclass(frozen=True)
class Chords:
    """Samples SPACING_NM apart, in the pixels of the full-size mask."""

    points: np.ndarray
    normals: np.ndarray
    widths_px: np.ndarray
    status: np.ndarray  # from the mask's shape alone
    region_status: np.ndarray  # from the excluded regions alone


def measure_branch(
    branch: Branch,
    smoothed: SmoothedMask,
    valid: np.ndarray,
    nm_per_px: float,
    classify_chords: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
) -> Chords | None:
    """Measure the chords perpendicular to `branch`; return None if it is too short for one sample.

    A chord that ends at the border of `valid` gets the status CUT. `classify_chords` takes points, normals
    and widths, and returns their `region_status`.
    """
    if len(branch.points) < 4:
        return None
    unique = slice(-1 if branch.is_closed else None)
    radii = branch.radii_px[unique]
    width = 2 * float(np.median(radii))
    sigma = max(2.5, width / 2)
    points = smooth_line(branch.points[unique], sigma, is_closed=branch.is_closed)
    # The skeleton is only approximately central. A first pass centers it, which corrects the normals.
    forward, backward = _find_edge_distances(smoothed.grayscale, points, compute_normals(points), radii)
    shift = np.where(_is_regular(forward + backward, radii), (forward - backward) / 2, 0)
    points = smooth_line(points + compute_normals(points) * shift[:, None], sigma, is_closed=branch.is_closed)
    normals = compute_normals(points)
    forward, backward = _find_edge_distances(smoothed.grayscale, points, normals, radii)

    positions = compute_arc_length(np.vstack([points, points[:1]]) if branch.is_closed else points)
    length, positions = positions[-1], positions[: len(points)]
    is_regular = _is_regular(forward + backward, radii) & (
        (forward + backward) * smoothed.factor * nm_per_px < MAX_WIDTH_NM
    )
    status = np.where(is_regular, SampleStatus.MEASURED, SampleStatus.IRREGULAR).astype(np.uint8)
    if not branch.is_closed:
        _exclude_branch_ends(status, branch, positions, width)
    points = smoothed.to_mask_points(points)
    forward, backward = (np.where(is_regular, side, radii) * smoothed.factor for side in (forward, backward))
    margin = CUT_MARGIN_PX + smoothed.factor
    for offset in (forward + margin, -backward - margin):
        status[~sample_labels(valid, points + normals * offset[:, None])] = SampleStatus.CUT

    widths = forward + backward
    width_sigma = max(MIN_SMOOTHING_SIGMA_PX / smoothed.factor, SMOOTHING_SIGMA_WIDTHS * width)
    region_status = classify_chords(points, normals, widths)
    # Smoothing stops at an excluded region, whose width may be that of a deposit or of the mesangium.
    for run in find_runs(2 * status + (region_status > SampleStatus.OBLIQUE)):
        if status[run.start] == SampleStatus.MEASURED:
            is_whole_loop = branch.is_closed and run.stop - run.start == len(status)
            widths[run] = smooth_values(widths[run], width_sigma, is_closed=is_whole_loop)

    spacing = SPACING_NM / (nm_per_px * smoothed.factor)
    sample_count = round(length / spacing)
    if not sample_count:
        return None
    sample_positions = (np.arange(sample_count) - (sample_count - 1) / 2) * spacing + length / 2
    nearest = np.rint(np.interp(sample_positions, positions, np.arange(len(positions)))).astype(int)
    return Chords(
        interpolate_columns(sample_positions, positions, points),
        normals[nearest],
        widths[nearest],
        status[nearest],
        region_status[nearest],
    )


def _is_regular(widths: np.ndarray, radii: np.ndarray) -> np.ndarray:
    return widths < MAX_CHORD_TO_DIAMETER_RATIO * 2 * radii + 1  # false for NaN


def _find_edge_distances(
    grayscale: np.ndarray, points: np.ndarray, normals: np.ndarray, radii: np.ndarray
) -> list[np.ndarray]:
    """Return the distances to the edge along and against `normals`; NaN where none is in the search range."""
    points, normals = np.vstack([points, points]), np.vstack([normals, -normals])
    rows = np.arange(len(points))
    start, span = np.zeros(len(points)), np.tile(2.2 * radii + 2, 2)
    has_edge = np.ones(len(points), bool)
    for step_count in _SEARCH_STEPS:
        span = span / step_count
        origin = points + normals * start[:, None]
        values = sample_profiles(grayscale, origin, normals * span[:, None], np.arange(step_count + 1))
        is_outside = values < EDGE_LEVEL
        if step_count == _SEARCH_STEPS[0]:
            has_edge = is_outside.any(axis=1) & ~is_outside[:, 0]
        is_outside[:, 0], is_outside[:, -1] = False, True
        crossing_index = is_outside.argmax(axis=1)
        start = start + (crossing_index - 1) * span
    inner, outer = values[rows, crossing_index - 1].astype(float), values[rows, crossing_index].astype(float)
    distance = start + span * np.clip((inner - EDGE_LEVEL) / np.maximum(inner - outer, 1), 0, 1)
    return np.split(np.where(has_edge, distance, np.nan), 2)


def _exclude_branch_ends(status: np.ndarray, branch: Branch, positions: np.ndarray, width: float) -> None:
    """Mark in `status` one width at each junction, and the taper plus half a width at each free end."""
    for at_junction, step in zip(branch.at_junction, (1, -1), strict=True):
        radii, distance = branch.radii_px[::step], np.abs(positions[::step] - positions[::step][0])
        if at_junction:
            status[::step][distance <= 2 * radii[0]] = SampleStatus.JUNCTION
        else:
            full_radius = np.median(radii[distance <= 4 * width])
            taper_length = distance[np.argmax(radii >= TAPER_RADIUS_FRACTION * full_radius)]
            status[::step][distance <= taper_length + full_radius] = SampleStatus.END
    is_remaining = (status != SampleStatus.END) & (status != SampleStatus.JUNCTION)
    # a blob has a short axis, but is no band
    if is_remaining.any() and np.ptp(positions[is_remaining]) < width:
        status[is_remaining] = SampleStatus.JUNCTION if any(branch.at_junction) else SampleStatus.END
