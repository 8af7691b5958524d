"""Inspecting and measuring files and directories with no study, on every core or on a cluster."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from gbmcore.batch.execution import map_jobs, select_worker_count
from gbmcore.batch.measure_file import MEASURE_FIELDS, FileResult, MeasureRequest, inspect_file, measure_file
from gbmcore.batch.outputs import compute_output_stems
from gbmcore.errors import GbmError, InvalidFileError, InvalidInputError
from gbmcore.imaging import MICROGRAPH_SUFFIXES, PixelSize, find_micrographs, read_mask, read_micrograph
from gbmcore.imaging.discovery import normalize_path
from gbmcore.morphometry import METHODS

Paths = str | Path | Iterable[str | Path]
Job = tuple[Path, MeasureRequest, Path | None]

MIN_FILES_FOR_WORKERS = 12  # fewer files are done before the workers would have started
# The memory of one worker: a fixed part, and a part proportional to the file size.
WORKER_BYTES, WORKER_BYTES_PER_FILE_BYTE = 300e6, 25

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch[Result]:
    """One result for each of `files`, in order, computed lazily during iteration."""

    files: list[Path]
    generate_results: Callable[[], Iterator[Result]]

    def __iter__(self) -> Iterator[Result]:
        return self.generate_results()

    def __len__(self) -> int:
        return len(self.files)


def inspect_files(paths: Paths) -> Batch[FileResult]:
    """Read the size, stated scale and scale bar of each micrograph in `paths`, which may be directories."""
    _, files = find_input_files(paths)
    return Batch(files, lambda: map(inspect_file, files))


def measure_files(
    paths: Paths,
    *,
    model: str | Path | None = None,
    mask: str | Path | None = None,
    mask_class: str | int | None = None,
    nm_per_px: float | None = None,
    override_scale: bool = False,
    scale_from_bar: bool = False,
    method: str = "subpixel",
    out: str | Path | None = None,
    csv: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Batch[FileResult]:
    """Measure each micrograph in `paths`, segmented by `model` (the starter by default) or by `mask`.

    An invalid file gives a result with a `reason_code`; only invalid options raise. Masks and overlays are
    written to the directory `out`. The table `csv` is written when the iteration ends. With
    `scale_from_bar`, a clear scale bar supplies a missing scale and must agree with any other.
    """
    if method not in METHODS:
        raise InvalidInputError(
            f"The thickness method must be {' or '.join(METHODS)}, not {method!r}.", code="unknown_method"
        )
    if model and mask:
        raise InvalidInputError("Give a model or a mask, not both.", code="model_and_mask")
    if mask_class is not None and not mask:
        raise InvalidInputError(
            "A mask class selects a class of a mask file, so give the mask too.",
            code="mask_class_without_mask",
        )
    mask_class = None if mask_class is None else str(mask_class)
    input_paths, files = find_input_files(paths)
    model, mask = (normalize_path(Path(path)) if path else None for path in (model, mask))
    files = [file for file in files if normalize_path(file) != mask or file in input_paths]
    request = MeasureRequest(
        model,
        mask,
        parse_scale_option(nm_per_px, override_scale),
        override_scale,
        method,
        mask_class,
        scale_from_bar=scale_from_bar,
    )
    if mask:
        _require_single_image(files, mask, mask_class)
    else:
        request.load_model()
    output_directory = create_output_directory(Path(out)) if out else None
    stems = [
        output_directory and output_directory / stem for stem in compute_output_stems(files, input_paths)
    ]

    def generate_results() -> Iterator[FileResult]:
        worker_count = workers or _select_worker_count(files)
        is_serial = worker_count == 1 and not scheduler
        job_request = request if is_serial else replace(request, threads=1)
        jobs = ((file.absolute(), job_request, stem) for file, stem in zip(files, stems, strict=True))
        results = map_jobs(
            _measure_job,
            jobs,
            worker_count=worker_count,
            scheduler=scheduler,
            on_crash=lambda job, error: convert_exception(job[0], error),
        )
        with _open_table(csv) as add_row:
            for result, file in zip(results, files, strict=True):
                named = replace(result, file=str(file))
                add_row(named)
                yield named

    return Batch(files, generate_results)


def _open_table(path: str | Path | None) -> AbstractContextManager[Callable[[object], None]]:
    if path is None:
        return nullcontext(lambda _result: None)
    from gbmcore.spreadsheets import open_csv_writer

    return open_csv_writer(Path(path), MEASURE_FIELDS)


def parse_scale_option(nm_per_px: float | None, override_scale: bool) -> PixelSize | None:
    """Validate the two scale options, and return `nm_per_px` as a PixelSize if it is given."""
    if override_scale and nm_per_px is None:
        raise InvalidInputError(
            "To override the files' scales, give the nm per pixel to use instead.",
            code="override_without_scale",
        )
    return None if nm_per_px is None else PixelSize(nm_per_px)


def find_input_files(
    paths: Paths, suffixes: Collection[str] = MICROGRAPH_SUFFIXES
) -> tuple[list[Path], list[Path]]:
    """Return `paths` as a list, and the images in them, of which there must be some."""
    input_paths = [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))
    if files := find_micrographs(input_paths, suffixes):
        return input_paths, files
    raise InvalidInputError(
        f"There are no supported images in {', '.join(map(str, input_paths))}.", code="no_micrographs"
    )


def create_output_directory(out: Path) -> Path:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(
            f"The folder {out} cannot be made: {error.strerror}.", code="directory_not_writable"
        ) from error
    return out.absolute()


def _require_single_image(files: list[Path], mask: Path, mask_class: str | None) -> None:
    """Raise InvalidInputError if `mask` fits different images, which would all get the same thickness."""
    if not mask.is_file():
        raise InvalidInputError(f"There is no mask file at {mask}.", code="mask_missing")
    fingerprints = set()
    for file in files if len(files) > 1 else ():
        try:
            micrograph = read_micrograph(file)
            read_mask(mask, micrograph.pixels.shape, mask_class=mask_class)
        except InvalidFileError:
            continue  # reported in its own result
        fingerprints.add(micrograph.fingerprint)
        if len(fingerprints) > 1:
            raise InvalidInputError(
                "A mask belongs to one image, but these files hold several. Give only its own.",
                code="mask_for_several_images",
            )


def _measure_job(job: Job) -> FileResult:
    """Measure one file, and convert any exception to a result so that the batch continues."""
    try:
        return measure_file(*job)
    except OSError as error:
        reason = f"Its mask and overlay cannot be written: {error.strerror}."
        return FileResult(str(job[0]), "refused", reason, reason_code="output_not_writable")
    except Exception as error:
        return convert_exception(job[0], error)


def convert_exception(path: Path, error: Exception) -> FileResult:
    """Return the result of a file whose measurement raised `error`."""
    reason, code = describe_exception(path, error)
    return FileResult(str(path), "refused", reason, reason_code=code)


def describe_exception(path: Path, error: Exception) -> tuple[str, str]:
    """Return the reason and the code for `error`, which `path` raised, and log it if it is unexpected."""
    if isinstance(error, GbmError):
        return str(error), error.code
    if isinstance(error, MemoryError):
        return "It needs more memory than this computer has free.", "out_of_memory"
    log.error("Measuring %s failed", path, exc_info=error)
    return f"Measuring it failed unexpectedly ({type(error).__name__}). Please report this.", "internal_error"


def _select_worker_count(files: list[Path]) -> int:
    if len(files) < MIN_FILES_FOR_WORKERS:
        return 1
    max_file_bytes = max((file.stat().st_size for file in files if file.is_file()), default=0)
    return select_worker_count(len(files), WORKER_BYTES + WORKER_BYTES_PER_FILE_BYTE * max_file_bytes)
