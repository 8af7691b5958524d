import pytest

from benchmarks.support.enrolment import create_study_with_images, fetch_rows
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.patients import withdraw_patient
from gbmcore.study.importing.micrographs import match_files
from gbmcore.study.importing.sheets import records
from gbmcore.study.importing.sheets.parsing import read_sheet
from gbmcore.study.importing.sheets.preview import import_sheet
from tests.errors import raises_code
from tests.pages import run_page

READINGS_QUERY = "SELECT biopsy_id, image_id, reader, thickness_nm, mad_nm FROM sheet_readings ORDER BY ALL"
AUDIT_QUERY = "SELECT action, patient_id FROM audit WHERE action SIMILAR TO '(re)?move .*' ORDER BY audit_id"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    study = create_study_with_images(directory, {"A": 1, "B": 1})
    for text in (
        "id,file,reader,thickness_nm,mad\nA,1.tif,Ana,320,\nA,1.tif,Ana,300,20\nB,,Ana,400,",
        "file,id,glomerulus\nscan.tif,A,3\nother.tif,A,\nother.tif,B,",
    ):
        import_sheet(study, read_sheet("sheet.csv", text.encode()))
    return study


@pytest.mark.slow
def test_reading_is_moved_and_removed_with_all_its_values(study):
    first, second = records.list_readings(study)
    assert (first.patient_id, first.file_name, first.thicknesses_nm) == ("A", "1.tif", (300, 320))
    with raises_code("duplicate_reading"):
        records.move_readings(study, [first], "B")
    with raises_code("unknown_image"):
        records.move_readings(study, [first], "B", image_id=1)

    records.move_readings(study, [first], "B", image_id=2)
    with raises_code("stale_selection"):
        records.remove_readings(study, [first, second])
    records.remove_readings(study, [second])
    assert fetch_rows(study, READINGS_QUERY) == [(2, 2, "Ana", 300, 20), (2, 2, "Ana", 320, None)]
    assert fetch_rows(study, AUDIT_QUERY) == [
        ("move measurement out", "A"),
        ("move measurement in", "B"),
        ("remove measurement", "B"),
    ]
    erase_patient(study, "B", "On request")
    assert "400 nm" not in str(fetch_rows(study, "FROM audit"))


def test_list_entry_is_moved_and_removed(study):
    other_a, _, scan = records.list_entries(study)
    with raises_code("duplicate_list_entry"):
        records.move_entries(study, [other_a], "B")
    records.move_entries(study, [scan], "B")
    records.remove_entries(study, [other_a])
    matches = match_files(study, ["scan.tif", "other.tif"])
    assert [(match.patient_id, match.glomerulus) for match in matches] == [("B", "3"), ("B", None)]
    assert fetch_rows(study, AUDIT_QUERY) == [
        ("move list entry out", "A"),
        ("move list entry in", "B"),
        ("remove list entry", "A"),
    ]
    withdraw_patient(study, "A", "Consent withdrawn")
    with raises_code("patient_withdrawn"):
        records.move_entries(study, records.list_entries(study), "A")


@pytest.mark.slow
def test_page_removes_only_rows_that_are_unchanged_since_they_were_selected(study):
    def select_first_row():
        app.session_state[app.dataframe[0].key] = {"selection": {"rows": [0]}}

    app = run_page("sheets", study, query={"view": "readings"})
    assert app.dataframe[0].value["Thickness"].tolist() == ["300 ± 20, 320 nm", "400 nm"]
    select_first_row()
    app.run()
    records.remove_readings(study, records.list_readings(study)[:1])  # another coordinator
    select_first_row()
    app.main.button[0].click().run()
    assert (len(app.warning), len(records.list_readings(study))) == (1, 1)

    select_first_row()
    app.run()
    select_first_row()
    app.main.button[0].click().run()
    assert (len(app.warning), records.list_readings(study)) == (0, [])
