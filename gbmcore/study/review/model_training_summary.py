"""The record of a training that is stored with its model."""

import json
from dataclasses import dataclass

from gbmcore.stored_keys import convert_to_stored, parse_stored, store_as


@dataclass(frozen=True)
class TrainingSummary:
    """The sizes and scores of Table 2 of Curti et al. A field is None if it was not recorded."""

    train_image_count: int | None = store_as("train_images", None)
    train_patch_count: int | None = store_as("train_patches", None)
    test_image_count: int | None = store_as("test_images", None)
    test_patch_count: int | None = store_as("test_patches", None)
    # Pooled over the accepted patches of the test patients.
    accepted_iou: float | None = store_as("accepted_iou", None)
    accepted_dice: float | None = store_as("accepted_f1", None)
    accepted_image_count: int | None = store_as("accepted_test_images", None)
    accepted_patient_count: int | None = store_as("accepted_test_patients", None)
    accepted_patch_count: int | None = store_as("accepted_test_patches", None)
    device: str | None = store_as("device", None)
    epoch_count: int | None = store_as("epochs", None)
    duration_s: float | None = store_as("seconds", None)
    baseline_round: int | None = store_as("baseline_round", None)  # the latest round when the training ended


def parse_training_summary(text: str | None) -> TrainingSummary:
    """Parse the JSON column `models.training`, which is NULL unless the model was trained in this study."""
    return parse_stored(TrainingSummary, convert_to_stored(TrainingSummary()) | json.loads(text or "{}"))
