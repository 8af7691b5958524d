import io
import threading

import cv2
import pytest
import tifffile

from benchmarks.support.enrolment import create_study_with_images, fetch_rows, write_image
from gbmcore.imaging import PixelSize
from gbmcore.store import uploads as stored_uploads
from gbmcore.study.backup import check
from gbmcore.study.cohort import patients
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.importing import micrographs
from gbmcore.study.importing.micrographs import filter_micrograph_names, match_files
from gbmcore.study.importing.uploads import dismiss_upload_report, get_upload_report, start_upload
from tests.errors import raises_code


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    return create_study_with_images(directory, {"A": 0, "B": 0})


def create_uploads(directory, *names, nm_per_px=None):
    paths = {name: write_image(directory / name, list(name.encode()), nm_per_px=nm_per_px) for name in names}
    return {name: io.BytesIO(path.read_bytes()) for name, path in paths.items()}


def start_batch(study, uploads, **options):
    return start_upload(study, uploads, match_files(study, filter_micrograph_names(uploads)), **options)


def get_statuses(study):
    return [outcome.status for outcome in get_upload_report(study).outcomes]


def test_an_upload_is_read_with_its_sidecar_and_its_name_never_becomes_a_path(study, tmp_path):
    content = cv2.imencode(".bmp", tifffile.imread(write_image(tmp_path / "a.tif", 1)))[1].tobytes()
    stem = "../../A/<b>ö\\..\\x"
    sidecar = b"$$SM_MICRON_BAR 100\r\n$$SM_MICRON_MARKER 1um\r\n"
    uploads = {
        f"{stem}.bmp": io.BytesIO(content),
        f"{stem}.txt": io.BytesIO(sidecar),
        "A/._x.bmp": io.BytesIO(),
    }
    initial_paths = set(tmp_path.iterdir())
    start_batch(study, uploads).join()
    assert get_statuses(study) == ["ok"]
    assert fetch_rows(
        study, "SELECT file_name, nm_per_px FROM images SEMI JOIN sidecars USING (image_id)"
    ) == [(f"{stem}.bmp", 10)]
    assert set(tmp_path.iterdir()) == initial_paths
    assert list((study.folder / "incoming").iterdir()) == []


def test_default_scale_applies_only_to_uploads_that_state_none(study, tmp_path):
    uploads = create_uploads(tmp_path, "A/1.tif", nm_per_px=10) | create_uploads(tmp_path, "A/2.tif")
    start_batch(study, uploads, pixel_size=PixelSize(4)).join()
    assert fetch_rows(study, "SELECT nm_per_px FROM images ORDER BY file_name") == [(10,), (4,)]


def test_running_batch_reports_progress_and_follows_renamed_patients(study, tmp_path, monkeypatch):
    paused, resumed = threading.Event(), threading.Event()
    add_micrograph = micrographs.add_micrograph

    def add_after_pause(*args, name, **kwargs):
        if name == "A/2.tif":
            paused.set()
            resumed.wait(60)
        return add_micrograph(*args, name=name, **kwargs)

    monkeypatch.setattr(micrographs, "add_micrograph", add_after_pause)
    uploads = create_uploads(tmp_path, "A/1.tif", "A/2.tif", "B/3.tif")
    worker = start_batch(study, uploads)
    assert paused.wait(60)
    dismiss_upload_report(study)
    report = get_upload_report(study)
    assert (report.is_running, len(report.outcomes), report.file_count) == (True, 1, 3)
    with raises_code("upload_exists"):
        start_batch(study, uploads)
    patients.rename_patient(study, "A", "C")
    patients.rename_patient(study, "B", "D")
    resumed.set()
    worker.join()
    assert fetch_rows(study, "SELECT patient_id FROM study_images ORDER BY file_name") == [
        ("C",),
        ("C",),
        ("D",),
    ]
    dismiss_upload_report(study)
    assert get_upload_report(study) is None


def test_unexpected_error_refuses_one_file_only(study, tmp_path):
    uploads = create_uploads(tmp_path, "A/1.tif", "A/2.tif")
    uploads["A/1.tif"].close()
    start_batch(study, uploads).join()
    assert get_statuses(study) == ["refused", "ok"]


def test_batch_of_a_killed_server_reports_its_pending_files(study):
    with study.transaction() as sql:
        stored_uploads.add_files(sql, study.user.name, [("1.tif", 1), ("2.tif", 1)])
        stored_uploads.set_outcome(sql, study.user.name, 0, "ok", "Added.")
    assert get_statuses(study) == ["ok", "refused"]


@pytest.mark.slow
def test_erasure_removes_file_names_from_the_report(study, tmp_path):
    start_batch(study, create_uploads(tmp_path, "A/Rossi.tif", "Rossi.tif", "B/1.tif")).join()
    erase_patient(study, "A", "Asked by letter")
    assert "Rossi" not in str(fetch_rows(study, "FROM upload_files"))
    assert get_statuses(study) == ["refused", "ok"]
    assert check(study) == []
