"""Electron-dense deposits in and on the capillary wall, and the membrane's reaction to them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np

from gbmcore.imaging.barrier import DepositSite
from gbmcore.simulation.contours import trace_contours
from gbmcore.simulation.disease import Disease
from gbmcore.simulation.section import Section, compute_ramp
from gbmcore.simulation.shapes import fill_polygon, get_values_at, pack_profiles
from gbmcore.simulation.stain import Stain
from gbmcore.simulation.wall import Wall

MAX_COVER_NM = 45  # a deposit under more membrane than this is intramembranous
MIN_VISIBLE_CONTRAST = 0.02
OUTLINE_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)


@dataclass(frozen=True)
class DepositPattern:
    """The range of one kind of deposit's geometry."""

    site: DepositSite  # the edge of the wall on which it forms
    height_nm: tuple[float, float]
    aspect_ratio: tuple[float, float]  # length along the wall ÷ height
    occupancy: tuple[float, float]  # the fraction of the positions along the wall that hold a deposit
    spike_height: tuple[float, float] = (0, 0)  # relative to the deposits' height; over 1 encloses them
    resorbed_fraction: float = 0


_OUTER, _INNER = DepositSite.SUBEPITHELIAL, DepositSite.SUBENDOTHELIAL
PATTERNS: dict[Disease, DepositPattern] = {
    "membranous I": DepositPattern(_OUTER, (80, 380), (1.1, 2.6), (0.5, 1), (0, 0.45)),
    "membranous II": DepositPattern(_OUTER, (200, 1100), (0.7, 1.6), (0.8, 1), (0.5, 1.1)),
    "membranous III": DepositPattern(_OUTER, (250, 1200), (0.7, 1.7), (0.8, 1), (1, 1.7), 0.12),
    "membranous IV": DepositPattern(_OUTER, (220, 900), (0.8, 1.8), (0.7, 1), (1.2, 2), 0.65),
    "postinfectious": DepositPattern(_OUTER, (350, 1200), (0.9, 1.6), (0.2, 0.5)),
    "lupus": DepositPattern(_INNER, (130, 1000), (2, 6), (0.5, 1), (0, 1.4)),
}


@dataclass(frozen=True)
class Deposits:
    sites: np.ndarray  # uint8 DepositSite values
    contrast: np.ndarray  # by how much they are darker than the membrane; negative where resorbed
    halo: np.ndarray  # the lucent rim, from 0 to 1


def sample_deposit_height_nm(section: Section, disease: Disease) -> float:
    """Return by about how much `disease` widens the wall."""
    return section.sample_log_uniform(*PATTERNS[disease].height_nm) if disease in PATTERNS else 0


def sample_deposit_contrast(section: Section, stain: Stain) -> float:
    return max(stain.membrane * section.sample_log_uniform(0.08, 0.6), 0.04)


def create_empty_deposits(section: Section) -> Deposits:
    zeros = np.zeros(section.shape, np.float32)
    return Deposits(np.zeros(section.shape, np.uint8), zeros, zeros)


def sample_ribbon(section: Section, stain: Stain, wall: Wall) -> Deposits:
    """Return the interrupted, sausage-shaped intramembranous ribbon of dense-deposit disease."""
    segments = section.sample_noise(section.sample_log_uniform(500, 1800)) + section.sample_uniform(0, 1)
    margin = 0.5 - 0.42 * np.sqrt(compute_ramp(segments, 0, 0.6)) + 0.05 * (segments < 0)
    ribbon = wall.shape_nm + section.roughness_nm < margin * (wall.outside_nm + wall.inside_nm)
    ribbon &= (segments > 0) & (wall.shape_nm < 0)
    contrast = section.blur_field(ribbon, 14) * (stain.membrane * section.sample_uniform(0.3, 0.75))
    return Deposits(ribbon * np.uint8(DepositSite.INTRAMEMBRANOUS), contrast, np.zeros_like(contrast))


def add_deposits(
    section: Section, stain: Stain, wall: Wall, pattern: DepositPattern, height_nm: float
) -> tuple[Wall, Deposits]:
    """Return `wall` widened to span deposits about `height_nm` high and their spikes, and the deposits."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    is_outer = pattern.site == DepositSite.SUBEPITHELIAL
    edge_nm = wall.outside_nm if is_outer else wall.inside_nm
    spike_height = uniform(*pattern.spike_height)
    spike_nm = log_uniform(35, 130) * (0.4 + min(spike_height, 1)) * (height_nm / 400) ** 0.4
    seeds = _draw_seeds(section, edge_nm, pattern, height_nm, faces_outward=is_outer)
    relief = section.sample_noise(max(height_nm * 0.45, 90))
    growth_nm = 25 + section.roughness_nm + np.maximum(height_nm * uniform(0.01, 0.07) * (relief + 1), 0)
    gap_nm = spike_nm * (uniform(0.1, 0.9) + 0.55 * section.sample_noise(height_nm))  # confluent if negative
    profiles = pack_profiles(section, seeds, growth_nm, gap_nm, meander_nm=height_nm * uniform(0.04, 0.12))
    embedding_nm = uniform(0, 0.45) * section.sample_bernoulli(0.6) * (wall.outside_nm + wall.inside_nm)
    is_deposit = (profiles.shape_nm < 0) & (edge_nm > embedding_nm * (1 + 0.5 * relief))
    # Rounding removes the corners of the partition, and noise makes old deposits cloudy.
    cloudiness = (
        uniform(0, 0.2) * section.sample_noise(max(height_nm * 0.3, 70)) * section.sample_bernoulli(0.6)
    )
    coverage = section.blur_field(is_deposit, height_nm * log_uniform(0.04, 0.14))
    is_deposit = coverage > np.clip(0.52 + cloudiness, 0.15, 0.97)
    if not is_deposit.any():
        return wall, create_empty_deposits(section)
    distance_nm = section.blur_field(section.compute_distance_nm(is_deposit), 12)
    reach_nm = (
        height_nm * spike_height * np.exp(uniform(0.1, 0.3) * section.sample_noise(log_uniform(200, 700)))
    )
    spikes = (distance_nm < (spike_nm + height_nm * uniform(0, 0.25)) * (1.2 + 0.4 * relief)) & (
        edge_nm < reach_nm
    )
    widened = section.smooth_region((edge_nm < 0) | spikes | (distance_nm < uniform(8, 25)), 25) < 0
    # Fill the holes that spikes enclose, so that no cell is painted inside the wall.
    _, labels, statistics, _ = cv2.connectedComponentsWithStats((~widened).view(np.uint8), connectivity=4)
    widened |= (statistics[:, cv2.CC_STAT_AREA] < (height_nm / section.nm_per_px) ** 2)[
        np.asarray(labels, np.int32)
    ] & (distance_nm < height_nm / 2)
    edge_nm = np.minimum(
        edge_nm, section.blur_field(section.compute_distance_nm(widened), 0.7 * section.nm_per_px)
    )
    wall = replace(wall, outside_nm=edge_nm) if is_outer else replace(wall, inside_nm=edge_nm)
    is_deposit &= wall.shape_nm <= 0

    count, labels = cv2.connectedComponents(is_deposit.view(np.uint8), connectivity=4)
    sites = np.full(count, DepositSite.INTRAMEMBRANOUS, np.uint8)
    sites[labels[edge_nm > -MAX_COVER_NM - section.nm_per_px]] = pattern.site
    sites[0] = 0
    density = sample_deposit_contrast(section, stain) * (
        1 + uniform(0.05, 0.35) * profiles.tone + 0.1 * relief
    )
    if pattern.resorbed_fraction:
        resorption = compute_ramp(0.15 * relief - profiles.tone + 2 * pattern.resorbed_fraction, 0.9, 1.15)
        lucency = uniform(0.2, 0.7) * (stain.resin - stain.membrane) * (1 + 7 * stain.cytoplasm)
        density -= resorption * (density + lucency)
    softness_nm = log_uniform(12, 25 + height_nm / 8)
    halo = compute_ramp(np.abs(distance_nm - 8), max(uniform(15, 35), section.nm_per_px), 0)
    halo *= compute_ramp(relief, uniform(-3, 0), 0.8) * section.sample_bernoulli(0.5)
    return wall, Deposits(sites[labels], density * compute_ramp(distance_nm, softness_nm, -softness_nm), halo)


def _draw_seeds(
    section: Section, edge_nm: np.ndarray, pattern: DepositPattern, height_nm: float, *, faces_outward: bool
) -> np.ndarray:
    """Return a canvas of domes and ovals on the boundary of `edge_nm`, each with its own value."""
    rng, uniform = section.rng, section.sample_uniform
    seeds = np.zeros(section.shape, np.float32)
    spacing_nm = height_nm * section.sample_log_uniform(*pattern.aspect_ratio) + 60
    occupancy = uniform(*pattern.occupancy)
    involvement = section.sample_noise(2500)
    involvement = involvement - involvement.mean() + (uniform(0, 1) if section.sample_bernoulli(0.35) else 3)
    lift = uniform(0.1, 0.5) if faces_outward else uniform(0, 0.3)  # the center's height; 0 gives a dome
    is_stacked = height_nm > 450 and pattern.spike_height[1] > 1 and section.sample_bernoulli(0.4)
    for contour in trace_contours(edge_nm):
        normals = contour.compute_normals(height_nm / 3 / section.nm_per_px)
        for row_offset in (0, 0.45)[: 1 + is_stacked]:
            breaks = contour.sample_breaks(section, spacing_nm * (0.7 if is_stacked else 1), 0.45)
            bounds = np.concatenate([[0], breaks, [len(contour.points) - 1]])
            for start, end in pairwise(bounds):
                center = (start + end) // 2
                if rng.random() > occupancy or get_values_at(involvement, contour.points[center]) < 0:
                    continue
                indices = (center + (end - start) * uniform(0.34, 0.5) * np.cos(OUTLINE_ANGLES)).astype(int)
                indices = indices.clip(start, end)
                size_nm = height_nm * rng.lognormal(-0.1, 0.22) * (0.6 if is_stacked else 1)
                offset_nm = size_nm * (lift + (1 - lift) * np.sin(OUTLINE_ANGLES)) + row_offset * height_nm
                polygon = contour.points[indices] + normals[indices] * offset_nm / section.nm_per_px
                fill_polygon(seeds, polygon, 1 - rng.random())
    return seeds


def shade_deposits(section: Section, stain: Stain, deposits: Deposits) -> np.ndarray:
    """Return the intensity to add to the membrane's."""
    granularity = section.sample_uniform(0, 0.14) * stain.grain
    halo = section.sample_uniform(0.1, 0.5) * (stain.resin - stain.membrane)
    return halo * deposits.halo - deposits.contrast * (1 + granularity)
