"""The overlays that a report prints: cropped to the specimen, at print resolution, on one colour scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from gbmcore.biopsy.report import ReportImage
from gbmcore.imaging import Box, PixelSize, get_specimen_box
from gbmcore.imaging.barrier import BarrierLabels
from gbmcore.imaging.segmentation import ExclusionReason, Segmentation
from gbmcore.morphometry import Profile
from gbmcore.morphometry.overlay import list_barrier_legend, render_overlay

MAX_IMAGE_COUNT = 24  # printed in one report; its numbers include the rest
MAX_SIDE_PX = 1400  # about 400 dpi at half the width of a page
JPEG_QUALITY = 85
ANNOTATION_SCALE = 1.3
CALIPER_COLOR = (0, 255, 255)

type Point = tuple[float, float]


@dataclass(frozen=True, eq=False)
class OverlayLayers:
    """A micrograph and what is drawn on it, all in the coordinates of `pixels`."""

    pixels: np.ndarray
    mask: np.ndarray
    profile: Profile | None
    pixel_size: PixelSize | None
    barrier: BarrierLabels | None
    calipers: np.ndarray  # N×2×2: the (row, col) of both ends


def create_layers(
    pixels: np.ndarray,
    pixel_size: PixelSize | None,
    segmentation: Segmentation | None = None,
    profile: Profile | None = None,
    *,
    slits: np.ndarray | None = None,
    calipers: Sequence[tuple[Point, Point]] = (),
    caption: Box | None = None,
    max_side_px: int = MAX_SIDE_PX,
) -> OverlayLayers:
    """Crop `caption` from every layer and downscale it to `max_side_px`. Widths keep their values.

    `slits` replaces those of `segmentation`. A refused segmentation is not drawn.
    """
    box = get_specimen_box(pixels.shape, caption)
    scale = min(1, max_side_px / max(box.width_px, box.height_px))
    size = max(1, round(box.width_px * scale)), max(1, round(box.height_px * scale))

    def resize(layer: np.ndarray, interpolation: int = cv2.INTER_NEAREST_EXACT) -> np.ndarray:
        return cv2.resize(layer[box.slices], size, interpolation=interpolation)

    def transform(points: np.ndarray) -> np.ndarray:
        return (points - (box.top, box.left) + 0.5) * scale - 0.5

    mask, barrier = np.zeros(size[::-1], bool), None
    if segmentation and not segmentation.refusal:
        # Rejected patches still hold the prediction.
        accepted = segmentation.mask & (segmentation.exclusions != ExclusionReason.NOT_ACCEPTED)
        mask = resize(accepted.view(np.uint8)).view(bool)
        if labels := segmentation.barrier:
            points = transform(labels.slits if slits is None else slits)
            barrier = BarrierLabels(points, resize(labels.deposits), resize(labels.flags))
    return OverlayLayers(
        resize(pixels, cv2.INTER_AREA),
        mask,
        profile and replace(profile, points=transform(profile.points)),
        pixel_size and PixelSize(pixel_size.nm_per_px / scale),
        barrier,
        transform(np.reshape(calipers, (-1, 2, 2))),
    )


def render_report_image(
    label: str, layers: OverlayLayers, color_range_nm: tuple[float, float] | None
) -> ReportImage:
    """Draw `layers` with thickness coloured over `color_range_nm`, which the report's Assessment gives."""
    overlay = render_overlay(
        layers.pixels,
        layers.mask,
        layers.profile,
        layers.pixel_size,
        barrier=layers.barrier,
        color_range_nm=color_range_nm,
        show_legend=False,
        annotation_scale=ANNOTATION_SCALE,
    )
    legend = list(list_barrier_legend(layers.barrier)) if layers.barrier else []
    if len(layers.calipers):
        lines = list(np.rint(layers.calipers[..., ::-1]).astype(np.int32))
        width_px = max(1, round(max(overlay.shape) / 350))
        for color, line_width_px in (((0, 0, 0), width_px + 2), (CALIPER_COLOR, width_px)):
            cv2.polylines(overlay, lines, False, color, line_width_px, cv2.LINE_AA)
        legend.append(("hand measurement", CALIPER_COLOR))
    # Chroma subsampling would blur the coloured lines.
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(overlay, cv2.COLOR_RGB2BGR), options)[1]
    return ReportImage(label, jpeg.tobytes(), tuple(legend))
