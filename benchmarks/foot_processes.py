"""Foot-process width from the model's slits against the same formula on a simulated cohort's true slits."""

from pathlib import Path

import numpy as np
import typer
from scipy.stats import linregress

from gbmcore.batch.calibration_fields import WIDTH_RANGE_NM, create_reference
from gbmcore.imaging import PixelSize
from gbmcore.pipeline import analyze_image, measure_findings
from gbmcore.segmentation import STARTER_PATH, load_model
from gbmcore.simulation import SimulatedMicrograph, simulate_micrograph
from gbmcore.statistics.findings import Findings
from gbmcore.statistics.pooling import pool_findings

THICKNESS_RANGE_NM = (200, 550)
SCALES = (PixelSize(7), PixelSize(10), PixelSize(13))
FIRST_SEED = 900_000_000


def measure_true_findings(field: SimulatedMicrograph) -> Findings:
    return measure_findings(create_reference(field), field.pixel_size)


def report_regression(name: str, expected: list[float | None], measured: list[float | None]) -> None:
    """Print the regression of `measured` on `expected`, over the pairs that have both."""
    x, y = np.array(expected, float), np.array(measured, float)
    is_compared = np.isfinite(x) & np.isfinite(y)
    counts = f"{name}: {is_compared.sum()} of {np.isfinite(x).sum()} measured"
    if is_compared.sum() < 3 or not np.ptp(x[is_compared]):
        print(counts)
        return
    line = linregress(x[is_compared], y[is_compared])
    error = np.median(np.abs(y - x)[is_compared])
    print(f"{counts}, slope {line.slope:.3f}, R² {line.rvalue**2:.3f}, median absolute error {error:.3g}")


def main(
    model: Path = STARTER_PATH,
    biopsies: int = 30,
    images: int = 3,
    first_seed: int = FIRST_SEED,
    typical: bool = True,
) -> None:
    """Simulate `biopsies` of `images` fields each. The width needs slope 0.95–1.05 and R² 0.95."""
    loaded_model, rng = load_model(model), np.random.default_rng(first_seed)
    widths_nm = np.geomspace(*WIDTH_RANGE_NM, biopsies).tolist()
    true_images, predicted_images = [], []
    for index in range(biopsies * images):
        field = simulate_micrograph(
            first_seed + index,
            thickness_nm=rng.uniform(*THICKNESS_RANGE_NM),
            pixel_size=SCALES[index % len(SCALES)],
            typical=typical,
            foot_process_width_nm=widths_nm[index // images],
        )
        true_images.append(measure_true_findings(field))
        predicted_images.append(analyze_image(field.pixels, field.pixel_size, loaded_model).findings)
    true_biopsies, predicted_biopsies = (
        [pool_findings(findings[start : start + images]) for start in range(0, len(findings), images)]
        for findings in (true_images, predicted_images)
    )
    report_regression(
        "true slits against the simulated width, by biopsy",
        widths_nm,
        [findings.foot_process_width_nm for findings in true_biopsies],
    )
    for unit, pair in (
        ("biopsy", (true_biopsies, predicted_biopsies)),
        ("image", (true_images, predicted_images)),
    ):
        for metric in ("foot_process_width_nm", "effacement_fraction"):
            expected, measured = ([getattr(findings, metric) for findings in side] for side in pair)
            report_regression(f"{metric}, by {unit}", expected, measured)


if __name__ == "__main__":
    typer.run(main)
