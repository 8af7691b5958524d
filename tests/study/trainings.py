"""Stub trainings, with no process and no Keras, that produce a known model, and page helpers."""

from unittest.mock import patch

from benchmarks.support.band_study import write_band_model
from gbmcore.study.jobs.job_directory import JobDirectory
from gbmcore.study.jobs.lifecycle import find_job
from gbmcore.study.jobs.training import finish_training, start_training
from gbmcore.study.review.model_training_summary import TrainingSummary


def find_widget(widgets, label):
    return next(widget for widget in widgets if widget.label == label)


def click_button(page, label):
    return find_widget(page.button, label).click().run()


def start_stub_training(study):
    """Return a job that counts as running but has no process."""

    def create_startup_marker(job_directory):
        job_directory.path.mkdir(parents=True)
        (job_directory.path / "starting").touch()

    with patch.object(JobDirectory, "launch", create_startup_marker):
        return find_job(study, start_training(study, closing=True))


def write_dilating_model(directory, dilate_px):
    """Write a model that predicts a dark band `dilate_px` - 1 pixels too wide."""
    return write_band_model(directory / f"dilating-{dilate_px}.onnx", dilate_px=dilate_px)


def run_stub_training(study, dilate_px, summary=None):
    job = start_stub_training(study)
    finish_training(
        study, job, write_dilating_model(study.folder.parent, dilate_px), summary or TrainingSummary()
    )
    return find_job(study, job.job_id)
