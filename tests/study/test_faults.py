"""One image's exception, or a missing study directory, stops no other processing."""

import errno
import threading
import time
from unittest.mock import Mock

import pytest

from benchmarks.support.band_study import (
    create_band_mask,
    get_best_measurement,
    sign_in_reader,
    submit_verdicts,
)
from benchmarks.support.enrolment import fetch_rows
from gbmcore import pipeline
from gbmcore.errors import ConflictError
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.jobs import measurement, scheduler, training
from gbmcore.study.jobs.batching import process_batch
from gbmcore.study.jobs.job_directory import JobDirectory
from gbmcore.study.jobs.scheduler import catch_up, count_pending_images, list_image_faults
from gbmcore.study.jobs.training_set import build_training_set
from gbmcore.study.review import accepted_masks
from gbmcore.study.review.models import import_model
from gbmcore.study.review.rounds import open_round
from tests.errors import raises_code
from tests.study.trainings import write_dilating_model


def fail_first_call(monkeypatch, module, name):
    original, call_count = getattr(module, name), 0

    def call_or_fail(*arguments, **options):
        nonlocal call_count
        call_count += 1
        if call_count == 1:
            raise IndexError("index 7 is out of bounds")
        return original(*arguments, **options)

    monkeypatch.setattr(module, name, call_or_fail)


def get_fault_image_ids(study):
    return [fault["image_id"] for fault in list_image_faults(study)]


def draw_masks(study):
    for image_id in (1, 2):
        save_mask(sign_in_reader(study, "ann"), image_id, create_band_mask(32), base_id=None)


@pytest.mark.slow
def test_prediction_error_affects_one_image_until_the_next_round(study, tmp_path, monkeypatch):
    open_round(study, import_model(study, write_dilating_model(tmp_path, 3), "Wide"))
    fail_first_call(monkeypatch, pipeline, "predict")
    catch_up(study)
    assert (get_fault_image_ids(study), count_pending_images(study)) == ([1], 0)
    assert get_best_measurement(study, 2)["median_nm"] == pytest.approx(320, rel=0.01)
    open_round(study, 1)
    catch_up(study)
    assert (get_fault_image_ids(study), get_best_measurement(study, 1)["round"]) == ([], 2)


@pytest.mark.slow
def test_measurement_error_affects_one_image(study, monkeypatch):
    draw_masks(study)
    fail_first_call(monkeypatch, measurement, "read_stored_mask")
    catch_up(study)
    assert (get_fault_image_ids(study), count_pending_images(study)) == ([1], 0)
    assert get_best_measurement(study, 2)["median_nm"] == pytest.approx(320, rel=0.01)


@pytest.mark.slow
def test_scoring_error_affects_one_score_and_keeps_the_image(study, tmp_path, monkeypatch):
    draw_masks(study)
    model_id = import_model(study, write_dilating_model(tmp_path, 3), "Wide")
    fail_first_call(monkeypatch, pipeline, "predict")
    catch_up(study)
    scored = fetch_rows(study, "SELECT model_id, image_id FROM current_scores ORDER BY ALL")
    assert scored == [(1, 1), (1, 2), (model_id, 2)]
    assert [(fault["image_id"], fault["model"]) for fault in list_image_faults(study)] == [(1, "Wide")]
    assert (
        {source.image_id for source in build_training_set(study).sources},
        count_pending_images(study),
    ) == ({1, 2}, 0)


@pytest.mark.slow
def test_assembly_error_affects_one_image(study, monkeypatch):
    for image_id in (1, 2):
        submit_verdicts(sign_in_reader(study, "ann"), image_id, accept=[0, 1, 2])
    fail_first_call(monkeypatch, accepted_masks, "_assemble_mask")
    catch_up(study)
    assert (get_fault_image_ids(study), count_pending_images(study)) == ([1], 0)
    assert get_best_measurement(study, 2)["provenance"] == "accepted"


def test_loading_error_omits_one_training_image(study, monkeypatch):
    draw_masks(study)
    first, second = build_training_set(study).sources
    fail_first_call(monkeypatch, training, "load_example")
    assert list(training.load_examples(study, [first, second])) == [second]
    assert get_fault_image_ids(study) == [first.image_id]


@pytest.mark.parametrize(
    ("error", "expected"), [(OSError(errno.ENOSPC, "full"), ConflictError), (ImportError(), ImportError)]
)
def test_environment_error_is_not_an_image_fault(study, error, expected):
    with pytest.raises(expected):
        process_batch(study, [(1, Mock(side_effect=error))])
    assert list_image_faults(study) == []


def test_missing_study_directory_is_not_an_image_fault_and_is_not_recreated(study, tmp_path):
    def move_directory():
        study.database.release()
        study.folder.rename(tmp_path / "moved")
        raise FileNotFoundError

    for task in (move_directory, Mock()):
        with raises_code("study_directory_unavailable"):
            process_batch(study, [(1, task)])
    with raises_code("study_directory_unavailable"):
        catch_up(study)
    with raises_code("study_moved"):
        study.files.put(b"content", ".bin")
    assert not study.folder.exists()


def test_scheduler_resumes_when_the_study_directory_returns(study, tmp_path, monkeypatch):
    polled = threading.Event()
    monkeypatch.setattr(scheduler, "POLL_INTERVAL_S", 0.01)
    monkeypatch.setattr(scheduler, "_start_if_needed", lambda _: (polled.set(), True))
    study.database.release()
    study.folder.rename(tmp_path / "moved")
    stop = scheduler.start_scheduler(study)
    try:
        assert not polled.wait(0.3)
        (tmp_path / "moved").rename(study.folder)
        assert polled.wait(30)
    finally:
        stop.set()


def test_job_survives_a_missing_directory_until_its_timeout(tmp_path):
    job_directory = JobDirectory(tmp_path, 1)
    job_directory.wait_for_stop(directory_timeout_s=0)
    watcher = threading.Thread(target=job_directory.wait_for_stop, args=(60,), daemon=True)
    watcher.start()
    time.sleep(0.3)
    assert watcher.is_alive()
    job_directory.path.mkdir(parents=True)
    job_directory.request_stop()
    watcher.join(30)
    assert not watcher.is_alive()
