"""Exclusion images in a study: their labels, their PNG encoding and edits to them."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from gbmcore.errors import InvalidInputError
from gbmcore.imaging.rle import apply_rle, encode_rle
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.study.annotation.regions import REASON_BY_NAME

EXCLUSION_LABELS = {
    ExclusionReason.LOW_CONFIDENCE: "model: unsure",
    ExclusionReason.MESANGIUM_OR_DEPOSIT: "model: mesangium or deposit",
    ExclusionReason.NON_GBM: "model: tubule or capsule",
    ExclusionReason.IMAGE_REFUSED: "model: image refused",
    ExclusionReason.MODEL_UNSPECIFIED: "left out by the model",
    ExclusionReason.NOT_ACCEPTED: "rejected in review",
} | {reason: name for name, reason in REASON_BY_NAME.items()}

type ExclusionRuns = Mapping[int, Sequence[int]]  # run-length encoded pixels by reason; 0 restores them


def encode_exclusions_png(exclusions: np.ndarray) -> bytes:
    return cv2.imencode(".png", exclusions)[1].tobytes()


def decode_exclusions_png(png: bytes) -> np.ndarray:
    return np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE))


def encode_exclusion_runs(exclusions: np.ndarray) -> dict[int, list[int]]:
    return {int(reason): encode_rle(exclusions == reason) for reason in np.unique(exclusions[exclusions > 0])}


def apply_exclusion_runs(exclusions: np.ndarray, runs_by_reason: ExclusionRuns) -> np.ndarray:
    """Assign each reason to its runs in `exclusions`, which is modified and returned."""
    for reason, runs in runs_by_reason.items():
        if reason and reason not in ExclusionReason:
            raise InvalidInputError(f"{reason} is not an exclusion reason.", code="unknown_exclusion_reason")
        exclusions[apply_rle(np.zeros(exclusions.shape, bool), runs)] = reason
    return exclusions
