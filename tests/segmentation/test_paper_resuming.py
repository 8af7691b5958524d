import math

import numpy as np
import pytest

from gbmcore.imaging import PixelSize
from gbmcore.segmentation import TrainingExample


def build_small_network():
    """Replace the EfficientNet, which takes a minute to compile and does not affect resuming."""
    import keras

    inputs = keras.Input((256, 256, 3))
    return keras.Model(inputs, keras.layers.Conv2D(1, 3, padding="same", activation="sigmoid")(inputs))


@pytest.mark.slow
def test_an_interrupted_run_ends_with_the_weights_of_an_uninterrupted_one(tmp_path, monkeypatch):
    import keras

    from gbmcore.segmentation.training import paper

    monkeypatch.setattr(paper, "build_imagenet_unet", lambda _weights_dir: build_small_network())
    monkeypatch.setattr(paper, "EPOCH_COUNT", 4)
    monkeypatch.setattr(paper, "CHECKPOINT_INTERVAL_S", -1)
    pixels = np.random.default_rng(0).integers(256, size=(256, 512), dtype=np.uint8)

    def create_training(checkpoint_dir, threshold=100):
        keras.utils.set_random_seed(0)
        example = TrainingExample(pixels, pixels < threshold, np.ones(pixels.shape, bool), PixelSize(15))
        return paper.PaperTraining([example], [], weights_dir=None, checkpoint_dir=checkpoint_dir)

    uninterrupted = create_training(None)
    list(uninterrupted.run_epochs(math.inf))
    interrupted = create_training(tmp_path).run_epochs(math.inf)
    next(interrupted), next(interrupted)
    resumed = create_training(tmp_path)
    assert [epoch.number for epoch in resumed.run_epochs(math.inf)] == [3, 4]
    assert np.allclose(resumed.network.get_weights()[0], uninterrupted.network.get_weights()[0], atol=1e-7)
    assert next(create_training(tmp_path, threshold=50).run_epochs(math.inf)).number == 1
