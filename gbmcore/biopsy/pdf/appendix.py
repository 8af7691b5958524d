"""The sections after the findings: the overlays, and the details of the measurement."""

import io
from itertools import batched

from reportlab.lib.units import mm
from reportlab.platypus import CondPageBreak, Flowable, Image, KeepTogether, Spacer, Table

from gbmcore.biopsy import tables
from gbmcore.biopsy.assessment import Assessment, ImageResult
from gbmcore.biopsy.colors import GREY
from gbmcore.biopsy.pdf.drawings import draw_histogram, draw_overlay_legend
from gbmcore.biopsy.pdf.layout import WIDTH, create_grid, create_heading, create_ruled_grid
from gbmcore.biopsy.pdf.paragraphs import create_paragraph
from gbmcore.biopsy.report import BiopsyReport, ReportImage
from gbmcore.statistics.findings_text import DEFINITIONS

IMAGE_WIDTH, MAX_IMAGE_HEIGHT = WIDTH / 2 - 5, 68 * mm
# The relative widths of the columns that hold text; every other column has a width of 1.
COLUMN_WEIGHTS = {"Micrograph": 1.9, "Sample": 1.5, "Reader": 1.6, "Reason": 7, "Measurements (nm)": 5}
COLUMN_WEIGHTS |= {"Foot-process width": 1.3, "Glomerulus": 1.1, "Effacement": 1.1, "Lamellation": 1.1}
MODEL_NOTE = "Automatic outlines come from a model that was first trained on simulated micrographs."


def build_overlay_section(report: BiopsyReport) -> list[Flowable]:
    assessment, images = report.assessment, {image.label: image for image in report.images}
    cells: list[object] = [
        _create_overlay_cell(images[result.label], result)
        for result in assessment.images
        if result.label in images
    ]
    if not cells:
        return []
    marks = dict(entry for image in report.images for entry in image.legend)
    notes = ["Dotted stretches are not measured."] if assessment.color_range_nm else []
    notes.append(report.image_note)
    if len(cells) < len(assessment.images):
        notes.append(
            f"{len(cells)} of {len(assessment.images)} micrographs are shown; the numbers include all."
        )
    legend = [
        draw_overlay_legend(assessment.color_range_nm, list(marks.items()), WIDTH),
        create_paragraph(" ".join(notes), 7.5, color=GREY),
    ]
    rows: list[list[object]] = [[legend, ""]]
    rows += [list(pair) for pair in batched(cells + [""] * (len(cells) % 2), 2, strict=True)]
    style = [("SPAN", (0, 0), (1, 0))]
    grid = create_grid(rows, [0.5, 0.5], padding=2, style=style, header_row_count=1)  # a legend on each page
    grid.splitInRow = 0  # keeps each caption with its image
    first_row_height = create_grid(rows[:2], [0.5, 0.5], padding=2, style=style).wrap(WIDTH, 0)[1]
    return [*create_heading("Micrographs", min_room=first_row_height + 8 * mm), grid]


def build_detail_section(assessment: Assessment) -> list[Flowable]:
    detail_tables = tables.build_detail_tables(assessment)
    if not detail_tables:
        return []
    flowables = create_heading("Details", min_room=45 * mm)
    for title, table in detail_tables.items():
        flowables += [Spacer(0, 3 * mm), CondPageBreak(22 * mm), create_paragraph(title, bold=True)]
        flowables.append(_create_table(table))
    notes = [DEFINITIONS] if any(finding.has_value for finding in assessment.findings) else []
    ending: list[Flowable] = []
    if assessment.bins:
        thickness = assessment.thickness
        reference = thickness.range if thickness and thickness.estimator == "direct" else None
        ending += [Spacer(0, 4 * mm), draw_histogram(assessment.bins, reference, WIDTH, 48 * mm)]
        notes = [tables.ESTIMATOR_KEY, *notes, MODEL_NOTE]
    if notes:
        flowables.append(
            KeepTogether([*ending, Spacer(0, 2 * mm), create_paragraph(" ".join(notes), 7.5, color=GREY)])
        )
    return flowables


def _create_overlay_cell(image: ReportImage, result: ImageResult) -> list[Flowable]:
    glomerulus = f", glomerulus {result.glomerulus}" if result.glomerulus else ""
    return [
        Image(io.BytesIO(image.jpeg), IMAGE_WIDTH, MAX_IMAGE_HEIGHT, kind="proportional", hAlign="LEFT"),
        Spacer(0, 1),
        create_paragraph(f"{result.label}{glomerulus}", 8, bold=True),
    ]


def _create_table(table: tables.Table) -> Table:
    weights = [COLUMN_WEIGHTS.get(title, 1) for title in table[0]]
    size = 7 if len(weights) > 8 else 8
    header = [create_paragraph(title, size, color=GREY) for title in table[0]]
    cells = [[create_paragraph(value, size) for value in row.values()] for row in table]
    return create_ruled_grid([header, *cells], [weight / sum(weights) for weight in weights], has_header=True)
