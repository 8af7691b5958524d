"""Automatic against manual thickness, and the model as one more reader."""

import streamlit as st

from gbmcore.reports.figures.agreement import plot_bland_altman, plot_regression
from gbmcore.reports.figures.classes import plot_class_agreement
from gbmcore.reports.figures.theme import MAX_POINT_COUNT
from gbmcore.study.results import agreement
from gbmcore.study.results.estimators import ESTIMATOR_TITLES
from gbmcore.study.results.live import record_shown_rows
from gbmcore.study.results.tables import ALL, get_overall_row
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

STATISTIC_TITLES = {
    "pairs": "Pairs",
    "icc": "ICC (95% CI)",
    "mean_absolute_error_nm": "Mean absolute error (nm)",
    "bias_nm": "Bias (nm)",
}
LIMIT_TITLES = {"lower_limit_nm": "Lower limit (nm)", "upper_limit_nm": "Upper limit (nm)"}

study = get_current_study()
st.title("Agreement")
analysis = show_analysis_selector(study, ["agreement", "estimators", "segmentation"], masks=False)
tables = analysis.tables
show_coverage(analysis, agreement.READINGS)
if not is_ready(analysis, "agreement"):
    st.stop()
statistics, pairs = tables["agreement"], tables["pairs"]
manual, estimators, readers, patches = st.tabs(
    [
        "Automatic against manual",
        "Each estimator, and the class",
        "The model as one more reader",
        "Patch verdicts",
    ]
)

with manual:
    views = {
        "Every patient": (agreement.EVERY_PATIENT, pairs),
        "Patients outside training": (agreement.OUTSIDE_TRAINING, agreement.select_outside_training(pairs)),
    }
    view = st.radio("Patients", list(views), horizontal=True, label_visibility="collapsed", key="patients")
    comparison, selected_pairs = views[view]
    if selected_pairs.empty and pairs["in_training"].isna().any():
        st.info("This model was imported, so it is not known which patients it learnt from.")
    elif (row := get_overall_row(statistics, comparison=comparison)) is None:
        st.info(
            "This needs at least three images with both a manual and an automatic value. There are "
            f"{len(selected_pairs)}."
        )
        show_page_link("calipers", "Measure with calipers")
        show_page_link("sheets", "Import manual measurements")
    else:
        record_shown_rows(study, analysis, selected_pairs)
        headline = {"slope": "Slope", "intercept_nm": "Intercept (nm)", "r_squared": "R²", "icc": "ICC"}
        show_estimates(row, headline | {"mean_absolute_error_nm": "Mean absolute error (nm)"})
        plotted = selected_pairs.sample(min(len(selected_pairs), MAX_POINT_COUNT), random_state=0)
        if len(plotted) < len(selected_pairs):
            st.caption(
                f"A random {len(plotted)} pairs are plotted. The figures, and the export's plots, use all."
            )
        left, right = st.columns(2)
        with left:
            show_figure(plot_regression(plotted, row), "regression")
        with right:
            show_figure(plot_bland_altman(plotted, row), "bland_altman")
        st.caption(
            f"{row['pairs']:,} pairs of {row['patients']:,} patients. Automatic is the newest model's "
            "untouched prediction, never a drawn or corrected mask, after the 1.48 MAD filter. The "
            "right-hand plot is Bland and Altman's: 95% of differences lie between its limits. The "
            "intervals treat patients, not images, as independent."
        )
        st.subheader("By patients and masks")
        others = statistics[
            (statistics["grouping"] == ALL) & ~statistics["comparison"].isin(agreement.BETWEEN_READERS)
        ]
        show_table(others, {"comparison": "Comparison"} | STATISTIC_TITLES | {"r_squared": "R²"})
        st.subheader("By site, magnification and preparation")
        show_table(
            statistics[statistics["comparison"] == comparison],
            {"group": "Group"} | STATISTIC_TITLES | LIMIT_TITLES,
        )

with estimators:
    if is_ready(analysis, "estimator_agreement"):
        if (by_estimator := tables["estimator_agreement"]).empty:
            st.info("Each estimator is compared here once three measured images have a manual value.")
        else:
            show_table(
                by_estimator.assign(
                    comparison=by_estimator["comparison"].map(agreement.POPULATION_TITLES),
                    estimator=by_estimator["estimator"].map(ESTIMATOR_TITLES),
                ),
                {"comparison": "Patients", "estimator": "Estimator"} | STATISTIC_TITLES | LIMIT_TITLES,
            )
            st.caption(
                "Each estimator of the untouched prediction is compared with the manual mean. The direct "
                "mean, like calipers, is taken on perpendicular sections; the published ranges judge it."
            )
        st.subheader("Thin, normal or thick")
        if (by_class := tables["class_agreement"]).empty:
            st.info(
                "This needs manual values of resin-embedded biopsies that a range of the direct mean covers."
            )
        else:
            show_table(
                by_class.assign(comparison=by_class["comparison"].map(agreement.POPULATION_TITLES)),
                {"comparison": "Patients", "biopsies": "Biopsies", "concordant": "Same class"}
                | {"concordant_share": "Proportion (95% CI)", "kappa": "Cohen's kappa (95% CI)"},
            )
            with st.container(width=420):
                show_figure(plot_class_agreement(tables["class_pairs"]), "class_agreement")
            st.caption(
                "The reference range classes each biopsy twice, from its manual mean and from the automatic "
                "value of the same images. A borderline biopsy is classed by its value."
            )

with readers:
    between = (
        statistics
        if statistics.empty
        else statistics[statistics["comparison"].isin(agreement.BETWEEN_READERS)]
    )
    if not between.empty:
        st.caption(
            "A model is as good as a reader when it agrees with readers as well as they agree with each "
            "other. Bias is the first minus the second. Patients in and outside training both count here."
        )
        first = between["first_reader"].fillna(between["comparison"].map(agreement.BETWEEN_READERS))
        named = between.assign(
            first_reader=first, second_reader=between["second_reader"].fillna("Any reader")
        )
        show_table(
            named, {"first_reader": "First", "second_reader": "Second"} | STATISTIC_TITLES | LIMIT_TITLES
        )
    if get_overall_row(statistics, comparison=agreement.READER_READER) is None:
        st.info(
            "To compare readers with each other, two of them must each measure the same three images or more."
        )
        show_page_link("people", "Assign a second reading")

with patches:
    if is_ready(analysis, "verdict_agreement"):
        if tables["verdict_agreement"].empty:
            st.info("Cohen's kappa appears here once two readers have judged the same patches.")
        else:
            st.caption("Two readers' blind verdicts before adjudication. A fixed patch counts as rejected.")
            show_table(
                tables["verdict_agreement"],
                {"round": "Round", "patches": "Patches", "patients": "Patients", "same_share": "Same verdict"}
                | {"kappa": "Cohen's kappa (95% CI)"},
            )
