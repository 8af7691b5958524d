"""The medial axis of a mask as equally spaced chords, on which thickness and findings are both measured."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from gbmcore.errors import NotMeasurableError
from gbmcore.imaging.masks import validate_mask
from gbmcore.morphometry.chords import Chords, measure_branch
from gbmcore.morphometry.cleaning import EDGE_LEVEL, smooth_mask
from gbmcore.morphometry.profile import SampleStatus
from gbmcore.morphometry.skeleton import skeletonize_mask, trace_branches

MIN_WIDTH_PX = 2.5
CHORD_OFFSETS = np.linspace(-0.4, 0.4, 5)  # in widths; where a chord is tested against a region

# Takes an array of (row, col) points and returns which lie in the region. Only the points on chords are ever
# needed, so no region has to be built as an image.
type Region = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class MedialAxis(Chords):
    """The chords of every branch, in order. `loop` is the index of each chord's branch."""

    loop: np.ndarray


@dataclass(frozen=True, eq=False)
class Band:
    """A validated `mask` within `valid`, and the `regions` whose samples get another status than MEASURED.

    Where regions overlap, the last takes precedence.
    """

    mask: np.ndarray
    valid: np.ndarray
    nm_per_px: float
    regions: Mapping[SampleStatus, Region] = field(default_factory=dict)

    @cached_property
    def axis(self) -> MedialAxis:
        """The sub-pixel medial axis. Raises NotMeasurableError if the mask has no band."""
        smoothed = smooth_mask(self.mask, self.nm_per_px)
        inside = smoothed.grayscale > EDGE_LEVEL
        radii = cv2.distanceTransform(np.pad(inside, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
        branches = trace_branches(
            skeletonize_mask(inside), radii, prune_at_nm_per_px=self.nm_per_px * smoothed.factor
        )
        loops = [
            chords
            for branch in branches
            if (chords := measure_branch(branch, smoothed, self.valid, self.nm_per_px, self._classify_chords))
        ]
        if not loops:
            raise create_no_band_error()
        return MedialAxis(
            **{name: np.concatenate([getattr(chords, name) for chords in loops]) for name in vars(loops[0])},
            loop=np.repeat(np.arange(len(loops), dtype=np.int32), [len(chords.status) for chords in loops]),
        )

    def _classify_chords(self, points: np.ndarray, normals: np.ndarray, widths_px: np.ndarray) -> np.ndarray:
        """Return the status that `regions` give each chord."""
        status = np.zeros(len(points), np.uint8)
        if self.regions:
            chord_points = compute_chord_points(points, normals, widths_px)
            for reason, region in self.regions.items():
                # Any overlap with a reader's region counts; a model's confidence is always low at the edges.
                min_fraction = 0.5 if reason == SampleStatus.UNSURE else 0
                status[region(chord_points).mean(axis=1) > min_fraction] = reason
        return status


def create_band(
    mask: np.ndarray, valid: np.ndarray | None, nm_per_px: float, regions: Mapping[SampleStatus, Region]
) -> Band:
    """Return `mask` within `valid`. Raise NotMeasurableError if it is empty, inverted or noise."""
    check_same_size(mask, valid)
    valid = np.ones(mask.shape, bool) if valid is None else valid.astype(bool, copy=False)
    mask = np.ascontiguousarray(mask.astype(bool, copy=False) & valid)
    area = np.count_nonzero(mask)
    if not area:
        raise NotMeasurableError("The mask is empty: no membrane is marked.", code="empty_mask")
    validate_mask(mask, valid)
    run_count = np.count_nonzero(mask[1:] > mask[:-1]) + np.count_nonzero(mask[:, 1:] > mask[:, :-1])
    if 2 * area < MIN_WIDTH_PX * run_count:  # noise: tracing its millions of contours would be slow
        raise create_no_band_error()
    return Band(mask, valid, nm_per_px, regions)


def compute_chord_points(points: np.ndarray, normals: np.ndarray, widths_px: np.ndarray) -> np.ndarray:
    """Return the (row, col) at each of CHORD_OFFSETS on each chord, as an N × 5 × 2 array."""
    return points[:, None] + (normals * widths_px[:, None])[:, None] * CHORD_OFFSETS[:, None]


def check_same_size(mask: np.ndarray, *images: np.ndarray | None) -> None:
    """Raise NotMeasurableError if one of `images` has another shape than `mask`."""
    for image in images:
        if image is not None and image.shape != mask.shape:
            sizes = [" × ".join(map(str, array.shape[::-1])) for array in (mask, image)]
            raise NotMeasurableError(
                f"The mask is {sizes[0]} px, but the image is {sizes[1]} px.", code="mask_size_mismatch"
            )


def create_no_band_error() -> NotMeasurableError:
    return NotMeasurableError("The mask holds only specks or blobs, and no band of membrane.", code="no_band")
