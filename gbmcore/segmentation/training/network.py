"""An ONNX graph from `architecture` as a Keras 3 layer, with weight transfer in both directions."""

from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
import onnx
from keras import ops

type Tensor = Any  # each Keras backend has its own class

OUTPUT_LAYER_NAME = "logits"
MIN_FILTER_NORM = 1e-6


class Convolution(keras.Layer):
    """A convolution that stores its kernel as a matrix, the only shape that Keras's Muon orthogonalizes."""

    def __init__(self, kernel: np.ndarray, bias: np.ndarray, *, is_relative: bool, **options: Any) -> None:
        """Start from `kernel` and `bias`, which are in ONNX's layout.

        With `is_relative`, each filter is stored divided by its initial norm. Folded batch normalization
        leaves norms that differ a thousandfold, for which no single learning rate is right.
        """
        super().__init__(**options)
        kernel = kernel.transpose(2, 3, 1, 0)
        self.kernel_shape, matrix = kernel.shape, kernel.reshape(-1, len(bias))
        self.norms = np.linalg.norm(matrix, axis=0).clip(MIN_FILTER_NORM) if is_relative else None
        matrix = matrix.copy() if self.norms is None else matrix / self.norms
        self.kernel = self.add_weight(matrix.shape, lambda *_, **__: matrix, name="kernel")
        self.bias = self.add_weight(bias.shape, lambda *_, **__: bias.copy(), name="bias")
        self.built = True

    def call(self, inputs: Tensor, stride: int = 1, dilation: int = 1, padding: str = "same") -> Tensor:
        matrix = (
            self.kernel
            if self.norms is None
            else ops.multiply(self.kernel, ops.cast(self.norms, self.compute_dtype))
        )
        kernel = ops.reshape(matrix, self.kernel_shape)
        return ops.add(ops.conv(inputs, kernel, stride, padding, "channels_last", dilation), self.bias)

    def export_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel and the bias in ONNX's layout."""
        matrix, bias = self.get_weights()
        matrix = matrix if self.norms is None else matrix * self.norms
        return np.ascontiguousarray(matrix.reshape(self.kernel_shape).transpose(3, 2, 0, 1)), bias


@dataclass(frozen=True)
class _Node:
    operator: str
    inputs: tuple[str, ...]
    output: str
    stride: int
    dilation: int
    padding_px: int | None  # on every side; None is the "same" padding of Keras

    @classmethod
    def parse_proto(cls, node: onnx.NodeProto) -> Self:
        values = {attribute.name: attribute.ints[0] for attribute in node.attribute if attribute.ints}
        stride = values.get("strides", 1)
        padding_px = values.get("pads") if stride > 1 else None  # the two differ only with a stride
        return cls(
            node.op_type, tuple(node.input), node.output[0], stride, values.get("dilations", 1), padding_px
        )


class GraphNetwork(keras.Layer):
    """Maps a standardized N×H×W×C image to the logits of each output, as its graph does.

    There is no normalization layer, so a few crops from a new laboratory cannot shift any running statistics.
    It is not a functional model, because Keras imports TensorFlow to infer symbolic shapes on any backend.
    """

    def __init__(
        self,
        graph: onnx.ModelProto,
        dtype_policy: str = "float32",
        *,
        is_relative: bool = False,
        frozen_count: int = 0,
    ) -> None:
        """Take the layers and the weights of `graph`. Its first `frozen_count` convolutions are frozen."""
        super().__init__(dtype="float32")
        self.nodes = tuple(map(_Node.parse_proto, graph.graph.node))
        *hidden, output = (map(onnx.numpy_helper.to_array, pair) for pair in _list_initializers(graph))
        # The logits stay in float32 under mixed precision, because they give the subpixel boundary.
        self.convolutions = [
            *(
                Convolution(
                    *arrays, is_relative=is_relative, trainable=index >= frozen_count, dtype=dtype_policy
                )
                for index, arrays in enumerate(hidden)
            ),
            Convolution(*output, is_relative=False, dtype="float32", name=OUTPUT_LAYER_NAME),
        ]
        self.built = True

    def call(self, images: Tensor) -> Tensor:
        convolutions = iter(self.convolutions)
        values = {self.nodes[0].inputs[0]: images}
        for node in self.nodes:
            source = values[node.inputs[0]]
            padding = "same" if node.padding_px is None else "valid"
            if node.padding_px:  # zeros also suit the pooling, which follows a ReLU
                source = ops.pad(source, [(0, 0), *[(node.padding_px,) * 2] * 2, (0, 0)])
            match node.operator:
                case "Conv":
                    result = next(convolutions)(
                        source, stride=node.stride, dilation=node.dilation, padding=padding
                    )
                case "MaxPool":
                    result = ops.max_pool(source, 3, node.stride, padding, "channels_last")
                case "Relu":
                    result = ops.relu(source)
                case "Add":
                    result = ops.add(source, values[node.inputs[1]])
                case "Resize":
                    result = resize_twofold(source)
                case _:
                    raise ValueError(f"The operator {node.operator} is not part of a trainable network.")
            values[node.output] = result
        return result

    def write_weights(self, graph: onnx.ModelProto) -> None:
        """Replace the weights in `graph` by this network's, so that no backend needs an ONNX exporter."""
        for initializers, layer in zip(_list_initializers(graph), self.convolutions, strict=True):
            for initializer, array in zip(initializers, layer.export_weights(), strict=True):
                initializer.CopyFrom(onnx.numpy_helper.from_array(array, initializer.name))


def resize_twofold(images: Tensor, interpolation: str = "nearest") -> Tensor:
    """Double the height and the width of N×H×W×C `images`."""
    size = (2 * images.shape[1], 2 * images.shape[2])
    return ops.image.resize(images, size, interpolation, data_format="channels_last")


def _list_initializers(graph: onnx.ModelProto) -> list[list[onnx.TensorProto]]:
    """Return the kernel and the bias of each convolution in `graph`."""
    by_name = {initializer.name: initializer for initializer in graph.graph.initializer}
    return [[by_name[name] for name in node.input[1:]] for node in graph.graph.node if node.op_type == "Conv"]
