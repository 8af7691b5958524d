import pytest

from benchmarks.support.cohorts import add_readings, create_cohort_study
from benchmarks.support.users import create_user_study
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, withdraw_patient
from gbmcore.study.handle import create_study
from gbmcore.study.results.frozen import freeze_analysis, list_frozen_analyses
from gbmcore.study.results.live import compute_full_analysis
from gbmcore.study.results.tables import MASKS, Selection
from gbmcore.study.roles import Role
from tests.pages import run_page

pytestmark = pytest.mark.slow


def open_page(name, study):
    compute_full_analysis(study, Selection())  # so that nothing is still being computed
    return run_page(name, create_user_study(study, Role.PI))


def get_metrics(app):
    return {metric.label: metric.value for metric in app.metric}


@pytest.mark.parametrize("patients", [0, 1])
@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("results", "by itself|by themselves"),
        ("agreement", "three images"),
        ("stratification", "two classes"),
    ],
)
def test_empty_state_names_the_missing_input(tmp_path, name, phrases, patients):
    study = create_study(tmp_path / "study")
    enrol_patients(study, *[Enrolment("A", gbm_class="thin")] * patients)
    assert any(phrase in open_page(name, study).info[0].value for phrase in phrases.split("|"))


def test_the_agreement_page_shows_the_line_that_the_readings_lie_on(tmp_path):
    study, medians = create_cohort_study(tmp_path)
    add_readings(study, "ada", {image: 0.9 * nm + 30 for image, nm in medians.items()})
    shown = get_metrics(open_page("agreement", study))
    assert [shown[name] for name in ("Slope", "Intercept (nm)", "R²")] == ["0.90", "30", "1.00"]


def test_a_small_cohort_gets_fewer_folds_and_every_view_of_stratification(tmp_path):
    app = open_page("stratification", create_cohort_study(tmp_path)[0])
    assert any("6-fold cross-validation, because" in caption.value for caption in app.caption)
    for view in ("Baseline and sites", "Over rounds", "Discordant patients", "Patients with no class"):
        app.session_state["view"] = view
        [tab] = [tab for tab in app.run().tabs if tab.label == view]
        assert not app.exception
        assert tab.children


def test_an_analysis_frozen_on_the_page_is_shown_as_it_was(tmp_path):
    study, _ = create_cohort_study(tmp_path)
    app = open_page("exports", study)
    app.text_input[0].set_value("**First**")
    next(button for button in app.button if button.label.startswith("Freeze")).click().run()
    assert [each.name for each in list_frozen_analyses(study)] == ["**First**"]
    withdraw_patient(study, "P00", "Asked to leave")
    app = open_page("results", study)
    assert get_metrics(app)["Patients measured"] == "23 of 23"
    app.selectbox(key="analysis").select("Frozen: **First**").run()
    assert get_metrics(app)["Patients measured"] == "24 of 24"
    assert "withdrawn" in app.warning[0].value


def test_the_url_keeps_the_masks_and_unblinded_readings_across_a_reload(tmp_path):
    investigator = create_user_study(create_cohort_study(tmp_path, patients=4)[0], Role.PI)
    query = {"analysis_masks": MASKS["reviewed"], "analysis_unblinded": "true"}
    reloaded = run_page("results", investigator, query=query)
    assert get_metrics(reloaded)["Patients measured"] == "0 of 4"
    assert reloaded.checkbox(key="analysis_unblinded").value


def test_the_url_keeps_a_frozen_analysis_across_a_reload(tmp_path):
    study, _ = create_cohort_study(tmp_path, patients=4)
    freeze_analysis(study, "First", Selection())
    withdraw_patient(study, "P00", "Asked to leave")
    investigator = create_user_study(study, Role.PI)
    app = run_page("results", investigator)
    app.selectbox(key="analysis").select("Frozen: First").run()
    assert "frozen" in app.query_params
    reloaded = run_page("results", investigator, query={"frozen": 1})
    assert get_metrics(reloaded)["Patients measured"] == "4 of 4"
    reloaded.selectbox(key="analysis").select_index(0).run()
    assert get_metrics(reloaded)["Patients measured"] == "3 of 3"
    unknown = run_page("results", investigator, query={"frozen": 9})
    assert (len(unknown.error), len(unknown.metric)) == (1, 0)
