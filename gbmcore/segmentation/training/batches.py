"""Batches of random crops, and their preparation in background threads."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np

from gbmcore.segmentation.scores import Overlap

PREFETCH_BATCH_COUNT = 8


type Crops = tuple[np.ndarray, ...]  # the input and the targets of one crop or, stacked, of a batch


class Batch(NamedTuple):
    """Crops of micrographs with their targets. Without the leading axis N, it is a single crop."""

    images: np.ndarray  # N×H×W×1 float32, standardized
    labels: np.ndarray  # N×H×W×2 uint8: the loss weight and the membrane's target, from 0 to 255
    auxiliary_targets: np.ndarray  # N×(H/2)×(W/2)×(C - 1) uint8: the targets of the other outputs
    output_weights: np.ndarray  # N×C float32: the loss weight of each output


class CropScores(NamedTuple):
    """One value for each crop of a batch."""

    losses: np.ndarray
    intersection_px: np.ndarray
    union_px: np.ndarray

    @property
    def overlap(self) -> Overlap:
        return Overlap(int(self.intersection_px.sum(dtype=int)), int(self.union_px.sum(dtype=int)))


class Source(Protocol):
    """An image from which several threads may sample crops at once."""

    def sample_crop(self, side_px: int, rng: np.random.Generator) -> Crops: ...


class Sampler(Protocol):
    """Selects the source of each crop. It is called from the training thread alone, in step order."""

    crop_px: int

    def select_sources(self, step: int, rng: np.random.Generator) -> Sequence[Source]: ...


def create_batch(sources: Sequence[Source], crop_px: int, rng: np.random.Generator) -> Crops:
    """Return a batch with one random crop of each of `sources`."""
    crops = [source.sample_crop(crop_px, rng) for source in sources]
    return tuple(map(np.stack, zip(*crops, strict=True)))


def prefetch_batches(sampler: Sampler, *, seed: int, worker_count: int) -> Iterator[Crops]:
    """Yield batches indefinitely, while `worker_count` threads prepare the next ones.

    Each batch has its own random generator, so the sequence depends on `seed` and not on thread timing.
    """
    executor = ThreadPoolExecutor(worker_count)
    pending: deque[Future[Crops]] = deque()
    try:
        for step in count():
            rng = np.random.default_rng((seed, step))
            sources = sampler.select_sources(step, rng)
            pending.append(executor.submit(create_batch, sources, sampler.crop_px, rng))
            if len(pending) > PREFETCH_BATCH_COUNT:
                yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
