"""Random outlines, and the packing of cell profiles. Points are complex numbers in pixels, col + i·row."""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.simulation.section import Section, intersect_shapes

SUBPIXEL_BITS = 3


@dataclass(frozen=True)
class Profiles:
    shape_nm: np.ndarray
    tone: np.ndarray  # a value in -1..1 that is constant within each profile


def convert_to_fixed_point(points: np.ndarray) -> np.ndarray:
    return (np.stack([points.real, points.imag], -1) * 2**SUBPIXEL_BITS).round().astype(np.int32)


def fill_polygon(canvas: np.ndarray, polygon: np.ndarray, value: float) -> None:
    cv2.fillPoly(canvas, [convert_to_fixed_point(polygon)], float(value), shift=SUBPIXEL_BITS)


def get_values_at(field: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the pixels of `field` that are nearest to `points`."""
    rows = points.imag.round().astype(int).clip(0, field.shape[0] - 1)
    return field[rows, points.real.round().astype(int).clip(0, field.shape[1] - 1)]


def sample_points(
    section: Section, region: np.ndarray | None, per_um2: float, margin_nm: float = 0
) -> np.ndarray:
    """Return a Poisson sample of `region` (None for everywhere), up to `margin_nm` beyond the image."""
    margin_px = margin_nm / section.nm_per_px
    height_px, width_px = (side + 2 * margin_px for side in section.shape)
    count = section.rng.poisson(per_um2 * height_px * width_px * (section.nm_per_px / 1000) ** 2)
    points: np.ndarray = section.rng.random(count) * width_px + 1j * section.rng.random(count) * height_px
    points -= margin_px * (1 + 1j)
    return points if region is None else points[get_values_at(region, points)]


def sample_blobs(
    section: Section,
    region: np.ndarray | None,
    per_um2: float,
    radius_nm: tuple[float, float],
    *,
    max_aspect_ratio: float = 2.0,
    curvature: float = 0.25,
    canvas: np.ndarray | None = None,
) -> np.ndarray:
    """Draw curved ellipses centered in `region` on a new or given `canvas`, each with a value in (0, 1]."""
    rng = section.rng
    centers = sample_points(section, region, per_um2, radius_nm[1])[:, None]
    angle = np.linspace(0, 2 * np.pi, 44 if radius_nm[1] > 10 * section.nm_per_px else 12, endpoint=False)
    radius_px = (
        np.exp(rng.uniform(np.log(radius_nm[0]), np.log(radius_nm[1]), centers.shape)) / section.nm_per_px
    )
    length = 1 + (max_aspect_ratio - 1) * rng.random(centers.shape) ** 2
    outline = length * np.cos(angle) + 1j * np.sin(angle)
    outline += 1j * rng.normal(0, curvature, centers.shape) * length * np.cos(angle) ** 2
    for lobe_count in (3, 4):
        phase = rng.uniform(0, 7, centers.shape)
        outline *= 1 + curvature * 0.25 / length * np.cos(lobe_count * angle + phase)
    polygons = centers + radius_px * outline * np.exp(1j * rng.uniform(0, 7, centers.shape))
    if canvas is None:
        canvas = np.zeros(section.shape, np.float32)
    for polygon in convert_to_fixed_point(polygons):
        cv2.fillPoly(canvas, [polygon], 1 - rng.random(), shift=SUBPIXEL_BITS)
    return canvas


def sample_strands(
    section: Section, region: np.ndarray | None, per_um2: float, length_nm: float
) -> np.ndarray:
    """Return a canvas of thin, curved, locally parallel lines, many of them cut to dots by the section."""
    rng = section.rng
    starts = sample_points(section, region, per_um2)[:, None]
    heading = get_values_at(section.sample_noise(1800), starts) + rng.normal(0, 0.7, starts.shape)
    heading = heading + np.cumsum(rng.normal(0, 0.4, (len(starts), 6)), 1)
    step_px = length_nm / section.nm_per_px / 5 * rng.exponential(1, starts.shape) ** 1.3
    lines = convert_to_fixed_point(starts + np.cumsum(step_px * np.exp(1j * heading), 1))
    canvas = np.zeros(section.shape, np.float32)
    for group in range(min(len(lines), 16)):
        cv2.polylines(canvas, list(lines[group::16]), False, (group + 1) / 16, shift=SUBPIXEL_BITS)
    return canvas


def pack_profiles(
    section: Section,
    seeds: np.ndarray,
    growth_nm: np.ndarray | float,
    gap_nm: np.ndarray | float,
    *,
    rounding_nm: float = 8,
    meander_nm: float = 0,
) -> Profiles:
    """Dilate the nonzero `seeds` by `growth_nm`, leaving `gap_nm` between those of different values.

    This is a Voronoi partition. It imitates cells, which their glycocalyx keeps a constant distance apart.
    `meander_nm` displaces the borders between profiles, which are otherwise straight.
    """
    is_empty = seeds == 0
    if is_empty.all():
        return Profiles(np.full(section.shape, 50_000, np.float32), seeds)
    distance_px, nearest = cv2.distanceTransformWithLabels(
        is_empty.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    values = seeds[~is_empty].take(np.asarray(nearest, np.int32) - 1)  # labels are in row-major order
    if meander_nm:
        rows, cols = (
            axis + meander_nm / section.nm_per_px * section.sample_noise(7 * meander_nm)
            for axis in section.coordinates
        )
        values = cv2.remap(values, cols, rows, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    border_nm = section.compute_clearance_nm(cv2.morphologyEx(values, cv2.MORPH_GRADIENT, cross) > 0)
    shape_nm = intersect_shapes(
        distance_px * section.nm_per_px - growth_nm,
        (gap_nm - section.nm_per_px) / 2 - border_nm,
        3 * rounding_nm,
    )
    shape_nm = section.blur_field(shape_nm, max(rounding_nm, 0.55 * section.nm_per_px))
    return Profiles(shape_nm, 2 * values - 1)
