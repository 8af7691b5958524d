"""Accounts, and the hashed tokens of sessions and one-time links."""

import hashlib
import secrets
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from gbmcore.store.sql import Sql

Purpose = Literal["session", "link"]


class AccountRow(TypedDict):
    name: str
    roles: list[str]
    site: str | None
    password_hash: str | None
    disabled: bool
    signed_in_at: datetime | None


class TokenRow(TypedDict):
    name: str | None  # None, as are the roles, for the link that creates the first account
    roles: list[str] | None
    site: str | None
    expires_at: datetime


def fetch_accounts(sql: Sql) -> list[AccountRow]:
    return sql.fetch_all("FROM accounts ORDER BY disabled, lower(name)", row_type=AccountRow)


def fetch_account(sql: Sql, name: str) -> AccountRow | None:
    """Return the account called `name`, compared case-insensitively."""
    return sql.fetch_one("FROM accounts WHERE lower(name) = lower(?)", name, row_type=AccountRow)


def insert_account(sql: Sql, name: str, roles: list[str], site: str | None) -> None:
    sql.insert("accounts", name=name, roles=roles, site=site)


def update_account(sql: Sql, name: str, **values: Any) -> None:
    sql.update("accounts", {"name": name}, **values)


def fetch_confined_image_ids(sql: Sql) -> dict[str, set[int]]:
    """Return the ids of the images that each site-confined account can see, by its name."""
    rows = sql.fetch_all(
        "SELECT name, list(image_id) AS image_ids FROM accounts a "
        "LEFT JOIN study_images i ON lower(i.site) = lower(a.site) WHERE a.site IS NOT NULL GROUP BY name"
    )
    return {row["name"]: set(row["image_ids"]) - {None} for row in rows}


def delete_assignments_outside_site(sql: Sql, name: str, site: str) -> int:
    return sql.fetch_value(
        "DELETE FROM assignments WHERE reader = ? AND image_id NOT IN (SELECT image_id FROM images "
        "JOIN biopsies USING (biopsy_id) JOIN patients USING (patient_id) WHERE lower(site) = lower(?))",
        name,
        site,
    )


def record_sign_in(sql: Sql, name: str) -> None:
    sql.execute("UPDATE accounts SET signed_in_at = utc_now() WHERE name = ?", name)


def issue_token(sql: Sql, purpose: Purpose, name: str | None, lifetime: timedelta) -> str:
    token = secrets.token_urlsafe(32)
    sql.execute("DELETE FROM tokens WHERE expires_at < utc_now()")
    sql.execute(
        "INSERT INTO tokens VALUES (?, ?, ?, utc_now() + ?)", _hash_token(token), purpose, name, lifetime
    )
    return token


def fetch_token_owner(sql: Sql, purpose: Purpose, token: str) -> TokenRow | None:
    """Return the owner and expiry of `token`, or None if it is unknown or has expired."""
    return sql.fetch_one(
        "SELECT name, roles, site, expires_at FROM tokens LEFT JOIN accounts USING (name) "
        "WHERE token_hash = ? AND purpose = ? AND expires_at > utc_now()",
        _hash_token(token),
        purpose,
        row_type=TokenRow,
    )


def revoke_token(sql: Sql, token: str) -> None:
    sql.execute("DELETE FROM tokens WHERE token_hash = ?", _hash_token(token))


def revoke_links(sql: Sql, name: str | None) -> None:
    sql.execute("DELETE FROM tokens WHERE purpose = 'link' AND name IS NOT DISTINCT FROM ?", name)


def revoke_all_tokens(sql: Sql, name: str) -> None:
    sql.execute("DELETE FROM tokens WHERE name = ?", name)


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
