"""A biopsy's thickness as sentences and small tables, for the Thickness page."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from gbmcore.biopsy import tables
from gbmcore.biopsy.inputs import Subject
from gbmcore.biopsy.tables import MISSING_VALUE, Table, format_median, format_micrometers, format_nm
from gbmcore.biopsy.text import format_subject
from gbmcore.morphometry import Profile
from gbmcore.statistics.pooling import MAX_DRIFT_FRACTION
from gbmcore.statistics.ranges import ESTIMATOR_FIELDS, ESTIMATORS, RangeVerdict, format_class
from gbmcore.study.results.biopsy import BiopsyThickness, DisplayedMask, ImageThickness
from gbmcore.study.results.cohort import IMAGES, PROVENANCES
from gbmcore.study.results.tables import build_coverage_table, format_coverage_sentence

ESTIMATOR_KEY = (
    f"{tables.ESTIMATOR_KEY} With under three labelled glomeruli, each one's value is given instead of a 95% "
    "interval."
)


def format_profile_median(profile: Profile) -> str:
    return format_median(profile.median_nm, profile.mad_nm)


def format_glomerulus_name(label: str | None) -> str:
    return "Glomerulus not recorded" if label is None else f"Glomerulus {label}"


def format_image_name(image: ImageThickness) -> str:
    return f"Image {image.image_id}" + (f", glomerulus {image.glomerulus}" if image.glomerulus else "")


def format_mask_source(mask: DisplayedMask) -> str:
    source = mask.provenance if mask.round is None else f"{mask.provenance} (round {mask.round})"
    return f"{source}, at {mask.pixel_size}"


def format_biopsy_facts(biopsy: BiopsyThickness) -> str:
    case = biopsy.case
    method = " Measured by the method of Curti et al. 2025." if case.method == "paper" else ""
    return f"{format_subject(Subject(case.age_years, case.sex, case.preparation))}.{method}"


def format_coverage(biopsy: BiopsyThickness) -> str:
    included = Counter(PROVENANCES[mask.provenance] for mask in biopsy.pool.masks)
    excluded = Counter(image.exclusion_reason for image in biopsy.images if image.exclusion_reason)
    excluded["set aside by the coordinator"] = biopsy.excluded_image_count
    return format_coverage_sentence(
        {"coverage": build_coverage_table(IMAGES, included=included, excluded=excluded)}, IMAGES
    )


def format_verdict(biopsy: BiopsyThickness, verdict: RangeVerdict) -> str:
    estimator, reference = ESTIMATORS[verdict.estimator], verdict.range
    if verdict.gbm_class is None or verdict.outcome is None or reference is None:
        return f"No verdict by the {estimator}. {verdict.reason}"
    relation = {"thin": "below", "normal": "within", "thick": "above"}[verdict.gbm_class]
    value = format_nm(getattr(biopsy.case, ESTIMATOR_FIELDS[verdict.estimator]))
    finding = (
        f"{format_class(verdict.outcome, provisional=verdict.provisional)}: the {estimator}, {value} nm, "
        f"lies {relation} the range of {reference.limits} ({reference.population}; {reference.source})."
    )
    return " ".join([finding, *verdict.cautions])


def select_verdicts(biopsy: BiopsyThickness) -> list[RangeVerdict]:
    """Return the biopsy's primary verdict, and then those of other estimators with an applicable range."""
    first = biopsy.verdict
    return [first, *(each for each in biopsy.verdicts.values() if each != first and each.range)]


def format_length_fractions(biopsy: BiopsyThickness) -> str | None:
    fractions, reference = biopsy.compute_fractions_outside(), biopsy.direct_range
    if fractions is None or reference is None:
        return None
    below, above = fractions
    prefix = f"Of {format_micrometers(biopsy.pool.values['direct_length_nm'])} µm in perpendicular section,"
    if below is None:
        return f"{prefix} {above:.0%} lies above {reference.high_nm:g} nm. Thinning shows only in resin."
    return (
        f"{prefix} {below:.0%} lies below {reference.low_nm:g} nm and {above:.0%} above "
        f"{reference.high_nm:g} nm."
    )


def format_sampling(biopsy: BiopsyThickness) -> str:
    measured = f"{format_micrometers(biopsy.pool.values['length_nm'])} µm measured."
    if warnings := biopsy.sampling.warnings:
        return f"{measured} {' '.join(warnings)} Add more micrographs."
    return f"{measured} This is enough: the mean is stable to within {MAX_DRIFT_FRACTION:.0%}."


def format_excluded_lengths(profiles: list[Profile]) -> str:
    lengths_nm: Counter[str] = Counter()
    for profile in profiles:
        lengths_nm.update({reason.label: round(length) for reason, length in profile.left_out_nm().items()})
    listed = ", ".join(
        f"{reason} {format_micrometers(length)} µm" for reason, length in lengths_nm.most_common()
    )
    return f"Lengths not measured: {listed or 'none'}."


def build_estimator_table(biopsy: BiopsyThickness) -> Table:
    """Return each pooled value with its interval or, with too few glomeruli, with their values."""
    rows = []
    for name, title in (
        ("median", "Median ± MAD"),
        ("mean", "Arithmetic mean"),
        ("harmonic", ESTIMATORS["harmonic"].capitalize()),
        ("direct", ESTIMATORS["direct"].capitalize()),
        ("mean_of_medians", ESTIMATORS["median"].capitalize()),
    ):
        estimate, values = biopsy.estimate(f"{name}_nm"), biopsy.get_glomerulus_values(f"{name}_nm").values()
        value = (
            format_median(*biopsy.pool.median_and_mad_nm) if name == "median" else format_nm(estimate.value)
        )
        spread = f"95% CI {format_nm(estimate.low)} to {format_nm(estimate.high)}"
        rows.append(
            (
                title,
                value,
                spread if estimate.low is not None else ", ".join(map(format_nm, values)) or MISSING_VALUE,
            )
        )
    return [
        {
            "Estimator": title,
            "Biopsy (nm)": value,
            "By glomerulus (nm)": spread,
            "Masks": biopsy.pool.provenance,
        }
        for title, value, spread in rows
    ]


def build_glomerulus_table(biopsy: BiopsyThickness) -> Table:
    return [
        {"Glomerulus": label or "not recorded", "Images": str(len(pool.images))}
        | _format_values(pool.values, pool.median_and_mad_nm, pool.provenance)
        for label, pool in biopsy.glomeruli.items()
    ]


def build_image_table(images: list[ImageThickness]) -> Table:
    return [
        {"Image": str(image.image_id), "Glomerulus": image.glomerulus or "not recorded"}
        | _format_values(vars(profile.summary), (profile.median_nm, profile.mad_nm), image.mask.provenance)
        for image in images
        if image.mask and (profile := image.mask.profile)
    ]


def _format_values(
    values: Mapping[str, Any], median_and_mad_nm: tuple[float, float], provenance: str
) -> dict[str, str]:
    return {
        "Length (µm)": format_micrometers(values["length_nm"]),
        "Median ± MAD (nm)": format_median(*median_and_mad_nm),
        "Mean (nm)": format_nm(values["mean_nm"]),
        "Corrected harmonic (nm)": format_nm(values["harmonic_nm"]),
        "Direct (nm)": format_nm(values["direct_nm"]),
        "Masks": provenance,
    }
