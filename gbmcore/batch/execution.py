"""Running one function over many files: in this process, on every core, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future

from gbmcore.errors import ConflictError, GbmError, InvalidInputError

MAX_PENDING_JOBS = 1024  # results and queued files held at once, whatever the size of the archive


def select_worker_count(job_count: int, worker_bytes: float) -> int:
    """Return the core count, limited so that every worker has `worker_bytes` of memory."""
    import loky
    import psutil

    return max(1, min(loky.cpu_count(), int(psutil.virtual_memory().available // worker_bytes), job_count))


def map_jobs[Job, Result](
    run_job: Callable[[Job], Result],
    jobs: Iterable[Job],
    *,
    worker_count: int,
    scheduler: str | None,
    on_crash: Callable[[Job, GbmError], Result],
) -> Iterator[Result]:
    """Yield the results in job order. `on_crash` gives that of a job that killed a cluster's workers."""
    if scheduler:
        yield from _run_on_cluster(run_job, jobs, scheduler, on_crash)
    elif worker_count == 1:
        yield from map(run_job, jobs)
    else:
        yield from _run_in_processes(run_job, jobs, worker_count)


def _run_in_processes[Job, Result](
    run_job: Callable[[Job], Result], jobs: Iterable[Job], worker_count: int
) -> Iterator[Result]:
    import loky

    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
    pool = loky.ProcessPoolExecutor(worker_count, env=one_thread)
    try:
        for _, future in _submit_ahead(pool, run_job, jobs, max_pending=4 * worker_count):
            yield future.result()
    except BrokenExecutor as error:
        raise ConflictError(
            f"One of {worker_count} workers was killed, most likely for lack of memory. Use fewer workers.",
            code="worker_killed",
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _run_on_cluster[Job, Result](
    run_job: Callable[[Job], Result],
    jobs: Iterable[Job],
    scheduler: str,
    on_crash: Callable[[Job, GbmError], Result],
) -> Iterator[Result]:
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError
    except ImportError as error:
        raise InvalidInputError(
            "A scheduler needs the 'cluster' extra: pip install \"gbm-study[cluster]\".",
            code="cluster_extra_missing",
        ) from error
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidInputError(
            f"No Dask scheduler answers at {scheduler}.", code="scheduler_unreachable"
        ) from error
    with client:
        try:
            executor = client.get_executor(pure=False)
            for job, future in _submit_ahead(executor, run_job, jobs, max_pending=MAX_PENDING_JOBS):
                try:
                    yield future.result()
                except KilledWorker:
                    reason = "Every worker that measured it was killed, most likely for lack of memory."
                    yield on_crash(job, ConflictError(reason, code="worker_killed"))
        except (CancelledError, CommClosedError) as error:
            raise ConflictError(
                f"The connection to the Dask scheduler at {scheduler} was lost. Run the command again; "
                "micrographs already written to --out are skipped.",
                code="scheduler_lost",
            ) from error


def _submit_ahead[Job, Result](
    pool: Executor, run_job: Callable[[Job], Result], jobs: Iterable[Job], *, max_pending: int
) -> Iterator[tuple[Job, Future[Result]]]:
    """Yield each job with its future, in order, while at most `max_pending` are submitted and not yielded."""
    pending: deque[tuple[Job, Future[Result]]] = deque()
    for job in jobs:
        pending.append((job, pool.submit(run_job, job)))
        if len(pending) >= max_pending:
            yield pending.popleft()
    yield from pending
