"""Start a training and watch it."""

import streamlit as st

from gbmcore.reports.figures.rounds import plot_training_curve
from gbmcore.segmentation import Recipe
from gbmcore.study.cohort.sets import list_memberships
from gbmcore.study.jobs.lifecycle import (
    Job,
    find_job,
    get_job_device_report,
    get_job_progress,
    list_jobs,
)
from gbmcore.study.jobs.training import count_training_sources, retry_training, start_training
from gbmcore.study.jobs.training_options import parse_training_options
from gbmcore.study.jobs.training_set import build_training_set
from gbmcore.study.review.model_regression import find_training_outcome, format_counts
from gbmcore.study.review.rounds import list_rounds
from gbmcore.web.context import (
    POLL_SECONDS,
    catch_and_show_errors,
    escape_markdown,
    get_current_study,
    rerun_on_change,
)
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.model_comparison import show_comparison_table, show_pending_decision
from gbmcore.web.views.training_job import (
    show_cancel_control,
    show_job_log,
    show_job_progress,
    show_weights_input,
)

RECIPES: dict[Recipe, str] = {
    "fast": "Fine-tunes the starter model on this study's masks. It takes minutes on an ordinary computer.",
    "paper": "Trains the EfficientNetB3 U-Net of Curti et al. for 100 epochs. It takes hours without a GPU.",
}
CURVES = {"loss": "Loss", "iou": "IoU", "f1": "Dice (F1)"}

study = get_current_study()


def get_recipe(job: Job) -> Recipe:
    return parse_training_options(job.options).recipe


def show_job(job: Job) -> None:
    epochs = get_job_progress(study, job.job_id)
    if device_report := get_job_device_report(study, job.job_id):
        st.markdown(escape_markdown(device_report))
    if job.state == "running":
        show_job_progress(study, job)
    if epochs:
        train_counts, test_counts = (
            format_counts(*count_training_sources(study, job, test=test)) for test in (False, True)
        )
        st.caption(
            f"Recipe {get_recipe(job)}, on {escape_markdown(epochs[-1].device)}. The training curve "
            f"({train_counts}) and the test curve ({test_counts}) are of different patients."
        )
        for column, (score, title) in zip(st.columns(len(CURVES)), CURVES.items(), strict=True):
            column.plotly_chart(plot_training_curve(epochs, score, title), theme=None, key=f"curve_{score}")
    show_job_log(study, job)


@st.fragment(run_every=POLL_SECONDS)
def watch_job(job_id: int) -> None:
    job = find_job(study, job_id)
    if job.state != "running":
        st.rerun()
    show_job(job)


def show_outcome(job: Job) -> None:
    outcome = find_training_outcome(study)
    if outcome and outcome.is_pending:
        show_pending_decision(study, outcome.comparison, is_round_open=not list_rounds(study)[-1].closed)
    elif job.state == "done":
        st.success("The last training finished, and the next round has been opened.")
        show_page_link("overview", "See the round")
    else:
        return
    if outcome and outcome.comparison.summary.empty:
        st.caption(
            "The new model could not be compared with the last. This needs a mask drawn without sight of a "
            "prediction, for a patient outside the training of both."
        )
    elif outcome:
        show_comparison_table(outcome.comparison.summary)


def show_start_form(last_job_id: int | None) -> None:
    training_set, rounds = build_training_set(study), list_rounds(study)
    if not training_set.sources:
        st.info(
            "There are no training masks yet. Pathologists first draw the core set, or accept patches of "
            "the starter model's predictions."
        )
        show_page_link("overview", "See the next step")
        return
    drawn_count = sum(source.mask_id is not None for source in training_set.sources)
    with st.container(horizontal=True):
        st.metric("Drawn masks", drawn_count)
        st.metric("Images with accepted patches", len(training_set.sources) - drawn_count)
        st.metric(
            "Patients to train on",
            len(training_set.train_patients),
            help="Held-out patients are never used for training.",
        )
        st.metric(
            "Patients for the test curve",
            len(training_set.test_patients),
            help="One labelled patient in five is used for the test curve. The Models page scores the "
            "finished model on held-out patients.",
        )
    if training_set.left_out_images:
        st.caption(f"{training_set.left_out_images:,} more labelled images are left out, to fit in memory.")
    if not list_memberships(study).held_out.any():
        st.warning("No patient is held out for testing. Choose the test patients before training.")
        show_page_link("patients", "Choose the held-out set", view="sets")
    with st.container(border=True):
        left, right = st.columns(2, gap="large")
        recipe = left.radio("Recipe", list(RECIPES), captions=list(RECIPES.values()))
        minutes = right.number_input(
            "Time limit (minutes)", 0.05, value=None, step=1.0, placeholder="No limit"
        )
        with right:
            weights_dir = show_weights_input() if recipe == "paper" else None
        open_round = (
            rounds[-1] if rounds and not rounds[-1].closed and rounds[-1].progress.images_begun else None
        )
        if open_round:
            undecided_count = open_round.progress.waiting + open_round.progress.disputed
            st.warning(
                f"Round {open_round.number} is still open, with {undecided_count:,} patches undecided. "
                "Training closes it permanently, and the undecided patches return in the next round."
            )
        elif rounds and not rounds[-1].closed:
            st.caption(f"Round {rounds[-1].number} has no verdicts. Training closes it.")
        label = f"Close round {open_round.number} and train" if open_round else "Start training"
        if st.button(label, type="primary", key=f"start_{label}_{last_job_id}"):
            with catch_and_show_errors():
                start_training(
                    study, recipe=recipe, minutes=minutes, weights_dir=weights_dir, closing=bool(open_round)
                )
                st.rerun()


st.title("Train")
jobs = list_jobs(study, "train", structure="gbm")
if jobs and jobs[0].state == "running":
    show_cancel_control(study, jobs[0])
    watch_job(jobs[0].job_id)
    st.stop()

rerun_on_change(study)
if jobs:
    show_outcome(jobs[0])
if jobs and jobs[0].state != "done":
    if jobs[0].state == "failed":
        st.error(f"The last training failed. {escape_markdown(jobs[0].cause)}")
    else:
        st.info("The last training was cancelled.")
    is_resumable = get_recipe(jobs[0]) == "paper"
    if st.button(
        "Resume" if is_resumable else "Run again",
        help="Trains with the same options on the current masks.",
        key=f"again_{jobs[0].job_id}",
    ):
        with catch_and_show_errors():
            retry_training(study, jobs[0].job_id)
            st.rerun()
show_start_form(jobs[0].job_id if jobs else None)
if jobs:
    st.subheader("Last training")
    show_job(jobs[0])
if len(jobs) > 1:
    with st.expander("Earlier trainings"):
        rows = [
            {
                "Started (UTC)": job.started_at,
                "By": job.started_by,
                "Recipe": get_recipe(job),
                "Outcome": job.state,
                "Cause": job.cause or "",
            }
            for job in jobs[1:]
        ]
        st.dataframe(rows, hide_index=True)
