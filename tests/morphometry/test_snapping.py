import cv2
import numpy as np
import pytest

from benchmarks.support.strokes import measure_snap_error, score_snapping, simulate_strokes, snap_all_strokes
from gbmcore.imaging import PixelSize, read_mask, read_micrograph
from gbmcore.morphometry import snap_stroke
from gbmcore.simulation import simulate_micrograph
from gbmcore.simulation.phantoms import create_wavy_band_mask, ring
from tests.errors import raises_code
from tests.shared import SHARED, needs_shared


def render_mask(mask, inside=150, outside=70):
    noise = np.random.default_rng(0).normal(0, 5, mask.shape)
    return (cv2.GaussianBlur(np.where(mask, inside, outside).astype(float), (0, 0), 1) + noise).astype(
        np.uint8
    )


@pytest.mark.parametrize("levels", [(150, 70), (90, 200)])
@pytest.mark.parametrize(("width_px", "nm_per_px"), [(12, 10), (30, 10), (60, 15), (90, 3)])
@pytest.mark.slow
def test_a_jittered_stroke_finds_both_edges_of_a_light_or_dark_band(width_px, nm_per_px, levels):
    mask = ring(radius_px=200, width_px=width_px)
    dice, error = score_snapping(render_mask(mask, *levels), mask, PixelSize(nm_per_px))
    assert dice > 0.95
    assert abs(error) * width_px < max(0.5, 0.01 * width_px)


@pytest.mark.slow
def test_a_stroke_offset_from_the_center_finds_the_same_edges():
    mask = create_wavy_band_mask(width_px=40)
    dice, error = score_snapping(render_mask(mask), mask, PixelSize(10), offset_px=10)
    assert dice > 0.95
    assert abs(error) < 0.02


@pytest.mark.slow
def test_an_image_without_a_scale_can_be_snapped():
    mask = create_wavy_band_mask(width_px=30)
    [stroke] = simulate_strokes(mask, PixelSize(10))
    snapped = snap_stroke(render_mask(mask), stroke, None)
    assert (snapped & mask).sum() / (snapped | mask).sum() > 0.9


@pytest.mark.parametrize(
    ("points", "code"),
    [
        ([(50, 50)], "stroke_too_short"),
        ([(-9, -9), (-50, -70)], "stroke_too_short"),
        ([(200, 150), (200, 250)], "no_clear_edges"),
    ],
)
def test_a_dot_or_a_stroke_on_a_uniform_image_is_refused(points, code):
    with raises_code(code):
        snap_stroke(np.full((400, 400), 200, np.uint8), np.array(points), PixelSize(10))


@pytest.mark.parametrize("sigma_px", [1.5, 3, 6])
def test_a_stroke_through_plasma_is_refused(sigma_px):
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(400, 600)), (0, 0), sigma_px)
    plasma = cv2.normalize(noise, None, 120, 240, cv2.NORM_MINMAX, cv2.CV_8U)
    with raises_code("no_clear_edges"):
        snap_stroke(plasma, np.array([(180, 100), (220, 500)]), PixelSize(10))


def test_a_band_of_too_few_pixels_is_refused():
    mask = np.zeros((200, 400), bool)
    mask[97:104] = True
    with raises_code("too_few_pixels"):
        snap_stroke(
            np.where(mask, 150, 70).astype(np.uint8), np.array([(100, 50), (100, 350)]), PixelSize(15)
        )


def simulate_field(seed, thickness_nm, nm_per_px):
    return simulate_micrograph(
        seed, thickness_nm=thickness_nm, pixel_size=PixelSize(nm_per_px), shape=(480, 560)
    )


# In these fields the edge between endothelium and lumen is far stronger than the membrane's own.
@pytest.mark.parametrize(
    ("seed", "thickness_nm", "nm_per_px"),
    [(3, 80, 10), (70, 100, 10), (100, 100, 3), (113, 80, 3), (115, 80, 10)],
)
@pytest.mark.slow
def test_a_thin_membrane_is_snapped_without_its_endothelium_or_refused(seed, thickness_nm, nm_per_px):
    field = simulate_field(seed, thickness_nm, nm_per_px)
    snapped = snap_all_strokes(field.pixels, field.mask, field.pixel_size)
    assert not snapped.any() or abs(measure_snap_error(snapped, field.mask, field.pixel_size)[1]) < 0.1


@pytest.mark.parametrize(("seed", "thickness_nm", "nm_per_px"), [(300, 100, 4), (301, 350, 10)])
@pytest.mark.slow
def test_reversed_contrast_gives_the_same_accurate_mask(seed, thickness_nm, nm_per_px):
    field = simulate_field(seed, thickness_nm, nm_per_px)
    normal, inverted = (
        snap_all_strokes(pixels, field.mask, field.pixel_size)
        for pixels in (field.pixels, 255 - field.pixels)
    )
    assert np.array_equal(normal, inverted)
    coverage, error = measure_snap_error(inverted, field.mask, field.pixel_size)
    assert coverage > 0.5
    assert abs(error) < 0.15  # the wrong polarity takes in the endothelium, which adds a third or more


@needs_shared
@pytest.mark.parametrize("name", ["bologna.tif", "seattle_good.png"])
@pytest.mark.slow
def test_real_membranes_snap_to_their_masks(name):
    path = SHARED / "micrographs" / name
    micrograph = read_micrograph(path)
    mask = read_mask(path.with_suffix(".mask.png"), micrograph.pixels.shape)
    dice, error = score_snapping(micrograph.pixels, mask, micrograph.pixel_size or PixelSize(10))
    assert dice >= 0.88
    assert abs(error) <= 0.08
