import pytest

from benchmarks.support.enrolment import create_study_with_images, fetch_rows
from gbmcore.reports.export import export_study
from gbmcore.spreadsheets import encode_csv
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, withdraw_patient
from gbmcore.study.handle import create_study
from gbmcore.study.importing.sheets.columns import TEMPLATES
from gbmcore.study.importing.sheets.parsing import read_sheet
from gbmcore.study.importing.sheets.preview import Preview, import_sheet, preview_sheet
from tests.errors import raises_code

READINGS_QUERY = "SELECT biopsy_id, image_id, reader, thickness_nm, mad_nm FROM sheet_readings ORDER BY ALL"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    return create_study_with_images(directory, {"007": 1, "B": 1}, sex="female", age_years=34)


def parse_csv(text):
    return read_sheet("sheet.csv", text.encode())


def test_the_preview_shows_old_beside_new_and_changes_nothing(study):
    revision = study.revision()
    preview = preview_sheet(study, parse_csv("id;sex;age\n007;;35,5\nB;F;34\nC;M;"))
    assert [edit.format_cells() for edit in preview.edits] == [
        ("007", "biopsy 1", "age (years)", "34", "35.5"),
        ("C", "new patient", "id", "", "C"),
        ("C", "new biopsy 1", "biopsy", "", "1"),
        ("C", "new patient", "sex", "", "male"),
    ]
    assert study.revision() == revision


def test_import_is_idempotent(study):
    for text in (
        "id,biopsy,sex,age\n007,1,,35.5\nC,a,M,8\nC,b,M,9",
        "file,patient,biopsy,glomerulus\n1.tif,007,,4\nlater.tif,C,b,1",
        "patient,biopsy,file,thickness_um\nC,A,,0.25\n,,1.TIF,0.3\n,,1,0.32",
    ):
        assert import_sheet(study, parse_csv(text)).edits
        assert import_sheet(study, parse_csv(text)).edits == []
    query = "SELECT patient_id, sex, age_years FROM biopsies JOIN patients USING (patient_id) ORDER BY ALL"
    assert fetch_rows(study, query) == [
        ("007", "female", 35.5),
        ("B", "female", 34),
        ("C", "male", 8),
        ("C", "male", 9),
    ]
    assert fetch_rows(study, "SELECT glomerulus FROM images ORDER BY image_id") == [("4",), (None,)]
    assert fetch_rows(study, READINGS_QUERY) == [
        (1, 1, "(sheet)", 300, None),
        (1, 1, "(sheet)", 320, None),
        (3, None, "(sheet)", 250, None),
    ]


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ("id,age\nC,40\nD,old", "Row 3, age: “old” is not a number"),
        ("id,age\nC,40\n7,41", "Row 3: 7 differs from patient 007"),
        ("id,age\nC,40\nC,44", "Row 3: .* give each a label"),
        ("id,biopsy,sex\nC,1,F\nC,2,M", "Row 3: Patient C is given sex female and also male"),
        ("file,patient_id\na.tif,B\nb.tif,C", "Row 3: Patient C is not enrolled"),
        ("file,patient_id,biopsy\na.tif,B,1\nb.tif,B,2", "Row 3: Patient B has no biopsy 2"),
        ("file,patient_id,glomerulus\na.tif,B,1\nA.TIF,B,2", "Row 3: A.TIF is listed twice"),
        ("file,patient_id,thickness_nm\n2.tif,B,300\n1.tif,B,300", "Row 3: 1.tif belongs to patient 007"),
        ("file,thickness_nm\n2.tif,300\n3.tif,300", "Row 3: No image is called 3.tif"),
    ],
)
def test_invalid_row_rolls_back_the_import(study, text, expected_pattern):
    revision = study.revision()
    with raises_code("invalid_sheet", match=expected_pattern):
        import_sheet(study, parse_csv(text))
    assert study.revision() == revision
    assert fetch_rows(study, "SELECT count(*) FROM patients") == [(2,)]


def test_a_corrected_measurement_replaces_only_that_readers_value(study):
    import_sheet(study, parse_csv("id,reader,thickness_nm,mad\n007,Ana,300,20\n007,Bo,310,\nB,Ana,400,30"))
    result = import_sheet(study, parse_csv("id,reader,thickness_nm,mad\n007,ana.,305,\nB,Ana,400,\n007,Bo,,"))
    assert [(edit.old, edit.new) for edit in result.edits] == [("300 ± 20 nm", "305 nm")]
    assert result.remarks == ["Row 4: It gives no thickness, so it adds no measurement."]
    assert fetch_rows(study, READINGS_QUERY) == [
        (1, None, "Ana", 305, None),
        (1, None, "Bo", 310, None),
        (2, None, "Ana", 400, 30),
    ]


def test_import_is_rejected_if_the_preview_is_stale(study):
    ages = parse_csv("id,age\n007,35")
    preview = preview_sheet(study, ages)
    enrol_patients(study, Enrolment("007", age_years=36))
    with raises_code("stale_preview"):
        import_sheet(study, ages, as_previewed=preview)


@pytest.mark.parametrize("content", TEMPLATES)
def test_every_column_of_a_template_is_read(content):
    row = [
        "300" if name.endswith("_nm") else "A" * (name in ("patient_id", "file"))
        for name in TEMPLATES[content]
    ]
    sheet = read_sheet("template.csv", encode_csv(TEMPLATES[content], [row]))
    assert (sheet.contents, sheet.unread, sheet.problems) == ([content], [], [])


@pytest.mark.slow
def test_exported_patients_round_trip_without_overwriting(study, tmp_path):
    enrol_patients(
        study,
        Enrolment("007", diagnosis="Alport syndrome", gbm_class="thin", site="North", preparation="resin"),
        Enrolment("=1+1", biopsy="B26-1107", age_years=7.25, sex="male", diagnosis="IgA nephropathy"),
        Enrolment("=1+1", biopsy="1", age_years=9),
    )
    export_study(study, tmp_path / "out")
    exported = read_sheet("patients.csv", (tmp_path / "out" / "patients.csv").read_bytes())
    assert preview_sheet(study, exported) == Preview(edits=[], problems=[], remarks=[])

    other = create_study(tmp_path / "other")
    import_sheet(other, exported)
    columns = "patient_id, sex, site IS NULL, age_years, preparation, gbm_class"
    query = f"SELECT {columns} FROM biopsies NATURAL JOIN patients"
    assert set(fetch_rows(other, query)) == set(fetch_rows(study, query))


def test_name_like_id_is_a_problem_of_its_row(study):
    (problem,) = preview_sheet(study, parse_csv("id,age\nMaria Rossi,40\nCase 12,41\nCase B,42")).problems
    assert problem.location == "Row 2"


@pytest.mark.parametrize("text", ["id,age\nB,50\n007,51", "file,id\nx.tif,B", "file,thickness_nm\n2.tif,300"])
def test_change_to_a_withdrawn_patient_gets_a_remark(study, text):
    withdraw_patient(study, "B", "Consent withdrawn")
    (remark,) = import_sheet(study, parse_csv(text)).remarks
    assert remark.startswith("Patient B has withdrawn")


@pytest.mark.slow
def test_audit_trail_names_the_sheet_until_one_of_its_patients_is_erased(study):
    import_sheet(study, read_sheet("Rumpelstiltskin.csv", b"id,age\nB,50\n007,51"))
    assert fetch_rows(
        study, "SELECT action FROM audit WHERE file_name = 'Rumpelstiltskin.csv' ORDER BY ALL"
    ) == [
        ("edit biopsy",),
        ("edit biopsy",),
        ("import sheet",),
    ]
    erase_patient(study, "B", "On request")
    study.database.release()
    assert b"Rumpelstiltskin" not in study.database.path.read_bytes()
    assert "Rumpelstiltskin" not in str(fetch_rows(study, "FROM audit"))
