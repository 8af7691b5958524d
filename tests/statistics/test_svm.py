import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.model_selection import (
    RepeatedStratifiedKFold,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.svm import SVC

from gbmcore.statistics.scores import CLASSES
from gbmcore.statistics.svm import FEATURES, cross_validate, run_repeated_two_fold_cv
from tests.errors import raises_code


def create_cohort(sizes=(10, 21, 11)):
    rng = np.random.default_rng(3)
    median = rng.normal(np.repeat([230, 330, 480], sizes), 55)
    features = median[:, None] * rng.normal([0.6, 1.8, 1, 1.05, 0.2], 0.04, (len(median), 5))
    return pd.DataFrame(features, columns=FEATURES).assign(
        patient_id=[f"P{n:03}" for n in range(len(median))], gbm_class=np.repeat(CLASSES, sizes)
    )


def create_sklearn_inputs(table):
    return make_pipeline(RobustScaler(), SVC()), table[FEATURES].to_numpy(), table["gbm_class"].to_numpy(str)


def test_ten_fold_scores_equal_a_scikit_learn_pipeline():
    svm, features, truth = create_sklearn_inputs(create_cohort())
    expected = cross_val_predict(svm, features, truth, cv=StratifiedKFold(10, shuffle=True, random_state=0))
    result = cross_validate(create_cohort())
    assert list(result.predictions["svm_class"]) == list(expected)
    scores = result.scores
    assert 0.5 < scores.accuracy.value < 1
    assert scores.accuracy.value == pytest.approx(metrics.accuracy_score(truth, expected))
    assert scores.balanced_accuracy.value == pytest.approx(metrics.balanced_accuracy_score(truth, expected))
    assert scores.mcc.value == pytest.approx(metrics.matthews_corrcoef(truth, expected))
    assert scores.mcc.low < scores.mcc.value < scores.mcc.high
    assert scores.confusion.tolist() == metrics.confusion_matrix(truth, expected, labels=CLASSES).tolist()
    for name in CLASSES:
        assert scores.sensitivity[name].value == pytest.approx(
            metrics.recall_score(truth == name, expected == name)
        )
        assert scores.specificity[name].value == pytest.approx(
            metrics.recall_score(truth != name, expected != name)
        )


def test_cross_validated_interval_allows_for_shared_training_data():
    result = cross_validate(create_cohort())
    effective_count = 42 / (1 + 10 / 9)  # Nadeau and Bengio 2003, for ten folds
    correct_count = effective_count * result.scores.accuracy.value
    expected = stats.beta.ppf(0.025, correct_count, effective_count - correct_count + 1)
    assert result.scores.accuracy.low == pytest.approx(expected)


def test_repeated_two_fold_scores_equal_a_scikit_learn_pipeline():
    splitter = RepeatedStratifiedKFold(n_splits=2, n_repeats=5, random_state=0)
    expected = cross_val_score(
        *create_sklearn_inputs(create_cohort()), cv=splitter, scoring="matthews_corrcoef"
    )
    assert run_repeated_two_fold_cv(create_cohort(), repeats=5)["mcc"].to_numpy() == pytest.approx(expected)


def test_shuffled_classes_give_an_mcc_near_zero():
    table, rng = create_cohort((100, 210, 110)), np.random.default_rng(0)
    shuffled = [table.assign(gbm_class=rng.permutation(table["gbm_class"].to_numpy())) for _ in range(4)]
    # One MCC on 420 patients has a standard error of about 0.04, so the mean of four has 0.02.
    assert np.mean([cross_validate(each).scores.mcc.value for each in shuffled]) == pytest.approx(0, abs=0.06)


def test_two_biopsies_of_a_patient_share_a_fold_even_when_their_classes_differ():
    twice = pd.concat([create_cohort(), create_cohort().assign(gbm_class="thick")], ignore_index=True)
    assert cross_validate(twice).predictions.groupby("patient_id")["fold"].nunique().eq(1).all()


def test_a_small_class_gets_fewer_folds_and_a_class_of_one_is_left_out():
    assert cross_validate(create_cohort((3, 21, 11))).folds == 3
    result = cross_validate(create_cohort((1, 21, 11)))
    assert set(result.predictions["gbm_class"]) == {"normal", "thick"}
    assert result.scores.sensitivity["thin"].value is None


@pytest.mark.parametrize("sizes", [(0, 0, 0), (1, 9, 1)])
def test_fewer_than_two_classes_are_rejected(sizes):
    with raises_code("too_few_patients", match="{} thin, {} normal, {} thick".format(*sizes)):
        cross_validate(create_cohort(sizes))
