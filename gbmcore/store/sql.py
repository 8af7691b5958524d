"""Query helpers on an open DuckDB connection."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import duckdb

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

MAX_PARAMETER_COUNT = 1_000  # above this, a bulk insert through Arrow is worth importing it


class Sql:
    """Statements within one transaction. Values are always bound as `?` parameters."""

    site: str | None = None  # set if the statements see only that site's rows

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def lift_confinement(self) -> Sql:
        """Return this transaction with every site's rows. A confined user must not be shown their values."""
        return self

    def execute(self, statement: str, *parameters: Any) -> None:
        self._connection.execute(statement, parameters)

    @overload
    def fetch_all(self, query: str, *parameters: Any) -> list[Row]: ...
    @overload
    def fetch_all[T](self, query: str, *parameters: Any, row_type: type[T]) -> list[T]: ...
    def fetch_all(self, query: str, *parameters: Any, row_type: Any = None) -> list[Any]:
        """Return the rows as dicts. Raise TypeError if the query lacks a key of the TypedDict `row_type`."""
        result = self._connection.execute(query, parameters)
        names = [column[0] for column in result.description]
        if row_type and (missing := row_type.__required_keys__.difference(names)):
            raise TypeError(f"The query for {row_type.__name__} has no column {', '.join(sorted(missing))}.")
        return [dict(zip(names, values, strict=True)) for values in result.fetchall()]

    @overload
    def fetch_one(self, query: str, *parameters: Any) -> Row | None: ...
    @overload
    def fetch_one[T](self, query: str, *parameters: Any, row_type: type[T]) -> T | None: ...
    def fetch_one(self, query: str, *parameters: Any, row_type: Any = None) -> Any:
        return next(iter(self.fetch_all(query, *parameters, row_type=row_type)), None)

    def fetch_column(self, query: str, *parameters: Any) -> list[Any]:
        return [values[0] for values in self._connection.execute(query, parameters).fetchall()]

    def fetch_value(self, query: str, *parameters: Any) -> Any:
        """Return the first value of the first row, or None if there is no row."""
        return next(iter(self.fetch_column(query, *parameters)), None)

    def fetch_frame(self, query: str, *parameters: Any) -> pd.DataFrame:
        return self._connection.execute(query, parameters).df()

    def insert(self, table: str, /, *, returning: str = "NULL", **values: Any) -> Any:
        """Insert one row and return its column `returning`."""
        placeholders = ", ".join("?" * len(values))
        return self.fetch_value(
            f"INSERT INTO {table} ({_quote_columns(values)}) VALUES ({placeholders}) RETURNING {returning}",
            *values.values(),
        )

    def insert_many(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Insert `rows`, which all have the same keys, in order and with one statement."""
        if not rows:
            return
        columns = rows[0].keys()
        if len(rows) * len(columns) <= MAX_PARAMETER_COUNT:
            tuples = ", ".join([f"({', '.join('?' * len(columns))})"] * len(rows))
            values = [row[column] for row in rows for column in columns]
            self.execute(f"INSERT INTO {table} ({_quote_columns(rows[0])}) VALUES {tuples}", *values)
            return
        import pyarrow as pa

        self._connection.register("incoming", pa.Table.from_pylist(rows))
        try:
            self.execute(f"INSERT INTO {table} BY NAME SELECT * FROM incoming")
        finally:
            self._connection.unregister("incoming")

    def update(self, table: str, where: Mapping[str, Any], /, **values: Any) -> None:
        assignments = ", ".join(f'"{name}" = ?' for name in values)
        conditions = " AND ".join(f'"{name}" = ?' for name in where)
        self.execute(
            f"UPDATE {table} SET {assignments} WHERE {conditions}", *values.values(), *where.values()
        )


def convert_to_rows(table: pd.DataFrame) -> list[Row]:
    """Return the rows of `table`, with None for each missing value."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _quote_columns(values: Mapping[str, Any]) -> str:
    return ", ".join(f'"{name}"' for name in values)
