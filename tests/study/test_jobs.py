import errno
import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from benchmarks.support.band_study import (
    copy_study,
    create_band_mask,
    get_best_measurement,
    sign_in_reader,
    submit_verdicts,
)
from benchmarks.support.enrolment import fetch_rows
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.cohort.patients import withdraw_patient
from gbmcore.study.jobs.job_directory import JobDirectory
from gbmcore.study.jobs.lifecycle import (
    cancel_job,
    find_job,
    get_job_device_report,
    get_job_log,
    get_job_progress,
    get_latest_job,
    wait_for_job,
)
from gbmcore.study.jobs.scheduler import catch_up, start_scheduler
from gbmcore.study.jobs.training import finish_training, retry_training, start_training
from gbmcore.study.jobs.training_options import convert_training_options, parse_training_options
from gbmcore.study.jobs.training_set import Source
from gbmcore.study.jobs.worker import describe_error
from gbmcore.study.review.model_training_summary import TrainingSummary, parse_training_summary
from gbmcore.study.review.models import list_models
from gbmcore.study.review.rounds import build_round_table, list_rounds
from gbmcore.study.review.verdicts import Verdict, record_verdicts
from tests.errors import raises_code
from tests.pages import run_page
from tests.study.trainings import start_stub_training


@pytest.fixture(scope="module")
def drawn_template(template, tmp_path_factory):
    study = copy_study(template, tmp_path_factory.mktemp("drawn"))
    save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(31), base_id=None)
    return study


@pytest.fixture
def study(drawn_template, tmp_path):
    return copy_study(drawn_template, tmp_path)


def read_process_id(study, job_id):
    return int((JobDirectory(study.folder, job_id).path / "pid").read_text())


@pytest.mark.slow
def test_killed_training_is_failed_and_its_retry_opens_the_next_round(study):
    submit_verdicts(sign_in_reader(study, "ann"), 2, accept=[0, 1])
    with raises_code("round_under_review"):
        start_training(study, minutes=0.05)
    killed_id = start_training(study, minutes=0.05, closing=True)
    with raises_code("training_running"):
        start_training(study)
    psutil.Process(read_process_id(study, killed_id)).kill()
    assert wait_for_job(study, killed_id).state == "failed"
    assert "out of memory" in run_page("train", study).error[0].value

    job = wait_for_job(study, retry_training(study, killed_id))
    assert job.state == "done", get_job_log(study, job.job_id)
    assert get_job_progress(study, job.job_id)[-1].fraction == 1
    assert "TensorFlow" in get_job_device_report(study, job.job_id)
    assert [(round_.number, round_.closed) for round_ in list_rounds(study)] == [(0, True), (1, False)]
    assert build_round_table(study).loc[1, ["train_images", "train_patches"]].tolist() == [2, 3 + 2]
    catch_up(study)
    assert fetch_rows(
        study, "SELECT in_training FROM round_predictions WHERE round = 1 ORDER BY image_id"
    ) == [
        (True,),
        (True,),
        (False,),
    ]
    assert len(run_page("train", study).get("plotly_chart")) == 3


@pytest.mark.slow
def test_cancelled_training_exits_and_stores_no_model(study):
    job_id = start_training(study)
    for _ in range(2):  # a double click
        cancel_job(study, job_id)
    assert (wait_for_job(study, job_id).state, len(list_models(study))) == ("cancelled", 1)


TERMINAL_SCRIPT = """
import os, signal, sys, time
from gbmcore.study.handle import open_study
from gbmcore.study.jobs.training import start_training
os.login_tty(0)
for signal_number in (signal.SIGINT, signal.SIGHUP):  # a background test run inherits them as ignored
    signal.signal(signal_number, signal.SIG_DFL)
print(start_training(open_study(sys.argv[1])), flush=True)
time.sleep(120)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="a POSIX terminal")
@pytest.mark.parametrize("keys", [b"\x03", b""], ids=["Ctrl+C", "closed"])
def test_job_outlives_its_terminal_but_shares_its_session(study, keys):
    master_fd, terminal_fd = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", TERMINAL_SCRIPT, study.folder], stdin=terminal_fd
    ) as command:
        os.close(terminal_fd)
        with os.fdopen(master_fd, "r+b", buffering=0) as master:
            job_id = int(master.readline())
            session = os.getsid(read_process_id(study, job_id))
            if keys:
                master.write(keys)
                command.wait()
    cancel_job(study, job_id)
    wait_for_job(study, job_id)
    assert command.returncode < 0
    assert "Cancelled." in get_job_log(study, job_id)
    assert session == command.pid


def test_training_on_only_excluded_membrane_is_refused_until_it_is_put_back(template, tmp_path):
    study = copy_study(template, tmp_path)
    reader = sign_in_reader(study, "ann")
    exclusions = np.full((256, 256), ExclusionReason.LOW_CONFIDENCE, np.uint8)
    record_verdicts(reader, 0, 1, [Verdict(0, "accept", exclusions=exclusions)])
    with raises_code("all_membrane_excluded", match="Put back"):
        start_stub_training(study)
    assert not list_rounds(study)[0].closed
    record_verdicts(reader, 0, 1, [Verdict(0, "accept", exclusions=np.zeros_like(exclusions))])
    assert start_stub_training(study).state == "running"


def test_records_stored_by_release_0_3_0_are_parsed(tmp_path):
    stored = {
        "recipe": "fast",
        "minutes": None,
        "weights_dir": None,
        "sources": [[1, 7, False], [2, None, True]],
    }
    options = parse_training_options(stored)
    assert options.sources == (Source(1, 7, False), Source(2, None, True))
    assert convert_training_options(options) == stored
    with pytest.raises(ValueError, match="recipe"):
        parse_training_options(stored | {"recipe": "slow"})

    summary = parse_training_summary('{"train_images": 9, "accepted_f1": null, "epochs": 4, "seconds": 61.5}')
    assert summary == TrainingSummary(train_image_count=9, epoch_count=4, duration_s=61.5)

    directory = JobDirectory(tmp_path, 1)
    directory.path.mkdir(parents=True)
    line = {
        "device": "CPU",
        "epoch": 1,
        "loss": 0.5,
        "iou": 0.6,
        "f1": 0.75,
        "test_iou": None,
        "test_f1": None,
    }
    line |= {"fraction": 0.1, "seconds_left": 9.0}
    (directory.path / "progress.jsonl").write_text(json.dumps(line) + "\n")
    directory.append_progress(*directory.read_progress())
    assert list(map(json.loads, (directory.path / "progress.jsonl").read_text().splitlines())) == [line] * 2


def test_launch_does_not_recreate_a_missing_study_directory(tmp_path):
    with pytest.raises(FileNotFoundError):
        JobDirectory(tmp_path / "study", 1).launch()
    assert not (tmp_path / "study").exists()


def test_model_is_discarded_if_its_patient_withdrew_during_training(study, tmp_path):
    job = start_stub_training(study)
    withdraw_patient(study, "A", "Asked to")
    (tmp_path / "model.onnx").write_bytes(b"weights")
    with raises_code("training_data_withdrawn"):
        finish_training(study, job, tmp_path / "model.onnx", TrainingSummary())
    assert (find_job(study, job.job_id), len(list_models(study))) == (job, 1)


@pytest.mark.slow
def test_scheduler_measures_a_finished_review(study):
    stop = start_scheduler(study)
    submit_verdicts(sign_in_reader(study, "ann"), 2, accept=[0, 1, 2])
    deadline = time.monotonic() + 120
    while (get_best_measurement(study, 2) or {}).get(
        "provenance"
    ) != "accepted" and time.monotonic() < deadline:
        time.sleep(0.2)
    stop.set()
    cancel_job(study, get_latest_job(study, "measure").job_id)
    assert get_best_measurement(study, 2)["provenance"] == "accepted"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "Free some space"),
        (MemoryError(), "Close other programs"),
        (RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 4 GB"), "Close other programs"),
        (ModuleNotFoundError(name="tensorflow"), "Install"),
        (KeyError("x"), "send the log"),
    ],
)
def test_error_description_names_a_remedy(error, expected):
    assert expected in describe_error(error)
