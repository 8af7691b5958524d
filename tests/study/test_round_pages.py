import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from benchmarks.support.band_study import (
    DARK,
    NM_PER_PX,
    create_band_mask,
    sign_in_reader,
    submit_verdicts,
    write_band,
    write_negation_model,
)
from benchmarks.support.users import create_user_study
from gbmcore.imaging import PixelSize
from gbmcore.segmentation import load_model, predict
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.cohort.sets import hold_out_patients
from gbmcore.study.handle import create_study
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.review.models import import_model, list_models
from gbmcore.study.review.rounds import list_rounds, open_round
from gbmcore.study.roles import Role
from tests.pages import run_page
from tests.study.trainings import click_button, find_widget

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "expected"),
    [("overview", "Add the first patients"), ("train", "no training masks yet"), ("models", "no model yet")],
)
def test_empty_state_names_the_first_step(tmp_path, name, expected):
    page = run_page(name, create_study(tmp_path / "study"))
    assert any(expected in element.value for element in [*page.markdown, *page.info])


def test_missing_scales_take_priority_over_choosing_sets(study, tmp_path):
    add_micrograph(study, write_band(tmp_path / "unscaled.tif", 7), "A")
    assert any("Confirm the scale of 1 image" in each.value for each in run_page("overview", study).markdown)


def test_train_page_warns_until_a_patient_is_held_out(study):
    save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(), base_id=None)
    assert "held" in run_page("train", study).warning[0].value
    hold_out_patients(study, ["B"])
    assert not run_page("train", study).warning


def test_coordinator_closes_the_round_and_opens_one_with_another_model(study, tmp_path):
    submit_verdicts(sign_in_reader(study, "ann"), 1, accept=[0, 1, 2])
    save_mask(sign_in_reader(study, "bob"), 3, create_band_mask(32), base_id=None)
    import_model(
        study, write_negation_model(tmp_path / "model_id.onnx", dilate_px=7), "Wide", description=DARK
    )
    catch_up(study)
    assert not run_page("overview", create_user_study(study, Role.PI)).button

    coordinator = create_user_study(study, Role.COORDINATOR)
    overview = run_page("overview", coordinator)
    assert overview.metric[0].value == "50%"
    click_button(overview, "Close the round")

    models = run_page("models", coordinator)
    assert list(models.dataframe[-1].value.model) == ["Dark", "Wide"]
    click_button(models, "Open a round with it")
    assert [(each.model, each.closed) for each in list_rounds(study)] == [("Dark", True), ("Wide", False)]


def test_overview_warns_of_a_model_regression(study, tmp_path):
    save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(30, top=101), base_id=None)
    model_id = import_model(
        study, write_negation_model(tmp_path / "model_id.onnx", dilate_px=7), "Wide", description=DARK
    )
    open_round(study, model_id)
    pi = create_user_study(study, Role.PI)
    catch_up(study)
    # It draws 36 px where the mask and the first model have 30.
    assert "off by 20% against 0%" in run_page("overview", pi).warning[0].value.replace("\\", "")
    open_round(study, 1)
    catch_up(study)
    assert not run_page("overview", pi).warning


def test_models_page_adds_the_starter_of_a_later_release(study):
    page = click_button(run_page("models", study), "Add the starter")
    assert [(model.origin, model.rounds) for model in list_models(study)] == [
        ("imported", [0]),
        ("starter", []),
    ]
    assert "Add the starter" not in [button.label for button in page.button]


def test_models_page_imports_a_multilabel_model_with_external_weights(study, tmp_path):
    # Both channels are positive on a dark band, and channel 1 is larger: softmax would invert channel 0.
    graph = helper.make_graph(
        [helper.make_node("Conv", ["image", "weights"], ["logits"])],
        "multilabel",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 512, 512])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 2, 512, 512])],
        [numpy_helper.from_array(np.float32([-1, -2]).reshape(2, 1, 1, 1), "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)

    page = run_page("models", study)
    page.file_uploader[0].upload("net.onnx", (tmp_path / "net.onnx").read_bytes())
    page.toggle[-1].set_value(True).run()
    find_widget(page.selectbox, "Output").set_value("Logit (one sigmoid for each channel)")
    find_widget(page.selectbox, "Input values").set_value("Grey, by mean and SD").run()
    find_widget(page.number_input, "SD").set_value(0.02)
    assert "separate file" in click_button(page, "Import the model").error[0].value
    assert len(list_models(study)) == 1

    page.file_uploader[1].upload("net.data", (tmp_path / "net.data").read_bytes())
    assert not click_button(page, "Import the model").error
    imported = load_model(study.files.path(list_models(study)[1].model_file))
    pixels = np.where(create_band_mask(), 50, 200).astype(np.uint8)
    assert (predict(imported, pixels, PixelSize(NM_PER_PX)).mask == create_band_mask()).all()


def test_audit_page_formats_nested_values(study):
    submit_verdicts(sign_in_reader(study, "ann"), 1, accept=[0], reject=[2])
    latest_entry = run_page("audit", study).dataframe[0].value.iloc[0]
    assert (
        latest_entry.new_value
        == "round: 0; verdicts: (patch: 0; verdict: accept), (patch: 2; verdict: reject)"
    )
