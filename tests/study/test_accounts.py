from itertools import pairwise

import pytest

from benchmarks.support.users import expire_sessions
from gbmcore.errors import PermissionDeniedError
from gbmcore.study.accounts.credentials import RateLimiter
from gbmcore.study.accounts.invitations import accept_link, create_first_account_link, create_invitation
from gbmcore.study.accounts.sessions import (
    ANONYMOUS,
    authenticate_token,
    change_password,
    sign_in,
    sign_in_to_demo,
    sign_out,
    start_session,
)
from gbmcore.study.accounts.users import add_account, list_accounts, reset_password, set_disabled, set_roles
from gbmcore.study.audit_trail import AuditFilter, export_audit_trail, find_entries
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import create_study
from gbmcore.study.roles import Role
from tests.errors import raises_code

PASSWORD, OTHER_PASSWORD = "lamina densa café", "foot processes 42"


@pytest.fixture
def study(tmp_path):
    study = create_study(tmp_path / "study")
    accept_link(study, create_first_account_link(study), PASSWORD, name="Ada Rossi")
    return study


@pytest.mark.slow
def test_only_the_newest_first_link_works_and_only_once(tmp_path):
    study = create_study(tmp_path)
    earlier, link = create_first_account_link(study), create_first_account_link(study)
    with raises_code("invalid_link"):
        accept_link(study, earlier, PASSWORD, name="Eve")
    for name, password, code in (
        ("Ada", "short", "invalid_password_length"),
        ("(automatic)", PASSWORD, "invalid_account_name"),
        ("  ", PASSWORD, "invalid_account_name"),
    ):
        with raises_code(code):
            accept_link(study, link, password, name=name)
    token = accept_link(study.with_user(ANONYMOUS), link, PASSWORD, name="Ada", roles=[Role.PI])
    assert authenticate_token(study, token).user.roles == {Role.COORDINATOR, Role.PI}
    with raises_code("invalid_link"):
        accept_link(study, link, PASSWORD, name="Eve")
    assert create_first_account_link(study) is None


@pytest.mark.slow
def test_database_stores_no_plaintext_password_or_token(study):
    secrets = [PASSWORD, sign_in(study, "Ada Rossi", PASSWORD), create_invitation(study, "Ada Rossi")]
    with study.read_transaction() as sql:
        stored = str([sql.fetch_all(f"FROM {table}") for table in ("accounts", "tokens", "audit")])
    assert "$argon2id$" in stored
    assert not [secret for secret in secrets if secret in stored]


@pytest.mark.slow
def test_name_is_case_insensitive_and_password_is_unicode_normalized(study):
    token = sign_in(study, " ada  ROSSI ", PASSWORD.replace("é", "e\u0301"))
    assert authenticate_token(study, token).user.name == "Ada Rossi"
    with raises_code("duplicate_account_name"):
        add_account(study, "ADA rossi", [Role.PI])


@pytest.mark.slow
def test_link_and_session_tokens_are_not_interchangeable(study):
    assert authenticate_token(study, create_invitation(study, "Ada Rossi")) is None
    with raises_code("invalid_link"):
        accept_link(study, sign_in(study, "Ada Rossi", PASSWORD), OTHER_PASSWORD)


@pytest.mark.slow
def test_session_revocation_and_role_changes_take_effect_immediately(study):
    ben = add_account(study, "Ben", [Role.PATHOLOGIST])
    revocations = [
        lambda token: sign_out(study.with_user(ben), token),
        lambda _: expire_sessions(study),
        lambda _: reset_password(study, "ben", PASSWORD),
        lambda _: change_password(study.with_user(ben), PASSWORD, OTHER_PASSWORD),
        lambda _: set_disabled(study, "Ben", disabled=True),
    ]
    for revoke in revocations:
        token = start_session(study, ben)
        assert authenticate_token(study, token).user == ben
        revoke(token)
        assert authenticate_token(study, token) is None
    with raises_code("invalid_credentials"):
        sign_in(study, "Ben", OTHER_PASSWORD)
    set_disabled(study, "Ben", disabled=False)
    token = sign_in(study, "Ben", OTHER_PASSWORD)
    set_roles(study, "Ben", [Role.PI])
    assert authenticate_token(study, token).user.roles == {Role.PI}


@pytest.mark.slow
def test_last_coordinator_with_a_password_cannot_be_removed(study):
    add_account(study, "Cy", [Role.COORDINATOR])
    with raises_code("last_coordinator"):
        set_roles(study, "Ada Rossi", [Role.PI])
    with raises_code("last_coordinator"):
        set_disabled(study, "Ada Rossi", disabled=True)
    accept_link(study, create_invitation(study, "Cy"), OTHER_PASSWORD)
    set_disabled(study, "Ada Rossi", disabled=True)
    assert [(account.user.name, account.disabled) for account in list_accounts(study)] == [
        ("Cy", False),
        ("Ada Rossi", True),
    ]


@pytest.mark.slow
def test_three_failures_trigger_rate_limiting_until_a_password_reset(study):
    for _ in range(3):
        with raises_code("invalid_credentials"):
            sign_in(study, "ada rossi", OTHER_PASSWORD)
    with raises_code("too_many_attempts"):
        sign_in(study, "Ada Rossi", PASSWORD)
    reset_password(study, "Ada Rossi", OTHER_PASSWORD)
    assert authenticate_token(study, sign_in(study, "Ada Rossi", OTHER_PASSWORD))


def test_only_a_simulated_study_can_be_entered_without_a_password(study, tmp_path):
    with raises_code("password_required"):
        sign_in_to_demo(study, list_accounts(study)[0].user)
    demo = create_study(tmp_path / "demo", simulated=True)
    user = add_account(demo, "Ben", [Role.PI])
    assert authenticate_token(demo, sign_in_to_demo(demo.with_user(ANONYMOUS), user)).user == user


def test_backoff_doubles_up_to_five_minutes():
    now, attempt_times = 0, []
    rate_limiter = RateLimiter(lambda: now)
    while len(attempt_times) < 11:
        try:
            rate_limiter.check_attempt("Ada")
            attempt_times.append(now)
        except PermissionDeniedError:
            now += 1
    backoffs = [later - earlier for earlier, later in pairwise(attempt_times)]
    assert backoffs == [0, 0, 5, 10, 20, 40, 80, 160, 300, 300]


@pytest.mark.slow
def test_audit_trail_records_sign_ins_but_not_unknown_names(study):
    sign_in(study, "Ada Rossi", PASSWORD)
    with raises_code("invalid_credentials"):
        sign_in(study, PASSWORD, "")
    newest = find_entries(study, AuditFilter(), limit=2)
    assert newest.action.tolist() == ["failed sign-in", "sign in"]
    assert newest.actor[1] == "Ada Rossi"
    assert find_entries(study, AuditFilter("lamina")).empty


@pytest.mark.slow
def test_audit_trail_is_searched_literally_and_exported_without_free_text(study):
    enrol_patients(study, Enrolment("5%_'", notes="Mrs Bianchi"), Enrolment("007"))
    assert set(find_entries(study, AuditFilter("%_'")).patient_id) == {"5%_'"}
    today = find_entries(study, AuditFilter()).time_utc[0].date()
    assert (
        find_entries(
            study, AuditFilter("bianchi", action="add patient", first_day=today, last_day=today)
        ).shape[0]
        == 1
    )
    assert find_entries(study, AuditFilter(last_day=today.replace(year=2000))).empty
    assert "Bianchi" not in export_audit_trail(study, AuditFilter()).to_csv()
    assert "Bianchi" in export_audit_trail(study, AuditFilter(), with_values=True).to_csv()
    assert len(find_entries(study, AuditFilter(action="export audit trail"))) == 2
