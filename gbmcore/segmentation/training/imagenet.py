"""ImageNet weights for the paper's EfficientNetB3 encoder, ported from timm's copy by layer name."""

import re
from pathlib import Path

import keras
from safetensors import SafetensorError
from safetensors.numpy import load_file

from gbmcore.segmentation.training.weights import create_weights_error

REPOSITORY = "timm/tf_efficientnet_b3.ns_jft_in1k"

OUTER_LAYERS = {
    "stem_conv": "conv_stem",
    "stem_bn": "bn1",
    "top_conv": "conv_head",
    "top_bn": "bn2",
    "probs": "classifier",
}
SHARED_LAYERS = {"dwconv": "conv_dw", "se_reduce": "se.conv_reduce", "se_expand": "se.conv_expand"}
FIRST_STAGE_LAYERS = SHARED_LAYERS | {"bn": "bn1", "project_conv": "conv_pw", "project_bn": "bn2"}
LATER_STAGE_LAYERS = SHARED_LAYERS | {
    "expand_conv": "conv_pw",
    "expand_bn": "bn1",
    "bn": "bn2",
    "project_conv": "conv_pwl",
    "project_bn": "bn3",
}


def load_imagenet_weights(network: keras.Model, path: Path) -> None:
    """Load every layer except a U-Net's decoder from `path`; raise InvalidFileError if one is missing."""
    try:
        tensors = load_file(path)
        for layer in network.layers:
            if layer.weights and not layer.name.startswith(("decoder_", "final_")):
                prefix = _convert_to_timm_name(layer.name)
                parts = ("weight", "bias", "running_mean", "running_var")[: len(layer.weights)]
                kernel, *others = (tensors[f"{prefix}.{part}"] for part in parts)
                is_depthwise = isinstance(layer, keras.layers.DepthwiseConv2D)
                axes = ((2, 3, 0, 1) if is_depthwise else (2, 3, 1, 0)) if kernel.ndim == 4 else None
                layer.set_weights([kernel.transpose(axes), *others])
    except (SafetensorError, KeyError, ValueError) as error:
        raise create_weights_error(REPOSITORY, path) from error


def _convert_to_timm_name(name: str) -> str:
    block = re.fullmatch(r"block(\d)([a-z])_(.+)", name)
    if block is None:
        return OUTER_LAYERS[name]
    stage, repeat = int(block[1]) - 1, ord(block[2]) - ord("a")
    return f"blocks.{stage}.{repeat}.{(LATER_STAGE_LAYERS if stage else FIRST_STAGE_LAYERS)[block[3]]}"
