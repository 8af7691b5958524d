"""The Word document, in a journal's order: text, references, tables, and figures with their legends."""

import io
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import docx
import pandas as pd
from docx.document import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt, RGBColor
from docx.text.paragraph import Paragraph

from gbmcore.reports.manuscript.drawing import DOUBLE_COLUMN_MM, SIMULATED_LABEL, ManuscriptFigure
from gbmcore.reports.manuscript.results import Citations, build_limitations, build_results
from gbmcore.reports.manuscript.tables import INDENT, Grid, ManuscriptTable, build_manuscript_tables
from gbmcore.study.results import methods
from gbmcore.study.results.tables import Tables

TITLE = "Glomerular basement membrane thickness: methods and results"
FONT = "Times New Roman"
A4_MM = 210, 297
MAX_UNSPLIT_ROW_COUNT = 30  # a longer table may break across pages
MAX_ROW_LENGTH = 130  # characters that fit across the page in a table
_TABLE_TEXT, _NOTE = "Table Text", "Table Note"  # paragraph styles
# By the words with which the text cites each.
_REFERENCES = {
    "Curti et al.": "Curti N, Carlini G, Valente S, Giampieri E, Merlotti A, Remondini D, et al. Glomerular "
    "basement membrane thickness estimation and stratification via active semi-supervised learning model. "
    "Am J Nephrol. 2025;56(6):737–750. doi:10.1159/000542658",
    "Dische 1992": "Dische FE. Measurement of glomerular basement membrane thickness and its application "
    "to the diagnosis of thin-membrane nephropathy. Arch Pathol Lab Med. 1992;116(1):43–49.",
    "Haas 2006": "Haas M. Thin glomerular basement membrane nephropathy: incidence in 3471 consecutive renal "
    "biopsies examined by electron microscopy. Arch Pathol Lab Med. 2006;130(5):699–706.",
}


def render_document(tables: Tables, figures: Sequence[tuple[ManuscriptFigure, bytes]]) -> bytes:
    """Return the document of `tables`. `figures` has each figure with its PNG, in order."""
    facts, document_tables = tables["study"].iloc[0], build_manuscript_tables(tables)
    citations = Citations(
        {figure.name: f"Figure {number}" for number, (figure, _) in enumerate(figures, start=1)},
        {table.name: f"Table {number}" for number, table in enumerate(document_tables, start=1)},
    )
    document = _create_document(simulated=facts["simulated"])
    document.add_heading(TITLE, 0)
    if pd.notna(facts.get("frozen_at")):
        document.add_paragraph(f"Analysis frozen on {facts['frozen_at']}.")
    if pd.notna(facts.get("caution")):
        document.add_paragraph().add_run(f"Caution: {facts['caution']}", "Strong")

    method_sections = methods.build_methods(tables)
    for heading, name, predicate in (
        (methods.COHORT_HEADING, "flow", "accounts for every patient and micrograph"),
        (methods.THICKNESS_HEADING, "method", "illustrates the measurement of thickness"),
    ):
        if name in citations.figures:
            method_sections[heading] += f" {citations.figures[name]} {predicate}."
    _add_sections(document, "Methods", method_sections)
    _add_sections(document, "Results", build_results(tables, citations))
    document.add_heading("Limitations", 1)
    document.add_paragraph(build_limitations(tables))
    cited_text = " ".join(method_sections.values())
    if references := [text for key, text in _REFERENCES.items() if key in cited_text]:
        document.add_heading("References", 1)
        for reference in references:
            document.add_paragraph(reference)

    simulated_note = f" {SIMULATED_LABEL}." if facts["simulated"] else ""
    if document_tables:
        document.add_heading("Tables", 1).paragraph_format.page_break_before = True
    for table in document_tables:
        _add_table(document, citations.tables[table.name], table, simulated_note)
    document.add_heading("Figures and legends", 1).paragraph_format.page_break_before = True
    for figure, png in figures:
        picture = document.add_paragraph()
        picture.paragraph_format.keep_with_next = True
        picture.add_run().add_picture(io.BytesIO(png))  # at its printed size, from the PNG's resolution
        legend = document.add_paragraph(style=_NOTE)
        legend.add_run(f"{citations.figures[figure.name]}. {figure.title}. ", "Strong")
        legend.add_run(figure.legend + simulated_note)
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def _create_document(*, simulated: bool) -> Document:
    document = docx.Document()
    properties = document.core_properties
    properties.title, properties.author, properties.comments = TITLE, "", ""
    properties.created = properties.modified = datetime.now(UTC)
    section = document.sections[0]
    section.page_width, section.page_height = map(Mm, A4_MM)
    section.left_margin = section.right_margin = Mm((A4_MM[0] - DOUBLE_COLUMN_MM) / 2)
    for name in (_TABLE_TEXT, _NOTE):
        document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = document.styles["Normal"]
    for name, size_pt, before_pt, after_pt, line_spacing in (
        ("Normal", 11, 0, 8, 1.3),
        ("Title", 17, 0, 12, 1),
        ("Heading 1", 14, 14, 6, 1),
        ("Heading 2", 11, 10, 3, 1),
        ("Caption", 10, 10, 4, 1),
        (_TABLE_TEXT, 8.5, 1.5, 1.5, 1),
        (_NOTE, 9, 4, 16, 1),
    ):
        style = document.styles[name]
        for element in style.element.xpath("w:rPr/w:rFonts | w:pPr/w:pBdr"):  # the template's theme
            element.getparent().remove(element)
        style.font.name, style.font.size, style.font.color.rgb = FONT, Pt(size_pt), RGBColor(0, 0, 0)
        layout = style.paragraph_format
        layout.space_before, layout.space_after, layout.line_spacing = (
            Pt(before_pt),
            Pt(after_pt),
            line_spacing,
        )
    document.styles[_NOTE].paragraph_format.keep_together = True
    document.styles["Caption"].paragraph_format.keep_with_next = True
    if simulated:
        section.header.paragraphs[0].add_run(f"{SIMULATED_LABEL}: no real patient is described.", "Strong")
    footer = section.footer.paragraphs[0]
    footer.alignment = WD_ALIGN_PARAGRAPH.CENTER
    footer.paragraph_format.element.append(_create_element("w:fldSimple", instr="PAGE"))
    return document


def _create_element(tag: str, **attributes: str) -> object:
    return OxmlElement(tag, {qn(f"w:{name}"): value for name, value in attributes.items()})


def _add_sections(document: Document, title: str, sections: Mapping[str, str]) -> None:
    document.add_heading(title, 1)
    for heading, text in sections.items():
        document.add_heading(heading, 2)
        document.add_paragraph(text)


def _add_table(document: Document, label: str, table: ManuscriptTable, simulated_note: str) -> None:
    for index, grid in enumerate(table.parts):
        document.add_paragraph(f"{label} (continued)" if index else f"{label}. {table.title}", "Caption")
        _add_grid(document, grid)
    document.add_paragraph(table.note + simulated_note, _NOTE)


def _add_grid(document: Document, grid: Grid) -> None:
    """Add `grid` with a journal's three horizontal rules."""
    table = document.add_table(rows=len(grid), cols=len(grid[0]))
    table.autofit = False
    if sum(_measure_columns(grid)) > MAX_ROW_LENGTH:
        grid = _stack_intervals(grid)
    lengths = _measure_columns(grid)
    widths = [Mm(DOUBLE_COLUMN_MM * length / sum(lengths)) for length in lengths]
    for column, width in zip(table.columns, widths, strict=True):
        column.width = width
    style_id = document.styles[_TABLE_TEXT].style_id
    for row_index, (row, texts) in enumerate(zip(table.rows, grid, strict=True)):
        is_header, is_last = row_index == 0, row_index == len(grid) - 1
        row_properties = row._tr.get_or_add_trPr()
        row_properties.extend(
            [_create_element(tag) for tag in ("w:cantSplit", "w:tblHeader")[: 1 + is_header]]
        )
        cells = row.cells if len(texts) > 1 else [row.cells[0].merge(row.cells[-1])]
        for column_index, (cell, text) in enumerate(zip(cells, texts, strict=True)):
            if len(texts) > 1:
                cell.width = widths[column_index]
            paragraph = cell.paragraphs[0]
            paragraph._p.style = style_id  # assigning a style by name searches every style, for every cell
            _fill_cell(paragraph, text, is_header=is_header, is_label=column_index == 0)
            if len(grid) <= MAX_UNSPLIT_ROW_COUNT or len(texts) == 1 or is_last:
                paragraph.paragraph_format.keep_with_next = True
            if is_header or is_last:
                borders = OxmlElement("w:tcBorders")
                sides = ("w:top", "w:bottom") if is_header else ("w:bottom",)
                borders.extend(
                    [_create_element(side, val="single", sz="6", color="000000") for side in sides]
                )
                cell._tc.get_or_add_tcPr().append(borders)


def _fill_cell(paragraph: Paragraph, text: str, *, is_header: bool, is_label: bool) -> None:
    paragraph.add_run(text.removeprefix(INDENT)).bold = is_header or None
    if not is_label:
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    elif text.startswith(INDENT):
        paragraph.paragraph_format.left_indent = Mm(3)


def _stack_intervals(grid: Grid) -> Grid:
    """Return `grid` with each interval and bracketed count on a line of its own."""
    return [grid[0]] + [
        [label, *(re.sub(r" (?=\[|\(\S+ to )", "\n", cell) for cell in cells)] for label, *cells in grid[1:]
    ]


def _measure_columns(grid: Grid) -> list[int]:
    """Return each column's width in characters: that of its longest line, or word of its bold header."""
    margin, max_length = 3, 36  # a longer label wraps
    header, rows = grid[0], [row for row in grid[1:] if len(row) > 1]
    return [
        margin
        + min(
            max(map(len, [*(f" {word} " for word in title.split()), *"\n".join(cells).split("\n")])),
            max_length,
        )
        for title, *cells in zip(header, *rows, strict=True)
    ]
