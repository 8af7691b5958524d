"""The cohort's thickness per image, per biopsy, and by site, magnification, preparation and class."""

import pandas as pd

from gbmcore.errors import InvalidInputError
from gbmcore.statistics.pooling import classify_biopsies, compute_quartiles, pool_images
from gbmcore.statistics.ranges import PUBLISHED, Ranges
from gbmcore.statistics.scores import CLASSES
from gbmcore.statistics.svm import FEATURES
from gbmcore.stored_keys import convert_to_stored
from gbmcore.study.results.tables import MASKS, Records, Tables, build_coverage_table, iterate_groups

IMAGES = "images"
INCLUDED = "included"
PROVENANCES = {
    "drawn": "with a drawn mask",
    "accepted": "with a mask that readers accepted",
    "automatic": "with the model's untouched prediction",
}
_MEASURES = [*FEATURES, "mad_nm", "harmonic_nm", "direct_nm", "length_nm", "median_low_nm", "median_high_nm"]
_VERDICT_COLUMNS = [
    "range_class",
    "remark",
    "range_verdict",
    "verdict_low_nm",
    "verdict_high_nm",
    "provisional",
]


def build_cohort_tables(records: Records, masks: str) -> Tables:
    """Return the tables of thickness on the chosen `masks`, a key of MASKS."""
    images = join_measurements(records.images, records.measurements, masks)
    status = images["use"]
    included_images = images[status == INCLUDED]
    patients = _build_biopsy_table(records, included_images)
    described = records.images.drop(columns="damaged").assign(status=status)
    return {
        "patients": patients,
        "images": described.join(
            included_images[["provenance", "mask_id", *_MEASURES]].astype({"mask_id": "Int32"})
        ),
        "thickness_groups": _build_group_table(
            included_images.merge(records.biopsies.drop(columns="patient_id"), on="biopsy_id")
        ),
        "reference_ranges": _build_range_table(records.ranges),
        "coverage": build_coverage_table(
            IMAGES,
            included={
                description: (included_images["provenance"] == name).sum()
                for name, description in PROVENANCES.items()
            },
            excluded=status[status != INCLUDED].value_counts().to_dict()
            | {"set aside by the coordinator": records.summary["excluded_images"]},
        ),
    }


def select_predictions(records: Records) -> pd.DataFrame:
    """Return the measurable, unedited predictions of every round."""
    measured = records.measurements
    predicted = measured[measured["round"].notna() & (measured["status"] == "ok")]
    return predicted.merge(records.images[["image_id", "biopsy_id", "magnification"]], on="image_id")


def add_magnifications(images: pd.DataFrame) -> pd.DataFrame:
    """Add `magnification`: `nm_per_px` to two significant digits, which groups one microscope setting."""
    labels = images["nm_per_px"].map(lambda scale: f"{float(f'{scale:.2g}'):g} nm/px", na_action="ignore")
    images = images.copy()
    images.insert(list(images.columns).index("nm_per_px") + 1, "magnification", labels.astype("str"))
    return images


def get_biopsy_magnifications(images: pd.DataFrame) -> pd.Series:
    """Return each biopsy's magnification, or "mixed" if its images differ."""
    grouped = images.groupby("biopsy_id")["magnification"]
    return grouped.first().where(grouped.nunique() == 1, "mixed")


def join_measurements(images: pd.DataFrame, measurements: pd.DataFrame, masks: str) -> pd.DataFrame:
    """Join each image to the measurement of its chosen mask. `use` is INCLUDED or the exclusion reason."""
    if masks not in MASKS:
        raise InvalidInputError(
            f"masks must be one of {', '.join(MASKS)}, not {masks!r}.", code="invalid_mask_choice"
        )
    selected = measurements[measurements["latest_prediction" if masks == "automatic" else "best"]]
    images = images.merge(selected, on="image_id", how="left")
    reasons = [
        (images["nm_per_px"].isna(), "with no confirmed scale"),
        (images["status"].isna() & images["damaged"], "with a damaged file"),
        (images["status"].isna(), "not measured yet"),
        (
            (images["provenance"] == "automatic") & (masks == "reviewed"),
            "that no reader has drawn or accepted",
        ),
        (images["status"] != "ok", "with too little trustworthy membrane"),
    ]
    return images.assign(use=pd.Series(INCLUDED, index=images.index, dtype="str").case_when(reasons))


def _build_biopsy_table(records: Records, included_images: pd.DataFrame) -> pd.DataFrame:
    by_biopsy = included_images.groupby("biopsy_id")
    counts = pd.DataFrame(
        {"images": by_biopsy.size(), "glomeruli": by_biopsy["glomerulus"].nunique()}
        | {
            f"{name}_images": (included_images["provenance"] == name)
            .groupby(included_images["biopsy_id"])
            .sum()
            for name in PROVENANCES
        }
    ).reindex(records.biopsies["biopsy_id"], fill_value=0)
    # The exported features keep an image's column names, so `median_nm` holds the mean of the medians.
    features = by_biopsy[FEATURES].mean().assign(magnification=get_biopsy_magnifications(included_images))
    biopsies = records.biopsies.join(counts, on="biopsy_id").join(features, on="biopsy_id")
    verdicts = classify_biopsies(records.ranges, records.biopsies, included_images)
    return biopsies.join(verdicts[["direct_nm", "harmonic_nm", *_VERDICT_COLUMNS]])


def _build_range_table(ranges: Ranges) -> pd.DataFrame:
    """Return `ranges` as a table, without the laboratory's sources, which are free text."""
    rows = [
        convert_to_stored(each) | {"source": each.source if each in PUBLISHED else "the laboratory"}
        for each in ranges
    ]
    return pd.DataFrame(rows)


def _build_group_table(images: pd.DataFrame) -> pd.DataFrame:
    """Return quartiles over biopsies, so that every biopsy has equal weight."""
    by_class = [
        ({"grouping": "class", "group": name}, rows)
        for name in CLASSES
        if len(rows := images[images["gbm_class"] == name])
    ]
    group_rows = []
    for labels, rows in [*iterate_groups(images), *by_class]:
        biopsies = pool_images(rows, by=["biopsy_id"])
        lower, median, upper = compute_quartiles(biopsies["mean_of_medians_nm"])
        sizes = {"patients": rows["patient_id"].nunique(), "biopsies": len(biopsies), "images": len(rows)}
        group_rows.append(
            labels | sizes | {"median_nm": median, "lower_quartile_nm": lower, "upper_quartile_nm": upper}
        )
    return pd.DataFrame(group_rows)
