"""The training targets and the loss weights of the fast network's outputs."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from gbmcore.imaging.barrier import BarrierLabels, DepositSite, WallFlag
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.segmentation.settings import DEPOSIT_OUTPUTS, OutputName
from gbmcore.segmentation.training.augmentation import TrainingExample
from gbmcore.simulation import SimulatedMicrograph

type Targets = dict[OutputName, np.ndarray]

SLIT_SIGMA_PX = 2.5  # at the working scale
# Roughly inverse to the area that each output marks, so that the sparse ones are learnt too.
OUTPUT_WEIGHTS: dict[OutputName, float] = {
    "membrane": 4,
    "on_mesangium": 1.5,
    "under_deposits": 2,
    "lamellation": 2,
    "slits_unresolved": 0.5,
    "non_gbm": 1.5,
    "lumen": 0.4,
    "slit": 40,
    "reversed_contrast": 0.05,
    **dict.fromkeys(DEPOSIT_OUTPUTS, 2.5),
}


def split_labels(
    example: TrainingExample, working_px: float
) -> Iterator[tuple[TrainingExample, tuple[OutputName, ...], Targets]]:
    """Yield each kind of label that readers gave: `example` with its area, its outputs and their targets."""
    if example.labelled.any():  # what a reader has marked as membrane is peripheral GBM
        yield example, ("membrane", "on_mesangium", "non_gbm"), {}
    if example.barrier is None:
        return
    area = np.ones_like(example.mask) if example.barrier_labelled is None else example.barrier_labelled
    targets = create_barrier_targets(example.barrier, working_px)
    resolved = area & ~example.barrier.select_flagged(WallFlag.SLITS_UNRESOLVED)
    if example.is_slit_labelled and resolved.any():
        yield replace(example, labelled=resolved), ("slit",), targets
    if example.is_deposit_labelled and area.any():
        yield replace(example, labelled=area), DEPOSIT_OUTPUTS, targets


def create_barrier_targets(barrier: BarrierLabels, working_px: float) -> Targets:
    """Return 8-bit targets for the slits and deposits; a working pixel is `working_px` of `barrier`'s."""
    is_background = np.ones(barrier.deposits.shape, np.uint8)
    rows, cols = np.rint(barrier.slits).astype(int).clip(0, np.subtract(is_background.shape, 1)).T
    is_background[rows, cols] = 0
    distance = cv2.distanceTransform(is_background, cv2.DIST_L2, 5) / (SLIT_SIGMA_PX * working_px)
    heat_map = 255 * np.exp(-(np.minimum(distance, 5) ** 2) / 2)
    deposits = {
        name: (barrier.deposits == site) * np.uint8(255)
        for name, site in zip(DEPOSIT_OUTPUTS, DepositSite, strict=True)
    }
    return {"slit": heat_map.astype(np.uint8), **deposits}


def create_simulated_targets(field: SimulatedMicrograph, working_px: float) -> Targets:
    """Return 8-bit targets for the auxiliary outputs; a working pixel is `working_px` of `field`'s."""
    attributes: Targets = {
        "on_mesangium": field.exclusions == ExclusionReason.PREDICTED_MESANGIUM,
        "under_deposits": field.exclusions == ExclusionReason.PREDICTED_DEPOSIT,
        "lamellation": field.barrier.select_flagged(WallFlag.LAMELLATED) & field.membrane,
        "slits_unresolved": field.barrier.select_flagged(WallFlag.SLITS_UNRESOLVED) & field.membrane,
    }
    # Dilated, because resampling would otherwise dilute an attribute at the membrane's edge.
    kernel = np.ones((2 * round(2 * working_px) + 1,) * 2, np.uint8)
    targets = {name: cv2.dilate(region * np.uint8(255), kernel) for name, region in attributes.items()}
    targets["non_gbm"], targets["lumen"] = field.lookalike * np.uint8(255), field.tuft * np.uint8(255)
    return targets | create_barrier_targets(field.barrier, working_px)
