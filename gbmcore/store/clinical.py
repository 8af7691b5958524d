"""Clinical variables, and their values by biopsy."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from gbmcore.store.sql import Sql

if TYPE_CHECKING:
    import pandas as pd

_FRAME_TYPES = {
    **dict.fromkeys(("patient_id", "variable", "kind", "unit", "censoring", "category", "date"), "str"),
    "number": "float64",
}


@dataclass(frozen=True)
class Variable:
    name: str
    kind: str  # number, category or date
    unit: str | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


@dataclass(frozen=True)
class ClinicalValue:
    """A value in the field that its variable's kind names."""

    number: float | None = None
    censoring: str | None = None  # "<" or ">" if `number` is a limit
    category: str | None = None
    date: datetime.date | None = None

    def __str__(self) -> str:
        if self.number is not None:
            return f"{self.censoring or ''}{self.number:.15g}"
        return self.category or str(self.date)


type ValueKey = tuple[int, str]  # biopsy id, variable name


class _VariableRow(TypedDict):
    name: str
    kind: str
    unit: str | None


class _ValueRow(TypedDict):
    biopsy_id: int
    variable: str
    number: float | None
    censoring: str | None
    category: str | None
    date: datetime.date | None


def fetch_variables(sql: Sql) -> list[Variable]:
    rows = sql.fetch_all(
        "SELECT variable AS name, kind, unit FROM clinical_variables ORDER BY lower(variable)",
        row_type=_VariableRow,
    )
    return [Variable(**row) for row in rows]


def insert_variable(sql: Sql, variable: Variable) -> None:
    sql.insert("clinical_variables", variable=variable.name, kind=variable.kind, unit=variable.unit)


def update_variable(sql: Sql, name: str, new: Variable) -> None:
    sql.update("clinical_variables", {"variable": name}, variable=new.name, unit=new.unit)
    sql.update("clinical_values", {"variable": name}, variable=new.name)


def delete_variable(sql: Sql, name: str) -> None:
    for table in ("clinical_values", "clinical_variables"):
        sql.execute(f"DELETE FROM {table} WHERE variable = ?", name)


def fetch_values(sql: Sql) -> dict[ValueKey, ClinicalValue]:
    """Return every stored value, those of withdrawn patients included."""
    rows = sql.fetch_all("FROM clinical_values", row_type=_ValueRow)
    return {
        (row["biopsy_id"], row["variable"]): ClinicalValue(
            row["number"], row["censoring"], row["category"], row["date"]
        )
        for row in rows
    }


def replace_values(sql: Sql, values: Mapping[ValueKey, ClinicalValue | None]) -> None:
    """Store `values`. None deletes a value."""
    sql.execute(
        "DELETE FROM clinical_values v USING "
        "(SELECT unnest(?::INTEGER[]) AS biopsy_id, unnest(?::TEXT[]) AS variable) n "
        "WHERE v.biopsy_id = n.biopsy_id AND v.variable = n.variable",
        [biopsy_id for biopsy_id, _ in values],
        [name for _, name in values],
    )
    rows = [
        {"biopsy_id": biopsy_id, "variable": name}
        | {"number": value.number, "censoring": value.censoring}
        | {"category": value.category, "date": value.date}
        for (biopsy_id, name), value in values.items()
        if value
    ]
    sql.insert_many("clinical_values", rows)


def fetch_clinical_values(sql: Sql) -> pd.DataFrame:
    """Return a row for each biopsy and variable that has a value. Withdrawn patients are excluded.

    `kind` is "number", "category" or "date", and names the column that holds the value. `censoring` is "<"
    or ">" where `number` is a limit, as in ">60". `date` is ISO 8601 text.
    """
    return sql.fetch_frame(
        "SELECT patient_id, biopsy_id, variable, kind, unit, number, censoring, category, date::TEXT AS date "
        "FROM clinical_values JOIN clinical_variables USING (variable) JOIN biopsies USING (biopsy_id) "
        "JOIN study_patients USING (patient_id) ORDER BY lower(variable), patient_id, biopsy_id"
    ).astype(_FRAME_TYPES)
