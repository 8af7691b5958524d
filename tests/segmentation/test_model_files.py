import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit, softmax

from gbmcore.imaging import PixelSize
from gbmcore.segmentation import STARTER_PATH, InputDescription, adopt_model, load_model, predict
from gbmcore.segmentation.inference.sliding_window import predict_sliding_window
from gbmcore.segmentation.model import MODEL_FORMAT, save_model
from gbmcore.segmentation.settings import create_settings
from tests.errors import raises_code


def create_threshold_network(side, *, channels=1):
    """Return a network whose logits are positive where the input is below 0.5."""
    weights = [
        numpy_helper.from_array(np.full((1, channels, 1, 1), -40 / channels, np.float32), "kernel"),
        numpy_helper.from_array(np.float32([20]), "bias"),
    ]
    graph = helper.make_graph(
        [helper.make_node("Conv", ["grey", "kernel", "bias"], ["logits"])],
        "darkness",
        [helper.make_tensor_value_info("grey", TensorProto.FLOAT, [1, channels, side, side])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1, side, side])],
        weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def create_dark_band():
    pixels = np.full((200, 700), 230, np.uint8)
    pixels[80:110] = 20
    return pixels


def test_the_starter_fits_in_ten_megabytes():
    assert STARTER_PATH.stat().st_size <= 10_000_000


def test_a_third_partys_network_segments_as_it_is_described(tmp_path):
    onnx.save(create_threshold_network(128, channels=3), tmp_path / "theirs.onnx")
    description = InputDescription(20, 128, mean=(0, 0, 0), std=(1, 1, 1), output="logit")
    adopt_model(tmp_path / "theirs.onnx", description, tmp_path / "ours.onnx")
    prediction = predict(load_model(tmp_path / "ours.onnx"), create_dark_band(), PixelSize(10))
    assert np.array_equal(prediction.mask, create_dark_band() < 128)


@pytest.mark.parametrize(
    ("description", "code"),
    [
        (InputDescription(tile_px=256, output="logit"), "model_description_mismatch"),
        (InputDescription(tile_px=128), "model_output_not_probability"),
    ],
)
def test_a_description_that_does_not_fit_is_refused_with_the_cause(tmp_path, description, code):
    onnx.save(create_threshold_network(128), tmp_path / "theirs.onnx")
    with raises_code(code):
        adopt_model(tmp_path / "theirs.onnx", description, tmp_path / "ours.onnx")
    assert not (tmp_path / "ours.onnx").exists()


def test_the_papers_protocol_closes_gaps_and_removes_small_components(tmp_path):
    settings = create_settings("paper", InputDescription(tile_px=256, output="logit"))
    save_model(create_threshold_network(256), settings, tmp_path / "model")
    pixels = create_dark_band()
    pixels[94:97, 300:340] = 230  # narrower than the 10 px closing
    pixels[140:171, 100:131] = 20  # 961 px, under the 1,000 that are kept
    prediction = predict(load_model(tmp_path / "model"), pixels, PixelSize(10))
    assert np.array_equal(prediction.mask, create_dark_band() < 128)


LOGIT_INPUT = InputDescription(tile_px=128, output="logit")


def adopt_graph(graph, directory, description=LOGIT_INPUT):
    (directory / "theirs.onnx").write_bytes(graph.SerializeToString())
    adopt_model(directory / "theirs.onnx", description, directory / "ours.onnx")
    return load_model(directory / "ours.onnx")


def save_with_external_weights(directory):
    path = directory / "theirs.onnx"
    onnx.save(
        create_threshold_network(128), path, save_as_external_data=True, location="weights", size_threshold=0
    )
    return onnx.load(path, load_external_data=False)


def test_external_weights_are_embedded(tmp_path):
    adopt_graph(save_with_external_weights(tmp_path), tmp_path)
    (tmp_path / "weights").unlink()
    copy = shutil.copy(tmp_path / "ours.onnx", tmp_path / "copy.onnx")
    assert np.array_equal(
        predict(load_model(copy), create_dark_band(), PixelSize(10)).mask, create_dark_band() < 128
    )


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(b"\0")], ids=["absent", "short"]
)
def test_incomplete_external_weights_are_named(tmp_path, damage):
    graph = save_with_external_weights(tmp_path)
    damage(tmp_path / "weights")
    with raises_code("model_weights_missing"):
        adopt_graph(graph, tmp_path)


@pytest.mark.parametrize("kind", ["relative", "absolute", "link"])
def test_external_weights_outside_the_models_directory_are_not_read(tmp_path, kind):
    graph, directory = save_with_external_weights(tmp_path), tmp_path / "model"
    directory.mkdir()
    if kind == "link":
        (directory / "weights").symlink_to(tmp_path / "weights")
    location = {"relative": "../weights", "absolute": str(tmp_path / "weights"), "link": "weights"}[kind]
    for tensor in graph.graph.initializer:
        tensor.external_data[0].value = location
    with raises_code("model_weights_outside_directory"):
        adopt_graph(graph, directory)


def test_loading_a_model_reads_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(save_with_external_weights(tmp_path), create_settings("external", LOGIT_INPUT), Path("ours"))
    with raises_code("model_damaged"):
        load_model("ours")


@pytest.mark.parametrize(("output", "decode"), [("logit", softmax), ("multilabel_logit", expit)])
def test_multichannel_logits_are_decoded_as_described(tmp_path, output, decode):
    graph, slopes, biases = create_threshold_network(128), np.float32([0, -40, 3]), np.float32([30, 50, 25])
    graph.graph.initializer[0].CopyFrom(numpy_helper.from_array(slopes.reshape(3, 1, 1, 1), "kernel"))
    graph.graph.initializer[1].CopyFrom(numpy_helper.from_array(biases, "bias"))
    graph.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 3
    model = adopt_graph(graph, tmp_path, InputDescription(tile_px=128, output=output, output_channel=1))
    for gray in (20, 125, 230):
        probability = predict_sliding_window(model, np.full((128, 128), gray, np.uint8), stride_px=64)
        assert probability == pytest.approx(decode(slopes * gray / 255 + biases)[1], abs=1e-4)


def test_inference_version_1_decodes_multichannel_logits_with_a_sigmoid(tmp_path):
    model = adopt_graph(create_threshold_network(128), tmp_path)
    assert model.pin_inference_version(1).settings.input.output == "multilabel_logit"
    assert model.pin_inference_version(2) == model


def test_float16_is_named_as_the_cause(tmp_path):
    graph = create_threshold_network(128)
    for tensor in graph.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name)
        )
    for value in (*graph.graph.input, *graph.graph.output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    with raises_code("model_type_unsupported", match="float16"):
        adopt_graph(graph, tmp_path)


@pytest.mark.parametrize(("opset", "ir_version"), [(99, 9), (17, 99)])
def test_a_newer_opset_is_named_as_the_cause(tmp_path, opset, ir_version):
    graph = create_threshold_network(128)
    graph.opset_import[0].version, graph.ir_version = opset, ir_version
    with raises_code("model_opset_too_new"):
        adopt_graph(graph, tmp_path)


def test_an_unknown_operator_is_named_as_the_cause(tmp_path):
    graph = create_threshold_network(128)
    graph.graph.node[0].op_type = "DeformableMagic"
    with raises_code("model_operator_unsupported", match="DeformableMagic"):
        adopt_graph(graph, tmp_path)


def test_nan_weights_are_detected_at_adoption_and_in_prediction(tmp_path):
    graph = create_threshold_network(128)
    graph.graph.initializer[1].CopyFrom(numpy_helper.from_array(np.float32([np.nan]), "bias"))
    with raises_code("model_output_not_finite"):
        adopt_graph(graph, tmp_path)
    save_model(graph, create_settings("external", LOGIT_INPUT), tmp_path / "model")
    model = load_model(tmp_path / "model")
    with raises_code("model_output_not_finite"):
        predict(model, create_dark_band(), PixelSize(10))


def test_a_flipped_bit_anywhere_in_a_saved_model_is_detected(tmp_path):
    save_model(create_threshold_network(128), create_settings("external", LOGIT_INPUT), tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    for index in [*range(0, len(content), 13), *range(len(content) - 90, len(content), 3)]:
        damaged = bytearray(content)
        damaged[index] ^= 1
        (tmp_path / str(index)).write_bytes(damaged)
        with raises_code("model_damaged"):
            load_model(tmp_path / str(index))


def test_a_flipped_bit_in_the_starters_weights_is_detected(tmp_path):
    damaged = bytearray(STARTER_PATH.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "model").write_bytes(damaged)
    with raises_code("model_damaged"):
        load_model(tmp_path / "model")


@pytest.mark.parametrize("content", [b"", b"\x80\x04 a pickle", STARTER_PATH.read_bytes()[:50_000]], ids=len)
def test_a_file_of_another_type_is_refused(tmp_path, content):
    (tmp_path / "model").write_bytes(content)
    with raises_code("model_damaged"):
        load_model(tmp_path / "model")


def test_a_model_from_a_newer_release_is_refused(tmp_path):
    graph = create_threshold_network(128)
    graph.metadata_props.add(key="gbm-study", value=json.dumps({"format": MODEL_FORMAT + 1}))
    onnx.save(graph, tmp_path / "model.onnx")
    with raises_code("model_format_too_new"):
        load_model(tmp_path / "model.onnx")
