import io
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

from benchmarks.support.cohorts import add_drawn_masks, add_readings, create_cohort_study
from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.users import create_user_study
from gbmcore.reports.export import create_export_zip, export_study
from gbmcore.statistics.ranges import PUBLISHED
from gbmcore.store.export_cache import CACHE_DIRECTORY_NAME
from gbmcore.study.annotation.blinding import is_unblinded
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.patients import rename_patient, update_patient, withdraw_patient
from gbmcore.study.results import delivery, export
from gbmcore.study.results.ranges import change_range
from gbmcore.study.results.tables import Selection
from gbmcore.study.roles import Role

pytestmark = pytest.mark.slow


@pytest.fixture
def study(tmp_path):
    return create_cohort_study(tmp_path, patients=2)[0]


def export_files(study, masks="best", **options):
    with zipfile.ZipFile(io.BytesIO(create_export_zip(study, Selection(masks), **options))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def list_cache(study):
    return list((study.folder / CACHE_DIRECTORY_NAME).glob("*"))


def test_unchanged_study_is_exported_from_the_cache_and_still_audited(study, monkeypatch):
    expected = export_files(study)
    reader = create_user_study(study, Role.PI, Role.PATHOLOGIST)
    monkeypatch.setattr(export, "compute_full_analysis", lambda *_: pytest.fail("cache miss"))
    assert export_files(reader) == expected
    assert is_unblinded(reader, 1, "thickness")
    assert fetch_rows(study, "SELECT count(*) FROM audit WHERE action = 'export results'") == [(2,)]


def test_every_changed_input_reaches_the_export(study):
    previous = export_files(study)
    for change, file_name in (
        (lambda: update_patient(study, "P00", age_years=41), "patients.csv"),
        (lambda: add_drawn_masks(study, {1: 900}), "images.csv"),
        (lambda: add_readings(study, "ada", {1: 300}), "readings.csv"),
        (lambda: change_range(study, old=PUBLISHED[0]), "reference_ranges.csv"),
        (lambda: withdraw_patient(study, "P01", "Asked to leave"), "patients.csv"),
    ):
        change()
        files = export_files(study)
        assert files[file_name] != previous[file_name]
        previous = files
    assert export_files(study, "reviewed")["images.csv"] != previous["images.csv"]
    assert len(list_cache(study)) == 1


def test_another_code_version_does_not_read_the_cache(study, monkeypatch):
    export_files(study)
    previous = list_cache(study)
    monkeypatch.setattr(delivery, "_compute_code_checksums", lambda: "another version")
    export_files(study)
    assert list_cache(study) != previous


def test_free_text_is_never_cached_or_read_from_the_cache(study):
    export_files(study)
    assert b"thin disease" in export_files(study, free_text=True)["patients.csv"]
    assert [b"thin disease" in path.read_bytes() for path in list_cache(study)] == [False]


def test_corrupt_cache_is_replaced(study):
    expected = export_files(study)["patients.csv"]
    (path,) = list_cache(study)
    path.write_bytes(path.read_bytes().replace(b"P00", b"P99"))
    assert export_files(study)["patients.csv"] == expected


def test_rename_and_erasure_clear_the_cache(study):
    export_files(study)
    rename_patient(study, "P00", "Q00")
    assert list_cache(study) == []
    assert "Q00" in pd.read_csv(io.BytesIO(export_files(study)["patients.csv"]))["patient_id"].tolist()
    erase_patient(study, "Q00", "On request")
    assert list_cache(study) == []


def test_patient_erased_during_an_export_is_not_cached(study):
    key = delivery.compute_cache_key(study, Selection())
    prepared = delivery.Export({"patients.csv": b"P00"}, 2, [], "best", cache_key=key)
    erase_patient(study, "P00", "On request")
    with delivery.record_export(study, prepared):
        pass
    assert list_cache(study) == []


def test_cache_hit_imports_no_analysis_library(study, tmp_path):
    export_study(study, tmp_path / "first")
    study.database.release()
    script = (
        "import sys, gbmcore; gbmcore.export_study(gbmcore.open_study(sys.argv[1]), sys.argv[2]); "
        "print(sorted({'pandas', 'plotly', 'sklearn'} & sys.modules.keys()))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, study.folder, tmp_path / "second"], text=True
    )
    assert output.strip() == "[]"
    assert (tmp_path / "second/patients.csv").read_bytes() == (tmp_path / "first/patients.csv").read_bytes()
