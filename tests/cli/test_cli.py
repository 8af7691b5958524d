import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import gbmcore
from benchmarks.support.band_study import create_band_study
from benchmarks.support.image_files import write_invalid_files, write_specimen
from gbmcore.cli import app
from gbmcore.study.annotation.pixels import find_image
from tests.shared import SHARED, needs_shared

REFERENCE = (Path(__file__).parents[2] / "docs/reference.md").read_text(encoding="utf-8")
COMMON = ["file", "status", "reason", "width_px", "height_px", "nm_per_px"]
THICKNESS = ["median_nm", "mad_nm", "mean_nm", "harmonic_nm", "length_nm", "direct_nm", "reason_code"]


def run_gbm(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def parse_json_lines(run):
    return [json.loads(line) for line in run.stdout.splitlines()]


@needs_shared
@pytest.mark.parametrize("method", ["subpixel", "paper"])
def test_the_paper_s_own_image_reads_its_published_thickness(method):
    image = SHARED / "micrographs/bologna.tif"
    run = run_gbm("measure", image, "--mask", image.with_suffix(".mask.png"), "--method", method, "--json")
    (result,) = parse_json_lines(run)
    assert (run.exit_code, result["status"]) == (0, "ok")
    assert result["nm_per_px"] == pytest.approx(15.1545, abs=1e-4)
    assert result["median_nm"] == pytest.approx(399, rel=0.06)


@pytest.mark.parametrize(("command", "fields"), [("inspect", COMMON), ("measure", COMMON + THICKNESS)])
def test_invalid_files_do_not_stop_the_batch(tmp_path, command, fields):
    invalid_files = write_invalid_files(tmp_path)
    valid_file = write_specimen(tmp_path / "z.tif")
    run = run_gbm(
        command, tmp_path, tmp_path / "absent.tif", "--json", *["--workers", 1] * (command == "measure")
    )
    result = parse_json_lines(run)
    assert run.exit_code == 1
    assert len(result) == len(invalid_files) + 2
    assert all(list(each)[: len(fields)] == fields for each in result)  # later fields are only appended
    assert len({tuple(each) for each in result}) == 1
    assert [each["file"] for each in result if each["status"] != "refused"] == [str(valid_file)]
    assert run_gbm(command, valid_file).exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["measure", "a.tif", "--nm-per-px", "0"], "0"),
        (["measure", "a.tif", "--override-scale"], "scale"),
        (["measure", "a.tif", "--model", "a.tif"], "ONNX"),
        (["measure", "a.tif", "--out", "a.tif"], "a.tif"),
        (["check", "."], "study"),
        (["train", "--images", ".", "--masks", "none", "--out", "m"], "none"),
    ],
)
def test_an_error_prints_one_line(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write_specimen(tmp_path / "a.tif")
    run = run_gbm(*arguments)
    assert (run.exit_code, run.stdout) == (1, "")
    assert re.fullmatch(f"Error: .*{cause}.*\n", run.stderr)


@pytest.mark.slow
def test_the_csv_matches_the_json_and_overwrites_no_other_file(tmp_path):
    image, table, other = write_specimen(tmp_path / "a.tif"), tmp_path / "out/all.csv", tmp_path / "own.csv"
    for _ in range(2):
        printed = parse_json_lines(
            run_gbm("measure", image, tmp_path / "absent.tif", "--csv", table, "--json")
        )
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [(row["status"], row["median_nm"]) for row in rows] == [
        ("ok", str(printed[0]["median_nm"])),
        ("refused", ""),
    ]
    other.write_text("patient_id\nA\n")
    assert run_gbm("measure", image, "--csv", other).exit_code == 1
    assert other.read_text() == "patient_id\nA\n"


def test_control_codes_in_a_name_do_not_reach_the_terminal():
    assert run_gbm("inspect", "a\x1b[2J\n.tif").stdout.startswith(r"a\x1b[2J\n.tif: refused")


@pytest.mark.slow
def test_measuring_loads_no_heavy_library(tmp_path):
    arguments = ["measure", str(write_specimen(tmp_path / "a.tif")), "--out", str(tmp_path)]
    script = f"import sys, gbmcore.cli as c; c.app({arguments}, standalone_mode=False); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "onnxruntime" in loaded
    assert not loaded & {
        "pandas",
        "scipy",
        "skimage",
        "sklearn",
        "plotly",
        "duckdb",
        "streamlit",
        "tensorflow",
    }


@pytest.mark.slow
def test_init_import_backup_restore_and_export(tmp_path):
    study, copy = tmp_path / "study", tmp_path / "copy"
    (tmp_path / "patients.csv").write_text("patient_id,age_years,sex,gbm_class\n007,40,F,Thin\n")
    write_specimen(tmp_path / "images/007/a.tif")
    for arguments in (
        ("init", study),
        ("import", study, tmp_path / "patients.csv", tmp_path / "images"),
        ("backup", study, tmp_path / "backup.zip"),
        ("restore", tmp_path / "backup.zip", copy),
        ("check", copy),
        ("export", copy, "--out", tmp_path / "out"),
    ):
        run = run_gbm(*arguments)
        assert run.exit_code == 0, run.output
    with (tmp_path / "out/patients.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["patient_id"], row["sex"], row["gbm_class"]) == ("007", "female", "thin")


@pytest.mark.slow
def test_backup_reports_a_missing_file_and_fails(tmp_path):
    study = create_band_study(tmp_path, "A")
    study.files.remove([find_image(study, 1).picture_file])
    run = run_gbm("backup", study.folder, tmp_path / "backup.zip")
    assert run.exit_code == 1
    assert re.fullmatch(r"Image 1: files/\S+ is missing\.\n", run.stderr)
    assert (tmp_path / "backup.zip").exists()


@pytest.mark.slow
def test_training_writes_exactly_one_file_that_measures(tmp_path):
    image = write_specimen(tmp_path / "images/a.tif", tmp_path / "masks/a.png")
    model = tmp_path / "models/mine"
    run = run_gbm(
        "train", "--images", image.parent, "--masks", tmp_path / "masks", "--out", model, "--minutes", 0.05
    )
    assert run.exit_code == 0, run.output
    assert list(model.parent.iterdir()) == [model]
    assert parse_json_lines(run_gbm("measure", image, "--model", model, "--json"))[0][
        "nm_per_px"
    ] == pytest.approx(15)


def test_every_command_and_option_is_documented():
    sections = dict(re.findall(r"^### gbm ([\w -]+)\n(.*?)(?=^#)", REFERENCE, re.MULTILINE | re.DOTALL))
    commands = dict(typer.main.get_command(app).commands)
    commands |= {f"slide {name}": command for name, command in commands.pop("slide").commands.items()}
    assert sections.keys() == commands.keys()
    for name, command in commands.items():
        options = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        assert options <= set(re.findall(r"--[a-z-]+", sections[name])), name


@pytest.mark.parametrize("name", gbmcore.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(gbmcore, name).__name__ == name
    assert f"| `{name}" in REFERENCE


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems reject names that are not Unicode")
def test_a_file_name_that_is_not_utf8_is_escaped_in_the_csv(tmp_path):
    (tmp_path / os.fsdecode(b"M\xfcller.tif")).touch()
    (tmp_path / "old.csv").write_text(",".join(COMMON + THICKNESS[:5]) + "\n")  # the header of 0.3.0
    assert run_gbm("measure", tmp_path, "--csv", tmp_path / "old.csv").exit_code == 1
    assert "ller.tif,refused" in (tmp_path / "old.csv").read_text(encoding="utf-8-sig")
