"""Focus, noise, tone curves, compression and burned-in annotations."""

from dataclasses import dataclass

import cv2
import numpy as np

from gbmcore.simulation.section import Section
from gbmcore.simulation.sectioning import add_artifacts


@dataclass(frozen=True)
class Exposure:
    pixels: np.ndarray
    blur_nm: float  # the SD of the point spread function
    occluded: np.ndarray  # where dirt, a fold or an annotation hides the tissue


def render_section(section: Section, *, typical: bool) -> Exposure:
    """Return `section` as 8-bit pixels. A `typical` exposure is sharp, even and free of artifacts."""
    uniform, log_uniform, nm_per_px = section.sample_uniform, section.sample_log_uniform, section.nm_per_px
    occluded = np.zeros(section.shape, bool) if typical else add_artifacts(section)
    is_defocused = not typical and section.sample_bernoulli(0.15)
    blur_nm = max(log_uniform(14, 38) if is_defocused else log_uniform(3, 13), uniform(0.35, 0.6) * nm_per_px)
    grayscale = section.blur_field(section.grayscale, blur_nm)
    noise = log_uniform(0.005, 0.018 if typical else 0.05)
    grayscale += noise * section.sample_noise(nm_per_px * log_uniform(1, 2.4))
    if not typical and section.sample_bernoulli(0.3):  # under-focus, or an unsharp mask
        grayscale += uniform(0.3, 1.5) * (
            grayscale - section.blur_field(grayscale, nm_per_px * log_uniform(1, 5))
        )
    grayscale *= 1 + log_uniform(0.01, 0.03 if typical else 0.1) * section.sample_noise(
        log_uniform(5000, 15000)
    )
    if typical:
        return Exposure(np.clip(grayscale * 240 + 5, 0, 255).astype(np.uint8), blur_nm, occluded)
    pixels = cv2.LUT(
        np.clip(grayscale * 212, 0, 255).astype(np.uint8), _sample_tone_curve(section, grayscale)
    )
    if section.sample_bernoulli(0.15):
        occluded |= _draw_annotations(section, pixels)
    if section.sample_bernoulli(0.06):  # a scanned print's border
        border = np.zeros_like(occluded)
        np.rot90(border, int(section.rng.integers(4)))[: int(log_uniform(2, 14))] = True
        pixels[border] = section.rng.choice([0, 255])
        occluded |= border
    if section.sample_bernoulli(0.35):
        _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(uniform(40, 92))])
        pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))
    return Exposure(pixels, blur_nm, occluded)


def _sample_tone_curve(section: Section, grayscale: np.ndarray) -> np.ndarray:
    """Return a lookup table for `grayscale` × 212: automatic levels, which may clip, gamma and contrast."""
    uniform = section.sample_uniform
    black, white = 0.0, 1.05
    if section.sample_bernoulli(0.6):
        black, white = np.percentile(grayscale[::4, ::4], [section.sample_log_uniform(0.02, 3), 99.5])
        black -= uniform(0, 0.15)
        white = max(white + uniform(-0.12, 0.15), black + 0.3)
    levels = np.clip((np.arange(256) / 212 - black) / (white - black), 0, 1) ** (1.6 ** uniform(-1, 1))
    if section.sample_bernoulli(0.2):  # a curve set by hand
        knots = np.cumsum(section.rng.lognormal(0, 0.35, 7))
        levels = np.interp(levels, np.linspace(0, 1, 7), (knots - knots[0]) / (knots[-1] - knots[0]))
    contrast = section.sample_log_uniform(0.35, 1) if section.sample_bernoulli(0.25) else 1
    return (255 * (levels * contrast + (1 - contrast) * uniform(0.2, 0.8))).round().astype(np.uint8)


def _draw_annotations(section: Section, pixels: np.ndarray) -> np.ndarray:
    """Draw a scale bar, captions, arrows and caliper lines on `pixels`, and return the covered mask."""
    uniform, rng = section.sample_uniform, section.rng
    solid = np.zeros(section.shape, np.uint8)
    color = 255 * section.sample_bernoulli(0.5)
    for index in range(rng.integers(1, 4)):
        row, col = (int(rng.integers(side)) for side in section.shape)
        label = f"{rng.integers(1, 900)} nm"
        if index == 0 and section.sample_bernoulli(0.7):
            length, breadth = int(uniform(60, 350)), int(section.sample_log_uniform(2, 26))
            if section.sample_bernoulli(0.4):
                box = (col - 12, row - 45), (col + length + 12, row + breadth + 12)
                cv2.rectangle(pixels, *box, 255 - color, -1)
                cv2.rectangle(solid, *box, 1, -1)
            for canvas, value in ((pixels, color), (solid, 1)):
                cv2.rectangle(canvas, (col, row), (col + length, row + breadth), value, -1)
            label += f"  HV=80kV x{rng.integers(20, 300)}00"
        else:
            tip = (col + int(uniform(-70, 70)), row + int(uniform(-70, 70)))
            cv2.arrowedLine(
                pixels, (col, row), tip, color, int(rng.integers(1, 5)), tipLength=uniform(0, 0.35)
            )
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(pixels, label, (col, row - 10), font, uniform(0.35, 1.1), color, int(rng.integers(1, 3)))
    return solid.view(bool)
