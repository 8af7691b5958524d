"""The fast slide recipe: a truncated ResNet-18 at low resolution, with strong stain augmentation."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import keras
import numpy as np

from gbmcore.segmentation.slide_model import SlideClass, SlideModelSettings
from gbmcore.segmentation.training.augmentation import create_sampling_grid
from gbmcore.segmentation.training.batches import CropScores
from gbmcore.segmentation.training.device import Device
from gbmcore.segmentation.training.network import GraphNetwork
from gbmcore.segmentation.training.resnet import create_fast_graph
from gbmcore.structures.glomeruli.examples import CLASS_BITS, UNLABELLED, Augmentation, CropSite, SlideExample
from gbmcore.structures.glomeruli.recipe import FAST_NM_PER_PX, MIN_GLOMERULUS_UM2, Recipe
from gbmcore.structures.glomeruli.trainer import SlideTrainer

CROP_PX, BATCH_SIZE = 112, 8  # on a CPU
MAX_STEPS, WARMUP_STEPS = 3000, 20
LEARNING_RATE = 4e-4
STAIN_DENSITY = 0.45
MAX_ZOOM, WARP_FRACTION = 1.5, 0.02
CUT_FRACTION = 0.2
MAX_SHIFT_FRACTION = 0.28  # of a crop's side, between its center and its site
SITE_SPACING_PX = 72
CLASS_CROP_FRACTION = 0.45  # of the crops show a labelled object; they are shared equally among the classes
# A crop's error is its misclassified area, as a fraction of a typical glomerulus's in label pixels.
UNSEEN_ERROR, MIN_ERROR, GLOMERULUS_LABEL_PX = 0.15, 0.05, 150
# The SDs of the logarithms of the random factors on the optical density.
SEPARATION_SD, HUE_SD, DENSITY_SD, CONTRAST_SD = 0.5, 0.12, 0.25, 0.2


class HardExampleSampler:
    """Samples sites by class and, within a class, in proportion to the error of their last crop."""

    crop_px = CROP_PX

    def __init__(self, sites_by_class: Sequence[Sequence[CropSite]], batch_size: int) -> None:
        """The first of `sites_by_class` cover all labelled tissue, and supply the hard negatives."""
        self.sites, self.batch_size = sites_by_class, batch_size
        self.errors = [np.full(len(sites), UNSEEN_ERROR) for sites in sites_by_class]
        class_count = len(sites_by_class) - 1
        self.class_fractions = [1 - CLASS_CROP_FRACTION, *[CLASS_CROP_FRACTION / class_count] * class_count]
        self.pending: deque[list[tuple[int, int]]] = deque()  # the selections that await their scores

    def select_sources(self, step: int, rng: np.random.Generator) -> list[CropSite]:
        groups = rng.choice(len(self.sites), self.batch_size, p=self.class_fractions)
        weights = [errors + MIN_ERROR for errors in self.errors]
        selection = [
            (group, rng.choice(len(weights[group]), p=weights[group] / weights[group].sum()))
            for group in groups
        ]
        self.pending.append(selection)
        return [self.sites[group][index] for group, index in selection]

    def record_scores(self, scores: CropScores) -> None:
        """Take the scores of the oldest batch that has none yet."""
        errors = np.minimum((scores.union_px - scores.intersection_px) / GLOMERULUS_LABEL_PX, 1)
        for (group, index), error in zip(self.pending.popleft(), errors, strict=True):
            self.errors[group][index] = error


def create_recipe(
    examples: Sequence[SlideExample],
    classes: Sequence[SlideClass],
    device: Device,
    weights_directory: Path | None,
) -> Recipe:
    graph, frozen_count = create_fast_graph(len(classes) + 1, weights_directory)
    network = GraphNetwork(graph, device.dtype_policy, is_relative=True, frozen_count=frozen_count)
    examples = [replace(each, pixels=each.stain.normalize(each.pixels, STAIN_DENSITY)) for each in examples]
    augmentation = Augmentation(_create_grid, _shift_stain, CUT_FRACTION)
    sites_by_class = [
        [
            CropSite(example, center, FAST_NM_PER_PX, classes, augmentation)
            for example in examples
            for center in _list_centers(example, name)
        ]
        for name in (None, *classes)
    ]
    sampler = HardExampleSampler(sites_by_class, BATCH_SIZE * device.batch_multiplier)
    optimizer = keras.optimizers.Adam(beta_2=0.99, global_clipnorm=1.0)
    return Recipe(
        graph,
        SlideTrainer(network, optimizer),
        sampler,
        SlideModelSettings(
            recipe="fast",
            classes=tuple(name.value for name in classes),
            nm_per_px=FAST_NM_PER_PX,
            stain_density=STAIN_DENSITY,
            tile_px=1024,
            margin_px=80,
            min_glomerulus_um2=MIN_GLOMERULUS_UM2,
            outline_threshold=0.5,
            detection_threshold=0.5,
        ),
        learning_rate=LEARNING_RATE,
        max_steps=MAX_STEPS,
        warmup_steps=WARMUP_STEPS,
        on_step=sampler.record_scores,
    )


def _list_centers(example: SlideExample, name: SlideClass | None) -> list[tuple[float, float]]:
    """Return the centroid of each glomerulus of the class `name`, or else of its area in each grid square."""
    mask = example.labels != UNLABELLED if name is None else example.labels == CLASS_BITS[name]
    if name in (None, SlideClass.IFTA):
        spacing_px = round(SITE_SPACING_PX * FAST_NM_PER_PX / example.nm_per_px)
        mask[::spacing_px], mask[:, ::spacing_px] = False, False
    return [(x, y) for x, y in cv2.connectedComponentsWithStats(mask.view(np.uint8))[3][1:]]


def _create_grid(side_px: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    shift = rng.uniform(-MAX_SHIFT_FRACTION, MAX_SHIFT_FRACTION, 2) * side_px
    grid = create_sampling_grid(side_px, WARP_FRACTION, rng) + shift.astype(np.float32)
    return grid, MAX_ZOOM ** rng.triangular(-1, 0, 1)


def _shift_stain(colors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomize the stains' hues, their separation and density, and the scanner's sharpness."""
    density = -cv2.log(np.maximum(colors, 0.02))
    mean = np.array(cv2.mean(density)[:3]) + 1e-3
    main_stain = np.outer(mean, mean) / (mean @ mean)
    # The part of each pixel that differs from the main stain holds the contrast of nuclei against the rest.
    matrix = main_stain + rng.lognormal(0, SEPARATION_SD) * (np.eye(3) - main_stain)
    saturation = rng.uniform(0.3, 1.4)
    matrix = (saturation * np.eye(3) + (1 - saturation) / 3) @ matrix
    matrix *= rng.lognormal(0, HUE_SD, (3, 1)) * rng.lognormal(0, DENSITY_SD)
    power = rng.lognormal(0, CONTRAST_SD)  # the contrast of pale against dense structures
    density = cv2.pow(np.maximum(cv2.transform(density, matrix), 0) / np.float32(mean.mean()), power)
    colors = cv2.exp(density * np.float32(-mean.mean()))
    amount = rng.uniform(-1, 0.5)
    return cv2.addWeighted(colors, 1 + amount, cv2.GaussianBlur(colors, (0, 0), 0.8), -amount, 0)
