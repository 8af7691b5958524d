import csv
import io
import shutil
from concurrent.futures import Future
from dataclasses import replace
from unittest.mock import MagicMock

import cv2
import numpy as np
import pytest

from benchmarks.support.image_files import add_caption, create_texture, write_calibrated_tiff, write_specimen
from gbmcore import pipeline
from gbmcore.batch.runner import measure_files
from gbmcore.batch.uploads import UploadBatch
from gbmcore.imaging import PixelSize, encode_mask_png, read_mask
from gbmcore.imaging.segmentation import ExclusionReason, Segmentation
from gbmcore.simulation.phantoms import ring
from tests.errors import raises_code


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


@pytest.fixture
def ring_files(tmp_path):
    """A micrograph at 10 nm/px, and its mask: a ring 30 px wide."""
    mask = ring(radius_px=100, width_px=30)
    (tmp_path / "drawn.png").write_bytes(encode_mask_png(mask))
    return write_calibrated_tiff(
        tmp_path / "a.tif", create_texture(shape=mask.shape), 10
    ), tmp_path / "drawn.png"


def test_a_given_scale_never_silently_replaces_the_file_s(ring_files):
    image, mask = ring_files
    (stated_result,) = measure_files(image, mask=mask)
    (conflict,) = measure_files(image, mask=mask, nm_per_px=20)
    (overridden,) = measure_files(image, mask=mask, nm_per_px=20, override_scale=True)
    assert stated_result.median_nm == pytest.approx(300, rel=0.01)
    assert (conflict.status, conflict.median_nm) == ("uncalibrated", None)
    assert overridden.median_nm == pytest.approx(600, rel=0.01)


@pytest.mark.parametrize(
    ("fill", "trim", "code"),
    [(False, 0, "empty_mask"), (True, 0, "inverted_mask"), (True, 5, "mask_size_mismatch")],
)
def test_an_invalid_mask_gives_a_reason_and_no_number(ring_files, fill, trim, code):
    image, mask = ring_files
    mask.write_bytes(encode_mask_png(np.full(cv2.imread(mask, 0)[trim:].shape, fill)))
    (result,) = measure_files(image, mask=mask)
    assert (result.status, result.median_nm) == ("not_measurable", None)
    assert result.reason_code == code


def test_one_mask_is_not_applied_to_different_images(ring_files):
    image, mask = ring_files
    other = write_calibrated_tiff(image.with_name("b.tif"), create_texture(1, cv2.imread(mask, 0).shape), 10)
    with raises_code("mask_for_several_images"):
        measure_files([image, other], mask=mask)


@pytest.mark.slow
def test_a_caption_changes_neither_the_number_nor_the_mask_s_size(tmp_path):
    uncaptioned = write_specimen(tmp_path / "plain.tif")
    captioned = write_calibrated_tiff(tmp_path / "captioned.tif", add_caption(cv2.imread(uncaptioned, 0)), 15)
    first, second = measure_files([uncaptioned, captioned], out=tmp_path / "out")
    assert second.median_nm == pytest.approx(first.median_nm, rel=0.01)
    assert not read_mask(second.outputs.mask, (second.height_px, second.width_px))[first.height_px :].any()


def test_a_blank_field_gets_an_overlay_and_a_reason(tmp_path):
    blank = write_calibrated_tiff(tmp_path / "blank.tif", np.full((400, 400), 180, np.uint8), 15)
    (result,) = measure_files(blank, out=tmp_path / "out")
    assert (result.status, result.median_nm) == ("not_measurable", None)
    assert result.reason_code == "no_membrane"
    assert list_files(tmp_path / "out") == ["blank.mask.png", "blank.overlay.png"]


@pytest.mark.slow
def test_outputs_mirror_directories_avoid_collisions_and_are_never_inputs(tmp_path):
    for seed, name in enumerate(("in/p1/a.tif", "in/p2/a.tif", "in/b.tif", "in/b.tiff", "more/p1/a.tif")):
        write_calibrated_tiff(tmp_path / name, create_texture(seed), 15)
    out = tmp_path / "in/out"
    for _ in range(2):
        assert len(list(measure_files([tmp_path / "in", tmp_path / "more"], out=out))) == 5
    stems = [name.removesuffix(".mask.png") for name in list_files(out) if name.endswith(".mask.png")]
    assert stems == ["b.tif", "b.tiff", "in/p1/a", "more/p1/a", "p2/a"]


def test_work_is_skipped_only_while_its_inputs_and_outputs_are_unchanged(tmp_path, ring_files):
    image, mask = ring_files

    def measure_again(**options):
        return next(iter(measure_files(image, mask=mask, out=tmp_path / "out", **options)))

    first = measure_again()
    assert not first.reused
    assert measure_again() == replace(first, reused=True)
    first.outputs.overlay.unlink()
    assert not measure_again().reused
    write_calibrated_tiff(image, cv2.imread(image, 0), 12)
    assert measure_again().median_nm == pytest.approx(360, rel=0.01)
    mask.write_bytes(encode_mask_png(np.roll(cv2.imread(mask, 0), 2, axis=0)))
    assert not measure_again().reused
    assert not measure_again(method="paper").reused
    assert measure_again(method="paper", nm_per_px=6, override_scale=True).nm_per_px == 6
    assert list_files(tmp_path / "out") == ["a.mask.png", "a.overlay.png"]


def test_a_drawn_mask_or_another_file_s_is_never_overwritten(tmp_path, ring_files):
    image, mask = ring_files
    user_mask = shutil.copyfile(mask, tmp_path / "a.mask.png")
    other = write_calibrated_tiff(tmp_path / "other/a.tif", create_texture(), 15)
    names = [
        result.outputs.mask.name
        for path in (image, other, image)
        for result in measure_files(path, out=tmp_path)
    ]
    assert names == ["a~2.mask.png", "a~3.mask.png", "a~2.mask.png"]
    assert user_mask.read_bytes() == mask.read_bytes()


def test_an_unexpected_exception_fails_one_file_only(tmp_path, monkeypatch):
    files = [write_calibrated_tiff(tmp_path / "a.tif", create_texture(), 15), tmp_path / "b.png"]
    cv2.imwrite(files[1], create_texture())
    monkeypatch.setattr(pipeline, "predict", lambda *_, **__: 1 / 0)
    assert [result.status for result in measure_files(files)] == ["refused", "uncalibrated"]


@pytest.mark.slow
def test_workers_and_a_cluster_give_the_results_of_one_process(tmp_path):
    from distributed import LocalCluster

    write_specimen(tmp_path / "a.tif")
    (tmp_path / "b.tif").touch()
    shutil.copyfile(tmp_path / "a.tif", tmp_path / "c.tif")

    def measure_directory(**options):
        return [
            (result.file, result.status, result.median_nm) for result in measure_files(tmp_path, **options)
        ]

    expected = measure_directory(workers=1)
    assert [status for _, status, _ in expected] == ["ok", "refused", "ok"]
    assert measure_directory(workers=2) == expected
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None, silence_logs=50) as cluster:
        assert measure_directory(scheduler=cluster.scheduler_address) == expected


def test_an_output_mask_gives_the_same_result_when_measured_again(tmp_path, monkeypatch):
    """A ring 30 px wide whose excluded larger part is 60 px wide."""
    rows, columns = np.indices((400, 400))
    is_excluded = columns > 150
    mask = np.abs(np.hypot(rows - 200, columns - 200) - 140) < np.where(is_excluded, 30, 15)
    segmentation = Segmentation(mask, np.uint8(mask * is_excluded * ExclusionReason.MESANGIUM_OR_DEPOSIT))
    for name, prediction in {
        "ok": segmentation,
        "refused": replace(segmentation, refusal="No.", refusal_code="non_gbm"),
    }.items():
        image = write_calibrated_tiff(tmp_path / f"{name}.tif", create_texture(shape=mask.shape), 10)
        monkeypatch.setattr(pipeline, "predict", lambda *_, result=prediction, **__: result)
        (first,) = measure_files(image, out=tmp_path / name)
        (second,) = measure_files(image, mask=first.outputs.mask)
        assert replace(first, outputs=None) == second
        assert second.reason_code == prediction.refusal_code
        assert second.median_nm == (None if prediction.refusal else pytest.approx(300, rel=0.02))


def test_csv_holds_one_row_for_each_result(tmp_path, ring_files):
    image, mask = ring_files
    (result,) = measure_files(image, mask=mask, csv=tmp_path / "table.csv")
    (row,) = csv.DictReader((tmp_path / "table.csv").read_text("utf-8-sig").splitlines())
    assert (row["status"], float(row["median_nm"])) == ("ok", pytest.approx(result.median_nm))


def test_a_median_under_50_nm_gives_no_number(ring_files):
    image, mask = ring_files
    (result,) = measure_files(image, mask=mask, nm_per_px=1.5, override_scale=True)
    assert (result.status, result.reason_code, result.median_nm) == (
        "not_measurable",
        "implausible_scale",
        None,
    )


def test_the_paper_method_measures_a_band_at_45_degrees(tmp_path):
    rows, columns = np.indices((384, 384))
    (tmp_path / "mask.png").write_bytes(encode_mask_png((columns - rows >= -20) & (columns - rows < 22)))
    image = write_calibrated_tiff(tmp_path / "a.tif", create_texture(shape=rows.shape), 10)
    (result,) = measure_files(image, mask=tmp_path / "mask.png", method="paper")
    assert result.median_nm == pytest.approx(420 / np.sqrt(2), abs=10)


def test_the_default_scale_of_uploads_applies_only_to_files_without_one(tmp_path):
    stated = write_calibrated_tiff(tmp_path / "a.tif", create_texture(), 15)
    uploads = {
        "a.tif": io.BytesIO(stated.read_bytes()),
        "b.png": io.BytesIO(cv2.imencode(".png", create_texture())[1]),
    }
    batch = UploadBatch(uploads, tmp_path / "scratch", PixelSize(10))
    assert [batch.measure_upload(name).nm_per_px for name in uploads] == [pytest.approx(15), 10]


@pytest.mark.slow
def test_a_killed_cluster_worker_fails_one_file_only(tmp_path, monkeypatch):
    import distributed

    def submit(function, job):
        future = Future()
        if job[0].name == "a.tif":
            future.set_exception(distributed.KilledWorker("task", None, 3))
        else:
            future.set_result(function(job))
        return future

    client = MagicMock()
    client.get_executor().submit = submit
    client.__exit__.return_value = False
    monkeypatch.setattr(distributed, "Client", lambda *_, **__: client)
    for name in ("a.tif", "b.tif"):
        (tmp_path / name).touch()
    results = list(measure_files(tmp_path, scheduler="mock"))
    assert [result.reason_code == "worker_killed" for result in results] == [True, False]
