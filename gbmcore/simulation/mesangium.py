"""The mesangium: cells in a matrix that resembles the membrane."""

import numpy as np

from gbmcore.simulation import cells
from gbmcore.simulation.section import Section, compute_ramp, intersect_shapes
from gbmcore.simulation.shapes import pack_profiles, sample_blobs
from gbmcore.simulation.stain import Stain


def sample_mesangial_deposits(section: Section, shape_nm: np.ndarray, inside_nm: np.ndarray) -> np.ndarray:
    """Return a mask of deposits in the mesangium `shape_nm`, mostly just under the membrane."""
    log_uniform = section.sample_log_uniform
    radius_nm = log_uniform(180, 900)
    sites = (shape_nm < -100) & (inside_nm < 1000 + 1200 * section.sample_noise(1500))
    blobs = sample_blobs(
        section, sites, log_uniform(0.1, 0.5) / (radius_nm / 1000) ** 1.5, (radius_nm / 3, radius_nm)
    )
    return section.smooth_region((blobs > 0) & (shape_nm < -40), 60) + 2 * section.roughness_nm < 0


def paint_mesangium(
    section: Section, stain: Stain, shape_nm: np.ndarray, deposits: np.ndarray, *, sclerotic: bool
) -> np.ndarray:
    """Paint `shape_nm` as cells in matrix, around the mask `deposits`, and return the matrix's mask."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    lobes = section.sample_noise(log_uniform(400, 1400), stretch=log_uniform(1, 2))
    matrix = stain.membrane + uniform(-0.04, 0.06) + 1.2 * stain.matrix + uniform(0, 0.5) * stain.cytoplasm
    matrix += uniform(0, 0.025) * section.sample_layered_noise(lobes * 400, log_uniform(40, 160), 600)
    if section.sample_bernoulli(0.4):  # vesicular debris and collagen
        matrix += 0.6 * stain.organelles * compute_ramp(lobes, 0, -1)
    section.paint_shape(shape_nm - 2 * section.nm_per_px, matrix)
    region = shape_nm < 0
    relief = section.sample_noise(log_uniform(130, 300))
    if section.sample_bernoulli(0.5):  # stellate cells
        threshold = uniform(0, 1.1) if sclerotic else uniform(-1.1, 0.2)
        cells_nm = section.smooth_region(lobes + uniform(0.2, 0.6) * relief > threshold, 30)
        tone = 0.5 * section.sample_noise(1800)
    else:  # cells between strands of matrix
        seeds = sample_blobs(section, None, log_uniform(0.5, 3), (50, 350), max_aspect_ratio=4)
        sample_blobs(section, None, 0.05, (700, 1700), curvature=0.6, canvas=seeds)
        gap_nm = log_uniform(70, 300) * (2.5 if sclerotic else 1) * np.exp(0.6 * lobes + 0.4 * relief)
        profiles = pack_profiles(section, seeds, 300, gap_nm, rounding_nm=16, meander_nm=log_uniform(35, 90))
        cells_nm, tone = profiles.shape_nm, profiles.tone
    bodies = sample_blobs(section, shape_nm < -700, log_uniform(0.02, 0.15), (700, 1700), curvature=0.5) > 0
    cells_nm = np.minimum(cells_nm, section.smooth_region(bodies, 100) + 30 * relief)
    cells_nm = intersect_shapes(cells_nm, shape_nm + log_uniform(15, 150) * np.maximum(0.6 - lobes, 0), 30)
    if deposits.any():
        cells_nm = np.maximum(cells_nm, 25 - section.smooth_region(deposits, 60))
    grayscale = min(stain.endothelium, stain.podocyte) + uniform(-0.08, 0.05) + 0.06 * tone
    # Dense plaques under the cell membrane resemble deposits.
    plaques = compute_ramp(section.blur_field(cells_nm < 0, 70), 0.95, 0.6) * compute_ramp(relief, -0.5, 1)
    cells.paint_cells(section, stain, cells_nm, grayscale * (1 - uniform(0, 0.4) * plaques))
    if bodies.any():
        cells.paint_nuclei(section, stain, cells.sample_nuclei(section, bodies & (cells_nm < 0), 0.6))
    return region & (cells_nm > 0)
