"""The section's finite thickness, and the artifacts of cutting and staining it."""

import cv2
import numpy as np

from gbmcore.simulation.section import Section, compute_ramp
from gbmcore.simulation.shapes import sample_blobs
from gbmcore.simulation.wall import Wall, compute_depth_gradient

SECTION_THICKNESS_NM = (60, 95)


def project_section(section: Section, wall: Wall | None, *, typical: bool) -> None:
    """Average the tissue over the section's thickness, through which tilted structures shift sideways."""
    thickness_px = section.sample_uniform(*SECTION_THICKNESS_NM) / section.nm_per_px
    tilt = 0.15 if typical else section.sample_log_uniform(0.08, 0.45)
    slopes = [tilt * section.sample_noise(700) for _ in range(2)]
    if wall is not None:
        weight = wall.slope * compute_ramp(wall.shape_nm, 700, 200)
        for slope, normal in zip(slopes, compute_depth_gradient(section, wall.depth_nm), strict=True):
            slope += weight * normal
    rows, cols = section.coordinates
    projection = section.grayscale.copy()
    heights = (-0.4, -0.2, 0.2, 0.4)
    for height in heights:
        projection += cv2.remap(
            section.grayscale,
            cv2.scaleAdd(slopes[1], height * thickness_px, cols),
            cv2.scaleAdd(slopes[0], height * thickness_px, rows),
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REPLICATE,
        )
    projection /= len(heights) + 1
    # Granules are not sheets, so tilt does not smear them: restore the variance that averaging removed.
    lost = section.blur_field(np.minimum(np.abs(section.grayscale - projection), 0.06), 50)
    section.grayscale = projection + 1.3 * lost * section.sample_noise(max(25, 1.2 * section.nm_per_px))


def add_artifacts(section: Section) -> np.ndarray:
    """Add knife marks, chatter, dirt, holes and folds, and return the mask of the tissue that they hide."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    occluded = np.zeros(section.shape, bool)
    if section.sample_bernoulli(0.3):  # knife marks
        marks = section.sample_noise(max(log_uniform(25, 300), 1.5 * section.nm_per_px), stretch=300)
        marks = marks * compute_ramp(np.abs(marks), uniform(0, 2), 2.4)
        section.grayscale *= 1 + log_uniform(0.015, 0.09) * marks
    if section.sample_bernoulli(0.1):  # chatter
        ripples = section.sample_noise(log_uniform(120, 500), stretch=uniform(4, 12))
        section.grayscale *= 1 + uniform(0.02, 0.08) * ripples * compute_ramp(section.grayscale, 0.3, 0.9)
    if section.sample_bernoulli(0.2):  # thin spots in the resin
        spots = sample_blobs(section, None, log_uniform(0.05, 0.6), (30, 130))
        section.grayscale += uniform(0.1, 0.35) * section.blur_field(spots, log_uniform(15, 60))
    if section.sample_bernoulli(0.25):  # stain precipitate
        specks = sample_blobs(section, None, log_uniform(0.03, 1.5), (8, log_uniform(15, 110)), curvature=0.6)
        section.grayscale *= 1 - section.blur_field(np.sqrt(specks), 8)
    if section.sample_bernoulli(0.06):  # holes, or large particles of dirt
        particles = sample_blobs(section, None, 0.03, (100, 500), max_aspect_ratio=4, curvature=0.6) > 0
        shape_nm = section.smooth_region(particles, 50) + 2 * section.roughness_nm
        section.paint_shape(shape_nm, 1.1 if section.sample_bernoulli(0.5) else 0.03, outline=0.3)
        occluded |= shape_nm < 0
    if section.sample_bernoulli(0.06):  # a fold triples the section
        offset_nm = 7000 * np.abs(section.sample_noise(7000, stretch=9))
        width_nm = log_uniform(60, 350) * (1 + 0.5 * section.sample_noise(2500))
        fold, transmission = compute_ramp(offset_nm - width_nm, 25, -25), uniform(0.2, 0.75)
        section.grayscale *= 1 - (1 - transmission) * fold
        occluded |= (fold > 0.5) & (transmission < 0.45)
    return occluded
