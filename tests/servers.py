"""Real servers that start quickly, because they fork from a process that has imported the libraries."""

import gc
import multiprocessing
import os
import subprocess
import threading
from unittest import mock

from benchmarks.support.browser import GBM, Server, find_free_port

# Platforms whose default start method is "spawn" ignore this, and import the modules for each server.
multiprocessing.set_forkserver_preload(
    [
        __name__,
        "gbmcore.cli",
        "gbmcore.reports.export",
        "gbmcore.study.jobs.scheduler",
        "plotly.express",
        "scipy.stats",
        "sklearn.svm",
        "streamlit.web.server.starlette",
        "uvicorn",
    ]
)
_released_ports = []


class _ServerProcess(multiprocessing.Process):
    """A process with the methods of `subprocess.Popen` that `Server` calls."""

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        if self.is_alive():
            raise subprocess.TimeoutExpired(self.name, timeout)


def _run_command(arguments, log_path, has_scheduler):
    from gbmcore.cli import app

    gc.freeze()  # a collection would copy every page that the fork shares
    os.chdir(log_path.parent)
    with log_path.open("ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    if not has_scheduler:
        mock.patch("gbmcore.study.jobs.scheduler.start_scheduler", return_value=threading.Event()).start()
    app(arguments)


class ForkedServer(Server):
    """`gbm serve`. With `has_scheduler=False` it starts no measuring job, so a test calls `catch_up`.

    It takes the port of an earlier server, so that Chromium reuses the scripts that it has cached.
    """

    def __init__(self, study_directory=None, *, has_scheduler=True, **options):
        port = _released_ports.pop() if _released_ports else find_free_port()
        super().__init__(study_directory, port=port, **options)
        self._has_scheduler = has_scheduler

    def __exit__(self, *_):
        super().__exit__()
        _released_ports.append(self.port)

    def launch_process(self):
        process = _ServerProcess(
            target=_run_command, args=(self.command[len(GBM) :], self.log_path, self._has_scheduler)
        )
        self.log_path.touch()
        process.start()
        return process
