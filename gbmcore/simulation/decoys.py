"""Hard negatives: fields without glomerular basement membrane, whose structures resemble one."""

import cv2
import numpy as np

from gbmcore.simulation import cells
from gbmcore.simulation.layout import create_curve_distance_map, sample_layout
from gbmcore.simulation.lumen import paint_lumen
from gbmcore.simulation.section import Section, compute_ramp
from gbmcore.simulation.shapes import sample_blobs
from gbmcore.simulation.stain import Stain
from gbmcore.simulation.urinary_space import paint_microvilli, paint_urinary_space
from gbmcore.simulation.wall import Wall, sample_membrane_texture, sample_wall

CAPSULE_EXTENT_NM = 1500


def paint_tubule(section: Section, stain: Stain) -> np.ndarray:
    """Paint tubular cells on their basement membrane, and return the membrane's mask."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    wall = sample_wall(section, _sample_membrane_distance(section), log_uniform(120, 1100), typical=False)
    front_nm = wall.outside_nm
    section.grayscale[:] = stain.resin - uniform(0, 0.3)
    apex_nm = log_uniform(3000, 10000)
    paint_microvilli(section, stain, front_nm - apex_nm, 50, stain.podocyte)
    infoldings_nm = uniform(8, 35) - 300 * np.abs(section.sample_noise(log_uniform(250, 600), stretch=3))
    infoldings_nm -= 90 * compute_ramp(front_nm, 300, log_uniform(600, 4000))
    shape_nm = np.maximum(np.maximum(-front_nm, front_nm - apex_nm), infoldings_nm)
    cells.paint_cells(section, stain, shape_nm, stain.podocyte)
    mitochondria = (
        sample_blobs(section, front_nm > 300, log_uniform(0.3, 1.8), (130, 330), max_aspect_ratio=4) > 0
    )
    cristae = uniform(0.01, 0.07) * section.sample_noise(35, stretch=4)
    mitochondria_nm = section.smooth_region(mitochondria & (front_nm > 80) & (shape_nm < 0), 40)
    section.paint_shape(
        mitochondria_nm, stain.podocyte * uniform(0.45, 0.85) + cristae, outline=stain.outline
    )
    cells.paint_inclusions(section, stain, shape_nm < 0)
    cells.paint_nuclei(section, stain, cells.sample_nuclei(section, shape_nm < 0, 0.03))
    return _paint_non_gbm_membrane(section, stain, wall)


def paint_empty_capsule(section: Section, stain: Stain) -> np.ndarray:
    """Paint Bowman's capsule with podocytes but no capillary, and return the capsule membrane's mask."""
    depth_nm = _sample_membrane_distance(section)
    paint_urinary_space(section, stain, depth_nm - section.sample_uniform(300, 1200))
    return paint_capsule(section, stain, depth_nm)


def paint_capsule(section: Section, stain: Stain, depth_nm: np.ndarray) -> np.ndarray:
    """Paint Bowman's capsule within CAPSULE_EXTENT_NM of `depth_nm` = 0, and return its membrane's mask."""
    wall = sample_wall(section, depth_nm, section.sample_log_uniform(300, 1600), typical=True)
    height_nm = section.sample_log_uniform(150, 900) * np.exp(0.4 * section.sample_noise(2500))
    parietal_nm = np.maximum(
        wall.outside_nm - height_nm + 2 * section.roughness_nm, depth_nm - CAPSULE_EXTENT_NM
    )
    cells.paint_cells(section, stain, np.maximum(parietal_nm, -wall.outside_nm), stain.podocyte)
    return _paint_non_gbm_membrane(section, stain, wall)


def _sample_membrane_distance(section: Section) -> np.ndarray:
    """Return the signed distance in nm from a center line of low or, if collapsed, capillary curvature."""
    if section.sample_bernoulli(0.55):
        return create_curve_distance_map(section)
    return sample_layout(section, 1500).depth_nm


def _paint_non_gbm_membrane(section: Section, stain: Stain, wall: Wall) -> np.ndarray:
    """Paint a layered basement membrane with interstitium behind it, and return its mask."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    paint_interstitium(section, stain, wall.inside_nm)
    if section.sample_bernoulli(0.25):  # a peritubular capillary
        lumen_nm = wall.inside_nm - uniform(600, 1800) - 400 * np.abs(section.sample_noise(2500))
        section.paint_shape(-lumen_nm - uniform(40, 110), stain.membrane + stain.matrix)
        paint_lumen(section, stain, lumen_nm, 1)
    layers = log_uniform(0.005, 0.05) * section.sample_layered_noise(
        wall.depth_nm, log_uniform(30, 130), 1500
    )
    section.paint_shape(wall.shape_nm, sample_membrane_texture(section, stain, wall, typical=False) + layers)
    return wall.shape_nm <= 0


def paint_interstitium(section: Section, stain: Stain, behind_nm: np.ndarray) -> None:
    """Paint collagen bundles and fibroblasts where `behind_nm` is positive."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    course_nm = behind_nm + log_uniform(50, 400) * section.sample_noise(1200)
    bundles = section.sample_layered_noise(course_nm, log_uniform(200, 700), 1800)
    lengthwise = section.sample_layered_noise(course_nm, log_uniform(25, 55), 900)
    fibrils = np.where(section.sample_noise(1200) > 0, section.sample_noise(log_uniform(30, 55)), lengthwise)
    collagen = compute_ramp(bundles, uniform(-1.8, -0.3), 0.3) * compute_ramp(fibrils, -0.8, 0.8)
    background = uniform(stain.membrane + 0.05, stain.resin)
    section.paint_shape(-behind_nm, background - uniform(0.12, 0.35) * collagen + stain.matrix)
    fibroblasts = (bundles < uniform(-1.8, -0.7)) & (behind_nm > 200)
    cells.paint_cells(section, stain, section.smooth_region(fibroblasts, 35), stain.endothelium)


def paint_cell_bodies(section: Section, stain: Stain) -> None:
    """Paint podocytes, their processes and their nuclei, without a capillary."""
    space_nm = 300 + 1200 * np.abs(section.sample_noise(3000))
    paint_urinary_space(section, stain, space_nm, fabry=section.sample_bernoulli(0.1))
    cells.paint_nuclei(section, stain, sample_blobs(section, None, 0.012, (900, 2400)) > 0)


def paint_clefts(section: Section, stain: Stain) -> None:
    """Paint parallel sheets of cells. Each sheet and gap is a band of strongly varying width."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    paint_urinary_space(section, stain, 300 + 1200 * np.abs(section.sample_noise(3000)))
    beyond_nm = _sample_membrane_distance(section) + uniform(0, 2000)
    fluid = cells.sample_fluid(section, stain, protein_probability=0.15)
    for _ in range(section.rng.integers(2, 5)):
        beyond_nm = beyond_nm + log_uniform(20, 150) * section.sample_noise(log_uniform(600, 2500))
        gap_nm, sheet_nm = (
            log_uniform(*span_nm)
            * np.maximum(1 + uniform(0.3, 0.8) * section.sample_noise(log_uniform(1200, 4000)), 0)
            for span_nm in ((90, 700), (150, 1500))
        )
        section.paint_shape(np.maximum(-beyond_nm, beyond_nm - gap_nm), fluid)
        shape_nm = np.maximum(gap_nm - beyond_nm, beyond_nm - gap_nm - sheet_nm) + section.roughness_nm
        cells.paint_cells(section, stain, shape_nm, stain.podocyte + uniform(-0.15, 0.08))
        beyond_nm = beyond_nm - gap_nm - sheet_nm


def paint_no_tissue(section: Section) -> None:
    """Paint empty resin, noise, or a dead-leaves pattern with the statistics of a natural image."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    background = section.sample_noise(log_uniform(10, 3000), stretch=log_uniform(1, 8))
    section.grayscale = uniform(0.3, 0.9) + log_uniform(0.003, 0.2) * background
    if section.sample_bernoulli(0.25):
        return
    for _ in range(section.rng.integers(3, 12)):
        size_nm = log_uniform(80, 2500)
        if section.sample_bernoulli(0.5):
            per_um2 = log_uniform(2e4, 2e5) / size_nm**2
            region = sample_blobs(section, None, per_um2, (size_nm / 2, size_nm), max_aspect_ratio=9) > 0
        elif section.sample_bernoulli(0.5):
            region = np.abs(section.sample_noise(size_nm * 6, stretch=log_uniform(1, 9))) < log_uniform(
                0.04, 0.3
            )
        else:
            canvas = np.zeros(section.shape, np.uint8)
            corners = section.rng.integers(
                -100, max(section.shape) + 100, (section.rng.integers(2, 6), 2), np.int32
            )
            cv2.polylines(canvas, [corners], True, 1, int(log_uniform(2, 60)))
            region = canvas.view(bool)
        texture = log_uniform(0.003, 0.12) * section.sample_noise(
            log_uniform(15, 300), stretch=log_uniform(1, 10)
        )
        shaded = uniform(0.05, 0.95) + texture + uniform(0, 0.15) * section.sample_noise(size_nm * 3)
        outline = uniform(-0.2, 0.4) * section.sample_bernoulli(0.4)
        section.paint_shape(section.smooth_region(region, 25), shaded, outline=outline)
        if section.sample_bernoulli(0.25):
            section.grayscale = section.blur_field(section.grayscale, log_uniform(10, 120))
