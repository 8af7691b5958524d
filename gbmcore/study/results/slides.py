"""Light microscopy in an analysis: each biopsy's figures, and the model against readers and thickness."""

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import pandas as pd

from gbmcore.biopsy.slides import SlideFindings, pool_slide_findings
from gbmcore.statistics.agreement import compute_agreement
from gbmcore.statistics.correlation import estimate_rank_correlation
from gbmcore.statistics.estimates import flatten_estimates
from gbmcore.statistics.light_microscopy import SlideFigures, estimate_sclerotic_fraction
from gbmcore.store.sql import convert_to_rows
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.tables import ALL, MEAN_OF_MEDIANS_COLUMN, UNKNOWN, Records, Tables

SLIDE_METRICS = {
    "glomerulus_count": "Glomeruli",
    "sclerotic_fraction": "Fraction of glomeruli that are globally sclerotic",
    "ifta_fraction": "Fraction of the cortex with IFTA",
}
_BIOPSY_TYPES = {
    "patient_id": "str",
    "biopsy_id": "int32",
    "glomerulus_count": "Int32",
    "sclerotic_count": "Int32",
    **dict.fromkeys(
        ("sclerotic_fraction", "sclerotic_fraction_low", "sclerotic_fraction_high", "ifta_fraction"), "float"
    ),
    "is_typed": "bool",
}
_FORM_FIELDS = {
    "glomerulus_count": "slide_glomerulus_count",
    "sclerotic_count": "slide_sclerotic_count",
    "ifta_percent": "ifta_percent",
}


def build_slide_tables(records: Records, masks: str) -> Tables:
    """Return the tables of the slides, of readers' readings and of the biopsies, for the choice `masks`."""
    slides = records.slides
    selected = slides[slides["source"] == ("automatic" if masks == "automatic" else "best")]
    results: dict[int, list[SlideFindings]] = {}
    for row in convert_to_rows(selected):
        values = {each.name: row[each.name] for each in fields(SlideFigures)}
        if masks == "reviewed":
            values |= {} if row["is_count_checked"] else {"glomerulus_count": None, "sclerotic_count": None}
            values |= {} if row["is_ifta_checked"] else {"ifta_area_mm2": None}
        result = SlideFindings(SlideFigures(**values), row["is_count_checked"], row["is_ifta_checked"])
        results.setdefault(row["biopsy_id"], []).append(result)
    typed = {} if masks == "automatic" else records.typed_findings
    rows = [
        {"patient_id": patient_id, "biopsy_id": biopsy_id, **columns}
        for patient_id, biopsy_id in records.biopsies[["patient_id", "biopsy_id"]].to_numpy()
        if (columns := _combine_figures(results.get(biopsy_id, []), json.loads(typed.get(biopsy_id, "{}"))))
    ]
    return {
        "slides": slides,
        "slide_readings": records.slide_readings,
        "biopsy_slides": pd.DataFrame(rows, columns=list(_BIOPSY_TYPES)).astype(_BIOPSY_TYPES),
    }


def _combine_figures(slides: list[SlideFindings], findings: dict[str, Any]) -> dict[str, Any] | None:
    """Return a biopsy's columns, with those that its case's `findings` set in place of the slides'."""
    typed = {name: findings[field] for name, field in _FORM_FIELDS.items() if field in findings}
    pooled = pool_slide_findings(slides)
    if pooled is None and not typed:
        return None
    figures = pooled.figures if pooled else SlideFigures()
    counts = {
        name: typed.get(name, getattr(figures, name)) for name in ("glomerulus_count", "sclerotic_count")
    }
    ifta_fraction = figures.ifta_fraction
    if "ifta_percent" in typed:
        ifta_fraction = None if typed["ifta_percent"] is None else typed["ifta_percent"] / 100
    return flatten_estimates(
        **counts,
        sclerotic_fraction=estimate_sclerotic_fraction(**counts),
        ifta_fraction=ifta_fraction,
        is_typed=bool(typed),
    )


def has_unchecked_figures(slides: pd.DataFrame) -> bool:
    best = slides[slides["source"] == "best"]
    has_unchecked_count = best["glomerulus_count"].notna() & ~best["is_count_checked"]
    return bool((has_unchecked_count | best["ifta_area_mm2"].notna() & ~best["is_ifta_checked"]).any())


def join_thickness(tables: Tables) -> pd.DataFrame:
    """Return the table `biopsy_slides` with each biopsy's thickness."""
    return tables["biopsy_slides"].merge(
        tables["patients"][["biopsy_id", MEAN_OF_MEDIANS_COLUMN]], on="biopsy_id"
    )


@BackgroundTask
def compute_slide_tables(biopsies: pd.DataFrame, slides: pd.DataFrame, readings: pd.DataFrame) -> Tables:
    """Relate `biopsies`, from `join_thickness`, to thickness, and score the model outside its training."""
    associations = [
        flatten_estimates(
            slide_metric=metric,
            biopsies=len(rows),
            patients=rows["patient_id"].nunique(),
            spearman_rho=estimate_rank_correlation(
                rows[metric], rows[MEAN_OF_MEDIANS_COLUMN], rows["patient_id"]
            ),
        )
        for metric in list(SLIDE_METRICS)[1:]
        if len(rows := biopsies.dropna(subset=[metric, MEAN_OF_MEDIANS_COLUMN]))
    ]
    tested = slides[
        (slides["source"] == "automatic")
        & slides["round"].notna()
        & ~slides["in_training"].fillna(False).astype(bool)
    ]
    agreement = pd.DataFrame(_iterate_agreements(tested, readings[readings["blind"]]))
    return {
        "slide_associations": pd.DataFrame(associations),
        "slide_site_scores": pd.DataFrame(_iterate_site_scores(tested)),
        "slide_agreement": agreement.astype({"reader": "str"}) if len(agreement) else agreement,
    }


def _iterate_site_scores(slides: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield the model's scores against independent labels: over all `slides`, and at each site."""
    slides = slides[
        slides[["matched_count", "false_count", "missed_count", "ifta_union_mm2"]].sum(axis=1) > 0
    ]
    sites = [("site", site, rows) for site, rows in slides.groupby(slides["site"].fillna(UNKNOWN))]
    for grouping, group, rows in [(ALL, ALL, slides), *sites] if sites else ():
        matched, false, missed, intersection, union = (
            float(rows[name].sum())
            for name in (
                "matched_count",
                "false_count",
                "missed_count",
                "ifta_intersection_mm2",
                "ifta_union_mm2",
            )
        )
        yield {
            "grouping": grouping,
            "group": group,
            "external": bool(rows["external"].all()),
            "slides": len(rows),
            "glomerulus_count": int(matched + missed),
            "object_f1": 2 * matched / (2 * matched + false + missed)
            if matched + false + missed
            else float("nan"),
            "ifta_dice": 2 * intersection / (intersection + union) if union else float("nan"),
        }


def _iterate_agreements(model_rows: pd.DataFrame, readings: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield the agreement of each pathologist, and of the model, with the mean of the other pathologists."""
    model_rows = model_rows.assign(
        ifta_fraction=model_rows["ifta_area_mm2"] / model_rows["reference_area_mm2"]
    )
    model_rows, readings = (
        table.assign(
            sclerotic_fraction=table["sclerotic_count"].astype(float)
            / table["glomerulus_count"].astype(float)
        )
        for table in (model_rows, readings)
    )
    for metric in SLIDE_METRICS:
        for reader, own in [*readings.groupby("reader"), (None, model_rows)]:
            others = (
                readings[readings["reader"] != reader]
                .astype({metric: float})
                .groupby("slide_id")[metric]
                .mean()
            )
            pairs = own.assign(reference=own["slide_id"].map(others)).dropna(subset=[metric, "reference"])
            if agreement := compute_agreement(pairs[metric], pairs["reference"], pairs["patient_id"]):
                yield flatten_estimates(
                    slide_metric=metric,
                    reader=reader,
                    is_model=reader is None,
                    slides=agreement.pairs,
                    icc=agreement.icc,
                    difference=agreement.bias_nm,
                )
