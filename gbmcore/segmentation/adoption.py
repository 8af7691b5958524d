"""Converting a third party's ONNX segmentation network to a model file."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gbmcore.errors import InvalidFileError, InvalidInputError
from gbmcore.segmentation.model import (
    Model,
    check_model_size,
    create_damage_error,
    create_type_error,
    open_session,
    read_model_file,
    save_model,
)
from gbmcore.segmentation.settings import InputDescription, create_settings

if TYPE_CHECKING:
    import onnx


def adopt_model(onnx_path: Path, description: InputDescription, out: Path) -> None:
    """Save the network at `onnx_path` with `description` to `out`, after a trial run validates both.

    Weights in separate files are embedded; those files must lie in the directory of `onnx_path`.
    """
    graph = _read_graph(Path(onnx_path))
    model = Model("", create_settings("external", description), open_session(graph.SerializeToString()))
    for argument in model.session.get_inputs():
        if argument.type != "tensor(float)":
            raise create_type_error(argument.type.removeprefix("tensor(").removesuffix(")"))
    side = description.tile_px
    tile = np.random.default_rng(0).integers(256, size=(1, side, side), dtype=np.uint8)
    batch = description.prepare_batch(tile)
    try:
        output = model.predict_membrane(batch)
    except InvalidFileError:
        raise
    except Exception as error:  # the library's errors share no narrower base
        inputs, outputs = model.session.get_inputs(), model.session.get_outputs()
        raise InvalidInputError(
            f"The description gives an input of shape {list(batch.shape)} and reads output channel "
            f"{description.output_channel}, but the network takes {[i.shape for i in inputs]} "
            f"and returns {outputs[0].shape}.",
            code="model_description_mismatch",
        ) from error
    if output.ndim != 3 or output.shape[1] != output.shape[2] or output.shape[1] < 8:
        raise InvalidFileError(
            "This network does not return one value a pixel, so it is not a segmenter.",
            code="model_not_segmenter",
        )
    if description.output == "probability" and not ((output >= 0) & (output <= 1.001)).all():
        raise InvalidInputError(
            "The network's output leaves the range 0 to 1: describe it as a logit.",
            code="model_output_not_probability",
        )
    save_model(graph, model.settings, Path(out))


def _read_graph(path: Path) -> onnx.ModelProto:
    """Parse the ONNX file at `path` and embed its external weights."""
    import onnx
    from google.protobuf.message import DecodeError
    from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

    if not path.is_file():
        raise InvalidFileError(f"There is no model file at {path}.", code="model_missing")
    content = read_model_file(path)
    try:
        graph = onnx.load_from_string(content)
    except DecodeError as error:
        raise create_damage_error() from error
    directory, byte_count = path.parent.resolve(), len(content)
    for tensor in filter(uses_external_data, list(_iterate_tensors(graph))):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            weights_path = (directory / location).resolve()
            if not weights_path.is_relative_to(directory):
                raise InvalidFileError(
                    f"This model's weights are in {location!r}, outside its own directory.",
                    code="model_weights_outside_directory",
                )
            remaining_count = weights_path.stat().st_size - int(entries.get("offset", 0))
            byte_count += min(int(entries.get("length", 0)) or remaining_count, remaining_count)
            check_model_size(byte_count)
            load_external_data_for_tensor(tensor, str(directory))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise InvalidFileError(
                f"This model keeps its weights in the separate file {location!r}, which is missing, "
                "incomplete or a link. Supply a whole copy of it together with the model.",
                code="model_weights_missing",
            ) from error
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return graph


def _iterate_tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Yield every tensor in a protobuf `message`, including those of attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for descriptor, value in message.ListFields():
        if descriptor.message_type:
            for child in value if descriptor.is_repeated else [value]:
                yield from _iterate_tensors(child)
