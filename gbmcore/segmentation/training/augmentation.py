"""Labelled micrographs, and the randomly augmented crops that the fast network trains on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.errors import InvalidInputError
from gbmcore.imaging import Box, PixelSize
from gbmcore.imaging.barrier import BarrierLabels
from gbmcore.segmentation.inference.working_scale import (
    compute_gray_statistics,
    resize_image,
    standardize_image,
)
from gbmcore.segmentation.settings import FAST_OUTPUTS, OutputName
from gbmcore.segmentation.training.batches import Batch

FOREGROUND_CROP_FRACTION = 0.75  # of the crops are centered near the mask
ANCHOR_COUNT = 400
# From the supplement of Ginley et al. 2021; `python -m benchmarks.augmentation` measures each.
GAMMA_SD = 0.06
AREA_POWER = 0.5  # an image is sampled in proportion to this power of its labelled area
MIN_UNFILTERED_FACTOR = 0.63  # stronger downsampling needs averaging first, or the noise aliases


@dataclass(frozen=True)
class TrainingExample:
    pixels: np.ndarray
    mask: np.ndarray
    labelled: np.ndarray  # the pixels whose label is known; the others are excluded from the loss
    pixel_size: PixelSize
    drawn: bool = True  # False if the mask is mostly a model's prediction that a reader accepted
    fixed: tuple[Box, ...] = ()  # the patches of such a mask that a reader corrected
    barrier: BarrierLabels | None = None
    is_slit_labelled: bool = False  # a reader has checked the slits of `barrier`
    is_deposit_labelled: bool = False
    barrier_labelled: np.ndarray | None = None  # where `barrier` is known; None is everywhere

    def __post_init__(self) -> None:
        if not self.pixels.shape == self.mask.shape == self.labelled.shape:
            raise InvalidInputError(
                f"A mask must have the size of its micrograph, but pixels is {self.pixels.shape}, mask is "
                f"{self.mask.shape} and labelled is {self.labelled.shape}.",
                code="mask_size_mismatch",
            )

    @property
    def foreground(self) -> np.ndarray:
        """The labelled part of the mask."""
        return self.mask & self.labelled


class CropSource:
    """One example, downsampled to the finest scale that its crops need, with candidate crop centers."""

    def __init__(
        self,
        example: TrainingExample,
        nm_per_px: float,
        *,
        max_zoom: float,
        rng: np.random.Generator,
        jitter_strength: float = 1.0,
        warp_fraction: float = 0.0,
        auxiliary_targets: Mapping[OutputName, np.ndarray] = {},
        output_weights: Mapping[OutputName, float] = {"membrane": 1},
    ) -> None:
        """Prepare crops at `nm_per_px`, zoomed in or out by up to `max_zoom`.

        `jitter_strength` scales the intensity augmentation. `warp_fraction` is the SD of the displacement of
        a crop's mesh nodes, relative to its side. `auxiliary_targets` holds target probabilities from 0 to
        255, in images of `example`'s shape; an output that it omits has the target 0. An output that
        `output_weights` omits has no loss.
        """
        resize_factor = min(1.0, example.pixel_size.nm_per_px / nm_per_px * max_zoom)
        labels = (np.uint8(255) * layer for layer in (example.mask, example.labelled))
        self.layers = resize_image(np.dstack([example.pixels, *labels]), resize_factor)
        self.auxiliary_targets = {
            FAST_OUTPUTS.index(name) - 1: resize_image(target, resize_factor / 2)
            for name, target in auxiliary_targets.items()
            if target.any()
        }
        self.output_weights = np.array([output_weights.get(name, 0) for name in FAST_OUTPUTS], np.float32)
        self.factor = example.pixel_size.nm_per_px / resize_factor / nm_per_px
        self.max_zoom, self.jitter_strength, self.warp_fraction = max_zoom, jitter_strength, warp_fraction
        image, mask, labelled = cv2.split(self.layers)
        self.mean_and_std = compute_gray_statistics(image)
        labelled_indices = np.flatnonzero(labelled)
        foreground_indices = np.flatnonzero(np.minimum(mask, labelled))
        self.labelled_px = labelled_indices.size * self.factor**2
        self.anchors = [
            rng.choice(indices if indices.size else labelled_indices, ANCHOR_COUNT)
            for indices in (labelled_indices, foreground_indices)
        ]

    def sample_crop(self, side_px: int, rng: np.random.Generator) -> Batch:
        """Return one zoomed, rotated, flipped and warped crop."""
        factor = self.factor * self.max_zoom ** rng.triangular(-1, 0, 1)
        shape = np.array(self.layers.shape[:2])
        anchor = rng.choice(self.anchors[rng.random() < FOREGROUND_CROP_FRACTION])
        center = np.unravel_index(anchor, shape) + rng.uniform(-0.4, 0.4, 2) * side_px / factor
        inset = np.minimum(0.4 * side_px / factor, shape / 2)
        center = np.clip(center, inset, shape - inset).astype(np.float32)
        grid = create_sampling_grid(side_px, self.warp_fraction, rng)
        coordinates = cv2.transform(grid, np.column_stack([np.eye(2) / factor, center[::-1]]))
        image, mask, weight = cv2.split(sample_layers(self.layers, coordinates, factor))
        image = _jitter_intensity(standardize_image(image, self.mean_and_std), self.jitter_strength, rng)
        auxiliary = self._sample_auxiliary_targets(resize_image(coordinates, 0.5))
        return Batch(image[..., None], cv2.merge([weight, mask]), auxiliary, self.output_weights)

    def _sample_auxiliary_targets(self, coordinates: np.ndarray) -> np.ndarray:
        channels = [np.zeros(coordinates.shape[:2], np.uint8)] * (len(FAST_OUTPUTS) - 1)
        if self.auxiliary_targets:
            shape = next(iter(self.auxiliary_targets.values())).shape
            ratio = np.divide(shape, self.layers.shape[:2])[::-1]
            coordinates = cv2.transform(coordinates, np.column_stack([np.diag(ratio), (ratio - 1) / 2]))
        for index, target in self.auxiliary_targets.items():
            channels[index] = sample_layers(target, coordinates, 1)
        return cv2.merge(channels)


def sample_layers(layers: np.ndarray, coordinates: np.ndarray, factor: float) -> np.ndarray:
    """Interpolate `layers` at H×W×2 (x, y) `coordinates`, reflected at the border as in prediction."""
    if factor < MIN_UNFILTERED_FACTOR:
        origin = np.maximum(coordinates.min((0, 1)), 0).astype(int)
        (left, top), (right, bottom) = origin, coordinates.max((0, 1)).astype(int) + 2
        layers = resize_image(layers[top:bottom, left:right], factor)
        coordinates = ((coordinates - origin) * factor).astype(np.float32)
    return cv2.remap(layers, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)  # type: ignore[call-overload]


def create_sampling_grid(side_px: int, warp_fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return each crop pixel's (x, y) offset, from a rotated and flipped mesh with displaced nodes."""
    nodes = (np.indices((6, 6)) - 2.5) * side_px / 4 + rng.normal(0, warp_fraction * side_px, (2, 6, 6))
    transform = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)[:, :2] * [1, rng.choice([-1, 1])]
    mesh = np.einsum("ij,jkl->kli", transform, nodes).astype(np.float32)
    margin_px = side_px // 4
    return cv2.resize(mesh, (side_px + 2 * margin_px,) * 2)[margin_px:-margin_px, margin_px:-margin_px]


def _jitter_intensity(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Randomize the gamma, contrast, brightness, sharpness and noise of a standardized `image`."""
    curvature = rng.normal(0, GAMMA_SD * strength)  # a gamma shift that preserves the mean and its slope
    contrast, brightness = rng.lognormal(0, 0.2 * strength), rng.normal(0, 0.25 * strength)
    image = cv2.addWeighted(image, contrast, image * image, contrast * curvature, brightness)
    if rng.random() < 0.5:
        amount = rng.uniform(-0.8, 1.2)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), 1.0), -amount, 0)
    if rng.random() < 0.3:
        image = image + np.float32(rng.uniform(0, 0.15)) * rng.standard_normal(image.shape, dtype=np.float32)
    return image


def sample_by_area(sources: Sequence[CropSource], count: int, rng: np.random.Generator) -> list[CropSource]:
    """Sample `count` of `sources` with replacement, oversampling the sparsely labelled ones."""
    weights = np.array([source.labelled_px for source in sources]) ** AREA_POWER
    return [sources[index] for index in rng.choice(len(sources), count, p=weights / weights.sum())]
