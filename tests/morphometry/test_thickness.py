import subprocess
import sys

import cv2
import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt
from skimage.morphology import thin

from gbmcore.imaging import PixelSize, read_mask, read_micrograph
from gbmcore.morphometry import Profile, SampleStatus, thickness_profile
from gbmcore.morphometry.skeleton import skeletonize_mask
from gbmcore.morphometry.summary import compute_median_and_mad, pool_samples
from gbmcore.simulation.phantoms import (
    create_tilted_band_mask,
    create_wavy_band_mask,
    ring,
    roughen_mask,
    simulate_sectioned_sheets,
)
from tests.errors import raises_code
from tests.shared import SHARED, needs_shared

SCALE = PixelSize(15.0)
OBLIQUITY_FACTOR = 8 / (3 * np.pi)
SHAPES = {
    "ring": lambda width: ring(radius_px=150, width_px=width),
    "wave": lambda width: create_wavy_band_mask(width_px=width),
    "shallow": lambda width: create_tilted_band_mask(width_px=width, degrees=2),
    "steep": lambda width: create_tilted_band_mask(width_px=width, degrees=37),
}


def create_horizontal_band(width_px=20, shape=(200, 900)):
    mask = np.zeros(shape, bool)
    mask[80 : 80 + width_px] = True
    return mask


def create_column_region(start, stop, shape=(200, 900)):
    region = np.zeros(shape, bool)
    region[:, start:stop] = True
    return region


@pytest.mark.parametrize("width_px", [5, 8, 13.3, 27.5, 60])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_median_has_subpixel_accuracy(shape, width_px):
    median_px = thickness_profile(SHAPES[shape](width_px), SCALE).median_nm / 15
    assert median_px == pytest.approx(width_px, rel=0.01, abs=0.15)


@pytest.mark.parametrize("nm_per_px", [1.1, 5.0, 12.5, 30.0])
def test_width_and_length_do_not_depend_on_magnification(nm_per_px):
    mask = ring(radius_px=800 / nm_per_px, width_px=320 / nm_per_px)
    profile = thickness_profile(mask, PixelSize(nm_per_px))
    assert profile.median_nm == pytest.approx(320, rel=0.01, abs=0.15 * nm_per_px)
    assert profile.length_nm == pytest.approx(2 * np.pi * 800, rel=0.02)


@pytest.mark.parametrize(("width_px", "nm_per_px"), [(8, 15), (20, 15), (60, 5), (60, 30)])
def test_ragged_edges_pinholes_and_a_component_along_the_border_change_little(width_px, nm_per_px):
    clean = np.pad(ring(radius_px=150, width_px=width_px), ((0, 0), (2 * width_px, 0)))
    clean[:, : width_px // 2] = True
    mask = roughen_mask(clean, 1, ragged_px=max(0.6, width_px / 15), pinholes=60)
    profile = thickness_profile(mask, PixelSize(nm_per_px))
    assert profile.median_nm == pytest.approx(width_px * nm_per_px, rel=0.03)
    assert profile.harmonic_nm == pytest.approx(OBLIQUITY_FACTOR * width_px * nm_per_px, rel=0.03)
    assert SampleStatus.CUT in profile.left_out_nm()


@pytest.mark.slow
def test_many_small_loops_are_not_filled_as_pinholes():
    cell = np.hypot(*(np.indices((60, 60)) - 29.7))
    mask = np.block([[np.abs(cell - radius_px) < 2.5 for radius_px in range(10, 24)]] * 14)
    assert thickness_profile(mask, SCALE).median_nm == pytest.approx(5 * SCALE.nm_per_px, rel=0.03)


@pytest.mark.parametrize(
    "mask",
    [
        roughen_mask(create_wavy_band_mask(width_px=24), 2, ragged_px=1, pinholes=30),
        create_horizontal_band(41),
    ],
)
def test_a_result_is_deterministic_and_invariant_to_rotation_and_reflection(mask):
    first, second = (thickness_profile(mask, PixelSize(10)) for _ in range(2))
    assert np.array_equal(first.thickness_nm, second.thickness_nm)
    for transformed in [
        np.rot90(each, rotation_count) for each in (mask, mask.T) for rotation_count in range(4)
    ]:
        assert thickness_profile(transformed, PixelSize(10)).median_nm == pytest.approx(
            first.median_nm, rel=0.005
        )


def test_spurs_junctions_and_blobs_affect_neither_minimum_nor_maximum():
    mask = np.zeros((500, 900), np.uint8)
    mask[240:260] = 1
    mask[:240, 440:460] = 1
    mask[260:300, 100:104] = 1
    cv2.circle(mask, (700, 250), 80, 1, cv2.FILLED)
    profile = thickness_profile(mask, SCALE)
    assert profile.min_nm > 0.95 * 300
    assert profile.max_nm < 4 * 300
    assert profile.mean_nm == pytest.approx(300, rel=0.03)
    assert {SampleStatus.JUNCTION, SampleStatus.IRREGULAR, SampleStatus.END} <= set(profile.left_out_nm())
    assert len(profile.get_loop_profiles()) == 3


def test_a_long_thin_segment_is_kept_beside_a_thick_membrane():
    mask = create_horizontal_band(48, (400, 1200))
    mask[300:308, 300:900] = True
    profile = thickness_profile(mask, PixelSize(12))
    thin_fraction = np.mean(profile.thickness_nm[profile.measured] < 120)
    assert thin_fraction == pytest.approx(1 / 3, abs=0.03)  # 600 px of 1,800, less the ends
    assert profile.min_nm == pytest.approx(96, rel=0.05)


def test_thickness_along_a_loop_follows_a_taper():
    rows, cols = np.ogrid[:200, :900]
    profile = thickness_profile(np.abs(rows - 100.3) < 8 + cols / 90, SCALE)
    [(position_nm, width_nm)] = profile.get_loop_profiles()
    is_measured = ~np.isnan(width_nm)
    assert abs(np.polyfit(position_nm[is_measured], width_nm[is_measured], 1)[0]) == pytest.approx(
        2 / 90, rel=0.03
    )


def test_a_caption_truncates_like_the_image_border():
    mask = create_horizontal_band(20) | np.roll(create_horizontal_band(30), 60, axis=0)
    valid = np.ones(mask.shape, bool)
    valid[152:] = False
    profile = thickness_profile(mask, SCALE, valid=valid)
    assert (profile.min_nm, profile.max_nm) == pytest.approx((300, 300), rel=0.01)


def test_marked_regions_are_excluded_but_oblique_sections_stay_in_the_harmonic_mean():
    mask = create_horizontal_band(20)
    mask[70:110, 450:] = True
    marked = create_column_region(450, 900)
    for name in ("excluded", "unsure"):
        profile = thickness_profile(mask, SCALE, **{name: marked})
        assert (profile.median_nm, profile.harmonic_nm) == pytest.approx(
            (300, OBLIQUITY_FACTOR * 300), rel=0.02
        )
        assert profile.summary.dropped_share == pytest.approx(0.5, abs=0.03)
    profile = thickness_profile(mask, SCALE, oblique=marked)
    assert (profile.median_nm, profile.direct_nm) == pytest.approx((300, 300), rel=0.01)
    assert profile.harmonic_nm == pytest.approx(OBLIQUITY_FACTOR * 400, rel=0.02)  # 2 / (1/300 + 1/600)


@pytest.mark.slow
def test_the_clinical_estimators_recover_sheets_cut_at_random_angles():
    section = simulate_sectioned_sheets(0, thickness_nm=300, nm_per_px=20, count=60)
    for pixels in (section.pixels, None):
        profile = thickness_profile(section.mask, PixelSize(20), pixels=pixels)
        assert profile.harmonic_nm == pytest.approx(300, rel=0.03)
        assert profile.direct_nm == pytest.approx(300, rel=0.05)
    assert profile.median_nm == pytest.approx(1.093 * 300, rel=0.02)  # the median of 1 / sin θ


def test_a_wide_segment_is_perpendicular_only_if_its_edges_are_sharp():
    mask = create_horizontal_band(20, (300, 900))
    mask[180:210, :500] = True
    sharp = cv2.GaussianBlur(np.where(mask, 150, 70).astype(np.uint8), (0, 0), 1)
    blurred = np.vstack([sharp[:140], cv2.GaussianBlur(sharp[140:], (0, 0), 3)])
    by_length = (900 * 300 + 500 * 450) / 1400
    assert thickness_profile(mask, SCALE, pixels=sharp).direct_nm == pytest.approx(by_length, rel=0.02)
    assert thickness_profile(mask, SCALE, pixels=blurred).direct_nm == pytest.approx(300, rel=0.01)


def test_pooled_samples_are_weighted_by_length_at_any_magnification():
    short = thickness_profile(ring(radius_px=200, width_px=40), PixelSize(5))
    long = thickness_profile(ring(radius_px=150, width_px=20), PixelSize(20))
    widths_nm, lengths_nm = pool_samples([short, long], "measured")
    assert np.average(widths_nm, weights=lengths_nm) == pytest.approx((200 + 3 * 400) / 4, rel=0.01)
    assert compute_median_and_mad([short, long])[0] == pytest.approx(400, rel=0.01)


def test_a_profile_round_trips_through_bytes():
    profile = thickness_profile(create_wavy_band_mask(width_px=20), SCALE)
    restored = Profile.from_bytes(profile.to_bytes())
    assert (restored.summary, restored.method, restored.left_out_nm()) == (
        profile.summary,
        "subpixel",
        profile.left_out_nm(),
    )


def create_disc():
    return cv2.circle(np.zeros((300, 300), np.uint8), (150, 150), 70, 1, cv2.FILLED)


@pytest.mark.parametrize(
    ("mask", "options", "code", "detail"),
    [
        (np.zeros((200, 200), bool), {}, "empty_mask", None),
        (np.ones((200, 200), bool), {}, "inverted_mask", "100%"),
        (~create_horizontal_band(), {}, "inverted_mask", "90%"),
        (
            create_horizontal_band(),
            {"pixels": np.zeros((100, 900), np.uint8)},
            "mask_size_mismatch",
            "900 × 200.*900 × 100",
        ),
        (np.random.default_rng(0).random((200, 200)) < 0.5, {}, "no_band", None),
        (create_disc(), {}, "no_band", None),
        (create_column_region(0, 30), {}, "too_little_membrane", SampleStatus.CUT.label),
        (
            create_horizontal_band(),
            {"excluded": create_column_region(0, 900)},
            "too_little_membrane",
            SampleStatus.EXCLUDED.label,
        ),
        (create_horizontal_band(2), {}, "membrane_too_narrow", None),
    ],
)
def test_a_mask_without_a_measurable_band_raises_a_specific_code(mask, options, code, detail):
    with raises_code(code, match=detail):
        thickness_profile(mask, SCALE, **options)


def test_an_unknown_method_is_refused():
    with raises_code("unknown_method", match="best"):
        thickness_profile(create_horizontal_band(), SCALE, method="best")


def test_the_papers_method_is_twice_the_distance_on_the_skeleton():
    mask = roughen_mask(create_wavy_band_mask(width_px=13), 3, ragged_px=0.5, pinholes=0)
    mask = np.pad(cv2.medianBlur(mask.astype(np.uint8), 3) > 0, 5)
    expected = 2 * 15 * distance_transform_edt(mask)[thin(mask)]
    profile = thickness_profile(mask, SCALE, method="paper")
    assert np.sort(profile.thickness_nm) == pytest.approx(np.sort(expected), rel=1e-5)


def test_thinning_gives_scikit_images_skeleton():
    mask = roughen_mask(ring(radius_px=60, width_px=17), 4, ragged_px=1.5, pinholes=10)
    assert np.array_equal(skeletonize_mask(mask), thin(mask))


def test_the_default_method_loads_no_heavy_library():
    code = (
        "import sys, numpy; from gbmcore.imaging import PixelSize;"
        "from gbmcore.morphometry import thickness_profile;"
        "mask = numpy.zeros((99, 300), bool); mask[40:60] = True; thickness_profile(mask, PixelSize(15));"
        "print({'scipy', 'skimage', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@needs_shared
@pytest.mark.parametrize("method", ["subpixel", "paper"])
def test_the_papers_own_mask_gives_the_published_median(method):
    micrograph = read_micrograph(SHARED / "micrographs" / "bologna.tif")
    mask = read_mask(SHARED / "micrographs" / "bologna.mask.png", micrograph.pixels.shape)
    profile = thickness_profile(mask, micrograph.pixel_size, method=method)
    assert profile.median_nm == pytest.approx(399, rel=0.06)  # the mask's edges are good to about 2 px
