"""One-time links with which users set their own password, so that no coordinator learns it."""

from collections.abc import Iterable
from datetime import timedelta

from gbmcore.errors import PermissionDeniedError
from gbmcore.store import accounts as store
from gbmcore.store.sql import Sql
from gbmcore.study.accounts.credentials import hash_password
from gbmcore.study.accounts.sessions import start_session
from gbmcore.study.accounts.users import create_account, create_user, get_enabled_account, replace_password
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, User, require_roles

LINK_LIFETIME = timedelta(days=3)


@require_roles(Role.COORDINATOR)
def create_first_account_link(study: Study) -> str | None:
    """Return a token that creates the first account, revoking earlier ones; None if an account exists."""
    with study.transaction(quiet=True) as sql:
        if _has_account_with_password(sql):
            return None
        store.revoke_links(sql, None)
        return store.issue_token(sql, "link", None, LINK_LIFETIME)


@require_roles(Role.COORDINATOR)
def create_invitation(study: Study, name: str) -> str:
    """Return a token with which the account `name` sets its password, revoking earlier ones."""
    with study.transaction() as sql:
        name = get_enabled_account(sql, name)["name"]
        store.revoke_links(sql, name)
        study.audit("make password link", subject=name)
        return store.issue_token(sql, "link", name, LINK_LIFETIME)


def get_invited_user(study: Study, link: str) -> User | None:
    """Return the user whom `link` invites, or None for the first account's link.

    Raise PermissionDeniedError if the link is unknown, redeemed or expired.
    """
    with study.read_transaction() as sql:
        token_row = store.fetch_token_owner(sql, "link", link)
        if token_row is None or (token_row["name"] is None and _has_account_with_password(sql)):
            raise PermissionDeniedError(
                "It has been used, replaced or has expired. Ask the coordinator for a new one or, for the "
                "very first account, start the server again.",
                code="invalid_link",
            )
        return None if token_row["name"] is None else create_user(get_enabled_account(sql, token_row["name"]))


def accept_link(study: Study, link: str, password: str, *, name: str = "", roles: Iterable[Role] = ()) -> str:
    """Redeem the token `link` to set `password`, and return a new session token.

    The first account's link creates a coordinator called `name`, with any additional `roles`.
    """
    password_hash = hash_password(password)
    with study.transaction() as sql:
        user = get_invited_user(study, link) or create_account(study, name, {Role.COORDINATOR, *roles})
        replace_password(study.with_user(user), user.name, password_hash, action="choose password")
        store.revoke_token(sql, link)
        return start_session(study, user)


def _has_account_with_password(sql: Sql) -> bool:
    return any(row["password_hash"] for row in store.fetch_accounts(sql))
