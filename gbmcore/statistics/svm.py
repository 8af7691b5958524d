"""The classifier of Curti et al. 2025: robust scaling and an SVM on five thickness features.

A cohort is a table with a row per biopsy: `patient_id`, `gbm_class` and the FEATURES, each a mean over the
biopsy's images. Any of OPTIONAL_FEATURES that is a column of the cohort is a feature too. Nothing is tuned:
the SVM has scikit-learn's defaults, and the scaler is fitted inside each fold.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gbmcore.errors import InvalidInputError
from gbmcore.statistics.findings import OPTIONAL_FEATURES
from gbmcore.statistics.scores import CLASSES, Scores, compute_point_scores, score_classification

FEATURES = ["min_nm", "max_nm", "median_nm", "mean_nm", "sd_nm"]
FOLDS = 10  # these three are Curti et al. 2025's
REPEATED_FOLDS = 2
REPEATS = 100
SEED = 0
MIN_FEATURE_SCALE_NM = 1e-8  # a smaller interquartile range is rounding error in a constant feature
MIN_PATIENTS_PER_CLASS = 2  # one for training and one for testing


class TooFewPatientsError(InvalidInputError):
    """A cohort in which fewer than two classes can be both trained and tested."""

    code = "too_few_patients"


@dataclass(frozen=True)
class CrossValidation:
    """`predictions` is the cohort with each biopsy's `fold` and the `svm_class` it got while left out."""

    folds: int
    predictions: pd.DataFrame
    scores: Scores


def get_features(cohort: pd.DataFrame) -> list[str]:
    return [*FEATURES, *(name for name in OPTIONAL_FEATURES if name in cohort)]


def drop_rare_classes(cohort: pd.DataFrame) -> pd.DataFrame:
    """Drop classes under MIN_PATIENTS_PER_CLASS. Raise TooFewPatientsError unless two classes remain."""
    while True:  # a patient with two biopsies changes stratum when the first one's class goes
        sizes = _get_strata(cohort).value_counts()
        kept = cohort["gbm_class"].isin(sizes.index[sizes >= MIN_PATIENTS_PER_CLASS])
        if (sizes >= MIN_PATIENTS_PER_CLASS).sum() < 2:
            class_counts = ", ".join(f"{sizes.get(name, 0)} {name}" for name in CLASSES)
            raise TooFewPatientsError(
                f"The classifier needs at least two classes with {MIN_PATIENTS_PER_CLASS} measured patients "
                f"each. So far there are {class_counts}."
            )
        if kept.all():
            return cohort
        cohort = cohort[kept]


def predict_classes(cohort: pd.DataFrame, biopsies: pd.DataFrame) -> np.ndarray:
    """Return the classes of `biopsies`, predicted by an SVM fitted to `cohort`."""
    if biopsies.empty:
        return np.array([], str)
    return _fit_and_predict(*_extract_arrays(cohort), biopsies[get_features(cohort)].to_numpy(float))


def _extract_arrays(cohort: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return cohort[get_features(cohort)].to_numpy(float), cohort["gbm_class"].to_numpy(str)


def _fit_and_predict(features: np.ndarray, classes: np.ndarray, test_features: np.ndarray) -> np.ndarray:
    """Predict as a pipeline of RobustScaler and SVC does, without that pipeline's overhead per fit."""
    # scikit-learn takes a second to load, which a page that only shows results should not wait for.
    from sklearn import config_context
    from sklearn.svm import SVC

    lower, center, upper = np.quantile(features, [0.25, 0.5, 0.75], axis=0)
    scale = np.where(upper - lower <= MIN_FEATURE_SCALE_NM, 1, upper - lower)
    # Integer labels in sorted order break ties as the names do, and are much faster to validate.
    names, labels = np.unique(classes, return_inverse=True)
    with config_context(skip_parameter_validation=True, assume_finite=True):
        model = SVC(random_state=SEED).fit((features - center) / scale, labels)
        return names[model.predict((test_features - center) / scale)]


def cross_validate(cohort: pd.DataFrame) -> CrossValidation:
    """Run stratified FOLDS-fold cross-validation by patient, with fewer folds if a class is smaller."""
    cohort = drop_rare_classes(cohort)
    folds = min(FOLDS, int(_get_strata(cohort).value_counts().min()))
    fold, predicted = np.zeros(len(cohort), int), np.empty(len(cohort), object)
    features, classes = _extract_arrays(cohort)
    for number, test_rows in enumerate(_iterate_test_masks(cohort, folds, repeats=1), start=1):
        fold[test_rows] = number
        predicted[test_rows] = _fit_and_predict(
            features[~test_rows], classes[~test_rows], features[test_rows]
        )
    scores = score_classification(cohort["gbm_class"], predicted, cohort["patient_id"], fold_count=folds)
    return CrossValidation(folds, cohort.assign(fold=fold, svm_class=predicted), scores)


def run_repeated_two_fold_cv(cohort: pd.DataFrame, *, repeats: int = REPEATS) -> pd.DataFrame:
    """Run stratified 2-fold cross-validation `repeats` times, and return a row of scores per fold."""
    cohort = drop_rare_classes(cohort)
    features, classes = _extract_arrays(cohort)
    return pd.DataFrame(
        {"repeat": number // REPEATED_FOLDS + 1, "fold": number % REPEATED_FOLDS + 1}
        | compute_point_scores(
            classes[test_rows],
            _fit_and_predict(features[~test_rows], classes[~test_rows], features[test_rows]),
        )
        for number, test_rows in enumerate(_iterate_test_masks(cohort, REPEATED_FOLDS, repeats=repeats))
    )


def _get_strata(cohort: pd.DataFrame) -> pd.Series:
    """Return each patient's stratum: the class of their first biopsy."""
    return cohort.drop_duplicates("patient_id")["gbm_class"]


def _iterate_test_masks(cohort: pd.DataFrame, folds: int, *, repeats: int) -> Iterator[np.ndarray]:
    """Yield each fold's test mask over biopsies, keeping a patient's biopsies in one fold."""
    from sklearn.model_selection import RepeatedStratifiedKFold

    patient_indices, _ = pd.factorize(cohort["patient_id"])
    strata, _ = pd.factorize(_get_strata(cohort))
    splitter = RepeatedStratifiedKFold(n_splits=folds, n_repeats=repeats, random_state=SEED)
    for _, test_rows in splitter.split(strata, strata):
        yield np.isin(patient_indices, test_rows)
