"""Commands that act on a study."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import gbmcore
from gbmcore.cli.arguments import NoBrowser, Port, StudyDirectory
from gbmcore.cli.output import print_line

commands = typer.Typer()


@commands.command()
def demo(
    port: Port = None,
    folder: Annotated[Path | None, Option(help="Where the simulated study is kept.")] = None,
    patients: Annotated[int | None, Option(min=1, help="How many patients to simulate.")] = None,
    no_browser: NoBrowser = False,
) -> None:
    """Open a simulated study in the browser."""
    from gbmcore.web.serving import serve_demo

    serve_demo(port=port, folder=folder, patients=patients, open_browser=not no_browser)


@commands.command()
def init(study: StudyDirectory) -> None:
    """Create a new, empty study."""
    gbmcore.create_study(study)
    print_line(f"Created a study in {study}. Open it with gbm serve.")


@commands.command()
def serve(
    study: StudyDirectory,
    port: Port = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    name: Annotated[list[str] | None, Option(help="A host name that browsers use; repeatable.")] = None,
    tls_cert: Annotated[Path | None, Option(help="The server's certificate.")] = None,
    tls_key: Annotated[Path | None, Option(help="The certificate's private key.")] = None,
    allow_plain_http: Annotated[
        bool, Option("--allow-plain-http", help="Serve a network without TLS.")
    ] = False,
    base_path: Annotated[str, Option(help="Serve under this URL path.")] = "",
    no_browser: NoBrowser = False,
) -> None:
    """Open a study in the browser."""
    from gbmcore.web import serving

    serving.serve(
        study,
        port=port,
        host=host,
        names=name or (),
        tls_cert=tls_cert,
        tls_key=tls_key,
        allow_plain_http=allow_plain_http,
        base_path=base_path,
        open_browser=not no_browser,
    )


@commands.command()
def export(
    study: StudyDirectory,
    out: Annotated[Path, Option(help="The folder to write to.")],
    masks: Annotated[Literal["best", "reviewed", "automatic"], Option(help="Which masks count.")] = "best",
    frozen: Annotated[str | None, Option(metavar="NAME", help="Export this frozen analysis.")] = None,
    free_text: Annotated[
        bool,
        Option(
            "--free-text", help="Keep typed text, site names and ages over 89, which may identify people."
        ),
    ] = False,
    include_withdrawn: Annotated[
        bool,
        Option("--include-withdrawn", help="Keep patients of a frozen analysis who have since withdrawn."),
    ] = False,
    manuscript: Annotated[
        bool, Option("--manuscript", help="Add figures for a journal, a Word document and a script.")
    ] = False,
    micrographs: Annotated[
        bool, Option("--micrographs", help="Show a micrograph in the manuscript's figures.")
    ] = False,
) -> None:
    """Write the study's de-identified tables and figures, measuring first whatever is still waiting."""
    written = gbmcore.export_study(
        gbmcore.open_study(study),
        out,
        masks=masks,
        frozen=frozen,
        free_text=free_text,
        include_withdrawn=include_withdrawn,
        manuscript=manuscript,
        micrographs=micrographs,
        on_step=(lambda fraction, step: print_line(f"{fraction:4.0%} {step}.", err=True))
        if manuscript
        else None,
        on_progress=lambda count: print_line(f"Measuring. Images to go: {count:,}.", err=True),
    )
    print_line(f"Wrote {len(written)} files to {out}.")


@commands.command()
def check(study: StudyDirectory) -> None:
    """Verify the database against the hashes of the study's files."""
    faults = gbmcore.check(gbmcore.open_study(study))
    for line in faults or ["The study is sound."]:
        print_line(line)
    raise typer.Exit(bool(faults))


@commands.command()
def backup(study: StudyDirectory, file: Annotated[Path, Argument(help="The backup to write.")]) -> None:
    """Copy a study into one file. It is safe while the server runs."""
    faults = gbmcore.back_up(gbmcore.open_study(study), file)
    for line in faults:
        print_line(line, err=True)
    print_line(f"Backed up to {file}{', but without sound copies of the files above' * bool(faults)}.")
    raise typer.Exit(bool(faults))


@commands.command()
def restore(file: Annotated[Path, Argument(help="A backup.")], study: StudyDirectory) -> None:
    """Unpack a backup into a new folder."""
    gbmcore.restore(file, study)
    print_line(f"Restored to {study}.")


@commands.command()
def reset_password(study: StudyDirectory, username: str) -> None:
    """Give an account a new password, typed at a prompt."""
    from gbmcore.study.accounts import users

    opened_study = gbmcore.open_study(study)
    password = typer.prompt("New password", hide_input=True, confirmation_prompt=True)
    users.reset_password(opened_study, username, password)
    print_line(f"The password of {username} is changed.")
