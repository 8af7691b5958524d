"""Commands that bring existing work into a study, and take its annotations out."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import gbmcore
from gbmcore.cli.arguments import Files, MaskClass, StudyDirectory
from gbmcore.cli.output import print_line

commands = typer.Typer()


@commands.command("import")
def import_files(
    study: StudyDirectory,
    paths: Files,
    nm_per_px: Annotated[float | None, Option(help="The scale of files that state none.")] = None,
    drawn_by: Annotated[
        str | None, Option(metavar="NAME", help="Read the files as masks and annotations by this person.")
    ] = None,
    mask_class: MaskClass = None,
    length_unit: Annotated[
        Literal["px", "nm", "um"] | None, Option(help="The unit of ImageJ Results tables.")
    ] = None,
    from_prediction: Annotated[
        bool, Option("--from-prediction", help="They had seen an automatic mask or thickness.")
    ] = False,
    accept_empty: Annotated[
        bool, Option("--accept-empty", help="An empty mask means that the micrograph has no membrane.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what the annotations would change, and change nothing.")
    ] = False,
) -> None:
    """Add sheets and micrographs or, with --drawn-by, masks and annotations to a study."""
    if drawn_by is None and (mask_class or length_unit or from_prediction or accept_empty or dry_run):
        raise typer.BadParameter("every option but --nm-per-px is for annotations, and needs --drawn-by.")
    if drawn_by is not None and nm_per_px is not None:
        raise typer.BadParameter("--nm-per-px is for micrographs. Import them first, without --drawn-by.")
    opened_study = gbmcore.open_study(study)
    outcomes = (
        gbmcore.import_paths(opened_study, paths, nm_per_px=nm_per_px)
        if drawn_by is None
        else gbmcore.import_annotations(
            opened_study,
            paths,
            drawn_by=drawn_by,
            mask_class=mask_class,
            length_unit=length_unit,
            from_prediction=from_prediction,
            accept_empty=accept_empty,
            dry_run=dry_run,
        )
    )
    counts: Counter[str] = Counter()
    for outcome in outcomes:
        counts[outcome.status] += 1
        summary, *details = outcome.message.split("\n")
        for line in (f"{outcome.file}: {outcome.status}. {summary}", *(f"  {each}" for each in details)):
            print_line(line, err=outcome.status == "refused")
    if dry_run:
        print_line(f"Nothing was changed. Micrographs that the import would change: {counts['ok']:,}.")
    raise typer.Exit(bool(counts["refused"]))


@commands.command()
def map_sheet(
    study: StudyDirectory,
    sheet: Annotated[Path, Argument(help="A CSV file or workbook.")],
    mapping: Annotated[Path | None, Option(help="A TOML file to save as the sheet's mapping.")] = None,
) -> None:
    """Show or save how a sheet's columns and codes are read."""
    for line in gbmcore.map_sheet(gbmcore.open_study(study), sheet, mapping=mapping).split("\n"):
        print_line(line)


@commands.command()
def export_annotations(
    study: StudyDirectory,
    out: Annotated[Path, Option(help="A new or empty folder.")],
    file_format: Annotated[
        Literal["png", "geojson", "imagej"], Option("--format", help="The format of the masks.")
    ] = "png",
    automatic: Annotated[bool, Option("--automatic", help="Add the masks that nobody has checked.")] = False,
    free_text: Annotated[
        bool, Option("--free-text", help="Keep the names of files and readers, which may identify people.")
    ] = False,
) -> None:
    """Write every mask and every single caliper value."""
    written = gbmcore.export_annotations(
        gbmcore.open_study(study), out, file_format=file_format, automatic=automatic, free_text=free_text
    )
    print_line(f"Wrote {len(written):,} files to {out}.")
