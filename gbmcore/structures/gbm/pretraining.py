"""The dataset of the GBM starter, for `python -m gbmcore.segmentation.starter`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np

from gbmcore.segmentation.training.augmentation import CropSource
from gbmcore.segmentation.training.batches import Crops, create_batch
from gbmcore.structures.gbm.synthetic_dataset import SyntheticSource, simulate_field

FIRST_SEED = 2 * 10**6  # above the seeds of the tests and the calibration
# Step n samples from shard n % SHARD_COUNT. If the worker count divides it, one process simulates each field.
SHARD_COUNT = 30
INITIAL_SHARD_SIZE, MAX_SHARD_SIZE = 3, 60  # in fields
STEPS_PER_NEW_FIELD = 3  # at a batch multiplier of 1
# The first step of each stage, its batch size and the side of its crops in pixels. Small crops teach
# the edges fastest, but only its context distinguishes the GBM from other basement membranes.
STAGES = ((0, 12, 128), (4000, 8, 160), (9000, 5, 224))
PATHOLOGY_RATE = 1.2


@cache
def _get_shard_cache(shard: int) -> Callable[[int], CropSource]:
    """Return a cached function from an index within `shard` to its simulated field."""

    @lru_cache(2 * MAX_SHARD_SIZE)
    def get_field(index: int) -> CropSource:
        return simulate_field(FIRST_SEED + index * SHARD_COUNT + shard, PATHOLOGY_RATE)

    return get_field


@dataclass
class RollingPoolDataset:
    """Crops of the latest simulated fields. The pool depends on the step alone, so a run can resume."""

    batch_multiplier: int = 1
    shard_count: int = SHARD_COUNT

    def create_batch(self, step: int, rng: np.random.Generator) -> Crops:
        _, batch_size, crop_px = max(stage for stage in STAGES if stage[0] <= step)
        shard_step, shard = divmod(step, SHARD_COUNT)
        stop = (
            (INITIAL_SHARD_SIZE * STEPS_PER_NEW_FIELD + shard_step)
            * self.batch_multiplier
            // STEPS_PER_NEW_FIELD
        )
        indices = rng.integers(max(stop - MAX_SHARD_SIZE, 0), stop, batch_size * self.batch_multiplier)
        sources = [SyntheticSource(partial(_get_shard_cache(shard), index)) for index in indices.tolist()]
        return create_batch(sources, crop_px, rng)
