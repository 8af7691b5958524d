"""Figures of thickness: its histogram, its profile along each loop, and the running mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import plotly.graph_objects as go

from gbmcore.biopsy.histogram import bin_widths
from gbmcore.morphometry import Profile
from gbmcore.morphometry.summary import compute_median_and_mad
from gbmcore.morphometry.thickness import compute_distance_and_skeleton
from gbmcore.reports.figures.theme import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALETTE,
    SKY,
    create_figure,
    escape_plotly_text,
)
from gbmcore.reports.thickness_text import format_glomerulus_name, format_median
from gbmcore.statistics.pooling import MAX_DRIFT_FRACTION
from gbmcore.statistics.ranges import ReferenceRange
from gbmcore.study.results.biopsy import BiopsyThickness
from gbmcore.study.results.thickness import MeasuredImage

THICKNESS = "Thickness (nm)"
LENGTH = "Length of membrane (µm)"
MAX_CURVE_POINTS = 600  # of one curve of the sampling plot
MAX_LOOP_COUNT = len(PALETTE)
MAGENTA = (255, 0, 255)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Micrometres of membrane per bin, split into perpendicular sections and other measured ones."""

    edges_nm: np.ndarray
    perpendicular_um: np.ndarray
    other_um: np.ndarray
    median_nm: float
    mad_nm: float
    range: ReferenceRange | None  # of the direct mean

    @classmethod
    def from_profiles(
        cls, profiles: Sequence[Profile], direct_range: ReferenceRange | None = None
    ) -> Histogram:
        bins = bin_widths(profiles, direct_range)
        return cls(
            bins.edges_nm,
            np.array(bins.perpendicular_um),
            np.array(bins.other_um),
            *compute_median_and_mad(profiles),
            direct_range,
        )

    @property
    def layers(self) -> list[tuple[str, np.ndarray, str]]:
        """Name, heights and colour of the bars, from the bottom up."""
        if not self.perpendicular_um.any():
            return [("Measured", self.other_um, SKY)]
        return [
            ("Perpendicular sections", self.perpendicular_um, BLUE),
            ("Other sections", self.other_um, SKY),
        ]

    @property
    def median_label(self) -> str:
        return f"Median ± MAD, {format_median(self.median_nm, self.mad_nm)} nm"

    @property
    def range_label(self) -> str:
        return f"Direct mean's range, {self.range.limits}" if self.range else ""


def plot_histogram(histogram: Histogram, *, height: int = 360) -> go.Figure:
    figure = create_figure(THICKNESS, LENGTH, height=height).update_layout(barmode="stack", bargap=0.05)
    edges = histogram.edges_nm
    for name, heights, color in histogram.layers:
        figure.add_bar(
            x=(edges[:-1] + edges[1:]) / 2,
            y=heights,
            name=name,
            marker_color=color,
            hovertemplate="%{y:.2f} µm near %{x:.0f} nm",
        )
    top = float((histogram.perpendicular_um + histogram.other_um).max())
    figure.add_scatter(
        x=[histogram.median_nm],
        y=[1.08 * top],
        error_x={"array": [histogram.mad_nm]},
        mode="markers",
        marker={"color": INK, "symbol": "diamond", "size": 10},
        name=histogram.median_label,
        hoverinfo="name",
    )
    if histogram.range:
        band = {
            "x0": histogram.range.low_nm,
            "x1": histogram.range.high_nm,
            "y0": 0,
            "y1": 1,
            "yref": "paper",
        }
        figure.add_shape(**band, **_create_band_style(GREEN, histogram.range_label))
    return figure.update_layout(legend_traceorder="normal").update_xaxes(range=[0, edges[-1]])


def plot_loops(loops: Sequence[tuple[np.ndarray, np.ndarray]], *, first: int = 1) -> go.Figure:
    """Plot thickness along `loops`, numbered from `first`. Excluded samples appear as gaps."""
    figure = create_figure("Position along the loop (µm)", THICKNESS, height=320)
    for loop_number, (position_nm, thickness_nm) in enumerate(loops, start=first):
        figure.add_scatter(
            x=position_nm / 1000,
            y=thickness_nm,
            mode="lines",
            name=f"Loop {loop_number}",
            hovertemplate="%{y:.0f} nm at %{x:.2f} µm",
        )
    return figure.update_layout(showlegend=True).update_yaxes(rangemode="tozero")


def plot_sampling(biopsy: BiopsyThickness) -> go.Figure:
    """Plot the running mean by glomerulus, over the band within which it counts as stable."""
    sampling, start = biopsy.sampling, 0
    figure = create_figure("Length measured so far (µm)", "Arithmetic mean so far (nm)", height=320)
    for label, pool in biopsy.glomeruli.items():
        stop = start + sum(int(profile.measured.sum()) for profile in pool.profiles)
        indices = np.unique(np.linspace(max(start - 1, 0), stop - 1, MAX_CURVE_POINTS).astype(int))
        figure.add_scatter(
            x=sampling.length_nm[indices] / 1000,
            y=sampling.mean_nm[indices],
            mode="lines",
            name=escape_plotly_text(format_glomerulus_name(label)),
            hovertemplate="%{y:.0f} nm after %{x:.1f} µm",
        )
        start = stop
    final_nm, length_um = sampling.mean_nm[-1], sampling.length_nm[-1] / 1000
    figure.add_shape(
        x0=length_um / 2,
        x1=length_um,
        y0=final_nm * (1 - MAX_DRIFT_FRACTION),
        y1=final_nm * (1 + MAX_DRIFT_FRACTION),
        **_create_band_style(GREY, f"Within {MAX_DRIFT_FRACTION:.0%} of the final mean"),
    )
    return figure.update_layout(showlegend=True)


def render_method_steps(image: MeasuredImage) -> dict[str, np.ndarray]:
    """Return the steps of Figure 2 of Curti et al. 2025 as RGB images, by caption."""
    distance_px, skeleton = compute_distance_and_skeleton(image.mask)
    max_distance_px = float(distance_px.max()) or 1.0
    heatmap_bgr = cv2.applyColorMap(
        (255 * distance_px / max_distance_px).astype(np.uint8), cv2.COLORMAP_VIRIDIS
    )
    heatmap = heatmap_bgr[..., ::-1]
    line = cv2.dilate(skeleton.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    masked, skeletal = _tint_mask(image.pixels, image.mask, BLUE), _tint_mask(image.pixels, image.mask, SKY)
    skeletal[line] = MAGENTA
    max_distance_nm = max_distance_px * image.pixel_size.nm_per_px
    return {
        "a. The membrane's mask.": masked,
        f"b. Distance to its edge, from 0 (purple) to about {max_distance_nm:.0f} nm (yellow).": heatmap,
        "c. Its skeleton, in magenta. Twice the distance along it is the thickness of Curti et al.": skeletal,
    }


def render_mask_comparison(reader: MeasuredImage, model: MeasuredImage) -> list[np.ndarray]:
    return [_tint_mask(reader.pixels, reader.mask, BLUE), _tint_mask(model.pixels, model.mask, ORANGE)]


def _tint_mask(pixels: np.ndarray, mask: np.ndarray, color: str) -> np.ndarray:
    image = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    image[mask] = image[mask] // 2 + np.frombuffer(bytes.fromhex(color[1:]), np.uint8) // 2
    return image


def _create_band_style(color: str, name: str) -> dict[str, object]:
    style = {"type": "rect", "fillcolor": color, "opacity": 0.15, "line_width": 0, "layer": "below"}
    return style | {"name": name, "showlegend": True}
