"""Creating the demo study, which opens at once, and running the process that fills it."""

import json
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import gbmcore
from gbmcore.atomic_io import write_atomically
from gbmcore.errors import ConflictError
from gbmcore.stored_keys import convert_to_stored, parse_stored, store_as
from gbmcore.study.accounts.users import add_account, list_accounts
from gbmcore.study.handle import Study, create_study, is_study, open_study
from gbmcore.study.jobs.scheduler import defer_jobs
from gbmcore.study.roles import Role, User, require_roles

PATIENT_COUNT = 42  # the cohort of Curti et al.
IMAGE_SHAPE = (384, 512)  # rendering and predicting, which take most of the time, grow with the area
TEMPORARY_DIRECTORY = "demo"  # in the study; removed when the demo is complete
DEMO_USERS = {role: User(f"Demo {role}", frozenset({role})) for role in Role}
READERS = tuple(User(f"Simulated reader {letter}", frozenset({Role.PATHOLOGIST})) for letter in "AB")


@dataclass(frozen=True)
class DemoProgress:
    patient_count: int = store_as("patients")
    image_shape: tuple[int, int] = store_as("shape")
    completed_step_count: int = store_as("steps_done", 0)
    fraction: float = store_as("fraction", 0.0)
    step: str = store_as("step", "Enrolling patients")
    failure: str | None = store_as("failure", None)


def prepare_demo(
    folder: Path, *, patients: int = PATIENT_COUNT, shape: tuple[int, int] = IMAGE_SHAPE
) -> Study:
    """Open the demo study in `folder`, or create it with `patients` patients and images of `shape`.

    Raise ConflictError if `folder` holds a real study.
    """
    study = open_study(folder) if is_study(folder) else create_study(folder, name="Demo", simulated=True)
    if not study.settings.simulated:
        raise ConflictError(
            f"{folder} holds a real study. Open it with gbm serve, or give the demo another folder.",
            code="study_not_simulated",
        )
    if not list_accounts(study):
        save_progress(study, DemoProgress(patients, shape))
        with study.transaction():
            for user in (*DEMO_USERS.values(), *READERS):
                add_account(study, user.name, user.roles)
    return study


@require_roles(*Role)
def get_demo_progress(study: Study) -> DemoProgress | None:
    """Return None for a complete demo, and for any other study."""
    try:
        return parse_stored(DemoProgress, json.loads(_get_progress_path(study).read_bytes()))
    except FileNotFoundError:
        return None


def save_progress(study: Study, progress: DemoProgress) -> None:
    with write_atomically(_get_progress_path(study)) as file:
        file.write_text(json.dumps(convert_to_stored(progress)))


def mark_demo_complete(study: Study) -> None:
    """Delete the progress file, and then the other temporary files."""
    _get_progress_path(study).unlink()
    shutil.rmtree(study.folder / TEMPORARY_DIRECTORY)


@require_roles(Role.COORDINATOR)
@contextmanager
def run_demo_filler(study: Study) -> Iterator[None]:
    """Resume filling an incomplete demo in a child process, which is terminated when the block exits."""
    if get_demo_progress(study) is None:
        yield
        return
    process = subprocess.Popen(
        [sys.executable, "-m", "gbmcore.demo.history", study.folder],
        cwd=Path(gbmcore.__file__).parents[1],
    )

    def defer_jobs_until_exit() -> None:
        # The child does the pending work itself. A measuring job would only contend for the database.
        with defer_jobs(study):
            process.wait()

    threading.Thread(target=defer_jobs_until_exit, daemon=True).start()
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def _get_progress_path(study: Study) -> Path:
    return study.folder / TEMPORARY_DIRECTORY / "progress.json"
