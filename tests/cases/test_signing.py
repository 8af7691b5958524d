import io
from dataclasses import replace
from unittest import mock

import pytest
from pypdf import PdfReader

from benchmarks.support.band_study import (
    DARK,
    add_excluded_band,
    create_band_mask,
    sign_in_reader,
    submit_verdicts,
    write_negation_model,
)
from benchmarks.support.cases import check_all_images, check_and_sign, wait_for_case
from gbmcore.imaging import PixelSize
from gbmcore.statistics.ranges import PUBLISHED
from gbmcore.study.annotation.calipers import record_lines
from gbmcore.study.annotation.masks import save_mask
from gbmcore.study.audit_trail import AuditFilter, export_audit_trail
from gbmcore.study.backup import check
from gbmcore.study.cases import editing, signing
from gbmcore.study.cases.case import get_case
from gbmcore.study.cases.checks import check_images, finish_image, uncheck_image
from gbmcore.study.cases.images import ImageStatus
from gbmcore.study.cases.states import CaseState, list_cases
from gbmcore.study.cohort.erasure import erase_patient
from gbmcore.study.cohort.images import move_image, set_scale
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.cohort.sets import hold_out_patients
from gbmcore.study.handle import open_study
from gbmcore.study.importing.sheets.parsing import read_sheet
from gbmcore.study.importing.sheets.preview import import_sheet
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.jobs.training_set import build_training_set, load_example
from gbmcore.study.results.ranges import change_range
from gbmcore.study.results.snapshot import get_snapshot
from gbmcore.study.results.tables import Selection
from gbmcore.study.review.models import import_model
from gbmcore.study.review.rounds import close_round, open_round
from tests.errors import raises_code

pytestmark = pytest.mark.slow
ACCESSION_NUMBER = "Qzxwv-27"


def extract_first_page(study, biopsy_id=1, version=1):
    pdf = signing.export_signed_pdf(study, biopsy_id, version)
    return " ".join(PdfReader(io.BytesIO(pdf)).pages[0].extract_text().split())


def get_states(study):
    return [summary.state for summary in list_cases(study)]


def test_signing_needs_every_included_image_checked_and_the_result_that_was_seen(study):
    ann = sign_in_reader(study, "ann")
    unchecked = get_case(ann, 1)
    with raises_code("image_changed"):
        check_images(ann, 1, {1: unchecked.images[1].row["mask_id"]})
    check_images(ann, 1, {1: unchecked.images[0].row["mask_id"]})
    with raises_code("image_unchecked"):
        signing.sign_case(ann, 1)
    editing.exclude_case_image(ann, 2, "Fold")
    editing.set_finding(ann, 1, "deposit_sites", ["none", "mesangial"])
    with raises_code("contradictory_findings"):
        signing.sign_case(ann, 1)
    editing.set_finding(ann, 1, "deposit_sites", ["mesangial"])
    editing.set_laboratory_name(ann, "Riverside <EM> unit")
    editing.set_biopsy_date(ann, 1, " 2020-02-03")
    with raises_code("invalid_biopsy_date"):
        editing.set_biopsy_date(ann, 1, "03/02/2020")
    with raises_code("case_changed"):
        signing.sign_case(ann, 1, expected_digest=unchecked.digest)

    assert signing.sign_case(ann, 1, expected_digest=get_case(ann, 1).digest) == 1

    page = extract_first_page(ann)
    for expected in ("Riverside <EM> unit", ACCESSION_NUMBER, "2020-02-03", "300 nm", "ann", "esangial"):
        assert expected in page
    for action in (lambda: signing.sign_case(ann, 1), lambda: uncheck_image(ann, 1)):
        with raises_code("case_signed"):
            action()


def test_signed_report_is_unchanged_by_a_round_a_range_a_scale_and_a_restart(signed_study, tmp_path):
    study = signed_study
    pdf, report = signing.export_signed_pdf(study, 1, 1), get_case(study, 1).reports
    wider_model = write_negation_model(tmp_path / "wide.onnx", dilate_px=9)
    open_round(study, import_model(study, wider_model, "Wide", description=DARK))
    catch_up(study)
    women, men = PUBLISHED
    change_range(study, old=men, new=replace(men, low_nm=350))
    assert get_states(study) == [CaseState.SIGNED]

    change_range(study, old=women, new=replace(women, low_nm=350))
    assert get_states(study) == [CaseState.NEEDS_AMENDMENT]
    change_range(study, old=replace(women, low_nm=350, source="The laboratory's own range"), new=women)
    assert get_states(study) == [CaseState.SIGNED]

    set_scale(study, [1, 2], PixelSize(11))
    case = wait_for_case(study, 1)
    assert case.state is CaseState.NEEDS_AMENDMENT
    assert case.assessment.thickness.value_nm == pytest.approx(330, abs=2)

    study.database.release()
    reopened = open_study(study.folder)
    assert (signing.export_signed_pdf(reopened, 1, 1), get_case(reopened, 1).reports) == (pdf, report)
    assert get_states(reopened) == [CaseState.NEEDS_AMENDMENT]


def test_amendment_needs_a_reason_and_keeps_both_versions(signed_study):
    bob = sign_in_reader(signed_study, "bob")
    first_pdf = signing.export_signed_pdf(bob, 1, 1)
    with raises_code("case_signed"):
        editing.set_comment(bob, 1, "Late")
    with raises_code("missing_reason"):
        signing.start_amendment(bob, 1, " ")
    signing.start_amendment(bob, 1, "By mistake")
    editing.set_comment(bob, 1, "Abandoned")
    signing.cancel_amendment(bob, 1)
    assert (get_case(bob, 1).state, get_case(bob, 1).row["comment"]) == (CaseState.SIGNED, None)

    signing.start_amendment(bob, 1, f"The mask of {ACCESSION_NUMBER} was too narrow")
    save_mask(bob, 1, create_band_mask(40), base_id=None)
    assert wait_for_case(bob, 1).images[0].status is ImageStatus.UNCHECKED
    case = check_and_sign(bob, 1)

    assert [report["signed_by"] for report in case.reports] == ["ann", "bob"]
    assert [image["median_nm"] for image in case.signed_images] == pytest.approx([300, 300, 400, 300], abs=2)
    assert signing.export_signed_pdf(bob, 1, 1) == first_pdf
    assert "was too narrow" in extract_first_page(bob, version=2)
    tables = get_snapshot(signed_study, Selection()).tables.values()
    audit_trail = export_audit_trail(signed_study, AuditFilter(), with_values=True)
    assert not any(ACCESSION_NUMBER in table.to_csv() for table in (*tables, audit_trail))


def test_change_during_rendering_signs_nothing(study):
    ann = sign_in_reader(study, "ann")
    check_all_images(ann, 1)

    def render_while_a_colleague_edits(_report):
        editing.set_comment(sign_in_reader(study, "bob"), 1, "Unseen by the signer")
        return b"%PDF"

    with (
        mock.patch.object(signing, "render_pdf", render_while_a_colleague_edits),
        raises_code("case_changed"),
    ):
        signing.sign_case(ann, 1)
    assert not get_case(ann, 1).reports
    assert not list(study.folder.rglob("*.pdf"))


@pytest.mark.parametrize("erased_id", ["A", "B"], ids=["its patient", "the true owner of its image"])
def test_erasure_deletes_the_signed_pdf(signed_study, erased_id):
    study = signed_study
    enrol_patients(study, Enrolment("B"))
    move_image(study, 2, "B")
    assert len(list(study.folder.rglob("*.pdf"))) == 1

    erase_patient(study, erased_id, "Asked by letter")

    assert not list(study.folder.rglob("*.pdf"))
    assert check(study) == []
    study.database.release()
    assert (ACCESSION_NUMBER.encode() in study.database.path.read_bytes()) == (erased_id == "B")


def test_checked_masks_train_only_once_signed_and_never_if_held_out(study):
    ann = sign_in_reader(study, "ann")
    close_round(study)
    check_all_images(ann, 1)
    assert build_training_set(study).sources == ()

    signing.sign_case(ann, 1)
    sources = build_training_set(study).sources
    assert sorted(source.image_id for source in sources) == [1, 2]
    assert (load_example(study, sources[0]).mask == create_band_mask()).all()

    hold_out_patients(study, ["A"])
    assert build_training_set(study).sources == ()


def test_reviewers_objection_withdraws_the_check_and_flags_the_case(signed_study):
    bob = sign_in_reader(signed_study, "bob")
    submit_verdicts(bob, 2, accept=[0, 1, 2])
    submit_verdicts(bob, 1, accept=[0], reject=[1, 2])
    catch_up(signed_study)

    case = get_case(bob, 1)
    assert [image.status for image in case.images] == [ImageStatus.UNCHECKED, ImageStatus.CHECKED]
    assert case.state is CaseState.NEEDS_AMENDMENT


def test_calipers_carry_the_report_where_the_model_gives_no_number(study):
    ann = sign_in_reader(study, "ann")
    image_id = add_excluded_band(study, refusal="The model is too unsure.")
    for field, value in (("sex", "male"), ("age_years", "30"), ("preparation", "resin")):
        editing.set_subject(ann, 2, field, value)
    wait_for_case(ann, 2)
    record_lines(ann, image_id, {f"line{px}": ((100, 10 * px), (100 + px, 10 * px)) for px in (17, 18, 19)})
    case = get_case(ann, 2)
    assert [blocker.code for blocker in case.blockers] == ["image_unchecked", "unsaved_work"]

    finish_image(ann, case.images[0], check=True)
    signing.sign_case(ann, 2)

    page = extract_first_page(ann, 2)
    for expected in ("180 nm", "3 hand measurements", "Thin", "230–430 nm"):
        assert expected in page
    assert image_id not in [source.image_id for source in build_training_set(study).sources]


def test_sheet_of_hand_measurements_gives_a_report_without_images(study):
    ann = sign_in_reader(study, "ann")
    enrol_patients(study, Enrolment("H", sex="female", age_years=40, preparation="resin"))
    with raises_code("empty_case"):
        signing.sign_case(ann, 2)
    import_sheet(study, read_sheet("values.csv", b"patient,reader,thickness_nm\nH,Lee,500\nH,Lee,520"))
    assert get_states(study) == [CaseState.TO_CHECK, CaseState.READY]

    signing.sign_case(ann, 2)

    assert "510 nm" in extract_first_page(ann, 2)
