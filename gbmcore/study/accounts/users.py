"""User accounts: their names, roles, sites, passwords and disabled state."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store import accounts as store
from gbmcore.store.accounts import AccountRow
from gbmcore.store.ranges import fetch_sites
from gbmcore.store.sql import Sql
from gbmcore.store.uploads import delete_files
from gbmcore.study import parsers
from gbmcore.study.accounts.credentials import hash_password
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, User, require_roles


@dataclass(frozen=True)
class Account:
    user: User
    disabled: bool
    has_password: bool
    signed_in_at: datetime | None


@require_roles(Role.COORDINATOR)
def list_accounts(study: Study) -> list[Account]:
    with study.read_transaction() as sql:
        return [
            Account(create_user(row), row["disabled"], row["password_hash"] is not None, row["signed_in_at"])
            for row in store.fetch_accounts(sql)
        ]


@require_roles(Role.COORDINATOR)
def add_account(study: Study, name: str, roles: Iterable[Role], *, site: str | None = None) -> User:
    """Create an account, which cannot be used until its owner has set a password through a link."""
    return create_account(study, name, roles, site=site)


def create_account(study: Study, name: str, roles: Iterable[Role], *, site: str | None = None) -> User:
    """Insert an account. Raise InvalidInputError for a bad argument, ConflictError for a duplicate."""
    name, role_names = parse_account_name(name), _serialize_roles(roles)
    if not name or "(" in name or ")" in name:
        raise InvalidInputError(
            "Type the person's name, without brackets. They sign in with it.", code="invalid_account_name"
        )
    with study.transaction() as sql:
        if duplicate := store.fetch_account(sql, name):
            raise ConflictError(
                f"There is already an account named {duplicate['name']}.", code="duplicate_account_name"
            )
        site = _parse_site(sql, site)
        store.insert_account(sql, name, role_names, site)
        study.audit("add account", subject=name, new={"roles": role_names} | ({"site": site} if site else {}))
        return create_user(get_account(sql, name))


@require_roles(Role.COORDINATOR)
def set_roles(study: Study, name: str, roles: Iterable[Role]) -> None:
    _update_account(study, "change roles", name, "roles", _serialize_roles(roles))


@require_roles(Role.COORDINATOR)
def set_site(study: Study, name: str, site: str | None) -> int:
    """Confine the account `name` to the patients of `site`. None gives it every site.

    Its assignments at other sites are removed, since they would stay unread. Return their number.
    """
    with study.transaction() as sql:
        account, site = get_account(sql, name), _parse_site(sql, site)
        if site == account["site"]:
            return 0
        _update_account(study, "change account site", name, "site", site)
        delete_files(sql, account["name"])  # its upload report can name another site's patients
        removed_count = store.delete_assignments_outside_site(sql, account["name"], site) if site else 0
        if removed_count:
            study.audit("remove assignments", subject=account["name"], old={"assignments": removed_count})
        return removed_count


@require_roles(Role.COORDINATOR)
def set_disabled(study: Study, name: str, *, disabled: bool) -> None:
    """Disable or enable the account `name`. Disabling revokes its sessions and links, and keeps its work."""
    with study.transaction() as sql:
        _update_account(
            study, "disable account" if disabled else "enable account", name, "disabled", disabled
        )
        if disabled:
            store.revoke_all_tokens(sql, get_account(sql, name)["name"])


@require_roles(Role.COORDINATOR)
def reset_password(study: Study, name: str, password: str) -> None:
    """Set the password of the account `name`, and revoke its sessions and links."""
    password_hash = hash_password(password)
    with study.transaction() as sql:
        replace_password(
            study, get_enabled_account(sql, name)["name"], password_hash, action="reset password"
        )


def replace_password(study: Study, name: str, password_hash: str, *, action: str) -> None:
    """Store `password_hash` for the account `name`, revoke its tokens, and audit this as `action`."""
    with study.transaction() as sql:
        store.update_account(sql, name, password_hash=password_hash)
        store.revoke_all_tokens(sql, name)
        study.audit(action, subject=name)


def parse_account_name(text: str) -> str:
    return parsers.parse_label(" ".join(text.split())) or ""


def get_account(sql: Sql, name: str) -> AccountRow:
    if account := store.fetch_account(sql, parse_account_name(name)):
        return account
    account_names = ", ".join(row["name"] for row in store.fetch_accounts(sql)) or "none yet"
    raise InvalidInputError(
        f"There is no account named {name}. The accounts are: {account_names}.", code="unknown_account"
    )


def get_enabled_account(sql: Sql, name: str) -> AccountRow:
    account = get_account(sql, name)
    if account["disabled"]:
        raise ConflictError(
            f"The account of {account['name']} is disabled. A coordinator can enable it on People.",
            code="account_disabled",
        )
    return account


def create_user(row: AccountRow) -> User:
    return User(row["name"], frozenset(map(Role, row["roles"])), row["site"])


def _parse_site(sql: Sql, text: str | None) -> str | None:
    """Return the site that `text` names, in the patients' spelling if they have it."""
    if text is None:
        return None
    if not (site := parsers.parse_label(text)):  # a blank must not be read as every site
        raise InvalidInputError("Type the name of the site.", code="missing_site")
    return next((each for each in fetch_sites(sql) if each.casefold() == site.casefold()), site)


def _update_account(
    study: Study, action: str, name: str, column: Literal["roles", "site", "disabled"], value: object
) -> None:
    with study.transaction() as sql:
        account = get_account(sql, name)
        if account[column] == value:
            return
        before = _list_coordinator_password_flags(sql)
        store.update_account(sql, account["name"], **{column: value})
        # A coordinator without a password cannot replace the last one who can sign in.
        if max(_list_coordinator_password_flags(sql), default=-1) < max(before, default=-1):
            raise ConflictError(
                "The study needs a coordinator who can sign in and is not confined to a site. Make somebody "
                "else one first.",
                code="last_coordinator",
            )
        study.audit(action, subject=account["name"], old={column: account[column]}, new={column: value})


def _list_coordinator_password_flags(sql: Sql) -> list[bool]:
    """Return, for each enabled and unconfined coordinator, whether the account has a password."""
    enabled = (row for row in store.fetch_accounts(sql) if not row["disabled"] and row["site"] is None)
    return [row["password_hash"] is not None for row in enabled if Role.COORDINATOR in row["roles"]]


def _serialize_roles(roles: Iterable[Role]) -> list[str]:
    role_set = set(roles)
    if not role_set or not role_set <= set(Role):
        raise InvalidInputError(
            "Choose at least one role: coordinator, pathologist or PI.", code="invalid_roles"
        )
    return [role.value for role in Role if role in role_set]
