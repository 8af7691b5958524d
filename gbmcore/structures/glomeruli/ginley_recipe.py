"""The recipe of Ginley et al. 2021. docs/slides.md lists the settings that their supplement does not give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import keras
import numpy as np
from scipy.interpolate import LinearNDInterpolator

from gbmcore.imaging.grid import Box
from gbmcore.imaging.slide import split_box
from gbmcore.segmentation.slide_model import SlideClass, SlideModelSettings
from gbmcore.segmentation.training.device import Device
from gbmcore.segmentation.training.network import GraphNetwork
from gbmcore.segmentation.training.resnet import create_deeplab_graph
from gbmcore.structures.glomeruli.examples import CLASS_BITS, UNLABELLED, Augmentation, CropSite, SlideExample
from gbmcore.structures.glomeruli.recipe import MIN_GLOMERULUS_UM2, Recipe
from gbmcore.structures.glomeruli.trainer import SlideTrainer

# From the supplement.
WARP_SCALE_RANGE = (0.01, 0.05)
HUE_SD, GAMMA_SD = 0.025, 0.05
MAX_AUGMENTATION_COUNT = 6
# From DeepLab v2 (Chen et al. 2018), with a smaller crop and batch than its GPUs took.
LEARNING_RATE, MOMENTUM, WEIGHT_DECAY, MAX_STEPS = 1e-3, 0.9, 5e-4, 20_000
CROP_PX, BATCH_SIZE = 256, 2  # on a CPU
WINDOW_PX = 512
WARP_MESH_SIDE = 4  # imgaug's default


@dataclass
class _UniformSampler:
    sites: Sequence[CropSite]
    batch_size: int
    crop_px: int = CROP_PX

    def select_sources(self, step: int, rng: np.random.Generator) -> list[CropSite]:
        return [self.sites[index] for index in rng.integers(len(self.sites), size=self.batch_size)]


def create_recipe(
    examples: Sequence[SlideExample],
    classes: Sequence[SlideClass],
    device: Device,
    weights_directory: Path | None,
) -> Recipe:
    graph = create_deeplab_graph(len(classes) + 1, weights_directory)
    nm_per_px = float(np.median([example.nm_per_px for example in examples]))
    patches = [
        (example, box)
        for example in examples
        for box in split_box(
            Box(0, 0, *example.labels.shape), math.ceil(CROP_PX * nm_per_px / example.nm_per_px)
        )
        if (example.labels[box.slices] != UNLABELLED).any()
    ]
    has_class = np.array(
        [[(each.labels[box.slices] == CLASS_BITS[name]).any() for name in classes] for each, box in patches]
    )
    augmentation = Augmentation(create_warp_grid, shift_hue_and_gamma)
    sites = [
        CropSite(
            example,
            ((box.left + box.right) / 2, (box.top + box.bottom) / 2),
            nm_per_px,
            classes,
            augmentation,
        )
        for (example, box), count in zip(patches, count_augmentations(has_class), strict=True)
        for _ in range(count)
    ]
    optimizer = keras.optimizers.SGD(momentum=MOMENTUM, weight_decay=WEIGHT_DECAY, global_clipnorm=10.0)
    return Recipe(
        graph,
        SlideTrainer(GraphNetwork(graph, device.dtype_policy, is_relative=True), optimizer),
        _UniformSampler(sites, BATCH_SIZE * device.batch_multiplier),
        SlideModelSettings(
            recipe="ginley",
            classes=tuple(name.value for name in classes),
            nm_per_px=nm_per_px,
            stain_density=None,
            tile_px=WINDOW_PX // 2,  # windows overlap by half, as in the authors' repository
            margin_px=WINDOW_PX // 4,
            min_glomerulus_um2=MIN_GLOMERULUS_UM2,
            outline_threshold=0.5,
            detection_threshold=0.5,
        ),
        learning_rate=LEARNING_RATE,
        max_steps=MAX_STEPS,
        warmup_steps=1,
    )


def count_augmentations(has_class: np.ndarray) -> np.ndarray:
    """Return how often each patch is used, given whether it (a row) holds each class (a column).

    The count is inversely proportional to the frequency of the patch's rarest class, from 1 to 6.
    """
    inverse_frequencies = 1 / has_class.mean(0)
    counts = MAX_AUGMENTATION_COUNT * inverse_frequencies / inverse_frequencies.max()
    return np.rint((has_class * counts).max(1)).clip(1).astype(int)


def create_warp_grid(side_px: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Return the offsets of a piecewise-affine warp with random flips, and a magnification of 1."""
    half_px = (side_px - 1) / 2
    nodes = np.dstack(np.meshgrid(*[np.linspace(-half_px, half_px, WARP_MESH_SIDE)] * 2)).reshape(-1, 2)
    displaced = nodes + rng.normal(0, rng.uniform(*WARP_SCALE_RANGE) * side_px, nodes.shape)
    pixels = np.meshgrid(*[np.linspace(-half_px, half_px, side_px)] * 2)
    grid = LinearNDInterpolator(nodes, displaced * rng.choice([-1, 1], 2))(*pixels)
    return grid.astype(np.float32), 1.0


def shift_hue_and_gamma(colors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shift the hue in HSV, then apply a gamma to L* in L*a*b*."""
    hsv = cv2.cvtColor(colors, cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + 360 * rng.normal(0, HUE_SD)) % 360
    lab = cv2.cvtColor(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), cv2.COLOR_RGB2Lab)
    lab[..., 0] = 100 * (lab[..., 0] / 100) ** rng.normal(1, GAMMA_SD)
    return cv2.cvtColor(lab, cv2.COLOR_Lab2RGB)
