"""Panels of the example image: Figures 2 and 3a of Curti et al. 2025."""

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.offsetbox import AnchoredOffsetbox, AuxTransformBox, TextArea, VPacker
from matplotlib.patches import Rectangle

from gbmcore.reports.figures.theme import GREY, SKY
from gbmcore.reports.manuscript.drawing import (
    DOUBLE_COLUMN_MM,
    ManuscriptFigure,
    create_figure,
    format_panel_legends,
    label_panels,
)
from gbmcore.study.results.example import ExampleImage
from gbmcore.study.results.tables import Tables
from gbmcore.study.results.wording import format_quantity

MAX_SCALE_BAR_FRACTION = 0.25  # of the image's width
_BACKGROUND_GRAY, _MEMBRANE_GRAY = 255, 205  # of an image that has no micrograph
_MASK_OPACITY = 0.4
_PROVENANCES = {
    "drawn": "drawn by a reader",
    "accepted": "predicted by the model and accepted by readers",
    "automatic": "predicted by the model",
}


def compute_panel_height_mm(example: ExampleImage, width_mm: float) -> float:
    """Return the height that `example` needs at `width_mm`. A tall image is narrowed to fit a square."""
    return width_mm * float(np.clip(example.mask.shape[0] / example.mask.shape[1], 0.5, 1))


def plot_method(tables: Tables, example: ExampleImage) -> ManuscriptFigure:
    image = tables["images"].set_index("image_id").loc[example.image_id]
    figure = create_figure(DOUBLE_COLUMN_MM, 2 * compute_panel_height_mm(example, 66) + 30)
    panels = mask_axes, distance_axes, axis_axes, histogram_axes = figure.subplots(2, 2).ravel().tolist()
    draw_mask(mask_axes, example, example.mask)

    distances_px = cv2.distanceTransform(example.mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    _draw_image(distance_axes, example, np.full(example.mask.shape, _BACKGROUND_GRAY, np.uint8))
    distances = distance_axes.imshow(
        np.ma.masked_array(distances_px * example.nm_per_px, ~example.mask), vmin=0, interpolation="nearest"
    )
    _draw_color_bar(distance_axes, distances, "Distance to the edge (nm)")

    profile = example.profile
    widths_nm = profile.thickness_nm[profile.measured]
    silhouette = np.where(example.mask, _MEMBRANE_GRAY, _BACKGROUND_GRAY).astype(np.uint8)
    _draw_image(axis_axes, example, silhouette if example.pixels is None else example.pixels)
    samples = axis_axes.scatter(
        *profile.points[profile.measured].T[::-1],
        c=widths_nm,
        s=2.5,
        cmap="plasma",
        linewidths=0,
        rasterized=True,
    )
    _draw_color_bar(axis_axes, samples, "Thickness (nm)")

    counts, edges = np.histogram(widths_nm, bins=25)
    histogram_axes.stairs(counts * profile.spacing_nm / 1000, edges, fill=True, color=SKY)
    histogram_axes.axvline(image["median_nm"], color="black", linestyle="--")
    histogram_axes.set(xlabel="Thickness (nm)", ylabel="Length of membrane (µm)")
    histogram_axes.set_box_aspect(compute_panel_height_mm(example, 1))
    median, mad = (format_quantity(name, image[name]) for name in ("median_nm", "mad_nm"))
    histogram_axes.set_title(f"Median = {median}; MAD = {mad}", loc="right")
    label_panels(panels)

    legends = [
        f"Mask of the membrane (blue), {_PROVENANCES[example.provenance]}.",
        "Distance from each pixel of the mask to its nearest edge.",
        "Medial axis, coloured by the thickness measured at each point; excluded stretches have no colour.",
        "Distribution of these measurements, with their median (dashed line).",
    ]
    legend = (
        f"{format_panel_legends(legends)} The image was chosen by a fixed rule, not by its appearance. "
        f"Scale bars, {format_scale_bar(example)}. MAD, median absolute deviation."
    )
    return ManuscriptFigure("method", "Measurement of thickness", legend, figure)


def draw_mask(axes: Axes, example: ExampleImage, mask: np.ndarray) -> None:
    """Draw `mask` over the micrograph of `example`, or on white if it has none."""
    gray = np.full(mask.shape, _BACKGROUND_GRAY, np.uint8) if example.pixels is None else example.pixels
    pixels, opacity = np.dstack([gray] * 3), 1 if example.pixels is None else _MASK_OPACITY
    pixels[mask] = (1 - opacity) * pixels[mask] + opacity * np.array(list(bytes.fromhex(SKY[1:])))
    _draw_image(axes, example, pixels)


def compute_scale_bar_nm(example: ExampleImage) -> float:
    """Return the longest length of 1, 2 or 5 times a power of ten that MAX_SCALE_BAR_FRACTION allows."""
    max_length_nm = MAX_SCALE_BAR_FRACTION * example.mask.shape[1] * example.nm_per_px
    decade = 10 ** np.floor(np.log10(max_length_nm))
    return max(step * decade for step in (1, 2, 5) if step * decade <= max_length_nm)


def format_scale_bar(example: ExampleImage) -> str:
    length_nm = compute_scale_bar_nm(example)
    return f"{length_nm / 1000:g} µm" if length_nm >= 1000 else f"{length_nm:g} nm"


def _draw_image(axes: Axes, example: ExampleImage, pixels: np.ndarray) -> None:
    """Draw the grayscale or RGB `pixels` in a frame, with a scale bar."""
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="none")
    axes.set(xticks=[], yticks=[], autoscale_on=False)
    axes.spines[:].set(visible=True, color=GREY)
    bar = AuxTransformBox(axes.transData)
    width_px = compute_scale_bar_nm(example) / example.nm_per_px
    bar.add_artist(
        Rectangle((0, 0), width_px, max(pixels.shape) / 90, color="black", linewidth=0, gid="scale_bar")
    )
    content = VPacker(children=[TextArea(format_scale_bar(example)), bar], align="center", pad=0, sep=2)
    box = AnchoredOffsetbox("lower right", child=content, pad=0.3, borderpad=0.3)
    box.patch.set(linewidth=0, alpha=0.85)
    axes.add_artist(box)


def _draw_color_bar(axes: Axes, mappable: ScalarMappable, label: str) -> None:
    """Draw a colour bar that has the height of the image in `axes`."""
    axes.figure.colorbar(mappable, cax=axes.inset_axes((1.03, 0, 0.035, 1)), label=label)
