"""A segmentation: a mask with its excluded regions, which is stored, copied and measured as one value."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import cv2
import numpy as np

from gbmcore.imaging.band_width import estimate_distance_width_px
from gbmcore.imaging.barrier import BarrierLabels, WallFlag


class ExclusionReason(IntEnum):
    """Why a pixel is excluded from measurement. The values are stored in files; 0 means not excluded."""

    LOW_CONFIDENCE = 1
    MESANGIUM_OR_DEPOSIT = 2
    NON_GBM = 3
    IMAGE_REFUSED = 4  # the rest of a refused prediction, so that a reader can restore one stretch of it
    PREDICTED_MESANGIUM = 5
    PREDICTED_DEPOSIT = 6
    MESANGIUM = 11
    FOLD = 12
    OBLIQUE = 13  # still counts in the harmonic mean
    DEPOSIT = 14
    OTHER = 15
    NOT_ACCEPTED = 21
    MODEL_UNSPECIFIED = 255  # study format 1 stored the model's three reasons as one 0/255 image


MODEL_REASONS = (
    ExclusionReason.LOW_CONFIDENCE,
    ExclusionReason.MESANGIUM_OR_DEPOSIT,
    ExclusionReason.NON_GBM,
    ExclusionReason.IMAGE_REFUSED,
    ExclusionReason.PREDICTED_MESANGIUM,
    ExclusionReason.PREDICTED_DEPOSIT,
    ExclusionReason.MODEL_UNSPECIFIED,
)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A boolean `mask` and a uint8 `exclusions` image of the same shape with ExclusionReason values.

    Exclusions may extend beyond the mask. `refusal` is the reason, if any, why the whole mask must give no
    number, and `refusal_code` its code. `barrier` is None unless a model or a reader has labelled slits and
    deposits. `relative_error` is a model's error bound on the thickness: the 95% interval of a median m
    is m / (1 + e) to m × (1 + e). A drawn mask has none.
    """

    mask: np.ndarray
    exclusions: np.ndarray
    refusal: str | None = None
    refusal_code: str | None = None
    barrier: BarrierLabels | None = None
    relative_error: float | None = None

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Segmentation:
        return cls(mask, np.zeros(mask.shape, np.uint8))

    def select_excluded(self, *reasons: ExclusionReason) -> np.ndarray:
        """Return a boolean image of the pixels excluded for any of `reasons`."""
        is_selected = np.zeros(256, bool)
        is_selected[list(reasons)] = True
        return is_selected[self.exclusions]

    def select_reader_excluded(self) -> np.ndarray:
        """Return the pixels that readers excluded or rejected, apart from oblique cuts."""
        return (self.exclusions > 0) & ~self.select_excluded(*MODEL_REASONS, ExclusionReason.OBLIQUE)

    def select_loss_excluded(self) -> np.ndarray:
        """Return the pixels that carry no loss when the membrane is trained.

        A model excludes membrane only: background in its regions, such as an erased stretch, keeps its label.
        """
        return self.select_reader_excluded() | (self.mask & self.select_excluded(*MODEL_REASONS))

    def drop_overridden_refusal(self) -> Self:
        """After `expand_exclusions` and edits: clear the refusal if a stretch was restored or newly drawn."""
        if self.refusal and (self.mask & (self.exclusions == 0)).any():
            return replace(self, refusal=None, refusal_code=None)
        return self


def expand_exclusions(predicted: Segmentation) -> Segmentation:
    """Convert a model's exclusions and refusal to regions that stay valid when the mask is edited.

    A refusal excludes every stretch. Each excluded stretch then extends one band width into the background,
    so that widening or redrawing it does not restore it. The wall flags are extended likewise. No
    measured value changes.
    """
    mask, exclusions = predicted.mask, predicted.exclusions.copy()
    if predicted.refusal:
        exclusions[mask & (exclusions == 0)] = ExclusionReason.IMAGE_REFUSED
    reasons = exclusions[mask]
    reasons[~np.isin(reasons, MODEL_REASONS)] = 0
    if reasons.any() and not mask.all():
        margin, nearest = _find_margin(mask)
        margin &= exclusions == 0
        exclusions[margin] = reasons[nearest[margin]]
    return Segmentation(
        mask,
        exclusions,
        predicted.refusal,
        predicted.refusal_code,
        predicted.barrier and extend_wall_flags(predicted.barrier, mask),
        predicted.relative_error,
    )


def extend_wall_flags(barrier: BarrierLabels, mask: np.ndarray) -> BarrierLabels:
    """Return `barrier`, which labels `mask`, with flags that stay valid on an edited mask.

    Background within one band width takes the flags of the nearest membrane. The rest is SLITS_UNRESOLVED,
    because a stretch that is drawn there has no slit labels and would read as effaced.
    """
    membrane_bits = np.uint8(WallFlag.LAMELLATED | WallFlag.SLITS_UNRESOLVED)
    extended = np.full(mask.shape, WallFlag.SLITS_UNRESOLVED, np.uint8)
    if mask.any():
        margin, nearest = _find_margin(mask)
        extended[margin] = barrier.flags[mask][nearest[margin]] & membrane_bits
    return replace(barrier, flags=barrier.flags & ~membrane_bits | extended)


def _find_margin(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels within one band width of `mask`, and each pixel's nearest index in `image[mask]`."""
    distance_px, labels = cv2.distanceTransformWithLabels(
        (~mask).astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    # The labels number the mask's pixels in row-major order, from 1.
    return distance_px <= estimate_distance_width_px(mask), labels - 1


def combine_relative_errors(*errors: float | None) -> float | None:
    """Return the error bound of a mask whose parts have `errors`: the largest, or None if no part has one."""
    return max((error for error in errors if error is not None), default=None)


def merge_exclusions(base: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Return the union of two exclusion images. `added` takes precedence, except for its oblique cuts."""
    keeps_base = (added == 0) | ((added == ExclusionReason.OBLIQUE) & (base > 0))
    return np.where(keeps_base, base, added)
