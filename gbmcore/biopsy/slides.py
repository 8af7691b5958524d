"""The light-microscopy part of a biopsy's report."""

from collections.abc import Sequence
from dataclasses import dataclass

from gbmcore.biopsy.terms import FindingsForm
from gbmcore.statistics.light_microscopy import (
    SlideFigures,
    format_figures,
    pool_slides,
)
from gbmcore.stored_keys import store_as

UNCHECKED_COUNTS = "The glomeruli were counted by a model, and not all have been checked on the slide."
UNCHECKED_IFTA = "The IFTA was outlined by a model, and not all of it has been checked on the slide."


@dataclass(frozen=True)
class SlideFindings:
    """The figures of a slide or of a biopsy's slides, and whether a reader has checked them completely."""

    figures: SlideFigures = store_as("figures")
    is_count_checked: bool = store_as("is_count_checked")
    is_ifta_checked: bool = store_as("is_ifta_checked")

    @property
    def ifta_percent(self) -> float | None:
        fraction = self.figures.ifta_fraction
        return None if fraction is None else float(round(100 * fraction))

    @property
    def text(self) -> str:
        return _format_values(self.figures.glomerulus_count, self.figures.sclerotic_count, self.ifta_percent)

    def list_cautions(self, form: FindingsForm | None = None) -> list[str]:
        """Return a sentence for each unchecked figure, unless `form` replaces it."""
        counts = self.figures.glomerulus_count, self.figures.sclerotic_count
        reported = counts if form is None else (form.slide_glomerulus_count, form.slide_sclerotic_count)
        has_counts = any(
            count is not None and count == other for count, other in zip(counts, reported, strict=True)
        )
        has_ifta = self.ifta_percent is not None and (form is None or form.ifta_percent == self.ifta_percent)
        return [
            *[UNCHECKED_COUNTS] * (has_counts and not self.is_count_checked),
            *[UNCHECKED_IFTA] * (has_ifta and not self.is_ifta_checked),
        ]


def pool_slide_findings(slides: Sequence[SlideFindings]) -> SlideFindings | None:
    """Return the biopsy's result, or None if no slide has a figure. A checked count outranks a model's."""
    counted = [slide for slide in slides if slide.is_count_checked] or slides
    figures = pool_slides([each.figures for each in counted], [each.figures for each in slides])
    if figures == SlideFigures():
        return None
    measured = [slide for slide in slides if slide.ifta_percent is not None]
    return SlideFindings(
        figures, counted[0].is_count_checked, all(slide.is_ifta_checked for slide in measured)
    )


def format_form_figures(form: FindingsForm) -> str:
    """Return the sentence of the light-microscopy fields of `form`. May be empty."""
    return _format_values(form.slide_glomerulus_count, form.slide_sclerotic_count, form.ifta_percent)


def _format_values(
    glomerulus_count: int | None, sclerotic_count: int | None, ifta_percent: float | None
) -> str:
    return format_figures(
        glomerulus_count, sclerotic_count, None if ifta_percent is None else ifta_percent / 100
    )
