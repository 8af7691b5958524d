"""The geometry of the capillary loops and the mesangium."""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.simulation.section import Section

MIN_GRID_NM = 60  # the layout's resolution; its distance maps are then upsampled
MARGIN_NM = 3000  # loops extend beyond the image, so that its border cuts them


@dataclass(frozen=True)
class Layout:
    depth_nm: np.ndarray  # signed distance from the membrane's center line; negative towards the lumen
    mesangium_nm: np.ndarray  # signed distance from the mesangium's boundary; negative inside it


def create_curve_distance_map(section: Section) -> np.ndarray:
    """Return the signed distance in nm from a large arc across the field, positive on its concave side."""
    radius_nm = section.sample_log_uniform(12_000, 90_000)
    crossing = complex(*(section.rng.uniform(0.2, 0.8, 2) * section.shape)) * section.nm_per_px
    center = crossing + radius_nm * np.exp(1j * section.sample_uniform(0, 2 * np.pi))
    rows, cols = section.coordinates * section.nm_per_px
    wave_nm = section.sample_log_uniform(1500, 6000)
    waves = wave_nm * section.sample_log_uniform(0.01, 0.15) * section.sample_noise(wave_nm)
    return radius_nm - np.hypot(rows - float(center.real), cols - float(center.imag)) + waves


def sample_layout(
    section: Section, wall_nm: float, *, mesangial_extent: float = 0, collapsed: bool = False
) -> Layout:
    """Sample capillary loops that cross the field, with clearance for two walls `wall_nm` thick.

    `mesangial_extent` runs from 0 (no mesangium) to 1 (about half of the tuft). A `collapsed` wall wrinkles.
    """
    upsampling = max(int(np.ceil(MIN_GRID_NM / section.nm_per_px)), 3)
    grid_nm = section.nm_per_px * upsampling
    rows, cols = (side // upsampling + 2 for side in section.shape)
    margin = int((MARGIN_NM + wall_nm) / grid_nm)
    grid = Section(section.rng, (rows + 2 * margin, cols + 2 * margin), grid_nm)
    sample_loops = _sample_packed_loops if section.sample_bernoulli(0.75) else _sample_winding_loops
    tuft = sample_loops(grid, wall_nm)
    mesangium = np.zeros_like(tuft)
    if mesangial_extent:
        stalks = grid.sample_noise(section.sample_log_uniform(3000, 6000)) - 1.4 * (1 - mesangial_extent)
        mesangium = stalks > 0
        tuft |= stalks > section.sample_uniform(0.2, 1.2)  # the mesangium joins adjacent loops
    clearance_nm = wall_nm * 0.62 + section.sample_log_uniform(70, 300)
    tuft = _open_region(grid, ~_open_region(grid, ~tuft, clearance_nm), clearance_nm + 200)
    if not 0.08 < tuft.mean() < 0.95:
        tuft = np.hypot(*grid.coordinates) < 0.7 * max(grid.shape)
    depth_nm = grid.compute_distance_nm(tuft)
    if collapsed or (mesangial_extent and section.sample_bernoulli(0.7)):
        # The paramesangial membrane is not distended, so it wrinkles.
        wave_nm = section.sample_log_uniform(350, 1000) + wall_nm
        slack = grid.blur_field(mesangium | (collapsed & (grid.sample_noise(4000) > -0.5)), 300)
        tuft = depth_nm < slack * section.sample_uniform(0.15, 0.5) * wave_nm * grid.sample_noise(wave_nm)
        tuft = _open_region(grid, ~_open_region(grid, ~tuft, 0.55 * wall_nm + 60), 0.55 * wall_nm + 60)
        depth_nm = grid.compute_distance_nm(tuft)
    depth_nm = cv2.GaussianBlur(depth_nm, (0, 0), section.sample_uniform(1.5, 2.6))
    top, left = _choose_field_origin(grid, depth_nm, (rows, cols))
    depth_nm, mesangium_nm = (
        cv2.resize(
            field[top : top + rows, left : left + cols],
            None,
            fx=upsampling,
            fy=upsampling,
            interpolation=cv2.INTER_CUBIC,
        )[: section.shape[0], : section.shape[1]]
        for field in (depth_nm, grid.blur_field(grid.compute_distance_nm(mesangium), 150))
    )
    return Layout(depth_nm, mesangium_nm)


def _open_region(grid: Section, region: np.ndarray, radius_nm: float) -> np.ndarray:
    """Return the morphological opening of `region` by a disk of `radius_nm`."""
    return grid.compute_clearance_nm(grid.compute_clearance_nm(~region) > radius_nm) <= radius_nm


def _choose_field_origin(
    grid: Section, depth_nm: np.ndarray, field_shape: tuple[int, int]
) -> tuple[int, int]:
    """Return the top left corner of a field that has a wall near its center."""
    max_origin = np.subtract(grid.shape, field_shape)
    offset = (grid.rng.uniform(0.3, 0.7, 2) * field_shape).astype(int)
    distance_nm = np.abs(depth_nm[offset[0] :, offset[1] :][: max_origin[0] + 1, : max_origin[1] + 1])
    candidates = np.argwhere(distance_nm <= distance_nm.min() + grid.nm_per_px / 2)
    top, left = candidates[grid.rng.choice(len(candidates))]
    return int(top), int(left)


def _sample_packed_loops(grid: Section, wall_nm: float) -> np.ndarray:
    """Return a mask of rounded cells of a warped Voronoi diagram, separated by urinary space."""
    spacing_nm = grid.sample_log_uniform(3800, 12000) + 3 * wall_nm
    count = max(3, round(grid.area_um2 / (spacing_nm / 1000) ** 2) + 1)
    seeds = np.ones(grid.shape, np.uint8)
    seeds[grid.rng.integers(grid.shape[0], size=count), grid.rng.integers(grid.shape[1], size=count)] = 0
    nearest = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)[1]
    warp_px = spacing_nm * grid.sample_uniform(0.03, 0.14) / grid.nm_per_px
    rows, cols = (axis + warp_px * grid.sample_noise(spacing_nm * 0.6) for axis in grid.coordinates)
    cell = cv2.remap(
        nearest.astype(np.float32), cols, rows, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )
    border = cv2.morphologyEx(cell, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0
    gap_nm = 0.6 * wall_nm + 150 + grid.sample_log_uniform(120, 1000) * np.exp(0.6 * grid.sample_noise(4000))
    is_capillary = grid.rng.random(count + 1) < 0.8
    loops = (grid.compute_clearance_nm(border) > gap_nm) & is_capillary[cell.astype(int)]
    return _open_region(grid, loops, spacing_nm * grid.sample_uniform(0.06, 0.22))


def _sample_winding_loops(grid: Section, wall_nm: float) -> np.ndarray:
    """Return a mask of lobed and folded loops, as in a collapsed or longitudinally sectioned tuft."""
    feature_nm = grid.sample_log_uniform(2600, 7000) + 2 * wall_nm
    folds = grid.sample_uniform(0, 0.25) * grid.sample_noise(feature_nm / 3)
    lobes = grid.sample_noise(feature_nm, stretch=grid.sample_log_uniform(1, 2))
    return lobes + folds > grid.sample_uniform(-0.3, 0.4)
