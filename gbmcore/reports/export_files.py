"""The files of every export: the tables, their dictionary, a page of figures and the methods."""

import textwrap
from collections.abc import Iterator

import pandas as pd
import plotly.graph_objects as go

from gbmcore.reports.dictionary import build_data_dictionary
from gbmcore.reports.export_directory import DICTIONARY
from gbmcore.reports.figures import agreement as agreement_figures
from gbmcore.reports.figures import classes as class_figures
from gbmcore.reports.figures.theme import escape_plotly_text
from gbmcore.spreadsheets import convert_to_table, encode_csv, encode_excel
from gbmcore.study.results import agreement, classes
from gbmcore.study.results.tables import MEAN_OF_MEDIANS_COLUMN, Tables, get_overall_row

_NO_DATA = pd.DataFrame(columns=["too_few_data"])
# By default Plotly offers a button that uploads the figure, and its data, to Plotly's cloud.
_FIGURE_CONFIG = {"showSendToCloud": False, "displaylogo": False, "toImageButtonOptions": {"format": "svg"}}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>GBM Study: figures</title>
<meta http-equiv="Content-Security-Policy" content="connect-src 'none'">
<body style="font-family: system-ui, sans-serif; max-width: 50rem; margin: 2rem auto">
<h1>Figures</h1><p style="white-space: pre-line">{methods}</p>
<p>The camera button of a figure saves it as SVG.</p>
{figures}
</body></html>"""


def render_table_files(tables: Tables) -> dict[str, bytes]:
    """Return the content of each exported file, by name."""
    methods = tables["methods"]["text"].iloc[0]
    # A table without data has no columns. It is written with a placeholder, so the file names are stable.
    tidy = {
        name: table if len(table.columns) else _NO_DATA for name, table in tables.items() if name != "methods"
    }
    sheets = {
        name: convert_to_table(table)
        for name, table in ({DICTIONARY: build_data_dictionary(tidy)} | tidy).items()
    }
    figures = [
        f"<h2>{title}</h2>"
        + figure.to_html(
            full_html=False,
            include_plotlyjs=index == 0,
            config=_FIGURE_CONFIG,
            div_id=f"figure-{index}",
            default_height=figure.layout.height,
        )
        for index, (title, figure) in enumerate(_iterate_figures(tables))
    ]
    page = _PAGE.format(
        methods=escape_plotly_text(methods), figures="\n".join(figures) or "<p>Nothing is measured yet.</p>"
    )
    return {f"{name}.csv": encode_csv(*sheet) for name, sheet in sheets.items()} | {
        "tables.xlsx": encode_excel(sheets),
        "figures.html": page.encode(),
        "methods.txt": "".join(f"{textwrap.fill(line, 100)}\n" for line in methods.split("\n")).encode(),
    }


def _iterate_figures(tables: Tables) -> Iterator[tuple[str, go.Figure]]:
    pairs = tables["pairs"]
    for comparison, selected_pairs in (
        (agreement.EVERY_PATIENT, pairs),
        (agreement.OUTSIDE_TRAINING, agreement.select_outside_training(pairs)),
    ):
        if (row := get_overall_row(tables["agreement"], comparison=comparison)) is not None:
            yield f"Regression: {comparison}", agreement_figures.plot_regression(selected_pairs, row)
            yield f"Bland–Altman: {comparison}", agreement_figures.plot_bland_altman(selected_pairs, row)
    if not (measured := tables["patients"].dropna(subset=MEAN_OF_MEDIANS_COLUMN)).empty:
        yield "Measured patients in each class", class_figures.plot_class_sizes(measured)
        yield "Thickness by class", class_figures.plot_thickness_by_class(measured)
    for evaluation in (classes.CROSS_VALIDATED, classes.EXTERNAL, classes.RANGE_RULE):
        if get_overall_row(tables["classification"], evaluation=evaluation) is not None:
            cells = tables["confusion"][tables["confusion"]["evaluation"] == evaluation]
            yield f"Confusion matrix: {evaluation}", class_figures.plot_confusion_matrix(cells)
    if not tables["svm_rounds"].empty:
        yield "The SVM over rounds", class_figures.plot_svm_rounds(tables["svm_rounds"])
