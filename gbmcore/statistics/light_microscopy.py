"""The figures of light microscopy: the glomerulus count, global glomerulosclerosis and IFTA."""

from collections.abc import Sequence
from dataclasses import dataclass

from gbmcore.errors import InvalidInputError
from gbmcore.statistics.estimates import Estimate
from gbmcore.statistics.findings_text import format_percent
from gbmcore.statistics.intervals import compute_binomial_bounds
from gbmcore.stored_keys import store_as

MAX_GLOMERULUS_COUNT = 100_000


@dataclass(frozen=True)
class SlideFigures:
    """The figures of a slide or a biopsy. None is not assessed."""

    glomerulus_count: int | None = store_as("glomerulus_count", None)  # sclerotic ones included
    sclerotic_count: int | None = store_as("sclerotic_count", None)
    ifta_area_mm2: float | None = store_as("ifta_area_mm2", None)
    reference_area_mm2: float | None = store_as("reference_area_mm2", None)  # the cortex, or else the tissue

    @property
    def ifta_fraction(self) -> float | None:
        if self.ifta_area_mm2 is None or not self.reference_area_mm2:
            return None
        return min(self.ifta_area_mm2 / self.reference_area_mm2, 1.0)


def validate_figures(
    glomerulus_count: int | None, sclerotic_count: int | None, ifta_fraction: float | None
) -> None:
    """Raise InvalidInputError unless typed figures are possible."""
    if not 0 <= (sclerotic_count or 0) <= (glomerulus_count or 0) <= MAX_GLOMERULUS_COUNT:
        raise InvalidInputError(
            "On light microscopy, the number of sclerotic glomeruli must lie between 0 and the number of all "
            f"glomeruli, which is at most {MAX_GLOMERULUS_COUNT:,}.",
            code="invalid_glomerulus_count",
        )
    if not 0 <= (ifta_fraction or 0) <= 1:
        raise InvalidInputError("IFTA must lie between 0 and 100% of the cortex.", code="invalid_ifta")


def pool_slides(counted_slides: Sequence[SlideFigures], slides: Sequence[SlideFigures]) -> SlideFigures:
    """Return the counts of that one of `counted_slides` with most glomeruli, and all `slides`' IFTA by area.

    Serial sections show the same glomeruli, so adding their counts would count each several times.
    """
    counted = max(
        counted_slides,
        key=lambda slide: (slide.glomerulus_count is not None, slide.glomerulus_count or 0),
        default=SlideFigures(),
    )
    measured = [slide for slide in slides if slide.ifta_fraction is not None]
    return SlideFigures(
        counted.glomerulus_count,
        counted.sclerotic_count,
        sum(slide.ifta_area_mm2 or 0 for slide in measured) if measured else None,
        sum(slide.reference_area_mm2 or 0 for slide in measured) if measured else None,
    )


def estimate_sclerotic_fraction(glomerulus_count: int | None, sclerotic_count: int | None) -> Estimate:
    """Return the fraction of glomeruli that are globally sclerotic, with Clopper and Pearson's interval."""
    if not glomerulus_count or sclerotic_count is None or sclerotic_count > glomerulus_count:
        return Estimate(None)
    return Estimate(
        sclerotic_count / glomerulus_count,
        *compute_binomial_bounds(sclerotic_count, glomerulus_count - sclerotic_count),
    )


def format_figures(
    glomerulus_count: int | None,
    sclerotic_count: int | None,
    ifta_fraction: float | None,
    *,
    reference: str = "cortex",
) -> str:
    """Return the figures that are not None as one sentence. May be empty."""
    ifta = "" if ifta_fraction is None else f"IFTA in {format_percent(ifta_fraction)} of the {reference}"
    text = "; ".join(filter(None, (_format_counts(glomerulus_count, sclerotic_count), ifta)))
    return text and f"{text}."


def _format_counts(glomerulus_count: int | None, sclerotic_count: int | None) -> str:
    """Return, for example, "20 glomeruli, 5 globally sclerotic (25%; 95% interval 9–49%)". May be empty."""
    if glomerulus_count is None:
        return ""
    text = f"{glomerulus_count:,} {'glomerulus' if glomerulus_count == 1 else 'glomeruli'}"
    fraction = estimate_sclerotic_fraction(glomerulus_count, sclerotic_count)
    if fraction.value is None or fraction.low is None:
        return text
    interval = f"95% interval {100 * fraction.low:.0f}–{fraction.high:.0%}"
    return f"{text}, {sclerotic_count:,} globally sclerotic ({fraction.value:.0%}; {interval})"
