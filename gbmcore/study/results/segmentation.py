"""Segmentation scores: overlap with independent drawn masks, patch acceptance and reader agreement."""

import pandas as pd

from gbmcore.statistics.agreement import estimate_kappa
from gbmcore.statistics.estimates import flatten_estimates
from gbmcore.statistics.overlap import estimate_overlap_scores
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.tables import Records, Tables, iterate_groups

_OUTCOMES = ["accepted_patches", "fixed_patches", "rejected_patches"]


def prepare_segmentation_inputs(records: Records) -> tuple[pd.DataFrame, ...]:
    images = records.images[["image_id", "biopsy_id", "magnification"]].merge(
        records.biopsies[["biopsy_id", "patient_id", "site", "preparation", "external"]], on="biopsy_id"
    )
    tables = (records.drawn_scores, records.decided_patches, records.paired_verdicts)
    return tuple(table.merge(images, on="image_id") for table in tables)


@BackgroundTask
def compute_segmentation_tables(drawn: pd.DataFrame, decided: pd.DataFrame, verdicts: pd.DataFrame) -> Tables:
    external = drawn[drawn["external"]]
    held_out = [({"grouping": "held-out sites", "group": "all"}, external)] if len(external) else []
    return {
        "drawn_mask_scores": pd.DataFrame(
            labels | _score_overlap(rows) for labels, rows in [*iterate_groups(drawn), *held_out]
        ),
        "patch_acceptance": pd.DataFrame(
            {"round": round_number} | labels | _count_outcomes(rows)
            for round_number, of_round in decided.groupby("round")
            for labels, rows in iterate_groups(of_round)
        ),
        "verdict_agreement": pd.DataFrame(
            flatten_estimates(
                round=round_number,
                patches=len(rows),
                patients=rows["patient_id"].nunique(),
                same_share=(rows["first"] == rows["second"]).mean(),
                kappa=estimate_kappa(
                    rows["first"] == "accept", rows["second"] == "accept", rows["patient_id"]
                ),
            )
            for round_number, rows in verdicts.groupby("round")
        ),
    }


def _score_overlap(rows: pd.DataFrame) -> dict[str, float]:
    """Return Dice and IoU over all pixels, and the error of the median over images."""
    scores = estimate_overlap_scores(
        intersection_px=rows["shared_px"],
        total_px=rows["predicted_px"] + rows["drawn_px"],
        error_nm=(rows["predicted_nm"] - rows["drawn_nm"]).astype(float),
        patients=rows["patient_id"],
    )
    return flatten_estimates(images=len(rows), patients=rows["patient_id"].nunique(), **scores)


def _count_outcomes(rows: pd.DataFrame) -> dict[str, float]:
    counts = rows[_OUTCOMES].sum()
    return {
        "images": len(rows),
        **counts.to_dict(),
        "accepted_share": counts["accepted_patches"] / counts.sum(),
    }
