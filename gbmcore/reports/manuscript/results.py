"""The results and limitations of a manuscript, as prose."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from gbmcore.statistics import svm
from gbmcore.statistics.scores import CLASSES
from gbmcore.study.results import agreement, classes, sites
from gbmcore.study.results.characteristics import QUARTILE_COLUMNS
from gbmcore.study.results.clinical import FINDING_OUTCOMES, add_outcomes
from gbmcore.study.results.methods import has_rows, has_site_estimates, select_derived_ranges
from gbmcore.study.results.slides import has_unchecked_figures
from gbmcore.study.results.tables import MEAN_OF_MEDIANS_COLUMN, Tables, format_value, get_overall_row
from gbmcore.study.results.wording import (
    format_count,
    format_equation,
    format_estimate_phrase,
    format_list,
    format_quantity,
)

MAX_DESCRIBED_COUNT = 4  # sites or variables; more are left to their table
_BASELINES = {
    classes.MAJORITY: "assigning every biopsy to the most frequent class",
    classes.RANGE_RULE: "the reference range",
}


@dataclass(frozen=True)
class Citations:
    """The labels, such as "Figure 2", of the manuscript's figures and tables, by name."""

    figures: Mapping[str, str]
    tables: Mapping[str, str]

    def format_citation(self, *, figure: str = "", table: str = "") -> str:
        """Return, for example, " (Figure 3, Table 2)", or "" if the manuscript has neither."""
        labels = ", ".join(filter(None, (self.figures.get(figure), self.tables.get(table))))
        return f" ({labels})" if labels else ""


def build_results(tables: Tables, citations: Citations) -> dict[str, str]:
    """Return a paragraph for each heading that applies."""
    sections = {
        "Patients": _describe_patients,
        "Foot processes and deposits": _describe_findings,
        "Agreement with manual measurement": _describe_agreement,
        "Classification": _describe_classification,
        "Segmentation": _describe_segmentation,
        "Sites": _describe_sites,
        "Clinical variables": _describe_clinical_variables,
        "Reference limits": _describe_derived_ranges,
    }
    paragraphs = {heading: " ".join(describe(tables, citations)) for heading, describe in sections.items()}
    return {heading: text for heading, text in paragraphs.items() if text}


def _describe_patients(tables: Tables, citations: Citations) -> Iterator[str]:
    flow = citations.format_citation(figure="flow")
    if (measured := get_overall_row(tables["thickness_groups"])) is None:
        yield f"No micrograph could be measured{flow}."
        return
    yield (
        f"Thickness was measured on {format_count(measured['images'], 'micrograph')} of "
        f"{format_count(measured['biopsies'], 'biopsy')} from "
        f"{format_count(measured['patients'], 'patient')}{flow}."
    )
    table = tables["characteristics"]
    age = get_overall_row(table, characteristic="age_years")
    if age is not None and age["count"]:
        lower, median, upper = (f"{age[name]:.0f}" for name in QUARTILE_COLUMNS)
        yield f"The median age at biopsy was {median} years (interquartile range {lower} to {upper})."
    median, lower, upper = (
        format_value(name, measured[name]) for name in ("median_nm", "lower_quartile_nm", "upper_quartile_nm")
    )
    groups = tables["thickness_groups"]
    by_class = [
        f"{format_quantity('median_nm', row['median_nm'])} in the {row['group']} class"
        for _, row in groups[groups["grouping"] == "class"].iterrows()
    ]
    yield (
        f"The median thickness was {median} nm (interquartile range {lower} to {upper})"
        f"{f' overall, {format_list(by_class)}' if len(by_class) > 1 else ''}"
        f"{citations.format_citation(table='characteristics')}."
    )


def _describe_findings(tables: Tables, _: Citations) -> Iterator[str]:
    for name, finding, subject in (
        ("foot_process_width_nm", "foot_processes", "foot-process width"),
        ("deposit_fraction", "deposits", "fraction of the wall with deposits"),
    ):
        row = get_overall_row(tables["characteristics"], characteristic=name)
        if row is not None and row["count"]:
            lower, upper = (
                format_value(name, row[column]) for column in ("lower_quartile", "upper_quartile")
            )
            biopsies = tables["biopsy_findings"][tables["patients"][MEAN_OF_MEDIANS_COLUMN].notna()]
            yield (
                f"The median {subject} was {format_quantity(name, row['median'])} (interquartile range "
                f"{lower} to {upper}) in {format_count(row['count'], 'biopsy')}, of which "
                f"{biopsies[f'{finding}_proposal'].sum():,} included labels that no reader had checked."
            )


def _describe_agreement(tables: Tables, citations: Citations) -> Iterator[str]:
    statistics = tables["agreement"]
    if (row := get_overall_row(statistics, comparison=agreement.EVERY_PATIENT)) is None:
        return
    citation = citations.format_citation(figure="agreement", table="agreement")
    limits = [format_value(name, row[name]) for name in ("lower_limit_nm", "upper_limit_nm")]
    yield (
        f"In {format_count(row['pairs'], 'pair')}{citation}, the automatic median differed from the manual "
        f"mean by {format_estimate_phrase(row, 'bias_nm')} on average, with limits of agreement of "
        f"{limits[0]} and {limits[1]} nm and an ICC of {format_estimate_phrase(row, 'icc')}."
    )
    if pd.notna(row["r_squared"]):
        yield (
            "The regression of the manual on the automatic value, in nanometres, was "
            f"{format_equation(row)}, with an R² of {format_estimate_phrase(row, 'r_squared')}."
        )
    outside = get_overall_row(statistics, comparison=agreement.OUTSIDE_TRAINING)
    if outside is not None and outside["pairs"] == row["pairs"]:
        yield "All pairs were from patients outside training."
    elif outside is not None:
        pair_count = format_count(outside["pairs"], "pair")
        yield f"In the {pair_count} from patients outside training, {_format_bias_and_icc(outside)}."
    if has_rows(tables, "estimator_agreement"):
        direct = tables["estimator_agreement"].query("estimator == 'direct'")
        if len(direct):
            yield f"For the direct mean, in all patients, {_format_bias_and_icc(direct.iloc[0])}."
    if has_rows(tables, "class_agreement"):
        same = tables["class_agreement"].iloc[0]
        yield (
            f"The reference range assigned the same class to the automatic and the manual value in "
            f"{same['concordant']:,} of {format_count(same['biopsies'], 'biopsy')}, a proportion of "
            f"{format_estimate_phrase(same, 'concordant_share')}; kappa was "
            f"{format_estimate_phrase(same, 'kappa')}."
        )
    if (readers := get_overall_row(statistics, comparison=agreement.READER_READER)) is not None:
        yield (
            f"Between readers, the ICC was {format_estimate_phrase(readers, 'icc')} in "
            f"{format_count(readers['pairs'], 'pair')}."
        )


def _format_bias_and_icc(row: pd.Series) -> str:
    bias, icc = (format_estimate_phrase(row, name) for name in ("bias_nm", "icc"))
    return f"the bias was {bias} and the ICC {icc}"


def _format_scores(row: pd.Series) -> str:
    accuracy, mcc = (format_estimate_phrase(row, name) for name in ("accuracy", "mcc"))
    return f"an accuracy of {accuracy} and an MCC of {mcc} in {format_count(row['biopsies'], 'biopsy')}"


def _describe_classification(tables: Tables, citations: Citations) -> Iterator[str]:
    scores = tables["classification"]
    citation = citations.format_citation(figure="classification", table="classification")
    if (row := get_overall_row(scores, evaluation=classes.CROSS_VALIDATED)) is None:
        if citation:
            yield f"There were too few patients in two or more classes to evaluate a classifier{citation}."
        return
    yield f"In cross-validation, the SVM reached {_format_scores(row)}{citation}."
    sensitivities = [
        f"{format_estimate_phrase(row, f'sensitivity_{name}')} for {name}"
        for name in CLASSES
        if pd.notna(row[f"sensitivity_{name}"])
    ]
    yield f"Its sensitivity was {format_list(sensitivities)} membranes."
    if pd.notna(note := tables["svm"]["note"].iloc[0]):
        yield note
    halves = tables["svm_halves"]
    balanced, mcc = (
        f"{format_value(name, halves[name].mean())} ± {format_value(name, halves[name].std())}"
        for name in ("balanced_accuracy", "mcc")
    )
    yield (
        f"Repeated {svm.REPEATED_FOLDS}-fold cross-validation gave a balanced accuracy of {balanced} and an "
        f"MCC of {mcc} (mean ± SD)."
    )
    for _, baseline in tables.get("svm_baselines", pd.DataFrame()).iterrows():
        if name := _BASELINES.get(baseline["baseline"]):
            svm_accuracy, accuracy = (
                format_value(c, baseline[c]) for c in ("svm_accuracy", "baseline_accuracy")
            )
            yield (
                f"The SVM was {classes.describe_baseline_comparison(baseline)} {name}: in "
                f"{format_count(baseline['biopsies'], 'biopsy')} its accuracy was {svm_accuracy} against "
                f"{accuracy}, a difference of {format_estimate_phrase(baseline, 'accuracy_difference')}."
            )
    if (external := get_overall_row(scores, evaluation=classes.EXTERNAL)) is not None:
        yield f"In the external test, it reached {_format_scores(external)}."


def _describe_segmentation(tables: Tables, citations: Citations) -> Iterator[str]:
    if (rounds := tables["rounds"]).empty:
        return
    citation = citations.format_citation(figure="rounds", table="rounds")
    if tables["patch_acceptance"].empty:
        yield f"No patch was reviewed in the {format_count(len(rounds), 'round')} of prediction{citation}."
    else:
        last = rounds.iloc[-1]
        yield (
            f"By round {last['round']}{'' if last['closed'] else ', which was still open'}, readers had "
            f"accepted {int(last['accepted']):,} of {format_count(last['patches'], 'patch')} with membrane "
            f"unchanged{citation}."
        )
    if (drawn := get_overall_row(tables["drawn_mask_scores"])) is not None:
        yield (
            f"Against {format_count(drawn['images'], 'drawn mask')} of "
            f"{format_count(drawn['patients'], 'patient')} outside training, the final model had a Dice "
            f"coefficient of {format_estimate_phrase(drawn, 'dice')} and an IoU of "
            f"{format_estimate_phrase(drawn, 'iou')}."
        )
    if not tables["verdict_agreement"].empty:
        verdicts = tables["verdict_agreement"].iloc[-1]
        yield (
            f"In round {int(verdicts['round'])}, kappa between two readers' verdicts on "
            f"{format_count(verdicts['patches'], 'patch')} was {format_estimate_phrase(verdicts, 'kappa')}."
        )


def _describe_sites(tables: Tables, citations: Citations) -> Iterator[str]:
    if not has_rows(tables, "site_differences"):
        return
    differences, citation = (
        tables["site_differences"],
        citations.format_citation(figure="sites", table="sites"),
    )
    if not has_site_estimates(tables):
        yield f"The sites had too few patients for a difference in thickness to be estimated{citation}."
        return
    reference = differences["reference_site"].iloc[0]
    yield f"Thickness was compared between sites, with {reference} as the reference{citation}."
    estimated = differences.dropna(subset="difference_nm")
    adjusted = estimated[estimated["adjustment"] == sites.ADJUSTED]
    if adjusted.empty:
        yield "The data did not allow a difference to be adjusted for age, sex and preparation."
    elif len(adjusted) <= MAX_DESCRIBED_COUNT:
        for adjustment, opening in (
            (sites.ADJUSTED, "After adjustment for age, sex and preparation"),
            (sites.ADJUSTED_WITH_CLASS, "With further adjustment for class"),
        ):
            if len(rows := estimated[estimated["adjustment"] == adjustment]):
                phrases = (
                    f"{format_estimate_phrase(row, 'difference_nm')} at {row['site']}"
                    for _, row in rows.iterrows()
                )
                yield f"{opening}, the difference was {format_list(phrases)}."
    else:
        differing = adjusted["site"][
            (adjusted["difference_low_nm"] > 0) | (adjusted["difference_high_nm"] < 0)
        ]
        yield (
            "After adjustment for age, sex and preparation, the confidence interval excluded zero at "
            f"{format_list(differing) if len(differing) else 'no site'}."
        )
    if has_rows(tables, "site_classification"):
        citation = citations.format_citation(table="classification")
        yield (
            f"When each site was left out of its training, the SVM reached "
            f"{_format_scores(tables['site_classification'].iloc[0])}{citation}."
        )


def _describe_clinical_variables(tables: Tables, citations: Citations) -> Iterator[str]:
    if "clinical" not in citations.tables:
        return
    table = tables["clinical_associations"]
    yield (
        f"The measurements were related to {format_count(table['variable'].nunique(), 'clinical variable')}"
        f"{citations.format_citation(figure='clinical', table='clinical')}."
    )
    correlations = table[table["outcome"] == MEAN_OF_MEDIANS_COLUMN].dropna(subset="spearman_rho")
    if 0 < len(correlations) <= MAX_DESCRIBED_COUNT:
        phrases = (
            f"{format_estimate_phrase(row, 'spearman_rho')} for {row['variable']} in "
            f"{format_count(row['biopsies'], 'biopsy')}"
            for _, row in correlations.iterrows()
        )
        yield f"The rank correlation with thickness was {format_list(phrases)}."


def _describe_derived_ranges(tables: Tables, citations: Citations) -> Iterator[str]:
    if (ranges := select_derived_ranges(tables)).empty:
        return
    citation = citations.format_citation(table="ranges")
    direct = ranges[(ranges["estimator"] == "direct") & ranges["site"].isna() & ranges["sex"].isna()]
    if direct.empty:
        yield f"Reference limits were derived from the normal biopsies{citation}."
        return
    row = direct.iloc[0]
    yield (
        f"In {row['patients']:,} normal patients, with both sexes and all sites together{citation}, the "
        f"lower reference limit of the direct mean was {format_estimate_phrase(row, 'lower_limit_nm')} and "
        f"the upper limit was {format_estimate_phrase(row, 'upper_limit_nm')}."
    )


def build_limitations(tables: Tables) -> str:
    """Return a paragraph on what the analysis did not validate."""
    facts, images = tables["study"].iloc[0], tables["images"]
    scores, statistics = tables["classification"], tables["agreement"]
    has_svm = get_overall_row(scores, evaluation=classes.CROSS_VALIDATED) is not None
    has_pairs = get_overall_row(statistics, comparison=agreement.EVERY_PATIENT) is not None
    unreviewed_count = (images["provenance"] == "automatic").sum()
    sentences = {
        "The data are simulated, so these results say nothing about real tissue.": facts["simulated"],
        "The method is for research use, and has not been validated for diagnosis.": True,
        "The segmentation model was trained on simulated micrographs only.": facts["model_origin"]
        == "starter",
        "The training patients of the imported model are unknown, so no result can be regarded as "
        "independent of its training.": facts["model_origin"] == "imported",
        "Segmentation was not validated against independently drawn masks of patients outside training.": (
            pd.notna(facts["round"]) and tables["drawn_mask_scores"].empty
        ),
        f"No reader had checked the mask of {unreviewed_count:,} of the micrographs.": unreviewed_count,
        "Automatic thickness was not validated against manual measurement.": not has_pairs,
        "Agreement with manual measurement was not validated in patients outside training.": (
            has_pairs and get_overall_row(statistics, comparison=agreement.OUTSIDE_TRAINING) is None
        ),
        "The variability of manual measurement between readers was not assessed.": (
            has_pairs and get_overall_row(statistics, comparison=agreement.READER_READER) is None
        ),
        "The classifier was not tested on a site withheld from both the segmentation model and the SVM.": (
            has_svm and get_overall_row(scores, evaluation=classes.EXTERNAL) is None
        ),
        "The segmentation model had been trained on micrographs of some cross-validated patients, although "
        "never on their class.": has_svm and facts["model_origin"] == "trained",
        "The automatic selection of perpendicular sections for the direct mean has not been validated "
        "against "
        "a pathologist's selection, and reference ranges vary with the laboratory.": images["direct_nm"]
        .notna()
        .any(),
        "Where a range of the laboratory was derived from these same biopsies, its accuracy is optimistic.": (
            get_overall_row(scores, evaluation=classes.RANGE_RULE) is not None
            and tables["reference_ranges"]["source"].eq("the laboratory").any()
        ),
        "Tissue recovered from paraffin, which reads thinner than resin-embedded tissue, was included.": (
            tables["patients"].dropna(subset=MEAN_OF_MEDIANS_COLUMN)["preparation"].eq("paraffin").any()
        ),
        "Except where a reader had checked them, filtration slits and deposits were proposed by a model, and "
        "their measurement was not validated in this study.": (
            add_outcomes(tables)[list(FINDING_OUTCOMES)].notna().any(axis=None)
        ),
        "Glomerulosclerosis and IFTA were a model's proposals on slides that no reader had checked.": (
            "slides" in tables and has_unchecked_figures(tables["slides"])
        ),
        "A difference between sites may reflect their patients as well as their technique; adjusting for "
        "class can conceal part of it, because the class depends on thickness.": has_site_estimates(tables),
        "The associations with clinical variables are exploratory and unadjusted.": has_rows(
            tables, "clinical_associations"
        ),
        "The derived reference limits assume a normal distribution, come from biopsied patients rather than "
        "healthy people, and were not verified in an independent sample.": len(select_derived_ranges(tables)),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)
