"""Enforcing `site_policy` by rewriting statements, since DuckDB has no row-level security.

Each table and view that a statement names is shadowed by a common table expression (CTE) of the same name
with only the site's rows. The rewrite keeps no state in the connection, so confined and unconfined statements
can share a transaction.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any, cast

import duckdb

from gbmcore.errors import PermissionDeniedError
from gbmcore.store.site_policy import ID_QUERIES, NO_ROWS, Policy, select_policy
from gbmcore.store.sql import Sql

_TOKEN = re.compile(r"'[^']*'|--.*|(?:\b(?:main|study)\.)?\w+|[();]")
_READ = re.compile(r"\s*(?:(?P<with>WITH)|SELECT|FROM)\b")
_WRITE = re.compile(
    r"\s*(?P<verb>INSERT(?: OR REPLACE)? INTO|UPDATE|DELETE FROM) (?P<table>\w+)"
    r"(?: (?:AS )?(?P<alias>[a-z]\w*))?"
)
_WRITE_KEYWORDS = {"insert", "update", "delete", "merge", ";"}


@dataclass(frozen=True)
class Schema:
    policies: Mapping[str, Policy]  # by table
    view_queries: Mapping[str, str]


def fetch_schema(sql: Sql) -> Schema:
    tables = sql.fetch_all(
        "SELECT table_name, list(column_name) AS columns FROM duckdb_columns() "
        "SEMI JOIN duckdb_tables() USING (table_oid) WHERE database_name = current_database() GROUP BY ALL"
    )
    views = sql.fetch_all(
        "SELECT view_name, sql FROM duckdb_views() WHERE database_name = current_database() AND NOT internal"
    )
    return Schema(
        {row["table_name"]: select_policy(row["table_name"], row["columns"]) for row in tables},
        {row["view_name"]: row["sql"].partition(" AS ")[2].rstrip("; \n") for row in views},
    )


class ConfinedSql(Sql):
    """Statements within the transaction of `sql` that read and write only the rows of `site`."""

    def __init__(self, sql: Sql, site: str, schema: Schema) -> None:
        super().__init__(cast(duckdb.DuckDBPyConnection, _ConfinedConnection(sql._connection, site, schema)))
        self.site, self._unconfined = site, sql

    def lift_confinement(self) -> Sql:
        return self._unconfined


@dataclass(frozen=True)
class _FetchedResult:
    description: Any
    rows: list[tuple[Any, ...]]

    def fetchall(self) -> list[tuple[Any, ...]]:
        return self.rows


class _ConfinedConnection:
    """The subset of a DuckDB connection that `Sql` uses."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, site: str, schema: Schema) -> None:
        self._connection, self._schema = connection, schema
        self._site_literal = "'" + site.replace("'", "''") + "'"  # a parameter would renumber the others
        self.register, self.unregister = connection.register, connection.unregister

    def execute(self, statement: str, parameters: Sequence[Any]) -> Any:
        match = _WRITE.match(statement) or _READ.match(statement)
        if match is None or any(
            "." in token or token in _WRITE_KEYWORDS for token in _list_tokens(statement[match.end() :])
        ):
            raise ValueError(f"Expected one read or write of unqualified tables, but got {statement!r}.")
        if match.re is _WRITE:
            return self._execute_write(match, parameters)
        return self._connection.execute(self._add_ctes(statement), parameters)

    def _execute_write(self, match: re.Match[str], parameters: Sequence[Any]) -> _FetchedResult:
        table = match["table"]
        condition = self._schema.policies[table].write_condition
        if condition == NO_ROWS:
            raise PermissionDeniedError(
                "This would change something that all sites share. Ask the coordinator of the whole study.",
                code="site_confined",
            )
        statement = f"{match['verb']} main.{match.string[match.start('table') :]}"
        if not match["verb"].startswith("INSERT"):
            statement = _add_condition(statement, self._format(condition, match["alias"] or table))
        hidden_count = self._count_rows_outside(table, condition)
        result = self._connection.execute(self._add_ctes(statement), parameters)
        fetched = _FetchedResult(result.description, result.fetchall())
        if self._count_rows_outside(table, condition) > hidden_count:
            with suppress(duckdb.InvalidInputException):  # aborts the transaction, even if a caller continues
                self._connection.execute("SELECT error('write_condition is violated')")
            raise PermissionDeniedError(
                "Your account can change only the records of its own site.", code="site_confined"
            )
        return fetched

    def _count_rows_outside(self, table: str, condition: str) -> int:
        query = f"SELECT count(*) FROM main.{table} WHERE ({self._format(condition, table)}) IS NOT TRUE"
        return self._connection.execute(self._add_ctes(query)).fetchall()[0][0]

    def _format(self, template: str, alias: str = "") -> str:
        return template.format(row=alias, site=self._site_literal)

    def _add_ctes(self, statement: str) -> str:
        """Return `statement` with a CTE for each relation that it names, directly or through a view."""
        definitions: dict[str, str] = {}
        dependencies: dict[str, set[str]] = {}
        pending = self._find_relations(statement)
        while pending:
            name = pending.pop()
            definitions[name] = self._define_relation(name)
            dependencies[name] = self._find_relations(definitions[name]) - {name}
            pending |= dependencies[name] - definitions.keys()
        if not definitions:
            return statement
        # A reference to a CTE that is defined later would resolve to the unfiltered table.
        ctes = ", ".join(
            f"{name} AS {'' if name in ID_QUERIES else 'NOT '}MATERIALIZED ({definitions[name]})"
            for name in TopologicalSorter(dependencies).static_order()
        )
        match = _READ.match(statement)
        if match and match["with"]:
            return f"WITH {ctes}, {statement[match.end() :]}"
        return f"WITH {ctes} {statement}"

    def _find_relations(self, statement: str) -> set[str]:
        """Return a superset of the relations that `statement` reads: a column can have a table's name."""
        names = ID_QUERIES.keys() | self._schema.policies.keys() | self._schema.view_queries.keys()
        return names.intersection(_list_tokens(statement))

    def _define_relation(self, name: str) -> str:
        if policy := self._schema.policies.get(name):
            return self._format(
                f"SELECT {policy.columns} FROM main.{name} WHERE {policy.read_condition}", name
            )
        return self._format(ID_QUERIES[name]) if name in ID_QUERIES else self._schema.view_queries[name]


def _find_tokens(statement: str) -> Iterator[re.Match[str]]:
    """Yield the words, parentheses and semicolons outside string literals and comments."""
    return (match for match in _TOKEN.finditer(statement) if match[0][0] not in "'-")


def _list_tokens(statement: str) -> list[str]:
    return [match[0].lower() for match in _find_tokens(statement)]


def _add_condition(statement: str, condition: str) -> str:
    """Return the UPDATE or DELETE `statement` with `condition` added to its top-level WHERE clause."""
    depth, where_end, clause_end = 0, None, len(statement)
    for match in _find_tokens(statement):
        depth += (match[0] == "(") - (match[0] == ")")
        if depth == 0 and match[0].upper() == "WHERE":
            where_end = match.end()
        elif depth == 0 and match[0].upper() == "RETURNING":
            clause_end = match.start()
    head, returning = statement[:clause_end], statement[clause_end:]
    if where_end is None:
        return f"{head}\nWHERE {condition} {returning}"
    return f"{head[:where_end]} ({head[where_end:]}\n) AND {condition} {returning}"
