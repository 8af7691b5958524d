"""Sharing one DuckDB file between processes, although DuckDB admits only one at a time.

Connecting takes tens of milliseconds, so a process keeps its connection, shared by its threads, until it is
idle or another process requests the file. A process requests it by holding the queue lock while it waits for
the access lock. The operating system releases both locks when a process dies.

Users wait for a server's writes, so a server has high priority: it polls more often, and keeps the connection
through short gaps between writes, where a handover would cost more than the writes themselves.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from gbmcore.errors import ConflictError
from gbmcore.store.permissions import is_read_only

POLL_INTERVAL_S = 0.005
TIME_SLICE_S = 0.1  # a busy process keeps the file this long while another waits
PRIORITY_TIME_SLICE_S, MAX_WRITE_GAP_S = 1.0, 0.2
QUEUE_POLL_INTERVAL_S = 0.05
IDLE_POLL_INTERVAL_S = 0.03  # each poll takes the GIL from whatever the process is computing
IDLE_TIMEOUT_S = 3.0
LOCK_TIMEOUT_S = 120.0

# The tables are small and the views deeply nested, so planning a query costs more than running it. Each of
# these passes traverses the whole plan, and pays off only on large scans.
DISABLED_OPTIMIZERS = (
    "aggregate_function_rewriter aggregate_reuse column_lifetime common_aggregate common_subexpressions "
    "compressed_materialization duplicate_groups expression_rewriter filter_pullup join_elimination "
    "join_filter_pushdown late_materialization outer_join_simplification partial_aggregate_pushdown "
    "projection_placement projection_pullup regex_range reorder_filter row_group_pruner scalar_fn_pushdown "
    "self_join_aggregate statistics_propagation top_n_window_elimination type_pushdown window_self_join"
)
CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "storage_compatibility_version": "v1.4.0",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,  # the tables are small, and waking other threads costs more than they save
    "disabled_optimizers": DISABLED_OPTIMIZERS.replace(" ", ","),
    "memory_limit": "512MB",
    "fsync_mode": "FULL" if sys.platform == "darwin" else "STANDARD",  # FULL commits with F_FULLFSYNC
}


class ConnectionLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._access_lock = FileLock(path.with_name("turn.lock"), thread_local=False)
        self._queue_lock = FileLock(path.with_name("queue.lock"), thread_local=False)
        self._condition = threading.Condition()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._cursor_count = 0
        self._is_closing = False
        self._last_use = self._last_write = 0.0
        self.is_high_priority = False

    @contextmanager
    def open_cursor(self, *, nested: bool = False) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield a cursor for the calling thread. `nested` is true if that thread already has one."""
        if is_read_only(self._path) and self._connection is None:
            # The lock files cannot be written. DuckDB's own shared lock keeps writers out meanwhile.
            with duckdb.connect(self._path, read_only=True, config=CONFIG) as connection:
                yield connection
            return
        with self._condition:
            self._condition.wait_for(lambda: nested or not self._is_closing)
            cursor = (self._connection or self._connect()).cursor()
            self._cursor_count += 1
        try:
            with cursor:
                yield cursor
        finally:
            with self._condition:
                self._cursor_count -= 1
                self._last_use = time.monotonic()
                self._condition.notify_all()

    @contextmanager
    def keep_closed(self) -> Iterator[None]:
        """Keep the file closed in every process, so that it can be replaced."""
        with self._condition:
            self._disconnect()
            self._acquire_access_lock()
            try:
                yield
            finally:
                self._access_lock.release()

    def record_write(self) -> None:
        self._last_write = time.monotonic()

    def release(self) -> None:
        with self._condition:
            self._disconnect()

    def _acquire_access_lock(self) -> None:
        if not self._path.is_file():  # DuckDB would create an empty database
            raise ConflictError(
                f"The study in {self._path.parent} has been moved or removed. Open it at its new location.",
                code="study_moved",
            )
        try:
            with self._queue_lock.acquire(
                LOCK_TIMEOUT_S,
                poll_interval=POLL_INTERVAL_S if self.is_high_priority else QUEUE_POLL_INTERVAL_S,
            ):
                self._access_lock.acquire(LOCK_TIMEOUT_S, poll_interval=POLL_INTERVAL_S)
        except Timeout as error:
            raise ConflictError(
                f"Another program has locked the study for {LOCK_TIMEOUT_S:.0f} s. Try again.",
                code="lock_timeout",
            ) from error

    def _connect(self) -> duckdb.DuckDBPyConnection:
        self._acquire_access_lock()
        try:
            self._connection = duckdb.connect(self._path, config=CONFIG)
        except BaseException:
            self._access_lock.release()
            raise
        threading.Thread(target=self._disconnect_when_due, args=(self._connection,), daemon=True).start()
        return self._connection

    def _disconnect_when_due(self, connection: duckdb.DuckDBPyConnection) -> None:
        connected_at, idle_s = time.monotonic(), 0.0
        while True:
            time.sleep(IDLE_POLL_INTERVAL_S if idle_s > TIME_SLICE_S else 2 * POLL_INTERVAL_S)
            with self._condition:
                if self._connection is not connection:
                    return
                now = time.monotonic()
                idle_s = 0.0 if self._cursor_count else now - self._last_use
                if self.is_high_priority and now - self._last_write < MAX_WRITE_GAP_S:
                    is_slice_over = now - connected_at > PRIORITY_TIME_SLICE_S
                else:
                    is_slice_over = idle_s > POLL_INTERVAL_S or now - connected_at > TIME_SLICE_S
                if idle_s > IDLE_TIMEOUT_S or (is_slice_over and self._is_requested()):
                    self._disconnect()

    def _is_requested(self) -> bool:
        if not self._path.exists():  # locking would recreate a moved directory
            return True
        try:
            with self._queue_lock.acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _disconnect(self) -> None:
        while self._cursor_count:
            self._is_closing = True
            self._condition.wait()
        connection, self._connection = self._connection, None
        self._is_closing = False
        self._condition.notify_all()
        if connection is not None:
            try:
                connection.close()
            finally:
                self._access_lock.release()
