"""The study format's version, and the migrations that lead to it.

`migrations/<n>/*.sql` take a study from format n - 1 to n, in the order of their names.
"""

from pathlib import Path

import duckdb

from gbmcore.atomic_io import write_atomically
from gbmcore.errors import InvalidFileError
from gbmcore.store.database import Database
from gbmcore.store.permissions import require_writable
from gbmcore.store.sql import Sql

MIGRATIONS = Path(__file__).with_name("migrations")
BACKUPS = "backups"


def migrate_database(database: Database, *, migrations: Path = MIGRATIONS) -> None:
    """Back up `database`, then migrate it to the latest format in one transaction."""
    latest_version = max(int(path.name) for path in migrations.iterdir() if path.name.isdigit())
    try:
        with database.read_transaction() as sql:
            version = fetch_format_version(sql)
    except duckdb.SerializationException as error:
        raise _create_too_new_error() from error
    if version > latest_version:
        database.release()
        raise _create_too_new_error()
    if version == latest_version:
        return
    require_writable(database.path)
    if version:
        with write_atomically(database.path.parent / BACKUPS / f"format-{version}.duckdb") as copy:
            database.copy_to(copy)
    with database.transaction() as sql:
        sql.execute("CREATE TABLE IF NOT EXISTS formats (format INTEGER NOT NULL)")
        # Read the version again, since another process may have migrated the study meanwhile.
        for number in range(fetch_format_version(sql) + 1, latest_version + 1):
            for script in sorted((migrations / str(number)).glob("*.sql")):
                sql.execute(script.read_text(encoding="utf-8"))
            sql.insert("formats", format=number)
    database.release()  # checkpoints the write-ahead log


def fetch_format_version(sql: Sql) -> int:
    if not sql.fetch_value("SELECT count(*) FROM duckdb_tables() WHERE table_name = 'formats'"):
        return 0
    return sql.fetch_value("SELECT coalesce(max(format), 0) FROM formats")


def count_unchecked_images(sql: Sql) -> int:
    """Return how many images of a format 1 study have still to be compared with their original files."""
    return sql.fetch_value("SELECT count(*) FROM unchecked_images")


def _create_too_new_error() -> InvalidFileError:
    return InvalidFileError(
        "This study was saved by a newer GBM Study. Update GBM Study to open it; nothing was changed.",
        code="study_format_too_new",
    )
