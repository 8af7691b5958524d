from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from gbmcore.segmentation.settings import FAST_OUTPUTS
from gbmcore.segmentation.training import architecture
from gbmcore.segmentation.training.batch_processes import prefetch_batches_in_processes
from gbmcore.segmentation.training.batches import Batch
from gbmcore.segmentation.training.device import detect_device
from gbmcore.structures.gbm.pretraining import STAGES, RollingPoolDataset
from tests.errors import raises_code

pytestmark = pytest.mark.slow


class NoiseDataset:
    """Two crops of noise, labelled by its sign, whose size changes at step 3."""

    shard_count = 2

    def create_batch(self, step, rng):
        side_px = 32 if step < 3 else 48
        images = rng.standard_normal((2, side_px, side_px, 1), np.float32)
        labels = np.concatenate([np.ones_like(images), images > 0], axis=3).astype(np.uint8) * 255
        targets = np.zeros((2, side_px // 2, side_px // 2, len(FAST_OUTPUTS) - 1), np.uint8)
        return images, labels, targets, np.ones((2, len(FAST_OUTPUTS)), np.float32)


def test_batches_depend_on_the_seed_and_the_step_and_not_on_the_process_count():
    def sample_images(count, **options):
        with closing(prefetch_batches_in_processes(NoiseDataset(), **options)) as batches:
            return [Batch(*batch).images.tolist() for batch in islice(batches, count)]

    expected = sample_images(3, seed=0, max_worker_count=1)
    assert expected[0] != expected[1]
    assert sample_images(2, seed=0, max_worker_count=3, first_step=1) == expected[1:]
    assert sample_images(1, seed=1, max_worker_count=1) != expected[:1]


def test_the_last_stage_has_its_own_batch_and_crop_size():
    step, batch_size, crop_px = STAGES[-1]
    batch = Batch(*RollingPoolDataset().create_batch(step, np.random.default_rng(0)))
    assert batch.images.shape == (batch_size, crop_px, crop_px, 1)


def test_interrupted_pretraining_ends_with_the_weights_of_an_uninterrupted_run(tmp_path, monkeypatch):
    device = detect_device()
    from gbmcore.segmentation.training import pretraining

    monkeypatch.setattr(architecture, "LEVELS", ((4, 0),) * 4)  # compiles quickly
    monkeypatch.setattr(pretraining, "CHECKPOINT_INTERVAL_STEPS", 2)

    def pretrain(name, on_report, step_count=4):
        options = {"device": device, "step_count": step_count, "seed": 1, "on_report": on_report}
        return pretraining.pretrain_network(NoiseDataset(), tmp_path / name, **options)

    def interrupt(_report):
        raise KeyboardInterrupt

    expected, reports = pretrain("whole.npz", str), []
    with pytest.raises(KeyboardInterrupt):
        pretrain("resumed.npz", interrupt)
    with raises_code("checkpoint_mismatch"):
        pretrain("resumed.npz", str, step_count=6)
    assert pretrain("resumed.npz", reports.append) == expected
    assert len(reports) == 1
    assert expected != architecture.create_graph(len(FAST_OUTPUTS), seed=1)
