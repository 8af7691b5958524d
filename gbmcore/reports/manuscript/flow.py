"""The flow of patients, micrographs and manual readings from enrolment to analysis."""

import textwrap
from dataclasses import dataclass, field

from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, Rectangle

from gbmcore.reports.manuscript.drawing import (
    DOUBLE_COLUMN_MM,
    FONT_SIZE_PT,
    ManuscriptFigure,
    create_figure,
    format_panel_legends,
)
from gbmcore.study.results.agreement import EVERY_PATIENT, READINGS
from gbmcore.study.results.classes import BIOPSIES
from gbmcore.study.results.cohort import IMAGES
from gbmcore.study.results.tables import ALL, Tables, get_overall_row
from gbmcore.study.results.wording import format_count

# In millimetres.
_BOX_WIDTH, _STAGE_LEFT, _EXCLUSION_LEFT = 80, 6, 92
_LINE_HEIGHT, _PADDING, _MARGIN, _MIN_GAP = 3.7, 1.8, 6, 7
_MAX_LINE_LENGTH = 54  # characters that fit a box in the widest of the fonts
_NOUNS = {IMAGES: "micrograph", BIOPSIES: "biopsy", READINGS: "reading"}


@dataclass(frozen=True)
class Stage:
    """A box of the diagram, and the exclusions between it and the next."""

    title: str
    lines: list[str]
    exclusions: list[str] = field(default_factory=list)


def build_flows(tables: Tables) -> list[list[Stage]]:
    """Return the stages of the patients and, if there are any, of the manual readings."""
    facts, coverage = tables["study"].iloc[0], tables["coverage"]
    totals = coverage.groupby("topic")["count"].sum()

    def list_counts(topic: str, *, included: bool) -> list[str]:
        rows = coverage[(coverage["topic"] == topic) & (coverage["included"] == included)]
        return [f"{format_count(n, _NOUNS[topic])} {text}" for text, n in rows[["which", "count"]].to_numpy()]

    patient_count, withdrawn_count = tables["patients"]["patient_id"].nunique(), facts["withdrawn_patients"]
    measured = get_overall_row(tables["thickness_groups"])
    measured_counts = [0] * 3 if measured is None else measured[["patients", "biopsies", "images"]].tolist()
    # The first exclusion of biopsies is of those that were not measured, if there are any.
    biopsy_exclusions = list_counts(BIOPSIES, included=False)
    unmeasured_count = int(totals.get(BIOPSIES, 0) > measured_counts[1])
    patients = [
        Stage(
            "Enrolled",
            [format_count(patient_count + withdrawn_count, "patient")],
            [f"{format_count(withdrawn_count, 'patient')} withdrawn"] if withdrawn_count else [],
        ),
        Stage(
            "In the study",
            [_format_sizes(patient_count, totals.get(BIOPSIES, 0), totals.get(IMAGES, 0))],
            list_counts(IMAGES, included=False) + biopsy_exclusions[:unmeasured_count],
        ),
        Stage(
            "Thickness measured",
            [_format_sizes(*measured_counts), *list_counts(IMAGES, included=True)],
            biopsy_exclusions[unmeasured_count:],
        ),
        Stage("Classified by the SVM", list_counts(BIOPSIES, included=True) or [format_count(0, "biopsy")]),
    ]
    if READINGS not in totals:
        return [patients]
    pairs = get_overall_row(tables["agreement"], comparison=EVERY_PATIENT, group=ALL)
    paired = list_counts(READINGS, included=True) or [format_count(0, "reading")]
    if pairs is not None:
        paired.append(
            f"{format_count(pairs['pairs'], 'pair')} from {format_count(pairs['patients'], 'patient')}"
        )
    readings = [
        Stage(
            "Manual readings",
            [format_count(totals[READINGS], "reading")],
            list_counts(READINGS, included=False),
        ),
        Stage("Compared with the automatic value", paired),
    ]
    return [patients, readings]


def _format_sizes(*counts: int) -> str:
    return ", ".join(map(format_count, counts, ("patient", "biopsy", "micrograph"), strict=True))


def plot_flow(tables: Tables) -> ManuscriptFigure:
    flows = build_flows(tables)
    figure = create_figure(DOUBLE_COLUMN_MM, 1)
    figure.set_layout_engine(None)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    top: float = _MARGIN
    for letter, stages in zip("ab", flows, strict=False):
        if len(flows) > 1:
            axes.text(1, top, letter, va="top", fontweight="bold", fontsize=FONT_SIZE_PT + 2.5)
        top = _draw_stages(axes, stages, top) + _MARGIN
    height_mm = top - _MARGIN + 1
    axes.set(xlim=(0, DOUBLE_COLUMN_MM), ylim=(height_mm, 0))
    figure.set_figheight(figure.get_figwidth() * height_mm / DOUBLE_COLUMN_MM)
    legends = [
        "Patients, biopsies and micrographs, with the reason for each exclusion.",
        "Manual readings. A reading is one reader's measurements of one micrograph or biopsy; a pair is an "
        "automatic value and the mean of its readings.",
    ]
    legend = f"{format_panel_legends(legends[: len(flows)])} SVM, support vector machine."
    return ManuscriptFigure("flow", "Flow from enrolment to analysis", legend, figure)


def _draw_stages(axes: Axes, stages: list[Stage], top: float) -> float:
    """Draw `stages` downward from `top`, and return the bottom of the last."""
    center = _STAGE_LEFT + _BOX_WIDTH / 2
    for stage in stages[:-1]:
        bottom = _draw_box(axes, _STAGE_LEFT, top, stage.title, stage.lines, fill="white")
        top = bottom + _MIN_GAP
        if stage.exclusions:
            top = _draw_box(axes, _EXCLUSION_LEFT, bottom, "Excluded", stage.exclusions, fill="#F3F4F6")
            _draw_arrow(axes, (center, (bottom + top) / 2), (_EXCLUSION_LEFT, (bottom + top) / 2))
        _draw_arrow(axes, (center, bottom), (center, top))
    return _draw_box(axes, _STAGE_LEFT, top, stages[-1].title, stages[-1].lines, fill="white")


def _draw_box(axes: Axes, left: float, top: float, title: str, lines: list[str], *, fill: str) -> float:
    """Draw a box of text, and return its bottom."""
    wrapped = [
        part for line in lines for part in textwrap.wrap(line, _MAX_LINE_LENGTH, subsequent_indent="   ")
    ]
    height = (len(wrapped) + 1) * _LINE_HEIGHT + 2 * _PADDING
    axes.add_patch(
        Rectangle((left, top), _BOX_WIDTH, height, facecolor=fill, edgecolor="black", linewidth=0.6)
    )
    for index, line in enumerate([title, *wrapped]):
        baseline = top + _PADDING + (index + 0.75) * _LINE_HEIGHT
        axes.text(left + 2, baseline, line, fontweight="normal" if index else "bold")
    return top + height


def _draw_arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    arrow = FancyArrowPatch(
        start, end, arrowstyle="-|>", mutation_scale=8, shrinkA=0, shrinkB=0, color="black", linewidth=0.6
    )
    axes.add_artist(arrow)
