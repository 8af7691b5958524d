"""The settings inside a model file, and the upgrade of released formats."""

import json
import pkgutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest

from gbmcore.imaging import PixelSize, band_width
from gbmcore.segmentation import (
    STARTER_PATH,
    InputDescription,
    compute_overlap,
    inference,
    load_model,
    predict,
)
from gbmcore.segmentation.model import save_model
from gbmcore.segmentation.model_format import parse_settings, serialize_settings
from gbmcore.segmentation.settings import INFERENCE_VERSION, QualityThresholds, create_settings
from tests.errors import raises_code

FIXTURES = Path(__file__).parents[1] / "fixtures"
# As release 0.3.0 stored them in its starter.
FORMAT_3_SETTINGS = {
    "recipe": "fast",
    "input": {
        "nm_per_px": 20.0,
        "tile_px": 512,
        "mean": [0.0],
        "std": [1.0],
        "channels_first": False,
        "output": "logit",
        "output_channel": 0,
    },
    "edge_share": 0.66,
    "widening": -0.008,
    "knows_blood": True,
    "habit_nm": 0.0,
    "format": 3,
}


def parse_values(values):
    return parse_settings(json.dumps(values), has_checksum=True, has_negated_input=lambda: False)


def create_band_image():
    pixels = np.full((512, 768), 200, np.uint8)
    pixels[100:130] = 50
    return pixels


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5, 6, 7])
def test_each_format_finds_the_band_in_either_polarity(version):
    model, pixels = load_model(FIXTURES / f"model-format-{version}.onnx"), create_band_image()
    assert model.settings.inference_version == INFERENCE_VERSION
    for image in (pixels, ~pixels):
        prediction = predict(model, image, PixelSize(10))
        assert prediction.refusal is None
        assert compute_overlap(prediction.mask, pixels < 128).dice > 0.93


def test_the_format_3_starter_keeps_its_boundary_and_its_wall_checks():
    settings = parse_values(FORMAT_3_SETTINGS)
    assert (settings.edge_probability_fraction, settings.width_offset_fraction) == (0.66, -0.008)
    assert settings.outputs == ("membrane", "unmeasurable", "non_gbm", "lumen")
    assert settings.quality == QualityThresholds()
    assert settings.barrier is None


@pytest.mark.parametrize("recipe", ["paper", "external"])
def test_a_format_3_tiled_model_upgrades_to_its_recipes_settings(recipe):
    old = FORMAT_3_SETTINGS | {"recipe": recipe, "edge_share": 0.5, "widening": 0, "knows_blood": False}
    description = InputDescription(20.0, channels_first=False, output="logit")
    assert parse_values(old) == create_settings(recipe, description)


def test_a_released_trained_model_has_no_lumen_output_and_no_wall_checks():
    settings = parse_values(FORMAT_3_SETTINGS | {"knows_blood": False})
    assert "lumen" not in settings.outputs
    assert settings.quality == QualityThresholds(
        min_lumen_contrast=None, max_edge_dice_loss=None, max_suspicion=None
    )


def test_format_5_keeps_its_passes_its_slits_and_its_error_bound():
    values = json.loads(serialize_settings(load_model().settings)) | {"format": 5}
    del values["barrier"]["averaging_side_px"], values["barrier"]["max_slit_blur_nm"]
    values["barrier"]["error_model"]["coefficients"] = [0.01, 0.8, 0.2, 0, 0.9]
    decoding = parse_values(values).barrier
    assert (decoding.averaging_side_px, decoding.max_slit_blur_nm) == (None, None)
    assert decoding.error_model.coefficients == (0.01, 0.8, 0.2, 0, 0.9, 0, 0, 0)


def test_format_6_keeps_its_slit_threshold_and_positions():
    decoding = load_model(FIXTURES / "model-format-6.onnx").settings.barrier
    assert (decoding.slit_half_density_per_um, decoding.slit_height_nm) == (None, None)
    assert decoding.averaging_side_px == 840


def test_a_prediction_applies_the_thresholds_in_the_file(tmp_path):
    path = FIXTURES / "model-format-4.onnx"
    settings = load_model(path).settings
    strict = replace(settings, quality=replace(settings.quality, min_length_nm=8000))  # the band is 7,680 nm
    save_model(onnx.load(path), strict, tmp_path / "model")
    assert load_model(tmp_path / "model").settings == strict
    prediction = predict(load_model(tmp_path / "model"), create_band_image(), PixelSize(10))
    assert prediction.refusal_code == "too_little_confident_membrane"


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"edge_probability_fraction": 1.5}, "model_damaged"),
        ({"width_offset_nm": float("nan")}, "model_damaged"),
        ({"outputs": ["lumen"]}, "model_damaged"),
        ({"quality": {}}, "model_damaged"),
        ({"recipe": "other"}, "model_damaged"),
        ({"inference_version": INFERENCE_VERSION + 1}, "model_format_too_new"),
    ],
    ids=str,
)
def test_invalid_stored_settings_are_refused(changes, code):
    with raises_code(code):
        parse_values(json.loads(serialize_settings(load_model().settings)) | changes)


def test_invalid_settings_are_not_saved(tmp_path):
    with raises_code("model_settings_invalid"):
        save_model(
            onnx.load(STARTER_PATH),
            replace(load_model().settings, width_offset_nm=np.nan),
            tmp_path / "model",
        )
    assert not list(tmp_path.iterdir())


def test_constants_outside_the_model_file_change_only_with_the_inference_version():
    """If this fails, increment INFERENCE_VERSION and keep the old values for rounds that use them."""
    modules = [
        import_module(each.name)
        for each in pkgutil.iter_modules(inference.__path__, f"{inference.__name__}.")
    ]
    constants = {
        name: value
        for module in (*modules, band_width)
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, int | float)
    }
    del constants["MAX_LOCAL_RADIUS_PX"]  # for drawing
    assert INFERENCE_VERSION == 2
    assert constants == {
        "BLUR_EDGE_PERCENTILE": 95,
        "BLUR_NM_PER_PX": 10.0,
        "BLUR_PATCH_COUNT": 32,
        "BLUR_PATCH_PX": 100,
        "BLUR_SIGMA_PX": 1.0,
        "MAX_GRADIENT_RATIO": 0.99,
        "EDGE_SIGMA_PX": 1.5,
        "MIN_CANDIDATE_PROBABILITY": 0.1,
        "MIN_EDGE_GRADIENT": 0.05,
        "SPREAD_PERCENTILE": 70,
        "CROSS_KERNEL_WEIGHT": 0.78,
        "SQUARE_KERNEL_WEIGHT": 0.22,
        "DISTANCE_BIAS_PX": 0.45,
        "HIGH_PASS_SIGMA_PX": 1.2,
        "LOCAL_CONTRAST_SIGMA_PX": 4.0,
        "MAX_HIGH_PASS_STDS": 3,
        "MAX_TILED_PROBABILITY": 0.998,
        "MIN_SCALE_CHANGE": 1.15,
        "WINDOW_MARGIN_PX": 32,
    }
