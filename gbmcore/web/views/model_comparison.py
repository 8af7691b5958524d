"""The model comparison table and the coordinator's decision on a trained model, shared by three pages."""

from typing import Any

import pandas as pd
import streamlit as st

from gbmcore.study.handle import Study
from gbmcore.study.review.model_regression import ModelComparison, format_counts
from gbmcore.study.review.model_scores import is_thickness_derivable
from gbmcore.study.review.rounds import open_round
from gbmcore.study.roles import Role
from gbmcore.web.context import catch_and_show_errors, escape_markdown, get_current_study, queue_toast

_NumberColumn = st.column_config.NumberColumn
_COLUMNS: dict[str, Any] = {
    "model": "Model",
    "dice": _NumberColumn("Dice", format="%.3f"),
    "iou": _NumberColumn("IoU", format="%.3f"),
    "error_nm": _NumberColumn("Mean absolute error (nm)", format="%.1f"),
    "error_fraction": _NumberColumn("Error (%)", format="percent"),
    "bias_nm": _NumberColumn(
        "Bias (nm)", format="%+.1f", help="Above 0, the model reads thicker than was drawn."
    ),
    "measured": _NumberColumn("Images measured", help="The model gave no thickness for the rest."),
    "training": "Trained on these patients",
}


def show_comparison_table(summary: pd.DataFrame, *, is_unblinded: bool = False) -> None:
    """Show a non-empty result of `summarize_common_scores` with its image and patient counts.

    A pathologist sees errors in nanometres that disclose a patient's thickness only if `is_unblinded`.
    """
    overlap_counts = format_counts(summary.images.max(), summary.patients.max())
    thickness_counts = format_counts(summary.thickness_images.max(), summary.thickness_patients.max())
    st.caption(
        f"Dice and IoU are on the same masks, drawn without sight of a prediction ({overlap_counts}). Errors "
        f"and bias are on those that every model measured ({thickness_counts}). Judge by the errors first: "
        "a good Dice can hide a wrong thickness."
    )
    table = summary.assign(training=summary.is_training_known.map({True: "No", False: "Unknown (imported)"}))
    table = table[list(_COLUMNS)]
    if (
        get_current_study().user.has(Role.PATHOLOGIST)
        and not is_unblinded
        and is_thickness_derivable(summary)
    ):
        table = table.drop(columns=["error_nm", "bias_nm"])
        st.caption(
            "With so few patients, the errors in nanometres would reveal their thickness. They are shown "
            "under Models, together with each image's thickness."
        )
    st.dataframe(table, column_config=_COLUMNS, hide_index=True)


def show_open_round_button(study: Study, label: str, model_id: int, *, key: str, **options: Any) -> None:
    # The widget key includes model_id, so that a stale click cannot open a round with another model.
    if study.user.has(Role.COORDINATOR) and st.button(label, key=f"{key}_{model_id}", **options):
        with catch_and_show_errors():
            queue_toast(f"Round {open_round(study, model_id)} is open.")
            st.rerun()


def show_pending_decision(study: Study, comparison: ModelComparison, *, is_round_open: bool) -> None:
    """Say why the trained model opened no round, and let a coordinator choose the next round's model."""
    if comparison.regression:
        st.warning(
            "The new model is kept, but it opened no round, because it is worse than the last round's. "
            f"{escape_markdown(comparison.regression)} Check that the training masks follow the "
            "membrane's edges."
        )
    else:
        st.info("The new model is kept, and has not opened a round yet.")
    with st.container(horizontal=True):
        if not is_round_open:
            show_open_round_button(
                study,
                "Continue with the earlier model",
                comparison.baseline_id,
                key="open_baseline",
                type="primary" if comparison.regression else "secondary",
                help="It opens the next round, so that readers can go on with what is still undecided.",
            )
        show_open_round_button(
            study, "Open a round with the new model", comparison.candidate_id, key="open_candidate"
        )
