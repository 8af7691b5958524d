"""The study's live analysis: the tidy tables that are displayed, exported and frozen."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass

import pandas as pd

from gbmcore.errors import ConflictError
from gbmcore.study.annotation.blinding import record_unblinding
from gbmcore.study.handle import Study
from gbmcore.study.results import characteristics, classes, clinical, derived_ranges, estimators, slides
from gbmcore.study.results.agreement import compute_agreement_tables
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.cohort import INCLUDED
from gbmcore.study.results.findings import (
    add_extra_features,
    compute_findings_tables,
    prepare_findings_inputs,
)
from gbmcore.study.results.methods import format_methods
from gbmcore.study.results.segmentation import compute_segmentation_tables, prepare_segmentation_inputs
from gbmcore.study.results.sites import compute_site_tables
from gbmcore.study.results.snapshot import Snapshot, get_snapshot
from gbmcore.study.results.tables import Records, Selection, Tables, merge_tables
from gbmcore.study.roles import Role, require_roles

# Each slow part, and the tables that it is computed from. It is computed again only when those change.
_PARTS: dict[str, tuple[BackgroundTask[Tables], Callable[[Records, Tables], Sequence[object]]]] = {
    "agreement": (compute_agreement_tables, lambda _, tables: [tables["pairs"], tables["readings"]]),
    "segmentation": (compute_segmentation_tables, lambda records, _: prepare_segmentation_inputs(records)),
    "svm": (
        classes.compute_svm_tables,
        lambda records, tables: [classes.prepare_svm_input(add_extra_features(tables), records.ranges)],
    ),
    "findings": (compute_findings_tables, prepare_findings_inputs),
    "rounds": (classes.compute_rounds_tables, lambda records, _: [classes.prepare_rounds_input(records)]),
    "halves": (
        classes.compute_two_fold_tables,
        lambda _, tables: [classes.prepare_two_fold_input(add_extra_features(tables))],
    ),
    "estimators": (estimators.compute_estimator_tables, estimators.prepare_estimator_inputs),
    "sites": (compute_site_tables, lambda _, tables: [add_extra_features(tables)]),
    "slides": (
        slides.compute_slide_tables,
        lambda _, tables: [slides.join_thickness(tables), tables["slides"], tables["slide_readings"]],
    ),
    "clinical": (
        clinical.compute_clinical_tables,
        lambda _, tables: [clinical.join_clinical_outcomes(tables)],
    ),
    "derived_ranges": (
        derived_ranges.compute_derived_range_tables,
        derived_ranges.prepare_derived_range_inputs,
    ),
    "characteristics": (
        characteristics.compute_characteristic_tables,
        lambda _, tables: characteristics.prepare_characteristic_inputs(tables),
    ),
}
PAGE_TIMEOUT_S = 0.3  # after this, a page shows the parts that are ready


@dataclass(frozen=True)
class Analysis:
    """Tables by name. Those of a part that is still `computing` are absent."""

    tables: Tables
    computing: tuple[Future[Tables], ...] = ()

    @property
    def facts(self) -> pd.Series:
        return self.tables["study"].iloc[0]

    def has_new_results(self) -> bool:
        """Return whether a part has finished since this analysis was requested."""
        return any(part.done() for part in self.computing)


@require_roles(Role.COORDINATOR, Role.PI)
def get_live_analysis(
    study: Study, selection: Selection, parts: Collection[str], *, finished: bool = False
) -> Analysis:
    """Return the cohort's tables and those of `parts` that are ready. With `finished`, wait for all parts."""
    return _run_parts(get_snapshot(study, selection), parts, finished=finished)


@require_roles(Role.COORDINATOR, Role.PI)
def compute_full_analysis(study: Study, selection: Selection) -> Analysis:
    """Return every table and the methods paragraph of the study's current revision."""
    return Analysis(compute_all_tables(get_snapshot(study, selection)))


def compute_all_tables(snapshot: Snapshot) -> Tables:
    """Return every table of `snapshot`, and its methods paragraph.

    Raise ConflictError while the newest round is predicting, since its results would mix two models.
    """
    summary = snapshot.records.summary
    if summary["pending_images"]:
        raise ConflictError(
            f"Round {summary['round']} has still to predict or measure {summary['pending_images']:,} "
            "images, so the results are incomplete. Try again when it has finished.",
            code="predictions_pending",
        )
    tables = _run_parts(snapshot, _PARTS, finished=True).tables
    return tables | {"methods": pd.DataFrame({"text": [format_methods(tables)]})}


def _run_parts(snapshot: Snapshot, parts: Collection[str], *, finished: bool) -> Analysis:
    futures = [
        task.start(*select_inputs(snapshot.records, snapshot.tables), required=finished)
        for task, select_inputs in map(_PARTS.__getitem__, parts)
    ]
    wait(futures, timeout=None if finished else PAGE_TIMEOUT_S)
    ready = [future for future in futures if future.done() and not future.cancelled()]
    computing = tuple(future for future in futures if future not in ready)
    tables = merge_tables(snapshot.tables, *(future.result() for future in ready))
    return Analysis(_add_model_ids(tables, snapshot.records), computing)


@require_roles(Role.COORDINATOR, Role.PI)
def record_shown_rows(study: Study, analysis: Analysis, rows: pd.DataFrame) -> None:
    """Record that a pathologist is unblinded to the thickness of the images or biopsies in `rows`."""
    if study.user.has(Role.PATHOLOGIST) and not rows.empty:
        images = analysis.tables["images"]
        if "image_id" in rows:
            is_shown = images["image_id"].isin(rows["image_id"].dropna())
            is_shown |= images["biopsy_id"].isin(rows["biopsy_id"][rows["image_id"].isna()])
        else:
            is_shown = images["biopsy_id"].isin(rows["biopsy_id"]) & (images["status"] == INCLUDED)
        record_unblinding(study, images["image_id"][is_shown], "thickness")


def _add_model_ids(tables: Tables, records: Records) -> Tables:
    """Add the round and model to each row that rests on a prediction."""
    sources = records.measurements.set_index("mask_id")
    mask_ids = tables["images"]["mask_id"]
    images = tables["images"].assign(
        round=mask_ids.map(sources["source_round"]), model_id=mask_ids.map(sources["source_model_id"])
    )
    newest = {"round": records.summary["round"], "model_id": records.summary["model_id"]}
    of_newest_model = {
        name: tables[name].assign(**newest).astype(dict.fromkeys(newest, "Int32"))
        for name in ("readings", "pairs", "agreement", "drawn_mask_scores")
        if name in tables and len(tables[name].columns)
    }
    return tables | of_newest_model | {"images": images}
