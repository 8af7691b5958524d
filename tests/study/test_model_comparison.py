"""Models are compared on common images, and a worse one opens no round."""

import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.support.band_study import (
    DARK,
    NM_PER_PX,
    copy_study,
    create_band_mask,
    sign_in_reader,
    submit_verdicts,
)
from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.users import create_user_study
from gbmcore import pipeline
from gbmcore.demo import history
from gbmcore.demo.simulated_reader import simulate_calipers
from gbmcore.imaging import PixelSize
from gbmcore.reports.export import export_study
from gbmcore.study.annotation.blinding import is_unblinded
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.cohort.sets import hold_out_patients
from gbmcore.study.jobs import training
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.jobs.training_set import Source
from gbmcore.study.overview import get_overview
from gbmcore.study.review.model_scores import summarize_common_scores
from gbmcore.study.review.model_training_summary import TrainingSummary
from gbmcore.study.review.models import compare_models, export_model, import_model, list_models
from gbmcore.study.review.queues import get_queue
from gbmcore.study.review.rounds import build_round_table, list_rounds, open_round
from gbmcore.study.roles import Role
from tests.errors import raises_code
from tests.pages import run_page
from tests.study.trainings import click_button, run_stub_training, start_stub_training, write_dilating_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def drawn_template(template, tmp_path_factory):
    """Patient A trains, with a 20 px mask. Patient B is held out, with a 32 px mask. Model 1 draws 30 px."""
    study = copy_study(template, tmp_path_factory.mktemp("drawn"))
    hold_out_patients(study, ["B"])
    save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(20), base_id=None)
    save_mask(sign_in_reader(study, "ann"), 2, create_band_mask(32, top=99), base_id=None)
    catch_up(study)
    return study


@pytest.fixture
def study(drawn_template, tmp_path):
    return copy_study(drawn_template, tmp_path)


def get_round_states(study):
    return [(each.model_id, each.closed) for each in list_rounds(study)]


def test_round_table_scores_every_round_on_the_same_images(study):
    with study.transaction() as sql:
        sql.execute("UPDATE models SET origin = 'starter'")
    run_stub_training(study, dilate_px=3)
    catch_up(study)
    table = build_round_table(study)
    # Only image 2 is outside both trainings: 30 and 32 px against the drawn 32.
    assert list(table.drawn_f1) == pytest.approx([2 * 30 / 62, 1])
    assert (list(table.drawn_images), list(table.drawn_patients)) == ([1, 1], [1, 1])
    displayed = run_page("overview", study).dataframe[-1].value
    assert list(displayed.loc["Drawn masks: Dice (F1)"]) == ["0.97", "1.00"]
    assert list(displayed.loc["Drawn masks: patients"]) == ["1", "1"]


def test_refusing_a_difficult_image_does_not_lower_a_models_relative_error():
    scores = pd.DataFrame(
        {"model_id": [1, 1, 2, 2], "image_id": [1, 2, 1, 2], "predicted_nm": [310, 500, 320, np.nan]}
    ).assign(
        model="M", patient_id="A", in_training=False, drawn_nm=300, shared_px=1, predicted_px=1, drawn_px=1
    )
    summary = summarize_common_scores(scores)
    assert list(summary.error_nm) == [10, 20]
    assert (list(summary.thickness_images), list(summary.measured)) == ([1, 1], [2, 1])


def test_accepted_patch_score_reports_only_its_own_images_and_patches(study, tmp_path):
    submit_verdicts(sign_in_reader(study, "bob"), 3, accept=[0, 1])
    drawn_mask_id = fetch_rows(study, "SELECT mask_id FROM drawn_masks WHERE image_id = 1")[0][0]
    examples = training.load_examples(study, [Source(1, drawn_mask_id, True), Source(3, None, True)])
    summary = training.score_accepted_patches(study, write_dilating_model(tmp_path, 3), examples)
    assert summary.accepted_iou == pytest.approx(30 / 32)
    run_stub_training(study, dilate_px=3, summary=summary)
    expected = "IoU 0.94, Dice 0.97 (patches: 2, images: 1, patients: 1)"
    assert any(expected in each.value for each in run_page("overview", study).markdown)


def test_better_model_opens_the_next_round_and_train_shows_the_comparison(study):
    assert run_stub_training(study, dilate_px=3).state == "done"
    assert get_round_states(study) == [(1, True), (2, False)]
    page = run_page("train", study)
    assert list(page.dataframe[0].value.dice) == pytest.approx([2 * 30 / 62, 1])
    assert any("images: 1, patients: 1" in caption.value for caption in page.caption)


@pytest.mark.parametrize(
    ("page_name", "label", "expected_model_id"),
    [("overview", "Continue with the earlier model", 1), ("train", "Open a round with the new model", 2)],
)
def test_worse_model_is_kept_and_the_coordinator_chooses_the_next_round(
    study, page_name, label, expected_model_id
):
    assert run_stub_training(study, dilate_px=11).state == "done"
    assert (get_round_states(study), len(list_models(study))) == ([(1, True)], 2)
    page = run_page(page_name, study)
    # 40 px and 30 px against the drawn 32.
    assert "off by 25% against 6%" in page.warning[0].value.replace("\\", "")
    click_button(page, label)
    catch_up(study)
    assert get_round_states(study) == [(1, True), (expected_model_id, False)]
    assert get_overview(study).pending_comparison is None
    assert 3 in set(get_queue(sign_in_reader(study, "bob"), "review").image_id)


def test_model_that_raises_on_the_drawn_images_opens_no_round(study, monkeypatch):
    monkeypatch.setattr(pipeline, "predict", lambda *_, **__: 1 / 0)
    run_stub_training(study, dilate_px=3)
    assert get_round_states(study) == [(1, True)]
    assert get_overview(study).pending_comparison.regression


def test_training_killed_during_the_comparison_keeps_its_model_for_the_coordinator(study, monkeypatch):
    job = start_stub_training(study)
    monkeypatch.setattr(training, "score_models", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        training.finish_training(study, job, write_dilating_model(study.folder.parent, 3), TrainingSummary())
    assert get_overview(study).pending_comparison is None
    (study.folder / "jobs" / str(job.job_id) / "starting").unlink()
    assert get_overview(study).pending_comparison.candidate_id == 2


def test_demo_opens_its_second_round_with_a_withheld_model(study):
    run_stub_training(study, dilate_px=11)
    history.DemoHistory(study, 1, (512, 768)).train_model()
    assert get_round_states(study) == [(1, True), (2, False)]


def test_imported_model_is_never_reported_as_outside_training(study):
    assert fetch_rows(study, "SELECT DISTINCT in_training FROM current_scores") == [(None,)]
    assert fetch_rows(study, "SELECT DISTINCT in_training FROM round_predictions") == [(None,)]
    assert build_round_table(study).drawn_f1.isna().all()
    page = run_page("models", study)
    assert list(page.dataframe[-1].value.training) == ["Unknown (imported)"]
    assert not any("outside" in caption.value for caption in page.caption)


def test_export_has_no_pair_or_score_outside_an_imported_models_training(study, tmp_path):
    readers = [sign_in_reader(study, "bob").user]
    for image_id in (1, 2, 3):
        simulate_calipers(study, readers, image_id, create_band_mask(), PixelSize(NM_PER_PX))
    export_study(study, tmp_path / "export")
    pairs, agreement, scores = (
        pd.read_csv(tmp_path / "export" / f"{name}.csv")
        for name in ("pairs", "agreement", "drawn_mask_scores")
    )
    assert list(pairs.in_training.isna()) == [True] * 3
    assert not agreement.comparison.str.contains("outside training").any()
    assert scores.empty


def test_exported_model_cannot_return_without_its_training_patients(study, tmp_path):
    run_stub_training(study, dilate_px=3)
    exported = tmp_path / "exported.onnx"
    exported.write_bytes(export_model(study, 2))
    with raises_code("duplicate_model"):
        import_model(study, exported, "Copy", description=DARK)

    # A file with other bytes cannot be recognized, so its training patients are unknown.
    model_id = import_model(study, write_dilating_model(tmp_path, 5), "Edited copy")
    open_round(study, model_id)
    catch_up(study)
    assert list(compare_models(study, [2, model_id]).is_training_known) == [True, False]


def test_models_page_unblinds_a_pathologist_only_on_request(study):
    user = create_user_study(study, Role.COORDINATOR, Role.PATHOLOGIST)
    page = run_page("models", user)
    assert not page.get("plotly_chart")
    assert not is_unblinded(user, 2)
    # The error in nm divided by the error in % would be the drawn thickness.
    assert {"error_nm", "bias_nm", "error_fraction"} & set(page.dataframe[-1].value) == {"error_fraction"}
    page.toggle[0].set_value(True).run()
    assert list(page.dataframe[-1].value.error_nm) == pytest.approx([(100 + 20) / 2], abs=1)
    assert len(json.loads(page.get("plotly_chart")[0].proto.spec)["data"]) == 1
    assert [is_unblinded(user, image_id, "thickness") for image_id in (1, 2, 3)] == [True, True, False]
