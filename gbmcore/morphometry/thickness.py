"""Thickness profiles of a mask, by the sub-pixel method or by that of Curti et al. 2025."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from gbmcore.errors import InvalidInputError, NotMeasurableError
from gbmcore.imaging.calibration import PixelSize
from gbmcore.morphometry.axis import (
    MIN_WIDTH_PX,
    Band,
    Region,
    check_same_size,
    create_band,
    create_no_band_error,
)
from gbmcore.morphometry.chords import SPACING_NM
from gbmcore.morphometry.curves import compute_arc_length, find_runs, sample_labels
from gbmcore.morphometry.perpendicularity import measure_edge_blur_nm, select_perpendicular_samples
from gbmcore.morphometry.profile import Profile, SampleStatus
from gbmcore.morphometry.skeleton import skeletonize_mask, trace_branches
from gbmcore.morphometry.version import METHODS

MIN_LENGTH_NM = 250.0
MIN_MEDIAN_NM = 50.0  # no glomerular basement membrane is thinner, so a lower median means a wrong scale
OUTLIER_WIDTH_RATIOS = (1 / 3, 4)  # relative to the median; 1 in 200 random sections exceeds the upper ratio
MAX_OUTLIER_LENGTH_WIDTHS = 3


def thickness_profile(
    mask: np.ndarray,
    pixel_size: PixelSize,
    *,
    method: str = "subpixel",
    valid: np.ndarray | None = None,
    excluded: np.ndarray | None = None,
    oblique: np.ndarray | None = None,
    unsure: np.ndarray | None = None,
    rejected: np.ndarray | None = None,
    pixels: np.ndarray | None = None,
) -> Profile:
    """Measure the full width of the membrane in `mask` along its medial axis.

    `valid` is the image area without its caption. Samples in `excluded`, `unsure` or `rejected` are excluded,
    and those in `oblique` count only in the harmonic mean. `pixels`, the micrograph, improves the selection
    of perpendicular sections for the direct mean.

    Raise NotMeasurableError if `mask` has no measurable band, and InvalidInputError for an unknown `method`.
    """
    check_method(method)
    check_same_size(mask, pixels, excluded, oblique, unsure, rejected)
    images = {
        SampleStatus.OBLIQUE: oblique,
        SampleStatus.UNSURE: unsure,
        SampleStatus.EXCLUDED: excluded,
        SampleStatus.REJECTED: rejected,
    }
    regions: dict[SampleStatus, Region] = {
        reason: partial(sample_labels, image.astype(bool, copy=False))
        for reason, image in images.items()
        if image is not None
    }
    profile = compute_profile(create_band(mask, valid, pixel_size.nm_per_px, regions), method, pixels)
    validate_profile(profile, pixel_size.nm_per_px)
    return profile


def check_method(method: str) -> None:
    """Raise InvalidInputError if `method` is not one of METHODS."""
    if method not in METHODS:
        raise InvalidInputError(
            f"The thickness method must be {' or '.join(METHODS)}, not {method!r}.", code="unknown_method"
        )


def compute_profile(band: Band, method: str, pixels: np.ndarray | None) -> Profile:
    """Return the profile of `band`, which gives a thickness only if `validate_profile` accepts it."""
    return _compute_paper_profile(band) if method == "paper" else _compute_subpixel_profile(band, pixels)


def compute_distance_and_skeleton(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance transform of `mask` in pixels and its skeleton, as in Figure 2 of Curti et al."""
    # scikit-image's Zhang-Suen thinning erodes a band at 45° to one pixel; Guo-Hall thinning keeps its axis.
    skeleton = skeletonize_mask(mask)
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE), skeleton


def _compute_paper_profile(band: Band) -> Profile:
    """Sample twice the distance transform at every skeleton pixel, including spurs and ends."""
    nm_per_px = band.nm_per_px
    distance, skeleton = compute_distance_and_skeleton(band.mask)
    branches = trace_branches(skeleton, distance, prune_at_nm_per_px=None)
    if not branches:
        raise create_no_band_error()
    points = np.concatenate([branch.points for branch in branches])
    unique = np.sort(np.unique(points, axis=0, return_index=True)[1])  # branches share their junctions
    loop = np.repeat(np.arange(len(branches), dtype=np.int32), [len(branch.points) for branch in branches])
    status = np.zeros(len(unique), np.uint8)
    for reason, region in band.regions.items():
        status[region(points[unique])] = reason
    return Profile(
        method="paper",
        spacing_nm=float(
            sum(compute_arc_length(branch.points)[-1] for branch in branches) / len(unique) * nm_per_px
        ),
        points=points[unique].astype(np.float32),
        thickness_nm=2 * nm_per_px * np.concatenate([branch.radii_px for branch in branches])[unique],
        status=status,
        loop=loop[unique],
        square=np.zeros(len(unique), bool),
    )


def _compute_subpixel_profile(band: Band, pixels: np.ndarray | None) -> Profile:
    axis, nm_per_px = band.axis, band.nm_per_px
    points, normals, widths_px, loop = axis.points, axis.normals, axis.widths_px, axis.loop
    # Regions come first, so that deposits do not set the median against which the rest is an outlier.
    is_regular = axis.status == SampleStatus.MEASURED
    status = np.where(is_regular, axis.region_status, axis.status)
    _exclude_width_outliers(status, widths_px * nm_per_px, loop)

    widths_nm = (widths_px * nm_per_px).astype(np.float32)
    profile = Profile("subpixel", SPACING_NM, points.astype(np.float32), widths_nm, status, loop, is_regular)
    is_measured = profile.measured
    square = np.zeros(len(is_measured), bool)
    if is_measured.any():
        run_labels = loop + np.cumsum(~is_measured)
        blur_nm = None
        if pixels is not None:
            blur_nm = measure_edge_blur_nm(
                pixels, points[is_measured], normals[is_measured], widths_px[is_measured], nm_per_px
            )
        square[is_measured] = select_perpendicular_samples(
            widths_nm[is_measured], run_labels[is_measured], blur_nm
        )
    return replace(profile, square=square)


def _exclude_width_outliers(status: np.ndarray, widths_nm: np.ndarray, loop: np.ndarray) -> None:
    """Mark short runs of outlying widths as IRREGULAR in `status`.

    A short run is mesangium or a mask artifact. A long one is pathology, and is kept.
    """
    measured = status <= SampleStatus.OBLIQUE
    if not measured.any():
        return
    median = np.median(widths_nm[measured])
    is_outlier = measured & (
        (widths_nm < OUTLIER_WIDTH_RATIOS[0] * median) | (widths_nm > OUTLIER_WIDTH_RATIOS[1] * median)
    )
    for run in find_runs(2 * loop + is_outlier):
        length_nm = (run.stop - run.start) * SPACING_NM
        if is_outlier[run.start] and length_nm < MAX_OUTLIER_LENGTH_WIDTHS * max(
            median, widths_nm[run].max()
        ):
            status[run] = SampleStatus.IRREGULAR


def validate_profile(profile: Profile, nm_per_px: float) -> None:
    """Raise NotMeasurableError if `profile` has too little measured length, or an implausible median."""
    length_nm = np.count_nonzero(profile.measured) * profile.spacing_nm
    if length_nm < MIN_LENGTH_NM or length_nm < profile.median_nm:
        excluded_lengths = sorted(profile.left_out_nm().items(), key=lambda item: -item[1])
        reasons = ", ".join(f"{reason.label} ({length / 1000:.1f} µm)" for reason, length in excluded_lengths)
        raise NotMeasurableError(
            f"Too little membrane can be measured ({length_nm:.0f} nm)."
            + (f" Left out: {reasons}." if reasons else ""),
            code="too_little_membrane",
        )
    validate_width(profile.median_nm, nm_per_px)


def validate_width(median_nm: float, nm_per_px: float) -> None:
    """Raise NotMeasurableError if `median_nm` is too few pixels, or shows that `nm_per_px` is wrong."""
    if median_nm < MIN_WIDTH_PX * nm_per_px:
        raise NotMeasurableError(
            f"The membrane is under {MIN_WIDTH_PX} px wide. Take the micrograph at a higher magnification.",
            code="membrane_too_narrow",
        )
    if median_nm < MIN_MEDIAN_NM:
        raise NotMeasurableError(
            f"At {PixelSize(nm_per_px)} the membrane would be under {MIN_MEDIAN_NM:.0f} nm thick, which "
            "is not plausible. Check the scale.",
            code="implausible_scale",
        )
