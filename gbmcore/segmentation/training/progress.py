"""The progress that a training reports."""

from dataclasses import dataclass

from gbmcore.segmentation.scores import Overlap
from gbmcore.stored_keys import store_as


@dataclass(frozen=True)
class Epoch:
    """A recipe's metrics at the end of one epoch."""

    number: int
    loss: float
    train_overlap: Overlap
    test_overlap: Overlap | None
    fraction: float  # of the whole training that is complete


@dataclass(frozen=True)
class TrainingProgress:
    """One epoch's metrics and the remaining time, as a caller receives them and a job stores them."""

    device: str = store_as("device")
    epoch: int = store_as("epoch")
    loss: float = store_as("loss")
    iou: float = store_as("iou")
    f1: float = store_as("f1")
    test_iou: float | None = store_as("test_iou")
    test_f1: float | None = store_as("test_f1")
    fraction: float = store_as("fraction")
    seconds_left: float = store_as("seconds_left")
