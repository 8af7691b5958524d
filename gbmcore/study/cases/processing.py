"""Measuring a case's images and reading their scale bars in a thread of the server, for a waiting user.

A measuring job would do the first too, but its process takes seconds to start.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gbmcore.errors import GbmError
from gbmcore.imaging.bar_reading import load_recognizer, read_scale_bar
from gbmcore.store import scale_bars
from gbmcore.study.annotation.pixels import find_image, load_pixels
from gbmcore.study.cases.access import CASE_ROLES
from gbmcore.study.cases.images import CaseImage, fetch_images_by_biopsy
from gbmcore.study.handle import Study
from gbmcore.study.jobs.on_demand import preload_model, process_images
from gbmcore.study.jobs.scheduler import defer_jobs
from gbmcore.study.roles import AUTOMATIC, require_roles

UPLOAD_POLL_S = 0.02
UNEXPECTED_ERROR = "An unexpected error is shown in the server's terminal."

type _Step = Callable[[Study, int], None]

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """The state of one case's worker thread, which updates it."""

    is_running: bool = True
    step_count: int = 0  # increases whenever there is something new to show
    errors: dict[int, str] = field(default_factory=dict)  # by image id
    upload: threading.Thread | None = None
    revision: int | None = None  # of the study, when the worker last looked for work
    thread: threading.Thread | None = None

    def join(self) -> None:
        """Wait until the worker has ended."""
        if self.thread:
            self.thread.join()


_progress_by_case: dict[tuple[Path, str | None, int], Progress] = {}  # by directory, site and biopsy id
_lock = threading.Lock()


@require_roles(*CASE_ROLES)
def start_processing(study: Study, biopsy_id: int, *, upload: threading.Thread | None = None) -> Progress:
    """Start the case's worker, unless it is running or the study is unchanged since it ended.

    The worker also processes the images that the thread `upload` adds while it lives.
    """
    with _lock:
        progress = _progress_by_case.get((study.folder, study.user.site, biopsy_id))
        if progress and (progress.is_running or (progress.revision == study.revision() and not upload)):
            progress.upload = upload or progress.upload
            return progress
        progress = _progress_by_case[study.folder, study.user.site, biopsy_id] = Progress(upload=upload)
        # Not a daemon: the interpreter must not exit inside a call to DuckDB or ONNX Runtime.
        progress.thread = threading.Thread(
            target=_run_worker, args=(study, biopsy_id, progress), daemon=False
        )
        progress.thread.start()
        return progress


@require_roles(*CASE_ROLES)
def get_progress(study: Study, biopsy_id: int) -> Progress | None:
    return _progress_by_case.get((study.folder, study.user.site, biopsy_id))


@require_roles(*CASE_ROLES)
def start_warm_up(study: Study) -> None:
    """Load the model and the text recognizer in a thread, once per process, before an upload needs them."""
    _start_warm_up_once(study.with_user(AUTOMATIC))


def store_bar_reading(study: Study, image_id: int) -> None:
    """Search the image for a scale bar, read its label, and store the outcome. No scale is changed."""
    image = find_image(study, image_id)
    reading = read_scale_bar(load_pixels(study, image), image.caption_box)
    with study.transaction() as sql:
        if reading is None:
            scale_bars.insert_scale_bar(sql, image_id, None, None, None)
        else:
            nm_per_px = reading.pixel_size.nm_per_px if reading.pixel_size else None
            scale_bars.insert_scale_bar(sql, image_id, reading.crop_box.edges, reading.label, nm_per_px)


@cache
def _start_warm_up_once(study: Study) -> None:
    def warm_up() -> None:
        with suppress(GbmError):  # the worker reports a damaged model
            preload_model(study)
        load_recognizer()

    threading.Thread(target=warm_up, daemon=False).start()


def _run_worker(study: Study, biopsy_id: int, progress: Progress) -> None:
    try:
        with defer_jobs(study):
            _process_case(study, biopsy_id, progress)
    except Exception:  # such as a full disk; the page's own queries report it
        log.exception("Processing failed for biopsy_id=%d.", biopsy_id)
    finally:
        progress.is_running = False


def _process_case(study: Study, biopsy_id: int, progress: Progress) -> None:
    """Take one step at a time until none is left. A step is tried once for the same inputs."""
    attempted: set[tuple[_Step, str]] = set()
    while True:
        upload = progress.upload
        is_uploading = upload is not None and upload.is_alive()
        progress.revision = study.revision()
        with study.read_transaction() as sql:
            images = fetch_images_by_biopsy(sql, [biopsy_id])[biopsy_id]
        steps = _list_steps(images, read_bars=not is_uploading)
        if steps := [(step, image) for step, image in steps if (step, repr(image.row)) not in attempted]:
            step, image = steps[0]
            attempted.add((step, repr(image.row)))
            _run_step(study, step, image.image_id, progress)
        elif upload and is_uploading:
            progress.step_count += any(image.pixel_size is None for image in images)
            while upload.is_alive() and study.revision() == progress.revision:
                upload.join(UPLOAD_POLL_S)
        else:
            with _lock:
                if progress.upload is upload and progress.revision == study.revision():
                    progress.is_running = False
                    return


def _list_steps(images: list[CaseImage], *, read_bars: bool) -> list[tuple[_Step, CaseImage]]:
    """Return the pending steps, most urgent first: overlays, bars that give a scale, then the other bars."""
    steps: list[tuple[_Step, CaseImage]] = [
        (_measure_image, image) for image in images if image.row["is_pending"]
    ]
    if read_bars:
        unread = [image for image in images if image.is_bar_pending]
        unread.sort(key=lambda image: image.pixel_size is not None)
        steps += [(store_bar_reading, image) for image in unread]
    return steps


def _measure_image(study: Study, image_id: int) -> None:
    process_images(study, [image_id])


def _run_step(study: Study, step: _Step, image_id: int, progress: Progress) -> None:
    try:
        step(study, image_id)
    except GbmError as error:
        progress.errors[image_id] = str(error)
    except Exception:  # one image must not stop the others
        log.exception("Processing failed for image_id=%d.", image_id)
        progress.errors[image_id] = UNEXPECTED_ERROR
    progress.step_count += 1
