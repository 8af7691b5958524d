import os
import pickle
import random
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import islice
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest

from gbmcore.imaging import PixelSize
from gbmcore.imaging.barrier import BarrierLabels, DepositSite, WallFlag
from gbmcore.segmentation import STARTER_PATH, TrainingExample, compute_overlap, load_model, predict
from gbmcore.segmentation.settings import DEPOSIT_OUTPUTS, FAST_OUTPUTS
from gbmcore.segmentation.training.augmentation import CropSource
from gbmcore.segmentation.training.batches import Batch, create_batch, prefetch_batches
from gbmcore.segmentation.training.device import detect_device
from gbmcore.segmentation.training.polarity import orient_examples
from gbmcore.segmentation.training.schedule import Schedule
from gbmcore.simulation import simulate_micrograph
from gbmcore.structures.gbm.replay import ReplaySampler
from gbmcore.structures.gbm.targets import split_labels
from gbmcore.structures.gbm.training import train_on_examples
from tests.errors import raises_code

SCALE = PixelSize(15)
MIXED_TRAINING_STEPS = 12


@pytest.fixture(scope="module")
def keras_modules():
    """The modules that load Keras, which collection must not pay for."""
    detect_device()
    from gbmcore.segmentation.training import network, paper, trainer
    from gbmcore.structures.gbm import fast_recipe

    return SimpleNamespace(network=network, paper=paper, trainer=trainer, fast_recipe=fast_recipe)


@cache
def create_example(seed, *, thickness_nm=350, shape=(512, 512), reversed_contrast=False):
    field = simulate_micrograph(seed, thickness_nm=thickness_nm, pixel_size=SCALE, shape=shape)
    pixels = 255 - field.pixels if reversed_contrast else field.pixels
    return TrainingExample(pixels, field.membrane, np.ones(shape, bool), SCALE)


def create_striped_source(**options):
    """Dark bands at a period of 60 px, so that every crop holds both classes."""
    mask = np.indices((400, 400))[0] % 60 < 24
    example = TrainingExample(np.where(mask, 40, 220).astype(np.uint8), mask, np.ones_like(mask), SCALE)
    targets = dict.fromkeys(("lumen", "mesangial_deposit"), mask * np.uint8(255))
    return CropSource(
        example, 20, max_zoom=1.9, rng=np.random.default_rng(0), auxiliary_targets=targets, **options
    )


def test_augmentation_keeps_every_target_aligned_with_the_image():
    source, rng = create_striped_source(warp_fraction=0.03), np.random.default_rng(0)
    for _ in range(20):
        crop = source.sample_crop(128, rng)
        assert np.corrcoef(crop.images.ravel(), crop.labels[..., 1].ravel())[0, 1] < -0.9
        membrane = cv2.resize(crop.labels[..., 1], (64, 64), interpolation=cv2.INTER_AREA).ravel()
        targets = dict(zip(FAST_OUTPUTS[1:], crop.auxiliary_targets.reshape(64 * 64, -1).T, strict=True))
        assert np.corrcoef(membrane, targets["lumen"])[0, 1] > 0.97
        assert np.array_equal(targets["mesangial_deposit"], targets["lumen"])
        assert not targets["slit"].any()


def test_only_checked_slits_and_deposits_are_trained_on():
    mask, (deposits, flags) = np.ones((100, 100), bool), np.zeros((2, 100, 100), np.uint8)
    deposits[:10], flags[:, 60:] = DepositSite.SUBENDOTHELIAL, WallFlag.SLITS_UNRESOLVED
    barrier = BarrierLabels(np.array([[50.0, 20.0]]), deposits, flags)
    example = TrainingExample(deposits, mask, ~mask, SCALE, barrier=barrier)
    assert not list(split_labels(example, 1))
    ((slit_example, outputs, targets),) = split_labels(replace(example, is_slit_labelled=True), 1)
    assert outputs == ("slit",)
    assert np.array_equal(slit_example.labelled, flags == 0)
    assert np.argwhere(targets["slit"] == 255).tolist() == [[50, 20]]
    ((_, outputs, targets),) = split_labels(replace(example, is_deposit_labelled=True), 1)
    assert outputs == DEPOSIT_OUTPUTS
    assert np.array_equal(targets["subendothelial_deposit"] > 0, deposits > 0)


def test_prefetched_batches_depend_on_the_seed_and_not_on_the_worker_count():
    def sample_batches(seed, worker_count):
        sampler = ReplaySampler([create_striped_source()], labelled_count=2, replay_count=0)
        batches = prefetch_batches(sampler, seed=seed, worker_count=worker_count)
        return np.stack([Batch(*batch).images for batch in islice(batches, 6)])

    expected = sample_batches(0, 1)
    assert np.array_equal(sample_batches(0, 4), expected)
    assert not np.array_equal(sample_batches(1, 1), expected)
    assert not np.array_equal(expected[0], expected[1])


@pytest.mark.slow
def test_keras_and_the_model_file_hold_the_same_network(keras_modules):
    graph = onnx.load(STARTER_PATH)
    network = keras_modules.network.GraphNetwork(graph)
    image = np.random.default_rng(0).standard_normal((1, 64, 96, 1), dtype=np.float32)
    expected = load_model().compute_outputs(image.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    assert np.allclose(network(image), expected, atol=1e-3)
    network.write_weights(graph)
    assert graph == onnx.load(STARTER_PATH)


@pytest.mark.slow
def test_unlabelled_pixels_and_outputs_are_excluded_from_the_loss(keras_modules):
    trainer = keras_modules.trainer.Trainer(
        keras_modules.network.GraphNetwork(onnx.load(STARTER_PATH)), dice_weight=0.5
    )
    source = create_striped_source(output_weights={"membrane": 1, "lumen": 1})
    batch = Batch(*create_batch([source], 64, np.random.default_rng(0)))
    batch.labels[:, :, 32:, 0] = 0

    def compute_loss(columns, channel):
        labels, targets = batch.labels.copy(), batch.auxiliary_targets.copy()
        if channel == "membrane":
            labels[:, :, columns, 1] ^= 255
        else:
            targets[:, :, columns.start // 2 : columns.stop // 2, FAST_OUTPUTS.index(channel) - 1] ^= 255
        return trainer.score_batch(batch._replace(labels=labels, auxiliary_targets=targets)).losses[0]

    expected, labelled, unlabelled = trainer.score_batch(batch).losses[0], slice(0, 32), slice(32, 64)
    assert compute_loss(unlabelled, "membrane") == compute_loss(unlabelled, "lumen") == expected
    assert compute_loss(labelled, "slit") == expected
    assert expected not in (compute_loss(labelled, "membrane"), compute_loss(labelled, "lumen"))


@pytest.mark.slow
def test_fast_learns_a_structure_that_the_starter_cannot_segment(keras_modules, tmp_path, monkeypatch):
    monkeypatch.setattr(keras_modules.fast_recipe, "MAX_STEPS", 60)
    monkeypatch.setattr(keras_modules.fast_recipe, "STEPS_PER_EPOCH", 20)
    monkeypatch.setattr(ReplaySampler, "crop_px", 64)
    rng, events = np.random.default_rng(0), []
    mask = np.indices((400, 400))[0] % 100 < 24
    pixels = rng.normal(128, np.where(mask, 40, 3)).clip(0, 255).astype(np.uint8)  # bands of noise
    example = TrainingExample(pixels, mask, np.ones_like(mask), SCALE)
    train_on_examples(
        [example], tmp_path / "model", test=[example], on_start=events.append, on_progress=events.append
    )
    before, after = (predict(load_model(path), pixels, SCALE) for path in (STARTER_PATH, tmp_path / "model"))
    assert compute_overlap(before.mask, mask).dice < 0.3
    assert compute_overlap(after.mask, mask).dice > 0.85
    assert (after.barrier, after.relative_error) == (None, None)
    device_report, *epochs = events
    assert f"TensorFlow on the {epochs[0].device}" in device_report
    assert [epoch.fraction for epoch in epochs] == pytest.approx([1 / 3, 2 / 3, 1])
    assert 0 < epochs[-1].test_f1 < 1
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


JAX_SCRIPT = """
import pickle, sys
from gbmcore.structures.gbm import fast_recipe, training
fast_recipe.MAX_STEPS = int(sys.argv[2])
training.train_on_examples(pickle.load(sys.stdin.buffer), sys.argv[1], on_start=print)
assert "tensorflow" not in sys.modules
"""


@pytest.mark.slow
def test_jax_trains_the_same_model_without_importing_tensorflow(mixed_training, tmp_path):
    output = subprocess.check_output(
        [sys.executable, "-c", JAX_SCRIPT, tmp_path / "model", str(MIXED_TRAINING_STEPS)],
        input=pickle.dumps(mixed_training.examples),
        env=os.environ | {"KERAS_BACKEND": "jax"},
    )
    assert b"Training with JAX" in output
    image = create_striped_source().sample_crop(128, np.random.default_rng(0)).images[None, None, ..., 0]
    starter, expected, actual = (
        model.compute_outputs(image)
        for model in (load_model(), mixed_training.model, load_model(tmp_path / "model"))
    )
    assert np.abs(actual - expected).mean() < 0.2 * np.abs(starter - expected).mean()


@pytest.mark.slow
@pytest.mark.parametrize("is_reversed", [(False, True, True), (True, True, True)], ids=["mixed", "reversed"])
def test_training_examples_are_converted_to_normal_contrast(is_reversed):
    examples = [create_example(seed, reversed_contrast=flag) for seed, flag in enumerate(is_reversed, 1)]
    oriented = orient_examples(load_model(), examples)
    expected = [create_example(seed).pixels for seed in (1, 2, 3)]
    assert np.array_equal([example.pixels for example in oriented], expected)


def get_global_random_states():
    return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]


@pytest.fixture(scope="module")
def mixed_training(keras_modules, tmp_path_factory):
    """A model briefly trained on both polarities, and the global random states before and after."""
    path = tmp_path_factory.mktemp("mixed") / "model"
    examples = [create_example(1), create_example(2, reversed_contrast=True)]
    random.seed(7)
    np.random.seed(7)
    before = get_global_random_states()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keras_modules.fast_recipe, "MAX_STEPS", MIXED_TRAINING_STEPS)
        train_on_examples(examples, path)
    return SimpleNamespace(
        model=load_model(path), examples=examples, states=(before, get_global_random_states())
    )


@pytest.mark.slow
def test_training_preserves_the_global_random_states(mixed_training):
    before, after = mixed_training.states
    assert before == after


@pytest.mark.slow
def test_a_model_trained_on_mixed_polarity_predicts_both_identically(mixed_training):
    held_out = create_example(3)
    masks = [
        predict(mixed_training.model, pixels, SCALE).mask for pixels in (held_out.pixels, ~held_out.pixels)
    ]
    assert np.array_equal(*masks)
    assert compute_overlap(masks[0], held_out.mask).dice > 0.9


@pytest.mark.slow
def test_a_trained_model_measures_its_own_labelled_images(mixed_training):
    refusals = [predict(mixed_training.model, each.pixels, SCALE).refusal for each in mixed_training.examples]
    assert refusals == [None, None]


@pytest.mark.slow
def test_a_trained_model_keeps_the_findings_the_interval_and_the_wall_check(mixed_training):
    prediction = predict(mixed_training.model, create_example(3).pixels, SCALE)
    assert len(prediction.barrier.slits) > 5
    assert 0 < prediction.relative_error < 0.2
    assert prediction.wall.lumen_contrast > mixed_training.model.settings.barrier.min_lumen_contrast > 0


@pytest.mark.parametrize(
    ("errors", "expected_steps"),
    [([0.3] * 30, 1800), (np.linspace(0.6, 0.3, 30), 5000)],
    ids=["flat", "decreasing"],
)
def test_only_a_plateau_stops_the_training_early(errors, expected_steps):
    schedule = Schedule(1e-3, max_steps=5000, warmup_steps=20, step=1500)
    schedule.shorten_on_plateau(errors)
    assert schedule.max_steps == expected_steps


def test_labels_without_membrane_are_refused(tmp_path):
    empty = replace(create_example(1), mask=np.zeros((512, 512), bool))
    with raises_code("no_labelled_membrane"):
        train_on_examples([empty], tmp_path / "model")


@pytest.mark.slow
def test_the_paper_recipe_trains_only_on_patches_with_one_percent_membrane(keras_modules):
    mask = np.zeros((256, 768), bool)
    mask[:3, :256] = mask[:2, 256:512] = True  # 1.2% and 0.8% of a patch
    patches = keras_modules.paper.extract_patches(
        [TrainingExample(np.zeros(mask.shape, np.uint8), mask, np.ones_like(mask), SCALE)]
    )
    assert [patch[..., 1].sum() for patch in patches] == [3 * 256]


@pytest.mark.slow
def test_the_paper_recipe_never_starts_from_random_weights(tmp_path):
    with raises_code("imagenet_weights_missing"):
        train_on_examples([create_example(1)], tmp_path / "model", recipe="paper", weights_dir=tmp_path)
