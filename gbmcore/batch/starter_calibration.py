"""The command that fits a starter's boundary offset, thresholds and error model.

Run it as `python -m gbmcore.batch.starter_calibration`. It changes no weight.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import typer
from scipy.optimize import linprog
from sklearn.metrics import precision_recall_curve
from tqdm import tqdm
from typer import Argument, Option

from gbmcore.batch.calibration_fields import (
    Field,
    read_fields,
    simulate_decoy_fields,
    simulate_fields,
    simulate_width_fields,
)
from gbmcore.imaging.barrier import WallFlag
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.pipeline import analyze_image
from gbmcore.segmentation import load_model
from gbmcore.segmentation.inference.barrier import compute_barrier_logits, decode_logits
from gbmcore.segmentation.inference.barrier_labels import compute_site_probabilities, resize_labels
from gbmcore.segmentation.inference.blur import estimate_blur_nm
from gbmcore.segmentation.inference.result import Prediction, WallMetrics
from gbmcore.segmentation.inference.slits import (
    MIN_CANDIDATE_PROBABILITY,
    compute_slit_threshold,
    estimate_slit_density,
    find_peaks,
)
from gbmcore.segmentation.inference.tiling import compute_sigmoid
from gbmcore.segmentation.inference.wall_checks import ERROR_FEATURE_NAMES, Logits
from gbmcore.segmentation.model import save_model
from gbmcore.segmentation.settings import (
    MEMBRANE_ATTRIBUTES,
    BarrierDecoding,
    ErrorModel,
    ModelSettings,
    create_fast_settings,
)
from gbmcore.simulation.labels import MAX_SLIT_BLUR_NM
from gbmcore.statistics.findings import MIN_LAMELLATION_FRACTION
from gbmcore.structures.gbm.threshold_calibration import MARGIN

FIRST_SEED = 10**6  # between the seeds of the benchmarks and those of pretraining
SLIT_COUNT_OFFSET = 2  # added to both counts of a ratio, which is otherwise unbounded on an effaced wall
MIN_BLUR_PRECISION = 0.55  # of the fields whose slits are called unresolved because of their blur
# For MEMBRANE_ATTRIBUTES and deposits. A false "slits_unresolved" or "on_mesangium" only shortens the wall.
MIN_PRECISIONS = (0.5, 0.97, 0.7, 0.25, 0.9)
# That of "under_deposits" is lower, because a missed deposit adds its whole height to the thickness.
MAX_THRESHOLDS = (0.5, 0.3, 0.5, 0.5, 0.5)
MAX_DECOY_DICE_LOSS = 0.3  # is assumed if no look-alike that passes the other checks has a lower one
MIN_LAMELLATION_RECALL = 0.5  # below it, a report of no lamellation would mislead
# The other features serve models of formats 5 and 6.
FITTED_ERROR_FEATURES = (
    "constant",
    "edge_dice_loss",
    "shortness",
    "narrowness",
    "squared_deposit_probability",
    "blur_times_width_spread",
)
COVERAGE = 0.95
NORMAL_QUANTILE = 1.96


@dataclass(frozen=True)
class Comparison:
    """A model's analysis of a field beside the reference's."""

    source: str
    log_error: float  # of the median thickness; NaN unless both have one
    wall: WallMetrics | None
    slit_probabilities: np.ndarray  # of the model's counted slits
    expected_slit_count: float  # at the reference's density, on the model's resolved length
    slit_density_per_um: float
    lamellation_fraction: float


def estimate_field_blur_nm(field: Field, logits: Logits) -> float:
    return estimate_blur_nm(field.pixels, field.pixel_size.nm_per_px, logits["membrane"] > 0)


def decode_field(field: Field, logits: Logits, settings: ModelSettings) -> Prediction:
    blur_nm = estimate_field_blur_nm(field, logits)
    return decode_logits(logits, settings, field.pixels.shape, field.pixel_size.nm_per_px, blur_nm=blur_nm)


def compare_field(field: Field, logits: Logits, settings: ModelSettings) -> Comparison:
    prediction = decode_field(field, logits, settings)
    predicted, expected = (
        analyze_image(field.pixels, field.pixel_size, each) for each in (prediction, field.reference)
    )
    log_error, probabilities, expected_count = np.nan, np.empty(0), 0.0
    if predicted.profile and expected.profile:
        log_error = float(np.log(predicted.profile.median_nm / expected.profile.median_nm))
    truth, counted = expected.findings.foot_processes, predicted.findings.foot_processes
    if truth and counted and not truth.error:
        positions = (predicted.slits + 0.5) * np.divide(logits["slit"].shape, field.pixels.shape)
        probabilities = compute_sigmoid(logits["slit"][tuple(positions.astype(int).T)])
        expected_count = counted.resolved_length_nm * truth.slit_count / truth.resolved_length_nm
    band = prediction.probability > 0.5
    map_nm_per_px = field.pixel_size.nm_per_px * field.pixels.shape[1] / band.shape[1]
    density_per_um = estimate_slit_density(find_peaks(logits["slit"], band)[1], band, map_nm_per_px)
    return Comparison(
        field.source,
        log_error,
        prediction.wall,
        probabilities,
        expected_count,
        density_per_um,
        predicted.findings.lamellation_fraction or 0,
    )


def sample_attributes(field: Field, logits: Logits) -> np.ndarray:
    """Return 2×5×N probabilities and truths of MEMBRANE_ATTRIBUTES and a deposit, on the membrane."""
    reference, band = field.reference, logits["membrane"] > 0
    assert reference.barrier
    band &= resize_labels(reference.mask.view(np.uint8), band.shape) > 0
    exclusions, flags, deposits = (
        resize_labels(layer, band.shape)[band]
        for layer in (reference.exclusions, reference.barrier.flags, reference.barrier.deposits)
    )
    probabilities = [compute_sigmoid(logits[name][band]) for name in MEMBRANE_ATTRIBUTES]
    truths = [
        exclusions == ExclusionReason.PREDICTED_MESANGIUM,
        exclusions == ExclusionReason.PREDICTED_DEPOSIT,
        flags & WallFlag.LAMELLATED > 0,
        flags & WallFlag.SLITS_UNRESOLVED > 0,
    ]
    return np.array(
        [[*probabilities, compute_site_probabilities(logits, band).sum(axis=0)], [*truths, deposits > 0]]
    )


def fit_threshold(
    scores: np.ndarray, truths: np.ndarray, min_precision: float, max_threshold: float
) -> tuple[float, float]:
    """Return the lowest threshold with `min_precision`, at most `max_threshold`, and its recall."""
    precisions, _, thresholds = precision_recall_curve(truths, scores)
    threshold = float(thresholds[precisions[:-1] >= min_precision].min(initial=max_threshold))
    return threshold, float(np.mean(scores[truths > 0] >= threshold))


def fit_slit_blur_nm(fields: Sequence[tuple[Field, Logits]]) -> float:
    """Return the estimated blur above which most of `fields` have unresolved slits along the whole wall."""
    blurs_nm = np.array([estimate_field_blur_nm(*pair) for pair in fields])
    is_unresolved = [
        reference.mask.any()
        and reference.barrier.select_flagged(WallFlag.SLITS_UNRESOLVED)[reference.mask].all()
        for field, _ in fields
        if (reference := field.reference).barrier
    ]
    return fit_threshold(blurs_nm, np.array(is_unresolved), MIN_BLUR_PRECISION, MAX_SLIT_BLUR_NM)[0]


def fit_slit_threshold(comparisons: Sequence[Comparison]) -> tuple[float, float]:
    """Return the parameters of `compute_slit_threshold` with the least squared log error of the counts."""
    expected_counts = np.array([each.expected_slit_count for each in comparisons])

    def compute_error(parameters: tuple[float, float]) -> float:
        counts = np.array(
            [
                np.sum(
                    each.slit_probabilities > compute_slit_threshold(each.slit_density_per_um, *parameters)
                )
                for each in comparisons
            ]
        )
        return float(
            np.mean(np.log((counts + SLIT_COUNT_OFFSET) / (expected_counts + SLIT_COUNT_OFFSET)) ** 2)
        )

    grid = product(np.linspace(0.1, 0.8, 36).tolist(), np.geomspace(0.1, 10, 31).tolist())
    return min(grid, key=compute_error)


def fit_wall_checks(
    settings: ModelSettings, walls: Sequence[Comparison], decoys: Iterable[tuple[Field, Logits]]
) -> ModelSettings:
    """Fit the lumen check to pass all `walls`, then the check of an uncertain wall to refuse `decoys`."""
    contrast = min(each.wall.lumen_contrast or 0 for each in walls if each.wall)
    settings = replace_decoding(settings, min_lumen_contrast=MARGIN * contrast)
    unlimited = replace(settings, quality=replace(settings.quality, max_suspicion=None))
    accepted = [each for pair in decoys if not (each := decode_field(*pair, unlimited)).refusal]
    lengths_nm = [each.wall.length_nm / MARGIN for each in accepted if each.wall]
    quality = replace(
        settings.quality,
        max_suspicion=MARGIN
        * min([MAX_DECOY_DICE_LOSS, *(each.expected_dice_loss or 0 for each in accepted)]),
        min_suspect_length_nm=max([settings.quality.min_suspect_length_nm, *lengths_nm]),
    )
    return replace(settings, quality=quality)


def fit_width_offset(log_errors: np.ndarray, sources: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log factor that removes the sources' mean error, and the leave-one-source-out errors."""
    names, indices = np.unique(sources, return_inverse=True)
    source_errors = np.bincount(indices, log_errors) / np.bincount(indices)
    other_errors = (source_errors.sum() - source_errors) / max(len(names) - 1, 1)
    return -float(source_errors.mean()), log_errors - other_errors[indices]


def fit_quantile(features: np.ndarray, errors: np.ndarray, quantile: float) -> np.ndarray:
    """Return the coefficients of a quantile regression, constrained so that no feature narrows a bound."""
    row_count, feature_count = features.shape
    costs = np.repeat([0, quantile, 1 - quantile], [feature_count, row_count, row_count])
    constraints = np.hstack([features, np.eye(row_count), -np.eye(row_count)])
    return linprog(costs, A_eq=constraints, b_eq=errors).x[:feature_count].clip(0)


def fit_error_model(
    simulated: Sequence[Comparison], log_offset: float, real: Sequence[Comparison], real_errors: np.ndarray
) -> ErrorModel:
    """Fit the bound on `simulated`, then add the part of `real_errors` that the bound does not explain."""
    errors = np.abs([each.log_error + log_offset for each in simulated])
    simulated_features, real_features = (
        np.array([each.wall.error_features for each in group if each.wall]) for group in (simulated, real)
    )
    is_fitted, coefficients = (
        np.isin(ERROR_FEATURE_NAMES, FITTED_ERROR_FEATURES),
        np.zeros(len(ERROR_FEATURE_NAMES)),
    )
    coefficients[is_fitted] = fit_quantile(simulated_features[:, is_fitted], errors, COVERAGE)
    bounds = real_features @ coefficients
    excess = np.mean((NORMAL_QUANTILE * real_errors) ** 2 - bounds**2)
    return ErrorModel(tuple(coefficients.tolist()), float(np.sqrt(max(excess, 0))))


def replace_decoding(settings: ModelSettings, **changes: object) -> ModelSettings:
    assert settings.barrier
    return replace(settings, barrier=replace(settings.barrier, **changes))  # type: ignore[arg-type]


def _select_measured(comparisons: Iterable[Comparison]) -> list[Comparison]:
    return [each for each in comparisons if np.isfinite(each.log_error)]


def calibrate_starter(
    model_path: Annotated[Path, Argument(exists=True, dir_okay=False, help="The model file to calibrate.")],
    masks: Annotated[
        Path,
        Option(exists=True, help="A CSV file of walls without lamellation: image, mask, nm_per_px, source."),
    ],
    data: Annotated[Path, Option(exists=True, help="The directory that the CSV file's paths start from.")],
    fields: Annotated[int, Option(min=20, help="The number of simulated fields.")] = 220,
    decoys: Annotated[int, Option(min=0, help="The number of simulated look-alikes.")] = 135,
) -> None:
    """Fit the calibration of the model file, and store it there. Print the leave-one-source-out errors."""
    settings = replace_decoding(
        create_fast_settings(),
        min_slit_probability=MIN_CANDIDATE_PROBABILITY,
        slit_height_nm=None,
        min_lumen_contrast=0,
    )
    model = replace(load_model(model_path), settings=settings)
    seeds = tqdm(range(FIRST_SEED, FIRST_SEED + fields), unit="field", disable=None)
    decoy_seeds = tqdm(range(FIRST_SEED, FIRST_SEED + decoys), unit="look-alike", disable=None)
    width_seeds = range(FIRST_SEED + fields, FIRST_SEED + fields + fields // 3)
    real_fields, simulated_fields, width_fields, decoy_fields = (
        [(field, compute_barrier_logits(model, field.pixels, field.pixel_size.nm_per_px)) for field in group]
        for group in (
            read_fields(masks, data),
            simulate_fields(seeds),
            simulate_width_fields(width_seeds),
            simulate_decoy_fields(decoy_seeds),
        )
    )
    samples = np.concatenate([sample_attributes(*pair) for pair in simulated_fields], axis=2)
    thresholds, recalls = zip(
        *map(fit_threshold, *samples, MIN_PRECISIONS, MAX_THRESHOLDS, strict=True), strict=True
    )
    for name, recall in zip((*MEMBRANE_ATTRIBUTES, "deposit"), recalls, strict=True):
        typer.echo(f"{name}: recall {recall:.0%} of the simulated pixels")
    settings = replace_decoding(
        settings,
        min_attribute_probabilities=thresholds[:-1],
        min_deposit_probability=thresholds[-1],
        max_slit_blur_nm=fit_slit_blur_nm(simulated_fields),
        detects_lamellation=recalls[MEMBRANE_ATTRIBUTES.index("lamellation")] >= MIN_LAMELLATION_RECALL,
    )
    real = _select_measured(compare_field(*pair, settings) for pair in real_fields)
    if (false_fraction := max(each.lamellation_fraction for each in real)) >= MIN_LAMELLATION_FRACTION:
        typer.echo(
            f"Lamellation is not reported, because it is marked on {false_fraction:.0%} of a real wall"
        )
        settings = replace_decoding(settings, detects_lamellation=False)
    sources = np.array([each.source for each in real])
    log_offset, real_errors = fit_width_offset(np.array([each.log_error for each in real]), sources)
    for each, error in zip(real, real_errors, strict=True):
        typer.echo(
            f"{each.source}: {np.expm1(each.log_error):+.1%} as trained, {np.expm1(error):+.1%} left out"
        )
    simulated = [compare_field(*pair, settings) for pair in simulated_fields]
    slit_probability, half_density = fit_slit_threshold(
        [*simulated, *(compare_field(*pair, settings) for pair in width_fields)]
    )
    settings = fit_wall_checks(settings, _select_measured(simulated), decoy_fields)
    settings = replace_decoding(
        replace(settings, width_offset_fraction=float(np.expm1(log_offset))),
        min_slit_probability=slit_probability,
        slit_half_density_per_um=half_density,
        slit_height_nm=BarrierDecoding().slit_height_nm,
        error_model=fit_error_model(_select_measured(simulated), log_offset, real, real_errors),
    )
    typer.echo(f"Width offset {settings.width_offset_fraction:+.1%}; {settings.barrier}; {settings.quality}")
    save_model(onnx.load(model_path), settings, model_path)


if __name__ == "__main__":
    typer.run(calibrate_starter)
