"""Pretraining the fast network from random weights, on crops that a structure's package supplies."""

import os
from collections.abc import Callable
from contextlib import closing
from itertools import batched
from pathlib import Path

import numpy as np
import onnx

from gbmcore.atomic_io import write_atomically
from gbmcore.errors import InvalidInputError
from gbmcore.segmentation.settings import FAST_OUTPUTS
from gbmcore.segmentation.training.architecture import create_graph
from gbmcore.segmentation.training.batch_processes import ShardedDataset, prefetch_batches_in_processes
from gbmcore.segmentation.training.batches import CropScores
from gbmcore.segmentation.training.device import Device
from gbmcore.segmentation.training.network import GraphNetwork
from gbmcore.segmentation.training.schedule import Schedule
from gbmcore.segmentation.training.trainer import Trainer

LEARNING_RATE = 2.5e-3
WEIGHT_DECAY = 0.1
WARMUP_STEPS = 150
CHECKPOINT_INTERVAL_STEPS = 250


def pretrain_network(
    dataset: ShardedDataset,
    checkpoint_path: Path,
    *,
    device: Device,
    step_count: int,
    seed: int,
    on_report: Callable[[str], None],
) -> onnx.ModelProto:
    """Train for `step_count` steps and return the graph. Resume from `checkpoint_path` if it exists."""
    graph = create_graph(len(FAST_OUTPUTS), seed=seed)
    network = GraphNetwork(graph, device.dtype_policy)
    trainer = Trainer(network, weight_decay=WEIGHT_DECAY)  # no Dice loss, which makes it overconfident
    variables = [*trainer.trainable_variables, *trainer.optimizer.variables]
    schedule = Schedule(LEARNING_RATE, step_count, WARMUP_STEPS)
    if checkpoint_path.exists():
        with np.load(checkpoint_path) as checkpoint:
            if checkpoint["run"].tolist() != [step_count, seed]:
                raise InvalidInputError(
                    f"{checkpoint_path} is of a run with the steps and seed {checkpoint['run'].tolist()}.",
                    code="checkpoint_mismatch",
                )
            for index, variable in enumerate(variables):
                variable.assign(checkpoint[f"arr_{index}"])
            schedule.step = int(checkpoint["step"])
        schedule.fraction = schedule.step / step_count
    max_worker_count = max((os.process_cpu_count() or 1) - 1, 1)
    batches = prefetch_batches_in_processes(
        dataset, seed=seed, max_worker_count=max_worker_count, first_step=schedule.step
    )
    with closing(batches):
        steps = trainer.train_batches(batches, schedule) if schedule.fraction < 1 else ()
        for interval in batched(steps, CHECKPOINT_INTERVAL_STEPS, strict=False):
            with write_atomically(checkpoint_path) as partial, partial.open("wb") as file:
                np.savez(
                    file, *(each.numpy() for each in variables), run=[step_count, seed], step=schedule.step
                )
            scores = CropScores(*np.concatenate(interval, axis=1))
            on_report(
                f"Step {schedule.step} of {step_count}: loss {scores.losses.mean():.3f}, "
                f"IoU {scores.overlap.iou:.3f}"
            )
    network.write_weights(graph)
    return graph
