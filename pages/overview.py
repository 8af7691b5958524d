"""The study's status and its next step."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
import streamlit as st

from gbmcore.morphometry import METHODS
from gbmcore.reports.figures.rounds import plot_round_progress
from gbmcore.study.jobs.scheduler import retry_measurement
from gbmcore.study.overview import get_overview
from gbmcore.study.review.model_regression import format_counts
from gbmcore.study.review.rounds import Round, build_round_table, close_round
from gbmcore.study.roles import Role
from gbmcore.study.settings import change_settings
from gbmcore.web.context import (
    catch_and_show_errors,
    escape_markdown,
    get_current_study,
    queue_toast,
    rerun_on_change,
)
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.model_comparison import show_pending_decision

METHOD_NAMES = {"subpixel": "Sub-pixel edges (recommended)", "paper": "As in the paper"}
TABLE_ROWS = {
    "train_images": ("Training images", "{:,.0f}"),
    "train_patches": ("Training patches", "{:,.0f}"),
    "test_images": ("Test images", "{:,.0f}"),
    "test_patches": ("Test patches", "{:,.0f}"),
    "accepted": ("Patches accepted unchanged, so far", "{:,.0f}"),
    "fixed": ("Patches fixed, so far", "{:,.0f}"),
    "share": ("Proportion accepted unchanged", "{:.0%}"),
    "drawn_images": ("Drawn masks: images scored", "{:,.0f}"),
    "drawn_patients": ("Drawn masks: patients", "{:,.0f}"),
    "drawn_iou": ("Drawn masks: IoU", "{:.2f}"),
    "drawn_f1": ("Drawn masks: Dice (F1)", "{:.2f}"),
    "passed": ("Held-out images passed", "{:,.0f}"),
    "failed": ("Held-out images failed", "{:,.0f}"),
}

study = get_current_study()
is_coordinator = study.user.has(Role.COORDINATOR)
rerun_on_change(study)
overview, settings = get_overview(study), study.settings


def show_close_round_popover(current: Round) -> None:
    with st.popover(f"Close round {current.number}", icon=":material/lock:", key="close_round"):
        st.write("Closing is permanent. The accepted and fixed patches will train the next model.")
        warning = st.empty()  # keeps the button's position when the count changes
        if undecided_count := current.progress.waiting + current.progress.disputed:
            warning.warning(
                f"{undecided_count:,} patches are still undecided. They return in the next round."
            )
        if st.button("Close the round", type="primary", key=f"close_{current.number}"):
            with catch_and_show_errors():
                close_round(study, expected_number=current.number)
                queue_toast(f"Round {current.number} is closed.")
                st.rerun()


def format_accepted_score(row: dict[Hashable, Any]) -> str:
    counts = "the numbers of patches, images and patients were not recorded"
    if pd.notna(row["accepted_test_patches"]):
        counts = f"patches: {row['accepted_test_patches']:,.0f}, " + format_counts(
            int(row["accepted_test_images"]), int(row["accepted_test_patients"])
        )
    scores = f"IoU {row['accepted_iou']:.2f}, Dice {row['accepted_f1']:.2f}"
    return f"{escape_markdown(row['model'])}: {scores} ({counts})."


def show_settings_form() -> None:
    with st.expander("Study settings"), st.form("settings", border=False):
        left, right = st.columns(2)
        name = left.text_input("Name of the study", settings.name)
        target = left.number_input(
            "Target, accepted unchanged (%)", 1, 100, round(100 * settings.target_share)
        )
        can_fix = left.checkbox("Readers may fix a patch and accept it", settings.fix_and_accept)
        readers = right.radio(
            "Readers for each image", (1, 2), settings.readers_per_image - 1, horizontal=True
        )
        method = right.radio(
            "Thickness method",
            METHODS,
            METHODS.index(settings.method),
            format_func=METHOD_NAMES.__getitem__,
            help="Changing it measures every image again.",
        )
        if st.form_submit_button("Save settings"):
            with catch_and_show_errors():
                change_settings(
                    study,
                    name=name,
                    target_share=target / 100,
                    fix_and_accept=can_fix,
                    readers_per_image=readers,
                    method=method,
                )
                queue_toast("Settings saved.")
                st.rerun()


st.title("Overview")
with st.container(border=True, horizontal=True, vertical_alignment="center"):
    step = overview.next_step
    st.markdown(f"**Next step.** {step.text}", width="stretch")
    # Always present, so that a live update does not shift the popover, which would close it.
    with st.container(width="content"):
        if step.page:
            show_page_link(step.page, step.link, **({"view": step.view} if step.view else {}))
    if is_coordinator and overview.rounds and not overview.rounds[-1].closed:
        show_close_round_popover(overview.rounds[-1])

if overview.pending_comparison:
    show_pending_decision(study, overview.pending_comparison, is_round_open=not overview.rounds[-1].closed)
elif overview.regression:
    st.warning(
        f"This round's model is worse than the last round's. {escape_markdown(overview.regression)} Check "
        "that the training masks follow the membrane's edges, or open a round with the earlier model."
    )
if overview.pending_comparison or overview.regression:
    show_page_link("models", "Compare the models")
if overview.measuring_failure:
    st.error(f"Predicting and measuring stopped. {escape_markdown(overview.measuring_failure)}")
elif overview.pending_image_count:
    done_count = max(overview.image_count - overview.pending_image_count, 0)
    st.progress(
        done_count / overview.image_count,
        f"Predicting and measuring: {done_count:,} of {overview.image_count:,} images are up to date",
    )
if overview.faults:
    with st.expander(
        f"Images that could not be processed: {len(overview.faults)}", icon=":material/warning:"
    ):
        fault_rows = [
            {
                "Image": fault["label"],
                "Excluded from": f"The score of {fault['model']}" if fault["model"] else "All processing",
                "Cause": fault["cause"],
            }
            for fault in overview.faults
        ]
        st.dataframe(fault_rows, hide_index=True)
if is_coordinator and (overview.measuring_failure or overview.faults) and st.button("Run again"):
    with catch_and_show_errors():
        retry_measurement(study)
        st.rerun()

rounds_column, waiting_column = st.columns([5, 3], gap="large")
with rounds_column:
    st.subheader("Rounds")
    if not any(round_.progress.patches for round_ in overview.rounds):
        st.caption("No patch awaits review yet. Round 0 opens as soon as an image has a scale.")
    else:
        progress = overview.rounds[-1].progress
        with st.container(horizontal=True):
            st.metric(
                "Accepted unchanged",
                "…" if overview.is_predicting else f"{progress.accepted_fraction:.0%}",
                help=f"Of {progress.patches:,} patches: {progress.newly_accepted:,} in this round, and "
                f"{progress.accepted - progress.newly_accepted:,} earlier.",
            )
            st.metric("Fixed patches", f"{progress.fixed:,}")
            st.metric("Images reviewed", f"{progress.images_done:,} of {progress.images:,}")
            if overview.kappa is not None:
                explanation = (
                    f"Cohen's kappa on the {overview.kappa_patch_count:,} patches that two readers judged."
                )
                st.metric("Readers' kappa", f"{overview.kappa:.2f}", help=explanation)
        st.plotly_chart(plot_round_progress(overview.rounds, overview.target_fraction), theme=None)
with waiting_column:
    st.subheader("Waiting")
    if overview.pending_work:
        st.dataframe(
            [
                {"For": work.role, "To": work.task, "Images": work.image_count}
                for work in overview.pending_work
            ],
            hide_index=True,
        )
    else:
        st.caption("No work is waiting.")

if overview.rounds:
    st.subheader("Training by round")
    table = build_round_table(study)
    columns = {
        f"Round {row['round']}": [row["model"]]
        + [
            "–" if pd.isna(row[key]) else template.format(row[key])
            for key, (_, template) in TABLE_ROWS.items()
        ]
        for row in table.to_dict("records")
    }
    names = pd.Index(["Model", *(name for name, _ in TABLE_ROWS.values())], name="")
    st.dataframe(pd.DataFrame(columns, names), height="content", row_height=28)
    st.caption(
        "This is Table 2 of Curti et al. for this study. Every model is scored on the same **drawn masks**, "
        "made without sight of a prediction, of patients outside the training of all of them. An imported "
        "model is scored only under Models, because its training patients are unknown."
    )
    if accepted_rows := table.dropna(subset="accepted_iou").drop_duplicates("model").to_dict("records"):
        with st.expander("Scores on accepted patches"):
            st.caption(
                "Each model has its own test patches, so these do not compare models. They are also "
                "optimistic, because an earlier model proposed the patches."
            )
            for row in accepted_rows:
                st.markdown(format_accepted_score(row))
if is_coordinator:
    show_settings_form()
