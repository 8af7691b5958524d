"""Stroke snapping: convert a stroke along a membrane's center line to a mask that follows both edges.

The image is straightened along the stroke. On each side, dynamic programming finds the smoothest path along
the first strong gradient, which is usually the step down into a cell membrane. The midline of the two paths
and their distance are the stroke and the scale of the next pass.

The search runs at two initial scales in both contrast polarities. A stroke is refused unless the polarity is
clear or makes no difference, the two scales agree, and the band passes the checks of `snapping_quality`.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.errors import InvalidInputError
from gbmcore.imaging.calibration import PixelSize
from gbmcore.morphometry.curves import (
    compute_arc_length,
    compute_normals,
    interpolate_columns,
    sample_profiles,
    smooth_line,
    smooth_values,
)
from gbmcore.morphometry.snapping_quality import Band, assess_band, score_polarity

DEFAULT_FIELD_NM = 10_000  # replaces a missing scale, which only sets the initial search step
STROKE_SIGMA_NM = 250.0  # removes hand tremor
MIN_STROKE_LENGTH_PX = 4
PASS_COUNT = 3

# The straightened image has one column per step across the line, and one row per ROW_STEPS along it.
STEP_COUNT = 60  # on either side
STEPS_PER_WIDTH = 32
MIN_STEP_PX = 0.5
ROW_STEPS = 2
BLUR_STEPS = 1.0
BLUR_ROWS = 1.5
BORDER_EDGE_WEIGHT = 0.15  # makes the image border a weak edge, for a membrane that it cuts lengthwise
MIN_GRADIENT = 0.15  # gray levels per step

# An edge's strength runs from 0 to 1. The weights were set on simulated membranes of 100–900 nm and on
# two real micrographs; `python -m benchmarks.morphometry` evaluates a change to them.
HALF_SATURATION = 0.25  # the fraction of the median peak gradient that scores 0.5
NOISE_STEPS = 4  # the gradient this close to the line estimates the membrane's noise,
NOISE_PERCENTILE = 90  # and edges no stronger than that cost nothing to cross
MAX_NOISE_STRENGTH = 0.45
EDGE_STEPS = 3  # peaks nearer than this belong to the same edge
BEND_COST = 0.2  # for each step sideways
WIDTH_DEVIATION_COST = 2.0  # times the squared log ratio to the width nearby
WIDTH_SIGMA_ROWS = 40
PEAK_STEPS = 2

_FIXED_POINT_BITS = 4

MAX_WIDTH_DISAGREEMENT = 0.1
MIN_ALTERNATIVE_CLARITY_RATIO = 0.6  # an unreliable band that is less clear than this is a failed search
OVERRIDING_CLARITY_RATIO = 2.0  # a band this much clearer counts even in the less likely polarity
MIN_WIDTH_PX = 8  # at fewer, one pixel is an error of more than 12%
MIN_POLARITY_LOG_ODDS = 1.0


@dataclass(frozen=True)
class SearchSettings:
    first_step_nm: float
    # The weight of a step up in brightness. One may be the lamina rara, which belongs to the membrane, or the
    # lumen beyond the endothelium, so it must not outweigh a faint step down into a cell.
    brightening_weight: float


SEARCHES = (SearchSettings(7.0, 0.3), SearchSettings(12.0, 0.1))


def snap_stroke(pixels: np.ndarray, points: np.ndarray, pixel_size: PixelSize | None) -> np.ndarray:
    """Return the mask of the membrane under the stroke `points` (row, col), of the shape of `pixels`.

    Raise InvalidInputError: `stroke_too_short`, `no_clear_edges`, `ambiguous_edges` or `too_few_pixels`.
    """
    nm_per_px = pixel_size.nm_per_px if pixel_size else DEFAULT_FIELD_NM / max(pixels.shape)
    hypotheses = []
    for image in (pixels, 255 - pixels):
        if bands := _find_bands(image, points, nm_per_px):
            hypotheses.append((score_polarity(image, bands[0], nm_per_px), bands))
    hypotheses.sort(key=lambda hypothesis: -hypothesis[0])
    if not hypotheses or not hypotheses[0][1][0].is_reliable:
        raise InvalidInputError(
            "There is no membrane with clear edges under that stroke. Follow its middle, or draw it by hand.",
            code="no_clear_edges",
        )
    (score, (best, *other_bands)), *other_hypotheses = hypotheses
    alternatives = [
        band
        for band in other_bands
        if band.is_reliable or band.clarity > MIN_ALTERNATIVE_CLARITY_RATIO * best.clarity
    ]
    for other_score, bands in other_hypotheses:
        is_plausible = score - other_score < MIN_POLARITY_LOG_ODDS
        min_clarity = 0 if is_plausible else OVERRIDING_CLARITY_RATIO * best.clarity
        alternatives += [band for band in bands if band.is_reliable and band.clarity > min_clarity]
    if any(abs(band.width_px / best.width_px - 1) > MAX_WIDTH_DISAGREEMENT for band in alternatives):
        raise InvalidInputError(
            "More than one line could be this membrane's edge. Trace a longer stretch, or draw it by hand.",
            code="ambiguous_edges",
        )
    if best.width_px < MIN_WIDTH_PX:
        raise InvalidInputError(
            f"This membrane is under {MIN_WIDTH_PX} pixels wide, too few to place its edges accurately. "
            "Use a micrograph at a higher magnification, or draw it by hand.",
            code="too_few_pixels",
        )
    return _rasterize_band(pixels.shape, *best.sides)


def _find_bands(pixels: np.ndarray, points: np.ndarray, nm_per_px: float) -> list[Band]:
    """Return the result of each search that finds edges: reliable bands first, then by descending clarity."""
    bands = [_find_band(pixels, points, nm_per_px, settings) for settings in SEARCHES]
    return sorted(filter(None, bands), key=lambda band: (not band.is_reliable, -band.clarity))


def _find_band(
    pixels: np.ndarray, points: np.ndarray, nm_per_px: float, settings: SearchSettings
) -> Band | None:
    step_px = max(settings.first_step_nm / nm_per_px, MIN_STEP_PX)
    line = _resample_line(
        np.clip(np.asarray(points, float).reshape(-1, 2), 0, np.array(pixels.shape) - 1), step_px
    )
    line = smooth_line(line, STROKE_SIGMA_NM / nm_per_px / step_px / ROW_STEPS)
    half_px = None
    line_offset_px = 0.0  # from the stroke, along the normals
    for _ in range(PASS_COUNT):
        normals = compute_normals(line)
        expected = None if half_px is None else half_px / step_px
        outward = _straighten_image(pixels, line, normals, step_px)
        if (detected_edges := _find_edges(outward, expected, settings.brightening_weight)) is None:
            return None
        edges = detected_edges
        forward, backward = edges * step_px
        sides = line + normals * forward[:, None], line - normals * backward[:, None]
        width_px = float(np.median(forward + backward))
        eccentricity = abs(line_offset_px + float(np.mean(forward - backward)) / 2) / width_px
        # Where the band is unusually wide its farther edge may be missing, so limit the line's shift.
        max_shift = np.maximum(width_px / 2 - np.minimum(forward, backward), 0)
        shift = np.clip((forward - backward) / 2, -max_shift, max_shift)
        line_offset_px += float(shift.mean())
        center_line = smooth_line(line + normals * shift[:, None], width_px / step_px / ROW_STEPS)
        step_px = max(width_px / STEPS_PER_WIDTH, MIN_STEP_PX)
        if compute_arc_length(center_line)[-1] < MIN_STROKE_LENGTH_PX:
            return None
        line = _resample_line(center_line, step_px)
        half_px = np.interp(
            compute_arc_length(line),
            compute_arc_length(center_line),
            np.minimum(forward, backward) + np.abs(shift),
        )
    return assess_band(
        sides, outward, edges, clarity=_compute_clarity(outward, edges), eccentricity=eccentricity
    )


def _resample_line(points: np.ndarray, step_px: float) -> np.ndarray:
    positions = compute_arc_length(points)
    if positions[-1] < MIN_STROKE_LENGTH_PX:
        raise InvalidInputError(
            "That stroke is too short. Draw along the middle of the membrane.", code="stroke_too_short"
        )
    return interpolate_columns(
        np.linspace(0, positions[-1], round(positions[-1] / step_px / ROW_STEPS) + 3), positions, points
    )


def _straighten_image(
    pixels: np.ndarray, line: np.ndarray, normals: np.ndarray, step_px: float
) -> np.ndarray:
    """Resample `pixels` on each side of `line`: one row per point, one column per step away from it."""
    margin_px = STEP_COUNT * step_px + 2
    corner = np.maximum(line.min(axis=0) - margin_px, 0).astype(int)
    bottom, right = np.maximum(line.max(axis=0) + margin_px, corner + 1).astype(int)
    factor = max(1, int(step_px))  # box filter against aliased noise
    crop = cv2.blur(pixels[corner[0] : bottom, corner[1] : right], (factor | 1, factor | 1))
    offsets = np.arange(-STEP_COUNT, STEP_COUNT + 1) * step_px
    replicated, zero_padded = (
        sample_profiles(crop, line - corner, normals, offsets, border=border).astype(np.float32)
        for border in (cv2.BORDER_REPLICATE, cv2.BORDER_CONSTANT)
    )
    blended = replicated + BORDER_EDGE_WEIGHT * (zero_padded - replicated)
    strip = cv2.GaussianBlur(blended, (0, 0), sigmaX=BLUR_STEPS, sigmaY=BLUR_ROWS)
    return np.stack([strip[:, STEP_COUNT:], strip[:, STEP_COUNT::-1]])


def _compute_clarity(outward: np.ndarray, edges: np.ndarray) -> float:
    """Return the mean gradient at `edges` over the RMS gradient inside the band."""
    at_edges = np.take_along_axis(np.gradient(outward, axis=2), np.rint(edges).astype(int)[..., None], axis=2)
    inner = np.arange(STEP_COUNT + 1) <= 0.6 * edges[..., None]
    noise = np.sqrt(np.mean((np.gradient(outward, axis=1)[inner] / ROW_STEPS) ** 2))
    return float(np.abs(at_edges).mean() / max(noise, 1e-6))


def _find_edges(
    outward: np.ndarray, expected: np.ndarray | None, brightening_weight: float
) -> np.ndarray | None:
    """Return the distance in steps from the line to the edge on each side; None if the image is flat."""
    slope = np.gradient(outward, axis=2)
    contrast = float(np.median(np.abs(slope).max(axis=2)))
    if contrast < MIN_GRADIENT:
        return None
    steepness = np.maximum(-slope, brightening_weight * slope) / contrast
    strength = steepness / (steepness + HALF_SATURATION)
    is_peak = (strength >= np.roll(strength, 1, axis=2)) & (strength > np.roll(strength, -1, axis=2))
    is_peak &= slope <= 0  # crossing into the lamina rara costs nothing
    crossed = np.zeros_like(strength)
    crossed[..., EDGE_STEPS:] = np.maximum.accumulate(strength * is_peak, axis=2)[..., :-EDGE_STEPS]
    noise = min(np.percentile(strength[..., :NOISE_STEPS], NOISE_PERCENTILE), MAX_NOISE_STRENGTH)
    score = strength - np.maximum(crossed - noise, 0)
    score[..., :2] = -1  # the line itself is no edge
    if expected is not None:
        local_expected = np.exp(smooth_values(np.log(expected), WIDTH_SIGMA_ROWS))
        score -= (
            WIDTH_DEVIATION_COST
            * np.log((np.arange(STEP_COUNT + 1) + 1) / (local_expected[:, None] + 1)) ** 2
        )
    paths = _find_best_paths(score)
    # Sub-step refinement: the centroid of the gradient near each path.
    columns = np.clip(paths[..., None] + np.arange(-PEAK_STEPS, PEAK_STEPS + 1), 0, STEP_COUNT)
    weights = np.take_along_axis(steepness, columns, axis=2) ** 4 + 1e-9
    return smooth_values(np.average(columns, axis=2, weights=weights).T, 2).T


def _find_best_paths(score: np.ndarray) -> np.ndarray:
    """Return each side's path of maximum total `score` that moves at most one step per row (Viterbi)."""
    side_count, row_count, step_count = score.shape
    total = np.full((row_count, side_count, step_count + 2), -np.inf)
    total[0, :, 1:-1] = score[:, 0]
    for row in range(1, row_count):
        previous = total[row - 1]
        total[row, :, 1:-1] = score[:, row] + np.maximum(
            previous[:, 1:-1], np.maximum(previous[:, :-2], previous[:, 2:]) - BEND_COST
        )
    paths = np.empty((side_count, row_count), int)
    moves = np.argmax([total[..., :-2] - BEND_COST, total[..., 1:-1], total[..., 2:] - BEND_COST], axis=0) - 1
    for side in range(side_count):
        column = int(total[-1, side].argmax())
        for row in range(row_count - 1, -1, -1):
            paths[side, row] = column - 1
            column += moves.item(row - 1, side, column - 1)
    return paths


def _rasterize_band(shape: tuple[int, ...], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    mask = np.zeros(shape, np.uint8)
    # OpenCV fills every pixel that an outline touches, which would widen the band by about a pixel.
    inward = (second - first) / np.maximum(np.hypot(*(second - first).T), 1e-9)[:, None]
    inward *= np.abs(inward).max(axis=1, keepdims=True) / 2
    first, second = first + inward, second - inward
    quads = np.stack([first[:-1], first[1:], second[1:], second[:-1]], axis=1)[..., ::-1]
    for quad in np.rint(quads * 2**_FIXED_POINT_BITS).astype(np.int32):
        cv2.fillConvexPoly(mask, quad, 1, shift=_FIXED_POINT_BITS)
    return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)).view(bool)
