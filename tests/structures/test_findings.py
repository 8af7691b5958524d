"""Slits, deposits, lamellation and the thickness interval, on walls whose geometry is known."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gbmcore.imaging import PixelSize
from gbmcore.imaging.barrier import BarrierLabels, DepositSite, WallFlag
from gbmcore.imaging.segmentation import ExclusionReason, Segmentation, expand_exclusions
from gbmcore.morphometry import SampleStatus
from gbmcore.pipeline import MAX_RELATIVE_ERROR, analyze_image, measure_findings
from gbmcore.simulation.phantoms import create_tilted_band_mask
from gbmcore.statistics.findings import Findings
from gbmcore.statistics.findings_text import build_finding_lines, format_findings_paragraph
from gbmcore.statistics.pooling import build_cases, pool_biopsies, pool_findings
from gbmcore.statistics.ranges import PUBLISHED, classify_by_range
from tests.walls import SCALE, create_straight_wall


def analyze(segmentation, scale=SCALE, **options):
    return analyze_image(np.zeros(segmentation.mask.shape, np.uint8), scale, segmentation, **options)


def create_loop(*, slit_count, is_lumen_inside=True, has_flags=True, click_error_px=0):
    """A ring from radius 135 to 165 px, with evenly spaced slits on the edge away from the lumen."""
    radii = np.hypot(*(np.mgrid[:400, :400] - 200.3))
    mask = np.abs(radii - 150) < 15
    lumen = (radii < 150 if is_lumen_inside else radii > 150) & ~mask
    angles = np.linspace(0, 2 * np.pi, slit_count, endpoint=False)
    slit_radii = (165 if is_lumen_inside else 135) + click_error_px * (-1) ** np.arange(slit_count)
    slits = 200.3 + slit_radii[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])
    flags = (lumen * has_flags * WallFlag.LUMINAL_SIDE).astype(np.uint8)
    return replace(Segmentation.from_mask(mask), barrier=BarrierLabels(slits, np.zeros_like(flags), flags))


@pytest.mark.parametrize("method", ["subpixel", "paper"])
@pytest.mark.parametrize(("is_lumen_inside", "edge_radius_nm"), [(True, 1650), (False, 1350)])
@pytest.mark.parametrize(("has_flags", "click_error_px"), [(True, 0), (False, 10)])
def test_width_uses_the_length_of_the_epithelial_edge(
    method, is_lumen_inside, edge_radius_nm, has_flags, click_error_px
):
    loop = create_loop(
        slit_count=16, is_lumen_inside=is_lumen_inside, has_flags=has_flags, click_error_px=click_error_px
    )
    findings = analyze(loop, method=method).findings
    assert findings.slit_count == 16
    assert findings.foot_process_width_nm == pytest.approx(
        math.pi / 4 * 2 * math.pi * edge_radius_nm / 16, rel=0.01
    )
    assert findings.effacement_fraction == 0
    assert findings.deposits.wall_length_nm == pytest.approx(2 * math.pi * 1500, rel=0.01)


def test_slit_free_wall_reports_a_lower_bound_and_stays_in_the_pool():
    effaced, intact = (measure_findings(create_loop(slit_count=count), SCALE) for count in (0, 16))
    edge_nm = 2 * math.pi * 1650
    assert (effaced.slit_count, effaced.effacement_fraction) == (0, 1)
    assert effaced.foot_process_width_nm == pytest.approx(math.pi / 4 * edge_nm, rel=0.01)
    assert build_finding_lines(effaced)[0].value.startswith("at least")
    pooled = pool_findings([effaced, intact, Findings()])
    assert pooled.foot_process_width_nm == pytest.approx(math.pi / 4 * 2 * edge_nm / 16, rel=0.01)
    assert pooled.effacement_fraction == pytest.approx(0.5, abs=0.01)
    assert pooled.foot_processes.effacement_extent == "segmental"


def test_effacement_is_the_fraction_in_long_slit_free_runs():
    wall = create_straight_wall(slit_cols=[*range(25, 301, 55), *range(700, 1000, 55)])
    assert measure_findings(wall, SCALE).effacement_fraction == pytest.approx(0.4, abs=0.01)


def test_effaced_wall_seen_in_short_pieces_is_still_effaced():
    wall = create_straight_wall(slit_cols=[30])
    for start in range(100, 1000, 200):
        wall.barrier.flags[:, start : start + 100] |= np.uint8(WallFlag.SLITS_UNRESOLVED)
    assert measure_findings(wall, SCALE).effacement_fraction == pytest.approx(1)


@pytest.mark.parametrize(
    "reason", [None, ExclusionReason.OBLIQUE, ExclusionReason.MESANGIUM, ExclusionReason.PREDICTED_MESANGIUM]
)
def test_unresolved_or_excluded_stretch_counts_neither_its_length_nor_its_slits(reason):
    wall = create_straight_wall(slit_cols=[*range(25, 500, 50), 510, 800])
    if reason:
        wall.exclusions[:, 500:] = wall.mask[:, 500:] * reason
    else:
        wall.barrier.flags[:, 500:] |= np.uint8(WallFlag.SLITS_UNRESOLVED)
    analysis = analyze(wall)
    assert sorted(analysis.slits[:, 1]) == list(range(25, 500, 50))
    assert analysis.findings.foot_process_width_nm == pytest.approx(math.pi / 4 * 500, rel=0.01)
    expected_wall_nm = 10_000 if reason in (None, ExclusionReason.OBLIQUE) else 5000
    assert analysis.findings.deposits.wall_length_nm == pytest.approx(expected_wall_nm, rel=0.01)
    assert measure_findings(expand_exclusions(wall), SCALE) == analysis.findings


def test_stray_and_repeated_clicks_are_not_slits():
    wall = create_straight_wall(slit_cols=[100, 100, 500])
    slits = np.vstack([wall.barrier.slits, [[10, 300]]])
    assert measure_findings(replace(wall, barrier=replace(wall.barrier, slits=slits)), SCALE).slit_count == 2


def test_deposits_and_lamellation_are_fractions_of_the_length():
    wall = create_straight_wall()
    deposits = wall.barrier.deposits
    deposits[60:84, 100:400] = DepositSite.SUBEPITHELIAL  # just outside the mask
    deposits[95:105, 300:500] = DepositSite.INTRAMEMBRANOUS
    deposits[170:180, 700:720] = DepositSite.MESANGIAL
    deposits[10:20, 800:900] = DepositSite.SUBEPITHELIAL  # far from any wall
    wall.barrier.flags[:, 600:850] |= np.uint8(WallFlag.LAMELLATED)
    findings = measure_findings(wall, SCALE)
    assert findings.deposit_fraction == pytest.approx(0.4, abs=0.01)
    assert list(findings.deposits.site_fractions.values()) == pytest.approx([0.3, 0.2, 0], abs=0.01)
    assert findings.deposits.sites == [
        DepositSite.SUBEPITHELIAL,
        DepositSite.INTRAMEMBRANOUS,
        DepositSite.MESANGIAL,
    ]
    assert findings.deposits.mesangial_area_nm2 == 100 * 200
    assert findings.lamellation_fraction == pytest.approx(0.25, abs=0.01)
    assert Findings.from_rows(findings.to_rows()) == findings


@pytest.mark.parametrize("reason", [ExclusionReason.PREDICTED_DEPOSIT, ExclusionReason.DEPOSIT])
def test_wall_wholly_under_deposits_has_a_deposit_fraction_and_no_thickness(reason):
    wall = create_straight_wall()
    wall.barrier.deposits[85:100] = DepositSite.SUBEPITHELIAL
    wall.exclusions[wall.mask] = reason
    analysis = analyze(wall)
    assert (analysis.profile, analysis.error.code) == (None, "wall_under_deposits")
    assert analysis.findings.deposit_fraction == 1


@pytest.mark.parametrize("deposit_height_px", [30, 70])
def test_short_stretches_between_deposits_are_measured(deposit_height_px):
    wall = create_straight_wall()
    cols = np.arange(1000) % 200
    heights_px = deposit_height_px * np.sqrt(np.clip(1 - ((cols - 100) / 70) ** 2, 0, 1))  # 600 nm apart
    rows = np.arange(200)[:, None]
    deposits = (rows < 85) & (rows >= 85 - heights_px)
    wall.mask[deposits] = True
    wall.barrier.deposits[deposits] = DepositSite.SUBEPITHELIAL
    wall.exclusions[wall.mask & (heights_px > 0)] = ExclusionReason.PREDICTED_DEPOSIT
    analysis = analyze(wall)
    assert analysis.profile.median_nm == pytest.approx(300, rel=0.03)
    assert analysis.profile.left_out_nm()[SampleStatus.PREDICTED_DEPOSIT] > 5000
    assert analysis.findings.deposit_fraction == pytest.approx(0.7, abs=0.06)


@pytest.mark.parametrize(
    ("thickness_nm", "degrees"), [(200, 0), (350, 20), (350, 45), (500, 10), (450, 0), (450, 30)]
)
def test_high_power_field_with_little_wall_has_a_thickness(thickness_nm, degrees):
    mask = create_tilted_band_mask(width_px=thickness_nm / 3, degrees=degrees, shape=(500, 500))
    profile = analyze(Segmentation.from_mask(mask), PixelSize(3)).profile
    assert profile.median_nm == pytest.approx(thickness_nm, rel=0.02)


def test_each_finding_is_refused_by_itself():
    unresolved = create_straight_wall()
    unresolved.barrier.flags[:] |= np.uint8(WallFlag.SLITS_UNRESOLVED)
    short = create_straight_wall()
    short.exclusions[:, 80:] = ExclusionReason.FOLD
    expected_codes = [
        (unresolved, ["slits_unresolved", None]),
        (short, ["too_little_wall", "too_little_wall"]),
        (replace(short, barrier=None), ["not_labelled", "not_labelled"]),
    ]
    for wall, expected in expected_codes:
        columns = measure_findings(wall, SCALE).to_columns()
        assert [columns["foot_processes_reason_code"], columns["deposits_reason_code"]] == expected
        assert columns["foot_process_width_nm"] is columns["slit_count"] is None
    # Three images that are each too short pool into enough wall.
    assert pool_findings([measure_findings(short, SCALE)] * 3).deposit_fraction == 0


def test_refused_segmentation_or_wrong_scale_gives_no_number_of_any_kind():
    wall = create_straight_wall(slit_cols=range(25, 1000, 50))
    refused = replace(wall, refusal="It is a tubule.", refusal_code="non_gbm")
    for analysis, code in (
        (analyze(refused), "non_gbm"),
        (analyze(wall, PixelSize(1.5)), "implausible_scale"),
    ):
        assert (analysis.error.code, analysis.findings, len(analysis.slits)) == (code, Findings(), 0)


def test_interval_follows_the_model_error_and_too_wide_a_one_refuses_only_the_thickness():
    wall = create_straight_wall(slit_cols=range(25, 1000, 50))
    assert analyze(wall).median_low_nm is analyze(wall).median_high_nm is None
    analysis = analyze(replace(wall, relative_error=0.2))
    assert (analysis.median_low_nm, analysis.median_high_nm) == pytest.approx((250, 360), rel=0.01)
    analysis = analyze(replace(wall, relative_error=MAX_RELATIVE_ERROR + 0.01))
    assert (analysis.error.code, analysis.median_low_nm) == ("interval_too_wide", None)
    assert analysis.findings.slit_count == 20


@pytest.mark.parametrize("glomerulus_count", [1, 30])
@pytest.mark.parametrize(
    ("relative_error", "expected"), [(None, "normal"), (0.05, "normal"), (0.1, "borderline")]
)
def test_model_error_does_not_average_out_over_a_biopsy(glomerulus_count, relative_error, expected):
    """250 nm is 8.7% above the limit of 230 nm."""
    images = pd.DataFrame({"glomerulus": map(str, range(glomerulus_count))}).assign(
        biopsy_id=1,
        method="subpixel",
        provenance="automatic",
        dropped_share=0.0,
        relative_error=relative_error,
        **dict.fromkeys(["median_nm", "mean_nm", "harmonic_nm", "direct_nm"], 250.0),
        **dict.fromkeys(["length_nm", "harmonic_length_nm", "direct_length_nm"], 10_000.0),
    )
    [case] = build_cases(pool_biopsies(images).assign(age_years=40, sex="male", preparation="resin"))
    verdict = classify_by_range(PUBLISHED, case)
    assert verdict.outcome == expected
    assert verdict.spread.low_nm == pytest.approx(250 / (1 + (relative_error or 0)))


def test_findings_are_proposals_until_every_image_is_reviewed():
    rows = measure_findings(create_loop(slit_count=16), SCALE).to_rows()
    reviewed, automatic = (
        Findings.from_rows({**row, "reviewed": flag} for row in rows) for flag in (True, False)
    )
    assert "simulated" not in format_findings_paragraph(pool_findings([reviewed, reviewed]))
    assert "simulated" in format_findings_paragraph(pool_findings([reviewed, automatic]))
