"""ImageNet ResNets from timm's weights, and the two slide networks that are built on them, as ONNX graphs.

Batch normalization is folded into the convolutions, so its statistics stay frozen as in DeepLab v2.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from safetensors import SafetensorError
from safetensors.numpy import load_file

from gbmcore.segmentation.training.architecture import GraphBuilder
from gbmcore.segmentation.training.weights import create_weights_error, resolve_weights_path

RESNET_18, RESNET_50 = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
BATCH_NORM_EPSILON = 1e-5
MIN_WEIGHT = 1e-10
DECODER_WIDTH = 48
ASPP_RATES = (6, 12, 18, 24)  # ASPP-L of Chen et al. 2018


class ResNetBuilder(GraphBuilder):
    def __init__(self, repository: str, weights_directory: Path | None) -> None:
        super().__init__(np.random.default_rng(0))
        self.repository, self.path = repository, resolve_weights_path(repository, weights_directory)
        try:
            self.tensors: Mapping[str, np.ndarray] = load_file(self.path)
        except SafetensorError as error:
            raise create_weights_error(repository, self.path) from error
        is_bottleneck = "layer1.0.conv3.weight" in self.tensors
        if "layer4.1.conv2.weight" not in self.tensors or is_bottleneck != (repository == RESNET_50):
            raise create_weights_error(repository, self.path)

    def add_pretrained(self, source: str, name: str, norm: str, stride: int = 1, dilation: int = 1) -> str:
        """Add the convolution `name`, with the batch normalization `norm` folded in."""
        gamma, beta, mean, variance = (
            self.tensors[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + BATCH_NORM_EPSILON)
        kernel = self.tensors[f"{name}.weight"] * scale[:, None, None, None]
        kernel[np.abs(kernel) < MIN_WEIGHT] = 0  # dead filters give subnormal products, which are slow
        padding = [kernel.shape[-1] // 2 * dilation] * 4
        return self.add_weights(
            source, kernel, beta - mean * scale, strides=[stride] * 2, dilations=[dilation] * 2, pads=padding
        )

    def add_stem(self) -> str:
        features = self.add_node("Relu", self.add_pretrained("image", "conv1", "bn1", stride=2))
        return self.add_node("MaxPool", features, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def add_stage(self, source: str, number: int, *, stride: int = 1, dilation: int = 1) -> str:
        """Add the basic or bottleneck blocks of timm's `layer<number>`."""
        index = 0
        while f"{(block := f'layer{number}.{index}')}.conv1.weight" in self.tensors:
            depth = 3 if f"{block}.conv3.weight" in self.tensors else 2
            features = source
            for layer in range(1, depth + 1):
                is_strided = layer == depth - 1
                features = self.add_pretrained(
                    features if layer == 1 else self.add_node("Relu", features),
                    f"{block}.conv{layer}",
                    f"{block}.bn{layer}",
                    stride if is_strided else 1,
                    dilation if is_strided or depth == 2 else 1,
                )
            if f"{block}.downsample.0.weight" in self.tensors:
                source = self.add_pretrained(source, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            source, stride, index = (
                self.add_node("Relu", self.add_node("Add", source, features)),
                1,
                index + 1,
            )
        return source

    def count_convolutions(self) -> int:
        return sum(node.op_type == "Conv" for node in self.nodes)


def create_fast_graph(output_count: int, weights_directory: Path | None) -> tuple[onnx.ModelProto, int]:
    """Return three stages of ResNet-18 with a light decoder, and how many first convolutions stay frozen."""
    builder = ResNetBuilder(RESNET_18, weights_directory)
    eighth = builder.add_stage(builder.add_stage(builder.add_stem(), 1), 2, stride=2)
    frozen_count = builder.count_convolutions()  # training these too is slower and no more accurate
    sixteenth = builder.add_stage(eighth, 3, stride=2)
    coarse = builder.add_node("Relu", builder.add_convolution(sixteenth, (DECODER_WIDTH, 256, 1)))
    coarse = builder.add_upsampling(builder.add_residual_blocks(coarse, DECODER_WIDTH, 1))
    fine = builder.add_convolution(eighth, (DECODER_WIDTH, 128, 1), gain=0.3)
    features = builder.add_node("Relu", builder.add_node("Add", fine, coarse))
    features = builder.add_residual_blocks(features, DECODER_WIDTH, 1)
    logits = builder.add_convolution(features, (output_count, DECODER_WIDTH, 3), gain=0.05)
    return builder.create_model(3, logits, output_count, output_stride=8), frozen_count


def create_deeplab_graph(output_count: int, weights_directory: Path | None) -> onnx.ModelProto:
    """Return DeepLab v2: a ResNet-50 dilated to an output stride of 8, and atrous spatial pyramid pooling."""
    builder = ResNetBuilder(RESNET_50, weights_directory)
    features = builder.add_stage(builder.add_stage(builder.add_stem(), 1), 2, stride=2)
    features = builder.add_stage(builder.add_stage(features, 3, dilation=2), 4, dilation=4)
    logits, *branches = (
        builder.add_convolution(features, (output_count, 2048, 3), gain=0.05, dilation=rate)
        for rate in ASPP_RATES
    )
    for branch in branches:
        logits = builder.add_node("Add", logits, branch)
    return builder.create_model(3, logits, output_count, output_stride=8)
