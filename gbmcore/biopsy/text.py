"""The wording of a report, shared by the pages, the paragraph and the PDF."""

from dataclasses import dataclass

from gbmcore.biopsy.assessment import Assessment
from gbmcore.biopsy.inputs import Subject
from gbmcore.biopsy.report import BiopsyReport, Signature
from gbmcore.biopsy.slides import format_form_figures
from gbmcore.biopsy.terms import FORM_FIELDS, FindingsForm, FormField
from gbmcore.biopsy.thickness import Thickness
from gbmcore.statistics.ranges import BORDERLINE, ESTIMATORS

RESEARCH_ONLY = "Research use only. Not for diagnosis."
SIMULATED = "Simulated data: this is no real patient."
PROVISIONAL = "Provisional: not signed by a pathologist."
UNCHECKED = "It includes a model's outlines or proposals that no pathologist has checked."
LIGHT_MICROSCOPY = "Light microscopy"
NOT_ASSESSED = "not assessed"
NO_THICKNESS = "No micrograph or hand measurement gives a thickness."
PREPARATIONS = {"resin": "embedded in resin", "paraffin": "recovered from paraffin"}
# The field of the form that interprets each measured finding.
FORM_FIELD_NAMES = {"foot_processes": "effacement", "deposits": "deposit_sites", "lamellation": "texture"}


@dataclass(frozen=True)
class HeadlineRow:
    title: str
    value: str
    detail: str


@dataclass(frozen=True)
class FindingRow:
    """A field of the form as it is printed, with the measurement that it interprets, if any."""

    title: str
    terms: str
    measurement: str = ""
    is_overruled: bool = False
    reason: str = ""  # why there is no measurement


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or f'{singular}s'}"


def format_subject(subject: Subject) -> str:
    age = (
        "age unknown"
        if subject.age_years is None
        else f"aged {round(subject.age_years, 1):g} years at biopsy"
    )
    preparation = PREPARATIONS.get(subject.preparation or "", "preparation unknown")
    return f"{(subject.sex or 'sex unknown').capitalize()}, {age}, {preparation}"


def format_signature(signature: Signature) -> str:
    return f"{signature.signer} on {signature.signed_at:%Y-%m-%d at %H:%M} UTC"


def format_outcome(thickness: Thickness | None) -> str:
    if thickness is None:
        return "Not measured"
    return thickness.outcome.capitalize() if thickness.outcome else "Not classified"


def format_basis(thickness: Thickness) -> str:
    """Return, for example, "direct mean; 95% interval 290–331 nm"."""
    method = ESTIMATORS[thickness.estimator]
    if thickness.source == "hand":
        method = f"mean of {format_count(round(thickness.sample_size), 'hand measurement')}"
    if thickness.low_nm is None or thickness.high_nm is None:
        return method
    limits = f"{thickness.low_nm:.0f}–{thickness.high_nm:.0f} nm"
    if thickness.is_interval:
        return f"{method}; 95% interval {limits}"
    if thickness.has_model_error:
        return f"{method}; {limits} allowing for the model's error"
    return f"{method}; {limits} across glomeruli"


def format_thickness(thickness: Thickness) -> str:
    return f"{thickness.value_nm:.0f} nm ({format_basis(thickness)})"


def format_comparison(thickness: Thickness) -> str:
    """Return the sentences that compare `thickness` with its range, or say why it has no class."""
    reference = thickness.range
    if reference is None or thickness.outcome is None:
        return thickness.reason or ""
    relation = {"thin": "below", "normal": "within", "thick": "above"}[
        reference.classify_value(thickness.value_nm)
    ]
    sentence = (
        f"This lies {relation} the reference range of {reference.limits} "
        f"({reference.population}; {reference.source})"
    )
    if thickness.outcome != BORDERLINE:
        return f"{sentence}."
    return f"{sentence}, but its interval crosses a limit."


def format_fractions_outside(thickness: Thickness) -> str:
    """Return the fractions outside the direct mean's range, which reveal segmental change. May be empty."""
    below, above = thickness.below_fraction, thickness.above_fraction
    if above is None or thickness.estimator != "direct":
        return ""
    sample = "hand measurements" if thickness.source == "hand" else "length in perpendicular section"
    if below is None:
        return f"Of the {sample}, {above:.0%} is above the range. Thinning shows only in resin."
    return f"Of the {sample}, {below:.0%} is below the range and {above:.0%} above it."


def build_sampling_row(assessment: Assessment) -> HeadlineRow:
    thickness = assessment.thickness
    if thickness is None:
        return HeadlineRow("Sampling", "Not adequate", NO_THICKNESS)
    if thickness.source == "hand":
        sample = format_count(round(thickness.sample_size), "hand measurement")
    else:
        image_count = sum(image.estimators is not None for image in assessment.images)
        sample = (
            f"{thickness.sample_size / 1000:.1f} µm of membrane in {format_count(image_count, 'micrograph')}"
        )
    if thickness.glomerulus_count:
        sample += f" of {format_count(thickness.glomerulus_count, 'glomerulus', 'glomeruli')}"
    warnings, sentences = thickness.sampling_warnings, [f"{sample}."]
    unmeasured_count = sum(image.estimators is None for image in assessment.images)
    if unmeasured_count and thickness.source == "model":
        sentences.append(f"{format_count(unmeasured_count, 'more micrograph')} gave no thickness.")
    return HeadlineRow("Sampling", "Limited" if warnings else "Adequate", " ".join([*sentences, *warnings]))


def build_headline(assessment: Assessment) -> list[HeadlineRow]:
    """Return the rows of the thickness, any other hand measurements, each finding and the sampling."""
    thickness, hand = assessment.thickness, assessment.hand_thickness
    detail = f"{format_thickness(thickness)}. {format_comparison(thickness)}" if thickness else NO_THICKNESS
    rows = [HeadlineRow("GBM thickness", format_outcome(thickness), detail)]
    if hand and hand != thickness:
        rows.append(
            HeadlineRow("Hand measurements", f"{hand.value_nm:.0f} nm", format_hand_basis(assessment))
        )
    rows += [HeadlineRow(each.label, each.value, each.detail) for each in assessment.findings]
    if assessment.slides:
        rows.append(HeadlineRow("Slides", assessment.slides.text.removesuffix("."), ""))
    return [*rows, build_sampling_row(assessment)]


def format_hand_basis(assessment: Assessment) -> str:
    """Return the number, extremes and readers of the hand measurements, of which there must be some."""
    widths_nm = [width_nm for reading in assessment.hand_readings for width_nm in reading.widths_nm]
    readers = ", ".join(sorted({reading.reader for reading in assessment.hand_readings}))
    extremes = f" ({min(widths_nm):.0f}–{max(widths_nm):.0f} nm)" if len(widths_nm) > 1 else ""
    return f"Mean of {format_count(len(widths_nm), 'measurement')}{extremes} by {readers}."


def has_same_result(first: Assessment, second: Assessment) -> bool:
    """Return whether both give the same headline and proposals, to the precision that is printed."""
    return (build_headline(first), first.proposals) == (build_headline(second), second.proposals)


def format_terms(form: FindingsForm, field: FormField) -> str:
    """Return the chosen terms of `field` in the form's order, or an empty string."""
    codes = form.get_codes(field)
    return ", ".join(term.label for code, term in field.terms.items() if code in codes)


def _is_overruled(report: BiopsyReport, field_name: str) -> bool:
    """Return whether the form contradicts the proposal for `field_name`. Refining a proposal does not."""
    field = next(each for each in FORM_FIELDS if each.name == field_name)
    proposed, chosen = (set(form.get_codes(field)) for form in (report.assessment.proposals, report.form))
    if not (proposed and chosen):
        return False
    if field_name == "texture":
        return ("lamellation" in proposed) != ("lamellation" in chosen)
    return not proposed <= chosen


def format_glomeruli(form: FindingsForm) -> str:
    """Return, for example, "3 examined, 1 sclerotic", or an empty string."""
    counts = ((form.glomerulus_count, "examined"), (form.sclerotic_count, "sclerotic"))
    return ", ".join(f"{count} {name}" for count, name in counts if count is not None)


def build_finding_rows(report: BiopsyReport) -> list[FindingRow]:
    """Return the form's fields after the thickness: each that is filled in or that has a measurement."""
    results = {FORM_FIELD_NAMES[result.finding]: result for result in report.assessment.findings}
    rows = []
    for field in FORM_FIELDS[1:]:
        terms, result = format_terms(report.form, field), results.get(field.name)
        measurement = result.sentence if result else ""
        if terms or measurement:
            rows.append(FindingRow(field.title, terms, measurement, _is_overruled(report, field.name)))
        elif result:
            rows.append(FindingRow(field.title, NOT_ASSESSED, reason=result.detail))
    return rows


def build_light_microscopy_row(report: BiopsyReport) -> FindingRow:
    """Return the form's light-microscopy figures, with what the slides give if that differs."""
    terms, slides = format_form_figures(report.form), report.assessment.slides
    if slides is None:
        return FindingRow(LIGHT_MICROSCOPY, terms)
    cautions = " ".join(slides.list_cautions(report.form))
    if terms == slides.text:
        return FindingRow(LIGHT_MICROSCOPY, terms, reason=cautions)
    return FindingRow(
        LIGHT_MICROSCOPY, terms, f"On the slides: {slides.text}", is_overruled=True, reason=cautions
    )


def format_status(report: BiopsyReport) -> list[str]:
    """Return the sentences that say who signed the report, and what it amends."""
    if report.signature is None:
        return [PROVISIONAL]
    sentences = [f"Signed by {format_signature(report.signature)}."]
    if amendment := report.amendment:
        sentences.append(
            f"Amendment {amendment.number} replaces the report signed by "
            f"{format_signature(amendment.replaces)}. Reason: {_end_sentence(amendment.reason)}"
        )
    return sentences


def format_paragraph(report: BiopsyReport) -> str:
    """Return the report as one paragraph of plain text for a laboratory information system.

    A measurement that the pathologist has overruled is omitted, except for the thickness in nanometres.
    """
    assessment, form = report.assessment, report.form
    opening = "Amended electron microscopy report" if report.amendment else "Electron microscopy"
    accession = report.identifiers.accession_number
    parts = [
        "" if report.signature else PROVISIONAL,
        SIMULATED if report.identifiers.is_simulated else "",
        f"{opening}{f', accession {accession}' if accession else ''}.",
        f"{format_subject(assessment.subject)}.",
        f"Glomeruli: {glomeruli}." if (glomeruli := format_glomeruli(form)) else "",
    ]
    terms = format_terms(form, FORM_FIELDS[0])
    if thickness := assessment.thickness:
        value = ", ".join(filter(None, (terms, format_thickness(thickness))))
        parts += [f"GBM thickness: {value}.", format_comparison(thickness)]
    else:
        parts.append(f"GBM thickness: {f'{terms}, ' if terms else ''}not measured.")
    if hand := assessment.hand_thickness:
        parts += [f"Hand measurements: {hand.value_nm:.0f} nm.", format_hand_basis(assessment)]
    for row in build_finding_rows(report):
        parts += [
            f"{row.title}: {row.terms}." if row.terms else "",
            "" if row.is_overruled else row.measurement,
        ]
    sampling, slides = build_sampling_row(assessment), build_light_microscopy_row(report)
    parts += [
        f"Sampling is {sampling.value.lower()}: {sampling.detail}" if thickness else "",
        f"{slides.title}: {slides.terms} {slides.reason}" if slides.terms else "",
        f"Comment: {_end_sentence(report.comment)}" if report.comment.strip() else "",
        *(format_status(report) if report.signature else ()),
        RESEARCH_ONLY,
    ]
    return " ".join(" ".join(parts).split())


def _end_sentence(text: str) -> str:
    text = text.strip()
    return text if text.endswith((".", "?", "!", "。")) else f"{text}."
