"""Nervous tissue, a hard negative whose packed profiles and myelin sheaths resemble cells and membranes."""

import numpy as np

from gbmcore.simulation import cells
from gbmcore.simulation.section import Section, compute_ramp
from gbmcore.simulation.shapes import pack_profiles, sample_blobs
from gbmcore.simulation.stain import Stain


def paint_neuropil(section: Section, stain: Stain) -> None:
    """Paint tightly packed neurites and glia, with mitochondria, vesicles and synaptic densities."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    size_nm = log_uniform(90, 320)
    seeds = sample_blobs(section, None, 4e5 / size_nm**2, (size_nm / 4, size_nm), max_aspect_ratio=3)
    sample_blobs(
        section,
        None,
        8e3 / size_nm**2,
        (size_nm, 3.5 * size_nm),
        max_aspect_ratio=6,
        curvature=0.4,
        canvas=seeds,
    )
    glia = compute_ramp(section.sample_noise(log_uniform(400, 1200)), uniform(0.3, 2), 2.5)
    profiles = pack_profiles(
        section,
        seeds,
        500,
        uniform(5, 28) + 250 * glia + section.roughness_nm,
        meander_nm=log_uniform(15, 40),
    )
    cytosol = uniform(0.5, 0.85)
    section.grayscale = cytosol * uniform(0.3, 0.9) + stain.cytoplasm
    vesicles = compute_ramp(section.sample_noise(uniform(30, 50)), 0, 1) * compute_ramp(
        profiles.tone, 0.4, 0.7
    )
    grayscale = cytosol + uniform(0.02, 0.12) * np.sin(9 * profiles.tone) - uniform(0.05, 0.3) * vesicles
    grayscale += stain.cytoplasm + stain.organelles
    grayscale -= (
        0.3 * compute_ramp(profiles.shape_nm, -60, -20) * compute_ramp(section.sample_noise(250), 1.3, 1.8)
    )
    section.paint_shape(profiles.shape_nm, grayscale, outline=uniform(0.2, 0.55))
    interior = profiles.shape_nm < -45
    mitochondria = sample_blobs(
        section, profiles.shape_nm < -110, log_uniform(0.5, 4), (80, 240), max_aspect_ratio=3
    )
    cristae = uniform(0.02, 0.12) * section.sample_noise(uniform(25, 50), stretch=5)
    shape_nm = section.smooth_region((mitochondria > 0) & interior, 35)
    section.paint_shape(shape_nm, cytosol * uniform(0.25, 0.7) + cristae, outline=0.2)
    if section.sample_bernoulli(0.3):
        _paint_sheaths(section, stain, log_uniform(300, 900), log_uniform(0.01, 0.1))


def paint_myelin(section: Section, stain: Stain) -> None:
    """Paint packed myelinated axons, in the contrast of a transmission or a scanning microscope."""
    section.grayscale = section.sample_uniform(0.5, 0.9) + stain.cytoplasm + 2 * stain.organelles
    radius_nm = section.sample_log_uniform(350, 1800)
    _paint_sheaths(section, stain, radius_nm, section.sample_log_uniform(0.5, 1.3))
    if section.sample_bernoulli(0.5):
        relief = section.blur_field(section.grayscale, 30)
        section.grayscale = (
            1 - section.grayscale + section.sample_uniform(0, 1) * (np.roll(relief, 3, 0) - relief)
        )


def _paint_sheaths(section: Section, stain: Stain, radius_nm: float, coverage: float) -> None:
    """Paint myelinated axons of up to `radius_nm`, on about `coverage` of the area."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    seeds = sample_blobs(section, None, coverage * 5e5 / radius_nm**2, (radius_nm / 20, radius_nm / 3))
    growth_nm = 0.8 * radius_nm * np.exp(0.35 * section.sample_noise(3 * radius_nm))
    fibers = pack_profiles(section, seeds, growth_nm, 2 * section.nm_per_px + log_uniform(25, 100))
    rounding_nm = radius_nm * uniform(0.15, 0.3)
    cores = section.compute_clearance_nm(fibers.shape_nm > 0) > rounding_nm
    shape_nm = section.blur_field(section.compute_distance_nm(cores), 25) - rounding_nm + section.roughness_nm
    sheath_nm = (
        radius_nm
        * uniform(0.1, 0.36)
        * np.exp(0.25 * fibers.tone + 0.2 * section.sample_noise(radius_nm / 2))
    )
    layers = uniform(0.01, 0.1) * section.sample_layered_noise(shape_nm, log_uniform(25, 120), 600)
    layers += uniform(-0.1, 0.3) * compute_ramp(shape_nm / sheath_nm, 0, -1)
    section.paint_shape(shape_nm, uniform(0.05, 0.35) + layers + stain.matrix, outline=uniform(-0.1, 0.1))
    cells.paint_cells(section, stain, shape_nm + sheath_nm, uniform(0.6, 0.95), organelles=uniform(0, 1))
