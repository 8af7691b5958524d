"""The files that a manuscript adds to an export."""

from collections.abc import Callable
from importlib.resources import files

from gbmcore.reports.export_directory import move_to_manuscript_directory
from gbmcore.reports.manuscript import association_figures, result_figures
from gbmcore.reports.manuscript.document import render_document
from gbmcore.reports.manuscript.drawing import (
    ManuscriptFigure,
    encode_figure,
    finish_figure,
    use_journal_style,
)
from gbmcore.reports.manuscript.flow import plot_flow
from gbmcore.reports.manuscript.image_panels import plot_method
from gbmcore.study.results.example import ExampleImage
from gbmcore.study.results.tables import Tables

DOCUMENT_NAME, SCRIPT_NAME = "manuscript.docx", "recompute.py"


def build_figures(tables: Tables, example: ExampleImage | None) -> list[ManuscriptFigure]:
    """Return the figures for which there are data, in the order of citation. Needs `use_journal_style`."""
    figures = (
        plot_flow(tables),
        example and plot_method(tables, example),
        result_figures.plot_agreement(tables, example),
        result_figures.plot_classification(tables),
        result_figures.plot_rounds(tables),
        association_figures.plot_sites(tables),
        association_figures.plot_clinical_variables(tables),
    )
    return [figure for figure in figures if figure]


def render_manuscript_files(
    tables: Tables, example: ExampleImage | None, on_step: Callable[[float, str], object]
) -> dict[str, bytes]:
    """Return each file's content by its path in the export. `on_step` gets the fraction done and a title."""
    contents: dict[str, bytes] = {}
    illustrations = []
    with use_journal_style():
        figures = build_figures(tables, example)
        step_count = len(figures) + 2
        for number, figure in enumerate(figures, start=1):
            on_step(number / step_count, f"Drawing figure {number} of {len(figures)}")
            finish_figure(figure.figure, simulated=tables["study"]["simulated"].iloc[0])
            encoded = encode_figure(figure.figure)
            contents |= {f"figure_{number}_{figure.name}.{suffix}": data for suffix, data in encoded.items()}
            illustrations.append((figure, encoded["png"]))
    on_step(1 - 1 / step_count, "Writing the document")
    contents[DOCUMENT_NAME] = render_document(tables, illustrations)
    contents[SCRIPT_NAME] = files(__package__).joinpath(SCRIPT_NAME).read_bytes()
    return move_to_manuscript_directory(contents)
