"""Searching and exporting the audit trail."""

import json
from typing import TYPE_CHECKING

from gbmcore.store import audit_search
from gbmcore.store.audit_search import AuditFilter
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "AuditFilter",
    "count_entries",
    "export_audit_trail",
    "find_entries",
    "format_audit_value",
    "list_actors_and_actions",
]

# These columns can hold notes, hospital numbers, labels and names.
FREE_TEXT_COLUMNS = ["subject", "file_name", "old_value", "new_value"]


@require_roles(Role.COORDINATOR)
def count_entries(study: Study, audit_filter: AuditFilter) -> int:
    with study.read_transaction() as sql:
        return audit_search.count_entries(sql, audit_filter)


@require_roles(Role.COORDINATOR)
def find_entries(
    study: Study, audit_filter: AuditFilter, *, limit: int | None = None, offset: int = 0
) -> pd.DataFrame:
    """Return the entries that match `audit_filter`, newest first."""
    with study.read_transaction() as sql:
        return audit_search.fetch_entries(sql, audit_filter, limit=limit, offset=offset)


def format_audit_value(value_json: str) -> str:
    """Format a stored old or new value for display, such as "sex: female; age years: 40"."""
    return _format_value(json.loads(value_json))


def _format_value(value: object) -> str:
    match value:
        case dict():
            return "; ".join(f"{_format_key(name)}: {_format_value(item)}" for name, item in value.items())
        case list() if value:
            return ", ".join(
                f"({_format_value(item)})" if isinstance(item, dict | list) else _format_value(item)
                for item in value
            )
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.6g}"
        case None | "" | []:
            return "none"
    return str(value)


def _format_key(name: str) -> str:
    """Return a column name as words. Other keys are file or reader names, and are returned unchanged."""
    return name.replace("_", " ") if name.isidentifier() else name


@require_roles(Role.COORDINATOR)
def list_actors_and_actions(study: Study) -> tuple[list[str], list[str]]:
    with study.read_transaction() as sql:
        return audit_search.fetch_actors_and_actions(sql)


@require_roles(Role.COORDINATOR)
def export_audit_trail(study: Study, audit_filter: AuditFilter, *, with_values: bool = False) -> pd.DataFrame:
    """Return the matching entries, with `FREE_TEXT_COLUMNS` only if `with_values`, and audit the export."""
    entries = find_entries(study, audit_filter)
    study.audit("export audit trail", new={"lines": len(entries), "with_values": with_values})
    return entries if with_values else entries.drop(columns=FREE_TEXT_COLUMNS)
