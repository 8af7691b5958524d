"""The basement membrane: its edges, its tilt in the section, and its texture."""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.simulation.section import Section, compute_ramp
from gbmcore.simulation.stain import Stain

MAX_TILT_DEGREES = 70


@dataclass(frozen=True)
class Wall:
    """A band around a center line. Distances are signed, and measured in the plane of the section."""

    depth_nm: np.ndarray  # from the center line; negative towards the lumen
    outside_nm: np.ndarray  # beyond the epithelial edge
    inside_nm: np.ndarray  # beyond the endothelial edge
    slope: np.ndarray  # the tangent of the wall's tilt from a perpendicular section
    lamellation: np.ndarray  # from 0 (homogeneous) to 1 (basket weave)

    @property
    def stretch(self) -> np.ndarray:
        """The apparent width of a layer divided by its thickness, which is 1 / cos(tilt)."""
        return np.sqrt(1 + self.slope * self.slope)

    @property
    def shape_nm(self) -> np.ndarray:
        return np.maximum(self.outside_nm, self.inside_nm)


def compute_depth_gradient(section: Section, depth_nm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column components of the outward normal. They vanish midway between two walls."""
    scale = 1 / (8 * section.nm_per_px)
    return (
        cv2.Sobel(depth_nm, cv2.CV_32F, 0, 1, scale=scale, borderType=cv2.BORDER_REPLICATE),
        cv2.Sobel(depth_nm, cv2.CV_32F, 1, 0, scale=scale, borderType=cv2.BORDER_REPLICATE),
    )


def sample_wall(
    section: Section, depth_nm: np.ndarray, thickness_nm: float, *, typical: bool, lamellated: bool = False
) -> Wall:
    """Sample a sheet about `thickness_nm` thick, sectioned at an angle that varies along `depth_nm` = 0."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    is_oblique = not (typical or lamellated) and section.sample_bernoulli(0.35)
    tilt_degrees = section.sample_noise(log_uniform(2000, 5000) + 3 * thickness_nm)
    tilt_degrees = tilt_degrees * (
        8 if typical or lamellated else uniform(20, 40) if is_oblique else uniform(8, 20)
    )
    # A thick sheet curves out of the section before a grazing cut can widen it much.
    max_degrees = min(MAX_TILT_DEGREES, float(np.degrees(np.arccos(thickness_nm / (thickness_nm + 900)))))
    slope = np.tan(np.tanh(tilt_degrees / max_degrees) * float(np.radians(max_degrees)))
    spread = 0.06 if typical else log_uniform(0.03, 0.2)
    variation = spread * section.sample_noise(log_uniform(900, 3000) + thickness_nm)
    half_nm = thickness_nm / 2 * np.exp(variation) * np.sqrt(1 + slope * slope)
    ragged_nm = min(thickness_nm, 500) * (0.015 if typical else log_uniform(0.006, 0.045))
    outside_nm = depth_nm - half_nm + ragged_nm * section.sample_noise(log_uniform(110, 450))
    inside_nm = (
        -depth_nm - half_nm + log_uniform(1, 2.2) * ragged_nm * section.sample_noise(log_uniform(110, 450))
    )
    lamellation = np.zeros(section.shape, np.float32)
    if lamellated:
        lamellation = compute_ramp(section.sample_noise(2500) + uniform(0.2, 2), -0.25, 0.25)
        lamellation *= compute_ramp(np.abs(slope), 0.9, 0.6)  # an oblique section blurs the lamellae away
    if lamellated or (not typical and section.sample_bernoulli(0.1)):  # a scalloped epithelial edge
        scallops = np.maximum(section.sample_noise(log_uniform(220, 600)) - uniform(-0.3, 0.8), 0)
        outside_nm -= (
            min(thickness_nm, 450) * uniform(0.1, 0.45) * scallops * (lamellation if lamellated else 1)
        )
    return Wall(depth_nm, outside_nm, inside_nm, slope, lamellation)


def sample_membrane_texture(section: Section, stain: Stain, wall: Wall, *, typical: bool) -> np.ndarray:
    """Return the intensity of the lamina densa and the laminae rarae, valid within `wall`."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    width_nm = np.maximum(-wall.outside_nm - wall.inside_nm, 1)
    grayscale = stain.membrane + stain.matrix
    pallor = log_uniform(0.05, 0.3) if section.sample_bernoulli(0.45) else uniform(-0.01, 0.05)
    pallor = min(pallor, stain.resin - stain.membrane - 0.03)
    irregularity = section.sample_noise(log_uniform(60, 400))
    for edge_nm, min_pallor in ((wall.outside_nm, 0.5), (wall.inside_nm, 0.1)):
        rara_nm = np.minimum(log_uniform(18, 65), 0.27 * width_nm) * np.exp(0.2 * irregularity)
        softness = log_uniform(0.2, 0.9)
        rara = compute_ramp(edge_nm / rara_nm, -1 - softness, -1 + softness)
        grayscale += pallor * uniform(min_pallor, 1.1) * rara * (1 + 5 * stain.cytoplasm)
    transverse = np.clip((wall.outside_nm - wall.inside_nm) / width_nm, -1, 1)
    if section.sample_bernoulli(0.5):  # darker in its core, or towards one side
        shading = uniform(-0.04, 0.04) * transverse + uniform(-0.03, 0.09) * (transverse**2 - 0.4)
        grayscale += shading * (1 + 0.5 * section.sample_noise(1500))
    if typical:
        return grayscale
    if section.sample_bernoulli(0.3):
        grayscale += uniform(0, 0.012) * section.sample_layered_noise(
            wall.depth_nm, log_uniform(25, 120), 700
        )
    if section.sample_bernoulli(0.2):  # flocculent widening of the lamina rara interna
        lucency = compute_ramp(
            uniform(0.2, 0.5) * section.sample_noise(log_uniform(400, 1500)) - transverse, 0.4, 0.8
        )
        grayscale += lucency * (uniform(0.2, 0.6) * (stain.resin - stain.membrane) + 0.7 * stain.cytoplasm)
    if section.sample_bernoulli(0.1):  # entrapped cell debris
        grayscale += uniform(0.3, 0.8) * stain.organelles * compute_ramp(section.sample_noise(500), 0.8, 1.4)
    if wall.lamellation.any():
        grayscale += wall.lamellation * _sample_basket_weave(section, stain, wall)
    return grayscale


def _sample_basket_weave(section: Section, stain: Stain, wall: Wall) -> np.ndarray:
    """Return an additive texture of branching dense lamellae around lucent spaces that hold granules."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    across_nm = max(log_uniform(35, 80), 2.2 * section.nm_per_px)
    depth_nm = (wall.outside_nm - wall.inside_nm) / 2 + uniform(0.1, 0.4) * across_nm * section.sample_noise(
        170
    )
    layers = section.sample_layered_noise(depth_nm, across_nm, across_nm * log_uniform(3, 10))
    lucency = (
        compute_ramp(np.abs(layers), 0.1, 0.9)
        if section.sample_bernoulli(0.5)
        else compute_ramp(layers, -0.6, 0.4)
    )
    granules = compute_ramp(section.sample_noise(uniform(30, 55)), uniform(1.3, 2.4), 2.6)
    contrast = max(log_uniform(0.5, 1.1) * (stain.resin - stain.membrane), uniform(0.14, 0.24))
    return contrast * (lucency * (1 + 4 * stain.cytoplasm - 2 * granules) - uniform(0.2, 0.6))
