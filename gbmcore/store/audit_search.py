"""Reading the audit trail."""

from dataclasses import astuple, dataclass
from datetime import date
from typing import TYPE_CHECKING

from gbmcore.store.sql import Sql

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class AuditFilter:
    """Conditions that are combined with AND. The date range is inclusive and in UTC."""

    text: str = ""
    actor: str | None = None
    action: str | None = None
    first_day: date | None = None
    last_day: date | None = None


_FILTERED_ENTRIES = """
    FROM audit
    WHERE ($1 = '' OR contains(
            lower(concat_ws(' ', actor, action, patient_id, subject, file_name, old_value, new_value)),
            lower($1)))
        AND coalesce(actor = $2::TEXT, true) AND coalesce(action = $3::TEXT, true)
        AND coalesce(happened_at::DATE >= $4::DATE, true) AND coalesce(happened_at::DATE <= $5::DATE, true)
"""


def count_entries(sql: Sql, audit_filter: AuditFilter) -> int:
    return sql.fetch_value(f"SELECT count(*) {_FILTERED_ENTRIES}", *astuple(audit_filter))


def fetch_entries(sql: Sql, audit_filter: AuditFilter, *, limit: int | None, offset: int) -> pd.DataFrame:
    return sql.fetch_frame(
        "SELECT audit_id, date_trunc('second', happened_at) AS time_utc, actor, action, patient_id, erased, "
        f"subject, file_name, old_value, new_value {_FILTERED_ENTRIES} "
        "ORDER BY audit_id DESC LIMIT $6 OFFSET $7",
        *astuple(audit_filter),
        limit,
        offset,
    )


def fetch_actors_and_actions(sql: Sql) -> tuple[list[str], list[str]]:
    return (
        sql.fetch_column("SELECT DISTINCT actor FROM audit ORDER BY ALL"),
        sql.fetch_column("SELECT DISTINCT action FROM audit ORDER BY ALL"),
    )
