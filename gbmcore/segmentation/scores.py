"""Overlap metrics between two masks."""

from dataclasses import dataclass

import numpy as np

from gbmcore.imaging import create_patch_grid

MIN_MEMBRANE_FRACTION = 0.01  # a patch with less holds no membrane (Curti et al. 2025)


@dataclass(frozen=True)
class Overlap:
    """Pixel counts, so that overlaps add up over patches and images. Two empty masks agree fully."""

    intersection_px: int = 0
    union_px: int = 0

    def __add__(self, other: Overlap) -> Overlap:
        return Overlap(self.intersection_px + other.intersection_px, self.union_px + other.union_px)

    @property
    def iou(self) -> float:
        return self.intersection_px / self.union_px if self.union_px else 1.0

    @property
    def dice(self) -> float:
        """The Dice coefficient, which equals the F1 score."""
        return 2 * self.iou / (1 + self.iou)


def find_membrane_patches(mask: np.ndarray) -> list[int]:
    """Return the indices of the patches in which `mask` covers at least MIN_MEMBRANE_FRACTION."""
    return [
        patch
        for patch, box in enumerate(create_patch_grid(mask.shape))
        if np.count_nonzero(mask[box.slices]) >= MIN_MEMBRANE_FRACTION * box.height_px * box.width_px
    ]


def compute_overlap(predicted: np.ndarray, truth: np.ndarray, *, within: np.ndarray | None = None) -> Overlap:
    """Count the intersection and union of `predicted` and `truth`, inside the mask `within` if given."""
    if within is not None:
        predicted, truth = predicted & within, truth & within
    return Overlap(int(np.count_nonzero(predicted & truth)), int(np.count_nonzero(predicted | truth)))
