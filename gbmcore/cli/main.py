"""The `gbm` command. Each command imports what it wraps, so that `gbm measure` starts quickly."""

import logging
from typing import Any

import typer
from typer.core import TyperGroup

from gbmcore.cli import files, imports, models, slides, studies
from gbmcore.cli.output import print_line
from gbmcore.errors import GbmError


class _ErrorReportingGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # our own error message names the cause
        try:
            return super().invoke(ctx)
        except GbmError as error:
            print_line(f"Error: {error}", err=True)
        except BrokenPipeError:
            raise
        except OSError as error:
            print_line(
                f"Error: {error.strerror or error}: {error.filename or ''}".removesuffix(": "), err=True
            )
        raise typer.Exit(1)


app = typer.Typer(
    cls=_ErrorReportingGroup,
    help="Measure glomerular basement membrane thickness on electron micrographs. Research use only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (studies, imports, files, models):
    app.add_typer(module.commands)
app.add_typer(slides.commands, name="slide")
