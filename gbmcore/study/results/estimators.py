"""Each estimator of the newest model's untouched prediction, and its class, against manual measurement."""

import math
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from gbmcore.statistics.agreement import compute_agreement, estimate_kappa
from gbmcore.statistics.estimates import flatten_estimates
from gbmcore.statistics.intervals import estimate_proportion
from gbmcore.statistics.pooling import build_cases, pool_images
from gbmcore.statistics.ranges import Ranges, classify_by_estimator, classify_by_range
from gbmcore.study.results.agreement import EVERY_PATIENT, OUTSIDE_TRAINING, select_outside_training
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.cohort import select_predictions
from gbmcore.study.results.tables import Records, Tables

# Each key is a value of the exported column `estimator`.
ESTIMATOR_TITLES = {
    "direct": "Direct mean",
    "harmonic": "Corrected harmonic mean",
    "mean": "Arithmetic mean",
    "median": "Median",
}
_POOLED_COLUMNS = {
    "direct": "direct_nm",
    "harmonic": "harmonic_nm",
    "mean": "mean_nm",
    "median": "mean_of_medians_nm",
}


def get_automatic_column(estimator: str) -> str:
    """Return the column of the table `estimator_pairs` that holds `estimator`."""
    return f"automatic_{estimator}_nm"


def prepare_estimator_inputs(records: Records, tables: Tables) -> tuple[object, ...]:
    predicted = select_predictions(records)
    predicted = predicted[predicted["latest_prediction"]].assign(provenance="automatic")
    return tables["pairs"], predicted, records.biopsies, records.ranges


@BackgroundTask
def compute_estimator_tables(
    pairs: pd.DataFrame, predicted: pd.DataFrame, biopsies: pd.DataFrame, ranges: Ranges
) -> Tables:
    """Return the agreement with `pairs` of each estimator of the images `predicted`, and of their class."""
    if pairs.empty:
        names = ("estimator_pairs", "estimator_agreement", "class_pairs", "class_agreement")
        return {name: pd.DataFrame() for name in names}
    pairs = pairs[["patient_id", "biopsy_id", "image_id", "in_training", "manual_nm"]].reset_index(drop=True)
    # A pair covers one image, or every image of its biopsy if it has no image_id.
    covered = (
        pairs[["biopsy_id", "image_id"]]
        .reset_index(names="pair")
        .merge(predicted, on="biopsy_id", suffixes=("_read", ""))
    )
    covered = covered[(covered["image_id_read"] == covered["image_id"]).fillna(True)]
    pooled = pool_images(covered, by=["pair"])
    estimator_pairs = pairs.assign(
        **{get_automatic_column(name): pooled[column] for name, column in _POOLED_COLUMNS.items()}
    )
    class_pairs = _build_class_pairs(pairs, covered, biopsies, ranges)
    return {
        "estimator_pairs": estimator_pairs,
        "estimator_agreement": pd.DataFrame(_iterate_estimator_rows(estimator_pairs)),
        "class_pairs": class_pairs,
        "class_agreement": pd.DataFrame(_iterate_class_rows(class_pairs)),
    }


def _iterate_populations(pairs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    yield EVERY_PATIENT, pairs
    yield OUTSIDE_TRAINING, select_outside_training(pairs)


def _iterate_estimator_rows(pairs: pd.DataFrame) -> Iterator[dict[str, object]]:
    for comparison, population in _iterate_populations(pairs):
        for estimator in ESTIMATOR_TITLES:
            column = get_automatic_column(estimator)
            rows = population.dropna(subset=column)
            if result := compute_agreement(rows[column], rows["manual_nm"], rows["patient_id"]):
                yield flatten_estimates(comparison=comparison, estimator=estimator, **vars(result))


def _build_class_pairs(
    pairs: pd.DataFrame, covered: pd.DataFrame, biopsies: pd.DataFrame, ranges: Ranges
) -> pd.DataFrame:
    """Return a row per biopsy that has a class both from its manual mean and from the same images' masks."""
    by_biopsy = pairs.groupby("biopsy_id")
    pooled = pool_images(covered, by=["biopsy_id"]).assign(
        method=covered["method"].iloc[0],
        manual_nm=by_biopsy["manual_nm"].mean(),
        in_training=by_biopsy["in_training"].first(),
    )
    # Only "thick" may be given without resin, so such a biopsy could count only where both sides agree.
    rows = biopsies[biopsies["preparation"] == "resin"].merge(pooled.reset_index(), on="biopsy_id")
    cases = build_cases(rows)
    automatic = [classify_by_range(ranges, case) for case in cases]
    # Calipers give a direct mean, on which the conditions of an automatic measurement have no bearing.
    manual = [
        classify_by_estimator(
            ranges, replace(case, direct_nm=manual_nm, direct_length_nm=math.inf, method=None), "direct"
        )
        for case, manual_nm in zip(cases, rows["manual_nm"], strict=True)
    ]
    table = rows[["patient_id", "biopsy_id", "in_training", "manual_nm", "direct_nm"]].assign(
        manual_class=pd.array([verdict.gbm_class for verdict in manual], "str"),
        automatic_class=pd.array([verdict.gbm_class for verdict in automatic], "str"),
    )
    table = table.rename(columns={"direct_nm": get_automatic_column("direct")})
    return table.dropna(subset=["manual_class", "automatic_class"]).reset_index(drop=True)


def _iterate_class_rows(class_pairs: pd.DataFrame) -> Iterator[dict[str, object]]:
    for comparison, rows in _iterate_populations(class_pairs):
        if len(rows):
            is_same = (rows["automatic_class"] == rows["manual_class"]).to_numpy(bool)
            yield flatten_estimates(
                comparison=comparison,
                biopsies=len(rows),
                patients=rows["patient_id"].nunique(),
                concordant=is_same.sum(),
                concordant_share=estimate_proportion(is_same, rows["patient_id"]),
                kappa=estimate_kappa(
                    rows["automatic_class"].tolist(), rows["manual_class"].tolist(), rows["patient_id"]
                ),
            )
