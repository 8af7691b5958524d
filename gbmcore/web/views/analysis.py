"""Widgets that the results pages share: the choice of analysis, figures and tables."""

from collections.abc import Collection, Mapping

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from gbmcore.statistics.estimates import get_estimate_columns
from gbmcore.study.handle import Study
from gbmcore.study.results.frozen import FrozenAnalysis, list_frozen_analyses, load_frozen_analysis
from gbmcore.study.results.live import Analysis, get_live_analysis
from gbmcore.study.results.tables import (
    ALL,
    MASKS,
    Selection,
    format_coverage_sentence,
    format_estimate,
    format_value,
)
from gbmcore.web.context import rerun_on_change
from gbmcore.web.navigation import ANALYSIS_ID_KEY, ANALYSIS_PARAMETER
from gbmcore.web.views.findings import select_extra_features

LIVE = "Live: the study as it is now"
POLL_INTERVAL_S = 0.5


def choose_analysis(
    study: Study, *, masks: bool = True, readings: bool = True, features: bool = False
) -> tuple[str | None, Selection]:
    """Show the analysis widgets. Return a frozen analysis's name or None, and the live selection."""
    frozen = {f"Frozen: {each.name}": each for each in list_frozen_analyses(study)}
    _restore_from_url(frozen)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if frozen:
            choice = st.selectbox(
                "Analysis", [LIVE, *frozen], key="analysis", width=320, persist_state="session"
            )
            _save_to_url(frozen.get(choice))
            if choice in frozen:
                return frozen[choice].name, Selection()
        if masks:
            _select_masks()
        extra_features = select_extra_features() if features else ""
        if readings:
            st.checkbox(
                "Include unblinded manual readings",
                key="analysis_unblinded",
                persist_state="session",
                bind="query-params",
                help="Readings by someone who had already seen the automatic value tend to agree with it.",
            )
    return None, Selection(
        st.session_state.get("analysis_masks", "best"),
        st.session_state.get("analysis_unblinded", False),
        extra_features,
    )


def _restore_from_url(frozen: Mapping[str, FrozenAnalysis]) -> None:
    """Select the frozen analysis that the URL names, after a reload or a link. Stop if it does not exist."""
    requested_id = st.query_params.get(ANALYSIS_PARAMETER)
    if requested_id is None or requested_id == st.session_state.get(ANALYSIS_ID_KEY):
        return
    labels = {str(each.analysis_id): label for label, each in frozen.items()}
    if requested_id not in labels:
        st.error("The frozen analysis in this address is not in this study.")
        if st.button("Show the live analysis"):
            del st.query_params[ANALYSIS_PARAMETER]
            st.session_state["analysis"] = LIVE
            st.rerun()
        st.stop()
    st.session_state["analysis"] = labels[requested_id]


def _save_to_url(frozen: FrozenAnalysis | None) -> None:
    if frozen is None:
        st.session_state.pop(ANALYSIS_ID_KEY, None)
        st.query_params.pop(ANALYSIS_PARAMETER, None)
    else:
        st.session_state[ANALYSIS_ID_KEY] = st.query_params[ANALYSIS_PARAMETER] = str(frozen.analysis_id)


def choose_masks() -> str:
    """Return the choice of masks, on a page that can only show the live study."""
    if analysis_id := st.query_params.get(ANALYSIS_PARAMETER) or st.session_state.get(ANALYSIS_ID_KEY):
        st.query_params[ANALYSIS_PARAMETER] = analysis_id
        st.info("This page shows the study as it is now, not the frozen analysis that you chose.")
    return _select_masks()


def _select_masks() -> str:
    return st.selectbox(
        "Thickness from",
        list(MASKS),
        format_func=MASKS.__getitem__,
        key="analysis_masks",
        width=280,
        persist_state="session",
        bind="query-params",
        help="An image's best mask is a drawn one, else one that readers accepted, else the model's.",
    )


def show_analysis_selector(study: Study, parts: Collection[str], **choices: bool) -> Analysis:
    """Return the chosen analysis, and rerun the page when the study changes or one of `parts` is ready."""
    rerun_on_change(study)
    frozen, selection = choose_analysis(study, **choices)
    analysis = (
        get_live_analysis(study, selection, parts) if frozen is None else load_frozen_analysis(study, frozen)
    )

    # Always rendered, so that later elements keep their positions and the open tab stays open.
    @st.fragment(run_every=POLL_INTERVAL_S if analysis.computing else None)
    def poll_results() -> None:
        if analysis.has_new_results():
            st.rerun()

    poll_results()
    if frozen is not None:
        facts = analysis.facts
        st.info(f"Frozen on {facts['frozen_at']}. {MASKS[facts['masks']]}.", icon=":material/lock:")
        if pd.notna(facts["caution"]):
            st.warning(facts["caution"])
    elif pending_count := analysis.facts["pending_images"]:
        st.info(
            f"Round {analysis.facts['round']} has still to predict or measure {pending_count:,} "
            "images. Agreement counts only those that it has finished.",
            icon="spinner",
        )
    return analysis


def is_ready(analysis: Analysis, table: str) -> bool:
    """Return whether `table` is computed, and say why if it is not."""
    if table not in analysis.tables and "frozen_at" in analysis.facts:
        st.info("This analysis was frozen by a version that lacked these results. Choose the live analysis.")
    elif table not in analysis.tables:
        st.info("These results are being computed, and will appear here by themselves.", icon="spinner")
    return table in analysis.tables


def show_coverage(analysis: Analysis, *topics: str) -> None:
    st.caption(" ".join(format_coverage_sentence(analysis.tables, topic) for topic in topics))


def show_figure(figure: go.Figure, key: str) -> None:
    st.plotly_chart(figure, theme=None, key=key)


def show_estimates(row: pd.Series, titles: Mapping[str, str]) -> None:
    """Show the estimates that `titles` names as metrics, each with its interval."""
    for column, (name, title) in zip(st.columns(len(titles)), titles.items(), strict=True):
        value, low, high = (format_value(name, row[each]) for each in get_estimate_columns(name))
        interval = "too few data for a CI" if low == "–" else f"95% CI {low} to {high}"
        column.metric(title, value, interval, delta_color="off", delta_arrow="off")


def show_table(table: pd.DataFrame, titles: Mapping[str, str]) -> None:
    """Show the columns that `titles` names, with each estimate's interval."""
    columns, formats = {}, {}
    for name, title in titles.items():
        if get_estimate_columns(name)[1] in table:
            columns[title] = [format_estimate(row, name) for _, row in table.iterrows()]
        elif name == "group":
            columns[title] = (
                (table["grouping"].str.capitalize() + ": " + table[name])
                .where(table["grouping"] != ALL, "All")
                .array
            )
        else:
            columns[title] = table[name].array
            if pd.api.types.is_float_dtype(table[name]):
                pattern = {"nm": "%.0f", "share": "percent"}.get(name.rpartition("_")[2], "%.2f")
                formats[title] = st.column_config.NumberColumn(format=pattern)
    st.dataframe(pd.DataFrame(columns), hide_index=True, column_config=formats, placeholder="–")
