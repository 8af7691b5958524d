from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import skimage.data

from gbmcore.imaging import Box, PixelSize, read_mask, read_micrograph, valid_area
from gbmcore.morphometry import thickness_profile
from gbmcore.segmentation import Overlap, compute_overlap, load_model, predict
from gbmcore.segmentation.inference.postprocessing import find_low_confidence_components
from gbmcore.segmentation.inference.quality_control import assess_prediction
from gbmcore.segmentation.inference.tiling import predict_logits
from gbmcore.segmentation.settings import QualityThresholds
from gbmcore.simulation import DECOYS, simulate_decoy, simulate_micrograph
from tests.shared import SHARED, needs_shared

SCALE = PixelSize(15)


@cache
def simulate_field(seed=5, thickness_nm=330, shape=(640, 768)):
    return simulate_micrograph(seed, thickness_nm=thickness_nm, pixel_size=SCALE, shape=shape)


def measure_median_nm(pixels, pixel_size):
    prediction = predict(load_model(), pixels, pixel_size)
    assert prediction.refusal is None
    return thickness_profile(prediction.mask, pixel_size, unsure=prediction.unsure).median_nm


def test_overlap_counts_only_inside_the_given_area():
    columns = np.tile(np.arange(10), (10, 1))
    first, second = columns < 6, (columns >= 2) & (columns < 8)
    assert (compute_overlap(first, second).iou, compute_overlap(first, second).dice) == pytest.approx(
        (4 / 8, 8 / 12)
    )
    assert compute_overlap(first, second, within=columns >= 2).iou == pytest.approx(4 / 6)
    assert (Overlap(1, 2) + Overlap(0, 2)).iou == 1 / 4


@pytest.mark.parametrize("thickness_nm", [130, 330, 850])
@pytest.mark.slow
def test_the_starter_reads_thin_and_thick_simulated_membranes_alike(thickness_nm):
    simulated = simulate_field(thickness_nm=thickness_nm)
    expected_nm = thickness_profile(simulated.mask, SCALE).median_nm
    assert measure_median_nm(simulated.pixels, SCALE) == pytest.approx(expected_nm, rel=0.06)


@needs_shared
@pytest.mark.slow
def test_the_starter_agrees_with_the_papers_model_on_its_image():
    micrograph = read_micrograph(SHARED / "micrographs/bologna.tif")
    mask = read_mask(SHARED / "micrographs/bologna.mask.png", micrograph.pixels.shape)
    assert (
        compute_overlap(predict(load_model(), micrograph.pixels, micrograph.pixel_size).mask, mask).dice
        >= 0.85
    )
    assert measure_median_nm(micrograph.pixels, micrograph.pixel_size) == pytest.approx(399, rel=0.08)


@pytest.mark.slow
def test_an_image_shrunk_to_half_reads_half_as_thick():
    pixels = simulate_field(shape=(1024, 1024)).pixels
    half = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    assert measure_median_nm(half, SCALE) == pytest.approx(measure_median_nm(pixels, SCALE) / 2, rel=0.08)


@pytest.mark.slow
def test_tiles_agree_with_one_whole_pass():
    pixels = simulate_field(shape=(900, 1000)).pixels
    whole, tiled = (predict_logits(load_model(), pixels, tile_px=side)[0] > 0 for side in (2048, 320))
    assert whole.any()
    assert compute_overlap(tiled, whole).dice > 0.995


@pytest.mark.slow
def test_a_caption_changes_nothing_above_it():
    pixels = simulate_field().pixels
    captioned = np.vstack([pixels, np.zeros((90, 768), np.uint8)])
    valid = valid_area(captioned.shape, Box(640, 0, 730, 768))
    prediction = predict(load_model(), captioned, SCALE, valid=valid)
    assert np.array_equal(prediction.mask[:640], predict(load_model(), pixels, SCALE).mask)
    assert not prediction.mask[640:].any()
    assert prediction.uncertainty.shape == captioned.shape


@pytest.mark.parametrize(
    "pixels",
    [
        np.full((600, 600), 180, np.uint8),
        np.random.default_rng(0).integers(256, size=(600, 600), dtype=np.uint8),
        np.zeros((1, 1), np.uint8),
        skimage.data.camera(),
        skimage.data.brick(),
    ],
    ids=["blank", "noise", "one pixel", "photograph", "bricks"],
)
@pytest.mark.slow
def test_an_image_without_membrane_is_refused(pixels):
    assert predict(load_model(), pixels, SCALE).refusal


@pytest.mark.parametrize("kind", DECOYS)
@pytest.mark.slow
def test_a_simulated_decoy_is_refused(kind):
    pixels = simulate_decoy(1, kind, pixel_size=SCALE, shape=(640, 640)).pixels
    assert predict(load_model(), pixels, SCALE).refusal


@pytest.mark.slow
def test_too_low_a_magnification_is_refused_without_enlarging_the_image():
    assert predict(load_model(), simulate_field().pixels, PixelSize(3000)).refusal_code == "scale_too_coarse"


def test_a_low_confidence_stretch_is_excluded_and_the_rest_is_not():
    probability = np.zeros((100, 400), np.float32)
    probability[45:55, :300], probability[45:55, 300:] = 0.99, 0.6
    assessment = assess_prediction(probability, 40, file_nm_per_px=10)
    assert assessment.refusal is None
    assert assessment.exclusions[45:55, 320:].all()
    assert not assessment.exclusions[45:55, :280].any()
    assert assess_prediction(np.minimum(probability, 0.6), 40, file_nm_per_px=10).refusal


def test_membrane_on_the_mesangium_is_excluded_and_alone_gives_no_number():
    probability, unmeasurable_probability = np.zeros((2, 100, 400), np.float32)
    probability[45:55] = unmeasurable_probability[45:55, 300:] = 0.99
    assessment = assess_prediction(
        probability, 40, file_nm_per_px=10, unmeasurable_probability=unmeasurable_probability
    )
    assert assessment.refusal is None
    assert assessment.exclusions[45:55, 310:].all()
    assert not assessment.exclusions[45:55, :280].any()
    assert (
        assess_prediction(
            probability, 40, file_nm_per_px=10, unmeasurable_probability=probability
        ).refusal_code
        == "mesangium_or_deposit"
    )


def test_a_stretch_that_continues_as_capsule_is_excluded_and_a_separate_loop_is_not():
    probability, non_gbm_probability = np.zeros((2, 100, 400), np.float32)
    probability[20:30, :200] = non_gbm_probability[20:30, 200:] = 0.99
    assert (
        assess_prediction(
            probability, 40, file_nm_per_px=10, non_gbm_probability=non_gbm_probability
        ).refusal_code
        == "non_gbm"
    )
    probability[70:80] = 0.99
    assessment = assess_prediction(
        probability, 40, file_nm_per_px=10, non_gbm_probability=non_gbm_probability
    )
    assert assessment.refusal is None
    assert assessment.exclusions[20:30, :200].all()
    assert not assessment.exclusions[70:80].any()


def test_a_small_remnant_of_a_band_under_deposits_gives_no_number():
    probability, unmeasurable_probability = np.zeros((2, 100, 800), np.float32)
    probability[45:55] = unmeasurable_probability[45:55, 200:] = (
        0.99  # 8 µm are left, which alone would be enough
    )
    assert (
        assess_prediction(
            probability, 40, file_nm_per_px=10, unmeasurable_probability=unmeasurable_probability
        ).refusal_code
        == "mesangium_or_deposit"
    )
    assert (
        assess_prediction(
            probability[:, :400],
            40,
            file_nm_per_px=10,
            unmeasurable_probability=unmeasurable_probability[:, :400],
        ).refusal
        is None
    )


def test_a_format_3_starter_gives_no_number_for_a_certain_band_with_uncertain_edges():
    probability, lumen_probability = np.zeros((2, 100, 400), np.float32)
    probability[42:58], probability[45:55], lumen_probability[55:] = 0.48, 0.99, 1
    assert (
        assess_prediction(
            probability, 40, file_nm_per_px=10, lumen_probability=lumen_probability
        ).refusal_code
        == "uncertain_edges"
    )
    lenient = QualityThresholds(max_edge_dice_loss=None)
    assert (
        assess_prediction(
            probability, 40, file_nm_per_px=10, lumen_probability=lumen_probability, thresholds=lenient
        ).refusal
        is None
    )


def test_a_band_needs_lumen_on_one_side():
    probability, lumen_probability = np.zeros((2, 100, 400), np.float32)
    probability[45:55] = 0.99
    assert (
        assess_prediction(
            probability, 40, file_nm_per_px=10, lumen_probability=lumen_probability
        ).refusal_code
        == "not_capillary_wall"
    )
    assert (
        assess_prediction(
            probability, 40, file_nm_per_px=10, lumen_probability=1 - lumen_probability
        ).refusal_code
        == "not_capillary_wall"
    )
    lumen_probability[55:] = 1
    assert (
        assess_prediction(probability, 40, file_nm_per_px=10, lumen_probability=lumen_probability).refusal
        is None
    )


@pytest.mark.parametrize(("length_px", "is_refused"), [(125, True), (250, False)], ids=["5 µm", "10 µm"])
def test_a_suspect_band_must_be_longer_than_an_unsuspected_one(length_px, is_refused):
    probability, lumen_probability, capsule = np.zeros((3, 100, 400), np.float32)
    probability[45:55, :length_px], lumen_probability[55:], capsule[:20] = 0.99, 1, 0.99
    baseline = {"file_nm_per_px": 10, "lumen_probability": lumen_probability}
    assert assess_prediction(probability, 40, **baseline).refusal is None
    assert (
        bool(assess_prediction(probability, 40, non_gbm_probability=capsule, **baseline).refusal)
        == is_refused
    )
    assert (
        bool(
            assess_prediction(probability, 40, unmeasurable_probability=0.3 * probability, **baseline).refusal
        )
        == is_refused
    )


def test_a_low_confidence_component_is_removed_unless_it_is_alone():
    probability = np.zeros((100, 400), np.float32)
    probability[90:, :100] = 0.6
    assert not find_low_confidence_components(probability > 0.5, probability, 0.78).any()
    probability[45:55] = 0.95
    assert np.array_equal(
        find_low_confidence_components(probability > 0.5, probability, 0.78), probability == np.float32(0.6)
    )


@pytest.mark.parametrize("offset_nm", [-90, 25, 150, -5000])
@pytest.mark.slow
def test_the_absolute_width_offset_changes_the_thickness_by_that_distance_but_leaves_a_band(offset_nm):
    pixels, model = simulate_field().pixels, load_model()
    baseline, changed = (
        replace(model, settings=replace(model.settings, width_offset_nm=nm)) for nm in (0, offset_nm)
    )
    before, after = (
        thickness_profile(predict(m, pixels, SCALE).mask, SCALE).median_nm for m in (baseline, changed)
    )
    assert after - before == pytest.approx(max(offset_nm, -0.6 * before), rel=0.1, abs=5)


@pytest.mark.parametrize("fraction", [-0.1, 0.1])
@pytest.mark.slow
def test_the_relative_width_offset_changes_the_thickness_by_that_fraction(fraction):
    pixels, model = simulate_field().pixels, load_model()
    baseline, widened = (
        replace(model, settings=replace(model.settings, width_offset_fraction=w)) for w in (0, fraction)
    )
    before, after = (
        thickness_profile(predict(m, pixels, SCALE).mask, SCALE).median_nm for m in (baseline, widened)
    )
    # The edge is moved between the network's pixels, where its logits do not change quite evenly.
    assert after / before - 1 == pytest.approx(fraction, abs=0.025)
