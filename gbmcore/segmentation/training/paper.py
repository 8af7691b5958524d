"""The paper recipe: the training protocol of Curti et al. 2025. It requires the TensorFlow backend."""

import hashlib
import os
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from itertools import batched
from pathlib import Path
from statistics import fmean
from types import ModuleType

import cv2
import keras
import numpy as np
import onnx
import tensorflow as tf

from gbmcore.errors import InvalidInputError
from gbmcore.imaging import PATCH_PX, create_patch_grid
from gbmcore.segmentation.model import load_model
from gbmcore.segmentation.scores import Overlap, compute_overlap, find_membrane_patches
from gbmcore.segmentation.settings import InputDescription, ModelSettings, create_settings
from gbmcore.segmentation.training.augmentation import TrainingExample
from gbmcore.segmentation.training.imagenet import REPOSITORY, load_imagenet_weights
from gbmcore.segmentation.training.polarity import orient_examples
from gbmcore.segmentation.training.progress import Epoch
from gbmcore.segmentation.training.schedule import compute_elapsed_fraction
from gbmcore.segmentation.training.weights import resolve_weights_path

# Curti et al. 2025.
EPOCH_COUNT = 100
BATCH_SIZE = 8
LEARNING_RATE = 1e-4
IMAGENET_INPUT = InputDescription(
    tile_px=PATCH_PX, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), channels_first=False
)
CHECKPOINT_INTERVAL_S = 120
EXPORT_S = 30  # reserved from a time limit; the conversion to ONNX takes about 20 s on 2 cores


class PaperTraining:
    """One run of the paper recipe on `examples`, resumed from `checkpoint_dir` if the labels are the same."""

    def __init__(
        self,
        examples: Sequence[TrainingExample],
        test_examples: Sequence[TrainingExample],
        *,
        weights_dir: Path | None,
        checkpoint_dir: Path | None,
    ) -> None:
        # The same polarity as in prediction, so that a set may mix both.
        self.patches, self.test_patches = (
            extract_patches(orient_examples(load_model(), group)) for group in (examples, test_examples)
        )
        if not self.patches:
            raise InvalidInputError(
                "No labelled patch holds 1% membrane, so the paper recipe has nothing to learn.",
                code="no_membrane_patches",
            )
        with _seed_keras_layers():
            self.network = build_imagenet_unet(weights_dir)
        self.loss = import_segmentation_models().losses.binary_focal_dice_loss
        self.optimizer = keras.optimizers.Adam(LEARNING_RATE)
        self.optimizer.build(self.network.trainable_weights)
        self.completed_epochs = tf.Variable(0)
        self.checkpoints = None
        if checkpoint_dir is not None:
            # The keyword names are the checkpoint's stored keys.
            state = tf.train.Checkpoint(
                network=self.network, optimiser=self.optimizer, done=self.completed_epochs
            )
            # Stored under the patches' digest, so that a run never resumes on other labels.
            digest = hashlib.sha256(np.stack(self.patches).data).hexdigest()[:16]
            self.checkpoints = tf.train.CheckpointManager(state, str(checkpoint_dir / digest), max_to_keep=1)
            self.checkpoints.restore_or_initialize()

    def run_epochs(self, deadline: float) -> Iterator[Epoch]:
        """Train until the last epoch or `deadline`, less the time that `export_model` needs."""
        train_batch, predict_batch = tf.function(self._train_batch), tf.function(self.network)
        start_time = checkpoint_time = time.monotonic()
        deadline -= EXPORT_S
        for number in range(min(int(self.completed_epochs), EPOCH_COUNT - 1) + 1, EPOCH_COUNT + 1):
            rng = np.random.default_rng(number)
            losses, train_overlap = [], Overlap()
            for indices in batched(rng.permutation(len(self.patches)), BATCH_SIZE, strict=False):
                inputs, label, weight = _create_batch([_augment_patch(self.patches[i], rng) for i in indices])
                loss, probability = train_batch(inputs, label, weight)
                losses.append(float(loss))
                train_overlap += compute_overlap(probability.numpy() > 0.5, label > 0.5, within=weight > 0.5)
                if time.monotonic() > deadline:
                    break
            test_overlap = Overlap()
            for patches in batched(self.test_patches, BATCH_SIZE, strict=False):
                inputs, label, weight = _create_batch(patches)
                predicted = predict_batch(inputs).numpy() > 0.5
                test_overlap += compute_overlap(predicted, label > 0.5, within=weight > 0.5)
            self.completed_epochs.assign(number)
            if self.checkpoints and time.monotonic() - checkpoint_time > CHECKPOINT_INTERVAL_S:
                self.checkpoints.save()
                checkpoint_time = time.monotonic()
            fraction = min(max(number / EPOCH_COUNT, compute_elapsed_fraction(start_time, deadline)), 1.0)
            yield Epoch(
                number, fmean(losses), train_overlap, test_overlap if self.test_patches else None, fraction
            )
            if fraction == 1:
                return

    def _train_batch(
        self, inputs: tf.Tensor, label: tf.Tensor, weight: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            probability = self.network(inputs, training=True)
            loss = self.loss(label * weight, probability * weight)
        self.optimizer.apply(tape.gradient(loss, self.network.trainable_weights))
        return loss, probability

    def export_model(self) -> tuple[onnx.ModelProto, ModelSettings]:
        """Return the trained network as an ONNX graph, with its settings."""
        self.network(np.zeros((1, PATCH_PX, PATCH_PX, 3), np.float32))  # Keras exports only a called model
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "network.onnx"
            self.network.export(str(path), format="onnx", verbose=False)
            return onnx.load(path), create_settings("paper", IMAGENET_INPUT)


@contextmanager
def _seed_keras_layers() -> Iterator[None]:
    """Make the layers built inside reproducible, and restore the caller's random state afterwards.

    Keras draws the seed of each initializer and dropout layer from Python's `random`.
    """
    state = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(state)


def import_segmentation_models() -> ModuleType:
    """Import segmentation-models, configured for tf.keras."""
    os.environ["SM_FRAMEWORK"] = "tf.keras"
    with redirect_stdout(None):  # it prints its framework on import
        return import_module("segmentation_models")


def build_imagenet_unet(weights_dir: Path | None) -> keras.Model:
    """Build the EfficientNetB3 U-Net, with the ImageNet weights in `weights_dir` or else downloaded ones."""
    weights_path = resolve_weights_path(REPOSITORY, weights_dir)
    network = import_segmentation_models().Unet(
        "efficientnetb3", input_shape=(PATCH_PX, PATCH_PX, 3), encoder_weights=None
    )
    load_imagenet_weights(network, weights_path)
    return network


def extract_patches(examples: Sequence[TrainingExample]) -> list[np.ndarray]:
    """Return the disjoint patches with at least 1% membrane, with channels grayscale, mask and labelled."""
    patches = []
    for example in examples:
        grid = create_patch_grid(example.pixels.shape)
        layers = np.dstack([example.pixels, example.foreground, example.labelled])
        for index in find_membrane_patches(example.foreground):
            patch = layers[grid[index].slices][:PATCH_PX, :PATCH_PX]
            padding = [(0, PATCH_PX - side) for side in patch.shape[:2]]
            patches.append(np.pad(patch, [*padding, (0, 0)], "symmetric"))
    return patches


def _augment_patch(patch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random rotation and a horizontal flip, which together include the vertical flip."""
    rotation = cv2.getRotationMatrix2D(((PATCH_PX - 1) / 2,) * 2, rng.uniform(0, 360), 1)
    flipped = patch[:, :: rng.choice([-1, 1])].astype(np.float32)
    return cv2.warpAffine(flipped, rotation, (PATCH_PX, PATCH_PX), borderMode=cv2.BORDER_REFLECT)


def _create_batch(patches: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the network's input, the label and the loss weight of `patches`."""
    batch = np.stack(patches, dtype=np.float32)
    return IMAGENET_INPUT.prepare_batch(batch[..., 0]), batch[..., 1:2].round(), batch[..., 2:].round()
