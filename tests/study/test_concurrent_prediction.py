"""Predicting several images at once."""

import pytest

from benchmarks.support.band_study import add_band, create_band_mask, get_best_measurement
from benchmarks.support.enrolment import fetch_rows
from gbmcore.study.jobs import prediction
from gbmcore.study.jobs.on_demand import process_images
from gbmcore.study.jobs.scheduler import catch_up, list_image_faults

pytestmark = pytest.mark.slow


def test_each_image_gets_its_own_result_once_and_a_fault_stays_with_its_image(study, monkeypatch):
    monkeypatch.setattr(prediction, "CORE_COUNT", 2)
    widths_px = {
        add_band(study, f"P{width}", width, create_band_mask(width)): width for width in (20, 25, 35, 40)
    }
    damaged_id = add_band(study, "D", 99)
    study.files.remove(fetch_rows(study, "SELECT picture_file FROM images WHERE image_id = ?", damaged_id)[0])
    analyze_and_store, first_id = prediction._analyze_and_store, min(widths_px)

    def analyze_during_a_request(study, image, *arguments):
        if image.image_id == first_id:
            monkeypatch.setattr(prediction, "_analyze_and_store", analyze_and_store)
            process_images(study, [first_id])
        return analyze_and_store(study, image, *arguments)

    monkeypatch.setattr(prediction, "_analyze_and_store", analyze_during_a_request)
    catch_up(study)
    for image_id, width_px in widths_px.items():
        assert get_best_measurement(study, image_id)["median_nm"] == pytest.approx(10 * width_px, rel=0.01)
    assert fetch_rows(study, "SELECT count(*) FROM measurements WHERE image_id = ?", first_id) == [(1,)]
    assert [fault["image_id"] for fault in list_image_faults(study)] == [damaged_id]
