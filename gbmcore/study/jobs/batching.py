"""Processing a batch of images between two transactions."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from gbmcore.study.faults import run_isolated
from gbmcore.study.handle import Study

# A batch costs about 0.2 s of queries. A longer one delays the measurement of a mask that was just saved.
BATCH_S = 2.0
BATCH_IMAGES = 16


def process_batch(
    study: Study,
    tasks: Sequence[tuple[int, Callable[[], None]]],
    *,
    scored_model_id: int | None = None,
    worker_count: int = 1,
) -> int:
    """Pass each (image_id, task) to `run_isolated` until BATCH_S has elapsed, and return how many ran.

    With a `worker_count` over 1, that many run at once, in threads.
    """
    deadline = time.monotonic() + BATCH_S

    def run_task(index: int) -> bool:
        # The deadline applies to whole groups of tasks, so that no worker is idle during the last one.
        if not is_group_started.setdefault(index // worker_count, time.monotonic() <= deadline):
            return False
        run_isolated(study, *tasks[index], scored_model_id=scored_model_id)
        return True

    is_group_started: dict[int, bool] = {}
    if worker_count == 1:
        return sum(map(run_task, range(len(tasks))))
    with ThreadPoolExecutor(worker_count) as pool:
        return sum(pool.map(run_task, range(len(tasks))))
