"""The colours of a report, on a page and in the PDF. The hues are those of Okabe and Ito."""

from dataclasses import dataclass

INK = "#1F2937"
GREY = "#5B6270"
RULE = "#D9DCE1"
PANEL = "#F5F6F8"
WARNING = "#B34700"
RANGE_FILL = "#CDEBE2"
BAR_COLORS = ("#0072B2", "#56B4E9")


@dataclass(frozen=True)
class OutcomeStyle:
    color: str  # of text, and of a chip with white text
    fill: str


_STYLES = {
    "thin": OutcomeStyle("#0067A0", "#E3F1FA"),
    "normal": OutcomeStyle("#007A59", "#E4F5EF"),
    "thick": OutcomeStyle(WARNING, "#FBE9DD"),
    "borderline": OutcomeStyle("#806000", "#FFF4CC"),
}


def get_outcome_style(outcome: str | None) -> OutcomeStyle:
    return _STYLES.get(outcome or "", OutcomeStyle(GREY, PANEL))
