"""Overlay rendering: the mask, its medial axis colored by thickness, the barrier's labels and a legend."""

from collections.abc import Sequence

import cv2
import numpy as np

from gbmcore.imaging.barrier import BarrierLabels, DepositSite, WallFlag
from gbmcore.imaging.calibration import PixelSize
from gbmcore.morphometry.curves import compute_arc_length, find_runs
from gbmcore.morphometry.profile import Profile

CONTOUR_COLOR = (86, 180, 233)
SLIT_COLOR = (0, 255, 127)
DEPOSIT_COLORS = {
    DepositSite.SUBEPITHELIAL: (255, 64, 64),
    DepositSite.INTRAMEMBRANOUS: (255, 160, 0),
    DepositSite.SUBENDOTHELIAL: (0, 90, 255),
    DepositSite.MESANGIAL: (200, 120, 255),
}
DEPOSIT_OPACITY = 0.3
LAMELLATION_COLOR = (255, 255, 0)
UNRESOLVED_COLOR = (0, 110, 110)
WHITE = (255, 255, 255)
BLACK = (0, 0, 0)
LEGEND_STEP_NM = 50
_NOMINAL_SIDE_PX = 1100  # lines and text scale with the image, so that their displayed size is constant
# Plasma is ordered for color-blind readers; its darkest quarter would be invisible on a micrograph.
COLORMAP = cv2.applyColorMap(np.arange(69, 256, 6, dtype=np.uint8)[:, None], cv2.COLORMAP_PLASMA)[:, 0, ::-1]
_SLIT_ENTRY = ("filtration slit", SLIT_COLOR)
_FLAG_ENTRIES = {
    WallFlag.SLITS_UNRESOLVED: ("slits unresolved", UNRESOLVED_COLOR),
    WallFlag.LAMELLATED: ("lamellation", LAMELLATION_COLOR),
}

type Color = tuple[int, int, int]  # RGB


def render_overlay(
    pixels: np.ndarray,
    mask: np.ndarray,
    profile: Profile | None,
    pixel_size: PixelSize | None,
    *,
    barrier: BarrierLabels | None = None,
    slits: np.ndarray | None = None,
    color_range_nm: tuple[float, float] | None = None,
    show_legend: bool = True,
    annotation_scale: float = 1,
) -> np.ndarray:
    """Return an RGB overlay of the size of `pixels`. Excluded samples of `profile` are dotted in white.

    `slits` replaces those of `barrier`, to show only the counted ones. `color_range_nm` gives overlays
    one color scale. `annotation_scale` enlarges the lines, legend and scale bar of an image printed small.
    """
    image = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    scale = annotation_scale * max(0.6, max(pixels.shape) / _NOMINAL_SIDE_PX)
    _draw_outline(image, mask, CONTOUR_COLOR, 1.2 * scale)
    legend_entries = [] if barrier is None else _draw_barrier(image, mask, barrier, slits, scale)
    if profile is not None:
        low_nm, high_nm = color_range_nm or compute_color_range_nm([profile])
        _draw_axis(image, profile, low_nm, high_nm, scale)
        if show_legend:
            _draw_legend(image, low_nm, high_nm, scale)
    if show_legend:
        _draw_barrier_legend(image, legend_entries, 0 if profile is None else 34 * scale, scale)
    if pixel_size is not None:
        _draw_scale_bar(image, pixel_size.nm_per_px, scale)
    return image


def compute_color_range_nm(profiles: Sequence[Profile]) -> tuple[float, float]:
    """Return round limits that span the 2nd to the 98th percentile of the measured widths of `profiles`."""
    widths_nm = np.concatenate([profile.thickness_nm[profile.measured] for profile in profiles])
    low, high = np.percentile(widths_nm, [2, 98]) // LEGEND_STEP_NM + (0, 1)
    return float(low * LEGEND_STEP_NM), float(high * LEGEND_STEP_NM)


def list_barrier_legend(barrier: BarrierLabels) -> list[tuple[str, Color]]:
    """Return the label and color of each kind of mark that `barrier` has."""
    flags = [entry for flag, entry in _FLAG_ENTRIES.items() if barrier.select_flagged(flag).any()]
    sites = [_get_deposit_entry(site) for site in DepositSite if (barrier.deposits == site.value).any()]
    return [*([_SLIT_ENTRY] if len(barrier.slits) else []), *flags, *sites]


def _get_deposit_entry(site: DepositSite) -> tuple[str, Color]:
    return f"{site.name.lower()} deposit", DEPOSIT_COLORS[site]


def _draw_outline(image: np.ndarray, region: np.ndarray, color: Color, width_px: float) -> bool:
    """Draw the boundary of `region`, and return whether it has one."""
    contours, _ = cv2.findContours(region.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.polylines(image, contours, True, color, round(width_px))
    return bool(contours)


def _draw_barrier(
    image: np.ndarray, mask: np.ndarray, barrier: BarrierLabels, slits: np.ndarray | None, scale: float
) -> list[tuple[str, Color]]:
    """Draw the flags, deposits and slits, and return the legend's entry for each kind that was drawn."""
    entries = [
        entry
        for flag, entry in _FLAG_ENTRIES.items()
        if _draw_outline(image, barrier.select_flagged(flag) & mask, entry[1], 2 * scale)
    ]
    for site, color in DEPOSIT_COLORS.items():
        region = barrier.deposits == site.value
        if _draw_outline(image, region, color, 1.2 * scale):
            tint = DEPOSIT_OPACITY * np.array(color, np.float32)
            image[region] = image[region] * np.float32(1 - DEPOSIT_OPACITY) + tint
            entries.append(_get_deposit_entry(site))
    slits = barrier.slits if slits is None else slits
    for row, col in np.rint(slits).astype(int).tolist():
        for radius, color in ((4.5, BLACK), (3.2, SLIT_COLOR)):
            cv2.circle(image, (col, row), round(radius * scale), color, cv2.FILLED, cv2.LINE_AA)
    return [_SLIT_ENTRY, *entries] if len(slits) else entries


def _draw_barrier_legend(
    image: np.ndarray, entries: list[tuple[str, Color]], top: float, scale: float
) -> None:
    """Draw `entries` in rows from `top`, wrapping at the image's width."""
    left = 0.0
    for label, color in entries:
        text_width = cv2.getTextSize((0, 0), label, (0, 0), cv2.FontFace("sans"), round(18 * scale))[2]
        width = text_width + 38 * scale
        if left and left + width > image.shape[1]:
            left, top = 0.0, top + 28 * scale
        _fill_rectangle(image, (left, top), (left + width, top + 28 * scale), WHITE)
        center = (round(left + 15 * scale), round(top + 14 * scale))
        for radius, fill in ((7.5, BLACK), (6.5, color)):
            cv2.circle(image, center, round(radius * scale), fill, cv2.FILLED, cv2.LINE_AA)
        _draw_text(image, label, (left + 28 * scale, top + 20 * scale), scale)
        left += width


def _draw_axis(image: np.ndarray, profile: Profile, low_nm: float, high_nm: float, scale: float) -> None:
    points = np.rint(profile.points[:, ::-1]).astype(np.int32)
    color_indices = (
        np.interp(profile.thickness_nm, (low_nm, high_nm), (0, len(COLORMAP) - 1)).round().astype(int)
    )
    for run in find_runs(2 * profile.loop + profile.measured):
        line, run_colors = points[run], color_indices[run]
        if profile.measured[run.start]:
            for part in find_runs(run_colors):
                segment = line[max(part.start - 1, 0) : part.stop]
                cv2.polylines(
                    image, [segment], False, COLORMAP[run_colors[part.start]].tolist(), round(4 * scale)
                )
        else:
            positions = compute_arc_length(line)
            for part in find_runs(positions // (10 * scale)):
                for radius, color in ((3.5, BLACK), (2.2, WHITE)):
                    cv2.circle(image, line[part.start].tolist(), round(radius * scale), color, cv2.FILLED)


def _draw_legend(image: np.ndarray, low_nm: float, high_nm: float, scale: float) -> None:
    _fill_rectangle(image, (0, 0), (400 * scale, 34 * scale), WHITE)
    _draw_text(image, f"{low_nm:.0f}", (6 * scale, 24 * scale), scale)
    for index, color in enumerate(COLORMAP.tolist()):
        _fill_rectangle(
            image, ((56 + 4 * index) * scale, 9 * scale), ((60 + 4 * index) * scale, 25 * scale), color
        )
    _draw_text(image, f"{high_nm:.0f} nm", (192 * scale, 24 * scale), scale)
    cv2.circle(image, (round(306 * scale), round(17 * scale)), round(4 * scale), BLACK, round(1.5 * scale))
    _draw_text(image, "left out", (318 * scale, 24 * scale), scale)


def _draw_scale_bar(image: np.ndarray, nm_per_px: float, scale: float) -> None:
    height, width = image.shape[:2]
    max_bar_nm = width * nm_per_px / 5
    decade = 10 ** np.floor(np.log10(max_bar_nm))
    bar_nm = max(step * decade for step in (1, 2, 5) if step * decade <= max_bar_nm)
    bar_px = bar_nm / nm_per_px
    left = round(width - max(bar_px, 80 * scale) - 10 * scale)  # the viewer's own bar has the other corner
    _fill_rectangle(image, (left - 10 * scale, height - 46 * scale), (width, height), WHITE)
    _fill_rectangle(image, (left, height - 14 * scale), (left + bar_px - 1, height - 8 * scale), BLACK)
    label = f"{bar_nm / 1000:g} µm" if bar_nm >= 1000 else f"{bar_nm:g} nm"
    _draw_text(image, label, (left, height - 22 * scale), scale)


_Point = tuple[float, float]  # (x, y), as OpenCV draws


def _fill_rectangle(image: np.ndarray, first: _Point, second: _Point, color: tuple[int, ...]) -> None:
    cv2.rectangle(image, tuple(map(round, first)), tuple(map(round, second)), color, cv2.FILLED)


def _draw_text(image: np.ndarray, text: str, origin: _Point, scale: float) -> None:
    cv2.putText(image, text, tuple(map(round, origin)), BLACK, cv2.FontFace("sans"), round(18 * scale))
