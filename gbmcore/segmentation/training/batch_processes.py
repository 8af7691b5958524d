"""Preparing batches in worker processes, for a dataset that takes too long to generate in threads."""

import multiprocessing
import pickle
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import cv2
import numpy as np

from gbmcore.segmentation.training.batches import Crops

BATCHES_PER_WORKER = 6  # prepared ahead of the training


class ShardedDataset(Protocol):
    """A picklable dataset whose steps share cached data only if they are congruent modulo `shard_count`."""

    shard_count: int

    def create_batch(self, step: int, rng: np.random.Generator) -> Crops:
        """Return a batch that depends on `step` and `rng` alone."""


def prefetch_batches_in_processes(
    dataset: ShardedDataset, *, seed: int, max_worker_count: int, first_step: int = 0
) -> Generator[Crops]:
    """Yield batches indefinitely. The sequence depends on `seed` and not on the number of workers."""
    # A divisor of the shard count, so that each shard's cache stays in one process.
    worker_count = max(each for each in range(1, max_worker_count + 1) if dataset.shard_count % each == 0)
    pending: deque[Future[Path]] = deque()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        # Not loky, which restarts a worker whose memory grows, and so would discard its cache.
        context = multiprocessing.get_context("spawn")
        executors = [ProcessPoolExecutor(1, context, cv2.setNumThreads, (1,)) for _ in range(worker_count)]
        for executor in executors:
            stack.callback(executor.shutdown, cancel_futures=True)
        for step in count(first_step):
            pending.append(
                executors[step % worker_count].submit(_write_batch, dataset, seed, step, directory)
            )
            if len(pending) == worker_count * BATCHES_PER_WORKER:
                path = pending.popleft().result()
                with path.open("rb") as file:
                    batch = pickle.load(file)
                path.unlink()
                yield batch


def _write_batch(dataset: ShardedDataset, seed: int, step: int, directory: Path) -> Path:
    """Return the batch of `step` as a file, because reading a pipe contends for the interpreter lock."""
    path = directory / f"{step}.pickle"
    with path.open("wb") as file:
        pickle.dump(dataset.create_batch(step, np.random.default_rng((seed, step))), file)
    return path
