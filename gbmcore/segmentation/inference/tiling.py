"""Running a network over an image of any size, in tiles."""

from itertools import product

import cv2
import numpy as np

from gbmcore.segmentation.inference.working_scale import (
    compute_gray_statistics,
    resize_image,
    standardize_image,
)
from gbmcore.segmentation.model import Model


def predict_logits(
    model: Model,
    image: np.ndarray,
    *,
    tile_px: int | None = None,
    levels: tuple[float, float] | None = None,
) -> np.ndarray:
    """Return the fast network's logits for an 8-bit image with even sides, at half its resolution.

    There is one map for each of the model's named outputs. `levels` are the mean and SD to standardize by,
    which default to those of `image`.
    """
    tiling, standardization = model.settings.tiling, model.settings.standardization
    tile_px, border_px, margin_px = tile_px or tiling.core_px, tiling.border_px, tiling.margin_px
    levels = levels or compute_gray_statistics(image, settings=standardization)
    padding_px = [-(side + 2 * border_px) % tiling.alignment_px + border_px for side in image.shape]
    padded = cv2.copyMakeBorder(image, border_px, padding_px[0], border_px, padding_px[1], cv2.BORDER_REFLECT)
    map_count, channel_axis = len(model.settings.outputs), 0 if model.settings.input.channels_first else 2
    logits = np.empty((map_count, padded.shape[0] // 2, padded.shape[1] // 2), np.float32)
    for row, col in product(*(range(0, side, tile_px) for side in padded.shape)):
        top, left = max(row - margin_px, 0), max(col - margin_px, 0)
        tile = padded[top : row + tile_px + margin_px, left : col + tile_px + margin_px]
        batch = np.expand_dims(standardize_image(tile, levels, standardization), (0, 1 + channel_axis))
        output = np.moveaxis(model.compute_outputs(batch)[0], channel_axis, 0)[:map_count]
        target = logits[:, row // 2 : (row + tile_px) // 2, col // 2 : (col + tile_px) // 2]
        target[:] = output[:, (row - top) // 2 :, (col - left) // 2 :][
            :, : target.shape[1], : target.shape[2]
        ]
    return logits[:, border_px // 2 :, border_px // 2 :][:, : image.shape[0] // 2, : image.shape[1] // 2]


def compute_logits(model: Model, pixels: np.ndarray, factor: float, turns: int = 0) -> np.ndarray:
    """Run a fast model on `pixels`, resized by `factor` and rotated by `turns` × 90°."""
    image = resize_image(pixels, factor, multiple_px=2)
    return np.rot90(predict_logits(model, np.rot90(image, turns)), -turns, (1, 2))


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the logistic function of `logits`, without SciPy's import time or a temporary array."""
    probability = logits / 2
    np.tanh(probability, out=probability)
    probability += 1
    probability /= 2
    return probability
