"""What inference returns."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gbmcore.imaging.segmentation import Segmentation


@dataclass(frozen=True, eq=False)
class NetworkResult:
    mask: np.ndarray
    probabilities: list[np.ndarray]  # one for each named output, at the network's resolution
    oriented_pixels: np.ndarray  # the input in the polarity that the network read


@dataclass(frozen=True)
class WallMetrics:
    """What quality control and the error model know of the stretches that a barrier model is confident of."""

    lumen_contrast: float | None  # None if the model has no lumen output
    length_nm: float
    error_features: tuple[float, ...]  # named by `wall_checks.ERROR_FEATURE_NAMES`


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction(Segmentation):
    expected_dice_loss: float
    probability: np.ndarray  # at the network's resolution
    wall: WallMetrics | None = None

    @property
    def unsure(self) -> np.ndarray:
        """The pixels of the mask that the model excludes from measurement, for any reason."""
        return self.exclusions > 0

    @cached_property
    def uncertainty(self) -> np.ndarray:
        """An 8-bit map that is 0 where the probability is 0 or 1, and 255 where it is 0.5."""
        uncertainty = (255 * (1 - np.abs(2 * self.probability.clip(0, 1) - 1))).astype(np.uint8)
        return cv2.resize(uncertainty, self.mask.shape[::-1])


def create_refusal(shape: tuple[int, ...], reason: str, code: str) -> Prediction:
    mask, exclusions = np.zeros(shape, bool), np.zeros(shape, np.uint8)
    return Prediction(
        mask, exclusions, reason, code, expected_dice_loss=1.0, probability=np.zeros((1, 1), np.float32)
    )
