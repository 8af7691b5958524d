"""Foot processes and filtration slits, from intact to effaced."""

from dataclasses import dataclass

import numpy as np

from gbmcore.simulation.cells import paint_cells
from gbmcore.simulation.contours import Contour, trace_contours
from gbmcore.simulation.section import Section, compute_ramp, intersect_shapes
from gbmcore.simulation.shapes import fill_polygon, get_values_at, pack_profiles
from gbmcore.simulation.stain import Stain
from gbmcore.simulation.wall import Wall

SOLE_HEIGHT_NM = 45
MAX_INTACT_WIDTH_NM = 900  # a wider process is drawn as a sheet
STALK_POSITIONS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class FootProcesses:
    shape_nm: np.ndarray
    tone: np.ndarray
    slits: np.ndarray  # N×2 (row, col)
    slit_depth_nm: np.ndarray  # the height above the membrane at which a slit opens into the urinary space


@dataclass(frozen=True)
class _Style:
    """The distribution of one field's foot-process shapes."""

    height_px: float
    sheet_px: np.ndarray  # the height of effaced cytoplasm
    lean: np.ndarray  # the angle from the wall's normal, in radians
    stalk_probability: float
    arch_probability: float


def sample_foot_processes(
    section: Section, wall: Wall, *, spacing_nm: float, effaced_fraction: float
) -> FootProcesses:
    """Sample slits `spacing_nm` apart on average, except on `effaced_fraction` of the epithelial edge."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    relief = uniform(0.2, 0.55) * section.sample_noise(log_uniform(400, 1400))
    relief += uniform(0.05, 0.25) * section.sample_noise(190)
    style = _Style(
        height_px=log_uniform(90, 360) / section.nm_per_px,
        sheet_px=log_uniform(90, 600) / section.nm_per_px * np.exp(relief),
        lean=uniform(0.1, 0.6) * section.sample_noise(1500),
        stalk_probability=uniform(0.05, 0.75),
        arch_probability=uniform(0, 0.3),
    )
    contours = trace_contours(wall.outside_nm)
    integrity = section.sample_noise(log_uniform(1500, 4000))
    threshold = -np.inf
    if contours and effaced_fraction > 0:
        edge = np.concatenate([contour.points for contour in contours])
        threshold = float(np.quantile(get_values_at(integrity, edge), effaced_fraction))
    spread = uniform(0.45, 0.85)
    seeds, soles = np.zeros((2, *section.shape), np.float32)
    slits = [np.zeros(0, complex)]
    for contour in contours:
        breaks = contour.sample_breaks(section, spacing_nm, spread)
        breaks = breaks[get_values_at(integrity, contour.points[breaks]) > threshold]
        if contour.is_closed and len(breaks) == 1:  # a process does not border on itself
            breaks = breaks[:0]
        _draw_processes(section, style, contour, breaks, wall.stretch, seeds, soles)
        slits.append(contour.points[breaks])
    np.copyto(seeds, soles, where=soles > 0)
    seeds *= wall.outside_nm > -section.nm_per_px

    # Soles flare until they nearly touch, so the cleft between two processes narrows to the slit.
    slit_nm = uniform(25, 60) if section.sample_bernoulli(0.5) else uniform(0, 25)
    variation = section.sample_noise(260)
    slit_depth_nm = log_uniform(18, 75) * np.exp(0.45 * variation)
    opening = np.sqrt(compute_ramp(wall.outside_nm - slit_depth_nm, 0, log_uniform(45, 170)))
    cleft_nm = log_uniform(45, 130) if section.sample_bernoulli(0.9) else uniform(10, 45)
    gap_nm = (slit_nm + max(cleft_nm - slit_nm, 0) * opening) * (1 - 0.2 * variation)
    is_crowded = section.sample_bernoulli(0.25)
    growth_nm = (log_uniform(60, 200) if is_crowded else uniform(30, 50)) + section.roughness_nm
    profiles = pack_profiles(section, seeds, growth_nm, gap_nm)
    shape_nm = intersect_shapes(profiles.shape_nm, -wall.outside_nm, uniform(8, 30))
    points = np.concatenate(slits)
    return FootProcesses(shape_nm, profiles.tone, np.stack([points.imag, points.real], 1), slit_depth_nm)


def _draw_processes(
    section: Section,
    style: _Style,
    contour: Contour,
    breaks: np.ndarray,
    stretch: np.ndarray,
    seeds: np.ndarray,
    soles: np.ndarray,
) -> None:
    """Draw the process between each two `breaks` on `seeds`, and its base on `soles`, with its own value."""
    rng, nm_per_px, points = section.rng, section.nm_per_px, contour.points
    normals, axes = (contour.compute_normals(sigma_nm / nm_per_px) for sigma_nm in (30, 160))
    lean, sheet_px, elongation = (
        get_values_at(field, points) for field in (style.lean, style.sheet_px, stretch)
    )
    bounds = np.concatenate([[0], breaks, [len(points) - 1]])
    count = len(bounds) - 1
    values = 0.01 + 0.33 * (np.arange(count) % 2) + 0.65 * rng.random(count)  # two podocytes interdigitate
    centers = (bounds[:-1] + bounds[1:]) // 2
    is_arched = np.zeros(count, bool)
    for index in range(1, count - 2):
        span_nm = (bounds[index + 1] - bounds[index]) * nm_per_px
        if span_nm < 550 and not is_arched[index - 1] and section.sample_bernoulli(style.arch_probability):
            is_arched[index], values[index + 1] = True, values[index - 1]
    if contour.is_closed:
        values[-1] = values[0]
    for index, value in enumerate(values):
        start, end, center = bounds[index], bounds[index + 1], centers[index]
        width_px = end - start
        indices = np.linspace(start, end, int(width_px / max(25 / nm_per_px, 1.5)) + 3).astype(int)
        base = points[indices]
        fill_polygon(
            soles, np.concatenate([base + normals[indices] * (SOLE_HEIGHT_NM / nm_per_px), base[::-1]]), value
        )
        margin_px = np.minimum(indices - start, end - indices)
        if width_px * nm_per_px > MAX_INTACT_WIDTH_NM:
            height_px = (
                sheet_px[indices] * np.minimum(margin_px * (nm_per_px / rng.uniform(40, 350)), 1) ** 0.7
            )
        else:
            dome = np.sin(np.pi * margin_px / max(width_px, 1)) ** section.sample_log_uniform(0.3, 2.5)
            height_px = dome * style.height_px * rng.lognormal(0, 0.45) * (0.4 if is_arched[index] else 1)
        rotation = np.exp(1j * np.clip(lean[center] + rng.normal(0, 0.2), -0.9, 0.9))
        top = base + axes[indices] * rotation * height_px * elongation[center]
        fill_polygon(seeds, np.concatenate([top, base[::-1]]), value)
        if is_arched[index]:
            arch = np.linspace(centers[index - 1], centers[index + 1], len(STALK_POSITIONS)).astype(int)
            rise_px = (rng.uniform(170, 300) / nm_per_px + height_px.max()) * np.sin(
                np.pi * STALK_POSITIONS
            ) ** 0.6
            radius_px = section.sample_log_uniform(15, 130) / nm_per_px * np.sin(np.pi * STALK_POSITIONS)
            spine = points[arch] + axes[arch] * (rise_px + radius_px)
            _draw_tube(seeds, spine, radius_px + 10 / nm_per_px, values[index - 1])
            continue
        for _ in range(rng.binomial(1 + int(width_px * nm_per_px / 700), style.stalk_probability)):
            root = start + int(
                width_px * (rng.uniform(0.4, 0.6) if width_px * nm_per_px < 500 else rng.random())
            )
            length_px = (style.height_px + section.sample_log_uniform(80, 650) / nm_per_px) * elongation[root]
            _draw_stalk(section, seeds, points[root], axes[root] * rotation * length_px, value)


def _draw_stalk(section: Section, seeds: np.ndarray, root: complex, extent: complex, value: float) -> None:
    """Draw a curved stalk from `root` along `extent`, which may widen into a club."""
    bend = section.rng.normal(0, 0.8) * STALK_POSITIONS**1.5
    spine = root + extent * np.cumsum(np.exp(1j * bend)) / len(bend)
    club_nm = section.sample_log_uniform(25, 190) * section.sample_bernoulli(0.55)
    radius_nm = section.sample_log_uniform(8, 55) + club_nm * np.sin(np.pi * STALK_POSITIONS**2.2) ** 2
    _draw_tube(seeds, spine, radius_nm / section.nm_per_px, value)


def _draw_tube(seeds: np.ndarray, spine: np.ndarray, radius_px: np.ndarray, value: float) -> None:
    offsets = 1j * radius_px * np.exp(1j * np.angle(np.gradient(spine)))
    fill_polygon(seeds, np.concatenate([spine + offsets, (spine - offsets)[::-1]]), value)


def paint_foot_processes(section: Section, stain: Stain, wall: Wall, feet: FootProcesses) -> None:
    """Paint the slit diaphragms and `feet`, with actin mats that resemble subepithelial deposits."""
    uniform, log_uniform = section.sample_uniform, section.sample_log_uniform
    height_nm = wall.outside_nm
    # Within the section's thickness a slit overlaps the adjacent soles, so it is seldom as pale as resin.
    slit = stain.membrane + uniform(-0.1, 0.12)
    section.blend_layer(slit, compute_ramp(height_nm - uniform(0.3, 1) * feet.slit_depth_nm, 20, -5))
    if section.sample_bernoulli(0.6):
        diaphragm = compute_ramp(np.abs(height_nm - 0.7 * feet.slit_depth_nm), max(16, section.nm_per_px), 0)
        section.grayscale -= uniform(0.3, 1.1) * stain.outline * diaphragm
    paling = (stain.podocyte - stain.foot) * compute_ramp(height_nm, 60, log_uniform(200, 800))
    grayscale = stain.foot + paling + log_uniform(0.015, 0.1) * feet.tone
    if section.sample_bernoulli(0.6):
        patches = section.sample_noise(log_uniform(130, 600)) + 0.25 * stain.grain
        mat_nm = log_uniform(70, 330) * (1 + 0.3 * patches)
        mat = compute_ramp(height_nm - mat_nm, 40, -log_uniform(20, 120))
        mat *= compute_ramp(patches, uniform(-2.5, 0.2), 0.9) * compute_ramp(height_nm, uniform(-60, 30), 50)
        grayscale *= 1 - log_uniform(0.12, 0.65) * mat
    paint_cells(section, stain, feet.shape_nm, grayscale, organelles=uniform(0.3, 1))
