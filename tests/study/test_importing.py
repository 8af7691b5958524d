from pathlib import Path

import pytest
from typer.testing import CliRunner

from benchmarks.support.enrolment import fetch_rows, write_image
from gbmcore import import_paths
from gbmcore.cli import app
from gbmcore.spreadsheets import encode_excel
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.data_quality import list_findings
from gbmcore.study.handle import create_study

EXAMPLES = Path(__file__).parents[2] / "data" / "examples"
IMAGES_QUERY = "SELECT patient_id, glomerulus, file_name FROM study_images ORDER BY ALL"


@pytest.fixture
def study(tmp_path):
    return create_study(tmp_path / "study")


def import_statuses(study, *paths):
    return {Path(outcome.file).name: outcome.status for outcome in import_paths(study, paths)}


@pytest.mark.slow
def test_files_may_come_in_any_order_and_a_bad_one_does_not_stop_the_rest(study, tmp_path):
    scans = tmp_path / "scans"
    for seed, name in enumerate(["listed.tif", "007/g2/a.tif", "B_glom1.tif", "nobody.tif"]):
        write_image(scans / name, seed, nm_per_px=10)
    (scans / "007" / "broken.tif").write_bytes(b"II*\0")
    (scans / "other.csv").write_text("a,b\n1,2\n")
    sheets = {
        "manual.csv": "file,thickness_nm\nlisted.tif,312",
        "list.csv": "file,patient_id,glomerulus\nlisted.tif,B,7",
        "people.csv": "patient_id,sex\n007,F\nB,M",
    }
    for name, text in sheets.items():
        (tmp_path / name).write_text(text)
    paths = [
        tmp_path / "manual.csv",
        scans,
        tmp_path / "list.csv",
        tmp_path / "lost.tif",
        tmp_path / "people.csv",
    ]

    status_by_name = import_statuses(study, *paths)
    assert {name for name in status_by_name if status_by_name[name] == "refused"} == {
        "lost.tif",
        "broken.tif",
        "nobody.tif",
    }
    expected = [
        ("007", "2", "scans/007/g2/a.tif"),
        ("B", "1", "scans/B_glom1.tif"),
        ("B", "7", "scans/listed.tif"),
    ]
    assert fetch_rows(study, IMAGES_QUERY) == expected
    assert fetch_rows(
        study, "SELECT glomerulus, thickness_nm FROM sheet_readings JOIN images USING (image_id)"
    ) == [("7", 312)]
    assert "ok" not in import_statuses(study, *paths).values()
    assert fetch_rows(study, IMAGES_QUERY) == expected


def test_one_workbook_beside_its_micrographs_fills_a_study_in_the_same_directory(study, tmp_path):
    write_image(tmp_path / "a.tif", 1)
    header = ["Patient", "Sex", "File", "Reader", "Thickness (µm)"]
    (tmp_path / "all.xlsx").write_bytes(encode_excel({"All": (header, [["007", "F", "a.tif", "Ana", 0.25]])}))
    outcomes = [(Path(outcome.file).name, outcome.status) for outcome in import_paths(study, [tmp_path])]
    assert outcomes == [("a.tif", "ok"), ("all.xlsx", "ok")]
    assert fetch_rows(study, "SELECT image_id, thickness_nm FROM sheet_readings") == [(1, 250)]
    assert import_statuses(study, tmp_path) == {"all.xlsx": "skipped", "a.tif": "skipped"}


def test_an_old_list_does_not_claim_a_new_image_of_the_same_name(study, tmp_path):
    enrol_patients(study, Enrolment("A"), Enrolment("B"))
    (tmp_path / "list.csv").write_text("file,patient_id\nimg1.tif,A")
    import_statuses(study, tmp_path / "list.csv", write_image(tmp_path / "img1.tif", 1))
    (outcome,) = import_paths(study, [write_image(tmp_path / "img1.tif", 2)])
    assert (outcome.status, outcome.reason_code) == ("refused", "listed_name_taken")
    assert import_statuses(study, write_image(tmp_path / "B" / "img1.tif", 2)) == {"img1.tif": "ok"}
    assert [row[0] for row in fetch_rows(study, IMAGES_QUERY)] == ["A", "B"]


def test_default_scale_applies_only_to_files_that_state_none(study, tmp_path):
    enrol_patients(study, Enrolment("A"))
    write_image(tmp_path / "A" / "1.tif", 1, nm_per_px=10)
    write_image(tmp_path / "A" / "2.tif", 2)
    outcomes = import_paths(study, str(tmp_path / "A"), nm_per_px=4)
    assert [outcome.status for outcome in outcomes] == ["ok", "ok"]
    assert fetch_rows(study, "SELECT nm_per_px FROM images ORDER BY file_name") == [(10,), (4,)]


def test_command_prints_each_remark_on_its_own_line(study, tmp_path):
    (tmp_path / "people.csv").write_text("patient_id,shoe size\nA,40")
    paths = [tmp_path / "people.csv", write_image(tmp_path / "A_1.tif", 1, nm_per_px=10)]
    result = CliRunner().invoke(app, ["import", str(study.folder), *map(str, paths), "--nm-per-px", "4"])
    assert result.exit_code == 0
    assert result.stdout.splitlines()[1] == "  Not read: column “shoe size”."
    assert fetch_rows(study, "SELECT nm_per_px FROM images") == [(10,)]


@pytest.mark.parametrize("sheet_name", ["people.txt", "people.tsv", "A_1.txt"])
@pytest.mark.parametrize("as_directory", [True, False])
def test_unicode_text_is_a_sheet_and_a_sidecar_is_not(study, tmp_path, sheet_name, as_directory):
    directory = tmp_path / "scans"
    for number in (1, 2):
        write_image(directory / f"A_{number}.tif", number)
    (directory / "A_2.txt").write_bytes(b"$$SM_MICRON_BAR 100\r\n$$SM_MICRON_MARKER 1\xb5m\r\n")
    (directory / sheet_name).write_text("patient_id\tsite\nA\tMálaga\n", encoding="utf-16")
    paths = [directory] if as_directory else sorted(directory.iterdir())
    assert import_statuses(study, *paths) == dict.fromkeys([sheet_name, "A_1.tif", "A_2.tif"], "ok")
    assert fetch_rows(study, "SELECT site, nm_per_px FROM study_images ORDER BY file_name") == [
        ("Málaga", None),
        ("Málaga", 10),
    ]


def test_text_note_in_a_directory_enrols_nobody(study, tmp_path):
    (tmp_path / "notes.txt").write_text("Patient\nrecalled\n")
    assert import_statuses(study, tmp_path) == {"notes.txt": "skipped"}
    assert fetch_rows(study, "FROM patients") == []


def test_the_example_sheets_import(study):
    assert import_statuses(study, EXAMPLES) == dict.fromkeys(
        ["patients.csv", "images.csv", "measurements.csv"], "ok"
    )
    assert list_findings(study).kind.value_counts().to_dict() == {
        "not arrived": 6,
        "no images": 5,
        "no class": 1,
    }
