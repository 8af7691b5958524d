"""Simulated PAS sections of a needle biopsy, with known glomeruli and IFTA. They are schematic."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

GLASS, INTERSTITIUM, FIBROSIS = (243, 243, 242), (214, 170, 208), (205, 186, 222)
EPITHELIUM, LUMEN, MEMBRANE, NUCLEUS = (226, 178, 212), (242, 234, 241), (176, 78, 158), (84, 62, 140)
TUFT, SCLEROSIS = (192, 120, 184), (200, 104, 170)
TUBULE_SPACING_UM, NUCLEUS_COUNT_PER_MM2 = 58, 2500
OPEN_RADIUS_UM, SCLEROTIC_RADIUS_UM = (75, 110), (50, 70)
CORE_WIDTH_UM, SCAR_SIZE_UM = 1100, 700
PYRAMID_FACTOR, PYRAMID_TILE_PX = 4, 256


@dataclass(frozen=True)
class SimulatedGlomerulus:
    center: tuple[int, int]  # (x, y)
    radius_px: int
    is_sclerotic: bool


@dataclass(frozen=True)
class SimulatedSlide:
    pixels: np.ndarray  # 8-bit RGB
    nm_per_px: float
    glomeruli: tuple[SimulatedGlomerulus, ...]
    tissue: np.ndarray  # all of it is cortex
    mask: np.ndarray  # 1 is an open glomerulus, 2 a sclerotic one, and 3 IFTA

    @property
    def ifta_fraction(self) -> float:
        return float(np.count_nonzero(self.mask == 3) / np.count_nonzero(self.tissue))


def simulate_slide(
    seed: int,
    *,
    shape: tuple[int, int] = (800, 2400),
    nm_per_px: float = 2000.0,
    glomerulus_count: int = 14,
    sclerotic_fraction: float = 0.25,
    ifta_fraction: float = 0.2,
) -> SimulatedSlide:
    """Simulate one core across an image of `shape`. Glomeruli that do not fit are omitted."""
    rng, px_per_um = np.random.default_rng(seed), 1000 / nm_per_px
    rows, cols = np.ogrid[: shape[0], : shape[1]]
    half_width_px = min(CORE_WIDTH_UM * px_per_um / 2, 0.4 * shape[0])
    axis_rows = shape[0] / 2 + 0.05 * shape[0] * np.sin(cols / (900 * px_per_um) + rng.uniform(0, 6))
    tissue = (np.abs(rows - axis_rows) < half_width_px) & (np.abs(cols - shape[1] / 2) < 0.47 * shape[1])
    scar_shape = [round(side / (SCAR_SIZE_UM * px_per_um)) + 2 for side in shape]
    scar_field = cv2.resize(rng.random(scar_shape, np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)
    is_scarred = (
        tissue & (scar_field < np.quantile(scar_field[tissue][::50], ifta_fraction)) & (ifta_fraction > 0)
    )
    pixels = np.where(is_scarred[..., None], *np.array([FIBROSIS, INTERSTITIUM], np.uint8))
    _draw_tubules(pixels, is_scarred, px_per_um, rng)
    _draw_dots(pixels, (0, 0), shape[::-1], NUCLEUS_COUNT_PER_MM2, 3 * px_per_um, NUCLEUS, px_per_um, rng)
    glomeruli = _place_glomeruli(tissue, glomerulus_count, sclerotic_fraction, px_per_um, rng)
    mask = is_scarred * np.uint8(3)
    for glomerulus in glomeruli:
        _draw_glomerulus(pixels, glomerulus, px_per_um, rng)
        cv2.circle(mask, glomerulus.center, glomerulus.radius_px, 1 + glomerulus.is_sclerotic, -1)
    pixels[~tissue] = GLASS
    stain_curve = 255 * (np.arange(256)[:, None, None] / 255) ** (
        rng.lognormal(0, 0.15) * rng.lognormal(0, 0.02, 3)
    )
    pixels = cv2.GaussianBlur(cv2.LUT(pixels, stain_curve.astype(np.uint8)), (0, 0), 1.4 * px_per_um)
    return SimulatedSlide(pixels, nm_per_px, tuple(glomeruli), tissue, mask)


def _draw_tubules(
    pixels: np.ndarray, is_scarred: np.ndarray, px_per_um: float, rng: np.random.Generator
) -> None:
    """Draw tubules back to back, and in scars fewer and smaller ones with thick basement membranes."""
    spacing_px = TUBULE_SPACING_UM * px_per_um
    grid = np.mgrid[0 : pixels.shape[0] : spacing_px, 0 : pixels.shape[1] : spacing_px].reshape(2, -1).T
    centers = (grid + rng.normal(0, 0.15 * spacing_px, grid.shape)).clip(0, np.subtract(is_scarred.shape, 1))
    for (row, col), (length, width, angle, survival) in zip(
        centers, rng.random((len(centers), 4)), strict=True
    ):
        is_atrophic = is_scarred[int(row), int(col)]
        if is_atrophic and survival < 0.35:
            continue
        size = np.array([1 + 0.4 * length, 0.8 + 0.2 * width]) * spacing_px * (0.5 if is_atrophic else 1)
        for fraction, color in ((1, MEMBRANE), (0.68 if is_atrophic else 0.92, EPITHELIUM), (0.35, LUMEN)):
            cv2.ellipse(pixels, ((col, row), size * fraction, 180 * angle), color, -1, cv2.LINE_AA)


def _draw_dots(
    pixels: np.ndarray,
    start: tuple[int, ...],
    stop: tuple[int, ...],
    count_per_mm2: float,
    radius_px: float,
    color: tuple[int, int, int],
    px_per_um: float,
    rng: np.random.Generator,
) -> None:
    area_mm2 = np.prod(np.subtract(stop, start)) / (1000 * px_per_um) ** 2
    for center in rng.integers(start, stop, (round(count_per_mm2 * area_mm2), 2)).tolist():
        cv2.circle(pixels, center, max(round(radius_px), 1), color, -1)


def _place_glomeruli(
    tissue: np.ndarray, count: int, sclerotic_fraction: float, px_per_um: float, rng: np.random.Generator
) -> list[SimulatedGlomerulus]:
    clearance = cv2.distanceTransform(tissue.view(np.uint8), cv2.DIST_L2, 3)
    glomeruli: list[SimulatedGlomerulus] = []
    for x, y in rng.integers(0, tissue.shape[::-1], (200 * count, 2)).tolist():
        is_sclerotic = len(glomeruli) < round(count * sclerotic_fraction)
        radius_px = round(rng.uniform(*(SCLEROTIC_RADIUS_UM if is_sclerotic else OPEN_RADIUS_UM)) * px_per_um)
        is_apart = all(
            np.hypot(x - each.center[0], y - each.center[1]) > 1.3 * (radius_px + each.radius_px)
            for each in glomeruli
        )
        if len(glomeruli) < count and is_apart and clearance[y, x] > 1.2 * radius_px:
            glomeruli.append(SimulatedGlomerulus((x, y), radius_px, is_sclerotic))
    return glomeruli


def _draw_glomerulus(
    pixels: np.ndarray, glomerulus: SimulatedGlomerulus, px_per_um: float, rng: np.random.Generator
) -> None:
    (x, y), radius_px, is_open = glomerulus.center, glomerulus.radius_px, not glomerulus.is_sclerotic
    side_px = 2 * radius_px + 1
    tuft = np.full((side_px, side_px, 3), TUFT if is_open else SCLEROSIS, np.uint8)
    if is_open:
        _draw_dots(tuft, (0, 0), tuft.shape[:2], 4000, 5 * px_per_um, LUMEN, px_per_um, rng)
    _draw_dots(tuft, (0, 0), tuft.shape[:2], 6000 if is_open else 700, 3 * px_per_um, NUCLEUS, px_per_um, rng)
    cv2.circle(pixels, (x, y), radius_px, MEMBRANE, -1, cv2.LINE_AA)
    cv2.circle(pixels, (x, y), round(0.95 * radius_px), LUMEN, -1, cv2.LINE_AA)
    is_tuft = np.hypot(*(np.indices(tuft.shape[:2]) - radius_px)) <= radius_px * (0.84 if is_open else 0.97)
    pixels[y - radius_px : y + radius_px + 1, x - radius_px : x + radius_px + 1][is_tuft] = tuft[is_tuft]


def write_pyramid(path: Path, pixels: np.ndarray, nm_per_px: float | None, *, level_count: int = 3) -> None:
    """Write RGB `pixels` as a tiled, pyramidal TIFF that states `nm_per_px`, unless that is None."""
    import tifffile

    with tifffile.TiffWriter(path) as tiff:
        for level in range(level_count):
            factor = PYRAMID_FACTOR**level
            tiff.write(
                cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA),
                tile=(PYRAMID_TILE_PX,) * 2,
                compression="jpeg",
                subfiletype=min(level, 1),
                resolution=(1e7 / (nm_per_px * factor),) * 2 if nm_per_px else None,
                resolutionunit="centimeter" if nm_per_px else None,
                metadata=None,
            )
