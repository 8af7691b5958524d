import pytest

from benchmarks.support.band_study import create_band_mask, create_band_study, sign_in_reader
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.jobs.job_directory import JobDirectory
from tests.pages import run_page
from tests.study.trainings import start_stub_training


@pytest.mark.slow
def test_the_page_shows_the_device_report_before_the_first_epoch(tmp_path):
    study = create_band_study(tmp_path, "AB")
    save_mask(sign_in_reader(study, "ann"), 1, create_band_mask(), base_id=None)
    job = start_stub_training(study)
    JobDirectory(study.folder, job.job_id).write_device_report("Training with JAX on the CPU")
    assert "Training with JAX on the CPU" in [each.value for each in run_page("train", study).markdown]
