"""An image and its negative give the same prediction, with every kind of model."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from gbmcore.imaging import PixelSize, read_micrograph
from gbmcore.morphometry import thickness_profile
from gbmcore.segmentation import InputDescription, load_model, predict
from gbmcore.segmentation.model import LEGACY_KERNEL_SIGNS, SETTINGS_KEY, save_model
from gbmcore.segmentation.settings import create_settings
from gbmcore.segmentation.training.architecture import create_graph
from gbmcore.simulation import simulate_decoy, simulate_micrograph
from tests.segmentation.test_model_files import create_dark_band, create_threshold_network
from tests.segmentation.test_model_format import FORMAT_3_SETTINGS
from tests.shared import SHARED, needs_shared

SCALE = PixelSize(15)


def predict_both_polarities(model, pixels, pixel_size=SCALE):
    """Assert that `pixels` and their negative give the same prediction, and return it."""
    prediction, negative = (predict(model, image, pixel_size) for image in (pixels, 255 - pixels))
    assert np.array_equal(prediction.mask, negative.mask)
    assert np.array_equal(prediction.exclusions, negative.exclusions)
    assert prediction.refusal_code == negative.refusal_code
    return prediction


def measure_median_nm(mask, pixel_size=SCALE):
    return thickness_profile(mask, pixel_size).median_nm


@pytest.mark.parametrize(("seed", "thickness_nm"), [(905, 268), (914, 208)])
@pytest.mark.slow
def test_the_starter_measures_a_negative_at_its_true_thickness(seed, thickness_nm):
    simulated = simulate_micrograph(seed, thickness_nm=thickness_nm, pixel_size=SCALE, shape=(640, 640))
    prediction = predict_both_polarities(load_model(), simulated.pixels)
    assert prediction.refusal is None
    assert measure_median_nm(prediction.mask) == pytest.approx(
        measure_median_nm(simulated.membrane), rel=0.06
    )


@pytest.mark.parametrize("kind", ["tubule", "clefts"])
@pytest.mark.slow
def test_a_lookalike_is_refused_in_either_polarity(kind):
    pixels = simulate_decoy(1, kind, pixel_size=SCALE, shape=(512, 512)).pixels
    assert predict_both_polarities(load_model(), pixels).refusal


@needs_shared
@pytest.mark.slow
def test_a_real_negative_gives_the_published_thickness():
    micrograph = read_micrograph(SHARED / "micrographs/bologna.tif")
    prediction = predict_both_polarities(load_model(), micrograph.pixels, micrograph.pixel_size)
    assert measure_median_nm(prediction.mask, micrograph.pixel_size) == pytest.approx(399, rel=0.08)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_released_model_that_learned_reversed_contrast_is_recognized_by_its_first_kernel(tmp_path, sign):
    graph = create_graph(4, seed=0)
    kernel = next(tensor for tensor in graph.graph.initializer if tensor.name.startswith("kernel"))
    signs = np.unpackbits(np.frombuffer(LEGACY_KERNEL_SIGNS, np.uint8)).reshape(kernel.dims) - np.float32(0.5)
    kernel.CopyFrom(numpy_helper.from_array(sign * signs + numpy_helper.to_array(kernel), kernel.name))
    onnx.helper.set_model_props(graph, {SETTINGS_KEY: json.dumps(FORMAT_3_SETTINGS | {"knows_blood": False})})
    onnx.save(graph, tmp_path / "model.onnx")
    assert load_model(tmp_path / "model.onnx").settings.polarity.expects_reversed == (sign < 0)


@pytest.mark.parametrize("recipe", ["paper", "external"])
@pytest.mark.parametrize("sign", [1, -1], ids=["finds dark", "finds bright"])
@pytest.mark.slow
def test_a_tiled_network_reads_both_polarities(tmp_path, recipe, sign):
    graph = create_threshold_network(256)
    for tensor in graph.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(sign * numpy_helper.to_array(tensor), tensor.name))
    save_model(
        graph, create_settings(recipe, InputDescription(tile_px=256, output="logit")), tmp_path / "model"
    )
    model = load_model(tmp_path / "model")
    assert np.array_equal(predict_both_polarities(model, create_dark_band()).mask, create_dark_band() < 128)
    assert not predict_both_polarities(model, np.full((256, 256), 230, np.uint8)).mask.any()
