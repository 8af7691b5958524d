"""Readers save verdicts through a real server, beside a training and a command-line import.

python -m benchmarks.readers [--readers 10] [--seconds 30] [--pause 0.5]

A study closes its round before it trains, so the training is a second study's, on the same computer. The
readers' study has its own job, which predicts and measures the images as they are imported.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.support.band_study import (
    NM_PER_PX,
    create_band_mask,
    create_band_study,
    sign_in_reader,
    write_band,
)
from benchmarks.support.browser import Server, create_session_cookie
from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.users import create_user_study
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.backup import check
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.jobs.lifecycle import (
    cancel_job,
    get_job_progress,
    get_latest_job,
    get_running_training,
    wait_for_job,
)
from gbmcore.study.jobs.training import start_training
from gbmcore.study.roles import Role
from gbmcore.web.viewer.tasks import get_owner_key

IMPORTED_PER_S = 15  # more than the command manages, so that it runs throughout


def start_gbm_command(*arguments):
    command = [sys.executable, "-c", "from gbmcore.cli import app; app()", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def start_background_training(directory):
    """Start training a new study in `directory`, and return that study after the first epoch."""
    directory.mkdir()
    study = create_band_study(directory, "A")
    save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(), base_id=None)
    job_id = start_training(study)
    while get_running_training(study) and not get_job_progress(study, job_id):
        time.sleep(0.5)
    return study


def stop_jobs(study):
    for kind in ("train", "measure"):
        if (job := get_latest_job(study, kind)) and job.state == "running":
            cancel_job(study, job.job_id)
            wait_for_job(study, job.job_id)


def write_incoming_images(work_directory, study, seconds):
    (work_directory / "incoming" / "Late").mkdir(parents=True)
    enrol_patients(study, Enrolment("Late"))
    for number in range(round(IMPORTED_PER_S * seconds)):
        write_band(work_directory / "incoming" / "Late" / f"{number}.tif", 1000 + number)


def submit_random_verdicts(server, headers, owner, image_id, seconds, pause_s):
    """Send one verdict per request for `seconds`. Return each request's status and latency."""
    saves, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(random.uniform(0, 2 * pause_s))
        verdict = {"patch": len(saves) % 3, "verdict": random.choice(["accept", "reject"])}
        edits = [{"number": len(saves) + 1, "verdicts": [verdict]}]
        body = json.dumps({"owner": owner, "stream": "tab", "base": None, "edits": edits})
        started = time.perf_counter()
        response = server.request("POST", f"/viewer/rounds/0/review/{image_id}/edits", body, headers=headers)
        saves.append((response.status, time.perf_counter() - started))
    return saves


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readers", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--pause", type=float, default=0.5, help="mean seconds between a reader's verdicts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        study = create_band_study(work_directory, [f"P{number}" for number in range(options.readers)])
        write_incoming_images(work_directory, study, options.seconds)
        readers = [
            create_user_study(study, Role.PATHOLOGIST, name=f"reader{n}") for n in range(options.readers)
        ]
        tabs = [({"Cookie": "=".join(create_session_cookie(item))}, get_owner_key(item)) for item in readers]
        with Server(study.folder) as server, ThreadPoolExecutor(options.readers) as pool:
            training = start_background_training(work_directory / "training")
            import_process = start_gbm_command(
                "import", study.folder, work_directory / "incoming", "--nm-per-px", NM_PER_PX
            )
            try:
                while import_process.poll() is None and not fetch_rows(
                    study, "FROM images OFFSET ?", options.readers
                ):
                    time.sleep(0.5)
                futures = [
                    pool.submit(
                        submit_random_verdicts, server, *tab, image_id, options.seconds, options.pause
                    )
                    for image_id, tab in enumerate(tabs, 1)
                ]
                saves = [save for item in futures for save in item.result()]
                ran_throughout = import_process.poll() is None and get_running_training(training) is not None
            finally:
                import_process.kill()
                import_process.wait()
                stop_jobs(training)
        stop_jobs(study)
        [(stored_count, imported_count)] = fetch_rows(
            study,
            "SELECT (SELECT count(*) FROM verdicts), count(*) FROM study_images WHERE patient_id = 'Late'",
        )
        faults = check(study)
        study.database.release()
    latencies_ms = 1000 * np.array([seconds for _, seconds in saves])
    acknowledged_count = sum(status == 200 for status, _ in saves)
    print(f"{options.readers} readers made {len(saves)} saves while {imported_count} images were imported")
    print(f"Training and import ran throughout: {ran_throughout}")
    print(f"Errors: {len(saves) - acknowledged_count + len(faults)} (target 0)")
    print(f"Verdicts lost or doubled: {abs(acknowledged_count - stored_count)} (target 0)")
    print(f"Acknowledged within 500 ms: {np.mean(latencies_ms <= 500):.1%} (target 95%)")
    print(
        "Median {:.0f} ms, 95th percentile {:.0f} ms, longest {:.0f} ms".format(
            *np.percentile(latencies_ms, [50, 95, 100])
        )
    )


if __name__ == "__main__":
    main()
