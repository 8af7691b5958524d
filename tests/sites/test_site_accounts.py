"""Confining an account, and what a confined account can do to patients."""

import pytest

from benchmarks.support.band_study import NM_PER_PX, create_band_mask, write_band
from benchmarks.support.cases import check_and_sign, upload_case
from benchmarks.support.enrolment import fetch_rows
from gbmcore.imaging import PixelSize
from gbmcore.study.accounts.sessions import authenticate_token, start_session
from gbmcore.study.accounts.users import add_account, set_roles, set_site
from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.cohort.patients import Enrolment, enrol_patients, list_patients, update_patient
from gbmcore.study.results.thickness import list_measured_patients
from gbmcore.study.review.assignments import assign_images, list_assignments
from gbmcore.study.roles import OPERATOR, Role
from tests.errors import raises_code
from tests.pages import run_page
from tests.sites.two_sites import (
    OTHER,
    OWN,
    OWN_SITE,
    SITELESS_ID,
    USER_NAME,
    find_markers,
    get_confined_study,
)

pytestmark = pytest.mark.slow


def test_change_of_site_applies_to_an_open_session_and_is_audited(study):
    token = start_session(study, get_confined_study(study).user)
    for site, expected in (
        (OTHER.site.upper(), [OTHER.patient_id]),
        (None, [OWN.patient_id, OTHER.patient_id, SITELESS_ID]),
        (OWN_SITE, [OWN.patient_id]),
    ):
        set_site(study, USER_NAME, site)
        assert list(list_measured_patients(authenticate_token(study, token))) == expected
    audited_sites = fetch_rows(
        study, "SELECT new_value ->> 'site' FROM audit WHERE action = 'change account site'"
    )
    assert audited_sites == [(OTHER.site,), (None,), (OWN_SITE,)]


def test_confinement_cannot_be_lifted_by_its_account_or_leave_no_coordinator(study):
    confined = get_confined_study(study)
    with raises_code("site_confined"):
        set_site(confined.with_user(OPERATOR), USER_NAME, None)
    with raises_code("last_coordinator"):
        set_site(study, "root", OWN_SITE)
    with raises_code("last_coordinator"):
        set_roles(study, "root", [Role.PI])
    with raises_code("missing_site"):
        set_site(study, USER_NAME, " ")


def test_new_case_gets_the_site_and_can_be_signed(study, tmp_path):
    confined = get_confined_study(study)
    case = upload_case(confined, [write_band(tmp_path / "a.tif", 9)], "N2", pixel_size=PixelSize(NM_PER_PX))
    assert check_and_sign(confined, case.biopsy_id).is_locked
    assert fetch_rows(study, "SELECT site FROM patients WHERE patient_id = 'N2'") == [(OWN_SITE,)]


def test_patient_cannot_be_given_another_site(study):
    confined = get_confined_study(study)
    for site in (OTHER.site, None):
        with raises_code("other_site"):
            update_patient(confined, OWN.patient_id, site=site)
    with raises_code("other_site"):
        enrol_patients(confined, Enrolment("N2", site="Elsewhere"))
    enrol_patients(confined, Enrolment("N2", site=OWN_SITE.upper()))
    assert list_patients(confined).site.tolist() == [OWN_SITE, OWN_SITE]


def test_collision_with_another_site_is_refused_without_naming_its_patient(study, tmp_path):
    confined = get_confined_study(study)
    with raises_code("unavailable_patient_id") as similar_id:
        enrol_patients(confined, Enrolment(OTHER.patient_id.upper()))
    with raises_code("duplicate_image") as duplicate:
        path = write_band(tmp_path / "a.tif", OTHER.image_id, create_band_mask(44))
        add_micrograph(confined, path, OWN.patient_id)
    assert not find_markers(f"{similar_id.value} {duplicate.value}")


def test_reader_is_assigned_only_the_images_of_their_site(study):
    add_account(study, "bob", [Role.PATHOLOGIST])
    with raises_code("too_few_readers"):
        assign_images(study, [OTHER.image_id], [USER_NAME], "calipers")
    assign_images(study, [3, 4, 1, 2], [USER_NAME, "bob"], "calipers")
    assert dict(list_assignments(study)[["image_id", "reader"]].values) == {
        1: "ann",
        2: "bob",
        3: "bob",
        4: "bob",
    }
    assert set_site(study, "bob", OWN_SITE) == 2
    assert sorted(list_assignments(study).image_id) == [1, 2]


def test_people_page_confines_an_account(study):
    add_account(study, "bob", [Role.PI])
    app = run_page("people", study)
    next(each for each in app.selectbox if "Change an account" in each.label).select("bob").run()
    app.selectbox(key="site_bob_None").select(OWN_SITE).run()
    next(each for each in app.button if each.label == "Save site").click().run()
    assert fetch_rows(study, "SELECT site FROM accounts WHERE name = 'bob'") == [(OWN_SITE,)]
