"""Automatic against manual thickness, and reader against reader. The model is one more reader.

"Automatic" is always the newest model's untouched prediction, whichever masks the other analyses use.
"""

from collections.abc import Iterator

import pandas as pd

from gbmcore.statistics.agreement import compute_agreement
from gbmcore.statistics.estimates import flatten_estimates
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.cohort import get_biopsy_magnifications, select_predictions
from gbmcore.study.results.tables import ALL, Records, Tables, build_coverage_table, iterate_groups

READINGS = "manual readings"
EVERY_PATIENT = "automatic and manual, every patient"
OUTSIDE_TRAINING = "automatic and manual, patients outside training"
EXTERNAL = "automatic and manual, held-out sites"
REVIEWED = "drawn or accepted mask and manual"
MODEL_READER = "model and reader"
READER_READER = "reader and reader"
BETWEEN_READERS = {MODEL_READER: "The model", READER_READER: "Any reader"}  # to the name of the first reader
POPULATION_TITLES = {EVERY_PATIENT: "All patients", OUTSIDE_TRAINING: "Patients outside training"}

_NO_IMAGE_ID = -1  # sentinel for a reading of a whole biopsy, because missing keys do not join
_PAIR_KEY = ["biopsy_id", "image_id"]
_Comparison = tuple[dict[str, str], pd.DataFrame, str, str]


def build_reading_tables(records: Records, *, unblinded: bool) -> Tables:
    """Return each manual reading with its automatic value, and the readers' mean as `pairs`.

    `unblinded` includes the readings of readers who had seen another value.
    """
    readings = records.readings.fillna({"image_id": _NO_IMAGE_ID}).merge(
        _build_automatic_values(records), on=_PAIR_KEY, how="left"
    )
    is_unblinded = ~readings["blind"].fillna(True) & (not unblinded)
    is_image_reading = readings["image_id"] != _NO_IMAGE_ID
    is_superseded = ~is_image_reading & readings["biopsy_id"].isin(
        readings["biopsy_id"][is_image_reading & ~is_unblinded]
    )
    is_repeated = _find_repeated_readings(readings[~is_unblinded]).reindex(readings.index, fill_value=False)
    status = pd.Series("included", index=readings.index, dtype="str").case_when(
        [
            (is_unblinded, "made after seeing another value"),
            (is_superseded, "of a whole biopsy whose images were read too"),
            (is_repeated, "from a sheet, repeating the same reader's reading"),
            (readings["automatic_nm"].isna(), "with no automatic value"),
        ]
    )
    readings = readings.assign(status=status, comparable=~is_unblinded & ~is_superseded & ~is_repeated)
    used = readings[status == "included"]
    constant_columns = [
        "patient_id",
        "automatic_nm",
        "automatic_sd_nm",
        "reviewed_nm",
        "in_training",
        "magnification",
    ]
    pairs = used.groupby(_PAIR_KEY, as_index=False).agg(
        **{name: (name, "first") for name in constant_columns},
        manual_nm=("manual_nm", "mean"),
        manual_sd_nm=("manual_sd_nm", "mean"),
        readers=("reader", "nunique"),
    )
    pairs = pairs.merge(records.biopsies[["biopsy_id", "site", "preparation", "external"]], on="biopsy_id")
    included = {
        "made blind with calipers": used["blind"].sum(),
        "made after seeing another value": (~used["blind"]).sum(),
        "from sheets, blinding unknown": used["blind"].isna().sum(),
    }
    return {
        "readings": _remove_sentinel_ids(
            readings[[*records.readings.columns, "automatic_nm", "status", "comparable"]]
        ),
        "pairs": _remove_sentinel_ids(pairs.astype({"in_training": "boolean"})),
        "coverage": build_coverage_table(
            READINGS, included=included, excluded=status[status != "included"].value_counts().to_dict()
        ),
    }


def select_outside_training(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the pairs whose patient is known to be outside training; a missing `in_training` is unknown."""
    return pairs[~pairs["in_training"].astype("boolean").fillna(True)]


def _find_repeated_readings(readings: pd.DataFrame) -> pd.Series:
    """Flag all but one of a reader's readings of an image. Calipers are kept: their blinding is known."""
    ordered = readings.sort_values("source", key=lambda source: source != "calipers", kind="stable")
    return ordered.assign(reader=ordered["reader"].map(str.casefold)).duplicated([*_PAIR_KEY, "reader"])


@BackgroundTask
def compute_agreement_tables(pairs: pd.DataFrame, readings: pd.DataFrame) -> Tables:
    """Return the agreement statistics of each comparison and group that has enough pairs."""
    rows = []
    for labels, table, first, second in (
        *_iterate_manual_comparisons(pairs),
        *_iterate_reader_comparisons(readings),
    ):
        if result := compute_agreement(table[first], table[second], table["patient_id"]):
            default_labels = {
                "comparison": None,
                "grouping": ALL,
                "group": ALL,
                "first_reader": None,
                "second_reader": None,
            }
            rows.append(default_labels | labels | flatten_estimates(**vars(result)))
    return {"agreement": pd.DataFrame(rows)}


def _iterate_manual_comparisons(pairs: pd.DataFrame) -> Iterator[_Comparison]:
    outside = select_outside_training(pairs)
    for comparison, table in ((OUTSIDE_TRAINING, outside), (EVERY_PATIENT, pairs)):
        for labels, rows in iterate_groups(table):
            yield {"comparison": comparison} | labels, rows, "automatic_nm", "manual_nm"
    yield {"comparison": EXTERNAL}, outside[outside["external"]], "automatic_nm", "manual_nm"
    yield {"comparison": REVIEWED}, pairs.dropna(subset="reviewed_nm"), "reviewed_nm", "manual_nm"


def _iterate_reader_comparisons(readings: pd.DataFrame) -> Iterator[_Comparison]:
    """Yield the comparisons over all readers, each followed by those of individual readers."""
    reader_means = (
        readings[readings["comparable"]]
        .fillna({"image_id": _NO_IMAGE_ID})
        .groupby(["patient_id", *_PAIR_KEY, "reader"], as_index=False)[["manual_nm", "automatic_nm"]]
        .mean()
    )
    with_model = reader_means.dropna(subset="automatic_nm")
    yield {"comparison": MODEL_READER}, with_model, "automatic_nm", "manual_nm"
    for reader, rows in with_model.groupby("reader"):
        yield {"comparison": MODEL_READER, "second_reader": str(reader)}, rows, "automatic_nm", "manual_nm"
    reader_pairs = reader_means.merge(reader_means, on=["patient_id", *_PAIR_KEY])
    reader_pairs = reader_pairs[reader_pairs["reader_x"] < reader_pairs["reader_y"]]
    yield {"comparison": READER_READER}, reader_pairs, "manual_nm_x", "manual_nm_y"
    for (first, second), rows in reader_pairs.groupby(["reader_x", "reader_y"]):
        labels = {"comparison": READER_READER, "first_reader": first, "second_reader": second}
        yield labels, rows, "manual_nm_x", "manual_nm_y"


def _build_automatic_values(records: Records) -> pd.DataFrame:
    """Return a row per image, and a row per biopsy with the mean over its images."""
    predicted = select_predictions(records)
    images = predicted[predicted["latest_prediction"]].rename(
        columns={"filtered_median_nm": "automatic_nm", "filtered_sd_nm": "automatic_sd_nm"}
    )
    images["in_training"] = images["in_training"].astype("boolean")
    reviewed = records.measurements[records.measurements["provenance"] != "automatic"].set_index("image_id")
    images["reviewed_nm"] = images["image_id"].map(reviewed["filtered_median_nm"]).astype(float)
    values = ["automatic_nm", "automatic_sd_nm", "reviewed_nm"]
    by_biopsy = images.groupby("biopsy_id")
    biopsies = (
        by_biopsy[values]
        .mean()
        .assign(
            image_id=_NO_IMAGE_ID,
            in_training=by_biopsy["in_training"].any(skipna=False),
            magnification=get_biopsy_magnifications(images),
        )
    )
    return pd.concat([images[[*_PAIR_KEY, *values, "in_training", "magnification"]], biopsies.reset_index()])


def _remove_sentinel_ids(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(image_id=table["image_id"].astype("Int32").mask(table["image_id"] == _NO_IMAGE_ID))
