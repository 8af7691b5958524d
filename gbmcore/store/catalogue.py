"""Finding stored files and references in every table, by the schema's column naming conventions."""

from typing import TypedDict

from gbmcore.store.sql import Sql

OWNERS = {
    "patient_id": "patients",
    "biopsy_id": "biopsies",
    "image_id": "images",
    "slide_id": "slides",
    "mask_id": "masks",
    "model_id": "models",
}


class ColumnRow(TypedDict):
    table_name: str
    column_name: str


class FileRow(TypedDict):
    name: str
    image_id: int | None


def find_columns(sql: Sql, pattern: str) -> list[tuple[str, str]]:
    """Return (table, column) for each column whose whole name matches the regular expression `pattern`."""
    rows = sql.fetch_all(
        "SELECT table_name, column_name FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_oid) "
        "WHERE database_name = current_database() AND regexp_full_match(column_name, ?) ORDER BY ALL",
        pattern,
        row_type=ColumnRow,
    )
    return [(row["table_name"], row["column_name"]) for row in rows]


def fetch_referenced_files(sql: Sql) -> dict[str, int | None]:
    """Map the name of each referenced file to the id of its image, if it has one."""
    image_tables = {table for table, _ in find_columns(sql, "image_id")}
    selects = [
        f"SELECT {column} AS name, {'image_id' if table in image_tables else 'NULL'} AS image_id FROM {table}"
        for table, column in find_columns(sql, ".*_file")
    ]
    rows = sql.fetch_all(f"FROM ({' UNION ALL '.join(selects)}) WHERE name IS NOT NULL", row_type=FileRow)
    return {row["name"]: row["image_id"] for row in rows}


def find_broken_references(sql: Sql) -> list[str]:
    faults = []
    for table, key in find_columns(sql, "|".join(OWNERS)):
        if table == "audit":  # its tombstones outlive their patients
            continue
        count = sql.fetch_value(
            f"SELECT count({key}) FROM (FROM {table} child ANTI JOIN {OWNERS[key]} parent USING ({key}))"
        )
        if count:
            faults.append(f"{count} rows of {table} point to {OWNERS[key]} that do not exist.")
    return faults


def scan_all_tables(sql: Sql) -> None:
    """Read every table, so that DuckDB verifies each block's checksum and raises on a corrupt one."""
    for table in sorted({table for table, _ in find_columns(sql, ".*")}):
        sql.execute(f"SELECT bit_xor(hash(COLUMNS(*))) FROM {table}")
