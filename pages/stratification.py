"""Thin, normal or thick: the SVM beside the pathologist and the reference range."""

import pandas as pd
import streamlit as st

from gbmcore.reports.figures import classes as figures
from gbmcore.statistics import svm
from gbmcore.statistics.scores import CLASSES
from gbmcore.study.results import classes
from gbmcore.study.results.cohort import IMAGES
from gbmcore.study.results.live import record_shown_rows
from gbmcore.study.results.tables import ALL, MEAN_OF_MEDIANS_COLUMN, format_value, get_overall_row
from gbmcore.web.context import get_current_study
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.analysis import (
    is_ready,
    show_analysis_selector,
    show_coverage,
    show_estimates,
    show_figure,
    show_table,
)

SCORES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "mcc": "MCC"}
CAUTION_COUNTS = {"borderline_biopsies": "Borderline", "provisional_biopsies": "Provisional"}
BIOPSY_TITLES = {"patient_id": "Patient", "biopsy": "Biopsy", MEAN_OF_MEDIANS_COLUMN: "Median (nm)"}

study = get_current_study()
st.title("Stratification")
analysis = show_analysis_selector(study, ["svm", "rounds", "halves"], readings=False, features=True)
tables = analysis.tables
if not is_ready(analysis, "svm"):
    st.stop()
summary, scores, tested = tables["svm"].iloc[0], tables["classification"], tables["svm_predictions"]
# An analysis frozen by 0.3.0 lacks these counts.
method_titles = {"evaluation": "Method", "biopsies": "Biopsies"} | {
    name: title for name, title in CAUTION_COUNTS.items() if name in scores
}
show_coverage(analysis, classes.BIOPSIES, IMAGES)
if (internal := get_overall_row(scores, evaluation=classes.CROSS_VALIDATED)) is None:
    st.info(summary["note"])
    show_page_link("patients", "Add patients and their classes")
    if not scores.empty and tables["patients"]["gbm_class"].nunique() > 1:
        show_table(scores, method_titles | SCORES)
    st.stop()

if pd.notna(summary["note"]):
    st.warning(summary["note"])
show_estimates(internal, SCORES)
names = [
    "Cross-validation",
    "Baseline and sites",
    "Over rounds",
    "Discordant patients",
    "Patients with no class",
]
main, baseline, rounds, discordant, unclassed = st.tabs(names, key="view", on_change="rerun")

with main:
    if main.open:
        training, confusion = tested[~tested["external"]], tables["confusion"]
        sizes, thickness, matrix = st.columns([2, 3, 3])
        with sizes:
            show_figure(figures.plot_class_sizes(training), "sizes")
        with thickness:
            show_figure(figures.plot_thickness_by_class(training), "thickness")
        with matrix:
            show_figure(
                figures.plot_confusion_matrix(confusion[confusion["evaluation"] == classes.CROSS_VALIDATED]),
                "matrix",
            )
        fold_note = (
            ""
            if summary["folds"] == svm.FOLDS
            else f", because the smallest class has only {summary['folds']} patients"
        )
        st.caption(
            f"Stratified {summary['folds']}-fold cross-validation{fold_note}. Each biopsy is classed by "
            f"an SVM "
            "that never saw that patient. MCC is 1 for perfect agreement and 0 for chance."
        )
        st.subheader("Each class")
        show_estimates(internal, {f"sensitivity_{name}": f"Sensitivity, {name}" for name in CLASSES})
        show_estimates(internal, {f"specificity_{name}": f"Specificity, {name}" for name in CLASSES})
        st.subheader(f"{svm.REPEATED_FOLDS}-fold, repeated {svm.REPEATS} times (mean ± SD)")
        if is_ready(analysis, "svm_halves"):
            for column, (name, title) in zip(st.columns(len(SCORES)), SCORES.items(), strict=True):
                values = tables["svm_halves"][name]
                column.metric(
                    title, f"{format_value(name, values.mean())} ± {format_value(name, values.std())}"
                )

with baseline:
    if baseline.open:
        overall = scores[scores["grouping"] == ALL]
        show_table(overall, method_titles | SCORES)
        if get_overall_row(scores, evaluation=classes.RANGE_RULE) is None:
            st.info("The reference ranges allow no verdict on any of these. The Thickness page says why.")
        if is_ready(analysis, "svm_baselines"):
            st.subheader("Does the SVM add anything?")
            comparisons = tables["svm_baselines"]
            show_table(
                comparisons.assign(
                    conclusion=[
                        f"The SVM is {classes.describe_baseline_comparison(row)} this."
                        for _, row in comparisons.iterrows()
                    ]
                ),
                {"baseline": "Baseline", "biopsies": "Biopsies"}
                | {"accuracy_difference": "SVM's accuracy minus baseline's", "conclusion": "Conclusion"},
            )
        st.caption(
            "The majority class calls every biopsy the most frequent class. "
            "The reference range gives no verdict on some biopsies, so compare it with the SVM on the same "
            "ones. It is scored with borderline biopsies classed by their value, and again without them. A "
            "biopsy is provisional until a pathologist has checked all its masks. A site that the "
            "coordinator holds out is learnt by neither the U-Net nor the SVM: it is the external test."
        )
        for name in ("sensitivity", "specificity"):
            show_table(
                overall,
                {"evaluation": "Method"}
                | {f"{name}_{each}": f"{name.capitalize()}, {each}" for each in CLASSES},
            )
        st.subheader("By site, magnification and preparation")
        show_table(
            scores[scores["grouping"] != ALL],
            {"evaluation": "Method", "group": "Group", "biopsies": "Biopsies"} | SCORES,
        )

with rounds:
    if rounds.open and is_ready(analysis, "svm_rounds"):
        if (by_round := tables["svm_rounds"]).empty:
            st.info("This appears once every round's model has measured enough classed patients.")
        else:
            show_figure(figures.plot_svm_rounds(by_round), "rounds")
            st.caption(
                f"Each round's own untouched predictions, on the same {by_round['patients'].iloc[0]:,} "
                "patients in the same folds: those whom every round could measure. Bars are 95% intervals."
                " Every round uses the five thickness features alone."
            )

with discordant:
    if discordant.open:
        misclassified = tested[tested["svm_class"] != tested["gbm_class"]]
        record_shown_rows(study, analysis, misclassified)
        st.subheader(f"Biopsies that the SVM classed differently: {len(misclassified):,} of {len(tested):,}")
        show_table(
            classes.format_classes(misclassified),
            BIOPSY_TITLES
            | {
                "gbm_class": "Pathologist",
                "svm_class": "SVM",
                "range_verdict": "Reference range",
                "diagnosis": "Diagnosis",
                "preparation": "Preparation",
                "site": "Site",
            },
        )
        st.subheader("Concordance by diagnosis")
        show_table(
            tables["diagnoses"],
            {
                "diagnosis": "Diagnosis",
                "biopsies": "Biopsies",
                "concordant": "Concordant",
                "concordant_share": "Share",
            }
            | {f"called_{name}": f"SVM: {name}" for name in CLASSES},
        )

with unclassed:
    if unclassed.open:
        if (new := tables["svm_unclassed"]).empty:
            st.info("Every measured biopsy has a class. One with none gets the SVM's here, by itself.")
        else:
            record_shown_rows(study, analysis, new)
            show_table(
                classes.format_classes(new),
                BIOPSY_TITLES | {"svm_class": "SVM", "range_verdict": "Reference range", "remark": "Remark"},
            )
            st.caption("For research use only. These classes are not stored as the pathologist's.")
