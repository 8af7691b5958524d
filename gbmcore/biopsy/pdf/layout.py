"""The page's dimensions, and the tables and headings that every section uses."""

from collections.abc import Sequence

from reportlab.lib.pagesizes import A4
from reportlab.lib.units import mm
from reportlab.platypus import CondPageBreak, Flowable, HRFlowable, Spacer, Table

from gbmcore.biopsy.colors import GREY, RULE
from gbmcore.biopsy.pdf.paragraphs import create_paragraph

MARGIN = 15 * mm
WIDTH = A4[0] - 2 * MARGIN
ALL_CELLS = (0, 0), (-1, -1)


def create_grid(
    rows: Sequence[Sequence[object]],
    width_fractions: Sequence[float],
    *,
    padding: float = 0,
    style: Sequence[tuple] = (),
    header_row_count: int = 0,
) -> Table:
    """Return a top-aligned table with `padding` points above and below each cell. Any row may be split."""
    settings = {"VALIGN": "TOP", "LEFTPADDING": 0, "RIGHTPADDING": 5}
    settings |= {"TOPPADDING": padding, "BOTTOMPADDING": padding}
    return Table(
        rows,
        [fraction * WIDTH for fraction in width_fractions],
        style=[*((name, *ALL_CELLS, value) for name, value in settings.items()), *style],
        hAlign="LEFT",
        repeatRows=header_row_count,
        splitInRow=1,
    )


def create_ruled_grid(
    rows: Sequence[Sequence[object]], width_fractions: Sequence[float], *, has_header: bool = False
) -> Table:
    style: list[tuple] = [("LINEBELOW", *ALL_CELLS, 0.4, RULE)]
    if has_header:
        style.append(("VALIGN", (0, 0), (-1, 0), "BOTTOM"))
    return create_grid(rows, width_fractions, padding=3, style=style, header_row_count=int(has_header))


def create_heading(title: str, *, min_room: float = 22 * mm) -> list[Flowable]:
    """Return a section's heading, which starts a new page if less than `min_room` points are left."""
    return [
        Spacer(0, 4.5 * mm),
        CondPageBreak(min_room),
        create_paragraph(title, 11, bold=True),
        HRFlowable(width="100%", thickness=0.7, color=GREY, spaceBefore=1, spaceAfter=1),
    ]
