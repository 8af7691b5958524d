"""The stratification of patients by the SVM, beside the reference-range rule and the majority class.

Patients of a held-out site are excluded from training and form the external test set.
"""

import numpy as np
import pandas as pd

from gbmcore.statistics.estimates import flatten_estimates
from gbmcore.statistics.pooling import build_cases
from gbmcore.statistics.ranges import (
    BORDERLINE,
    Ranges,
    format_class,
    get_glomerulus_count_warning,
    ineligibility,
)
from gbmcore.statistics.scores import CLASSES, estimate_accuracy_difference, score_classification
from gbmcore.statistics.svm import (
    FEATURES,
    TooFewPatientsError,
    cross_validate,
    get_features,
    predict_classes,
    run_repeated_two_fold_cv,
)
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.cohort import select_predictions
from gbmcore.study.results.tables import (
    ALL,
    MEAN_OF_MEDIANS_COLUMN,
    UNKNOWN,
    Records,
    Tables,
    build_coverage_table,
    iterate_groups,
)

BIOPSIES = "biopsies"
CROSS_VALIDATED = "SVM, cross-validated"
EXTERNAL = "SVM, external test"
RANGE_RULE = "Reference range"
BESIDE_RANGE = "SVM, on the same biopsies as the range"
DECISIVE_RANGE_RULE = "Reference range, borderline biopsies left out"
BESIDE_DECISIVE_RANGE = "SVM, borderline biopsies left out"
MAJORITY = "Majority class"
EXTERNAL_MAJORITY = "Majority class, external test"
# Of the largest round's biopsies. An incomplete round would shrink the set that all rounds share.
MIN_ROUND_BIOPSY_FRACTION = 0.5

_ID_COLUMNS = ["patient_id", "biopsy_id", "biopsy"]
_TRAINING_COLUMNS = ["patient_id", "gbm_class", *FEATURES]


def select_training_biopsies(biopsies: pd.DataFrame) -> pd.DataFrame:
    """Return the classed biopsies that have every feature, of the sites that are not held out."""
    return biopsies[~biopsies["external"]].dropna(subset=["gbm_class", *get_features(biopsies)])


def prepare_svm_input(biopsies: pd.DataFrame, ranges: Ranges) -> pd.DataFrame:
    """Return the SVM's columns, and per class the reason why an unclassed biopsy is ineligible for it."""
    unclassed = biopsies[biopsies["gbm_class"].isna()]
    ineligibility_reasons = [
        [ineligibility(ranges, case, name) for name in CLASSES] for case in build_cases(unclassed)
    ]
    covariates = ["site", "magnification", "preparation", "diagnosis", "external", "glomeruli", "range_class"]
    selected = biopsies[
        [*_ID_COLUMNS, *covariates, "gbm_class", *get_features(biopsies), "range_verdict", "provisional"]
    ]
    return selected.join(pd.DataFrame(ineligibility_reasons, unclassed.index, CLASSES, dtype="str"))


@BackgroundTask
def compute_svm_tables(biopsies: pd.DataFrame) -> Tables:
    """Cross-validate the SVM, test it on held-out sites and apply it to unclassed biopsies."""
    measured_count = biopsies[MEAN_OF_MEDIANS_COLUMN].count()
    measured = biopsies.dropna(subset=get_features(biopsies))
    classed = measured.dropna(subset="gbm_class")
    note: str | None
    try:
        result = cross_validate(select_training_biopsies(biopsies))
    except TooFewPatientsError as error:
        tested, folds, note = classed.iloc[:0].assign(fold=0, svm_class=""), 0, str(error)
    else:
        training, folds, note = result.predictions, result.folds, None
        external = classed[classed["external"]]
        tested = pd.concat([training, external.assign(svm_class=predict_classes(training, external))])
    tested = tested.astype({"fold": "Int32"})
    internal = tested[~tested["external"]]
    excluded = {
        "with no measured image": len(biopsies) - measured_count,
        "that lack a finding added to the features": measured_count - len(measured),
        "with no class yet": len(measured) - len(classed),
        "because a class has too few patients": len(classed) - len(tested),
    }
    included = {"in the cross-validation": len(internal), "in the external test": len(tested) - len(internal)}
    summary = {
        "folds": folds,
        "features": " ".join(get_features(biopsies)),
        "classes": internal["gbm_class"].nunique(),
        "note": note or _build_svm_note(tested),
    }
    return _build_evaluation_tables(tested, classed, folds) | {
        "svm": pd.DataFrame([summary]),
        "svm_predictions": tested.drop(columns=["magnification", "glomeruli", *CLASSES]),
        "svm_unclassed": _classify_unclassed(internal, measured[measured["gbm_class"].isna()]),
        "diagnoses": _build_diagnosis_table(tested),
        "coverage": build_coverage_table(BIOPSIES, included=included, excluded=excluded),
    }


def _build_svm_note(tested: pd.DataFrame) -> str | None:
    """Return the warnings about the SVM's predictions in `tested` and about their input, or None."""
    internal = tested[~tested["external"]]
    warnings = [
        f"The SVM called every biopsy {rows['svm_class'].iloc[0]} in the {name}, so it tells no class apart."
        for name, rows in (("cross-validation", internal), ("external test", tested[tested["external"]]))
        if rows["svm_class"].nunique() == 1 < rows["gbm_class"].nunique()
    ]
    return " ".join(filter(None, [*warnings, _check_class_order(internal)])) or None


def _check_class_order(training: pd.DataFrame) -> str | None:
    """Return a warning if the class medians do not increase. The SVM's scores would not reveal that."""
    medians = training.groupby("gbm_class")[MEAN_OF_MEDIANS_COLUMN].median().reindex(CLASSES).dropna()
    if medians.is_monotonic_increasing:
        return None
    listed = ", ".join(f"{name} {value_nm:.0f} nm" for name, value_nm in medians.items())
    return f"The classes' medians are out of order ({listed}). Check the masks, scales and classes."


def _classify_unclassed(training: pd.DataFrame, unclassed: pd.DataFrame) -> pd.DataFrame:
    """Return the SVM's class of each of `unclassed`, or the reason why it is withheld."""
    result = unclassed[[*_ID_COLUMNS, MEAN_OF_MEDIANS_COLUMN, "range_class", "range_verdict", "provisional"]]
    if training["gbm_class"].nunique() < len(CLASSES):
        return result.assign(svm_class=None, remark="The SVM has not learnt all three classes yet.")
    thinnest, thickest = training[MEAN_OF_MEDIANS_COLUMN].min(), training[MEAN_OF_MEDIANS_COLUMN].max()
    classes, remarks = [], []
    for biopsy, name in zip(
        unclassed.fillna(dict.fromkeys(CLASSES, "")).to_dict("records"),
        predict_classes(training, unclassed),
        strict=True,
    ):
        # Far from its training data, an RBF kernel predicts one constant class.
        if biopsy[MEAN_OF_MEDIANS_COLUMN] < thinnest and name != "thin":
            reason = "It is thinner than any biopsy that the SVM has learnt."
        elif biopsy[MEAN_OF_MEDIANS_COLUMN] > thickest and name != "thick":
            reason = "It is thicker than any biopsy that the SVM has learnt."
        else:
            reason = biopsy[name]
        classes.append(None if reason else str(name))
        remarks.append(reason or get_glomerulus_count_warning(biopsy["glomeruli"]))
    return result.assign(svm_class=classes, remark=remarks)


def _build_evaluation_tables(tested: pd.DataFrame, classed: pd.DataFrame, fold_count: int) -> Tables:
    overall_labels = {"grouping": ALL, "group": ALL}
    is_external = tested["external"]
    class_sizes = tested["gbm_class"][~is_external].value_counts().reindex(CLASSES, fill_value=0)
    tested = tested.assign(majority_class=class_sizes.idxmax())
    evaluations = [
        *(
            (CROSS_VALIDATED, labels, rows, "svm_class")
            for labels, rows in iterate_groups(tested[~is_external])
        ),
        *((EXTERNAL, labels, rows, "svm_class") for labels, rows in iterate_groups(tested[is_external])),
    ]
    with_range_class = (tested if len(tested) else classed).dropna(subset="range_class")
    subsets = [(RANGE_RULE, BESIDE_RANGE, with_range_class)]
    if (is_borderline := with_range_class["range_verdict"] == BORDERLINE).any():
        subsets.append((DECISIVE_RANGE_RULE, BESIDE_DECISIVE_RANGE, with_range_class[~is_borderline]))
    for range_evaluation, svm_evaluation, rows in subsets:
        if len(rows):
            evaluations.append((range_evaluation, overall_labels, rows, "range_class"))
            if len(tested):
                evaluations.append((svm_evaluation, overall_labels, rows, "svm_class"))
    majority_subsets = [(MAJORITY, tested[~is_external]), (EXTERNAL_MAJORITY, tested[is_external])]
    evaluations += [
        (name, overall_labels, rows, "majority_class") for name, rows in majority_subsets if len(rows)
    ]
    scores, cells = [], []
    for evaluation, labels, rows, predicted in evaluations:
        is_cross_validated = predicted == "svm_class" and evaluation != EXTERNAL
        row, confusion = score_predictions(rows, predicted, fold_count if is_cross_validated else 0)
        counts = {
            "borderline_biopsies": (rows["range_verdict"] == BORDERLINE).sum(),
            "provisional_biopsies": rows["provisional"].sum(),
        }
        scores.append({"evaluation": evaluation} | labels | row | counts)
        if labels == overall_labels:
            cells += [
                {
                    "evaluation": evaluation,
                    "gbm_class": CLASSES[i],
                    "predicted_class": CLASSES[j],
                    "biopsies": count,
                }
                for (i, j), count in np.ndenumerate(confusion)
            ]
    comparisons = [
        _compare_with_baseline(rows, name, column, 0 if name == EXTERNAL_MAJORITY else fold_count)
        for name, _, rows, column in evaluations
        if column != "svm_class" and len(tested)
    ]
    return {
        "classification": pd.DataFrame(scores),
        "confusion": pd.DataFrame(cells),
        "svm_baselines": pd.DataFrame(comparisons),
    }


def _compare_with_baseline(rows: pd.DataFrame, name: str, column: str, fold_count: int) -> dict[str, object]:
    """Return the SVM's accuracy beside that of the baseline `name`, whose classes are in `column`."""
    truth = rows["gbm_class"]
    return flatten_estimates(
        baseline=name,
        biopsies=len(rows),
        svm_accuracy=(rows["svm_class"] == truth).mean(),
        baseline_accuracy=(rows[column] == truth).mean(),
        accuracy_difference=estimate_accuracy_difference(
            truth, rows["svm_class"], rows[column], rows["patient_id"], fold_count=fold_count
        ),
    )


def describe_baseline_comparison(row: pd.Series) -> str:
    """Return the predicate of a sentence about the SVM for a `row` of the table `svm_baselines`."""
    if row["accuracy_difference_low"] > 0:
        return "more accurate than"
    return "less accurate than" if row["accuracy_difference_high"] < 0 else "not shown to differ from"


def score_predictions(
    rows: pd.DataFrame, predicted: str, fold_count: int = 0
) -> tuple[dict[str, float], np.ndarray]:
    """Return the scores of the column `predicted` as a table row, and the confusion matrix."""
    result = score_classification(
        rows["gbm_class"], rows[predicted], rows["patient_id"], fold_count=fold_count
    )
    row = flatten_estimates(
        biopsies=len(rows),
        patients=rows["patient_id"].nunique(),
        accuracy=result.accuracy,
        balanced_accuracy=result.balanced_accuracy,
        mcc=result.mcc,
        **{f"sensitivity_{name}": result.sensitivity[name] for name in CLASSES},
        **{f"specificity_{name}": result.specificity[name] for name in CLASSES},
        predicted_classes=rows[predicted].nunique(),
    )
    return row, result.confusion


def _build_diagnosis_table(tested: pd.DataFrame) -> pd.DataFrame:
    """Count the SVM's agreement with the pathologist per diagnosis, ignoring case."""
    flagged = tested.assign(
        concordant=tested["svm_class"] == tested["gbm_class"],
        **{f"called_{name}": tested["svm_class"] == name for name in CLASSES},
    )
    concordance = flagged.groupby(
        tested["diagnosis"].astype("str").fillna(UNKNOWN).str.casefold().rename("key")
    ).agg(
        diagnosis=("diagnosis", "first"),
        biopsies=("biopsy_id", "size"),
        **{name: (name, "sum") for name in ("concordant", *(f"called_{name}" for name in CLASSES))},
    )
    concordance["concordant_share"] = concordance["concordant"] / concordance["biopsies"]
    return concordance.sort_values("biopsies", ascending=False, kind="stable").reset_index(drop=True)


def format_classes(biopsies: pd.DataFrame) -> pd.DataFrame:
    """Return `biopsies` with its classes as display text. Automatic ones are marked where provisional.

    An analysis frozen by 0.3.0 has only `range_class`, and its classes are displayed as frozen.
    """
    if "range_verdict" not in biopsies:
        biopsies = biopsies.assign(range_verdict=biopsies["range_class"], provisional=False)
    if "gbm_class" in biopsies:
        biopsies = biopsies.assign(gbm_class=biopsies["gbm_class"].map(str.capitalize))
    return biopsies.assign(
        **{
            column: [
                None if pd.isna(name) else format_class(name, provisional=provisional)
                for name, provisional in zip(biopsies[column], biopsies["provisional"], strict=True)
            ]
            for column in ("svm_class", "range_verdict")
        }
    )


def prepare_two_fold_input(biopsies: pd.DataFrame) -> pd.DataFrame:
    return select_training_biopsies(biopsies)[["patient_id", "gbm_class", *get_features(biopsies)]]


@BackgroundTask
def compute_two_fold_tables(cohort: pd.DataFrame) -> Tables:
    try:
        return {"svm_halves": run_repeated_two_fold_cv(cohort)}
    except TooFewPatientsError:  # the svm table's note explains
        return {"svm_halves": pd.DataFrame()}


def prepare_rounds_input(records: Records) -> pd.DataFrame:
    """Return each round's features from its own predictions, for biopsies that all rounds measured."""
    features = select_predictions(records).groupby(["round", "biopsy_id"], as_index=False)[FEATURES].mean()
    biopsy_counts = features.groupby("round")["biopsy_id"].transform("size")
    features = features[biopsy_counts >= MIN_ROUND_BIOPSY_FRACTION * biopsy_counts.max()]
    in_every_round = features.groupby("biopsy_id")["round"].transform("size") == features["round"].nunique()
    cohort = select_training_biopsies(records.biopsies.merge(features[in_every_round], on="biopsy_id"))
    return cohort[["round", *_TRAINING_COLUMNS]]


@BackgroundTask
def compute_rounds_tables(cohort: pd.DataFrame) -> Tables:
    """Cross-validate each round. The folds are identical, so only the model differs between rounds."""
    try:
        results = {number: cross_validate(of_round) for number, of_round in cohort.groupby("round")}
    except TooFewPatientsError:
        results = {}
    rows = [
        {"round": number} | score_predictions(result.predictions, "svm_class", result.folds)[0]
        for number, result in results.items()
    ]
    return {"svm_rounds": pd.DataFrame(rows)}
