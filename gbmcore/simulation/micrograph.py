"""Simulated glomerular micrographs with pixel-accurate ground truth."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from gbmcore.imaging import PixelSize
from gbmcore.imaging.barrier import BarrierLabels, DepositSite, WallFlag
from gbmcore.simulation import decoys, deposits, labels, nerve
from gbmcore.simulation.camera import render_section
from gbmcore.simulation.disease import WALL_DEPOSIT_FREQUENCIES, Disease, sample_disease
from gbmcore.simulation.foot_processes import paint_foot_processes, sample_foot_processes
from gbmcore.simulation.layout import create_curve_distance_map, sample_layout
from gbmcore.simulation.lumen import paint_lumen
from gbmcore.simulation.mesangium import paint_mesangium, sample_mesangial_deposits
from gbmcore.simulation.section import Section, intersect_shapes
from gbmcore.simulation.sectioning import project_section
from gbmcore.simulation.stain import Stain, sample_stain
from gbmcore.simulation.urinary_space import paint_urinary_space
from gbmcore.simulation.wall import Wall, sample_membrane_texture, sample_wall

Decoy = Literal[
    "tubule", "capsule", "cells", "clefts", "mesangium", "no tissue", "neuropil", "myelin", "collagen"
]
DECOYS: tuple[Decoy, ...] = get_args(Decoy)


@dataclass(frozen=True)
class SimulatedMicrograph:
    pixels: np.ndarray
    mask: np.ndarray  # the measurable membrane: peripheral and free of deposits
    pixel_size: PixelSize
    exclusions: np.ndarray  # the uint8 ExclusionReason of the rest of `membrane`
    lookalike: np.ndarray  # the basement membrane of a tubule or of Bowman's capsule
    tuft: np.ndarray  # everything on the luminal side of the membrane
    membrane: np.ndarray  # from endothelium to podocyte, spanning wall deposits, and over the mesangium
    barrier: BarrierLabels
    ambiguous: np.ndarray  # where the image does not determine the labels


def simulate_micrograph(
    seed: int,
    *,
    thickness_nm: float,
    pixel_size: PixelSize,
    shape: tuple[int, int] = (1032, 1376),
    typical: bool = True,
    illness: float = 1.0,
    disease: Disease | None = None,
    foot_process_width_nm: float | None = None,
    effaced_fraction: float | None = None,
) -> SimulatedMicrograph:
    """Simulate capillary loops whose membrane is about `thickness_nm` wide.

    A `typical` field is well stained, cleanly sectioned and free of deposits. Otherwise stain, disease and
    artifacts cover the whole training range, and `illness` scales the probability of every disease.

    The last three parameters are sampled if None. `effaced_fraction` of the epithelial edge has no slits,
    and on the rest `foot_process_width_nm` is the expected π/4 × length ÷ slit count. If only the width is
    given, no part is effaced.
    """
    thickness_nm = float(thickness_nm)  # a NumPy scalar would promote every image to float64
    section = Section(np.random.default_rng(seed), shape, pixel_size.nm_per_px)
    disease = disease or ("none" if typical else sample_disease(section, illness))
    stain = sample_stain(section, typical=typical)
    height_nm = deposits.sample_deposit_height_nm(section, disease)
    layout = sample_layout(
        section,
        thickness_nm + 1.5 * height_nm,
        mesangial_extent=_sample_mesangial_extent(section, disease, typical=typical),
        collapsed=not typical and section.sample_bernoulli(0.1),
    )
    depth_nm, capsule_nm = layout.depth_nm, None
    if not typical and section.area_um2 > 30 and section.sample_bernoulli(0.08):
        capsule_nm = create_curve_distance_map(section)
        depth_nm = intersect_shapes(depth_nm, thickness_nm + 1.5 * height_nm + 300 - capsule_nm, 1200)
    wall = sample_wall(section, depth_nm, thickness_nm, typical=typical, lamellated=disease == "alport")
    grayscale = sample_membrane_texture(section, stain, wall, typical=typical)
    wall, wall_deposits = _add_wall_deposits(section, stain, wall, disease, height_nm)
    if wall_deposits.sites.any():
        # The laminae rarae lie in the original band; spikes have the density of the lamina densa.
        is_original = np.abs(wall.depth_nm) < 0.5 * thickness_nm * wall.stretch
        weight = section.blur_field(is_original & (wall_deposits.sites == 0), 20)
        grayscale = weight * grayscale + (1 - weight) * (stain.membrane + stain.matrix)
        grayscale += deposits.shade_deposits(section, stain, wall_deposits)

    spacing_nm, sampled_fraction = _sample_effacement(section, disease, typical=typical)
    if foot_process_width_nm is not None:
        spacing_nm, sampled_fraction = foot_process_width_nm * 4 / np.pi, 0
    feet = sample_foot_processes(
        section,
        wall,
        spacing_nm=spacing_nm,
        effaced_fraction=sampled_fraction if effaced_fraction is None else effaced_fraction,
    )
    space_nm = np.minimum(section.compute_clearance_nm(feet.shape_nm < 0), wall.outside_nm - 60)
    if capsule_nm is not None:
        space_nm = np.minimum(space_nm, capsule_nm + 700)
    paint_urinary_space(section, stain, space_nm, fabry=disease == "fabry")
    paint_foot_processes(section, stain, wall, feet)
    lumen_nm = -intersect_shapes(-wall.inside_nm, -layout.mesangium_nm, section.sample_uniform(300, 1200))
    matrix, mesangial_deposits = _paint_mesangium(section, stain, wall, lumen_nm, disease)
    paint_lumen(section, stain, lumen_nm, wall.stretch, fabry=disease == "fabry")
    section.paint_shape(wall.shape_nm, grayscale)
    lookalike = np.zeros(shape, bool)
    if capsule_nm is not None:
        lookalike = decoys.paint_capsule(section, stain, capsule_nm + decoys.CAPSULE_EXTENT_NM)
    project_section(section, wall, typical=typical)
    exposure = render_section(section, typical=typical)

    cross_sections = labels.CrossSections(section, wall)
    membrane = cross_sections.membrane
    is_deposit = wall_deposits.sites > 0
    exclusions = cross_sections.label_exclusions(wall.inside_nm - lumen_nm, is_deposit)
    flags = cross_sections.label_flags(exposure.blur_nm, exposure.occluded)
    is_faint = is_deposit & (
        section.blur_field(np.abs(wall_deposits.contrast), 30) < deposits.MIN_VISIBLE_CONTRAST
    )
    sites = wall_deposits.sites * ~is_faint
    sites[mesangial_deposits] = DepositSite.MESANGIAL
    ambiguous = (
        is_faint | cross_sections.select_fused() | cross_sections.select_tilted(labels.GRAZING_TILT_DEGREES)
    )
    ambiguous |= exposure.occluded & (wall.shape_nm < 300)
    if matrix.any():  # the membrane has no visible inner edge where it merges with the matrix
        margin_nm = 0.35 * thickness_nm
        is_merged = section.blur_field(matrix & ~mesangial_deposits, margin_nm) > 0.3
        ambiguous |= is_merged & (np.abs(wall.inside_nm) < margin_nm)
    barrier = BarrierLabels(feet.slits, sites, flags)
    return SimulatedMicrograph(
        pixels=exposure.pixels,
        mask=membrane & (exclusions == 0),
        pixel_size=pixel_size,
        exclusions=exclusions,
        lookalike=lookalike & ~membrane,
        tuft=barrier.select_flagged(WallFlag.LUMINAL_SIDE),
        membrane=membrane,
        barrier=barrier,
        ambiguous=ambiguous,
    )


def _sample_mesangial_extent(section: Section, disease: Disease, *, typical: bool) -> float:
    if disease in ("diabetic", "iga"):
        return section.sample_uniform(0.5, 1)
    if typical:
        return section.sample_uniform(0.05, 0.4) * section.sample_bernoulli(0.4)
    return section.sample_uniform(0.05, 0.75) * section.sample_bernoulli(0.5)


def _sample_effacement(section: Section, disease: Disease, *, typical: bool) -> tuple[float, float]:
    """Return the mean distance in nm between slits, and the fraction of the wall that has none."""
    if typical:
        return section.sample_log_uniform(400, 800), 0
    is_nephrotic = section.sample_bernoulli(0.75 if disease in WALL_DEPOSIT_FREQUENCIES else 0.3)
    if is_nephrotic:
        return section.sample_log_uniform(400, 2500), min(section.sample_uniform(0.2, 1.2), 1)
    return section.sample_log_uniform(230, 850), section.sample_uniform(0, 0.4) * section.sample_bernoulli(
        0.4
    )


def _add_wall_deposits(
    section: Section, stain: Stain, wall: Wall, disease: Disease, height_nm: float
) -> tuple[Wall, deposits.Deposits]:
    if disease in deposits.PATTERNS:
        return deposits.add_deposits(section, stain, wall, deposits.PATTERNS[disease], height_nm)
    if disease == "dense deposit":
        return wall, deposits.sample_ribbon(section, stain, wall)
    return wall, deposits.create_empty_deposits(section)


def _paint_mesangium(
    section: Section, stain: Stain, wall: Wall, lumen_nm: np.ndarray, disease: Disease
) -> tuple[np.ndarray, np.ndarray]:
    """Paint the tuft outside the lumen, and return the masks of the matrix and of its deposits."""
    shape_nm = np.maximum(-wall.inside_nm, lumen_nm)
    is_deposit = np.zeros(section.shape, bool)
    if shape_nm.min() >= 0:
        return is_deposit, is_deposit
    if disease in ("iga", "lupus", "postinfectious", "dense deposit"):
        is_deposit = sample_mesangial_deposits(section, shape_nm, wall.inside_nm) & (shape_nm < 0)
    sclerotic = disease == "diabetic" or section.sample_bernoulli(0.15)
    matrix = paint_mesangium(section, stain, shape_nm, is_deposit, sclerotic=sclerotic)
    if is_deposit.any():
        contrast = deposits.sample_deposit_contrast(section, stain) + 0.02
        opacity = section.blur_field(is_deposit, section.sample_log_uniform(12, 50))
        section.blend_layer(stain.membrane - contrast + stain.matrix + 0.08 * contrast * stain.grain, opacity)
    return matrix, is_deposit


def simulate_decoy(
    seed: int, kind: Decoy, *, pixel_size: PixelSize, shape: tuple[int, int] = (1032, 1376)
) -> SimulatedMicrograph:
    """Simulate a field of this `kind`, which contains no glomerular basement membrane."""
    section = Section(np.random.default_rng(seed), shape, pixel_size.nm_per_px)
    stain = sample_stain(section, typical=False)
    empty = lookalike = np.zeros(shape, bool)
    match kind:
        case "tubule":
            lookalike = decoys.paint_tubule(section, stain)
        case "capsule":
            lookalike = decoys.paint_empty_capsule(section, stain)
        case "cells":
            decoys.paint_cell_bodies(section, stain)
        case "clefts":
            decoys.paint_clefts(section, stain)
        case "mesangium":
            everywhere_nm = np.full(shape, -5000, np.float32)
            paint_mesangium(section, stain, everywhere_nm, empty, sclerotic=section.sample_bernoulli(0.4))
        case "no tissue":
            decoys.paint_no_tissue(section)
        case "neuropil":
            nerve.paint_neuropil(section, stain)
        case "myelin":
            nerve.paint_myelin(section, stain)
        case "collagen":
            decoys.paint_interstitium(section, stain, np.abs(create_curve_distance_map(section)) + 300)
    project_section(section, None, typical=False)
    tuft = np.full(shape, kind == "mesangium")
    zeros = np.zeros(shape, np.uint8)
    return SimulatedMicrograph(
        pixels=render_section(section, typical=False).pixels,
        mask=empty,
        pixel_size=pixel_size,
        exclusions=zeros,
        lookalike=lookalike,
        tuft=tuft,
        membrane=empty,
        barrier=BarrierLabels(np.zeros((0, 2)), zeros, tuft * np.uint8(WallFlag.LUMINAL_SIDE)),
        ambiguous=empty,
    )
