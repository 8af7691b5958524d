"""Coverage of every 95% interval that the product shows, in simulated studies of 5 to 42 patients.

A statistic's true value is its value on one very large sample. An interval that is withheld does not count.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gbmcore.statistics import svm
from gbmcore.statistics.agreement import compute_agreement, estimate_kappa
from gbmcore.statistics.estimates import Estimate, get_estimate_columns
from gbmcore.statistics.overlap import estimate_overlap_scores
from gbmcore.statistics.pooling import WEIGHT_COLUMNS, compute_median_factors, pool_biopsies
from gbmcore.statistics.scores import CLASSES, Scores, score_classification

PATIENT_COUNTS = (5, 10, 20, 42)
GLOMERULUS_COUNTS = (3, 5, 10, 20)
POPULATION_SIZE = 20_000
MIN_COVERAGE = 0.9
CLASS_FREQUENCIES = np.array([10, 21, 11]) / 42  # Curti et al. 2025

type Estimates = dict[str, Estimate]


@dataclass(frozen=True)
class Scenario:
    """How items are clustered, and how their errors are distributed."""

    name: str
    mean_cluster_size: float  # sizes are geometric, so very unequal; 1 gives one item per patient
    patient_variance_fraction: float  # of the errors' variance
    is_skewed: bool

    def draw_patients(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return np.repeat(np.arange(count), rng.geometric(1 / self.mean_cluster_size, count))

    def draw_noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return values of mean 0 and SD 1: normal, or exponential (skewness 2, kurtosis 9)."""
        return rng.exponential(size=count) - 1 if self.is_skewed else rng.normal(size=count)

    def draw_errors(self, rng: np.random.Generator, patients: np.ndarray) -> np.ndarray:
        shared, own = self.draw_noise(rng, patients[-1] + 1)[patients], self.draw_noise(rng, len(patients))
        return (
            np.sqrt(self.patient_variance_fraction) * shared
            + np.sqrt(1 - self.patient_variance_fraction) * own
        )


SCENARIOS = (
    Scenario("one image, normal", 1, 0, False),
    Scenario("one image, skewed", 1, 0, True),
    Scenario("clustered, normal", 5, 0.6, False),
    Scenario("clustered, skewed", 5, 0.6, True),
)

type Simulator = Callable[[np.random.Generator, Scenario, int], Estimates]


def simulate_agreement(rng: np.random.Generator, scenario: Scenario, patient_count: int) -> Estimates:
    patients = scenario.draw_patients(rng, patient_count)
    manual_nm = rng.lognormal(np.log(330), 0.3, patient_count)[patients] + rng.normal(0, 20, len(patients))
    automatic_nm = 1.05 * manual_nm + 35 * scenario.draw_errors(rng, patients)
    result = compute_agreement(automatic_nm, manual_nm, patients)
    return {name: value for name, value in vars(result).items() if isinstance(value, Estimate)}


def simulate_overlap(rng: np.random.Generator, scenario: Scenario, patient_count: int) -> Estimates:
    patients = scenario.draw_patients(rng, patient_count)
    total_px = rng.lognormal(11, 0.4, len(patients))
    dice = 1 / (1 + np.exp(-2 + 0.5 * scenario.draw_errors(rng, patients)))
    scores = estimate_overlap_scores(
        intersection_px=dice * total_px / 2,
        total_px=total_px,
        error_nm=25 * scenario.draw_errors(rng, patients) - 10,
        patients=patients,
    )
    return {f"masks: {name}": estimate for name, estimate in scores.items()}


def simulate_kappa(rng: np.random.Generator, scenario: Scenario, patient_count: int) -> Estimates:
    """Each image has 12 patches. Its quality sets their acceptance, and its difficulty the disagreement."""
    images = scenario.draw_patients(rng, patient_count)
    quality, difficulty = (np.repeat(scenario.draw_errors(rng, images), 12) for _ in range(2))
    patch_quality = 1 - 0.7 * quality + rng.normal(size=len(quality))
    first, second = patch_quality + 0.5 * np.exp(0.5 * difficulty) * rng.normal(size=(2, len(quality))) > 0
    return {"kappa": estimate_kappa(first, second, np.repeat(images, 12))}


def simulate_classification(rng: np.random.Generator, scenario: Scenario, patient_count: int) -> Estimates:
    patients = scenario.draw_patients(rng, patient_count)
    truth = rng.choice(len(CLASSES), patient_count, p=CLASS_FREQUENCIES)[patients]
    predicted = np.clip(np.round(truth + 0.45 * scenario.draw_errors(rng, patients)), 0, 2).astype(int)
    return list_scores(score_classification(np.take(CLASSES, truth), np.take(CLASSES, predicted), patients))


def list_scores(scores: Scores) -> Estimates:
    return (
        {"accuracy": scores.accuracy, "balanced_accuracy": scores.balanced_accuracy, "mcc": scores.mcc}
        | {f"sensitivity_{name}": scores.sensitivity[name] for name in CLASSES}
        | {f"specificity_{name}": scores.specificity[name] for name in CLASSES}
    )


SIMULATORS = (simulate_agreement, simulate_overlap, simulate_kappa, simulate_classification)


def compute_coverage(trials: Iterator[tuple[Estimates, Estimates]]) -> dict[str, float]:
    """Return the fraction of each statistic's intervals that hold the truth, from (estimates, truth)."""
    hits = defaultdict(list)
    for estimates, truth in trials:
        for name, estimate in estimates.items():
            if estimate.low is not None:
                hits[name].append(estimate.low <= truth[name].value <= estimate.high)
    return {name: float(np.mean(values)) for name, values in hits.items()}


def measure_patient_coverage(
    simulate: Simulator, scenario: Scenario, trial_count: int, population_size: int = POPULATION_SIZE
) -> dict[int, dict[str, float]]:
    rng = np.random.default_rng(0)
    truth = simulate(rng, scenario, population_size)
    return {
        count: compute_coverage((simulate(rng, scenario, count), truth) for _ in range(trial_count))
        for count in PATIENT_COUNTS
    }


def draw_cohort(rng: np.random.Generator, patient_count: int) -> pd.DataFrame:
    classes = np.resize([1, 0, 1, 0, 2, 2, 1, 1], patient_count)
    thickness_nm = np.take([230, 330, 480], classes) * rng.lognormal(0, 0.15, patient_count)
    features = thickness_nm[:, None] * rng.normal([0.6, 1.8, 1, 1.05, 0.2], 0.04, (patient_count, 5))
    return pd.DataFrame(features, columns=svm.FEATURES).assign(
        patient_id=np.arange(patient_count), gbm_class=np.take(CLASSES, classes)
    )


def run_svm_trial(rng: np.random.Generator, patient_count: int) -> tuple[Estimates, Estimates]:
    """Return cross-validated scores, and those of the fitted SVM on new patients of the learnt classes."""
    result = svm.cross_validate(draw_cohort(rng, patient_count))
    test = draw_cohort(rng, 2000)
    test = test[test["gbm_class"].isin(result.predictions["gbm_class"])]
    truth = score_classification(
        test["gbm_class"], svm.predict_classes(result.predictions, test), test["patient_id"]
    )
    return list_scores(result.scores), list_scores(truth)


def draw_glomeruli(
    rng: np.random.Generator, scenario: Scenario, count: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a row of stored summaries per glomerulus, and 21 quantiles of each one's widths."""
    centers_nm = 330 * (1 + 0.15 * scenario.draw_noise(rng, count))
    widths_nm = centers_nm[:, None] * np.exp(np.linspace(-0.3, 0.3, 21))
    lengths_nm = rng.lognormal(9, 0.1 if scenario.mean_cluster_size == 1 else 0.7, count)
    glomeruli = pd.DataFrame(
        {
            "median_nm": centers_nm,
            "mean_nm": widths_nm.mean(axis=1),
            "harmonic_nm": 1 / (1 / widths_nm).mean(axis=1),
            "direct_nm": widths_nm[:, :10].mean(axis=1),
            "length_nm": lengths_nm,
            "harmonic_length_nm": lengths_nm,
            "direct_length_nm": lengths_nm * rng.uniform(0.2, 0.6, count),
        }
    )
    return glomeruli.assign(dropped_share=0.0, provenance="drawn", method="subpixel"), widths_nm


def simulate_biopsies(
    rng: np.random.Generator, scenario: Scenario, glomerulus_count: int, biopsy_count: int
) -> pd.DataFrame:
    glomeruli, widths_nm = draw_glomeruli(rng, scenario, glomerulus_count * biopsy_count)
    glomeruli["biopsy_id"], glomeruli["glomerulus"] = np.divmod(glomeruli.index, glomerulus_count)
    weights = np.repeat(glomeruli["length_nm"].to_numpy(), widths_nm.shape[1]).reshape(biopsy_count, -1)
    medians_nm = np.quantile(
        widths_nm.reshape(biopsy_count, -1), 0.5, axis=1, weights=weights, method="inverted_cdf"
    )
    factors = compute_median_factors(glomeruli)
    return pool_biopsies(glomeruli).assign(
        median_nm=medians_nm, median_low_nm=medians_nm / factors, median_high_nm=medians_nm * factors
    )


def measure_biopsy_coverage(scenario: Scenario, trial_count: int) -> dict[int, dict[str, float]]:
    rng = np.random.default_rng(0)
    truth = simulate_biopsies(rng, scenario, 20_000, 1).iloc[0]
    coverage: dict[int, dict[str, float]] = defaultdict(dict)
    for count in GLOMERULUS_COUNTS:
        biopsies = simulate_biopsies(rng, scenario, count, trial_count)
        for name in ("median_nm", *WEIGHT_COLUMNS):
            _, low, high = (biopsies[column] for column in get_estimate_columns(name))
            coverage[count][name] = float(((low <= truth[name]) & (truth[name] <= high)).mean())
    return coverage


def print_coverage(title: str, coverages: list[dict[int, dict[str, float]]]) -> float:
    """Print the lowest and highest coverage over scenarios, and return the lowest of all."""
    grouped = pd.concat(map(pd.DataFrame, coverages)).groupby(level=0, sort=False)
    lowest, highest = (bound.map("{:.1%}".format) for bound in (grouped.min(), grouped.max()))
    table = lowest + " to " + highest if len(coverages) > 1 else lowest
    print(f"\n{title}\n{table.where(grouped.min().notna(), 'none shown').to_string()}", flush=True)
    return grouped.min().min(axis=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="simulated studies per scenario and size")
    parser.add_argument("--svm-trials", type=int, default=300, help="the same, for cross-validated SVMs")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    print("Scenarios:", "; ".join(scenario.name for scenario in SCENARIOS))
    lowest = [
        print_coverage(
            "Coverage by patient count",
            [
                measure_patient_coverage(simulate, scenario, arguments.trials)
                for simulate in SIMULATORS
                for scenario in SCENARIOS
            ],
        ),
        print_coverage(
            "A biopsy's thickness, by glomerulus count",
            [measure_biopsy_coverage(scenario, arguments.trials) for scenario in SCENARIOS],
        ),
    ]
    svm_coverage = {
        count: compute_coverage(run_svm_trial(rng, count) for _ in range(arguments.svm_trials))
        for count in PATIENT_COUNTS
    }
    lowest.append(print_coverage("The cross-validated SVM, by patient count", [svm_coverage]))
    print(f"\nLowest coverage: {min(lowest):.1%} (target {MIN_COVERAGE:.0%})")
    raise SystemExit(int(min(lowest) < MIN_COVERAGE))


if __name__ == "__main__":
    main()
