"""The files of ../shared/cases, each of which reproduces a misreading reported for another tool."""

import json
import re
import shlex

import cv2
import pytest
from typer.testing import CliRunner

from benchmarks.support.enrolment import fetch_rows
from gbmcore import create_study
from gbmcore.cli import app
from tests.shared import SHARED, needs_shared

pytestmark = [needs_shared, pytest.mark.slow]


@pytest.fixture(autouse=True)
def enter_cases_directory(monkeypatch):
    monkeypatch.chdir(SHARED / "cases")


def run_gbm(command, *arguments):
    return CliRunner().invoke(app, [*shlex.split(command), *map(str, arguments)], catch_exceptions=False)


def get_result(command, *arguments):
    return json.loads(run_gbm(command, *arguments, "--json").stdout)


@pytest.mark.parametrize(
    ("arguments", "expected_nm"),
    [
        ("band.tif --mask cellpose_70_labels.png", 300),
        ("band.tif --mask grey_127_255.png --mask-class 127", 300),
        ("band.tif --mask cvat_two_classes.png --mask-class '#307020'", 300),
        ("band.tif --mask ilastik_1_2.png --mask-class 1", 300),
        ("band.tif --mask qp_named_only.geojson", 300),
        ("band.tif --mask qp_non_gbm.geojson", 300),
        ("band.tif --mask imagej_inverting_lut.tif", 300),
        ("band.tif --mask napari_bool.tif", 300),
        ("band.tif --mask napari_int64.tif", 300),
        ("band.tif --mask band_45_degrees.png --method paper", 297),
        ("orientation3.tif --mask orientation3_mask.tif", 286),
    ],
)
def test_the_median_is_the_simulated_width(arguments, expected_nm):
    assert get_result(f"measure {arguments}")["median_nm"] == pytest.approx(expected_nm, rel=0.01)


@pytest.mark.parametrize(
    ("name", "expected_nm"), [("wall_signed_bytes.mrc", 348), ("ome_overview_first.ome.tif", 295)]
)
def test_the_starters_interval_covers_the_simulated_width(name, expected_nm):
    result = get_result(f"measure {name}")
    assert result["median_low_nm"] < expected_nm < result["median_high_nm"]
    assert result["median_nm"] == pytest.approx(expected_nm, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("band.tif --mask grey_127_255.png", "not_measurable"),
        ("band.tif --mask cvat_two_classes.png", "not_measurable"),
        ("band.tif --mask ilastik_1_2.png", "not_measurable"),
        ("band.tif --mask mask_stack.tif", "not_measurable"),
        ("band.tif --mask band_truth.png --nm-per-px 1 --override-scale", "not_measurable"),
        ("mrc_no_sampling.mrc --mask base_mask.png", "uncalibrated"),
        ("amt_halved.tif --mask amt_halved_mask.png", "uncalibrated"),
        ("amt_halved_in_photoshop.tif", "uncalibrated"),
        ("amt_default_150.tif", "uncalibrated"),
        ("non_square.tif --nm-per-px 10", "refused"),
        ("prismatic_uneven_depth.emd", "refused"),
    ],
)
def test_an_ambiguous_file_gives_no_number(arguments, status):
    result = get_result(f"measure {arguments}")
    assert (result["status"], result["median_nm"]) == (status, None)


@pytest.mark.parametrize(
    ("name", "nm_per_px"),
    [
        ("amt_resaved_by_imagej.tif", 10),
        ("hitachi.tif", 10),
        ("tia_export.tif", 10),
        ("berkeley_n_m.emd", 15),
    ],
)
def test_the_vendor_scale_is_read(name, nm_per_px):
    assert get_result("inspect", name)["nm_per_px"] == pytest.approx(nm_per_px)


def test_an_mrc_mask_has_the_orientation_that_imod_shows(tmp_path):
    run_gbm("measure wall_bottom_up.mrc --out", tmp_path)
    mask, truth = (
        cv2.imread(path, 0) > 0 for path in (tmp_path / "wall_bottom_up.mask.png", "wall_truth.png")
    )
    assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.9


def test_training_stops_at_the_inverted_mask(tmp_path):
    run = run_gbm(
        "train --images train_inverted/images --masks train_inverted/masks --out", tmp_path / "m.onnx"
    )
    assert (run.exit_code, "b.png" in run.stderr, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize(
    ("name", "query", "expected"),
    [
        (
            "redcap_instances_pooled.csv",
            "SELECT avg(thickness_nm) FROM sheet_readings GROUP BY biopsy_id",
            [200, 400],
        ),
        ("redcap_study_id.csv", "SELECT patient_id FROM biopsies", ["P-01"]),
        ("redcap_participant_id.csv", "SELECT count(*) FROM patients", [2]),
        ("ids_number_formats.xlsx", "SELECT patient_id FROM patients WHERE patient_id LIKE '%8'", ["008"]),
        ("units_in_formats.xlsx", "SELECT min(age_years) FROM biopsies", [1.5]),
        (
            "excel_windows_1252.csv",
            "SELECT count(*) || max(site) FILTER (site = 'Münster') FROM patients",
            ["2Münster"],
        ),
        (
            "excel_unicode_text.txt",
            "SELECT count(*) || max(site) FILTER (site = 'Münster') FROM patients",
            ["2Münster"],
        ),
    ],
)
def test_a_sheet_imports_as_displayed(tmp_path, name, query, expected):
    study = create_study(tmp_path / "study")
    assert run_gbm("import", study.folder, name).exit_code == 0
    assert sorted(value for (value,) in fetch_rows(study, query)) == expected


def test_a_formula_without_a_result_names_its_cell(tmp_path):
    run = run_gbm("import", create_study(tmp_path / "study").folder, "formula_no_cache.xlsx")
    assert run.exit_code == 1
    assert re.search(r"\b[A-Z]\d+\b", run.stderr)
