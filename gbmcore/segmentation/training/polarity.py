"""Conversion of training examples to the contrast polarity that prediction feeds to the network."""

from collections.abc import Sequence
from dataclasses import replace

from gbmcore.segmentation.inference.barrier import select_barrier_polarity
from gbmcore.segmentation.model import Model
from gbmcore.segmentation.training.augmentation import TrainingExample


def orient_examples(starter: Model, examples: Sequence[TrainingExample]) -> list[TrainingExample]:
    """Return each example in the polarity in which `starter` reads it."""
    return [
        replace(each, pixels=select_barrier_polarity(starter, each.pixels, each.pixel_size.nm_per_px)[0])
        for each in examples
    ]


def add_negatives(examples: Sequence[TrainingExample]) -> list[TrainingExample]:
    """Return each example in both polarities, for images whose polarity the starter cannot judge."""
    return [replace(e, pixels=pixels) for e in examples for pixels in (e.pixels, ~e.pixels)]
