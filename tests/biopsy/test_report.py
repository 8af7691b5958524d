"""The headline, paragraph and PDF of walls and hand measurements whose values follow from their geometry."""

import io
import json
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache

import numpy as np
import pytest
from PIL import Image
from pypdf import PdfReader

from gbmcore.biopsy.assessment import Assessment, assess_biopsy
from gbmcore.biopsy.inputs import BiopsyMeasurements, HandReading, ImageMeasurement, Subject
from gbmcore.biopsy.overlays import create_layers, render_report_image
from gbmcore.biopsy.pdf import render_pdf
from gbmcore.biopsy.report import Amendment, BiopsyReport, Identifiers, Signature
from gbmcore.biopsy.terms import FindingsForm, validate_form
from gbmcore.biopsy.text import format_paragraph, has_same_result
from gbmcore.imaging import Box, PixelSize
from gbmcore.imaging.barrier import DepositSite
from gbmcore.morphometry.overlay import COLORMAP, SLIT_COLOR
from gbmcore.pipeline import analyze_image
from gbmcore.statistics.ranges import PUBLISHED
from gbmcore.stored_keys import convert_to_stored, parse_stored
from tests.errors import raises_code
from tests.walls import create_straight_wall

WOMAN = Subject(40, "female", "resin")  # normal is 215–395 nm
SIGNATURE = Signature("Dr Ada", datetime(2026, 3, 4, 9, 30, tzinfo=UTC))
PIXELS = np.full((200, 1000), 128, np.uint8)


@cache
def analyze_wall(thickness_nm, has_deposits=False):
    """Analyze a wall of 30 × 1,000 px with a slit every 50 px, at the scale that gives `thickness_nm`."""
    wall = create_straight_wall(slit_cols=range(25, 1000, 50))
    if has_deposits:
        wall.barrier.deposits[75:90, 100:400] = DepositSite.SUBEPITHELIAL
    return analyze_image(PIXELS, PixelSize(thickness_nm / 30), wall)


def assess_walls(*thicknesses_nm, subject=WOMAN, relative_error=None, has_deposits=False, **options):
    """Assess a biopsy with one wall in each glomerulus."""
    analyses = [analyze_wall(thickness_nm, has_deposits) for thickness_nm in thicknesses_nm]
    images = tuple(
        ImageMeasurement(f"Image {number}", str(number), 10, each.profile, relative_error, each.findings)
        for number, each in enumerate(analyses, 1)
    )
    return assess_biopsy(BiopsyMeasurements(subject, images, **options))


def create_report(assessment, **values):
    return replace(BiopsyReport(Identifiers(), assessment, assessment.proposals), **values)


def read_pages(report):
    return [" ".join(page.extract_text().split()) for page in PdfReader(io.BytesIO(render_pdf(report))).pages]


@pytest.mark.parametrize(
    ("thicknesses_nm", "options", "outcome", "proposal"),
    [
        ((180, 180), {}, "thin", "thin"),
        ((300, 300), {}, "normal", "normal"),
        ((600, 600), {}, "thick", "thick_diffuse"),
        ((600, 600), {"has_deposits": True}, "thick", "thick_with_deposits"),
        ((180, 300), {}, "borderline", "borderline"),
        ((300, 300), {"relative_error": 0.4}, "borderline", "borderline"),
        ((180, 180), {"subject": replace(WOMAN, preparation="paraffin")}, None, None),
        ((300, 300), {"subject": Subject()}, None, None),
    ],
)
def test_thickness_is_classified_and_proposed(thicknesses_nm, options, outcome, proposal):
    assessment = assess_walls(*thicknesses_nm, **options)
    # The walls have equal lengths in pixels, so each weighs as much as its scale.
    expected_nm = np.average(thicknesses_nm, weights=thicknesses_nm)
    assert assessment.thickness.value_nm == pytest.approx(expected_nm, rel=0.02)
    assert (assessment.thickness.outcome, assessment.proposals.thickness) == (outcome, proposal)
    assert (assessment.thickness.reason is None) == (outcome is not None)
    validate_form(assessment.proposals)


def test_findings_are_proposed_only_where_they_were_measured():
    proposals = assess_walls(300, has_deposits=True).proposals
    assert (proposals.deposit_sites, proposals.effacement) == (("subepithelial",), "none")
    assert assess_walls(300).proposals.deposit_sites == ("none",)
    assert assess_walls().proposals == FindingsForm()


def test_hand_measurements_carry_the_report_only_where_masks_give_no_thickness():
    readings = tuple(
        HandReading("Dr Bo", (170, 180, 190) * 5, f"Image {number}", str(number)) for number in (1, 2)
    )
    beside_masks = assess_walls(300, 300, hand_readings=readings)
    assert (beside_masks.thickness.source, beside_masks.hand_thickness.value_nm) == ("model", 180)
    assert "Hand measurements 180 nm" in read_pages(create_report(beside_masks))[0]

    report = create_report(assess_walls(hand_readings=readings), signature=SIGNATURE)
    assert not report.assessment.is_provisional
    (page,) = read_pages(report)
    for expected in (
        "180 nm · Thin",
        "Mean of 30 hand measurements",
        "215–395 nm",
        "Adequate",
        "170, 180, 190",
    ):
        assert expected in page
    assert "GBM thickness: thin, 180 nm (mean of 30 hand measurements)" in format_paragraph(report)


def test_an_assessment_survives_json():
    assessment = assess_walls(300, 330, 360, hand_readings=(HandReading("Dr Bo", (301.5, 310)),))
    assert parse_stored(Assessment, json.loads(json.dumps(convert_to_stored(assessment)))) == assessment


def test_only_a_range_that_applies_changes_the_result():
    female, male = PUBLISHED
    assessment = assess_walls(300)
    assert has_same_result(assessment, assess_walls(300, ranges=(female, replace(male, low_nm=310))))
    assert not has_same_result(assessment, assess_walls(300, ranges=(replace(female, low_nm=310), male)))


def test_page_one_has_the_status_findings_and_one_thickness():
    identifiers = Identifiers("Renal Lab", "P-7", "1", "K26-<b>041", date(2026, 3, 1), is_simulated=True)
    report = create_report(assess_walls(300, 300), identifiers=identifiers, comment="Line.\n" * 300)
    first, *others = read_pages(report)
    for expected in ("Provisional", "Renal Lab", "K26-<b>041", "2026-03-01", "Simulated", "300 nm · Normal"):
        assert expected in first
    assert "foot-process width is 39" in first  # π/4 × 500 nm
    assert "harmonic" not in first
    assert "harmonic" in others[-1]
    assert all("Research use only" in page and "Patient P-7" in page for page in others)

    amended = replace(report, signature=SIGNATURE, amendment=Amendment(1, "Wrong scale", SIGNATURE))
    pages = read_pages(amended)
    assert "Signed by Dr Ada on 2026-03-04 at 09:30 UTC" in pages[0]
    assert "Reason: Wrong scale." in pages[0]
    assert "Provisional" not in " ".join([*pages, format_paragraph(amended)])


def test_an_overruled_measurement_is_marked_in_the_pdf_and_absent_from_the_paragraph():
    report = create_report(assess_walls(300, has_deposits=True))
    assert "Subepithelial electron-dense deposits involve 3" in format_paragraph(
        report
    )  # about 30% of the wall
    overruled = replace(
        report, form=replace(report.form, deposit_sites=("none",), thickness="thin_segmental")
    )
    assert "subepithelial" not in format_paragraph(overruled).lower()
    first_page = read_pages(overruled)[0]
    assert "None identified Overruled by the pathologist." in first_page
    assert "300 nm · Thin" in first_page


def test_overlays_share_one_colour_scale_and_the_pdf_is_reproducible():
    assessment, images = assess_walls(200, 400), []
    for number, thickness_nm in enumerate((200, 400), 1):
        analysis, caption = analyze_wall(thickness_nm), Box(0, 0, 20, 1000)
        layers = create_layers(
            PIXELS, PixelSize(10), analysis.segmentation, analysis.profile, caption=caption
        )
        images.append(render_report_image(f"Image {number}", layers, (200, 400)))
    report = create_report(assessment, images=tuple(images), signature=SIGNATURE)
    content = render_pdf(report)
    render_pdf(create_report(assess_walls(600), comment="Другой текст"))  # shares the fonts
    assert render_pdf(report) == content
    assert all(image.jpeg in content for image in images)  # embedded without recompression
    thin, thick = (np.asarray(Image.open(io.BytesIO(image.jpeg))) for image in images)
    assert thin.shape == (180, 1000, 3)
    np.testing.assert_allclose([thin[80, 500], thick[80, 500]], COLORMAP[[0, -1]], atol=25)
    np.testing.assert_allclose(thin[64, 525], SLIT_COLOR, atol=40)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ({"thickness": "wide"}, "unknown_term"),
        ({"deposit_sites": ("none", "mesangial")}, "contradictory_findings"),
        ({"deposit_sites": ("none",), "deposit_amount": "few"}, "contradictory_findings"),
        ({"glomerulus_count": 2, "sclerotic_count": 3}, "invalid_glomerulus_count"),
    ],
)
def test_an_inconsistent_form_is_refused(values, code):
    with raises_code(code):
        validate_form(FindingsForm(**values))
