"""Shows that the paper recipe's encoder holds ImageNet's weights, by classifying known images."""

from pathlib import Path

import cv2
import numpy as np
import skimage.data
import typer
from tensorflow import keras

from gbmcore.segmentation.training.imagenet import REPOSITORY, load_imagenet_weights
from gbmcore.segmentation.training.paper import (
    IMAGENET_INPUT,
    build_imagenet_unet,
    import_segmentation_models,
)
from gbmcore.segmentation.training.weights import resolve_weights_path

EXPECTED_CLASSES = {"chelsea": (285, "Egyptian cat"), "coffee": (967, "espresso")}  # ImageNet's class numbers


def main(weights_dir: Path | None = None) -> None:
    modules = {name: getattr(keras, name) for name in ("backend", "layers", "models", "utils")}
    classifier = import_segmentation_models().Backbones.get_backbone(
        "efficientnetb3", weights=None, include_top=True, **modules
    )
    load_imagenet_weights(classifier, resolve_weights_path(REPOSITORY, weights_dir))
    for name, (expected, class_name) in EXPECTED_CLASSES.items():
        image = cv2.resize(getattr(skimage.data, name)(), (300, 300), interpolation=cv2.INTER_AREA) / 255
        probabilities = np.array(classifier(((image - IMAGENET_INPUT.mean) / IMAGENET_INPUT.std)[None]))[0]
        index = probabilities.argmax()
        print(f"{name}: class {index} at {probabilities[index]:.0%}; expected {expected}, {class_name}")
    by_name = {layer.name: layer for layer in classifier.layers}
    encoder = [
        layer for layer in build_imagenet_unet(weights_dir).layers if layer.weights and layer.name in by_name
    ]
    equal_count = sum(
        all(map(np.array_equal, e.get_weights(), by_name[e.name].get_weights(), strict=True)) for e in encoder
    )
    print(f"{equal_count} of the U-Net's {len(encoder)} encoder layers equal this classifier's")


if __name__ == "__main__":
    typer.run(main)
