"""Foot processes and deposits in a study's results: pooled, compared with readers, frozen and exported."""

import math

import pandas as pd
import pytest

from benchmarks.support.band_study import NM_PER_PX, SHAPE, add_band, sign_in_reader
from benchmarks.support.barrier_study import SLITS, create_barrier_study, patch_predictions
from benchmarks.support.users import create_user_study
from gbmcore.reports.export import export_study
from gbmcore.study.annotation.barrier import BarrierFinding, open_barrier, save_barrier
from gbmcore.study.annotation.barrier_drafts import BarrierChange, change_barrier_draft
from gbmcore.study.handle import create_study
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.results.classes import compute_svm_tables, prepare_svm_input
from gbmcore.study.results.findings import add_extra_features
from gbmcore.study.results.frozen import freeze_analysis, load_frozen_analysis
from gbmcore.study.results.live import get_live_analysis
from gbmcore.study.results.tables import Selection
from gbmcore.study.results.thickness import get_patient_thickness
from gbmcore.study.roles import Role
from gbmcore.web.views.thickness.images import BARRIER
from tests.pages import run_page

pytestmark = pytest.mark.slow

SCALED_LENGTH_NM = math.pi / 4 * SHAPE[1] * NM_PER_PX  # of one image's edge
WIDTH = "foot_process_width_nm"


def create_checked_study(directory):
    """The model marks 10 slits an image. A reader keeps 5 on images 1, 3 and 4; image 2 is A's second."""
    study = create_barrier_study(directory, patients="")
    for seed, patient_id in enumerate("AABC"):
        facts = {"diagnosis": "Minimal change" if patient_id == "A" else "FSGS", "gbm_class": "normal"}
        add_band(study, patient_id, seed, **facts)
    with patch_predictions():
        catch_up(study)
    reader, finding = sign_in_reader(study, "ann"), BarrierFinding.SLITS
    for image_id in (1, 3, 4):
        base = open_barrier(reader, image_id).findings[finding].base
        change_barrier_draft(reader, image_id, finding, [BarrierChange(removed=SLITS[::2])], base)
        save_barrier(reader, image_id, finding, base)
    catch_up(study)
    return create_user_study(study, Role.PI, name="pi")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return create_checked_study(tmp_path_factory.mktemp("findings"))


def get_tables(study, **selection):
    return get_live_analysis(study, Selection(**selection), ["findings"], finished=True).tables


@pytest.mark.parametrize(
    ("masks", "slits_per_image", "is_proposal"),
    [("best", 7.5, True), ("reviewed", 5, False), ("automatic", 10, True)],
)
def test_biopsy_pools_the_chosen_labels_by_length(study, masks, slits_per_image, is_proposal):
    row = get_tables(study, masks=masks)["biopsy_findings"].iloc[0]
    assert row[WIDTH] == pytest.approx(SCALED_LENGTH_NM / slits_per_image, rel=0.01)
    assert row["foot_processes_proposal"] == is_proposal
    assert pd.isna(row["deposit_fraction"]) == (masks == "reviewed")
    [biopsy] = get_patient_thickness(study, "A", masks)
    assert biopsy.findings.foot_process_width_nm == row[WIDTH]


def test_agreement_compares_the_model_with_checked_images_only(study):
    tables = get_tables(study)
    row = tables["finding_agreement"].query("metric == @WIDTH").iloc[0]
    assert (row["pairs"], row["patients"]) == (3, 3)
    assert row["bias"] == pytest.approx(SCALED_LENGTH_NM / 10 - SCALED_LENGTH_NM / 5, rel=0.01)
    groups = tables["findings_by_diagnosis"].query("metric == @WIDTH")
    assert groups[["diagnosis", "biopsies", "proposal_biopsies"]].to_numpy().tolist() == [
        ["FSGS", 2, 0],
        ["Minimal change", 1, 1],
    ]


def test_findings_are_frozen_and_exported_with_definitions_and_without_diagnoses(study, tmp_path):
    freeze_analysis(study, "First", Selection())
    frozen, live = load_frozen_analysis(study, "First").tables, get_tables(study)
    names = [name for name in live if "finding" in name]
    for name in names:
        pd.testing.assert_frame_equal(frozen[name], live[name])
    paths = {path.stem: path for path in export_study(study, tmp_path / "export", frozen="First")}
    dictionary = pd.read_csv(next(path for name, path in paths.items() if "dictionary" in name))
    assert dictionary[dictionary["table"].isin(names)]["meaning"].notna().all()
    assert not any("FSGS" in paths[name].read_text(encoding="utf-8") for name in names)


def test_svm_reads_a_finding_only_if_it_is_chosen(study):
    """Every biopsy has the same thickness, and only the width separates the two classes."""
    accuracies = {}
    for extra_features in ("", WIDTH):
        patients = add_extra_features(get_tables(study, extra_features=extra_features))
        cohort = patients.iloc[[0] * 9].reset_index(drop=True)
        cohort = cohort.assign(patient_id=list("ABCDEFGHI"), gbm_class=["thin"] * 4 + ["thick"] * 5)
        if WIDTH in cohort:
            cohort[WIDTH] = [500, 510, 520, 530, 2000, 2010, 2020, 2030, None]
        tested = compute_svm_tables.start(prepare_svm_input(cohort, ()), required=True).result()[
            "svm_predictions"
        ]
        accuracies[len(tested)] = (tested["svm_class"] == tested["gbm_class"]).mean()
    assert accuracies[8] == 1 > 0.6 > accuracies[9]


def test_pages_mark_proposals(study):
    page = run_page("findings", study)
    assert page.info[0].value.startswith("In 1 of 3 biopsies")
    page = run_page("thickness", study, query={"patient": "B"})
    assert page.table[0].value["Status"].tolist() == ["Checked", "Checked", "Proposal", "Proposal"]
    page.session_state["thickness_tab"], page.session_state["thickness_view"] = "Images", BARRIER
    assert not page.run().exception
    assert page.table[0].value["Basis"].iloc[0].startswith("5 filtration slits")


def test_empty_page_says_where_findings_come_from(tmp_path):
    assert "pathologist" in run_page("findings", create_study(tmp_path / "study")).info[0].value
