"""Object-level scores of detected glomeruli against labelled ones."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import shapely

from gbmcore.segmentation.slide_model import SlideClass
from gbmcore.structures.glomeruli.objects import SlideObject

MIN_MATCH_IOU = 0.3


@dataclass(frozen=True)
class DetectionScores:
    """Counts, so that scores add up over slides. The last four are of matched glomeruli, by their label."""

    false_count: int = 0
    missed_count: int = 0
    open_count: int = 0
    open_correct_count: int = 0
    sclerotic_count: int = 0
    sclerotic_correct_count: int = 0

    def __add__(self, other: DetectionScores) -> DetectionScores:
        return DetectionScores(*(sum(pair) for pair in zip(astuple(self), astuple(other), strict=True)))

    @property
    def matched_count(self) -> int:
        return self.open_count + self.sclerotic_count

    @property
    def f1(self) -> float | None:
        total = 2 * self.matched_count + self.false_count + self.missed_count
        return 2 * self.matched_count / total if total else None

    @property
    def balanced_accuracy(self) -> float | None:
        """Of sclerotic against open, or None unless both were labelled and matched."""
        if not (self.open_count and self.sclerotic_count):
            return None
        return (
            self.open_correct_count / self.open_count + self.sclerotic_correct_count / self.sclerotic_count
        ) / 2


def score_detections(predicted: Sequence[SlideObject], expected: Sequence[SlideObject]) -> DetectionScores:
    """Match glomeruli one to one, in descending order of IoU down to MIN_MATCH_IOU."""
    first, second = (np.array([each.polygon for each in group], object) for group in (predicted, expected))
    pairs = shapely.STRtree(second).query(first, "intersects")
    left, right = first[pairs[0]], second[pairs[1]]
    ious = shapely.area(shapely.intersection(left, right)) / shapely.area(shapely.union(left, right))
    matches: dict[int, int] = {}
    matched_labels = set()
    for index in np.argsort(-ious):
        prediction, label = pairs[:, index]
        if ious[index] >= MIN_MATCH_IOU and prediction not in matches and label not in matched_labels:
            matches[prediction] = label
            matched_labels.add(label)
    classes = [(expected[label].class_name, predicted[index].class_name) for index, label in matches.items()]
    counts = []
    for name in (SlideClass.GLOMERULUS, SlideClass.SCLEROTIC):
        counts += [sum(label is name for label, _ in classes), classes.count((name, name))]
    return DetectionScores(len(predicted) - len(matches), len(expected) - len(matches), *counts)
