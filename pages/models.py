"""Compare the study's models, and import or export them."""

import tempfile
from pathlib import Path
from typing import Any

import streamlit as st

from gbmcore.errors import InvalidInputError
from gbmcore.limits import MAX_MODEL_MB
from gbmcore.reports.figures.rounds import plot_thickness_errors
from gbmcore.segmentation import InputDescription
from gbmcore.study.jobs.scheduler import count_pending_images
from gbmcore.study.review.models import (
    add_starter_model,
    compare_models,
    export_model,
    get_common_scores,
    import_model,
    is_starter_missing,
    list_models,
)
from gbmcore.study.roles import Role
from gbmcore.web.context import (
    catch_and_show_errors,
    escape_markdown,
    get_current_study,
    queue_toast,
    rerun_on_change,
)
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.model_comparison import show_comparison_table, show_open_round_button
from gbmcore.web.views.scale_bar import show_scale_input

ORIGINS = {"starter": "Simulated images only", "trained": "Trained in this study", "imported": "Imported"}
INPUT_NORMALIZATIONS = {
    "Grey, 0 to 1": ((0.0,), (1.0,)),
    "Grey, −1 to 1": ((0.5,), (0.5,)),
    "Grey, 0 to 255": ((0.0,), (1 / 255,)),
    "Three channels, 0 to 1": ((0.0,) * 3, (1.0,) * 3),
    "Three channels, ImageNet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
AXIS_ORDERS = {"Channels first (PyTorch)": True, "Channels last (Keras)": False}
OUTPUT_TYPES: dict[str, Any] = {
    "Probability": "probability",
    "Logit (softmax over several channels)": "logit",
    "Logit (one sigmoid for each channel)": "multilabel_logit",
}

study = get_current_study()
is_coordinator = study.user.has(Role.COORDINATOR)
rerun_on_change(study)
models = list_models(study)
names = {model.model_id: model.name for model in models}


def show_comparison() -> None:
    selected_ids = st.multiselect(
        "Models to compare", list(names), format_func=names.__getitem__, placeholder="All"
    )
    summary = compare_models(study, selected_ids or None)
    if summary.empty and count_pending_images(study):
        st.info("Images are still being predicted and measured. The comparison follows.")
    elif summary.empty:
        st.info(
            "The models cannot be compared yet. This needs a mask drawn without sight of a prediction, for a "
            "patient outside every model's training. Hold patients out and have their images drawn."
        )
        show_page_link("patients", "Choose the held-out set", view="sets")
    else:
        table_container = st.container()
        scored_ids = set(summary.model_id)
        if unscored := [names[model_id] for model_id in selected_ids or names if model_id not in scored_ids]:
            st.caption(f"These models have no score yet: {escape_markdown(', '.join(unscored))}.")
        # The toggle's key includes the models and image count, so that consent never covers further images.
        is_unblinded = not study.user.has(Role.PATHOLOGIST) or st.toggle(
            "Show each image's thickness. You can then no longer measure or draw these images blind.",
            key=f"unblind_{list(summary.model_id)}_{summary.thickness_images.max()}",
        )
        if is_unblinded:
            st.plotly_chart(plot_thickness_errors(get_common_scores(study, selected_ids or None)), theme=None)
        with table_container:
            show_comparison_table(summary, is_unblinded=is_unblinded)


def show_model_list() -> None:
    rows = [
        {
            "Model": model.name,
            "From": ORIGINS[model.origin] + (", with data since erased" if model.used_erased_data else ""),
            "Recipe": model.recipe,
            "Rounds": ", ".join(map(str, model.rounds)),
            "Added": model.created_at.date(),
        }
        for model in models
    ]
    st.dataframe(rows, hide_index=True)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        model_id = st.selectbox("Model", list(names), len(names) - 1, format_func=names.__getitem__)
        st.download_button(
            "Export",
            lambda: export_model(study, model_id),
            f"gbm-model-{model_id}.onnx",
            icon=":material/download:",
        )
        show_open_round_button(
            study,
            "Open a round with it",
            model_id,
            key="open",
            help="The model predicts every image, and pathologists review its masks.",
        )
    st.caption("An exported model is one file. It holds no images, and runs no code when it is loaded.")


def show_description_inputs() -> InputDescription:
    left, middle, right = st.columns(3)
    with left:
        scale = show_scale_input("Trained at (nm per pixel; empty for any)", key="model_scale")
    tile_px = left.number_input("Input tile (px)", 32, 4096, 512, 32)
    normalization = middle.selectbox("Input values", [*INPUT_NORMALIZATIONS, "Grey, by mean and SD"])
    mean, std = INPUT_NORMALIZATIONS.get(normalization) or (
        (middle.number_input("Mean (of grey from 0 to 1)", 0.0, 1.0, 0.5, format="%.4f"),),
        (middle.number_input("SD", 0.0001, 1.0, 0.25, format="%.4f"),),
    )
    channels_first = AXIS_ORDERS[middle.selectbox("Axes", list(AXIS_ORDERS))]
    output = OUTPUT_TYPES[right.selectbox("Output", list(OUTPUT_TYPES))]
    channel = right.number_input("The membrane's output channel", 0, 255, 0)
    return InputDescription(
        scale.nm_per_px if scale else None,
        tile_px,
        mean,
        std,
        channels_first,
        output,
        channel,
    )


def show_import_form() -> None:
    upload = st.file_uploader("Model file", "onnx", max_upload_size=MAX_MODEL_MB)
    name = st.text_input("Name", Path(upload.name).stem if upload else "")
    is_third_party = st.toggle("It is a third party's segmenter, not one exported from GBM Study")
    description, weight_files = None, []
    if is_third_party:
        weight_files = st.file_uploader(
            "Separate weight files, if the model has any",
            accept_multiple_files=True,
            max_upload_size=MAX_MODEL_MB,
        )
        description = show_description_inputs()
    if st.button("Import the model", type="primary"):
        with catch_and_show_errors(), tempfile.TemporaryDirectory() as directory:
            if upload is None:
                raise InvalidInputError("Choose a model file first.", code="missing_model_file")
            for weight_file in weight_files:
                Path(directory, Path(weight_file.name).name).write_bytes(weight_file.getvalue())
            path = Path(directory, "model.onnx")
            path.write_bytes(upload.getvalue())
            import_model(study, path, name, description=description)
            queue_toast("The model is imported. Compare it, or open a round with it.")
            st.rerun()


st.title("Models")
if models:
    show_model_list()
    if is_coordinator and is_starter_missing(study):
        st.info("The study lacks this release's starter model. Adding it changes no round or result.")
        if st.button("Add the starter"):
            add_starter_model(study)
            st.rerun()
    st.subheader("Side by side")
    show_comparison()
else:
    st.info("There is no model yet. The starter model is added as soon as an image has a scale.")
    show_page_link("patients", "Add micrographs", view="upload")
if is_coordinator:
    with st.expander("Import a model"), catch_and_show_errors():
        show_import_form()
