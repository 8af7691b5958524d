import pytest

from benchmarks.support.enrolment import create_study_with_images, fetch_rows, record_training
from gbmcore.study.cohort import patients, sets
from gbmcore.study.cohort.images import get_image_record
from gbmcore.study.handle import create_study
from tests.pages import run_page


@pytest.fixture
def study(tmp_path):
    return create_study_with_images(tmp_path, {"A": 1, "B": 1, "C": 1}, site="North", age_years=30)


def fill_field(app, label, value):
    widgets = [*app.text_input, *app.selectbox, *app.multiselect, *app.number_input]
    next(widget for widget in widgets if widget.label.startswith(label)).set_value(value)


def click_button(app, label):
    next(button for button in app.button if button.label == label).click().run()
    assert not app.exception


@pytest.mark.parametrize("view", ["patients", "upload", "images", "sets"])
@pytest.mark.slow
def test_an_empty_study_says_what_to_do_first(tmp_path, view):
    app = run_page("patients", create_study(tmp_path / "study"), query={"view": view})
    assert len(app.info) == 1


@pytest.mark.slow
def test_the_form_adds_a_patient_but_never_overwrites_one(study):
    app = run_page("patients", study)
    fill_field(app, "Patient id", "A")
    fill_field(app, "Age", "7,5")
    click_button(app, "Add patient")
    assert "already enrolled" in app.error[0].value
    fill_field(app, "Patient id", "007")
    click_button(app, "Add patient")
    fill_field(app, "Membrane class", "thin")
    click_button(app, "Save changes")
    rows = fetch_rows(study, "SELECT patient_id, age_years, gbm_class FROM biopsies ORDER BY 1 LIMIT 2")
    assert rows == [("007", 7.5, "thin"), ("A", 30, None)]


@pytest.mark.slow
def test_erasing_needs_the_id_typed_out(study):
    app = run_page("patients", study, query={"patient": "A"})
    fill_field(app, "Reason for erasing", "Asked by letter")
    fill_field(app, "Type the patient", "B")
    click_button(app, "Erase for good")
    assert len(fetch_rows(study, "FROM patients")) == 3
    fill_field(app, "Type the patient", "A")
    click_button(app, "Erase for good")
    assert app.dataframe[0].value.patient_id.tolist() == ["B", "C"]


@pytest.mark.slow
def test_manual_set_selection_is_atomic(study):
    record_training(study, ["A"])
    app = run_page("patients", study, query={"view": "sets"})
    fill_field(app, "Held-out patients", ["B"])
    fill_field(app, "Sites", ["North"])
    click_button(app, "Save held-out set")
    assert fetch_rows(study, "FROM study_patients WHERE held_out") == []
    fill_field(app, "Sites", [])
    click_button(app, "Save held-out set")
    click_button(app, "Choose by hand, from thumbnails")
    assert [box.key for box in app.checkbox] == ["core 1", "core 3"]
    app.checkbox("core 3").check().run()
    rows = fetch_rows(study, "SELECT held_out, core FROM study_images ORDER BY image_id")
    assert rows == [(False, False), (True, False), (False, True)]


@pytest.mark.slow
def test_missing_thumbnail_affects_only_its_card(study):
    study.files.remove([get_image_record(study, 2)["thumbnail_file"]])
    app = run_page("patients", study, query={"view": "images"})
    assert (len(app.warning), len(app.checkbox)) == (1, 3)


@pytest.mark.slow
def test_form_requires_confirmation_of_an_id_that_looks_like_a_name(study):
    app = run_page("patients", study)
    fill_field(app, "Patient id", "Maria Rossi")
    click_button(app, "Add patient")
    app.checkbox[0].check()
    fill_field(app, "Patient id", "Blue Heron")
    click_button(app, "Add patient")
    assert len(fetch_rows(study, "FROM patients")) == 3
    app.checkbox[0].check()
    click_button(app, "Add patient")
    assert app.subheader[0].value == "Patient Blue Heron"


@pytest.mark.slow
def test_page_renames_a_patient_and_old_links_say_so(study):
    app = run_page("patients", study, query={"patient": "A"})
    fill_field(app, "New id", "007")
    click_button(app, "Change id")
    assert app.subheader[0].value == "Patient 007"
    app = run_page("patients", study, query={"patient": "A"})
    assert (app.subheader[0].value, len(app.info)) == ("Patient 007", 1)


@pytest.mark.slow
def test_concurrent_edits_of_different_fields_are_both_saved(study):
    app = run_page("patients", study, query={"patient": "A"})
    patients.update_patient(study, "A", site="South", gbm_class="thin")
    fill_field(app, "Age", "31")
    click_button(app, "Save changes")
    query = "SELECT site, gbm_class, age_years FROM study_images WHERE patient_id = 'A'"
    assert fetch_rows(study, query) == [("South", "thin", 31)]
    assert "South" in [field.value for field in app.text_input]


@pytest.mark.parametrize(("label", "column"), [("Site", "site"), ("Diagnosis", "diagnosis")])
@pytest.mark.slow
def test_concurrent_edit_of_one_field_is_reported_and_keeps_the_input(study, label, column):
    app = run_page("patients", study, query={"patient": "A"})
    query = f"SELECT {column} FROM study_images WHERE patient_id = 'A'"
    patients.update_patient(study, "A", **{column: "Theirs"})
    fill_field(app, label, "Mine")
    click_button(app, "Save changes")
    assert "Theirs" in app.error[0].value
    assert (fetch_rows(study, query), len(app.toast)) == ([("Theirs",)], 0)
    click_button(app, "Save changes")
    assert fetch_rows(study, query) == [("Mine",)]


@pytest.mark.slow
def test_concurrent_edits_of_the_held_out_set_are_both_saved(study):
    app = run_page("patients", study, query={"view": "sets"})
    sets.hold_out_patients(study, ["A"])
    fill_field(app, "Held-out patients", ["B"])
    click_button(app, "Save held-out set")
    assert fetch_rows(study, "SELECT patient_id FROM patients WHERE held_out ORDER BY 1") == [("A",), ("B",)]


@pytest.mark.slow
def test_url_with_an_unknown_record_shows_no_other(study):
    patients.withdraw_patient(study, "B", "Consent")
    for query in (
        {"patient": "Z"},
        {"patient": "A", "biopsy": "2"},
        {"view": "upload", "patient": "Z"},
        {"view": "upload", "patient": "B"},
    ):
        app = run_page("patients", study, query=query)
        assert len(app.error) == 1, query
        assert "Save changes" not in [button.label for button in app.button]
        assert not any(box.value for box in app.selectbox if box.label == "Patient")


def test_repeated_actions_are_recorded_once(study):
    def run_actions():
        sets.choose_held_out(study, 1, seed=1)
        sets.choose_core_set(study, 1, seed=1)

    for action in (
        run_actions,
        lambda: patients.withdraw_patient(study, "A", "Consent"),
        lambda: patients.reinstate_patient(study, "A"),
    ):
        action()
        expected = fetch_rows(study, "FROM audit")
        action()
        assert fetch_rows(study, "FROM audit") == expected


def test_audit_page_shows_file_names(study):
    assert "2.tif" in run_page("audit", study).dataframe[0].value.file_name.tolist()
