"""Building a network as an ONNX graph, which is the only definition of its layers, and the GBM's U-Net."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET_VERSION, IR_VERSION = 17, 8
LEVELS = ((16, 1), (32, 1), (64, 2), (96, 2), (128, 2))  # channels and encoder blocks, at 1/2 to 1/32 scale
FIRST_KERNEL_PX = 4  # even, so that a half-resolution pixel is centered on its four input pixels
RESIDUAL_GAIN = 0.3  # each block starts near the identity, so the network needs no normalization layer
INITIAL_LOGIT = -2.0  # every output is mostly background
# ONNX Runtime keeps its fast channel-blocked layout through a resize with these attributes alone.
NEAREST_NEIGHBOR = {
    "mode": "nearest",
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}


class GraphBuilder:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.nodes: list[onnx.NodeProto] = []
        self.initializers = [numpy_helper.from_array(np.array([1, 1, 2, 2], np.float32), "twofold")]

    def add_node(self, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def add_convolution(
        self,
        source: str,
        shape: tuple[int, int, int],
        *,
        stride: int = 1,
        dilation: int = 1,
        gain: float = 1,
        bias: float = 0,
    ) -> str:
        """Add a convolution with He initialization; `shape` is (outputs, inputs, kernel side)."""
        output_count, input_count, side_px = shape
        deviation = gain * np.sqrt(2 / (input_count * side_px**2))
        kernel = self.rng.normal(0, deviation, (*shape, side_px))
        padding: dict[str, object] = {"auto_pad": "SAME_UPPER"}
        if dilation > 1:  # ONNX Runtime has no automatic padding of a dilated convolution
            padding = {"dilations": [dilation] * 2, "pads": [side_px // 2 * dilation] * 4}
        return self.add_weights(source, kernel, np.full(output_count, bias), strides=[stride] * 2, **padding)

    def add_weights(self, source: str, kernel: np.ndarray, bias: np.ndarray, **attributes: object) -> str:
        """Add a convolution with `kernel` and `bias`."""
        names = [f"{kind}_{len(self.nodes)}" for kind in ("kernel", "bias")]
        for name, values in zip(names, (kernel, bias), strict=True):
            self.initializers.append(numpy_helper.from_array(values.astype(np.float32), name))
        return self.add_node("Conv", source, *names, **attributes)

    def add_upsampling(self, source: str) -> str:
        return self.add_node("Resize", source, "", "twofold", **NEAREST_NEIGHBOR)

    def add_residual_blocks(self, source: str, width: int, count: int) -> str:
        for _ in range(count):
            residual = self.add_convolution(source, (width, width, 3), gain=RESIDUAL_GAIN)
            source = self.add_node("Relu", self.add_node("Add", source, residual))
        return source

    def create_model(
        self, channel_count: int, logits: str, output_count: int, *, output_stride: int
    ) -> onnx.ModelProto:
        """Return the network from the input "image" to the node `logits`."""
        output_shape: list[str | int] = ["n", output_count, f"h/{output_stride}", f"w/{output_stride}"]
        graph = helper.make_graph(
            self.nodes,
            "network",
            [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["n", channel_count, "h", "w"])],
            [helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, output_shape)],
            self.initializers,
        )
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET_VERSION)], ir_version=IR_VERSION
        )


def create_graph(output_count: int, *, seed: int) -> onnx.ModelProto:
    """Return a network from a standardized N×1×H×W image to `output_count` logits at half its resolution."""
    builder = GraphBuilder(np.random.default_rng(seed))
    features, previous_width = "image", 1
    skips: list[tuple[str, int]] = []
    for width, block_count in LEVELS:
        shape = (width, previous_width, 3 if skips else FIRST_KERNEL_PX)
        features = builder.add_node("Relu", builder.add_convolution(features, shape, stride=2))
        features, previous_width = builder.add_residual_blocks(features, width, block_count), width
        skips.append((features, width))
    decoded = []
    for skip, width in skips[-2::-1]:
        features = builder.add_convolution(features, (width, previous_width, 1), gain=0.5)
        features = builder.add_upsampling(features)
        features = builder.add_node("Relu", builder.add_node("Add", skip, features))
        features, previous_width = builder.add_residual_blocks(features, width, 1), width
        decoded.append((features, width))
    # The coarser levels add to the logits too, because the finest has hardly more channels than outputs.
    eighth, quarter = (
        builder.add_convolution(source, (output_count, depth, 1), gain=0) for source, depth in decoded[-3:-1]
    )
    coarse = builder.add_upsampling(builder.add_node("Add", quarter, builder.add_upsampling(eighth)))
    fine = builder.add_convolution(features, (output_count, width, 3), gain=0.1, bias=INITIAL_LOGIT)
    logits = builder.add_node("Add", fine, coarse)
    return builder.create_model(1, logits, output_count, output_stride=2)
