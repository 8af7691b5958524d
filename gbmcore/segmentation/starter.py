"""The command that trains a starter from random weights: `python -m gbmcore.segmentation.starter`."""

import pkgutil
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from gbmcore.segmentation.model import save_model
from gbmcore.segmentation.settings import create_fast_settings
from gbmcore.segmentation.training.device import detect_device

DEFAULT_DATASET = "gbmcore.structures.gbm.pretraining:RollingPoolDataset"
DEFAULT_STEP_COUNT = 16_000


def pretrain_starter(
    out: Annotated[Path, Option(help="The model file to write. Its checkpoint is kept beside it.")],
    dataset: Annotated[
        str, Option(help="A ShardedDataset class that takes the batch multiplier, as MODULE:NAME.")
    ] = DEFAULT_DATASET,
    steps: Annotated[int, Option(min=1, help="The number of optimizer steps.")] = DEFAULT_STEP_COUNT,
    batch_multiplier: Annotated[int, Option(min=1, help="The factor on every batch size, for a GPU.")] = 1,
    seed: Annotated[int, Option(min=0, help="The seed of the initial weights and of the crops.")] = 0,
) -> None:
    """Train a network from random weights, by default on simulated micrographs. Run it again to resume."""
    device = detect_device()
    typer.echo(device.format_report())
    # Imported after `detect_device`, which configures Keras.
    from gbmcore.segmentation.training.pretraining import pretrain_network

    checkpoint_path = out.with_suffix(".npz")
    graph = pretrain_network(
        pkgutil.resolve_name(dataset)(batch_multiplier),
        checkpoint_path,
        device=device,
        step_count=steps,
        seed=seed,
        on_report=typer.echo,
    )
    save_model(graph, create_fast_settings(), out)
    checkpoint_path.unlink()


if __name__ == "__main__":
    typer.run(pretrain_starter)
