"""Foot processes, deposits and lamellation: per image, per biopsy, by group, and against readers' checks.

The input is `Records.findings`, with a row per image, source and stored total.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from gbmcore.statistics.agreement import compute_agreement
from gbmcore.statistics.estimates import flatten_estimates
from gbmcore.statistics.findings import (
    FINDING_BY_FIELD,
    FINDING_COLUMNS,
    FINDING_TYPES,
    OPTIONAL_FEATURES,
    Findings,
)
from gbmcore.statistics.pooling import compute_quartiles, pool_findings
from gbmcore.statistics.scores import CLASSES
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.tables import Records, Tables

EVERY_PATIENT, OUTSIDE_TRAINING = "every patient", "patients outside training"
COMPARED_METRICS = ("foot_process_width_nm", "effacement_fraction", "deposit_fraction")  # readers check these
_METRIC_COLUMNS = ["finding", "metric", "value", "unit", "reviewed"]
_COLUMN_TYPES = {
    **{name: "str" if name.endswith("_code") else "float64" for name in FINDING_COLUMNS},
    "slit_count": "Int32",
    "mesangial_deposits": "boolean",
    **{f"{name}_proposal": "boolean" for name in FINDING_TYPES},
}


def select_image_findings(rows: pd.DataFrame, masks: str) -> dict[int, Findings]:
    """Return the findings by `image_id` for the choice `masks`, a key of MASKS."""
    is_selected = {
        "best": rows["best"],
        "reviewed": rows["best"] & rows["reviewed"],
        "automatic": rows["latest_prediction"] & ~rows["reviewed"],
    }[masks]
    rows_by_image = defaultdict(list)
    columns = (rows[name][is_selected].tolist() for name in ("image_id", *_METRIC_COLUMNS))
    for image_id, *values in zip(*columns, strict=True):
        rows_by_image[image_id].append(dict(zip(_METRIC_COLUMNS, values, strict=True)))
    return {image_id: Findings.from_rows(image_rows) for image_id, image_rows in rows_by_image.items()}


def build_biopsy_findings(records: Records, masks: str) -> pd.DataFrame:
    """Return a row for each of `records.biopsies`, with its images' findings pooled by length."""
    images = records.images[["image_id", "biopsy_id"]]
    biopsies = records.biopsies[["patient_id", "biopsy_id", "biopsy", "gbm_class", "diagnosis"]]
    return _pool_by_biopsy.start(records.findings, images, biopsies, masks, required=True).result()


@BackgroundTask  # for its cache: most revisions of a study change no finding
def _pool_by_biopsy(
    rows: pd.DataFrame, images: pd.DataFrame, biopsies: pd.DataFrame, masks: str
) -> pd.DataFrame:
    biopsy_ids = dict(images.to_numpy().tolist())
    findings_by_biopsy = defaultdict(list)
    for image_id, findings in select_image_findings(rows, masks).items():
        findings_by_biopsy[biopsy_ids[image_id]].append(findings)
    pooled = {biopsy_id: pool_findings(parts) for biopsy_id, parts in findings_by_biopsy.items()}
    return _join_findings(biopsies, "biopsy_id", pooled)


def add_extra_features(tables: Tables) -> pd.DataFrame:
    """Return the table `patients` with a column for each finding in the selection's `extra_features`."""
    chosen = tables["study"]["extra_features"].iloc[0].split()
    return tables["patients"].join(
        tables["biopsy_findings"][[name for name in OPTIONAL_FEATURES if name in chosen]]
    )


def prepare_findings_inputs(records: Records, tables: Tables) -> list[pd.DataFrame]:
    images = records.images[["patient_id", "biopsy_id", "image_id"]]
    return [records.findings, images, tables["biopsy_findings"], tables["study"][["masks"]]]


@BackgroundTask
def compute_findings_tables(
    rows: pd.DataFrame, images: pd.DataFrame, biopsies: pd.DataFrame, selection: pd.DataFrame
) -> Tables:
    """Return each image's findings, their quartiles by group, and their agreement with readers' checks."""
    pairs = _build_pairs(rows, images)
    # The code of a missing class is -1, which the modulo sorts last.
    by_class = biopsies.groupby(pd.Categorical(biopsies["gbm_class"], CLASSES).codes % (len(CLASSES) + 1))
    by_diagnosis = biopsies.groupby(biopsies["diagnosis"].astype("str").str.casefold(), dropna=False)
    return {
        "image_findings": _join_findings(
            images, "image_id", select_image_findings(rows, selection["masks"].iloc[0])
        ),
        "findings_by_class": _build_group_table("gbm_class", (group for _, group in by_class)),
        "findings_by_diagnosis": _build_group_table("diagnosis", (group for _, group in by_diagnosis)),
        "finding_pairs": pairs,
        "finding_agreement": _build_agreement_table(pairs),
    }


def _join_findings(
    table: pd.DataFrame, id_column: str, findings_by_id: Mapping[int, Findings]
) -> pd.DataFrame:
    """Return `table` with the columns of each row's findings. A missing id has no labelled finding."""
    unlabelled = _convert_to_row(Findings())
    rows = [
        _convert_to_row(findings_by_id[key]) if key in findings_by_id else unlabelled
        for key in table[id_column].tolist()
    ]
    return table.join(pd.DataFrame(rows, table.index, list(_COLUMN_TYPES)).astype(_COLUMN_TYPES))


def _convert_to_row(findings: Findings) -> dict[str, Any]:
    proposals = {
        f"{name}_proposal": finding.is_proposal
        for name, finding in findings.labelled.items()
        if not finding.error
    }
    return findings.to_columns() | proposals


def _build_group_table(label_column: str, groups: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Return a row per group and metric with quartiles over biopsies, so that each has equal weight."""
    rows = []
    for group in groups:
        for metric in OPTIONAL_FEATURES:
            if (values := group[metric].dropna()).size:
                lower, median, upper = compute_quartiles(values)
                rows.append(
                    {
                        label_column: group[label_column].iloc[0],
                        "metric": metric,
                        "biopsies": len(values),
                        "proposal_biopsies": int(group[f"{FINDING_BY_FIELD[metric]}_proposal"].sum()),
                        "median": median,
                        "lower_quartile": lower,
                        "upper_quartile": upper,
                    }
                )
    return pd.DataFrame(rows).astype({label_column: "str"}) if rows else pd.DataFrame()


def _build_pairs(rows: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """Return a row per image and metric that has both a reader's value and the newest model's."""
    reviewed = select_image_findings(rows, "reviewed")
    rows = rows[rows["image_id"].isin(reviewed)]
    automatic = select_image_findings(rows, "automatic")
    pairs = pd.DataFrame(
        [
            (image_id, metric, getattr(findings, metric), getattr(reviewed[image_id], metric))
            for image_id, findings in automatic.items()
            for metric in COMPARED_METRICS
        ],
        columns=["image_id", "metric", "automatic", "reviewed"],
    ).astype({"image_id": images["image_id"].dtype, "metric": "str", "automatic": float, "reviewed": float})
    predictions = rows[rows["latest_prediction"]].drop_duplicates("image_id")[["image_id", "in_training"]]
    return images.merge(pairs.dropna(), on="image_id").merge(predictions, on="image_id")


def _build_agreement_table(pairs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for comparison, selected in (
        (EVERY_PATIENT, pairs),
        (OUTSIDE_TRAINING, pairs[~pairs["in_training"].fillna(True)]),
    ):
        for metric in COMPARED_METRICS:
            group = selected[selected["metric"] == metric]
            if result := compute_agreement(group["automatic"], group["reviewed"], group["patient_id"]):
                rows.append(
                    flatten_estimates(
                        comparison=comparison,
                        metric=metric,
                        pairs=result.pairs,
                        patients=result.patients,
                        bias=result.bias_nm,
                        lower_limit=result.lower_limit_nm,
                        upper_limit=result.upper_limit_nm,
                        mean_absolute_error=result.mean_absolute_error_nm,
                        icc=result.icc,
                    )
                )
    return pd.DataFrame(rows)
