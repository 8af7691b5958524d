"""The training steps that every network from an ONNX graph shares, on any Keras 3 backend."""

from collections.abc import Iterable, Iterator
from typing import Any

import keras
from keras import ops

from gbmcore.segmentation.training.batches import Crops, CropScores, Sampler, prefetch_batches
from gbmcore.segmentation.training.network import GraphNetwork, Tensor
from gbmcore.segmentation.training.schedule import Schedule

CROP_AXES = (1, 2, 3)


class BaseTrainer(keras.Model):
    """Wraps `network` with a loss and `optimizer`, so that Keras supplies the backend's train step.

    A subclass's `call` maps a batch to the three rows of CropScores.
    """

    def __init__(self, network: GraphNetwork, optimizer: keras.Optimizer) -> None:
        super().__init__(dtype="float32")
        self.network = network
        self.built = True
        # TensorFlow's XLA has no gradient for nearest-neighbor resizing, and torch.compile needs a compiler.
        self.compile(optimizer, jit_compile=keras.backend.backend() == "jax", auto_scale_loss=False)
        # TensorFlow traces the step twice if the optimizer creates its variables during the first trace.
        optimizer.build(self.trainable_variables)

    def compute_loss(
        self, x: Any, y: Any, y_pred: Tensor, sample_weight: Any, training: bool = True
    ) -> Tensor:
        return ops.mean(y_pred[0])

    def compute_metrics(self, x: Any, y: Any, y_pred: Tensor, sample_weight: Any = None) -> dict[str, Tensor]:
        return {"scores": y_pred}

    def train_batch(self, batch: Crops, learning_rate: float) -> CropScores:
        """Run one optimizer step on `batch`, and return its scores before the step."""
        self.optimizer.learning_rate = learning_rate
        return CropScores(*self.train_on_batch(tuple(batch), return_dict=True)["scores"])

    def score_batch(self, batch: Crops) -> CropScores:
        """Return the scores of `batch`, without changing the weights."""
        return CropScores(*self.test_on_batch(tuple(batch), return_dict=True)["scores"])

    def run_steps(
        self, sampler: Sampler, schedule: Schedule, *, seed: int = 0, worker_count: int = 1
    ) -> Iterator[CropScores]:
        """Train on `sampler`'s crops until `schedule` ends, and yield each step's scores; at least one."""
        batches = prefetch_batches(sampler, seed=seed, worker_count=worker_count)
        return self.train_batches(batches, schedule)

    def train_batches(self, batches: Iterable[Crops], schedule: Schedule) -> Iterator[CropScores]:
        """Like `run_steps`, on `batches` whose shape may change."""
        shape = None
        for batch in batches:
            if shape not in (None, batch[0].shape):
                # TensorFlow would otherwise retrace with unknown dimensions, which the losses cannot use.
                self.make_train_function(force=True)
            shape = batch[0].shape
            scores = self.train_batch(batch, schedule.learning_rate)
            schedule.advance_step()
            yield scores
            if schedule.fraction == 1:
                return


def stack_scores(losses: Tensor, predicted: Tensor, expected: Tensor) -> Tensor:
    """Return the rows of CropScores, from each crop's loss and two boolean N×H×W×C masks."""
    overlaps = (predicted & expected, predicted | expected)
    return ops.stack([losses, *(ops.sum(ops.cast(mask, "float32"), CROP_AXES) for mask in overlaps)])
