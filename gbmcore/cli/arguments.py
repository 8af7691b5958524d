"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StudyDirectory = Annotated[Path, Argument(metavar="STUDY", help="The study's folder.")]
# A file that is missing or unreadable gets its own line of output, and the rest go on.
Files = Annotated[list[Path], Argument(metavar="PATH...", readable=False, help="Files and folders.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object a line and a file.")]
Scale = Annotated[float | None, Option(help="The scale of files that state none; others must agree.")]
Override = Annotated[bool, Option("--override-scale", help="Use --nm-per-px whatever the files state.")]
ScaleFromBar = Annotated[
    bool,
    Option("--scale-from-bar", help="Read each scale bar: it supplies a missing scale and checks others."),
]
ModelFile = Annotated[Path | None, Option(help="A model file, instead of the starter.")]
MaskClass = Annotated[
    str | None,
    Option(
        metavar="NAME|VALUE|#RRGGBB", help="The membrane's class in a mask with several; 'all' merges them."
    ),
]
Port = Annotated[int | None, Option(min=1, max=65535, help="By default, the first free port from 8501.")]
NoBrowser = Annotated[bool, Option("--no-browser", help="Do not open a browser.")]
Minutes = Annotated[float | None, Option(help="The time limit of the whole command.")]
Workers = Annotated[int | None, Option(min=1, help="Files measured at once; by default one a core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
