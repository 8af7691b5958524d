"""The urinary space: podocyte bodies, major processes and microvilli."""

import numpy as np

from gbmcore.simulation import cells
from gbmcore.simulation.section import Section, compute_ramp, intersect_shapes
from gbmcore.simulation.shapes import pack_profiles, sample_blobs, sample_strands
from gbmcore.simulation.stain import Stain


def paint_urinary_space(section: Section, stain: Stain, space_nm: np.ndarray, *, fabry: bool = False) -> None:
    """Paint the background, and podocytes where `space_nm`, the distance from other tissue, is positive."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    fluid = cells.sample_fluid(section, stain, protein_probability=0.14)
    dilution = min(0.45 * (stain.resin - stain.foot) / max(stain.resin - float(fluid.mean()), 0.01), 1)
    section.grayscale = stain.resin + dilution * (fluid - stain.resin)  # the filtrate is paler than cells
    if section.sample_bernoulli(0.25):
        cells.paint_blebs(section, stain, space_nm)
    crowding = log_uniform(0.15, 3)
    seeds = sample_blobs(section, space_nm > 500, 0.03 * crowding**0.6, (900, 3400), curvature=0.5)
    has_major_process = section.sample_bernoulli(0.55)
    if has_major_process:  # parallel to the wall and about as wide as a membrane: a hard negative
        offset_nm = space_nm - uniform(250, 800) + log_uniform(50, 220) * section.sample_noise(1300)
        seeds[np.abs(offset_nm) < log_uniform(70, 260) * (section.sample_noise(2000) + uniform(-0.4, 1))] = (
            0.5
        )
    loose = (space_nm > 100) & ((seeds == 0) | (section.sample_noise(2500) > 1.4))
    sample_blobs(
        section,
        loose,
        log_uniform(0.2, 1) * crowding,
        (60, 420),
        max_aspect_ratio=4,
        curvature=0.45,
        canvas=seeds,
    )
    variation = section.sample_noise(log_uniform(500, 1500))
    relief_nm = section.roughness_nm * 1.5 + log_uniform(8, 45) * section.sample_noise(log_uniform(180, 450))
    gap_nm = log_uniform(45, 150) * np.exp(uniform(0.15, 0.6) * variation)
    profiles = pack_profiles(
        section,
        seeds,
        log_uniform(50, 160) * (1 + crowding / 2) + relief_nm,
        gap_nm,
        rounding_nm=20,
        meander_nm=log_uniform(25, 80),
    )
    # Where the clearance is negative, a cell body joins the foot processes under it.
    clearance_nm = gap_nm * log_uniform(0.8, 2.5) - 400 * compute_ramp(variation, uniform(-1.6, -0.2), -2)
    bodies_nm = intersect_shapes(
        profiles.shape_nm, clearance_nm - section.blur_field(space_nm, log_uniform(20, 130)), 60
    )
    grayscale = np.minimum(stain.podocyte + log_uniform(0.03, 0.2) * profiles.tone, stain.resin - 0.06)
    cells.paint_cells(section, stain, bodies_nm, grayscale)
    is_body = bodies_nm < 0
    if fabry or section.sample_bernoulli(0.5):
        cells.paint_inclusions(section, stain, is_body, fabry=fabry)
    if section.sample_bernoulli(0.6):
        cells.paint_nuclei(section, stain, cells.sample_nuclei(section, is_body, 0.2))
    per_um2 = log_uniform(8, 45) if section.sample_bernoulli(0.4) else log_uniform(0.3, 8)
    paint_microvilli(
        section, stain, np.minimum(space_nm, bodies_nm), per_um2, stain.foot + uniform(-0.04, 0.1)
    )


def paint_microvilli(
    section: Section, stain: Stain, space_nm: np.ndarray, per_um2: float, grayscale: float
) -> None:
    """Paint clusters of microvilli where `space_nm` is positive."""
    is_free = space_nm > section.sample_uniform(60, 110)
    clusters = is_free & (space_nm < 900 + 900 * section.sample_noise(1500))
    seeds = sample_strands(section, clusters, per_um2, section.sample_log_uniform(70, 280)) * is_free
    radius_nm = section.sample_log_uniform(28, 58) + 0.7 * section.roughness_nm
    villi = pack_profiles(section, seeds, radius_nm, section.sample_uniform(25, 55))
    # A microvillus is no thicker than the section, so many are included only in part.
    paling = (stain.resin - grayscale) * 0.6 * compute_ramp(villi.tone, 0.2, 1)
    cells.paint_cells(section, stain, villi.shape_nm, grayscale + paling, organelles=0)
