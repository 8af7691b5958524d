"""A biopsy's headline: one thickness with its class, the other findings, and the details."""

from html import escape
from pathlib import Path

import streamlit as st

from gbmcore.biopsy import tables, text
from gbmcore.biopsy.assessment import Assessment
from gbmcore.biopsy.colors import get_outcome_style
from gbmcore.biopsy.thickness import Thickness
from gbmcore.statistics.findings_text import DEFINITIONS, PROPOSAL_CAUTION
from gbmcore.statistics.ranges import UNREVIEWED_CAUTION
from gbmcore.web.context import escape_markdown

GAUGE_MARGIN_FRACTION = 0.25  # of the span of the range and the interval, on each side
# Each class has a symbol as well as a colour, for colour-blind readers.
_OUTCOME_SYMBOLS = {"thin": "▼", "normal": "✓", "thick": "▲", "borderline": "◆"}
_STYLE = Path(__file__).with_name("headline.css").read_text(encoding="utf-8")


def show_headline(assessment: Assessment, *, is_signed: bool = False, note: str = "") -> None:
    """Show `assessment`, with the warning `note`. Unless `is_signed`, say what no pathologist has checked."""
    thickness = assessment.thickness
    _, *rows, sampling = text.build_headline(assessment)
    style = get_outcome_style(thickness.outcome if thickness else None)
    finding_labels = {finding.label for finding in assessment.findings}
    hand_lines = "".join(
        f"<p><b>{escape(row.title)}: {escape(row.value)}.</b> {escape(row.detail)}</p>"
        for row in rows
        if row.title not in finding_labels
    )
    tiles = "".join(
        f'<div title="{escape(row.detail)}"><small>{escape(row.title)}</small>'
        f"<b>{escape(row.value)}</b></div>"
        for row in rows
        if row.title in finding_labels
    )
    caution = ""
    if not is_signed and assessment.is_provisional:
        has_proposals = any(finding.is_proposal for finding in assessment.findings)
        caution = PROPOSAL_CAUTION if has_proposals else UNREVIEWED_CAUTION
        if assessment.images and all(image.is_checked for image in assessment.images):
            caution = "The masks are checked. The other findings still include the model's proposals."
    if assessment.slides and not is_signed:
        caution = " ".join([caution, *assessment.slides.list_cautions()])
    is_adequate = thickness is not None and not thickness.sampling_warnings
    st.html(f"<style>{_STYLE}</style>")
    with st.container(key="headline", gap=None):
        st.html(
            f'<section class="headline" style="--color: {style.color}; --fill: {style.fill}">'
            f"<div>{_format_thickness(thickness)}</div>"
            f'<div><div class="headline-tiles">{tiles}</div>{hand_lines}'
            f'<p><b class="headline-{"adequate" if is_adequate else "warning"}">Sampling is '
            f"{escape(sampling.value.lower())}.</b> {escape(sampling.detail)}</p>"
            f'<p><b class="headline-warning">{escape(note)}</b> {caution}</p></div></section>'
        )
        details = st.popover("Details", type="tertiary", key="headline_details", on_change="rerun")
        if details.open:
            with details, st.container(width=760):
                _show_details(assessment, rows)


def _format_thickness(thickness: Thickness | None) -> str:
    if thickness is None:
        return f'<div class="headline-value"><b>No thickness</b></div><p>{text.NO_THICKNESS}</p>'
    symbol = _OUTCOME_SYMBOLS.get(thickness.outcome or "", "")
    return (
        f'<div class="headline-value"><b>GBM {thickness.value_nm:.0f} nm</b>'
        f"<mark>{symbol} {text.format_outcome(thickness)}</mark></div>"
        f"<p>{escape(text.capitalize_first(text.format_basis(thickness)))}.</p>"
        f"{_format_gauge(thickness)}<p>{escape(text.format_comparison(thickness))}</p>"
    )


def _format_gauge(thickness: Thickness) -> str:
    """Return the value and its interval on a line with the reference range, if the value has a class."""
    reference = thickness.range
    if reference is None or thickness.outcome is None:
        return ""
    low_nm, high_nm = thickness.low_nm or thickness.value_nm, thickness.high_nm or thickness.value_nm
    start_nm, stop_nm = min(low_nm, reference.low_nm), max(high_nm, reference.high_nm)

    def format_span(name: str, from_nm: float, to_nm: float, content: str = "") -> str:
        left, right = (
            ((value_nm - start_nm) / (stop_nm - start_nm) + GAUGE_MARGIN_FRACTION)
            / (1 + 2 * GAUGE_MARGIN_FRACTION)
            for value_nm in (from_nm, to_nm)
        )
        return f'<i class="headline-{name}" style="left: {left:.1%}; width: {right - left:.1%}">{content}</i>'

    limits = f"<span>{reference.low_nm:g}</span><span>{reference.high_nm:g}</span>"
    return (
        '<div class="headline-gauge" aria-hidden="true">'
        f"{format_span('range', reference.low_nm, reference.high_nm, limits)}"
        f"{format_span('interval', low_nm, high_nm)}"
        f"{format_span('point', thickness.value_nm, thickness.value_nm)}</div>"
    )


def _show_details(assessment: Assessment, rows: list[text.HeadlineRow]) -> None:
    lines = [
        f"- {row.title}: **{escape_markdown(row.value)}**. {escape_markdown(row.detail)}" for row in rows
    ]
    if assessment.thickness and (fractions := text.format_fractions_outside(assessment.thickness)):
        lines.insert(0, f"- {fractions}")
    st.markdown("\n".join(lines))
    for title, table in tables.build_detail_tables(assessment).items():
        st.markdown(f"**{title}**")
        st.dataframe(table, hide_index=True)
    st.caption(f"{tables.ESTIMATOR_KEY} {DEFINITIONS}")
