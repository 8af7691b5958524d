"""A round keeps its inference version through an upgrade."""

import zipfile
from pathlib import Path

import pytest
import tifffile

from benchmarks.support.band_study import BAND_PX, NM_PER_PX, add_band, get_best_measurement, write_band
from benchmarks.support.enrolment import fetch_rows
from gbmcore.imaging import PixelSize
from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.handle import open_study
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.review.rounds import open_round

pytestmark = pytest.mark.slow
PREDICTIONS_QUERY = "SELECT round, image_id, mask_id, inference_version FROM predictions ORDER BY ALL"


def test_upgrade_pins_rounds_and_predictions_to_version_1_and_replaces_none(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures" / "study-format-1.zip") as archive:
        archive.extractall(tmp_path)
    study = open_study(next(tmp_path.rglob("study.duckdb")).parent)
    expected = fetch_rows(study, PREDICTIONS_QUERY)
    assert {row[-1] for row in expected} == {1}
    assert fetch_rows(study, "SELECT DISTINCT inference_version FROM rounds") == [(1,)]
    catch_up(study)
    assert fetch_rows(study, PREDICTIONS_QUERY) == expected


def test_version_1_round_refuses_reversed_contrast_until_the_next_round(study, tmp_path):
    with study.transaction() as sql:
        sql.execute("UPDATE rounds SET inference_version = 1")
    normal_id = add_band(study, "N", 30)
    tifffile.imwrite(tmp_path / "negative.tif", ~tifffile.imread(write_band(tmp_path / "band.tif", 31)))
    negative_id = add_micrograph(
        study, tmp_path / "negative.tif", "N", pixel_size=PixelSize(NM_PER_PX)
    ).image_id
    expected_nm = pytest.approx(BAND_PX * NM_PER_PX, rel=0.01)

    catch_up(study)
    assert get_best_measurement(study, normal_id)["median_nm"] == expected_nm
    assert get_best_measurement(study, negative_id)["reason_code"] == "reversed_contrast_needs_new_round"

    open_round(study, 1)
    catch_up(study)
    assert get_best_measurement(study, negative_id)["median_nm"] == expected_nm
    query = "SELECT round, inference_version FROM predictions WHERE image_id = ? ORDER BY round"
    assert fetch_rows(study, query, negative_id) == [(0, 1), (1, 2)]
