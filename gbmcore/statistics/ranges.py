"""Reference ranges, and the eligibility rule for classifying a biopsy as thin, normal or thick."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from gbmcore.errors import InvalidInputError
from gbmcore.stored_keys import store_as

# In order of precedence for a biopsy's verdict. The keys are stored and exported.
ESTIMATORS = {
    "direct": "direct mean",
    "harmonic": "corrected harmonic mean",
    "median": "mean of the images' medians",
}
ESTIMATOR_FIELDS = {
    "direct": "direct_nm",
    "harmonic": "harmonic_nm",
    "median": "mean_of_medians_nm",
}  # of Case
BORDERLINE = "borderline"
UNREVIEWED_CAUTION = "Not yet checked by a pathologist."
LABORATORY_SOURCE = "The laboratory's own range"
# Losing the most oblique tenth of a sheet's length makes the corrected harmonic mean read 5% thin.
MAX_DROPPED_FRACTION = 0.1
MIN_DIRECT_LENGTH_NM = 1000.0  # less samples one site of one capillary; Haas 2006 samples ten
MIN_GLOMERULI = 2  # Curti et al. 2025; Dische 1992


@dataclass(frozen=True)
class ReferenceRange:
    """Normal thickness by one estimator. Ages are completed years; ages and limits are inclusive."""

    estimator: str = store_as("estimator")
    sex: str | None = store_as("sex")  # None for either
    from_age_years: int = store_as("from_age_years")
    to_age_years: int = store_as("to_age_years")
    low_nm: float = store_as("low_nm")
    high_nm: float = store_as("high_nm")
    source: str = store_as("source")
    site: str | None = store_as("site", None)  # None for every site; a site's own range takes precedence

    def __post_init__(self) -> None:
        if self.estimator not in ESTIMATORS:
            raise InvalidInputError(
                f"The estimator must be one of {', '.join(ESTIMATORS)}, not {self.estimator!r}.",
                code="invalid_estimator",
            )
        if self.sex not in ("female", "male", None):
            raise InvalidInputError(
                f"The sex must be female, male or either, not {self.sex!r}.", code="invalid_sex"
            )
        if not 0 <= self.from_age_years <= self.to_age_years:
            raise InvalidInputError(
                f"The first age ({self.from_age_years}) must be between 0 and the last "
                f"({self.to_age_years}).",
                code="invalid_age_range",
            )
        if not 0 < self.low_nm < self.high_nm < math.inf:
            raise InvalidInputError(
                f"The lower limit ({self.low_nm:g} nm) must be above 0 and below the upper limit "
                f"({self.high_nm:g} nm).",
                code="invalid_range_limits",
            )
        if not self.source.strip():
            raise InvalidInputError(
                "Give the range's source: a paper, or your laboratory's own series.",
                code="missing_range_source",
            )

    @property
    def limits(self) -> str:
        return f"{self.low_nm:g}–{self.high_nm:g} nm"

    @property
    def population(self) -> str:
        population = f"{self.sex or 'either sex'}, {self.from_age_years}–{self.to_age_years} years"
        return f"{population}, site {self.site}" if self.site else population

    def covers_age(self, age_years: float) -> bool:
        return self.from_age_years <= math.floor(age_years) <= self.to_age_years

    def matches_sex(self, sex: str | None) -> bool:
        return None in (sex, self.sex) or sex == self.sex

    def overlaps(self, other: ReferenceRange) -> bool:
        """Return whether both ranges would judge one estimator of some patient, with equal precedence."""
        has_common_age = self.covers_age(other.from_age_years) or other.covers_age(self.from_age_years)
        has_same_scope = (self.estimator, self.site) == (other.estimator, other.site)
        return has_same_scope and self.matches_sex(other.sex) and has_common_age

    def classify_value(self, value_nm: float) -> str:
        """Classify `value_nm` after rounding to the displayed whole nanometres: 229.6 is not below 230."""
        rounded_nm = round(value_nm)
        return "thin" if rounded_nm < self.low_nm else "thick" if rounded_nm > self.high_nm else "normal"


Ranges = Sequence[ReferenceRange]

_HAAS = "Haas 2006, Arch Pathol Lab Med 130:699"  # means of 305 ± 45 and 330 ± 50 nm, ± 2 SD
PUBLISHED = (
    ReferenceRange("direct", "female", 9, 80, 215, 395, _HAAS),
    ReferenceRange("direct", "male", 9, 80, 230, 430, _HAAS),
)


def correct_source(reference: ReferenceRange) -> ReferenceRange:
    """Return `reference`, credited to the laboratory if it departs from the published range that it cites."""
    cited = [each for each in PUBLISHED if each.source == reference.source]
    is_supported = any(
        replace(each, from_age_years=reference.from_age_years, to_age_years=reference.to_age_years)
        == replace(reference, site=None)
        and each.covers_age(reference.from_age_years)
        and each.covers_age(reference.to_age_years)
        for each in cited
    )
    return replace(reference, source=LABORATORY_SOURCE) if cited and not is_supported else reference


@dataclass(frozen=True)
class Spread:
    """A pooled value's 95% interval or, where `is_interval` is False, the extremes of its few glomeruli.

    Either includes the model's `relative_error`.
    """

    low_nm: float
    high_nm: float
    is_interval: bool
    relative_error: float = 0.0


@dataclass(frozen=True)
class Case:
    """The inputs of one biopsy's verdict, named as the pooled table's columns. An unknown value is None."""

    age_years: float | None = None
    sex: str | None = None
    preparation: str | None = None
    direct_nm: float | None = None
    harmonic_nm: float | None = None
    mean_of_medians_nm: float | None = None
    direct_length_nm: float | None = None
    dropped_share: float | None = None
    method: str | None = None
    provisional: bool = False  # whether any measured mask is an unreviewed prediction
    spreads: Mapping[str, Spread] = field(default_factory=dict)  # by estimator
    site: str | None = None


@dataclass(frozen=True)
class RangeVerdict:
    """The class of the pooled value, or else the reason why there is none. Display `outcome`."""

    estimator: str
    range: ReferenceRange | None
    gbm_class: str | None
    reason: str | None
    spread: Spread | None = None
    provisional: bool = False

    @property
    def outcome(self) -> str | None:
        """BORDERLINE if `spread` crosses a limit of the range, and otherwise `gbm_class`."""
        if self.range and self.spread:
            bound_classes = {
                self.range.classify_value(each) for each in (self.spread.low_nm, self.spread.high_nm)
            }
            if bound_classes != {self.gbm_class}:
                return BORDERLINE
        return self.gbm_class

    @property
    def cautions(self) -> list[str]:
        """A sentence for each of borderline and provisional that applies."""
        sentences = []
        if self.spread and self.outcome == BORDERLINE:
            bounds = f"{self.spread.low_nm:.0f} to {self.spread.high_nm:.0f} nm"
            if self.spread.is_interval:
                sentences.append(f"The 95% interval, {bounds}, crosses a limit of the range.")
            elif self.spread.relative_error:
                sentences.append(
                    f"Allowing for the model's error, {bounds} is possible, which crosses a limit "
                    "of the range."
                )
            else:
                sentences.append(f"The glomeruli, at {bounds}, lie on both sides of a limit of the range.")
        return [*sentences, UNREVIEWED_CAUTION] if self.provisional else sentences


def format_class(name: str, *, provisional: bool) -> str:
    """Return a class or outcome as it is displayed, such as "Normal" or "Borderline (provisional)"."""
    return name.capitalize() + (" (provisional)" if provisional else "")


def check_no_overlap(ranges: Ranges) -> None:
    """Raise InvalidInputError if two `ranges` of one estimator cover the same patient."""
    for first, second in combinations(ranges, 2):
        if first.overlaps(second):
            raise InvalidInputError(
                f"Two ranges of the {ESTIMATORS[first.estimator]} would cover the same patients "
                f"({first.population}; {second.population}). Change the ages or the sex of one.",
                code="overlapping_ranges",
            )


def select_site_ranges(ranges: Ranges, site: str | None) -> Ranges:
    """Return the `ranges` that apply at `site`, with that site's own first."""
    return sorted((each for each in ranges if each.site in (None, site)), key=lambda each: each.site is None)


def ineligibility(
    ranges: Ranges, case: Case, gbm_class: str | None, *, estimator: str | None = None
) -> str | None:
    """Return why `case` is not eligible for `gbm_class`, or None if it is.

    `estimator` is the one that gave the class. For the SVM it is None, and the ages of any range apply.
    """
    candidates = [
        each for each in select_site_ranges(ranges, case.site) if estimator in (None, each.estimator)
    ]
    if not candidates:
        return f"No reference range is set{f' for the {ESTIMATORS[estimator]}' if estimator else ''}."
    if case.age_years is None:
        return "The age at biopsy is unknown, and normal thickness depends on age."
    if not any(each.covers_age(case.age_years) and each.matches_sex(case.sex) for each in candidates):
        patient = f"a {case.sex} patient" if case.sex else "a patient"
        return f"No reference range covers {patient} aged {math.floor(case.age_years)}."
    if estimator == "harmonic" and case.method == "paper":
        return "The method of Curti et al. keeps spurs and ends, which lower a harmonic mean."
    if estimator == "harmonic" and (case.dropped_share or 0) > MAX_DROPPED_FRACTION:
        return (
            f"{case.dropped_share:.0%} of the length was dropped. Above {MAX_DROPPED_FRACTION:.0%}, the "
            "harmonic mean's correction for oblique cuts no longer holds."
        )
    if gbm_class in ("thin", "normal") and case.preparation != "resin":
        if case.preparation is None:
            return "The preparation is unknown, and paraffin would read too thin. Record it for a verdict."
        return "Tissue recovered from paraffin reads too thin to be called thin or normal."
    return None


def classify_by_estimator(ranges: Ranges, case: Case, estimator: str) -> RangeVerdict:
    """Classify the value of `estimator` against a range of that same estimator."""
    value_nm = getattr(case, ESTIMATOR_FIELDS[estimator])
    ranges = select_site_ranges(ranges, case.site)
    reference = next(
        (each for each in ranges if each.estimator == estimator and _applies_to_case(each, case)), None
    )
    gbm_class = reference.classify_value(value_nm) if reference and value_nm is not None else None
    reason = ineligibility(ranges, case, gbm_class, estimator=estimator) or _get_missing_input_reason(
        case, estimator
    )
    if reason is None and reference is None:
        reason = "The sex is unknown, and the reference range depends on it."
    if reason:
        return RangeVerdict(estimator, reference, None, reason)
    return RangeVerdict(estimator, reference, gbm_class, None, case.spreads.get(estimator), case.provisional)


def classify_by_range(ranges: Ranges, case: Case) -> RangeVerdict:
    """Return the verdict of the first of ESTIMATORS that gives a class, or else the best explanation."""
    ranges = select_site_ranges(ranges, case.site)
    with_ranges = [name for name in ESTIMATORS if any(each.estimator == name for each in ranges)]
    verdicts = [classify_by_estimator(ranges, case, name) for name in with_ranges or ESTIMATORS]
    return min(verdicts, key=lambda verdict: (verdict.gbm_class is None, verdict.range is None))


def get_glomerulus_count_warning(labelled_count: int) -> str | None:
    """Return a warning if `labelled_count` is below MIN_GLOMERULI. It does not withhold the verdict."""
    if labelled_count >= MIN_GLOMERULI:
        return None
    finding = (
        "Only one labelled glomerulus was measured"
        if labelled_count
        else "No measured image has its glomerulus recorded"
    )
    return f"{finding}; a biopsy needs at least two glomeruli."


def _applies_to_case(reference: ReferenceRange, case: Case) -> bool:
    return (
        case.age_years is not None
        and reference.covers_age(case.age_years)
        and reference.sex in (None, case.sex)
    )


def _get_missing_input_reason(case: Case, estimator: str) -> str | None:
    if case.mean_of_medians_nm is None:
        return "Nothing is measured."
    if estimator == "direct" and case.method == "paper":
        return "The method of Curti et al. gives no direct mean."
    if estimator == "direct" and (case.direct_length_nm or 0) < MIN_DIRECT_LENGTH_NM:
        return (
            f"Under {MIN_DIRECT_LENGTH_NM / 1000:g} µm of membrane lies in perpendicular section, "
            "which is too little for a direct mean."
        )
    return None
