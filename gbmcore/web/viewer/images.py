"""The pixels that the viewer and the drawing canvas show."""

from functools import lru_cache

import cv2
import numpy as np

from gbmcore.imaging import Box, blank_caption
from gbmcore.imaging.grid import apply_redactions
from gbmcore.morphometry import snap_stroke
from gbmcore.store.images import StudyImage
from gbmcore.study.annotation.pixels import load_grayscale
from gbmcore.study.handle import Study

UNCERTAINTY_RGB = (204, 60, 200)
UNCERTAINTY_OPACITY = 0.8
MAX_UNCERTAINTY_SIDE_PX = 1400


def load_display_pixels(study: Study, image: StudyImage) -> np.ndarray:
    """Return the pixels of `image` without its caption and redactions, which may identify the patient.

    The array is cached and must not be modified.
    """
    return _load_visible_pixels(study, image.picture_file, image.caption_box, image.redactions)


@lru_cache(maxsize=2)  # a reader snaps many strokes on one image
def _load_visible_pixels(
    study: Study, grayscale_file: str, caption: Box | None, redactions: tuple[Box, ...]
) -> np.ndarray:
    return apply_redactions(blank_caption(load_grayscale(study, grayscale_file), caption), redactions)


def snap_to_membrane(study: Study, image: StudyImage, points: np.ndarray) -> np.ndarray:
    """Return the mask of the membrane whose centre line the (row, col) `points` follow."""
    mask = snap_stroke(load_display_pixels(study, image), points, image.pixel_size)
    return mask & image.compute_valid_area()


def render_uncertainty(uncertainty: np.ndarray) -> np.ndarray:
    """Return an RGBA overlay whose opacity is proportional to `uncertainty`."""
    scale = min(1, MAX_UNCERTAINTY_SIDE_PX / max(uncertainty.shape))
    resized = cv2.resize(uncertainty, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    color = np.broadcast_to(np.array(UNCERTAINTY_RGB, np.uint8), (*resized.shape, 3))
    return np.dstack([color, (resized * UNCERTAINTY_OPACITY).astype(np.uint8)])


def encode_uncompressed_png(pixels: np.ndarray) -> bytes:
    """Encode grayscale, RGB or RGBA `pixels` without compression, which is slow and ineffective on noise."""
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
    options = [cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]
    return cv2.imencode(".png", pixels, options)[1].tobytes()
