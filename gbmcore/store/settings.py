"""The study's settings, stored as one JSON value per key."""

import json
from typing import Any, TypedDict

from gbmcore.store.sql import Sql


class SettingRow(TypedDict):
    name: str
    value: str


def read_settings(sql: Sql) -> dict[str, Any]:
    return {
        row["name"]: json.loads(row["value"]) for row in sql.fetch_all("FROM settings", row_type=SettingRow)
    }


def write_settings(sql: Sql, **values: Any) -> None:
    sql.execute(
        "INSERT OR REPLACE INTO settings SELECT unnest(?::TEXT[]), unnest(?::TEXT[])",
        list(values),
        [json.dumps(value) for value in values.values()],
    )
