"""Kill the study's writers at random moments, fill its disk, and count the lost writes.

python -m benchmarks.crashes [--kills 100]

The full disk is a limit on the size of files (POSIX only), under which writes fail or are cut short in
the same way.
"""

import argparse
import itertools
import multiprocessing
import random
import resource
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.support.band_study import (
    create_band_mask,
    create_band_study,
    sign_in_reader,
    submit_verdicts,
    write_band,
)
from benchmarks.support.enrolment import fetch_rows
from gbmcore.errors import GbmError
from gbmcore.imaging import PixelSize
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.backup import check
from gbmcore.study.cohort.images import add_micrograph, set_scale
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import open_study
from gbmcore.study.jobs.job_directory import JobDirectory
from gbmcore.study.jobs.lifecycle import get_latest_job, wait_for_job
from gbmcore.study.jobs.scheduler import catch_up, count_pending_images, list_image_faults, retry_measurement
from gbmcore.study.jobs.training import retry_training, start_training
from gbmcore.study.review.rounds import close_round

TRAINING_FRACTION = 0.1
TRAINING_MINUTES = 0.05
FILE_SIZE_LIMITS_BYTES = (1_000, 4_000, 12_000, 30_000)  # each is below the size of the database file


@contextmanager
def limit_file_size(size_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes or before[1], before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def import_image(study, name, step):
    with limit_file_size(None):  # the microscope's file is on another disk
        path = write_band(study.folder.parent / "incoming.tif", random.getrandbits(48))
    enrol_patients(study, Enrolment(f"{name}-{step}"))
    add_micrograph(study, path, f"{name}-{step}", pixel_size=PixelSize(10))


def submit_verdict(study, name, step):
    submit_verdicts(sign_in_reader(study, name), 2, **{("accept", "reject")[step % 2]: [step % 3]})


def remeasure_image(study, name, step):
    set_scale(study, [1], PixelSize(10 + random.random()))
    catch_up(study)


def count_stored_steps(study, action, name):
    """Return the number of this writer's steps that the study holds."""
    query = {
        import_image: f"SELECT count(*) FROM study_images WHERE patient_id LIKE '{name}-%'",
        submit_verdict: f"SELECT count(*) FROM verdicts WHERE reader = '{name}'",
        remeasure_image: "SELECT count(DISTINCT nm_per_px) FROM measurements WHERE image_id = 1",
    }[action]
    return fetch_rows(study, query)[0][0]


def write_until_killed(directory, action, name, acknowledged):
    study = open_study(directory)
    acknowledged.value = 0
    for step in itertools.count():
        action(study, name, step)
        acknowledged.value += 1


def write_until_full(directory, action, name, acknowledged, limit_bytes):
    """Exit with status 0 only if the full disk raises a GbmError and this process can then write again."""
    study = open_study(directory)
    acknowledged.value = 0
    try:
        with limit_file_size(limit_bytes):
            for step in range(60):
                action(study, name, step)
                acknowledged.value += 1
                if step % 5 == 4:
                    study.database.release()
    except GbmError:
        action(study, name, step + 1)
        acknowledged.value += 1
    else:
        raise SystemExit("The disk never filled.")


def run_writer(context, study, action, name, counts, *, kill_after_s=None, limit_bytes=None):
    before, acknowledged = count_stored_steps(study, action, name), context.RawValue("i", -1)
    target, extra = (write_until_full, [limit_bytes]) if limit_bytes else (write_until_killed, [])
    writer = context.Process(target=target, args=(study.folder, action, name, acknowledged, *extra))
    writer.start()
    if limit_bytes is None:
        while acknowledged.value < 0 and writer.is_alive():
            time.sleep(0.005)
        deadline = time.monotonic() + kill_after_s
        while time.monotonic() < deadline:  # a second process, so that kills also land in handovers
            study.audit("concurrent")
            counts["concurrent"] += 1
            time.sleep(max(0, min(random.expovariate(5), deadline - time.monotonic())))
        counts["errors"] += not writer.is_alive()
        writer.kill()
    writer.join()
    counts["errors"] += limit_bytes is not None and writer.exitcode != 0
    counts["acknowledged"] += acknowledged.value
    counts["lost"] += max(0, acknowledged.value - (count_stored_steps(study, action, name) - before))
    counts["failed checks"] += bool(check(study))


def kill_trainings(study, count, counts):
    """Kill `count` trainings at random times, between two that run to completion."""
    close_round(study)
    start_time = time.monotonic()
    job = wait_for_job(study, start_training(study, minutes=TRAINING_MINUTES))
    duration_s = time.monotonic() - start_time
    for _ in range(count):
        job_id = retry_training(study, job.job_id)
        process = psutil.Process(int((JobDirectory(study.folder, job_id).path / "pid").read_text()))
        time.sleep(random.uniform(0, 0.9 * duration_s))
        if process.is_running():
            process.kill()
        job = wait_for_job(study, job_id)
        counts["errors"] += not (job.state == "done" or (job.state == "failed" and job.cause))
        counts["failed checks"] += bool(check(study))
    counts["errors"] += wait_for_job(study, retry_training(study, job.job_id)).state != "done"
    done = fetch_rows(study, "SELECT count(*) FROM jobs WHERE kind = 'train' AND state = 'done'")[0][0]
    counts["lost"] += done > fetch_rows(study, "SELECT count(*) FROM models WHERE origin = 'trained'")[0][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kills = parser.parse_args().kills
    random.seed(0)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["gbmcore.study.jobs.worker", "benchmarks.support.band_study"])
    killed, full, trainings = Counter(), Counter(), int(TRAINING_FRACTION * kills)
    with tempfile.TemporaryDirectory() as temporary_directory:
        study = create_band_study(Path(temporary_directory))
        save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(31), base_id=None)
        actions = itertools.cycle([import_image, remeasure_image, submit_verdict])
        for number, action in zip(range(kills - trainings), actions, strict=False):
            max_delay_s = 1.5 if action is remeasure_image else 0.5
            run_writer(
                context, study, action, f"k{number}", killed, kill_after_s=random.uniform(0, max_delay_s)
            )
        killed["lost"] += killed["concurrent"] - len(
            fetch_rows(study, "FROM audit WHERE action = 'concurrent'")
        )
        catch_up(study)
        for number, (limit_bytes, action) in enumerate(
            zip(FILE_SIZE_LIMITS_BYTES * 3, actions, strict=False)
        ):
            study.database.release()
            run_writer(context, study, action, f"f{number}", full, limit_bytes=limit_bytes)
        catch_up(study)
        fault_causes = [fault["cause"] for fault in list_image_faults(study)]
        retry_measurement(study)
        wait_for_job(study, get_latest_job(study, "measure").job_id)
        unmeasured = count_pending_images(study) + len(list_image_faults(study))
        if trainings:
            kill_trainings(study, trainings, killed)
        study.database.release()
    for title, counts in (
        (f"{kills} kills, {trainings} of them of trainings", killed),
        ("12 full disks", full),
    ):
        print(f"{title}: {counts['acknowledged'] + counts['concurrent']} writes acknowledged")
        for metric in ("lost", "failed checks", "errors"):
            print(f"  {metric}: {counts[metric]} (target 0)")
    print(f"Images with a recorded fault: {len(fault_causes)}", *fault_causes)
    print(f"Images left unmeasured after Run again: {unmeasured} (target 0)")


if __name__ == "__main__":
    main()
