"""A job's directory, through which its process is started, monitored and stopped without the database."""

import json
import math
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

import gbmcore
from gbmcore.atomic_io import write_atomically
from gbmcore.segmentation.training.progress import TrainingProgress
from gbmcore.store import jobs as stored
from gbmcore.stored_keys import convert_to_stored, parse_stored

POLL_INTERVAL_S = 0.2
LOG_TAIL_BYTES = 20_000  # about 200 lines, enough for a traceback
WORKER_MODULE = "gbmcore.study.jobs.worker"
_LOG_NAME, _PROGRESS_NAME, _DEVICE_REPORT_NAME = "log.txt", "progress.jsonl", "device.txt"


@dataclass(frozen=True)
class JobDirectory:
    study_directory: Path
    job_id: int

    @property
    def path(self) -> Path:
        return stored.get_job_directory(self.study_directory, self.job_id)

    @property
    def lock(self) -> FileLock:
        return stored.create_process_lock(self.path)

    def launch(self) -> None:
        """Start the job's process in its own process group, so that signals to the caller do not end it."""
        for directory in (self.path.parent, self.path):  # without parents=True, which recreates a lost study
            directory.mkdir(exist_ok=True)
        (self.path / stored.STARTUP_MARKER).touch()
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with (self.path / _LOG_NAME).open("ab") as log_file:
            process = subprocess.Popen(
                [sys.executable, "-u", "-m", WORKER_MODULE, self.study_directory, str(self.job_id)],
                cwd=Path(gbmcore.__file__).parents[1],
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                process_group=0,  # not a new session, which Linux's autogroup schedules ignoring niceness
                creationflags=flags,
            )
        (self.path / "pid").write_text(str(process.pid))

        def reap_process() -> None:
            process.wait()
            self.remove_startup_marker()

        threading.Thread(target=reap_process, daemon=True).start()

    def remove_startup_marker(self) -> None:
        """Leave liveness to the process lock. The job calls this once it holds that lock."""
        (self.path / stored.STARTUP_MARKER).unlink(missing_ok=True)

    def is_alive(self) -> bool:
        return stored.is_process_alive(self.path)

    def request_stop(self) -> None:
        stored.request_stop(self.path)

    def wait_for_stop(self, directory_timeout_s: float) -> None:
        """Block until a stop is requested, or the job directory is missing for `directory_timeout_s`."""
        while self.wait_for_directory(directory_timeout_s) and not (self.path / stored.STOP_MARKER).exists():
            time.sleep(POLL_INTERVAL_S)

    def wait_for_directory(self, timeout_s: float = math.inf) -> bool:
        """Block until the job directory exists. Return False if `timeout_s` elapses first."""
        deadline = time.monotonic() + timeout_s
        while not self.path.is_dir():
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_INTERVAL_S)
        return True

    def append_progress(self, progress: TrainingProgress) -> None:
        self.wait_for_directory()
        with (self.path / _PROGRESS_NAME).open("a", encoding="utf-8") as file:
            file.write(json.dumps(convert_to_stored(progress)) + "\n")

    def read_progress(self) -> list[TrainingProgress]:
        """Return one record per epoch, ignoring a last line that is still being written."""
        complete_lines = self._read_text(_PROGRESS_NAME).split("\n")[:-1]
        return [parse_stored(TrainingProgress, json.loads(line)) for line in complete_lines]

    def write_device_report(self, text: str) -> None:
        self.wait_for_directory()
        with write_atomically(self.path / _DEVICE_REPORT_NAME) as path:
            path.write_text(text, encoding="utf-8")

    def read_device_report(self) -> str | None:
        return self._read_text(_DEVICE_REPORT_NAME) or None

    def read_log(self) -> str:
        path = self.path / _LOG_NAME
        return path.read_bytes()[-LOG_TAIL_BYTES:].decode(errors="replace") if path.exists() else ""

    def _read_text(self, name: str) -> str:
        path = self.path / name
        return path.read_text(encoding="utf-8") if path.exists() else ""
