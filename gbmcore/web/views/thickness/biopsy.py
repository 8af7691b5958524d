"""One biopsy: its verdict, its pooled numbers, and those of its glomeruli and images."""

import streamlit as st

from gbmcore.reports import thickness_text
from gbmcore.reports.figures.thickness import Histogram, plot_histogram, plot_sampling
from gbmcore.statistics.ranges import BORDERLINE, RangeVerdict
from gbmcore.study.results.biopsy import BiopsyThickness
from gbmcore.web.context import escape_markdown
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.analysis import show_figure
from gbmcore.web.views.findings import show_findings


def show_biopsy(biopsy: BiopsyThickness) -> None:
    for verdict in thickness_text.select_verdicts(biopsy):
        _show_verdict(verdict, escape_markdown(thickness_text.format_verdict(biopsy, verdict)))
    if biopsy.glomerulus_warning:
        st.warning(biopsy.glomerulus_warning)
    left, right = st.columns([5, 6], gap="medium")
    with left:
        show_figure(
            plot_histogram(Histogram.from_profiles(biopsy.pool.profiles, biopsy.direct_range)), "histogram"
        )
    with right:
        st.dataframe(thickness_text.build_estimator_table(biopsy), hide_index=True)
        if fractions := thickness_text.format_length_fractions(biopsy):
            st.markdown(fractions)
        st.caption(
            f"{thickness_text.ESTIMATOR_KEY} The other pages show the mean of the images' medians. "
            f"{thickness_text.format_excluded_lengths(biopsy.pool.profiles)} Research use only."
        )
        if error := biopsy.pooled_values["relative_error"]:
            st.caption(
                f"Intervals and the verdict allow for the model's own error, which is up to {error:.0%}."
            )
        show_page_link("ranges", "Reference ranges")
    show_biopsy_findings(biopsy)
    st.subheader("By glomerulus")
    st.dataframe(thickness_text.build_glomerulus_table(biopsy), hide_index=True)
    st.subheader("By image")
    st.dataframe(thickness_text.build_image_table(biopsy.measured), hide_index=True)
    st.subheader("Has enough membrane been sampled?")
    st.markdown(thickness_text.format_sampling(biopsy))
    show_figure(plot_sampling(biopsy), "sampling")


def show_biopsy_findings(biopsy: BiopsyThickness) -> None:
    if biopsy.findings.labelled:
        st.subheader("Foot processes and deposits")
        show_findings(biopsy.findings)


def _show_verdict(verdict: RangeVerdict, text: str) -> None:
    """Show `text`, in bold with a check mark only if `verdict` is neither borderline nor provisional."""
    pending_icon = ":material/hourglass_top:" if verdict.provisional else None
    if verdict.outcome == BORDERLINE:
        st.warning(text, icon=pending_icon or ":material/swap_horiz:")
    elif verdict.provisional:
        st.container(border=True).markdown(f"{pending_icon} {text}")
    elif verdict.outcome:
        st.info(f"**{text}**", icon=":material/verified:")
    else:
        st.info(text)
