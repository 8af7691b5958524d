"""Quality metrics of a snapped band, and the evidence for an image's contrast polarity.

Limits and weights were fitted on simulated fields (seeds below 200) and on nine real micrographs with masks.
`python -m benchmarks.morphometry` evaluates them on other seeds.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.morphometry.curves import compute_arc_length, sample_profiles, smooth_values

MIN_CLARITY = 4.0  # plasma and noise reach about 2, and a membrane 15 as a rule
MIN_EDGE_CONTRAST = 1.0
MIN_VARIATION_RATIO = 0.6
MAX_EDGE_SPREAD = 0.26
MAX_ECCENTRICITY = 0.3

# Offsets from the center line, as fractions of the distance to the edge.
RELATIVE_OFFSETS = np.arange(37) / 20
TREND_SIGMA_ROWS = 24
MIN_VARIATION = 0.3  # gray levels: quantization noise

# Logistic regression weights of the polarity cues.
CLARITY_WEIGHT = 1.3
LUMEN_WEIGHT = 1.4
SLIT_WEIGHT = 0.9
RIDGE_WEIGHT = 4.0
EXTERIOR_OFFSETS_NM = np.arange(10, 700, 15)
SLIT_TREND_SIGMA_NM = 100
RIDGE_NM_PER_PX = 12
CONTEXT_MARGIN_NM = 2000


@dataclass(frozen=True)
class Band:
    """Two edges of (row, col) points, and how well they fit a membrane."""

    sides: tuple[np.ndarray, np.ndarray]
    clarity: float  # the gradient at the edges over that of the noise between them
    edge_contrast: float  # the weaker edge's step over the variation inside the band
    variation_ratio: float  # outside over inside: low if the band includes cells, which vary along the wall
    edge_spread: float  # the more blurred edge's width over the band's
    eccentricity: float  # the distance from the stroke to the band's center line over the band's width

    @property
    def width_px(self) -> float:
        return float(np.median(np.hypot(*(self.sides[0] - self.sides[1]).T)))

    @property
    def is_reliable(self) -> bool:
        return (
            self.clarity >= MIN_CLARITY
            and self.edge_contrast >= MIN_EDGE_CONTRAST
            and self.variation_ratio >= MIN_VARIATION_RATIO
            and self.edge_spread <= MAX_EDGE_SPREAD
            and self.eccentricity <= MAX_ECCENTRICITY
        )


def assess_band(
    sides: tuple[np.ndarray, np.ndarray],
    outward: np.ndarray,
    edges: np.ndarray,
    *,
    clarity: float,
    eccentricity: float,
) -> Band:
    """Compute the metrics from the straightened image `outward` and the edge column of each of its rows."""
    rows = np.arange(edges.shape[1], dtype=float)
    origins, direction = np.column_stack([rows, np.zeros_like(rows)]), np.array([0.0, 1.0])
    aligned = np.stack(
        [
            sample_profiles(
                side, origins, edge[:, None] * direction, RELATIVE_OFFSETS, border=cv2.BORDER_REPLICATE
            )
            for side, edge in zip(outward, edges, strict=True)
        ]
    )
    trend = smooth_values(_select_offsets(aligned, 0, 0.4).mean(axis=(0, 2)), TREND_SIGMA_ROWS)
    variation = np.maximum((aligned - trend[:, None]).std(axis=1), MIN_VARIATION)
    inner_variation = _select_offsets(variation, 0, 0.75).max()
    outer_variation = _select_offsets(variation, 1.2, 1.4).mean(axis=1).min()
    across_edge = _select_offsets(aligned, 0.8, 1.2)
    edge_step = np.abs(across_edge[..., -1] - across_edge[..., 0]).mean(axis=1).min()
    slope = np.abs(np.gradient(aligned, axis=2)).mean(axis=1)
    peak_slope = np.maximum(_select_offsets(slope, 0.9, 1.1).max(axis=1), 1e-6)
    edge_spread = (_select_offsets(slope, 0.7, 1.3).sum(axis=1) / peak_slope).max() * RELATIVE_OFFSETS[1] / 2
    return Band(
        sides,
        clarity,
        edge_step / inner_variation,
        outer_variation / inner_variation,
        edge_spread,
        eccentricity,
    )


def score_polarity(pixels: np.ndarray, band: Band, nm_per_px: float) -> float:
    """Return evidence that `pixels`, in which `band` was found, has normal contrast.

    The difference from the score of the inverted image and its own band is the log odds.
    """
    margin_px = CONTEXT_MARGIN_NM / nm_per_px
    points = np.clip(np.concatenate(band.sides), 0, np.array(pixels.shape) - 1)
    corner = np.maximum(points.min(axis=0) - margin_px, 0).astype(int)
    bottom, right = (points.max(axis=0) + margin_px + 1).astype(int)
    context = pixels[corner[0] : bottom, corner[1] : right]
    zoom = min(1, nm_per_px / RIDGE_NM_PER_PX)
    size = [max(1, round(length * zoom)) for length in context.shape[::-1]]
    image = cv2.resize(context, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    smoothed = _blur_image(image, 0.8)
    # Cell membranes are thin dark ridges.
    ridges = _blur_image(image, 2) - smoothed
    score = RIDGE_WEIGHT * _compute_skewness(ridges / (_blur_image(np.abs(ridges), 4) + 0.1))
    for side, opposite in (band.sides, band.sides[::-1]):
        normals = (side - opposite) / np.maximum(np.hypot(*(side - opposite).T), 1e-9)[:, None]
        offsets_px = EXTERIOR_OFFSETS_NM / nm_per_px * zoom
        exterior = sample_profiles(
            smoothed, (side - corner) * zoom, normals, offsets_px, border=cv2.BORDER_REPLICATE
        )
        cells = exterior[:, (EXTERIOR_OFFSETS_NM > 20) & (EXTERIOR_OFFSETS_NM < 70)].mean(axis=1)
        # The lumen and the urinary space are brighter than the cells that line the membrane.
        lumen_step = exterior[:, EXTERIOR_OFFSETS_NM > 210].mean() - cells.mean()
        # Filtration slits and fenestrae are narrow bright gaps in those cells.
        spacing_nm = max(compute_arc_length(side)[-1] / len(side) * nm_per_px, 1)
        gaps = cells - smooth_values(cells, max(1, SLIT_TREND_SIGMA_NM / spacing_nm))
        score += (
            LUMEN_WEIGHT * lumen_step / max(exterior.std(), 1) + SLIT_WEIGHT * _compute_skewness(gaps)
        ) / 2
    return float(score + CLARITY_WEIGHT * np.log(max(band.clarity, 1)))


def _select_offsets(values: np.ndarray, first: float, last: float) -> np.ndarray:
    return values[..., (first <= RELATIVE_OFFSETS) & (last >= RELATIVE_OFFSETS)]


def _blur_image(image: np.ndarray, sigma_px: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma_px)


def _compute_skewness(residuals: np.ndarray) -> float:
    """Return the skewness about zero, which `scipy.stats.skew` does not offer."""
    return float(np.mean(residuals * residuals * residuals) / max(residuals.std(), 0.01) ** 3)
