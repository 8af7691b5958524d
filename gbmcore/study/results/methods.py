"""The methods of a manuscript. They describe only the analyses that the tables contain."""

from collections.abc import Iterator

import pandas as pd

from gbmcore.statistics import intervals, svm
from gbmcore.statistics.agreement import LIMITS_SD, MAD_FILTER
from gbmcore.statistics.reference_limits import MIN_REFERENCE_PATIENTS
from gbmcore.statistics.scores import CLASSES
from gbmcore.study.results import agreement, classes
from gbmcore.study.results.clinical import OUTCOMES, add_outcomes
from gbmcore.study.results.cohort import INCLUDED
from gbmcore.study.results.tables import Tables, get_overall_row
from gbmcore.study.results.wording import format_count, format_list

COHORT_HEADING, THICKNESS_HEADING = "Patients and micrographs", "Measurement of thickness"
SIMULATED = "All patients, micrographs and manual readings of this study are simulated."

_MODELS = {
    "starter": "a U-Net that had been trained on simulated micrographs only",
    "imported": "an imported model, whose training patients are unknown",
    "trained": "a U-Net trained on {patients} of the study's patients",
}
_METHODS = {
    "subpixel": "at even intervals along the mask's medial axis, between sub-pixel edges",
    "paper": "as twice the distance from the medial axis of the mask to its edge, as by Curti et al. (2025)",
}
_FEATURES = {
    "foot_process_width_nm": "foot-process width",
    "effacement_fraction": "the fraction of the epithelial edge without filtration slits (effacement)",
    "deposit_fraction": "the fraction of the wall with deposits",
    "lamellation_fraction": "the fraction of the wall that was lamellated",
}
_MASKS = {
    "best": "on the mask that a reader had drawn, failing that on the prediction as readers had accepted it, "
    "and otherwise on the unreviewed prediction",
    "reviewed": "only if a reader had drawn or accepted its mask",
    "automatic": "on the model's unedited prediction",
}


def format_methods(tables: Tables) -> str:
    """Return the paragraphs of `build_methods`, separated by blank lines."""
    return "\n\n".join(build_methods(tables).values())


def build_methods(tables: Tables) -> dict[str, str]:
    """Return a paragraph for each heading that applies."""
    sections = {
        COHORT_HEADING: _describe_cohort,
        "Segmentation": _describe_segmentation,
        THICKNESS_HEADING: _describe_thickness,
        "Agreement with manual measurement": _describe_agreement,
        "Classification": _describe_classification,
        "Sites, clinical variables and reference limits": _describe_associations,
        "Statistical analysis": _describe_intervals,
    }
    return {heading: text for heading, describe in sections.items() if (text := " ".join(describe(tables)))}


def has_rows(tables: Tables, name: str) -> bool:
    """Return whether the table `name` has rows. An analysis frozen by an earlier release may lack it."""
    return name in tables and not tables[name].empty


def has_site_estimates(tables: Tables) -> bool:
    return has_rows(tables, "site_differences") and tables["site_differences"]["difference_nm"].notna().any()


def select_derived_ranges(tables: Tables) -> pd.DataFrame:
    """Return the rows of the table `derived_ranges` that have limits."""
    return (
        tables["derived_ranges"].dropna(subset="lower_limit_nm")
        if "derived_ranges" in tables
        else pd.DataFrame()
    )


def _describe_cohort(tables: Tables) -> Iterator[str]:
    patients, images, facts = tables["patients"], tables["images"], tables["study"].iloc[0]
    if facts["simulated"]:
        yield SIMULATED
    site_count = patients["site"].nunique()
    yield (
        f"The study included {format_count(len(images), 'transmission electron micrograph')} of "
        f"{format_count(len(patients), 'kidney biopsy')} from "
        f"{format_count(patients['patient_id'].nunique(), 'patient')}"
        f"{f' at {site_count} sites' if site_count > 1 else ''}."
    )
    if facts["withdrawn_patients"]:
        yield f"Patients who had been withdrawn (n = {facts['withdrawn_patients']:,}) were not analysed."
    if len(scales := images["nm_per_px"][images["status"] == INCLUDED]):
        scale_range = " to ".join(dict.fromkeys(f"{scale:.3g}" for scale in (scales.min(), scales.max())))
        yield f"The measured micrographs had a scale of {scale_range} nm per pixel."
    if patients["gbm_class"].notna().any():
        yield (
            "The reference standard was the pathologist's classification of the glomerular basement membrane "
            "of each biopsy as thin, normal or thick."
        )


def _describe_segmentation(tables: Tables) -> Iterator[str]:
    facts = tables["study"].iloc[0]
    if pd.notna(facts["round"]):
        patient_count = "some" if pd.isna(facts["training_patients"]) else facts["training_patients"]
        model = _MODELS[facts["model_origin"]].format(patients=patient_count)
        yield f"The membrane was segmented by {model}."
    if facts["used_erased_data"]:
        yield "That model had learnt from data that were later erased."
    if not (patches := tables["patch_acceptance"]).empty:
        verdicts = (
            "accepted, corrected or rejected" if patches["fixed_patches"].any() else "accepted or rejected"
        )
        yield (
            "Following the active semi-supervised learning scheme of Curti et al. (2025), readers "
            f"{verdicts} the predictions patch by patch in "
            f"{format_count(patches['round'].nunique(), 'round')}."
        )
    if not tables["verdict_agreement"].empty:
        yield "The blind verdicts of two readers on the same patches were compared by Cohen's kappa."
    if (drawn := get_overall_row(tables["drawn_mask_scores"])) is not None:
        yield (
            "Segmentation was scored by the Dice coefficient and the intersection over union (IoU) against "
            f"{format_count(drawn['images'], 'mask')} of patients outside training, drawn without sight of "
            "a prediction."
        )


def _describe_thickness(tables: Tables) -> Iterator[str]:
    facts, images = tables["study"].iloc[0], tables["images"]
    if not (images["status"] == INCLUDED).any():
        return
    yield (
        "Thickness was defined as the full width of the membrane, from the endothelial cell to the podocyte, "
        f"and was measured {_METHODS[facts['method']]}. A micrograph was measured {_MASKS[facts['masks']]}. "
        "Unless stated otherwise, the thickness of a biopsy is the mean of the medians of its micrographs "
        "(Curti et al. 2025)."
    )
    if images["direct_nm"].notna().any():
        yield (
            "Two further estimators were pooled by length: the direct mean, which is the arithmetic mean "
            "over perpendicular sections (Haas 2006), and the harmonic mean corrected for oblique "
            "sectioning (Dische 1992)."
        )
    is_measured = add_outcomes(tables)[list(OUTCOMES)].notna().any()
    if is_measured["foot_process_width_nm"]:
        yield (
            "Foot-process width was calculated as π/4 times the length of the wall on which filtration slits "
            "could be resolved, divided by the number of slits."
        )
    if is_measured["deposit_fraction"]:
        yield "Deposits were quantified as the fraction of the peripheral capillary wall that they involved."


def _describe_agreement(tables: Tables) -> Iterator[str]:
    if (overall := get_overall_row(tables["agreement"], comparison=agreement.EVERY_PATIENT)) is not None:
        readings = "Readings made after the reader had seen another value were"
        yield (
            "The automatic value was the median thickness of the model's unedited prediction, after "
            f"discarding samples more than {MAD_FILTER} median absolute deviations from the median (Curti et "
            f"al. 2025). It was compared with the mean of the manual measurements in {overall['pairs']:,} "
            f"pairs from {format_count(overall['patients'], 'patient')}, by least-squares regression, "
            "Bland–Altman limits of agreement, the mean absolute error and the intraclass correlation "
            "coefficient (ICC; two-way, absolute agreement, single reader). "
            f"{readings} {'included' if tables['study']['unblinded'].iloc[0] else 'excluded'}."
        )
    if has_rows(tables, "estimator_agreement"):
        yield "The comparison was repeated for each estimator of thickness, without the filter."
    if has_rows(tables, "class_agreement"):
        yield (
            "For resin-embedded biopsies, the class that the reference range assigned to the automatic value "
            "was compared with the class that it assigned to the manual mean, by Cohen's kappa."
        )
    if get_overall_row(tables["agreement"], comparison=agreement.READER_READER) is not None:
        yield "The readers' manual measurements were also compared with each other."


def _describe_classification(tables: Tables) -> Iterator[str]:
    scores = tables["classification"]
    if (internal := get_overall_row(scores, evaluation=classes.CROSS_VALIDATED)) is not None:
        predictions = tables["svm_predictions"]
        sizes = predictions["gbm_class"][~predictions["external"]].value_counts()
        yield (
            "As in Curti et al. (2025), each biopsy was described by the minimum, maximum, median, mean and "
            "standard deviation (SD) of thickness, averaged over its micrographs."
        )
        if extra_features := tables["study"].iloc[0].get("extra_features", "").split():
            yield f"To these were added {format_list(_FEATURES[name] for name in extra_features)}."
        yield (
            "The features were scaled by their median and interquartile range within each training fold, "
            "and classified by a support vector machine (SVM) with a radial kernel and C = 1; no parameter "
            f"was tuned. The SVM was evaluated on {internal['biopsies']:,} biopsies "
            f"({', '.join(f'{sizes.get(name, 0):,} {name}' for name in CLASSES)}) by stratified "
            f"{tables['svm']['folds'].iloc[0]}-fold cross-validation and by {svm.REPEATED_FOLDS}-fold "
            f"cross-validation repeated {svm.REPEATS} times, with the biopsies of a patient always in one "
            "fold. Performance was expressed as accuracy, balanced accuracy and the Matthews correlation "
            "coefficient (MCC)."
        )
    if (external := get_overall_row(scores, evaluation=classes.EXTERNAL)) is not None:
        yield f"Held-out sites provided an external test of {format_count(external['biopsies'], 'biopsy')}."
    if get_overall_row(scores, evaluation=classes.MAJORITY) is not None:
        yield "The SVM was compared with a baseline that assigns every biopsy to the most frequent class."
    if (range_rule := get_overall_row(scores, evaluation=classes.RANGE_RULE)) is not None:
        sources = (source.partition(",")[0] for source in tables["reference_ranges"]["source"].unique())
        yield (
            f"Reference ranges from {format_list(sources)} were applied to the "
            f"{format_count(range_rule['biopsies'], 'biopsy')} for which they allow a verdict."
        )
        if range_rule.get("borderline_biopsies"):
            yield (
                f"A borderline biopsy (n = {range_rule['borderline_biopsies']:,}), whose confidence interval "
                "or glomeruli spanned a limit of the range, was classified by its pooled value."
            )


def _describe_associations(tables: Tables) -> Iterator[str]:
    if has_site_estimates(tables):
        yield (
            "Thickness at each site was compared with that at the largest site by linear regression on "
            "patient-level means, without adjustment and with adjustment for age, sex and tissue "
            "preparation; patients with a missing covariate were omitted from the models that included it. "
            "Because the class itself depends on thickness, it was added only in a separate model. Standard "
            "errors were robust to unequal variances (HC2, with Bell–McCaffrey degrees of freedom)."
        )
        if tables["site_differences"]["site"].nunique() > 1:
            yield "Confidence intervals and P values were Bonferroni-adjusted for the number of comparisons."
    if has_rows(tables, "site_classification"):
        yield "Each site was also classified by an SVM trained only on other sites (leave-one-site-out)."
    if has_rows(tables, "clinical_associations"):
        yield (
            "Numeric clinical variables were related to the measurements by Spearman's rank correlation, "
            "with Bonett–Wright intervals; values beyond a reporting limit were treated as tied. For "
            "categorical variables, the mean of each category was compared with that of the most frequent "
            "one, with robust, Bonferroni-adjusted intervals. No adjustment was made for the number of "
            "variables."
        )
    if len(select_derived_ranges(tables)):
        yield (
            f"Reference limits were estimated as the mean ± {LIMITS_SD} SD of one resin-embedded biopsy per "
            f"patient classed as normal, in groups of at least {MIN_REFERENCE_PATIENTS} patients, with "
            "confidence intervals from the noncentral t distribution."
        )


def _describe_intervals(tables: Tables) -> Iterator[str]:
    has_intervals = any(
        has_rows(tables, name) for name in ("agreement", "classification", "drawn_mask_scores")
    )
    if has_intervals and "range_verdict" in tables["patients"]:  # 0.3.0 computed other intervals
        yield (
            f"All {intervals.CONFIDENCE:.0%} confidence intervals (CI) treated the patient as the "
            "independent unit. For agreement and segmentation scores they were obtained by a "
            "delete-one-patient jackknife, with Student's t on the square root of n − 1 degrees of "
            f"freedom, and were given only for at least {intervals.MIN_PATIENTS_FOR_INTERVAL} patients. "
            "Proportions had Korn–Graubard intervals, from which those of kappa and MCC were derived. "
            "Intervals of the limits of agreement, of balanced accuracy and of differences in accuracy "
            "were combined from their components by the method of variance estimates recovery. The "
            "variance of cross-validated scores was inflated for the training data that the folds share "
            "(Nadeau–Bengio correction)."
        )
    yield f"The analysis was performed with GBM Study {tables['study']['software_version'].iloc[0]}."
