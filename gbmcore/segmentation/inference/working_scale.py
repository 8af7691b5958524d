"""Resampling and normalization of the fast network's input, shared by training and inference."""

import cv2
import numpy as np

from gbmcore.segmentation.settings import Standardization

DEFAULT_STANDARDIZATION = Standardization()


def create_square_kernel(distance_px: float) -> np.ndarray:
    """Return a square structuring element whose radius is one pixel more than `distance_px`."""
    return np.ones((2 * round(distance_px) + 3,) * 2, np.uint8)


def resize_image(image: np.ndarray, factor: float, *, multiple_px: int = 1) -> np.ndarray:
    """Resize `image` by `factor`, with each side rounded to a multiple of `multiple_px`."""
    size = tuple(max(round(side * factor / multiple_px), 1) * multiple_px for side in image.shape[1::-1])
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_LINEAR)


def compute_gray_statistics(
    pixels: np.ndarray, valid: np.ndarray | None = None, settings: Standardization = DEFAULT_STANDARDIZATION
) -> tuple[float, float]:
    """Return the mean and SD of `pixels` inside `valid`, winsorized so that text and dirt do not count."""
    step = max(1, round(np.sqrt(pixels.size / settings.sample_count)))
    sample = pixels[::step, ::step] if valid is None else pixels[::step, ::step][valid[::step, ::step]]
    if sample.size == 0:
        return 0.0, settings.min_std
    sample = np.clip(sample, *np.percentile(sample, (settings.low_percentile, settings.high_percentile)))
    return float(sample.mean()), max(float(sample.std()), settings.min_std)


def standardize_image(
    pixels: np.ndarray, levels: tuple[float, float], settings: Standardization = DEFAULT_STANDARDIZATION
) -> np.ndarray:
    """Convert 8-bit `pixels` to clipped z-scores; `levels` are the mean and SD."""
    limit = settings.max_z_score
    table = np.clip((np.arange(256, dtype=np.float32) - levels[0]) / levels[1], -limit, limit)
    return cv2.LUT(pixels, table)
