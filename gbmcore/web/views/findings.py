"""Foot processes, deposits and lamellation on a page: their table, and the SVM's optional features."""

import streamlit as st

from gbmcore.statistics.findings import OPTIONAL_FEATURES, Findings
from gbmcore.statistics.findings_text import DEFINITIONS, METRIC_NAMES, PROPOSAL_CAUTION, build_finding_lines


def show_findings(findings: Findings) -> None:
    """Show a row for each finding, with its value or else the reason why it has none."""
    rows = [
        {"Finding": line.label, "Value": line.value, "Status": line.status, "Basis": line.detail}
        for line in build_finding_lines(findings)
    ]
    st.table(rows, border="horizontal", hide_index=True)
    if findings.is_proposal:
        st.caption(f":material/hourglass_top: **Proposal:** {PROPOSAL_CAUTION}")
    if findings.has_values:
        st.caption(DEFINITIONS)


def select_extra_features() -> str:
    """Return the chosen `Selection.extra_features`."""
    chosen = st.multiselect(
        "Add to the SVM's five features",
        OPTIONAL_FEATURES,
        format_func=METRIC_NAMES.__getitem__,
        key="analysis_extra_features",
        placeholder="None, as in Curti et al.",
        width=320,
        persist_state="session",
        bind="query-params",
        help="A biopsy that lacks a chosen finding is left out. Unchecked findings are proposals from a "
        "model trained on simulated micrographs.",
    )
    return " ".join(name for name in OPTIONAL_FEATURES if name in chosen)
