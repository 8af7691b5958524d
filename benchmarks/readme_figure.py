"""Render the README's figure: a simulated micrograph, with the starter's overlay and findings."""

from pathlib import Path

from matplotlib.figure import Figure

from gbmcore.imaging import PixelSize
from gbmcore.morphometry.overlay import render_overlay
from gbmcore.pipeline import analyze_image
from gbmcore.segmentation import load_model
from gbmcore.simulation import simulate_micrograph
from gbmcore.statistics.findings_text import build_finding_lines

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "overlay.jpg"
PIXEL_SIZE = PixelSize(9)


def main() -> None:
    pixels = simulate_micrograph(4, thickness_nm=340, pixel_size=PIXEL_SIZE, shape=(768, 1024)).pixels
    analysis = analyze_image(pixels, PIXEL_SIZE, load_model())
    if analysis.error:
        raise analysis.error
    overlay = render_overlay(
        pixels,
        analysis.segmentation.mask,
        analysis.profile,
        PIXEL_SIZE,
        barrier=analysis.segmentation.barrier,
        slits=analysis.slits,
        annotation_scale=1.6,
    )
    interval = f"{analysis.median_low_nm:.0f}–{analysis.median_high_nm:.0f}"
    rows = [("GBM thickness, median", f"{analysis.profile.median_nm:.0f} nm ({interval})")]
    rows += [(line.label, line.value) for line in build_finding_lines(analysis.findings)]

    figure = Figure(figsize=(13.66, 7.68), dpi=100)
    axes = figure.add_axes((0, 0, 0.75, 1))
    axes.imshow(overlay)
    axes.set_axis_off()
    figure.text(0.765, 0.93, "Simulated micrograph", size=17, weight="bold", color="#6B4200")
    for index, (title, value) in enumerate(rows):
        figure.text(0.765, 0.81 - 0.16 * index, title, size=17, color="#6B7280")
        figure.text(0.765, 0.75 - 0.16 * index, value, size=20, weight="bold", color="#1F2937")
    figure.savefig(OUTPUT_PATH, pil_kwargs={"quality": 85, "subsampling": 0})


if __name__ == "__main__":
    main()
