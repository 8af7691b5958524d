"""Sessions. They are stored in the study, so they survive a reload and a server restart."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

from gbmcore.errors import PermissionDeniedError
from gbmcore.store import accounts as store
from gbmcore.study.accounts.credentials import RateLimiter, hash_password, verify_password
from gbmcore.study.accounts.users import (
    create_user,
    get_enabled_account,
    parse_account_name,
    replace_password,
)
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, User, require_roles

SESSION_LIFETIME = timedelta(hours=12)  # covers a long working day, and expires before the next
ANONYMOUS = User("(not signed in)", frozenset())

_rate_limiter = RateLimiter()


def sign_in(study: Study, name: str, password: str) -> str:
    """Return a new session token. Raise PermissionDeniedError unless `name` and `password` are correct."""
    return start_session(study, _verify_credentials(study, name, password))


def sign_in_to_demo(study: Study, user: User) -> str:
    """Return a session token with no password check. Raise PermissionDeniedError for a real study."""
    if not study.settings.simulated:
        raise PermissionDeniedError("This study asks for a password.", code="password_required")
    return start_session(study, user)


def start_session(study: Study, user: User) -> str:
    """Return a new session token for `user`, whom the caller has authenticated."""
    with study.transaction() as sql:
        name = get_enabled_account(sql, user.name)["name"]
        store.record_sign_in(sql, name)
        study.with_user(user).audit("sign in")
        return store.issue_token(sql, "session", name, SESSION_LIFETIME)


def authenticate_token(study: Study, token: str) -> Study | None:
    """Return `study` for the owner of `token`, with their current roles and site, or None if invalid."""
    session = _fetch_session(study, token, study.revision())
    if session is None or session["expires_at"].replace(tzinfo=UTC) <= datetime.now(UTC):
        return None
    roles = frozenset(map(Role, session["roles"] or ()))
    return study.with_user(User(session["name"] or "", roles, session["site"]))


@require_roles(*Role)
def sign_out(study: Study, token: str) -> None:
    with study.transaction() as sql:
        store.revoke_token(sql, token)
        study.audit("sign out")


@require_roles(*Role)
def change_password(study: Study, current_password: str, new_password: str) -> str:
    """Change the current user's password, revoke their sessions, and return a new session token."""
    user = _verify_credentials(study, study.user.name, current_password)
    replace_password(study, user.name, hash_password(new_password), action="change password")
    return start_session(study, user)


@lru_cache(maxsize=256)
def _fetch_session(study: Study, token: str, _revision: int) -> store.TokenRow | None:
    """Return the row of `token`. It is cached by revision, because every request looks it up."""
    with study.read_transaction() as sql:
        return store.fetch_token_owner(sql, "session", token)


def _verify_credentials(study: Study, entered_name: str, password: str) -> User:
    name = parse_account_name(entered_name)
    with study.read_transaction() as sql:
        account = store.fetch_account(sql, name)
    password_hash = account["password_hash"] if account else None
    # The hash is part of the key, so that a password reset clears the backoff.
    attempt_key = study.folder, (account["name"] if account else name).lower(), password_hash
    _rate_limiter.check_attempt(attempt_key)
    if verify_password(password_hash, password) and account and not account["disabled"]:
        _rate_limiter.reset_attempts(attempt_key)
        return create_user(account)
    # An unknown name is not recorded: it is often a password typed in the wrong field.
    study.with_user(ANONYMOUS).audit("failed sign-in", subject=account["name"] if account else None)
    raise PermissionDeniedError(
        "The name or the password is wrong, or the account is disabled.", code="invalid_credentials"
    )
