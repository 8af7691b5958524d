"""A small demo, interrupted once, then opened on every page."""

import json
import runpy
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from benchmarks.support.enrolment import fetch_rows
from gbmcore.demo import history, preparation
from gbmcore.demo.preparation import DEMO_USERS, DemoProgress, get_demo_progress, prepare_demo, save_progress
from gbmcore.reports.export import export_study
from gbmcore.store.clinical import fetch_variables
from gbmcore.study.annotation.calipers import get_caliper_queue
from gbmcore.study.backup import check
from gbmcore.study.cases.states import CaseState, list_cases
from gbmcore.study.cohort.patients import list_patients
from gbmcore.study.handle import create_study
from gbmcore.study.importing.sheets.clinical_records import list_values
from gbmcore.study.results.frozen import list_frozen_analyses
from gbmcore.study.review.queues import get_queue
from gbmcore.study.review.rounds import list_rounds
from gbmcore.study.roles import Role
from gbmcore.web.navigation import PAGES
from tests.errors import raises_code
from tests.pages import run_page
from tests.reports.manuscript_numbers import check_numbers

PATIENT_COUNT, IMAGE_COUNT = 3, 9


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    study = prepare_demo(tmp_path_factory.mktemp("demo"), patients=PATIENT_COUNT)
    add_micrograph, results = history.add_micrograph, []

    def fail_after_fourth_import(*arguments, **options):
        results.append(add_micrograph(*arguments, **options))
        if len(results) == 4:
            raise MemoryError
        return results[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "add_micrograph", fail_after_fourth_import)
        with pytest.raises(MemoryError):
            history.fill_demo(study)
        assert "out of memory" in get_demo_progress(study).failure
        history.fill_demo(prepare_demo(study.folder))
    assert len(results) == IMAGE_COUNT + 1  # only the interrupted step ran twice
    return study


@pytest.mark.slow
def test_complete_demo_has_a_closed_round_a_trained_model_and_pending_work(demo):
    assert get_demo_progress(demo) is None
    assert check(demo) == []
    assert fetch_rows(demo, "SELECT count(DISTINCT patient_id), count(*) FROM study_images") == [
        (PATIENT_COUNT, IMAGE_COUNT)
    ]
    first, second = list_rounds(demo)
    assert first.closed
    unjudged = "SELECT DISTINCT waiting_count FROM reviews SEMI JOIN verdicts USING (round, image_id)"
    assert fetch_rows(demo, unjudged) == [(0,)]
    assert not second.closed and second.training.train_image_count and second.progress.images_begun
    assert [analysis.name for analysis in list_frozen_analyses(demo)] == ["After round 0 (simulated)"]
    assert fetch_rows(demo, "SELECT state FROM jobs WHERE kind = 'train'") == [("done",)]
    visitor = demo.with_user(DEMO_USERS[Role.PATHOLOGIST])
    for queue in (get_queue(visitor, "review"), get_queue(visitor, "draw"), get_caliper_queue(visitor)):
        assert not queue.done.all()


@pytest.mark.slow
def test_clinical_variables_sites_checked_findings_and_signed_cases_are_labelled_simulated(demo):
    with demo.read_transaction() as sql:
        assert [variable.name.split()[0] for variable in fetch_variables(sql)] == ["Simulated"] * 3
    assert [len(biopsy.texts) for biopsy in list_values(demo)] == [3] * PATIENT_COUNT
    assert sorted({patient.site for patient in list_patients(demo).itertuples()}) == [
        "Simulated site A",
        "Simulated site B",
    ]
    assert fetch_rows(demo, "SELECT DISTINCT author, finding FROM barrier_versions ORDER BY finding") == [
        ("Simulated reader A", "deposits"),
        ("Simulated reader A", "foot_processes"),
    ]
    signers = "SELECT DISTINCT signed_by, paragraph ILIKE '%simulated%' FROM signed_reports"
    assert fetch_rows(demo, signers) == [("Simulated reader A", True)]


@pytest.mark.slow
def test_each_patient_has_a_slide_and_no_signed_case_needs_an_amendment(demo):
    assert fetch_rows(demo, "SELECT count(DISTINCT biopsy_id) FROM slides") == [(PATIENT_COUNT,)]
    states = [case.state for case in list_cases(demo)]
    assert CaseState.SIGNED in states
    assert CaseState.NEEDS_AMENDMENT not in states


@pytest.mark.slow
def test_manuscript_of_the_demo_quotes_only_its_tables(demo, tmp_path):
    export_study(demo, tmp_path, manuscript=True)
    number_count, unsupported = check_numbers(tmp_path)
    assert (number_count > 200, unsupported) == (True, [])
    assert runpy.run_path(str(tmp_path / "manuscript/recompute.py"))["main"]() == 0


@pytest.mark.slow
def test_readers_are_labelled_simulated_and_approximate_the_true_thickness(demo):
    authors = """SELECT reader FROM verdicts UNION SELECT reader FROM caliper_values
        UNION SELECT author FROM drawn_masks"""
    assert sorted(fetch_rows(demo, authors)) == [("Simulated reader A",), ("Simulated reader B",)]
    truth = {patient.patient_id: patient.thickness_nm for patient in history.simulate_cohort(history.SEED)}
    medians = fetch_rows(demo, "SELECT patient_id, median(thickness_nm) FROM caliper_values GROUP BY ALL")
    # Glomeruli differ by 5%, readings by 3%, and an oblique cut only ever reads thicker.
    assert [0.85 < median / truth[patient_id] < 1.3 for patient_id, median in medians] == [
        True
    ] * PATIENT_COUNT


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_every_page_runs_on_the_demo_and_calls_it_simulated(demo, name):
    app = run_page(name, demo.with_user(DEMO_USERS[min(PAGES[name].roles)]))
    assert not app.error
    assert any("Simulated study" in html.proto.body for html in app.get("html"))


def test_prediction_step_reports_the_pending_image_count(tmp_path, monkeypatch):
    study, descriptions = prepare_demo(tmp_path, patients=1), []

    def predict_missing(_study):
        descriptions.append(get_demo_progress(study).step)
        return int(len(descriptions) < 3)

    monkeypatch.setattr(history, "count_pending_images", lambda _study: 3)
    monkeypatch.setattr(history, "predict_missing", predict_missing)
    monkeypatch.setattr(
        history.DemoHistory,
        "list_steps",
        lambda self, _: [history.Step("Predicting", 1, self.process_pending_images)],
    )
    history.fill_demo(study)
    assert descriptions == ["Predicting", "Predicting (2 to go)", "Predicting (1 to go)"]


def test_measuring_jobs_are_deferred_until_the_filler_exits(tmp_path, monkeypatch):
    study, events, has_resumed = prepare_demo(tmp_path, patients=1), [], threading.Event()

    @contextmanager
    def defer_jobs(_study):
        events.append("deferred")
        yield
        has_resumed.set()

    has_exited = threading.Event()
    process = SimpleNamespace(wait=has_exited.wait, terminate=has_exited.set)
    monkeypatch.setattr(preparation, "defer_jobs", defer_jobs)
    monkeypatch.setattr(preparation.subprocess, "Popen", lambda *_, **__: process)
    with preparation.run_demo_filler(study):
        assert not has_resumed.wait(0.05)
        has_exited.set()
        assert has_resumed.wait(60)
    assert events == ["deferred"]


def test_progress_file_has_the_keys_of_release_0_3_0(tmp_path):
    study, path = prepare_demo(tmp_path, patients=1), tmp_path / "demo" / "progress.json"
    stored = {
        "patients": 7,
        "shape": [64, 96],
        "steps_done": 3,
        "fraction": 0.5,
        "step": "A",
        "failure": None,
    }
    expected = DemoProgress(7, (64, 96), 3, 0.5, "A")
    path.write_text(json.dumps(stored))
    assert get_demo_progress(study) == expected
    path.unlink()
    save_progress(study, expected)
    assert json.loads(path.read_text()) == stored


def test_real_study_is_refused(tmp_path):
    with raises_code("study_not_simulated"):
        prepare_demo(create_study(tmp_path).folder)
