"""Running `gbm` in a new process, and measuring its wall-clock time and peak memory."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

POLL_INTERVAL_S = 0.02


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float  # of the command and its workers together
    output: str

    @property
    def results(self) -> list[dict]:
        return [json.loads(line) for line in self.output.splitlines()]


def run_gbm(*arguments: object) -> Run:
    command = [sys.executable, "-c", "from gbmcore.cli import app; app()", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
            time.sleep(POLL_INTERVAL_S)
        seconds = time.perf_counter() - started
        output.seek(0)
        return Run(seconds, peak / 1e6, output.read())
