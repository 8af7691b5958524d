from dataclasses import replace

import pytest

from benchmarks.support.enrolment import fetch_rows
from benchmarks.support.users import create_user_study
from gbmcore.statistics.ranges import PUBLISHED
from gbmcore.study.annotation.blinding import is_unblinded
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, withdraw_patient
from gbmcore.study.handle import create_study
from gbmcore.study.results.ranges import change_range, get_reference_ranges
from gbmcore.study.roles import Role
from gbmcore.web.context import escape_markdown
from gbmcore.web.views.thickness.images import BESIDE, STEPS
from tests.pages import run_page
from tests.study.biopsies import create_thickness_study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return create_user_study(create_thickness_study(tmp_path_factory.mktemp("pages")), Role.PI, name="pi")


def run_on_tab(page, tab):
    page.session_state["thickness_tab"] = tab
    assert not page.run().exception
    return page


def test_empty_state_names_the_next_step(tmp_path):
    assert "micrographs" in run_page("thickness", create_study(tmp_path / "s")).info[0].value


def test_the_page_follows_the_patient_and_the_choice_of_masks(study):
    page = run_page("thickness", study, query={"patient": "B"})
    assert "paraffin" in page.info[0].value
    page.selectbox("thickness_patient").set_value("A").run()
    assert page.warning[0].value.startswith(escape_markdown("Borderline (provisional)"))
    assert page.selectbox("analysis_masks").set_value("reviewed").run().info[0].value.startswith("**Thin")
    assert set(page.dataframe[0].value["Masks"]) == {"drawn"}


def test_pathologist_gets_no_default_patient(study):
    reader = create_user_study(study, Role.PI, Role.PATHOLOGIST, name="both")
    assert "Choose a patient" in run_page("thickness", reader).info[0].value
    assert not is_unblinded(reader, 1)


@pytest.mark.parametrize(("view", "caption"), [(STEPS, "Figure 2"), (BESIDE, "Dice 1.00")])
def test_an_image_shows_its_steps_and_its_two_masks(study, view, caption):
    page = run_page("thickness", study)
    page.session_state["thickness_view"] = view
    assert any(caption in each.value for each in run_on_tab(page, "Images").caption)


def test_range_form_rejects_an_overlap_and_saves_a_correction(tmp_path):
    study = create_study(tmp_path / "s")
    page = run_page("ranges", study)
    for field, typed in zip(page.text_input, ("1", "9", "150,5", "350", "**Ours**"), strict=True):
        field.set_value(typed)
    save = next(button for button in page.button if button.label == "Save")
    assert "same patients" in save.click().run().error[0].value
    page.text_input[1].set_value("8")
    next(button for button in page.button if button.label == "Save").click().run()
    assert (get_reference_ranges(study)[0].low_nm, page.dataframe[0].value["Source"][0]) == (
        150.5,
        "**Ours**",
    )


def click_button(page, label):
    assert not next(button for button in page.button if button.label == label).click().run().exception


@pytest.mark.parametrize("query", [{"patient": "Nobody"}, {"patient": "A", "biopsy": "7"}])
def test_unknown_record_in_the_address_shows_no_other(study, query):
    page = run_page("thickness", study, query=query)
    assert (len(page.error), len(page.dataframe), len(page.tabs)) == (1, 0, 0)
    page.selectbox("thickness_patient").set_value("B").run()
    assert not page.error
    assert "paraffin" in page.info[0].value


def test_patient_withdrawn_while_displayed_is_not_replaced_by_another(study):
    coordinator = create_user_study(study, Role.COORDINATOR, name="coordinator")
    enrol_patients(coordinator, Enrolment("Leaving"))
    page = run_page("thickness", study, query={"patient": "Leaving"})
    withdraw_patient(coordinator, "Leaving", "Asked to leave")
    assert "Leaving" in page.run().error[0].value
    assert page.selectbox("thickness_patient").value is None


def test_repeated_click_audits_one_pdf(study):
    page = run_on_tab(run_page("thickness", study, query={"patient": "B"}), "PDF reports")
    for _ in range(2):
        page.session_state["thickness_tab"] = "PDF reports"
        click_button(page, "Prepare the PDF")
        assert page.get("download_button")
    assert fetch_rows(study, "SELECT count(*) FROM audit WHERE action = 'export PDF'") == [(1,)]


@pytest.mark.parametrize("their_changes", [{"high_nm": 400}, {"from_age_years": 18}, None])
def test_concurrent_range_edit_is_reported_and_keeps_the_typed_value(tmp_path, their_changes):
    study = create_study(tmp_path / "s")
    page = run_page("ranges", study)
    page.selectbox[0].select_index(1).run()
    change_range(study, old=PUBLISHED[0], new=their_changes and replace(PUBLISHED[0], **their_changes))
    their_ranges = get_reference_ranges(study)
    page.text_input[2].set_value("250")
    for _ in range(2):  # a double click must not overwrite
        click_button(page, "Save")
        assert (len(page.error), len(page.toast), page.text_input[2].value) == (1, 0, "250")
        assert get_reference_ranges(study) == their_ranges
    click_button(page, "Save mine in place of theirs")
    assert [each.limits for each in get_reference_ranges(study)] == ["250–395 nm", "230–430 nm"]
    assert ["Haas" in source for source in page.dataframe[0].value["Source"]] == [False, True]


def test_restoring_published_ranges_does_not_discard_an_unseen_edit(tmp_path):
    study = create_study(tmp_path / "s")
    change_range(study, old=PUBLISHED[0])
    page = run_page("ranges", study)
    change_range(study, old=PUBLISHED[1], new=replace(PUBLISHED[1], low_nm=250))
    click_button(page, "Replace them")
    assert page.error
    assert [each.low_nm for each in get_reference_ranges(study)] == [250]
