"""Labelled regions of slides, and the augmented crops that the two recipes train on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.segmentation.slide_model import CELL_PX, SlideClass, standardize_colors
from gbmcore.segmentation.training.augmentation import sample_layers
from gbmcore.segmentation.training.batches import Crops
from gbmcore.structures.glomeruli.tissue import Stain

# A pixel's label is the set of classes that it may have, as bits. Several bits make a partial label: where
# only glomeruli were outlined, the rest is background or IFTA.
BACKGROUND_BIT = 1
CLASS_BITS = {SlideClass.GLOMERULUS: 2, SlideClass.SCLEROTIC: 4, SlideClass.IFTA: 8}
UNLABELLED = BACKGROUND_BIT + sum(CLASS_BITS.values())
LABEL_STRIDE_PX = CELL_PX // 2


@dataclass(frozen=True)
class SlideExample:
    pixels: np.ndarray  # 8-bit RGB
    labels: np.ndarray  # H×W sets of bits
    nm_per_px: float
    stain: Stain  # of the whole slide


@dataclass(frozen=True)
class Augmentation:
    """A recipe's random geometry and colors."""

    # Returns each crop pixel's (x, y) offset from the center in working pixels, and the magnification.
    create_grid: Callable[[int, np.random.Generator], tuple[np.ndarray, float]]
    shift_colors: Callable[[np.ndarray, np.random.Generator], np.ndarray]  # of float32 RGB from 0 to 1
    cut_fraction: float = 0.0  # of the crops are partly replaced by glass


@dataclass(frozen=True, eq=False)
class CropSite:
    """A point of an example around which crops are cut."""

    example: SlideExample
    center: tuple[float, float]  # (x, y)
    nm_per_px: float  # the working scale
    classes: Sequence[SlideClass]
    augmentation: Augmentation

    def sample_crop(self, side_px: int, rng: np.random.Generator) -> Crops:
        """Return a standardized image, and for each output whether a label pixel may have that class."""
        grid, zoom = self.augmentation.create_grid(side_px, rng)
        factor = self.example.nm_per_px / self.nm_per_px * zoom
        coordinates = cv2.transform(grid, np.column_stack([np.eye(2) / factor, self.center]))
        colors = sample_layers(self.example.pixels, coordinates, factor).astype(np.float32) / 255
        is_glass = (
            (coordinates < -0.5) | (coordinates > np.subtract(self.example.labels.shape[::-1], 0.5))
        ).any(2)
        if rng.random() < self.augmentation.cut_fraction:  # the edge of a needle core
            angle = rng.uniform(0, 2 * np.pi)
            is_glass |= (
                grid @ np.array([np.cos(angle), np.sin(angle)], np.float32) > rng.uniform(0, 0.4) * side_px
            )
        colors = self.augmentation.shift_colors(colors, rng)
        colors[is_glass] = 1
        centers = np.s_[LABEL_STRIDE_PX // 2 :: LABEL_STRIDE_PX]
        coarse = cv2.resize(coordinates, (side_px // LABEL_STRIDE_PX,) * 2, interpolation=cv2.INTER_AREA)
        labels = cv2.remap(self.example.labels, coarse, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
        labels[is_glass[centers, centers] | (labels == 0)] = BACKGROUND_BIT
        allowed = labels[..., None] & list_output_bits(self.classes) > 0
        return standardize_colors(colors), allowed.view(np.uint8)


def list_output_bits(classes: Sequence[SlideClass]) -> np.ndarray:
    """Return the label bits that each output stands for. A class that is not taught joins another output."""
    bits = {None: BACKGROUND_BIT} | {name: CLASS_BITS[name] for name in classes}
    for name, bit in CLASS_BITS.items():
        if name not in classes:
            is_merged = name is SlideClass.SCLEROTIC and SlideClass.GLOMERULUS in classes
            bits[SlideClass.GLOMERULUS if is_merged else None] += bit
    return np.array(list(bits.values()), np.uint8)


def find_taught_classes(examples: Sequence[SlideExample]) -> tuple[SlideClass, ...]:
    """Return the classes of which `examples` hold at least one labelled pixel."""
    histogram = sum(
        (np.bincount(each.labels.ravel(), minlength=UNLABELLED + 1) for each in examples),
        np.zeros(UNLABELLED + 1),
    )
    names = [name for name, bit in CLASS_BITS.items() if histogram[bit]]
    return tuple(name for name in names if name is not SlideClass.SCLEROTIC or SlideClass.GLOMERULUS in names)
