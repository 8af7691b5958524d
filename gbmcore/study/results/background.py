"""Slow statistics, computed on worker threads and cached by the content of their inputs."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from gbmcore.study.results.caching import compute_digest

MAX_CACHED_RESULTS = 8


class BackgroundTask[Result]:
    """Decorates a pure function with its own worker thread and an LRU cache of futures."""

    def __init__(self, compute: Callable[..., Result]) -> None:
        self._compute = compute
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix=compute.__name__)
        self._lock = threading.Lock()
        self._results: OrderedDict[str, Future[Result]] = OrderedDict()
        self._cancellable: Future[Result] | None = None

    def start(self, *inputs: object, required: bool) -> Future[Result]:
        """Return the future of the result for `inputs`.

        Unless `required`, a task that has not started is cancelled by the next call with other inputs, so
        that the queue stays bounded while the study changes.
        """
        key = compute_digest(inputs)
        with self._lock:
            future = self._results.get(key)
            if future is None or future.cancelled():
                if self._cancellable:
                    self._cancellable.cancel()
                future = self._cancellable = self._results[key] = self._worker.submit(self._compute, *inputs)
            if required and future is self._cancellable:
                self._cancellable = None
            self._results.move_to_end(key)
            if len(self._results) > MAX_CACHED_RESULTS:
                self._results.popitem(last=False)
        return future
