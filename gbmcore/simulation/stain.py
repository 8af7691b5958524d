"""The appearance of each structure under one laboratory's fixation and staining."""

from dataclasses import dataclass

import numpy as np

from gbmcore.simulation.section import Section, compute_ramp
from gbmcore.simulation.shapes import sample_blobs, sample_strands


@dataclass(frozen=True)
class Stain:
    """The mean intensity of each structure, and the textures that are added to them."""

    resin: float
    membrane: float
    foot: float
    podocyte: float
    endothelium: float
    outline: float
    cytoplasm: np.ndarray
    organelles: np.ndarray
    matrix: np.ndarray
    grain: np.ndarray  # fine noise of unit SD, like ribosomes or chromatin


def sample_stain(section: Section, *, typical: bool) -> Stain:
    """Sample a stain whose cells are darker than the membrane, paler, or distinct only by their outline."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    membrane = uniform(0.48, 0.62) if typical else uniform(0.3, 0.76)
    if typical:
        foot = membrane - uniform(0.14, 0.3)
    elif section.sample_bernoulli(0.6):
        foot = membrane * (1 - log_uniform(0.1, 0.55))
    else:
        foot = min(membrane + uniform(-0.06, 0.06) + uniform(0, 0.16) * section.sample_bernoulli(0.4), 0.8)
    is_low_contrast = foot > membrane - 0.07
    outline = uniform(0.1, 0.36) if is_low_contrast else log_uniform(0.04, 0.3)
    granularity = log_uniform(0.02, 0.05) if typical else log_uniform(0.022, 0.085)
    grain = section.sample_noise(max(log_uniform(13, 36), 0.8 * section.nm_per_px))
    clumps = section.sample_noise(log_uniform(40, 110))
    shading = section.sample_noise(log_uniform(160, 600))
    speckle = grain + uniform(0, 0.6) * clumps
    speckle -= uniform(0, 1.5) * np.maximum(speckle - 0.8, 0)  # stained granules skew the distribution
    return Stain(
        resin=uniform(max(membrane + 0.15, foot + 0.12, 0.72), 1.0),
        membrane=membrane,
        foot=foot,
        podocyte=min(foot + uniform(-0.04, 0.1 if typical else 0.22), 0.82),
        endothelium=min(foot + uniform(-0.08, 0.06 if typical else 0.2), 0.82),
        outline=outline,
        cytoplasm=granularity * (speckle + uniform(0.1, 0.5) * clumps) + uniform(0.008, 0.035) * shading,
        organelles=_sample_organelles(section, log_uniform(0.55, 1.4) * (0.6 * outline + granularity + 0.03)),
        matrix=granularity
        * log_uniform(0.1, 0.4 if typical else 0.8)
        * section.sample_noise(log_uniform(9, 28))
        + log_uniform(0.002, 0.008 if typical else 0.018) * section.sample_noise(log_uniform(45, 250))
        + log_uniform(0.004, 0.03) * section.sample_noise(log_uniform(600, 2500)),
        grain=grain,
    )


def _sample_organelles(section: Section, contrast: float) -> np.ndarray:
    """Return an additive texture of mitochondria, vesicles, cisternae and filament bundles."""
    log_uniform = section.sample_log_uniform
    patches = section.sample_noise(log_uniform(500, 1500))
    crowded = patches > section.sample_uniform(-1.2, 0.5)
    bodies = sample_blobs(section, crowded, log_uniform(1.5, 16), (22, 75))
    sample_blobs(section, None, log_uniform(0.3, 2.2), (70, 210), max_aspect_ratio=3, canvas=bodies)
    is_body = bodies > 0
    coverage = section.blur_field(is_body, max(11, 0.55 * section.nm_per_px))
    texture = is_body * (2.2 * bodies * bodies - 0.85) - 3 * coverage * (1 - coverage)
    cisternae = sample_strands(section, crowded, log_uniform(2, 25), log_uniform(90, 280)) > 0
    lines = section.blur_field(cisternae, 9) * (max(24, section.nm_per_px) / section.nm_per_px)
    if section.sample_bernoulli(0.5):  # dilated: a pale lumen between two membranes
        lines = (section.blur_field(lines, 24) - 0.75 * lines) * 3
    texture -= lines * min(20 / section.nm_per_px, 1)
    if section.sample_bernoulli(0.35):
        filaments = section.sample_layered_noise(patches * 500, log_uniform(18, 45), 500)
        texture += 0.22 * filaments * compute_ramp(patches, 0.3, -0.5)
    return contrast * texture
