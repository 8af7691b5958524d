"""The capillary lumen: plasma, blood cells and the endothelium."""

import numpy as np

from gbmcore.simulation import cells
from gbmcore.simulation.section import Section, compute_ramp, intersect_shapes
from gbmcore.simulation.shapes import pack_profiles, sample_blobs
from gbmcore.simulation.stain import Stain
from gbmcore.simulation.urinary_space import paint_microvilli


def paint_lumen(
    section: Section, stain: Stain, lumen_nm: np.ndarray, stretch: np.ndarray | float, *, fabry: bool = False
) -> None:
    """Paint a capillary where `lumen_nm` is positive. An oblique section widens its lining by `stretch`."""
    if lumen_nm.max() <= 0:
        return
    section.paint_shape(-lumen_nm, cells.sample_fluid(section, stain, protein_probability=0.68))
    lining_nm, bodies = _sample_endothelium(section, lumen_nm, stretch)
    space_nm = section.compute_clearance_nm((lining_nm < 0) | (lumen_nm < 40))
    if section.sample_bernoulli(0.35):
        cells.paint_blebs(section, stain, space_nm)
    if section.sample_bernoulli(0.2):  # endothelial folds and villi
        paint_microvilli(section, stain, space_nm, section.sample_log_uniform(0.5, 12), stain.endothelium)
    if section.sample_bernoulli(0.3):
        _paint_luminal_cells(section, stain, space_nm)
    if section.sample_bernoulli(0.5):
        _paint_erythrocytes(section, stain, space_nm)
    # A swollen cell is paler than the thin lining.
    swelling = section.sample_uniform(-0.04, 0.16) * compute_ramp(
        section.blur_field(lining_nm < 0, 130), 0.4, 0.8
    )
    grayscale = stain.endothelium + swelling + section.sample_uniform(0, 0.06) * section.sample_noise(1500)
    cells.paint_cells(section, stain, lining_nm, np.minimum(grayscale, stain.resin - 0.04))
    if fabry:
        cells.paint_inclusions(section, stain, lining_nm < 0, fabry=True)
    if bodies.any():
        cells.paint_nuclei(section, stain, cells.sample_nuclei(section, bodies & (lumen_nm > 0), 0.6))


def _sample_endothelium(
    section: Section, lumen_nm: np.ndarray, stretch: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shape of the endothelium, and the mask of its cell bodies."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    height_nm = lumen_nm / stretch
    bumps = section.sample_noise(log_uniform(130, 380))
    ridges = section.sample_noise(log_uniform(500, 2500)) + uniform(0.15, 0.6) * bumps + uniform(-1.4, 0.9)
    thin_nm = log_uniform(35, 120) * np.exp(0.25 * bumps)
    lining = height_nm < thin_nm + log_uniform(60, 330) * np.sqrt(np.maximum(ridges, 0))
    fenestrae = section.sample_noise(uniform(60, 110)) > uniform(-0.2, 1.1)
    lining &= ~(fenestrae & (ridges < 0.05))
    if section.sample_bernoulli(0.3):  # a tangentially sectioned, fenestrated sheet looks like a sieve
        lining |= ~fenestrae & (height_nm < log_uniform(150, 600) * (section.sample_noise(1300) - 0.5))
    if section.sample_bernoulli(0.35):  # arcades
        offset_nm = (
            height_nm - uniform(60, 250) - uniform(80, 220) * section.sample_noise(log_uniform(220, 600))
        )
        lining |= (np.abs(offset_nm) < uniform(18, 45)) & (section.sample_noise(900) > 0)
    lining |= sample_blobs(section, (lumen_nm > 60) & (lumen_nm < 260), log_uniform(0.1, 2), (60, 240)) > 0
    anchors = (lumen_nm > 300) & (lumen_nm < 1200)
    bodies = sample_blobs(section, anchors, log_uniform(0.008, 0.1), (700, 2300), curvature=0.4) > 0
    shape_nm = section.smooth_region(lining | bodies, uniform(16, 26))
    return np.maximum(shape_nm, -lumen_nm), bodies


def _paint_luminal_cells(section: Section, stain: Stain, space_nm: np.ndarray) -> None:
    """Paint leukocytes, platelets and swollen endothelial processes, which may fill the lumen."""
    log_uniform = section.sample_log_uniform
    seeds = sample_blobs(section, space_nm > 100, log_uniform(0.05, 3), (70, 450))
    sample_blobs(section, space_nm > 600, log_uniform(0.02, 0.12), (900, 2600), curvature=0.4, canvas=seeds)
    gap_nm = log_uniform(25, 110)
    profiles = pack_profiles(
        section, seeds, log_uniform(50, 300) + 2 * section.roughness_nm, gap_nm, rounding_nm=16, meander_nm=35
    )
    shape_nm = intersect_shapes(profiles.shape_nm, gap_nm - space_nm, 60)
    grayscale = np.minimum(stain.endothelium + 0.14 * profiles.tone, stain.resin - 0.05)
    cells.paint_cells(section, stain, shape_nm, grayscale, organelles=1.3)
    cells.paint_nuclei(section, stain, cells.sample_nuclei(section, shape_nm < 0, 0.25))


def _paint_erythrocytes(section: Section, stain: Stain, space_nm: np.ndarray) -> None:
    """Paint red cells, which are homogeneous like the membrane and mould themselves to the wall."""
    log_uniform = section.sample_log_uniform
    seeds = sample_blobs(
        section, space_nm > 450, log_uniform(0.02, 0.14), (300, 1300), max_aspect_ratio=3.5, curvature=0.4
    )
    if not seeds.any():
        return
    profiles = pack_profiles(section, seeds, 200, log_uniform(10, 120))
    gap_nm = log_uniform(10, 300)
    shape_nm = intersect_shapes(profiles.shape_nm, gap_nm - section.blur_field(space_nm, 130), 180)
    density = (
        section.sample_uniform(0.1, 0.7)
        if section.sample_bernoulli(0.8)
        else section.sample_uniform(0.7, 1.15)
    )
    grayscale = stain.membrane * density + 0.5 * stain.matrix + 0.02 * profiles.tone
    section.paint_shape(np.maximum(shape_nm, 10 - space_nm), grayscale)
