"""The PI's landing page: the study's headline results, kept live."""

import streamlit as st

from gbmcore.reports.figures.classes import plot_thickness_by_class
from gbmcore.study.results import agreement
from gbmcore.study.results.classes import CROSS_VALIDATED
from gbmcore.study.results.cohort import IMAGES
from gbmcore.study.results.tables import MEAN_OF_MEDIANS_COLUMN, get_overall_row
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

st.title("Live results")
analysis = show_analysis_selector(get_current_study(), ["svm", "agreement", "segmentation"])
tables = analysis.tables
patients, images = tables["patients"], tables["images"]
if patients.empty:
    st.info("Results appear here by themselves once the coordinator has added patients and micrographs.")
    show_page_link("patients", "Add patients and micrographs")
    st.stop()

is_imported = analysis.facts["model_origin"] == "imported"
measured = patients.dropna(subset=MEAN_OF_MEDIANS_COLUMN)
columns = st.columns(4)
columns[0].metric(
    "Patients measured", f"{measured['patient_id'].nunique():,} of {patients['patient_id'].nunique():,}"
)
columns[1].metric("Images measured", f"{patients['images'].sum():,} of {len(images):,}")
columns[2].metric("Verdicts given", f"{analysis.facts['verdicts']:,}")
columns[3].metric("Manual readings", f"{len(tables['readings']):,}")
show_coverage(analysis, IMAGES)
if measured.empty:
    st.info("No thickness to show yet. An image is measured by itself once it has a scale and a mask.")
    show_page_link("quality", "See what is missing")
    st.stop()

left, right = st.columns(2, gap="large")
with left:
    st.subheader("Thickness by class")
    show_figure(plot_thickness_by_class(measured), "by_class")
    st.caption("A point is a biopsy: the mean of its images' medians.")
    show_page_link("thickness", "Thickness of each patient")
with right:
    st.subheader("Stratification by the SVM")
    if is_ready(analysis, "svm"):
        scores = get_overall_row(tables["classification"], evaluation=CROSS_VALIDATED)
        if scores is None:
            st.info(tables["svm"]["note"].iloc[0])
        else:
            show_estimates(scores, {"accuracy": "Accuracy", "mcc": "MCC"})
            for note in tables["svm"]["note"].dropna():
                st.warning(note)
    show_page_link("stratification", "Stratification in full")

    st.subheader("Automatic against manual")
    if is_ready(analysis, "agreement"):
        outside = get_overall_row(tables["agreement"], comparison=agreement.OUTSIDE_TRAINING)
        overall = (
            get_overall_row(tables["agreement"], comparison=agreement.EVERY_PATIENT)
            if outside is None
            else outside
        )
        if overall is None:
            st.info("This needs manual measurements of at least three measured images.")
        else:
            show_estimates(overall, {"icc": "ICC", "mean_absolute_error_nm": "Mean absolute error (nm)"})
            population = " outside training"
            if outside is None:
                population = ", including patients whom the model learnt from"
                if is_imported:
                    population = ", any of whom the imported model may have learnt from"
            st.caption(f"{overall['pairs']:,} pairs of {overall['patients']:,} patients{population}.")
    show_page_link("agreement", "Agreement in full")

st.subheader("Thickness by site, magnification, preparation and class")
show_table(
    tables["thickness_groups"],
    {
        "group": "Group",
        "patients": "Patients",
        "biopsies": "Biopsies",
        "images": "Images",
        "median_nm": "Median (nm)",
    }
    | {"lower_quartile_nm": "Lower quartile (nm)", "upper_quartile_nm": "Upper quartile (nm)"},
)

st.subheader("Segmentation")
if is_ready(analysis, "drawn_mask_scores"):
    st.markdown("**Against drawn masks of patients outside training**: the newest model's unbiased score.")
    if tables["drawn_mask_scores"].empty and is_imported:
        st.info("The model was imported, so its training patients are unknown. Its scores are under Models.")
    elif tables["drawn_mask_scores"].empty:
        st.info("None yet. Ask a pathologist to draw held-out images before they see any prediction of them.")
    else:
        show_table(
            tables["drawn_mask_scores"],
            {"group": "Group", "images": "Images", "patients": "Patients"}
            | {"dice": "Dice (95% CI)", "iou": "IoU (95% CI)"}
            | {"bias_nm": "Model − drawn (nm)", "mean_absolute_error_nm": "Mean absolute error (nm)"},
        )
    st.markdown(
        "**On accepted patches**: these are optimistic, because a model proposed them. Each round is "
        "scored on its own images, so the rounds cannot be compared."
    )
    scored = tables["rounds"].dropna(subset="accepted_iou")
    if not scored.empty:
        titles = {"round": "Round", "accepted_iou": "IoU", "accepted_f1": "Dice"}
        titles |= {f"accepted_test_{name}": name.capitalize() for name in ("patches", "images", "patients")}
        show_table(scored.reindex(columns=list(titles)), titles)  # an older frozen analysis has no counts
    patches = tables["patch_acceptance"]
    if patches.empty:
        st.info("No patch has been decided yet.")
    else:
        show_table(
            patches.sort_values("round", ascending=False, kind="stable"),
            {
                "round": "Round",
                "group": "Group",
                "accepted_patches": "Accepted unchanged",
                "fixed_patches": "Fixed",
            }
            | {"rejected_patches": "Rejected", "accepted_share": "Share accepted unchanged"},
        )
