"""Page 1: the identifiers, the status, the headline, the findings and the comment."""

from reportlab.lib.units import mm
from reportlab.platypus import Flowable, Spacer, Table

from gbmcore.biopsy import text
from gbmcore.biopsy.colors import GREY, INK, WARNING, get_outcome_style
from gbmcore.biopsy.pdf.drawings import draw_range_gauge
from gbmcore.biopsy.pdf.layout import ALL_CELLS, WIDTH, create_grid, create_heading, create_ruled_grid
from gbmcore.biopsy.pdf.paragraphs import create_paragraph, create_paragraphs
from gbmcore.biopsy.report import BiopsyReport
from gbmcore.biopsy.terms import FORM_FIELDS, get_thickness_class

TITLE = "Electron microscopy of the glomerular filtration barrier"
PANEL_PADDING = 8  # points
SET_BY_PATHOLOGIST = "The pathologist has changed these figures."
OVERRULED = "Overruled by the pathologist."


def build_findings_page(report: BiopsyReport) -> list[Flowable]:
    identifiers = report.identifiers
    flowables = [
        *([create_paragraph(identifiers.laboratory, 16, bold=True)] if identifiers.laboratory else []),
        create_paragraph(TITLE, 12 if identifiers.laboratory else 16, bold=not identifiers.laboratory),
        create_paragraph(
            f"{text.RESEARCH_ONLY} {text.SIMULATED if identifiers.is_simulated else ''}",
            bold=True,
            color=WARNING,
        ),
        Spacer(0, 3 * mm),
        _create_identifier_grid(report),
        Spacer(0, 3 * mm),
        _create_status_box(report),
        Spacer(0, 3 * mm),
        _create_headline_panel(report),
        *create_heading("Findings"),
        _create_findings_grid(report),
    ]
    slides = text.build_light_microscopy_row(report)
    if slides.terms:
        note = f"{slides.reason} {SET_BY_PATHOLOGIST if slides.is_overruled else ''} {slides.measurement}"
        flowables += [
            *create_heading(slides.title),
            Spacer(0, mm),
            create_paragraph(slides.terms, 9.5, bold=True),
            create_paragraph(note, 8.5, color=GREY),
        ]
    if report.comment.strip():
        flowables += [
            *create_heading("Comment"),
            Spacer(0, mm),
            *create_paragraphs(report.comment, 9.5, WIDTH),
        ]
    return flowables


def _create_identifier_grid(report: BiopsyReport) -> Table:
    identifiers, subject = report.identifiers, report.assessment.subject
    values = {
        "Patient": identifiers.patient_id,
        "Accession number": identifiers.accession_number,
        "Biopsy": identifiers.biopsy_label,
        "Biopsy date": identifiers.biopsy_date and identifiers.biopsy_date.isoformat(),
        "Sex": subject.sex or "unknown",
        "Age at biopsy": "unknown" if subject.age_years is None else f"{round(subject.age_years, 1):g} years",
        "Tissue": text.PREPARATIONS.get(subject.preparation or "", "preparation unknown"),
    }
    cells: list[object] = [
        [create_paragraph(title, 7.5, color=GREY), create_paragraph(value, 10, bold=True)]
        for title, value in values.items()
        if value
    ]
    cells += [""] * (-len(cells) % 4)
    return create_grid([cells[start : start + 4] for start in range(0, len(cells), 4)], [0.25] * 4, padding=2)


def _create_status_box(report: BiopsyReport) -> Table:
    """Return the signature in a solid box, or the word Provisional in a dashed one."""
    first, *others = text.format_status(report)
    if report.signature is None and report.assessment.is_provisional:
        others.append(text.UNCHECKED)
    is_plain = report.signature and not report.amendment
    color = INK if is_plain else WARNING
    cell = [create_paragraph(first, 10, bold=True, color=color), *map(create_paragraph, others)]
    box = ("BOX", *ALL_CELLS, 0.8, color, None, None if report.signature else (3, 2))
    return create_grid([[cell]], [1], padding=4, style=[box, ("LEFTPADDING", *ALL_CELLS, PANEL_PADDING)])


def _create_headline_panel(report: BiopsyReport) -> Table:
    thickness = report.assessment.thickness
    outcome, label = thickness.outcome if thickness else None, text.format_outcome(thickness)
    notes = [text.NO_THICKNESS]
    if thickness:
        notes = [text.format_comparison(thickness), text.format_fractions_outside(thickness)]
    if report.form.thickness and (chosen := get_thickness_class(report.form.thickness)) != outcome:
        notes.append(f"The pathologist judges it {chosen}; by measurement alone it is {label.lower()}.")
        outcome, label = chosen, chosen.capitalize()
    style = get_outcome_style(outcome)
    value: list[Flowable] = [create_paragraph("Glomerular basement membrane (GBM)", 8, color=GREY)]
    gauge: object = ""
    if thickness:
        value += [
            create_paragraph(f"{thickness.value_nm:.0f} nm · {label}", 21, bold=True, color=style.color),
            create_paragraph(text.capitalize_first(text.format_basis(thickness))),
        ]
        if thickness.range and thickness.outcome:
            gauge = draw_range_gauge(
                thickness, thickness.range, style.color, 0.42 * WIDTH - 2 * PANEL_PADDING
            )
    else:
        value.append(create_paragraph(label, 21, bold=True, color=style.color))
    return create_grid(
        [[value, gauge], [create_paragraph(" ".join(notes)), ""]],
        [0.58, 0.42],
        padding=3,
        style=[
            ("SPAN", (0, 1), (1, 1)),
            ("VALIGN", (1, 0), (1, 0), "MIDDLE"),
            ("BACKGROUND", *ALL_CELLS, style.fill),
            ("LINEBEFORE", (0, 0), (0, -1), 3, style.color, "butt"),
            ("LEFTPADDING", *ALL_CELLS, PANEL_PADDING),
            ("TOPPADDING", (0, 0), (-1, 0), PANEL_PADDING),
            ("BOTTOMPADDING", (0, -1), (-1, -1), PANEL_PADDING),
        ],
    )


def _create_findings_grid(report: BiopsyReport) -> Table:
    assessment, form = report.assessment, report.form
    rows = [
        text.FindingRow("Glomeruli", text.format_glomeruli(form)),
        text.FindingRow(FORM_FIELDS[0].title, text.format_terms(form, FORM_FIELDS[0])),
    ]
    if hand := assessment.hand_thickness:
        rows.append(
            text.FindingRow(
                "Hand measurements", f"{hand.value_nm:.0f} nm", text.format_hand_basis(assessment)
            )
        )
    sampling = text.build_sampling_row(assessment)
    rows += [
        *text.build_finding_rows(report),
        text.FindingRow(sampling.title, sampling.value.lower(), sampling.detail),
    ]
    return create_ruled_grid(
        [
            [
                create_paragraph(row.title, 9.5),
                create_paragraph(text.capitalize_first(row.terms), 9.5, bold=True),
                create_paragraph(
                    f"{OVERRULED if row.is_overruled else ''} {row.measurement or row.reason}",
                    8.5,
                    color=GREY,
                ),
            ]
            for row in rows
            if row.terms or row.measurement
        ],
        [0.24, 0.28, 0.48],
    )
