"""The starter with no labels: accuracy, refusals, and whether it has learnt a thickness."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import skimage.data
import typer
from scipy.stats import linregress

from benchmarks.barrier import has_number
from benchmarks.labelled import evaluate_model, load_bologna, load_seattle, measure_with_model
from gbmcore.batch.calibration_fields import Field, simulate_fields
from gbmcore.imaging import PixelSize
from gbmcore.pipeline import analyze_image
from gbmcore.segmentation import STARTER_PATH, load_model
from gbmcore.simulation import DECOYS, simulate_decoy

PHOTOGRAPHS = "astronaut brick camera cat cell clock coffee coins grass gravel moon page rocket text".split()  # noqa: SIM905
STATED_NM = {"bologna": 399, "seattle_good": 306}  # the medians that come with the images
SCALES = (PixelSize(5), PixelSize(10), PixelSize(15))


def report_real_images(model: Path) -> None:
    for name, example in (("bologna", load_bologna()), ("seattle_good", load_seattle())):
        original = evaluate_model(model, example)
        error_fraction = original.median_nm / STATED_NM[name] - 1
        print(f"{name}: {original}; {error_fraction:+.1%} from the stated median; target Dice 0.85 and 8%")
        shifts = []
        for factor in (0.5, 0.7, 1.4, 2):
            interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
            pixels = cv2.resize(example.pixels, None, fx=factor, fy=factor, interpolation=interpolation)
            scale = PixelSize(example.pixel_size.nm_per_px / factor)
            shifts.append(
                f"{factor}× {measure_with_model(model, pixels, scale)[1] / original.median_nm - 1:+.1%}"
            )
            if factor == 0.5:
                halved = 2 * measure_with_model(model, pixels, example.pixel_size)[1] / original.median_nm - 1
        print(f"  resampled, scale adjusted: {', '.join(shifts)}; target 3%")
        print(f"  shrunk to 0.5×, scale unchanged: {halved:+.1%} from half; target 8%")


def report_refusals(model: Path, seeds: range) -> None:
    rng = np.random.default_rng(0)
    noise = rng.integers(256, size=(1032, 1376), dtype=np.uint8)
    blurred = (cv2.GaussianBlur(noise.astype(np.float32), (0, 0), sigma) for sigma in (1, 3, 8, 20))
    photographs = (getattr(skimage.data, name)() for name in PHOTOGRAPHS)
    groups = {
        "blank fields": [np.full_like(noise, value) for value in (0, 128, 255)],
        "noise": [noise, *(cv2.normalize(p, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U) for p in blurred)],
        "photographs": [p if p.ndim == 2 else cv2.cvtColor(p, cv2.COLOR_RGB2GRAY) for p in photographs],
    }
    cases = {name: [(p, scale) for p in images for scale in SCALES] for name, images in groups.items()}
    for kind in DECOYS:
        decoys = (simulate_decoy(seed, kind, pixel_size=SCALES[seed % 3]) for seed in seeds)
        cases[f"simulated {kind}"] = [(decoy.pixels, decoy.pixel_size) for decoy in decoys]
    small = (  # with little around it, a look-alike is at its most convincing
        simulate_decoy(seed, kind, pixel_size=SCALES[1], shape=(640, 640))
        for seed in seeds
        for kind in ("tubule", "capsule")
    )
    cases["small simulated tubules and capsules"] = [(decoy.pixels, decoy.pixel_size) for decoy in small]
    for name, images in cases.items():
        measured_count = sum(has_number(analyze_image(*case, load_model(model))) for case in images)
        print(f"{name}: {measured_count} of {len(images)} got a number; target 0")


def report_simulated_cohort(name: str, model: Path, fields: Iterable[Field]) -> None:
    rows = []
    for field in fields:
        expected, measured = (
            analyze_image(field.pixels, field.pixel_size, source)
            for source in (field.reference, load_model(model))
        )
        medians_nm = (each.profile.median_nm if each.profile else np.nan for each in (expected, measured))
        rows.append([*medians_nm, measured.segmentation.relative_error or np.nan])
    is_measurable, has_result = np.isfinite(np.transpose(rows)[:2])
    expected_nm, measured_nm, bounds = np.transpose(np.array(rows)[is_measurable & has_result])
    line, errors = linregress(expected_nm, measured_nm), np.abs(measured_nm / expected_nm - 1)
    coverage = np.mean(np.abs(np.log(measured_nm / expected_nm)) <= np.log1p(bounds))
    print(
        f"simulated 120–900 nm, {name}: {len(errors)} of {is_measurable.sum()} measured, "
        f"slope {line.slope:.3f}, R² {line.rvalue**2:.4f}, "
        f"error {np.median(errors):.1%} (worst {errors.max():.1%}); target slope 0.97–1.03, R² 0.98\n"
        f"  coverage {coverage:.1%}, median half-width {np.median(bounds):.1%}; target 90% and 10%\n"
        f"  unmeasurable: {has_result[~is_measurable].sum()} of {np.sum(~is_measurable)} got a number"
    )


def main(model: Path = STARTER_PATH, fields: int = 180, first_seed: int = 0) -> None:
    seeds = range(first_seed, first_seed + fields)
    report_real_images(model)
    report_refusals(model, seeds[: fields // 9])
    report_simulated_cohort("well stained", model, simulate_fields(seeds[: fields // 3], typical=True))
    report_simulated_cohort("every stain and disease", model, simulate_fields(seeds))


if __name__ == "__main__":
    typer.run(main)
