"""Cytoplasm, nuclei, inclusions and fluids, which occur on both sides of the capillary wall."""

import numpy as np

from gbmcore.simulation.section import Section, compute_ramp, intersect_shapes
from gbmcore.simulation.shapes import pack_profiles, sample_blobs
from gbmcore.simulation.stain import Stain


def paint_cells(
    section: Section,
    stain: Stain,
    shape_nm: np.ndarray,
    grayscale: np.ndarray | float,
    *,
    organelles: float = 1,
) -> None:
    """Paint `shape_nm` as membrane-bound cytoplasm. `organelles` scales their contrast in its interior."""
    is_cell = shape_nm < 0
    if not is_cell.any():
        return
    # Each call flips the shared textures at random, so that they do not continue into an adjacent cell.
    flip = np.s_[:: section.rng.choice([-1, 1]), :]
    grayscale = grayscale + section.sample_log_uniform(0.7, 1.4) * stain.cytoplasm[flip]
    if organelles:
        interior = compute_ramp(section.blur_field(is_cell, 60), 0.75, 0.97)
        grayscale += organelles * interior * stain.organelles[flip]
    section.paint_shape(shape_nm, grayscale, outline=stain.outline)


def paint_inclusions(section: Section, stain: Stain, cells: np.ndarray, *, fabry: bool = False) -> None:
    """Paint vacuoles and lipid droplets in `cells`; if `fabry`, clusters of dense lamellated inclusions."""
    log_uniform = section.sample_log_uniform
    interior = section.blur_field(cells, 130) > 0.9
    if not interior.any():
        return
    if fabry:
        seeds = sample_blobs(
            section, interior & (section.sample_noise(1800) > -0.6), log_uniform(1.5, 6), (70, 420)
        )
    else:
        seeds = sample_blobs(
            section, interior, log_uniform(0.05, 0.9), (40, log_uniform(120, 600)), curvature=0.1
        )
    bodies = pack_profiles(section, seeds * interior, 40, 35)
    if fabry:
        layers = section.sample_layered_noise(section.compute_clearance_nm(bodies.shape_nm > 0), 30, 500)
        grayscale = stain.foot * (0.35 + 0.25 * bodies.tone) + section.sample_uniform(0, 0.12) * layers
    else:
        density = compute_ramp(bodies.tone, section.sample_uniform(-0.9, 0.7), 1)
        grayscale = stain.resin * (0.97 - 0.9 * density) + stain.matrix
    section.paint_shape(bodies.shape_nm, grayscale, outline=stain.outline * 0.6)


def paint_nuclei(section: Section, stain: Stain, region: np.ndarray) -> None:
    """Paint `region` as chromatin, which forms a membrane-like band along the nuclear envelope."""
    if not region.any():
        return
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    shape_nm = section.blur_field(section.compute_distance_nm(region), 90) + section.roughness_nm
    if section.sample_bernoulli(0.3):  # an indented envelope
        clefts_nm = 45 - 900 * np.abs(section.sample_noise(2000)) + np.minimum(shape_nm + 500, 0) / 3
        shape_nm = intersect_shapes(shape_nm, clefts_nm, 150)
    clumps = section.sample_noise(log_uniform(130, 500)) + uniform(0.25, 0.7) * section.sample_noise(65)
    clumps += 4 * compute_ramp(shape_nm, -log_uniform(70, 520), 0) + uniform(0.1, 0.4) * stain.grain
    threshold = uniform(0.2, 1.7)
    dense = compute_ramp(clumps, threshold - log_uniform(0.2, 1.5), threshold + 0.2)
    pale = min(stain.podocyte + uniform(-0.14, 0.2), stain.resin - 0.08)
    dark = min(pale, stain.podocyte) * uniform(0.25, 0.75)
    chromatin = pale + dense * (dark - pale) + uniform(0.03, 0.1) * stain.grain * (1 - 0.7 * dense)
    if section.sample_bernoulli(0.5):  # the perinuclear cisterna
        section.paint_shape(shape_nm - uniform(20, 45), pale + uniform(0, 0.2), outline=stain.outline * 0.6)
    section.paint_shape(shape_nm, chromatin, outline=stain.outline * 0.5)


def sample_nuclei(section: Section, cells: np.ndarray, per_um2: float) -> np.ndarray:
    """Return a mask of nuclei that fit in `cells`."""
    margin_nm = section.sample_log_uniform(60, 300)
    depth_nm = section.compute_clearance_nm(~cells)
    nuclei = sample_blobs(section, depth_nm > margin_nm + 600, per_um2, (1000, 2400), curvature=0.4) > 0
    nuclei &= depth_nm > margin_nm
    return section.blur_field(nuclei, 220) > 0.62 if nuclei.any() else nuclei


def sample_fluid(section: Section, stain: Stain, *, protein_probability: float) -> np.ndarray:
    """Return the intensity of clear resin or, with `protein_probability`, of precipitated plasma."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    grayscale = np.full(section.shape, stain.resin, np.float32)
    has_protein = section.sample_bernoulli(protein_probability)
    if has_protein and section.sample_bernoulli(0.17):  # dense and homogeneous, like the membrane
        return grayscale - uniform(0.15, 0.65) * stain.resin + log_uniform(0.008, 0.05) * stain.grain
    if has_protein or section.sample_bernoulli(0.35):
        size_nm = log_uniform(22, 75)
        flakes = section.sample_noise(size_nm) + uniform(0.2, 0.7) * section.sample_noise(size_nm * 2.7)
        flakes += uniform(0.1, 0.6) * stain.grain
        flakes += uniform(0, 0.35 if has_protein else 1.2) * section.sample_noise(log_uniform(250, 1200))
        threshold = uniform(-1.8, 0.3) if has_protein else uniform(0.8, 2.4)
        contrast = log_uniform(0.25, 1) * (stain.resin - stain.foot + 0.05)
        grayscale -= contrast * compute_ramp(flakes, threshold, max(threshold + 1.5, 2.2))
    return grayscale


def paint_blebs(section: Section, stain: Stain, space_nm: np.ndarray) -> None:
    """Paint empty or finely granular membrane-bound blebs where `space_nm` is positive."""
    log_uniform = section.sample_log_uniform
    seeds = sample_blobs(
        section, space_nm > 200, log_uniform(0.03, 0.4), (60, log_uniform(200, 1500)), curvature=0.15
    )
    if seeds.any():
        shape_nm = section.smooth_region((seeds > 0) & (space_nm > 50), 50) + section.roughness_nm
        density = section.sample_uniform(0, 0.35) * section.sample_bernoulli(0.5)
        grayscale = stain.resin - density * (0.3 + seeds - 0.15 * stain.grain)
        section.paint_shape(shape_nm, grayscale, outline=stain.outline * section.sample_uniform(0.3, 1.4))
