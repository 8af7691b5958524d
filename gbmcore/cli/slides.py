"""The commands for light-microscopy slides, which need no study."""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

import gbmcore
from gbmcore.cli.arguments import AsJson, Files, Minutes, Override, Scale, Scheduler, Workers
from gbmcore.cli.batches import print_results
from gbmcore.cli.models import START_AND_EXIT_S, print_pairing, print_progress
from gbmcore.cli.output import print_line

if TYPE_CHECKING:
    from gbmcore.batch.slides import SlideResult

SCALE_HINT = "gbm slide analyze takes a scale as --nm-per-px; --override-scale replaces a file's own."

commands = typer.Typer(
    help="Count glomeruli, glomerulosclerosis and IFTA on light-microscopy slides.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@commands.command()
def train(
    images: Annotated[Path, Option(help="A folder of regions cut from slides.")],
    masks: Annotated[Path, Option(help="A folder of masks with the same stems.")],
    classes: Annotated[
        str,
        Option(
            metavar="A,B",
            help="The classes of the mask values 1, 2 and 3: glomerulus, sclerotic_glomerulus or ifta.",
        ),
    ],
    out: Annotated[Path, Option(help="The model file to write.")],
    recipe: Annotated[
        Literal["fast", "ginley"], Option(help="A light network, or that of Ginley et al.")
    ] = "fast",
    nm_per_px: Scale = None,
    override_scale: Override = False,
    minutes: Minutes = None,
    weights_dir: Annotated[Path | None, Option(help="A folder with the recipe's ImageNet weights.")] = None,
) -> None:
    """Train a slide model on images and their masks."""
    start_time = time.monotonic()
    train_model = gbmcore.train_slide_model  # a lazy import, which counts towards the time limit
    progress = train_model(
        images,
        masks,
        out,
        classes=classes,
        recipe=recipe,
        nm_per_px=nm_per_px,
        override_scale=override_scale,
        minutes=minutes,
        elapsed_s=time.monotonic() - start_time + START_AND_EXIT_S,
        weights_dir=weights_dir,
        on_pairing=print_pairing,
        on_start=partial(print_line, err=True),
        on_progress=print_progress,
    )
    print_line(f"Wrote {out} at epoch {progress.epoch}, on {progress.device}.")


@commands.command()
def analyze(
    paths: Files,
    model: Annotated[Path, Option(help="A slide model, from gbm slide train or a study.")],
    nm_per_px: Scale = None,
    override_scale: Override = False,
    out: Annotated[Path | None, Option(help="A folder for each slide's outlines, as GeoJSON.")] = None,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Count the glomeruli and measure the IFTA of slides."""
    from gbmcore.batch.slides import SLIDE_FIELDS

    batch = gbmcore.analyze_slides(
        paths,
        model=model,
        nm_per_px=nm_per_px,
        override_scale=override_scale,
        out=out,
        workers=workers,
        scheduler=scheduler,
    )
    raise typer.Exit(print_results(batch, SLIDE_FIELDS if as_json else None, _format_result, SCALE_HINT))


def _format_result(result: SlideResult) -> str:
    from gbmcore.statistics.light_microscopy import format_figures

    if result.status != "ok":
        return f"{result.file}: {result.status.replace('_', ' ')}. {result.reason}"
    figures = result.glomerulus_count, result.sclerotic_count, result.ifta_fraction
    return f"{result.file}: {format_figures(*figures, reference='tissue')}"
