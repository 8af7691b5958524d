"""Fitting a trained slide model's detection threshold on its labelled regions."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from gbmcore.imaging.slide import create_plain_slide
from gbmcore.segmentation.slide_model import CELL_PX, SlideClass, SlideModel
from gbmcore.structures.glomeruli.examples import CLASS_BITS, SlideExample
from gbmcore.structures.glomeruli.objects import extract_glomeruli
from gbmcore.structures.glomeruli.prediction import predict_cells
from gbmcore.structures.glomeruli.tissue import Tissue

THRESHOLDS = np.linspace(0.5, 0.9, 9)
F1_TOLERANCE = 0.01  # the thresholds within this of the best F1 are averaged, since the optimum is flat
MAX_CALIBRATION_S = 15
GLOMERULUS_BITS = CLASS_BITS[SlideClass.GLOMERULUS] | CLASS_BITS[SlideClass.SCLEROTIC]


def fit_detection_threshold(
    model: SlideModel, examples: Sequence[SlideExample], deadline: float = math.inf
) -> float:
    """Return the threshold with the best object F1, on as many `examples` as time allows.

    Training oversamples glomeruli, so a probability of one half would admit many look-alikes.
    """
    settings = replace(model.settings, detection_threshold=float(THRESHOLDS[0]))
    deadline = min(deadline, time.monotonic() + MAX_CALIBRATION_S)
    true_confidences, false_confidences, label_count = [], [], 0
    for index in np.random.default_rng(0).permutation(len(examples)):
        example = examples[index]
        slide, cell_px = create_plain_slide(example.pixels), CELL_PX * settings.nm_per_px / example.nm_per_px
        tissue = Tissue(np.ones(slide.compute_shape(cell_px), bool), cell_px, example.stain)
        is_glomerulus = example.labels | GLOMERULUS_BITS == GLOMERULUS_BITS
        label_count += cv2.connectedComponents(is_glomerulus.view(np.uint8))[0] - 1
        for each in extract_glomeruli(predict_cells(model, slide, tissue), tissue.mask, settings, cell_px):
            row, col = np.minimum(each.polygon.centroid.coords[0][::-1], np.subtract(slide.shape, 1)).astype(
                int
            )
            if is_glomerulus[row, col]:
                true_confidences.append(each.confidence)
            elif not example.labels[row, col] & GLOMERULUS_BITS:
                false_confidences.append(each.confidence)
        if time.monotonic() > deadline:
            break
    true_counts, false_counts = (
        (np.array(each)[:, None] >= THRESHOLDS).sum(0) for each in (true_confidences, false_confidences)
    )
    f1 = 2 * true_counts / np.maximum(true_counts + false_counts + label_count, 1)
    if not f1.any():
        return settings.detection_threshold
    return round(float(THRESHOLDS[f1 >= f1.max() - F1_TOLERANCE].mean()), 3)
