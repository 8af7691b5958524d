"""The starter on real micrographs: masks, slits, deposits, refusals, robustness and an ablation."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import typer
from scipy.optimize import linear_sum_assignment

from benchmarks.support.shared import SHARED, list_real_scales
from gbmcore.batch.starter_calibration import replace_decoding
from gbmcore.imaging import PixelSize, read_mask, read_micrograph
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.pipeline import Analysis, analyze_image
from gbmcore.segmentation import STARTER_PATH, Model, compute_overlap, load_model
from gbmcore.segmentation.settings import ModelSettings

HUMAN_MASKS = ("gbmseg_1", "gbmseg_2", "gbmseg_3", "teamkidney_1", "teamkidney_diabetic")
SLIT_TOLERANCE_NM = 100
MAX_SHIFT_FRACTION = 0.05

PERTURBATIONS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "clipped": lambda image, _: cv2.normalize(
        image.clip(*np.percentile(image, (15, 85))), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U
    ),
    "noisy": lambda image, _: (
        np.random.default_rng(0).normal(image, image.std() / 2).clip(0, 255).astype(np.uint8)
    ),
    "blurred": lambda image, nm_per_px: cv2.GaussianBlur(image, (0, 0), 25 / nm_per_px),
    "rotated": lambda image, _: np.ascontiguousarray(np.rot90(image)),
}
ABLATIONS: dict[str, Callable[[ModelSettings], ModelSettings]] = {
    "no boundary offset": lambda settings: replace(settings, width_offset_fraction=0),
    "no second pass": lambda settings: replace_decoding(settings, min_width_px=0.1, max_width_px=1000),
    "no averaging": lambda settings: replace_decoding(settings, averaging_side_px=None, finest_nm_per_px=12),
    "no lumen check": lambda settings: replace_decoding(settings, min_lumen_contrast=0),
    "no non-GBM check": lambda settings: replace(
        settings, quality=replace(settings.quality, max_non_gbm_fraction=1)
    ),
    "no minimum length": lambda settings: replace_decoding(
        replace(settings, quality=replace(settings.quality, max_suspicion=None)), min_wall_length_nm=0
    ),
    "no exclusion of low confidence": lambda settings: replace(
        settings, quality=replace(settings.quality, min_local_dice=0)
    ),
    "no removal of faint components": lambda settings: replace(
        settings, postprocessing=replace(settings.postprocessing, min_component_confidence=0)
    ),
    "no removal of specks": lambda settings: replace_decoding(
        replace(settings, postprocessing=replace(settings.postprocessing, min_component_px=0)),
        min_wall_deposit_nm2=0,
    ),
}

type Images = dict[Path, tuple[np.ndarray, PixelSize]]


def load_images() -> Images:
    scales = list_real_scales() | dict.fromkeys(sorted(SHARED.glob("myelin/*/images/*.png")), 15.0)
    return {path: (read_micrograph(path).pixels, PixelSize(scale)) for path, scale in scales.items()}


def is_negative(path: Path) -> bool:
    return path.stem.startswith("negative") or "myelin" in path.parts


def has_number(analysis: Analysis) -> bool:
    return analysis.profile is not None or analysis.findings.has_values


def compare_masks(images: Images, analyses: dict[Path, Analysis]) -> dict[str, tuple[float, float]]:
    """Return the Dice and the relative error of the median for each image that has a mask."""
    scores = {}
    for path, (pixels, pixel_size) in images.items():
        if (mask_path := path.with_suffix(".mask.png")).exists():
            mask, analysis = read_mask(mask_path, pixels.shape), analyses[path]
            expected_nm = analyze_image(pixels, pixel_size, Segmentation.from_mask(mask)).profile.median_nm
            median_nm = analysis.profile.median_nm if analysis.profile else np.nan
            scores[path.stem] = (
                compute_overlap(analysis.segmentation.mask, mask).dice,
                median_nm / expected_nm - 1,
            )
    return scores


def format_summary(images: Images, analyses: dict[Path, Analysis]) -> str:
    scores = compare_masks(images, analyses)
    dice, error = np.transpose([scores[name] for name in HUMAN_MASKS])
    counts = [
        sum(has_number(each) for path, each in analyses.items() if is_negative(path) == flag)
        for flag in (0, 1)
    ]
    return (
        f"Dice {dice.mean():.3f}, error {error.mean():+.1%} (absolute {np.abs(error).mean():.1%}); "
        f"a number for {counts[0]} kidney images and {counts[1]} others"
    )


def format_images(images: Images, analyses: dict[Path, Analysis]) -> Iterator[str]:
    scores = compare_masks(images, analyses)
    for path, analysis in analyses.items():
        findings, profile = analysis.findings, analysis.profile
        parts = [
            f"{profile.median_nm:.0f} nm ±{analysis.segmentation.relative_error or np.nan:.0%}"
            if profile
            else analysis.error.code
        ]
        if findings.foot_process_width_nm:
            parts.append(f"foot processes {findings.foot_process_width_nm:.0f} nm")
        for name in ("deposit_fraction", "lamellation_fraction"):
            if (fraction := getattr(findings, name)) is not None:
                parts.append(f"{name} {fraction:.0%}")
        if path.stem in scores:
            parts.append("Dice {:.3f}, error {:+.1%}".format(*scores[path.stem]))
        if (slits_path := path.with_suffix(".slits.csv")).exists():
            expected = np.loadtxt(slits_path, delimiter=",", skiprows=1)
            distances_nm = (
                np.linalg.norm(expected[:, None] - analysis.slits, axis=2) * images[path][1].nm_per_px
            )
            is_far = distances_nm > SLIT_TOLERANCE_NM
            f1 = 2 * np.sum(~is_far[linear_sum_assignment(is_far)]) / sum(is_far.shape)
            parts.append(f"slit F1 {f1:.2f}, {len(analysis.slits)} of {len(expected)}")
        yield f"{path.stem}: {'; '.join(parts)}"


def format_robustness(model: Model, images: Images, analyses: dict[Path, Analysis]) -> Iterator[str]:
    """A perturbed image passes if its median barely moves, its interval covers the move, or it has none."""
    for name, perturb in PERTURBATIONS.items():
        shifts, failures = [], []
        for path, analysis in analyses.items():
            pixels, pixel_size = images[path]
            if (
                analysis.profile
                and (
                    result := analyze_image(perturb(pixels, pixel_size.nm_per_px), pixel_size, model)
                ).profile
            ):
                median_nm = analysis.profile.median_nm
                shifts.append(result.profile.median_nm / median_nm - 1)
                if (
                    abs(shifts[-1]) > MAX_SHIFT_FRACTION
                    and not result.median_low_nm <= median_nm <= result.median_high_nm
                ):
                    failures.append(f"{path.stem} {shifts[-1]:+.0%}")
        shift = np.median(np.abs(shifts))
        yield f"{name}: {len(shifts)} measured, median shift {shift:.1%}; failures: {failures}"


def main(model: Path = STARTER_PATH, robustness: bool = True, ablation: bool = True) -> None:
    images, loaded = load_images(), load_model(model)

    def analyze_images(settings: ModelSettings) -> dict[Path, Analysis]:
        return {
            path: analyze_image(*image, replace(loaded, settings=settings)) for path, image in images.items()
        }

    analyses = analyze_images(loaded.settings)
    print(*format_images(images, analyses), format_summary(images, analyses), sep="\n", flush=True)
    if robustness:
        print(*format_robustness(loaded, images, analyses), sep="\n", flush=True)
    for name, ablate in ABLATIONS.items() if ablation else ():
        print(f"{name}: {format_summary(images, analyze_images(ablate(loaded.settings)))}", flush=True)


if __name__ == "__main__":
    typer.run(main)
