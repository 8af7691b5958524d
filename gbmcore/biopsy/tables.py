"""The tables under a report's Details, shared by the pages and the PDF."""

from statistics import fmean

from gbmcore.biopsy.assessment import Assessment, Estimators, ImageResult
from gbmcore.statistics.ranges import ESTIMATORS

Table = list[dict[str, str]]

MISSING_VALUE = "–"
ESTIMATOR_KEY = (
    "The median and the arithmetic mean take in all the measured membrane. The direct mean takes only "
    "perpendicular sections, as a pathologist with calipers does, and the corrected harmonic mean allows for "
    "oblique ones. Each is compared only with a range of its own."
)


def format_nm(value_nm: float | None) -> str:
    return MISSING_VALUE if value_nm is None else f"{value_nm:.0f}"


def format_median(median_nm: float, mad_nm: float) -> str:
    return f"{median_nm:.0f} ± {mad_nm:.0f}"


def format_micrometers(length_nm: float) -> str:
    return f"{length_nm / 1000:.1f}"


def build_detail_tables(assessment: Assessment) -> dict[str, Table]:
    """Return each table that has rows, by title."""
    tables = {
        "Thickness by each estimator": _build_estimator_table(assessment),
        "Micrographs": [_build_image_row(image) for image in assessment.images if _has_number(image)],
        "Hand measurements": _build_hand_table(assessment),
        "Micrographs that give no thickness": [
            {"Micrograph": image.label, "Reason": image.reason} for image in assessment.images if image.reason
        ],
        "Excluded micrographs": [
            {"Micrograph": image.label, "Reason": image.reason} for image in assessment.excluded
        ],
    }
    return {title: _drop_empty_columns(table) for title, table in tables.items() if table}


def _build_estimator_table(assessment: Assessment) -> Table:
    if assessment.estimators is None:
        return []
    samples = [("Whole biopsy", assessment.estimators)]
    if any(glomerulus.label for glomerulus in assessment.glomeruli):
        samples += [
            (f"Glomerulus {glomerulus.label or 'not recorded'}", glomerulus.estimators)
            for glomerulus in assessment.glomeruli
        ]
    return [
        {"Sample": name}
        | _format_estimators(values)
        | {
            "Arithmetic mean (nm)": format_nm(values.mean_nm),
            f"{ESTIMATORS['harmonic'].capitalize()} (nm)": format_nm(values.harmonic_nm),
            f"{ESTIMATORS['median'].capitalize()} (nm)": format_nm(values.mean_of_medians_nm),
        }
        for name, values in samples
    ]


def _has_number(image: ImageResult) -> bool:
    return bool(image.estimators or image.findings)


def _build_image_row(image: ImageResult) -> dict[str, str]:
    return (
        {
            "Micrograph": image.label,
            "Glomerulus": image.glomerulus or MISSING_VALUE,
            "Scale (nm/px)": f"{image.nm_per_px:.4g}" if image.nm_per_px else MISSING_VALUE,
        }
        | (_format_estimators(image.estimators) if image.estimators else {})
        | {finding.label: finding.value for finding in image.findings}
        | {"Checked": "yes" if image.is_checked else "no"}
    )


def _build_hand_table(assessment: Assessment) -> Table:
    return [
        {
            "Micrograph": reading.image_label or "Whole biopsy",
            "Glomerulus": reading.glomerulus or MISSING_VALUE,
            "Reader": reading.reader,
            "Mean (nm)": format_nm(fmean(reading.widths_nm)),
            "Measurements (nm)": ", ".join(map(format_nm, reading.widths_nm)),
        }
        for reading in assessment.hand_readings
    ]


def _format_estimators(values: Estimators) -> dict[str, str]:
    return {
        "Length (µm)": format_micrometers(values.length_nm),
        "Direct mean (nm)": format_nm(values.direct_nm),
        "Median ± MAD (nm)": format_median(values.median_nm, values.mad_nm),
    }


def _drop_empty_columns(table: Table) -> Table:
    """Give every row the same columns, in the order of the fullest row, less those with no value."""
    titles = dict.fromkeys(title for row in sorted(table, key=len, reverse=True) for title in row)
    kept = [title for title in titles if any(row.get(title, MISSING_VALUE) != MISSING_VALUE for row in table)]
    return [{title: row.get(title, MISSING_VALUE) for title in kept} for row in table]
