"""Reference ranges derived from the biopsies that a pathologist has classed as normal."""

import sys
from collections.abc import Iterator

import pandas as pd

from gbmcore.statistics.estimates import Estimate, flatten_estimates
from gbmcore.statistics.pooling import build_cases, pool_images
from gbmcore.statistics.ranges import (
    ESTIMATOR_FIELDS,
    PUBLISHED,
    ReferenceRange,
    classify_by_estimator,
)
from gbmcore.statistics.reference_limits import MIN_REFERENCE_PATIENTS, estimate_reference_limits
from gbmcore.study.parsers import SEXES
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.cohort import INCLUDED, join_measurements
from gbmcore.study.results.tables import Records, Tables

# The ages for which Haas 2006 gives one range per sex. A younger child's membrane is still thickening.
FROM_AGE_YEARS, TO_AGE_YEARS = PUBLISHED[0].from_age_years, PUBLISHED[0].to_age_years
TOO_FEW_PATIENTS = f"A range needs at least {MIN_REFERENCE_PATIENTS} normal patients."
TOO_WIDE = "The values are too scattered to give a positive lower limit. Check the scales and the classes."
# Under these every value is normal, so a biopsy has a class exactly if the eligibility rule admits it.
_UNBOUNDED_RANGES = [
    ReferenceRange(name, None, FROM_AGE_YEARS, TO_AGE_YEARS, sys.float_info.min, sys.float_info.max, "none")
    for name in ESTIMATOR_FIELDS
]


def prepare_derived_range_inputs(records: Records, tables: Tables) -> tuple[pd.DataFrame, ...]:
    images = join_measurements(records.images, records.measurements, tables["study"]["masks"].iloc[0])
    return records.biopsies, images[images["use"] == INCLUDED]


@BackgroundTask
def compute_derived_range_tables(biopsies: pd.DataFrame, images: pd.DataFrame) -> Tables:
    """Return a row per site, estimator and sex. A blank site is all sites, and a blank sex is either."""
    pooled = pool_images(images, by=["biopsy_id"]).assign(
        method=images.groupby("biopsy_id")["method"].first()
    )
    normal = biopsies[biopsies["gbm_class"] == "normal"].merge(pooled.reset_index(), on="biopsy_id")
    sites = sorted(biopsies["site"].dropna().unique())
    table = pd.DataFrame(_iterate_rows(normal, sites if len(sites) > 1 else []))
    return {"derived_ranges": table.astype(dict.fromkeys(("site", "sex", "note"), "str"))}


def _iterate_rows(normal: pd.DataFrame, sites: list[str]) -> Iterator[dict[str, object]]:
    cases = build_cases(normal)
    for estimator, column in ESTIMATOR_FIELDS.items():
        is_eligible = [
            classify_by_estimator(_UNBOUNDED_RANGES, case, estimator).gbm_class == "normal" for case in cases
        ]
        # A patient's first eligible biopsy stands for them, since the values must be independent.
        eligible = normal.loc[is_eligible, ["patient_id", "site", "sex", "provisional", column]]
        eligible = eligible.drop_duplicates("patient_id")
        for site in (None, *sites):
            of_site = eligible[eligible["site"] == site] if site else eligible
            for sex in (*SEXES, None):
                rows = of_site[of_site["sex"] == sex] if sex else of_site
                yield {"site": site, "estimator": estimator, "sex": sex} | _describe_sample(rows, column)


def _describe_sample(rows: pd.DataFrame, column: str) -> dict[str, object]:
    limits, note = estimate_reference_limits(rows[column]), None
    if limits is None:
        note = TOO_FEW_PATIENTS
    elif round(limits[0].value or 0) <= 0:
        limits, note = None, TOO_WIDE
    lower, upper = limits or (Estimate(None), Estimate(None))
    return flatten_estimates(
        from_age_years=FROM_AGE_YEARS,
        to_age_years=TO_AGE_YEARS,
        patients=len(rows),
        provisional_biopsies=int(rows["provisional"].sum()),
        lower_limit_nm=lower,
        upper_limit_nm=upper,
        note=note,
    )
