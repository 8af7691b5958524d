"""Regions that a reader excludes from the measurement, each with its reason."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.errors import InvalidInputError
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.limits import MAX_SIDE_PX

OBLIQUE = "oblique cut"
REASON_BY_NAME = {
    "mesangium": ExclusionReason.MESANGIUM,
    "fold": ExclusionReason.FOLD,
    OBLIQUE: ExclusionReason.OBLIQUE,
    "deposit": ExclusionReason.DEPOSIT,
    "other": ExclusionReason.OTHER,
}
REGION_REASONS = tuple(REASON_BY_NAME)


@dataclass(frozen=True)
class Region:
    reason: str
    points: tuple[tuple[float, float], ...]  # the polygon's vertices as (row, col)

    def __post_init__(self) -> None:
        if self.reason not in REGION_REASONS:
            raise InvalidInputError(
                f"A region's reason must be one of {', '.join(REGION_REASONS)}, not {self.reason!r}.",
                code="unknown_region_reason",
            )
        is_in_range = all(
            len(point) == 2 and all(abs(value) <= 2 * MAX_SIDE_PX for value in point) for point in self.points
        )
        if len(self.points) < 3 or not is_in_range:
            raise InvalidInputError(
                "A region needs three or more corners on the image.", code="invalid_polygon"
            )
        object.__setattr__(self, "points", tuple((float(row), float(col)) for row, col in self.points))


def encode_regions(regions: Iterable[Region]) -> str:
    return json.dumps([{"reason": region.reason, "points": region.points} for region in regions])


def decode_regions(text: str) -> tuple[Region, ...]:
    return tuple(Region(stored["reason"], stored["points"]) for stored in json.loads(text))


def rasterize_regions(regions: Iterable[Region], shape: tuple[int, ...]) -> np.ndarray:
    """Return an image of ExclusionReason values. Oblique cuts yield to any other reason."""
    exclusions = np.zeros(shape, np.uint8)
    # One call per polygon: filled together, overlapping polygons would cancel.
    for region in sorted(regions, key=lambda region: region.reason != OBLIQUE):
        vertices = np.rint([point[::-1] for point in region.points]).astype(np.int32)
        cv2.fillPoly(exclusions, [vertices], int(REASON_BY_NAME[region.reason]))
    return exclusions
