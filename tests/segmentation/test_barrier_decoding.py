"""Decoding the named outputs of a fast model, on logits whose geometry is known."""

import cv2
import numpy as np
import pytest

from gbmcore.batch.starter_calibration import fit_quantile, fit_width_offset, replace_decoding
from gbmcore.imaging import PixelSize
from gbmcore.imaging.barrier import DepositSite, WallFlag
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.pipeline import measure_findings
from gbmcore.segmentation.inference.barrier import (
    average_passes,
    decode_logits,
    select_averaging_scale,
    select_working_scale,
)
from gbmcore.segmentation.inference.blur import estimate_blur_nm
from gbmcore.segmentation.settings import FAST_OUTPUTS, ErrorModel, create_fast_settings

SETTINGS, SHAPE, NM_PER_PX = create_fast_settings(), (400, 1600), 10  # a logit covers 4×4 pixels


@pytest.fixture
def logits():
    """A horizontal membrane, 400 nm wide and 16 µm long, with the lumen below it."""
    maps = {name: np.full((100, 400), -8, np.float32) for name in FAST_OUTPUTS}
    maps["membrane"][45:55] = maps["lumen"][55:] = 8
    return maps


def decode(logits, settings=SETTINGS):
    return decode_logits(logits, settings, SHAPE, NM_PER_PX)


def test_the_mask_is_the_band_at_the_files_resolution(logits):
    prediction = decode(logits)
    assert prediction.refusal is None
    assert np.flatnonzero(prediction.mask.any(axis=1)).tolist() == list(range(180, 220))
    assert not prediction.exclusions.any()


@pytest.mark.parametrize(
    ("output", "logit", "reason"),
    [
        ("on_mesangium", 8, ExclusionReason.PREDICTED_MESANGIUM),
        ("under_deposits", 8, ExclusionReason.PREDICTED_DEPOSIT),
        ("membrane", 0.3, ExclusionReason.LOW_CONFIDENCE),
    ],
)
def test_a_stretch_is_excluded_across_the_band_with_its_reason(logits, output, logit, reason):
    logits[output][45:55, 300:] = logit
    prediction = decode(logits)
    assert prediction.refusal is None
    assert (prediction.exclusions[184:216, 1280:] == reason).all()
    assert not prediction.exclusions[:, :1120].any()


@pytest.mark.parametrize(
    ("output", "logit", "code"),
    [
        ("under_deposits", 8, None),
        ("on_mesangium", 8, "mesangium_or_deposit"),
        ("lumen", 8, "not_capillary_wall"),
        ("lumen", -8, "not_capillary_wall"),
        ("non_gbm", 8, "non_gbm"),
        ("membrane", -8, "no_membrane"),
    ],
)
def test_only_a_peripheral_capillary_wall_is_accepted(logits, output, logit, code):
    logits[output][:] = logit
    assert decode(logits).refusal_code == code


def test_a_slit_is_a_peak_beside_the_membrane(logits):
    logits["slit"][44, [50, 51, 70]] = 2, 1, 0
    logits["slit"][44, 90] = -4  # too weak
    logits["slit"][10, 110] = 4  # too far from the membrane
    settings = replace_decoding(SETTINGS, slit_height_nm=None)
    assert decode(logits, settings).barrier.slits.tolist() == [[177.5, 201.5], [177.5, 281.5]]


@pytest.mark.parametrize(("peak_row", "expected_row"), [(43, 174.5), (44, 174.5), (46, 174.5), (55, 224.5)])
def test_a_slit_is_marked_50_nm_beyond_the_edge_wherever_its_peak_is(logits, peak_row, expected_row):
    logits["slit"][peak_row, 50] = 2
    (slit,) = decode(logits).barrier.slits
    assert slit == pytest.approx([expected_row, 201.5], abs=1)


@pytest.mark.parametrize(("strong_count", "expected_count"), [(2, 2), (30, 31)])
def test_a_weak_peak_is_a_slit_only_among_many_strong_ones(logits, strong_count, expected_count):
    logits["slit"][44, 10 : 10 + 12 * strong_count : 12], logits["slit"][44, 390] = 1, -1
    settings = replace_decoding(SETTINGS, min_slit_probability=0.5, slit_half_density_per_um=0.5)
    assert len(decode(logits, settings).barrier.slits) == expected_count


def test_a_deposit_takes_its_most_probable_site_and_a_speck_is_none(logits):
    logits["subepithelial_deposit"][45:49, 100:120], logits["intramembranous_deposit"][45:49, 100:120] = 3, 1
    logits["subepithelial_deposit"][:20] = 3  # in the urinary space
    logits["subendothelial_deposit"][54, 200] = 3
    expected = np.zeros(SHAPE, np.uint8)
    expected[180:196, 400:480] = DepositSite.SUBEPITHELIAL
    assert np.array_equal(decode(logits).barrier.deposits, expected)


def test_the_flags_follow_their_outputs(logits):
    logits["lamellation"][:, :100], logits["slits_unresolved"][:, 300:] = 8, 8
    flags = decode(logits).barrier.flags
    assert (flags[200, 200], flags[200, 800], flags[200, 1400]) == (
        WallFlag.LAMELLATED,
        0,
        WallFlag.SLITS_UNRESOLVED,
    )
    assert flags[240, 800] == WallFlag.LUMINAL_SIDE


@pytest.mark.parametrize(("is_detected", "expected"), [(True, 0), (False, None)])
def test_a_model_that_cannot_detect_lamellation_does_not_deny_it(logits, is_detected, expected):
    prediction = decode(logits, replace_decoding(SETTINGS, detects_lamellation=is_detected))
    findings = measure_findings(prediction, PixelSize(NM_PER_PX))
    assert (findings.lamellation_fraction, findings.deposit_fraction) == (expected, 0)


def test_slits_are_unresolved_in_a_coarse_file(logits):
    assert decode_logits(logits, SETTINGS, SHAPE, 26).barrier.flags[200, 800] == WallFlag.SLITS_UNRESOLVED


def test_soft_edges_widen_the_interval(logits):
    settings = replace_decoding(SETTINGS, error_model=ErrorModel((0.03, 1, 0, 0, 0, 0, 0, 0), 0.04))
    assert decode(logits, settings).relative_error == pytest.approx(np.expm1(0.05), abs=0.001)
    logits["membrane"][[44, 55]] = -0.1
    assert decode(logits, settings).relative_error > 0.08


@pytest.mark.parametrize(("blur_nm", "expected"), [(27, 0), (29, WallFlag.SLITS_UNRESOLVED)])
def test_slits_are_unresolved_in_a_blurred_image(logits, blur_nm, expected):
    settings = replace_decoding(SETTINGS, max_slit_blur_nm=28)
    assert (
        decode_logits(logits, settings, SHAPE, NM_PER_PX, blur_nm=blur_nm).barrier.flags[200, 800] == expected
    )


def test_blur_widens_the_interval_of_an_uneven_membrane_only(logits):
    settings = replace_decoding(SETTINGS, error_model=ErrorModel((0, 0, 0, 0, 0, 0, 0, 0.01), 0))
    assert decode_logits(logits, settings, SHAPE, NM_PER_PX, blur_nm=20).relative_error == 0
    logits["membrane"][35:45, 200:] = 8  # half of it is twice as wide
    prediction = decode_logits(logits, settings, SHAPE, NM_PER_PX, blur_nm=20)
    assert prediction.relative_error == pytest.approx(2**0.2 - 1)


@pytest.mark.parametrize("nm_per_px", [4, 10])
@pytest.mark.parametrize("blur_nm", [30, 40])
def test_the_blur_estimate_is_the_sd_of_a_gaussian_in_either_polarity(nm_per_px, blur_nm):
    pixels = np.full((4000 // nm_per_px,) * 2, 220, np.uint8)
    pixels[1800 // nm_per_px : 2200 // nm_per_px] = 30
    band, blurred = pixels < 128, cv2.GaussianBlur(pixels, (0, 0), blur_nm / nm_per_px)
    estimate_nm = estimate_blur_nm(blurred, nm_per_px, band)
    assert estimate_nm == pytest.approx(blur_nm, rel=0.15)
    assert estimate_blur_nm(~blurred, nm_per_px, band) == estimate_nm


@pytest.mark.parametrize(
    ("first_side_px", "suitable_scale", "expected"),
    [(400, 16, 16), (672, 16, 16 * 672 / 504), (800, 16, None), (800, 24, 24), (900, 24, None)],
)
def test_the_averaged_pass_gets_the_pixels_that_the_first_leaves(first_side_px, suitable_scale, expected):
    scale = select_averaging_scale(SETTINGS, (16 * first_side_px) ** 2, 16, suitable_scale)
    assert scale == pytest.approx(expected)


def test_two_passes_are_averaged_at_the_finer_resolution():
    coarse, fine = np.full((2, 3, 4), 6, np.float32), np.full((2, 6, 8), -2, np.float32)
    assert np.array_equal(average_passes(coarse, fine), np.full((2, 6, 8), 2))


def test_the_working_scale_depends_on_the_field_and_not_on_its_sampling():
    assert select_working_scale(SETTINGS, 1000**2, 12) == select_working_scale(SETTINGS, 4000**2, 3)
    scale = select_working_scale(SETTINGS, 2000**2, 15, width_nm=120)
    assert 120 / scale == pytest.approx(SETTINGS.barrier.min_width_px)


def test_each_source_counts_once_in_the_offset_and_is_left_out_of_its_own_error():
    offset, errors = fit_width_offset(np.array([-0.1, -0.1, -0.1, -0.04]), np.array(list("aaab")))
    assert offset == pytest.approx(0.07)
    assert errors == pytest.approx([-0.06, -0.06, -0.06, 0.06])


def test_the_quantile_regression_recovers_the_bound_of_uniform_errors():
    rng = np.random.default_rng(0)
    feature = rng.uniform(0, 1, 400)
    errors = rng.uniform(0, 1, 400) * (0.02 + 0.2 * feature)
    coefficients = fit_quantile(np.column_stack([np.ones(400), feature]), errors, 0.95)
    assert coefficients == pytest.approx([0.019, 0.19], abs=0.008)
