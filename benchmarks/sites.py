"""Recovery of a planted site effect, and the level of its interval, in simulated multi-site studies.

Patients have the classes and thicknesses of the simulated cohort. Age, sex and preparation affect thickness
and differ between sites, so an unadjusted difference is biased.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gbmcore.simulation.cohort import CLASSES
from gbmcore.statistics.group_differences import estimate_group_differences
from gbmcore.study.results.sites import ADJUSTED, ADJUSTED_WITH_CLASS, ADJUSTMENTS

EFFECT_NM = 30.0
RUN_COUNT = 500
MIN_COVERAGE = 0.92  # 0.95, less three standard errors of RUN_COUNT runs
MAX_BIAS_STANDARD_ERRORS = 3.5


@dataclass(frozen=True)
class Design:
    site_sizes: tuple[int, ...]  # in patients; the effect is planted at the second site
    max_biopsy_count: int = 1
    noise_sd_nm: float = 0  # added at the second site alone


DESIGNS = {
    "28 and 14 patients": Design((28, 14)),
    "280 and 140 patients": Design((280, 140)),
    "Up to 4 biopsies a patient": Design((28, 14), max_biopsy_count=4),
    "36 and 6 patients, the 6 more variable": Design((36, 6), noise_sd_nm=120),
    "Five sites of 8 to 40 patients": Design((40, 20, 12, 10, 8)),
}


def simulate_biopsies(rng, design, effect_nm):
    sites = np.repeat(np.arange(len(design.site_sizes)), design.site_sizes)
    is_second, count = sites == 1, len(sites)
    sizes, means_nm, sds_nm = np.array(list(CLASSES.values())).T
    classes = rng.choice(len(CLASSES), count, p=sizes / sizes.sum())
    age_years = rng.uniform(18, 65, count) + 15 * is_second
    is_male, is_paraffin = (
        rng.random(count) < 0.4 + 0.2 * is_second,
        rng.random(count) < 0.05 + 0.15 * is_second,
    )
    thickness_nm = (
        rng.normal(means_nm[classes], sds_nm[classes]) + age_years + 25 * is_male - 90 * is_paraffin
    )
    thickness_nm += is_second * rng.normal(effect_nm, design.noise_sd_nm, count)
    patients = np.repeat(np.arange(count), rng.integers(1, design.max_biopsy_count + 1, count))
    columns = {
        "patient_id": np.arange(count),
        "site": sites.astype(str),
        "age_years": age_years,
        "sex": np.where(is_male, "male", "female"),
        "preparation": np.where(is_paraffin, "paraffin", "resin"),
        "gbm_class": classes.astype(str),
    }
    return pd.DataFrame(
        {name: values[patients] for name, values in columns.items()}
        | {"thickness_nm": rng.normal(thickness_nm[patients], 15)}
    )


def run_simulations(design, adjustment, *, effect_nm, run_count, seed=0):
    """Return a row per run: the second site's estimate, and whether all intervals hold or any claims."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(run_count):
        results = estimate_group_differences(
            simulate_biopsies(rng, design, effect_nm),
            value="thickness_nm",
            group="site",
            covariates=ADJUSTMENTS[adjustment],
        )
        intervals = {each.group: each.difference for each in results}
        rows.append(
            {
                "estimate_nm": intervals["1"].value,
                "holds": all(
                    each.low <= effect_nm * (site == "1") <= each.high for site, each in intervals.items()
                ),
                "claims": any(not each.low <= 0 <= each.high for each in intervals.values()),
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    print(f"{RUN_COUNT} simulated studies a row, with a planted effect of {EFFECT_NM:g} nm and with none")
    print(
        "| Design | Class in the model | Mean estimate (nm) | Coverage | Detected | Claimed with none "
        "planted |"
    )
    has_failed = False
    for seed, (name, design) in enumerate(DESIGNS.items()):
        for adjustment in (ADJUSTED, ADJUSTED_WITH_CLASS):
            planted, null = (
                run_simulations(
                    design, adjustment, effect_nm=effect_nm, run_count=RUN_COUNT, seed=(seed, index)
                )
                for index, effect_nm in enumerate((EFFECT_NM, 0))
            )
            mean_nm, error_nm = planted["estimate_nm"].mean(), planted["estimate_nm"].sem()
            coverage, false_rate = planted["holds"].mean(), null["claims"].mean()
            print(
                f"| {name} | {'no' if adjustment == ADJUSTED else 'yes'} | {mean_nm:.1f} ± {error_nm:.1f} | "
                f"{coverage:.1%} | {planted['claims'].mean():.0%} | {false_rate:.1%} |",
                flush=True,
            )
            has_failed |= min(coverage, 1 - false_rate) < MIN_COVERAGE
            has_failed |= abs(mean_nm - EFFECT_NM) > MAX_BIAS_STANDARD_ERRORS * error_nm
    raise SystemExit(int(has_failed))


if __name__ == "__main__":
    main()
