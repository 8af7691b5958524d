"""Commands that create a model file."""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

import gbmcore
from gbmcore.cli.arguments import MaskClass, Minutes, Override, Scale
from gbmcore.cli.output import print_line

if TYPE_CHECKING:
    from gbmcore.batch.training import Pairing
    from gbmcore.segmentation import TrainingProgress

START_AND_EXIT_S = 3.0  # of the interpreter with Keras loaded, which `--minutes` includes

commands = typer.Typer()


@commands.command()
def train(
    images: Annotated[Path, Option(help="A folder of micrographs.")],
    masks: Annotated[Path, Option(help="A folder of masks with the same stems.")],
    out: Annotated[Path, Option(help="The model file to write.")],
    recipe: Annotated[
        Literal["fast", "paper"], Option(help="Fine-tune the starter, or follow Curti et al.")
    ] = "fast",
    nm_per_px: Scale = None,
    override_scale: Override = False,
    mask_class: MaskClass = None,
    minutes: Minutes = None,
    weights_dir: Annotated[Path | None, Option(help="A folder with the paper's ImageNet weights.")] = None,
    checkpoint_dir: Annotated[
        Path | None, Option(help="Keep checkpoints here, and resume from them.")
    ] = None,
) -> None:
    """Train a model on micrographs and their masks."""
    start_time = time.monotonic()
    train_model = gbmcore.train_model  # a lazy import, which counts towards the time limit
    progress = train_model(
        images,
        masks,
        out,
        recipe=recipe,
        nm_per_px=nm_per_px,
        override_scale=override_scale,
        mask_class=mask_class,
        minutes=minutes,
        elapsed_s=time.monotonic() - start_time + START_AND_EXIT_S,
        weights_dir=weights_dir,
        checkpoint_dir=checkpoint_dir,
        on_pairing=print_pairing,
        on_start=partial(print_line, err=True),
        on_progress=print_progress,
    )
    print_line(f"Wrote {out} at epoch {progress.epoch}, on {progress.device}.")


@commands.command()
def adopt_model(
    onnx: Annotated[Path, Argument(help="A third party's ONNX segmenter.")],
    out: Annotated[Path, Option(help="The model file to write.")],
    nm_per_px: Annotated[float | None, Option(help="The scale that it was trained at.")] = None,
    tile_px: Annotated[int, Option(help="The side of its square input.")] = 512,
    mean: Annotated[
        list[float] | None, Option(help="Subtracted from values of 0 to 1; one per channel.")
    ] = None,
    std: Annotated[list[float] | None, Option(help="The divisor after that; one per channel.")] = None,
    channels_last: Annotated[bool, Option("--channels-last", help="It takes N×H×W×C.")] = False,
    output: Annotated[
        Literal["probability", "logit", "multilabel_logit"],
        Option(
            help="What it returns. Several channels of logits are decoded with softmax, unless multilabel."
        ),
    ] = "probability",
    output_channel: Annotated[int, Option(help="The membrane's channel, counted from 0.")] = 0,
) -> None:
    """Turn another tool's network into a model file, given a description of its input."""
    description = gbmcore.InputDescription(
        nm_per_px=nm_per_px,
        tile_px=tile_px,
        mean=tuple(mean or [0.0]),
        std=tuple(std or [1.0]),
        channels_first=not channels_last,
        output=output,
        output_channel=output_channel,
    )
    gbmcore.adopt_model(onnx, description, out)
    print_line(f"Wrote {out}.")


def print_pairing(pairing: Pairing) -> None:
    for file in pairing.unpaired:
        print_line(f"Skipped, because no file has a matching name: {file}", err=True)
    print_line(f"Images with a mask: {len(pairing.pairs)}.", err=True)


def print_progress(progress: TrainingProgress) -> None:
    scores = f"loss {progress.loss:.3f}, IoU {progress.iou:.3f}, F1 {progress.f1:.3f}"
    print_line(
        f"Epoch {progress.epoch} on {progress.device}: {scores}; {progress.seconds_left:.0f} s left", err=True
    )
