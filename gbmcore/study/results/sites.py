"""Differences in thickness between sites, and the SVM on a site that it has not learnt from."""

import pandas as pd

from gbmcore.statistics.estimates import flatten_estimates
from gbmcore.statistics.group_differences import Refusal, estimate_group_differences
from gbmcore.statistics.intervals import MIN_PATIENTS_FOR_INTERVAL
from gbmcore.statistics.svm import TooFewPatientsError, drop_rare_classes, get_features, predict_classes
from gbmcore.study.results.background import BackgroundTask
from gbmcore.study.results.classes import score_predictions, select_training_biopsies
from gbmcore.study.results.tables import ALL, MEAN_OF_MEDIANS_COLUMN, Tables

UNADJUSTED = "none"
ADJUSTED = "age, sex and preparation"
ADJUSTED_WITH_CLASS = "age, sex, preparation and class"
ADJUSTMENTS = {
    UNADJUSTED: (),
    ADJUSTED: ("age_years", "sex", "preparation"),
    ADJUSTED_WITH_CLASS: ("age_years", "sex", "preparation", "gbm_class"),
}
# They name no site, because they are exported as they are.
_NOTES = {
    None: None,
    Refusal.TOO_FEW_PATIENTS: (
        f"Each site needs {MIN_PATIENTS_FOR_INTERVAL} measured patients for whom every covariate is recorded."
    ),
    Refusal.CONFOUNDED: "The site is confounded with a covariate, so their effects cannot be separated.",
}


def select_site_biopsies(biopsies: pd.DataFrame) -> pd.DataFrame:
    """Return the measured biopsies whose site is known."""
    return biopsies.dropna(subset=["site", MEAN_OF_MEDIANS_COLUMN])


@BackgroundTask
def compute_site_tables(biopsies: pd.DataFrame) -> Tables:
    """Compare the sites of `biopsies`, the patients table. With one site the tables are empty."""
    measured = select_site_biopsies(biopsies)
    differences = [
        flatten_estimates(
            site=result.group,
            reference_site=result.reference,
            adjustment=adjustment,
            patients=result.patient_count,
            reference_patients=result.reference_patient_count,
            difference_nm=result.difference,
            p_value=result.p_value,
            note=_NOTES[result.refusal],
        )
        for adjustment, covariates in ADJUSTMENTS.items()
        for result in estimate_group_differences(
            measured, value=MEAN_OF_MEDIANS_COLUMN, group="site", covariates=covariates
        )
    ]
    table = pd.DataFrame(differences)
    return {
        "site_differences": table.astype({"p_value": float, "note": "str"}) if differences else table,
        "site_classification": _classify_left_out_sites(
            measured.dropna(subset=["gbm_class", *get_features(measured)])
        ),
    }


def _classify_left_out_sites(classed: pd.DataFrame) -> pd.DataFrame:
    """Score each site by an SVM fitted to the other sites that are not held out, after a row for all."""
    tested = {}
    for site, rows in classed.groupby("site"):
        try:
            training = drop_rare_classes(select_training_biopsies(classed[classed["site"] != site]))
        except TooFewPatientsError:
            continue
        tested[str(site)] = rows.assign(svm_class=predict_classes(training, rows))
    if not tested:
        return pd.DataFrame()
    groups = [(ALL, ALL, pd.concat(tested.values())), *(("site", *item) for item in tested.items())]
    return pd.DataFrame(
        {"grouping": grouping, "group": group} | score_predictions(rows, "svm_class")[0]
        for grouping, group, rows in groups
    )
