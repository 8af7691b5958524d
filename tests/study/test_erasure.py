from pathlib import Path

import numpy as np
import pytest

from benchmarks.support.enrolment import create_study_with_images, fetch_rows, record_training, write_image
from gbmcore.store import catalogue, jobs
from gbmcore.study.annotation.masks import save_draft, save_mask
from gbmcore.study.backup import check
from gbmcore.study.cohort import images, patients
from gbmcore.study.cohort.erasure import erase_patient, finish_erasures
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.data_quality import list_findings
from gbmcore.study.importing.sheets.parsing import read_sheet
from gbmcore.study.importing.sheets.preview import import_sheet
from tests.errors import raises_code

NAME = "Qzxwvutsrq"  # short and unique, so that the database stores it uncompressed


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Patient A, with NAME in every field that stores their data, and patient B with Image 1."""
    directory = tmp_path_factory.mktemp("template")
    study = create_study_with_images(directory, {"B": 1})
    enrol_patients(study, Enrolment("A", hospital_number=NAME, notes=NAME, diagnosis=NAME))
    (directory / f"{NAME}.txt").write_text(NAME)
    images.add_micrograph(
        study, write_image(directory / f"{NAME}.tif", 2, description=NAME), "B", glomerulus=NAME
    )
    images.move_image(study, 2, "A")
    for text in (f"file,patient\n{NAME} 2.tif,A", f"patient,reader,thickness_nm\nA,{NAME},300"):
        import_sheet(study, read_sheet("sheet.csv", text.encode()))
    for image_id in (1, 2):  # the same mask, so that the two patients share its file
        save_mask(study, image_id, np.eye(96, 128, dtype=bool), base_id=None)
    save_draft(study, 2, np.ones((96, 128), bool), base_id=None)
    patients.withdraw_patient(study, "A", NAME)
    return study


def find_suffixes_containing_name(study):
    study.database.release()
    files = [path for path in study.folder.rglob("*") if path.is_file()]
    return {path.suffix for path in files if NAME.encode() in path.read_bytes()}


@pytest.mark.slow
def test_erasure_removes_all_data_of_only_that_patient(study):
    job_directory = jobs.get_job_directory(study.folder, record_training(study, ["A", "B"]))
    for path in (
        job_directory / "log.txt",
        job_directory / "model.onnx",
        study.folder / jobs.CHECKPOINTS / "x" / "last.h5",
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(NAME)
    assert find_suffixes_containing_name(study) == {".duckdb", ".tif", ".txt", ".onnx", ".h5"}

    erase_patient(study, "A", "Asked by letter")

    assert find_suffixes_containing_name(study) == set()
    with study.read_transaction() as sql:
        assert {path.name for path in study.files.folder.glob("*/*")} == set(
            catalogue.fetch_referenced_files(sql)
        )
    assert check(study) == []
    assert fetch_rows(study, "SELECT patient_id, image_id FROM study_images JOIN masks USING (image_id)") == [
        ("B", 1)
    ]
    assert fetch_rows(study, "SELECT count(*) FROM drafts") == [(0,)]


@pytest.mark.slow
def test_erasure_leaves_a_tombstone_and_marks_only_the_models_that_used_the_patient(study):
    record_training(study, ["B"])
    record_training(study, ["A", "B"])
    entry_count = len(fetch_rows(study, "FROM audit"))
    erase_patient(study, "A", "Asked by letter")
    assert fetch_rows(study, "SELECT used_erased_data FROM models ORDER BY model_id") == [(False,), (True,)]
    assert len(fetch_rows(study, "FROM audit")) == entry_count + 1
    query = (
        "SELECT action, new_value ->> 'reason' FROM audit WHERE patient_id = 'A' AND new_value IS NOT NULL"
    )
    assert fetch_rows(study, query) == [("erase patient", "Asked by letter")]
    with raises_code("erased_patient_id"):
        enrol_patients(study, Enrolment("a"))


@pytest.mark.slow
def test_erasure_cancels_a_training_that_uses_the_patient(study, monkeypatch):
    job_directory = jobs.get_job_directory(study.folder, record_training(study, ["A"], state="running"))
    job_directory.mkdir(parents=True)
    monkeypatch.setattr(jobs, "is_process_alive", lambda _: not (job_directory / jobs.STOP_MARKER).exists())
    erase_patient(study, "A", "Asked by letter")
    assert fetch_rows(study, "SELECT state FROM jobs") == [("cancelled",)]


@pytest.mark.slow
def test_an_interrupted_erasure_is_listed_and_can_be_finished(study, monkeypatch):
    def raise_permission_error(*_, **__):
        raise PermissionError(13, "In use")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", raise_permission_error)
        with raises_code("erasure_incomplete"):
            erase_patient(study, "A", "Asked by letter")
    assert "erasure" in set(list_findings(study).kind)
    finish_erasures(study)
    assert "erasure" not in set(list_findings(study).kind)
    assert find_suffixes_containing_name(study) == set()
