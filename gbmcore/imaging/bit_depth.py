"""Conversion of any bit depth to 8 bits, with the same result for an image in every container format."""

import numpy as np

SAMPLE_SIDE_PX = 512  # of the grid from which intensities are sampled
# An 8-bit image is upscaled by a bit shift, or by mapping 255 to the container's maximum.
UPSCALING_FACTORS = (257, 256, 16383 / 255, 64, 4095 / 255, 16, 1023 / 255, 4, 1)
CHUNK_ROW_COUNT = 256  # bounds the memory of the arithmetic


def convert_to_uint8(values: np.ndarray, *, specimen: np.ndarray) -> np.ndarray:
    """Return `values` as uint8, with the intensity window computed from their `specimen` region."""
    if values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    sample = specimen[:: specimen.shape[0] // SAMPLE_SIDE_PX + 1, :: specimen.shape[1] // SAMPLE_SIDE_PX + 1]
    sample = sample[np.isfinite(sample)].astype(np.float64)
    pixels = np.zeros(values.shape, np.uint8)
    if sample.size == 0:
        return pixels
    factor = _detect_upscaling_factor(np.unique(sample))
    black, white = (0.0, 255 * factor) if factor else _compute_intensity_window(sample)
    for top in range(0, len(values), CHUNK_ROW_COUNT):
        rows = (values[top : top + CHUNK_ROW_COUNT].astype(np.float64) - black) * (255 / (white - black))
        pixels[top : top + CHUNK_ROW_COUNT] = np.rint(np.fmin(np.fmax(rows, 0), 255))  # NaN becomes black
    return pixels


def _detect_upscaling_factor(levels: np.ndarray) -> float | None:
    """Return the factor by which `levels` were upscaled from 8 bits, or None if they were not."""
    if len(levels) > 256 or levels[0] < 0:
        return None
    for factor in (1 / 255,) if levels[-1] <= 1 else UPSCALING_FACTORS:
        uint8_levels = np.rint(levels / factor)
        tolerance = 1e-3 * factor if factor <= 1 or float(factor).is_integer() else 1
        if uint8_levels[-1] <= 255 and np.abs(levels - uint8_levels * factor).max() < tolerance:
            return factor
    return None


def _compute_intensity_window(sample: np.ndarray) -> tuple[float, float]:
    """Return the intensity range of `sample`, without outliers such as hot pixels or burned-in text."""
    minimum, low, high, maximum = np.percentile(sample, (0.01, 2, 98, 99.99))
    margin = (high - low) / 2 or np.inf
    black, white = max(minimum, low - margin), min(maximum, high + margin)
    return black, white if white > black else black + 1
