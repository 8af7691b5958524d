"""Replay of simulated fields among the labelled crops, against catastrophic forgetting."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from gbmcore.segmentation.training.augmentation import CropSource, sample_by_area
from gbmcore.segmentation.training.batches import Source
from gbmcore.structures.gbm.synthetic_dataset import SyntheticSource, simulate_field

REPLAY_FIELD_COUNT = 150
STEPS_PER_NEW_FIELD = 8  # so that a short training spends little time on simulation
PATHOLOGY_RATE = 2.0  # labelled membrane is mostly free of lesions, so replay supplies them


class ReplaySampler:
    """Fills each batch with `labelled_count` crops of `sources`, then `replay_count` simulated ones."""

    crop_px = 160

    def __init__(self, sources: Sequence[CropSource], *, labelled_count: int, replay_count: int) -> None:
        self.sources, self.labelled_count, self.replay_count = sources, labelled_count, replay_count
        self.replay_sources = [
            SyntheticSource(cache(partial(simulate_field, seed, PATHOLOGY_RATE)))
            for seed in range(REPLAY_FIELD_COUNT)
        ]

    def select_sources(self, step: int, rng: np.random.Generator) -> list[Source]:
        field_count = min(step // STEPS_PER_NEW_FIELD + 1, REPLAY_FIELD_COUNT)
        replayed = [self.replay_sources[index] for index in rng.integers(field_count, size=self.replay_count)]
        return [*sample_by_area(self.sources, self.labelled_count, rng), *replayed]
