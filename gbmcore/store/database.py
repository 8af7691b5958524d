"""A study's database: write transactions, snapshot reads and a revision counter."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import duckdb

from gbmcore.atomic_io import DISK_FULL_ERRNOS, replace_atomically, translate_disk_full_errors
from gbmcore.errors import InvalidFileError, InvalidInputError
from gbmcore.store.confinement import ConfinedSql, Schema, fetch_schema
from gbmcore.store.connection_lock import CONFIG, ConnectionLock
from gbmcore.store.permissions import require_writable
from gbmcore.store.sql import Sql

DATABASE_NAME = "study.duckdb"
# A wrong checksum is raised as the plain base class; its other subclasses are faults in our SQL.
_STORAGE_ERRORS = (duckdb.Error, duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)
# DuckDB reports the operating system's message and no errno. The last one is Windows's ERROR_DISK_FULL.
_DISK_FULL_MESSAGES = (*map(os.strerror, DISK_FULL_ERRNOS), "not enough space on the disk")


class _ThreadState(threading.local):
    """The thread's open transaction, which a nested use case joins."""

    sql: Sql | None = None
    is_writing = False


class Database:
    """A study's DuckDB file. Use `get_database`, since a process must have only one per directory."""

    def __init__(self, directory: Path) -> None:
        if "?" in str(directory).removeprefix("\\\\?"):  # DuckDB parses the rest as a URL query
            raise InvalidInputError(
                f"The path {directory} contains a question mark, which is not supported.",
                code="invalid_study_path",
            )
        self.path = directory / DATABASE_NAME
        self._revision = directory / "revision"
        self._connection_lock = ConnectionLock(self.path)
        self._write_lock = threading.Lock()
        self._state = _ThreadState()
        self._schema: Schema | None = None  # constant, since migrations precede any confined use
        self.is_upgrade_pending = False  # opened while it could not be written
        atexit.register(self.release)

    def create(self) -> None:
        with self._translate_errors():
            duckdb.connect(self.path, config=CONFIG).close()

    @contextmanager
    def read_transaction(self) -> Iterator[Sql]:
        """Yield a read-only snapshot. It blocks other processes, so do long computations outside it."""
        if self._state.sql is not None:
            yield self._state.sql
            return
        with self._translate_errors(), self._connection_lock.open_cursor() as connection:
            connection.execute("BEGIN TRANSACTION READ ONLY")
            with self._bind_to_thread(Sql(connection), is_writing=False) as sql:
                yield sql

    @contextmanager
    def transaction(self, *, quiet: bool = False) -> Iterator[Sql]:
        """Yield an atomic transaction that is durable on exit. `quiet` leaves the revision unchanged."""
        if self._state.sql is not None and self._state.is_writing:
            yield self._state.sql
            return
        require_writable(self.path)
        nested = self._state.sql is not None
        with (
            self._translate_errors(),
            self._connection_lock.open_cursor(nested=nested) as connection,
            self._write_lock,
        ):
            self._connection_lock.record_write()
            connection.begin()
            with self._bind_to_thread(Sql(connection), is_writing=True) as sql:
                try:
                    yield sql
                except BaseException:
                    connection.rollback()
                    raise
            if not quiet:
                self._increment_revision()  # the process may be killed just after the commit
            connection.commit()
            if not quiet:
                self._increment_revision()

    @contextmanager
    def confine(self, transaction: AbstractContextManager[Sql], site: str | None) -> Iterator[Sql]:
        """Enter `transaction`, and yield it restricted to the rows of `site`, unless that is None."""
        with transaction as sql:
            if site is None:
                yield sql
            else:
                self._schema = self._schema or fetch_schema(sql)
                yield ConfinedSql(sql, site, self._schema)

    def revision(self) -> int:
        """Return a counter that increases whenever any process changes the study. Costs one `stat`."""
        return self._revision.stat().st_size if self._revision.exists() else 0

    def set_high_priority(self) -> None:
        """Give this process's writes priority over other processes, as a server needs."""
        self._connection_lock.is_high_priority = True

    def release(self) -> None:
        """Close the file, so that the directory can be moved or copied. The next use reopens it."""
        self._connection_lock.release()

    def copy_to(self, target: Path) -> None:
        """Write a consistent copy of the live rows to `target`."""
        with self._translate_errors(), self._connection_lock.open_cursor() as connection:
            _copy_database(connection, target)

    def compact(self) -> None:
        """Rewrite the file, which removes the deleted values that remain in its free blocks."""
        compacted = self.path.with_name("compacting.duckdb")
        with self._translate_errors(), self._connection_lock.keep_closed():
            compacted.unlink(missing_ok=True)
            with duckdb.connect(self.path, config=CONFIG) as connection:
                connection.execute("CHECKPOINT")
                _copy_database(connection, compacted)
            replace_atomically(compacted, self.path)

    def _increment_revision(self) -> None:
        with self._revision.open("ab") as revision:
            revision.write(b".")

    @contextmanager
    def _bind_to_thread(self, sql: Sql, *, is_writing: bool) -> Iterator[Sql]:
        outer = self._state.sql, self._state.is_writing
        self._state.sql, self._state.is_writing = sql, is_writing
        try:
            yield sql
        finally:
            self._state.sql, self._state.is_writing = outer

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with translate_disk_full_errors():
                yield
        except duckdb.Error as error:
            if type(error) not in _STORAGE_ERRORS:
                raise
            if self._state.sql is None:
                self.release()  # DuckDB refuses all work after a failed write until it is reopened
            is_disk_full = any(text in str(error) for text in _DISK_FULL_MESSAGES)
            raise InvalidFileError(
                "The study's database could not be read or written, so nothing was changed. Check that "
                "the disk has room and that no other program has the file open. If the file is corrupt, "
                f"restore a backup. ({error})",
                code="disk_full" if is_disk_full else "database_unavailable",
            ) from error


def _copy_database(connection: duckdb.DuckDBPyConnection, target: Path) -> None:
    quoted = str(target).replace("'", "''")  # ATTACH takes no parameter
    connection.execute(f"ATTACH '{quoted}' AS duplicate (READ_WRITE)")
    try:
        connection.execute("COPY FROM DATABASE study TO duplicate")
    finally:
        connection.execute("DETACH duplicate")


_databases: dict[Path, Database] = {}


def get_database(directory: Path) -> Database:
    """Return the process's single `Database` for the resolved `directory`."""
    return _databases.get(directory) or _databases.setdefault(directory, Database(directory))


@contextmanager
def open_temporary_database(directory: Path) -> Iterator[Database]:
    """Yield the `Database` of a staging directory, then close it and drop it from the registry."""
    database = get_database(directory)
    try:
        yield database
    finally:
        del _databases[directory]
        atexit.unregister(database.release)
        database.release()
