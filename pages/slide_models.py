"""Train, adopt and export slide models, and follow their rounds."""

import json
import tempfile
from pathlib import Path

import streamlit as st

from gbmcore.errors import InvalidInputError
from gbmcore.limits import MAX_MODEL_MB
from gbmcore.segmentation.slide_model import SlideRecipe
from gbmcore.store.slide_rounds import SlideModelRow
from gbmcore.stored_keys import parse_stored
from gbmcore.study.jobs.lifecycle import find_job, get_job_device_report, get_running_training, list_jobs
from gbmcore.study.jobs.slide_training import SlideTrainingSummary, list_labelled_slides, start_slide_training
from gbmcore.study.slides.models import (
    export_slide_model,
    import_slide_model,
    list_slide_models,
    list_slide_rounds,
    open_slide_round,
)
from gbmcore.web.context import (
    POLL_SECONDS,
    catch_and_show_errors,
    escape_markdown,
    get_current_study,
    queue_toast,
    rerun_on_change,
)
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.training_job import (
    show_cancel_control,
    show_job_log,
    show_job_progress,
    show_weights_input,
)

RECIPES: dict[SlideRecipe, str] = {
    "fast": "A light network for an ordinary computer. It takes minutes.",
    "ginley": "The DeepLab v2 of Ginley et al. It takes days without a GPU.",
}
CLASS_NAMES = {"glomerulus": "glomeruli", "sclerotic_glomerulus": "sclerosis", "ifta": "IFTA"}
DEFAULT_MINUTES = 7.0

study = get_current_study()


@st.fragment(run_every=POLL_SECONDS)
def watch_job(job_id: int) -> None:
    job = find_job(study, job_id)
    if job.state != "running":
        st.rerun()
    st.markdown(escape_markdown(get_job_device_report(study, job_id) or ""))
    show_job_progress(study, job)


def show_start_form(last_job_id: int | None) -> None:
    labelled = list_labelled_slides(study)
    test_count = sum(row["held_out"] for row in labelled)
    if len(labelled) == test_count:
        st.info(
            "There are no labelled regions to train on, and no slide model ships with GBM Study. To get "
            "one, a pathologist opens a few slides under My queue, outlines every glomerulus in a region "
            "of each, and marks the region as complete. Include sclerotic glomeruli and arteries. "
            "Reviewing the first model's proposals then adds labels quickly. You can also import outlines "
            "from QuPath or ImageScope, or adopt another study's model below."
        )
        show_page_link("slides", "Add slides")
        return
    with st.container(border=True):
        st.markdown(
            f"Labelled slides to train on: **{len(labelled) - test_count}**. Held out for testing: "
            f"**{test_count}**."
        )
        left, right = st.columns(2, gap="large")
        recipe = left.radio("Recipe", list(RECIPES), captions=list(RECIPES.values()))
        with right:
            minutes = st.number_input("Time limit (minutes)", 0.05, value=DEFAULT_MINUTES, step=1.0)
            weights_dir = show_weights_input()
        if st.button("Start training", type="primary", key=f"start_slide_training_{last_job_id}"):
            with catch_and_show_errors():
                start_slide_training(study, recipe=recipe, minutes=minutes, weights_dir=weights_dir)
                st.rerun()


def describe_model(model: SlideModelRow) -> str:
    if model["training"] is None:
        return "Adopted. Its training patients are unknown."
    summary = parse_stored(SlideTrainingSummary, json.loads(model["training"]))
    sentences = [
        f"Taught {', '.join(CLASS_NAMES[name] for name in summary.classes)}. Slides trained on: "
        f"{summary.slide_count}."
    ]
    if summary.f1 is not None:
        baseline = (
            ""
            if summary.baseline_f1 is None
            else f", against {summary.baseline_f1:.2f} for the model before it"
        )
        sentences.append(
            f"Object F1 on {summary.test_glomerulus_count} held-out glomeruli: {summary.f1:.2f}{baseline}."
        )
    if summary.lost_classes:
        sentences.append(f"It lacks {', '.join(CLASS_NAMES[name] for name in summary.lost_classes)}.")
    if summary.is_worse:
        sentences.append("It opened no round by itself, because it is worse than the model before it.")
    if model["used_erased_data"]:
        sentences.append("It was trained on a patient who has since been erased.")
    return " ".join(sentences)


def show_model(model: SlideModelRow, *, is_in_use: bool) -> None:
    model_id = model["model_id"]
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        badge = " :green-badge[In use]" if is_in_use else ""
        st.markdown(
            f"**{escape_markdown(model['name'])}**{badge}  \n{describe_model(model)}", width="stretch"
        )
        if not is_in_use and st.button("Open a round with it", key=f"slide_round_{model_id}"):
            open_slide_round(study, model_id)
            st.rerun()
        st.download_button(
            "Export",
            lambda: export_slide_model(study, model_id),
            f"slide-model-{model_id}.onnx",
            on_click="ignore",
            key=f"slide_model_export_{model_id}",
        )


def show_import_form() -> None:
    upload = st.file_uploader(
        "A model from another study, or from gbm slide train", "onnx", max_upload_size=MAX_MODEL_MB
    )
    name = st.text_input("Name", Path(upload.name).stem if upload else "")
    if st.button("Adopt the model", type="primary"):
        if upload is None:
            raise InvalidInputError("Choose a model file first.", code="missing_model_file")
        with tempfile.TemporaryDirectory() as directory:
            (path := Path(directory, "model.onnx")).write_bytes(upload.getvalue())
            import_slide_model(study, path, name)
        queue_toast("The model is adopted.")
        st.rerun()


st.title("Slide models")
job = next(iter(list_jobs(study, "train", count=1, structure="slide")), None)
if job and job.state == "running":
    show_cancel_control(study, job)
    watch_job(job.job_id)
    st.stop()
rerun_on_change(study)
if job and job.state == "failed":
    st.error(f"The last training failed. {escape_markdown(job.cause)}")
    show_job_log(study, job)
if get_running_training(study):
    st.info("A model for micrographs is being trained. One training runs at a time.")
else:
    show_start_form(job.job_id if job else None)
rounds = list_slide_rounds(study)
for each in reversed(list_slide_models(study)):
    show_model(each, is_in_use=bool(rounds) and rounds[-1]["model_id"] == each["model_id"])
if rounds:
    st.subheader("Rounds")
    st.dataframe(
        [
            {
                "Round": row["round"],
                "Model": row["name"],
                "Slides analysed": row["slide_count"],
                "Glomeruli detected": row["detection_count"],
                "To judge": row["unjudged_count"],
                "Judged": row["judged_count"],
                "Confirmed as proposed": row["confirmed_count"] / row["judged_count"]
                if row["judged_count"]
                else None,
            }
            for row in rounds
        ],
        hide_index=True,
        column_config={"Confirmed as proposed": st.column_config.NumberColumn(format="percent")},
        placeholder="–",
    )
    st.caption(
        "Verdicts and outlines hold in every later round, so a new round asks only about new detections."
    )
with st.expander("Adopt a model"), catch_and_show_errors():
    show_import_form()
