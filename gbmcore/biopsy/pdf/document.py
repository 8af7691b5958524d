"""Paginating reports, with a footer that identifies every page."""

import io
import threading
from functools import partial

from reportlab import rl_config
from reportlab.lib.pagesizes import A4
from reportlab.lib.units import mm
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import BaseDocTemplate, Flowable, Frame, NextPageTemplate, PageBreak, PageTemplate

from gbmcore import __version__
from gbmcore.biopsy.colors import GREY
from gbmcore.biopsy.pdf.appendix import build_detail_section, build_overlay_section
from gbmcore.biopsy.pdf.findings_page import TITLE, build_findings_page
from gbmcore.biopsy.pdf.layout import MARGIN, WIDTH
from gbmcore.biopsy.pdf.paragraphs import BOLD, REGULAR, create_paragraph, register_font
from gbmcore.biopsy.report import BiopsyReport
from gbmcore.biopsy.text import RESEARCH_ONLY

FOOTER_HEIGHT = 5 * mm
FOOTER_FONT_SIZE = 7
_RENDER_LOCK = threading.Lock()  # ReportLab's fonts are shared, and not safe between threads
rl_config.useA85 = False  # ASCII85-encoding the JPEGs would double the time


def load_fonts() -> None:
    """Parse the fonts ahead of `render_pdf`, which otherwise does so on its first call."""
    with _RENDER_LOCK:
        for name in (REGULAR, BOLD):
            register_font(name)


def render_pdf(*reports: BiopsyReport) -> bytes:
    """Return one PDF in which each of `reports` starts a page. Equal reports give equal bytes."""
    load_fonts()
    with _RENDER_LOCK:
        buffer, templates = io.BytesIO(), []
        story: list[Flowable] = []
        for index, report in enumerate(reports):
            frame = Frame(
                MARGIN, MARGIN + FOOTER_HEIGHT, WIDTH, A4[1] - 2 * MARGIN - FOOTER_HEIGHT, 0, 0, 0, 0
            )
            templates.append(PageTemplate(str(index), frame, onPage=partial(_draw_footer, report)))
            story += [NextPageTemplate(str(index)), PageBreak()] if index else []
            story += build_findings_page(report) + build_overlay_section(report)
            story += build_detail_section(report.assessment)
        document = BaseDocTemplate(
            buffer,
            pagesize=A4,
            pageTemplates=templates,
            invariant=True,  # no time stamp or random identifier
            initialFontName=REGULAR,
            title=TITLE,
            author=reports[0].identifiers.laboratory or "GBM Study",
            subject=RESEARCH_ONLY,
            creator=f"GBM Study {__version__}",
        )
        document.build(story, canvasmaker=_PageCountCanvas)
        return buffer.getvalue()


class _PageCountCanvas(Canvas):
    """Defines the form that each footer refers to, once the number of pages is known."""

    FORM_NAME = "page_count"

    def save(self) -> None:
        page_count = self.getPageNumber() - 1
        self.beginForm(self.FORM_NAME)
        self.setFont(REGULAR, FOOTER_FONT_SIZE)
        self.setFillColor(GREY)
        self.drawString(A4[0] - MARGIN - 8, MARGIN, str(page_count))
        self.endForm()
        super().save()


def _draw_footer(report: BiopsyReport, canvas: Canvas, _document: BaseDocTemplate) -> None:
    identifiers = report.identifiers
    status = "Signed" if report.signature else "Provisional"
    if time := report.signature.signed_at if report.signature else report.created_at:
        status += f", {time:%Y-%m-%d %H:%M} UTC"
    parts = (
        identifiers.patient_id and f"Patient {identifiers.patient_id}",
        identifiers.accession_number and f"Accession {identifiers.accession_number}",
        f"Amendment {report.amendment.number}" if report.amendment else None,
        status,
        "Simulated" if identifiers.is_simulated else None,
        "Research use only",
        f"GBM Study {__version__}",
    )
    footer = create_paragraph(" · ".join(filter(None, parts)), FOOTER_FONT_SIZE, color=GREY)
    height = footer.wrap(WIDTH - 20 * mm, 0)[1]
    footer.drawOn(canvas, MARGIN, MARGIN + FOOTER_FONT_SIZE - height)
    canvas.setFont(REGULAR, FOOTER_FONT_SIZE)
    canvas.setFillColor(GREY)
    canvas.drawRightString(A4[0] - MARGIN - 10, MARGIN, f"Page {canvas.getPageNumber()} of")
    canvas.doForm(_PageCountCanvas.FORM_NAME)
