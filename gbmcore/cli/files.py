"""Commands that inspect, measure and report on files without a study."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

import gbmcore
from gbmcore.cli.arguments import (
    AsJson,
    Files,
    MaskClass,
    ModelFile,
    Override,
    Scale,
    ScaleFromBar,
    Scheduler,
    Workers,
)
from gbmcore.cli.batches import print_results
from gbmcore.cli.output import print_line

if TYPE_CHECKING:
    from gbmcore.batch.measure_file import FileResult

SCALE_HINT = "takes a scale as --nm-per-px or with --scale-from-bar; --override-scale replaces a file's own."

commands = typer.Typer()


@commands.command()
def inspect(paths: Files, as_json: AsJson = False) -> None:
    """Report the size, scale and scale bar of micrographs."""
    from gbmcore.batch.measure_file import INSPECT_FIELDS

    raise typer.Exit(
        print_results(
            gbmcore.inspect_files(paths),
            INSPECT_FIELDS if as_json else None,
            _format_result,
            f"gbm measure {SCALE_HINT}",
        )
    )


@commands.command()
def measure(
    paths: Files,
    model: ModelFile = None,
    mask: Annotated[Path | None, Option(help="Measure this mask of the one micrograph.")] = None,
    mask_class: MaskClass = None,
    nm_per_px: Scale = None,
    override_scale: Override = False,
    scale_from_bar: ScaleFromBar = False,
    method: Annotated[Literal["subpixel", "paper"], Option(help="The thickness estimator.")] = "subpixel",
    out: Annotated[Path | None, Option(help="A folder for masks, overlays and slits.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write the numbers to this table.")] = None,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Measure thickness, foot processes and deposits in micrographs."""
    from gbmcore.batch.measure_file import MEASURE_FIELDS

    batch = gbmcore.measure_files(
        paths,
        model=model,
        mask=mask,
        mask_class=mask_class,
        nm_per_px=nm_per_px,
        override_scale=override_scale,
        scale_from_bar=scale_from_bar,
        method=method,
        out=out,
        csv=csv,
        workers=workers,
        scheduler=scheduler,
    )
    raise typer.Exit(
        print_results(batch, MEASURE_FIELDS if as_json else None, _format_result, f"gbm measure {SCALE_HINT}")
    )


@commands.command()
def report(
    paths: Files,
    out: Annotated[Path, Option(metavar="FILE.pdf", help="The PDF to write.")],
    model: ModelFile = None,
    nm_per_px: Scale = None,
    override_scale: Override = False,
    scale_from_bar: ScaleFromBar = False,
    sex: Annotated[str, Option(metavar="female|male", help="Selects the reference range.")] = "",
    age_years: Annotated[float | None, Option(help="The age at biopsy.")] = None,
    preparation: Annotated[str, Option(metavar="resin|paraffin", help="How the tissue was processed.")] = "",
) -> None:
    """Write the provisional PDF report of one biopsy from its micrographs."""
    from gbmcore.study.parsers import parse_preparation, parse_sex

    statuses = set()

    def print_result(result: FileResult) -> None:
        statuses.add(result.status)
        print_line(_format_result(result), err=True)

    with redirect_stdout(sys.stderr):
        biopsy_report = gbmcore.write_report(
            paths,
            out,
            model=model,
            nm_per_px=nm_per_px,
            override_scale=override_scale,
            scale_from_bar=scale_from_bar,
            sex=parse_sex(sex),
            age_years=age_years,
            preparation=parse_preparation(preparation),
            on_result=print_result,
        )
    print_line(gbmcore.format_paragraph(biopsy_report))
    print_line(f"Wrote {out}.", err=True)
    if "uncalibrated" in statuses:
        print_line(f"gbm report {SCALE_HINT}", err=True)
    raise typer.Exit(bool(statuses & {"uncalibrated", "refused"}) or not biopsy_report.assessment.has_values)


def _format_result(result: FileResult) -> str:
    from gbmcore.statistics.findings_text import format_findings_paragraph

    if result.status == "ok":
        parts = [f"{result.width_px} × {result.height_px} px at {result.nm_per_px:.6g} nm/px."]
    else:
        parts = [f"{result.status.replace('_', ' ')}."]
    if result.length_nm:
        parts.append(
            f"Median {result.median_nm:.0f} ± {result.mad_nm:.0f} nm (MAD), mean {result.mean_nm:.0f} nm, "
            f"corrected harmonic mean {result.harmonic_nm:.0f} nm, over {result.length_nm / 1000:.1f} µm."
        )
    if result.median_low_nm:
        parts.append(
            f"Allowing for the model's error, the median is {result.median_low_nm:.0f} to "
            f"{result.median_high_nm:.0f} nm."
        )
    parts.append(result.reason or "")
    if result.scale_bar_nm_per_px:
        parts.append(f"The scale bar gives {result.scale_bar_nm_per_px:.4g} nm/px.")
    return " ".join(filter(None, (f"{result.file}:", *parts, format_findings_paragraph(result.findings))))
