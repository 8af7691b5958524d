import pytest

from benchmarks.support.enrolment import fetch_rows
from gbmcore.study.handle import create_study
from gbmcore.study.importing.sheets.parsing import read_sheet
from gbmcore.study.importing.sheets.preview import import_sheet
from tests.errors import raises_code

REPEAT_COLUMNS = "redcap_repeat_instrument,redcap_repeat_instance"


def parse_rows(text):
    sheet = read_sheet("export.csv", text.encode())
    assert sheet.problems == []
    return [row.values for row in sheet.rows]


def test_repeat_instances_import_as_separate_biopsies(tmp_path):
    study = create_study(tmp_path / "study")
    text = (
        f"record_id,{REPEAT_COLUMNS},study_id,sex,diagnosis,drug,reader,thickness_nm,biopsy_complete\n"
        "1,,,P-01,F,Alport,,,,\n"
        "1,medication,1,,,,ramipril,,,\n"
        "1,biopsy,2,,,,,AB,200,2\n"
        "1,biopsy,3,,,,,AB,400,2\n"
        "2,,,P-02,M,,,,,\n"
    )
    assert import_sheet(study, read_sheet("export.csv", text.encode())).remarks == []
    query = (
        "SELECT patient_id, sex, biopsy, diagnosis, thickness_nm FROM patients NATURAL JOIN biopsies "
        "LEFT JOIN sheet_readings USING (biopsy_id) ORDER BY ALL"
    )
    assert fetch_rows(study, query) == [
        ("P-01", "female", "2", "Alport", 200),
        ("P-01", "female", "3", "Alport", 400),
        ("P-02", "male", "1", None, None),
    ]
    assert import_sheet(study, read_sheet("export.csv", text.encode())).edits == []


@pytest.mark.parametrize(
    "header",
    [
        "subj_code,redcap_survey_identifier,sex",
        "Kidney Code,Data Access Group,Sex",
        "nr,height,sex,demographics_complete",
        "nr,patient,sex,demographics_complete",
    ],
)
def test_first_column_is_the_id_whatever_its_heading(header):
    assert parse_rows(f"{header}\n01,,F") == [{"patient_id": "01", "sex": "female"}]


def test_other_sheet_with_a_status_column_keeps_its_id_column():
    assert parse_rows("surname,id,followup_complete\nRossi,P1,yes") == [{"patient_id": "P1"}]


def test_hospital_number_does_not_become_the_exported_id():
    with raises_code("missing_header"):
        read_sheet("export.csv", b"mrn,redcap_event_name,sex\n4711,baseline,F")


@pytest.mark.parametrize(
    ("text", "expected_labels"),
    [
        ("Record ID,Repeat Instrument,Repeat Instance,Age\n1,Biopsy,1,10\n1,Biopsy,2,12", ["1", "2"]),
        ("Nr,Redcap Repeat Instrument,Redcap Repeat Instance,Age\n1,em,1.0,10\n1,EM,2.0,12", ["1", "2"]),
        (f"age,{REPEAT_COLUMNS},record_id\n10,em,1,7\n10,em,2,7\n10,em,1,8", ["1", "2", "1"]),
        (f"id,{REPEAT_COLUMNS},biopsy,sex\n1,,,,F\n1,em,1,B24,\n1,em,2,B26,", ["B24", "B24", "B26"]),
        (
            "id,redcap_event_name,age\n1,baseline,10\n1,year_2,12\n1,year_3,",
            ["baseline", "year_2", "baseline"],
        ),
        ("id,redcap_event_name,age,diagnosis\n1,enrolment,10,\n1,pathology,,Alport", [None, None]),
    ],
)
def test_biopsy_label_comes_from_the_label_column_the_instance_or_the_event(text, expected_labels):
    assert [values.get("biopsy") for values in parse_rows(text)] == expected_labels


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (f"id,{REPEAT_COLUMNS},age,dx\n1,,,40,\n1,em,1,,a\n1,em,2,,b", "age_years"),
        (f"id,{REPEAT_COLUMNS},age,dx\n1,em,1,40,\n1,report,1,,a", "em, report"),
        (f"nr,{REPEAT_COLUMNS},study_id\n1,,,A\n1,biopsy,1,B", "A, B"),
        (f"nr,{REPEAT_COLUMNS},study_id,sex\n1,,,,F", "patient_id"),
    ],
)
def test_ambiguous_record_is_a_problem_of_its_row(text, expected_text):
    problem = read_sheet("export.csv", text.encode()).problems[0]
    assert problem.location == "Row 2"
    assert expected_text in problem.message
