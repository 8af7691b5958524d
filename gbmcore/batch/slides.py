"""Analysing slides with no study."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import count
from pathlib import Path
from typing import Literal

from gbmcore.atomic_io import write_atomically
from gbmcore.batch.execution import map_jobs, select_worker_count
from gbmcore.batch.outputs import compute_output_stems
from gbmcore.batch.runner import (
    Batch,
    Paths,
    create_output_directory,
    describe_exception,
    find_input_files,
    parse_scale_option,
)
from gbmcore.errors import InvalidInputError, NotMeasurableError, UncalibratedError
from gbmcore.imaging import PixelSize
from gbmcore.imaging.slide import SLIDE_SUFFIXES, open_slide, resolve_slide_scale
from gbmcore.segmentation.slide_model import load_slide_model
from gbmcore.structures.glomeruli.analysis import SlideAnalysis, analyze_slide
from gbmcore.structures.glomeruli.features import create_features

MIN_FILES_FOR_WORKERS = 4  # one slide by itself uses every core
WORKER_BYTES = 1e9
DIGEST_KEY = "gbm_study_sha256"  # of the features, by which a later run recognizes its own unedited file


@dataclass(frozen=True)
class SlideResult:
    """The result for one slide. A figure of a class that the model was not taught is None."""

    file: str
    status: Literal["ok", "uncalibrated", "not_measurable", "refused"]
    reason: str | None = None
    reason_code: str | None = None
    nm_per_px: float | None = None
    glomerulus_count: int | None = None  # sclerotic ones included
    sclerotic_count: int | None = None
    ifta_fraction: float | None = None  # of all tissue


SLIDE_FIELDS = tuple(each.name for each in fields(SlideResult))


@dataclass(frozen=True)
class _SlideJob:
    path: Path
    output_stem: Path | None
    model: Path
    pixel_size: PixelSize | None
    override_scale: bool
    threads: int


def analyze_slides(
    paths: Paths,
    *,
    model: str | Path,
    nm_per_px: float | None = None,
    override_scale: bool = False,
    out: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Batch[SlideResult]:
    """Analyse each slide in `paths` with `model`, and write its GeoJSON to the directory `out`.

    An invalid file gives a result with a `reason_code`; only invalid options raise.
    """
    input_paths, files = find_input_files(paths, SLIDE_SUFFIXES)
    pixel_size = parse_scale_option(nm_per_px, override_scale)
    load_slide_model(model)
    output_directory = create_output_directory(Path(out)) if out else None

    def generate_results() -> Iterator[SlideResult]:
        worker_count = workers or (
            select_worker_count(len(files), WORKER_BYTES) if len(files) >= MIN_FILES_FOR_WORKERS else 1
        )
        threads = 0 if worker_count == 1 and not scheduler else 1
        jobs = (
            _SlideJob(
                file.absolute(),
                output_directory and output_directory / stem,
                Path(model).absolute(),
                pixel_size,
                override_scale,
                threads,
            )
            for file, stem in zip(files, compute_output_stems(files, input_paths), strict=True)
        )
        results = map_jobs(
            _run_job, jobs, worker_count=worker_count, scheduler=scheduler, on_crash=_convert_error
        )
        for result, file in zip(results, files, strict=True):
            yield replace(result, file=str(file))

    return Batch(files, generate_results)


def _run_job(job: _SlideJob) -> SlideResult:
    """Analyse one slide, and convert any exception to a result so that the batch continues."""
    pixel_size = None
    try:
        slide = open_slide(job.path)
        pixel_size = resolve_slide_scale(
            slide.pixel_size, slide.shape, given=job.pixel_size, override=job.override_scale
        )
        analysis = analyze_slide(slide, pixel_size, load_slide_model(job.model, threads=job.threads))
        if job.output_stem:
            _write_geojson(analysis, job.output_stem)
    except Exception as error:
        return replace(_convert_error(job, error), nm_per_px=pixel_size.nm_per_px if pixel_size else None)
    figures = analysis.figures
    return SlideResult(
        str(job.path),
        "ok",
        nm_per_px=pixel_size.nm_per_px,
        glomerulus_count=figures.glomerulus_count,
        sclerotic_count=figures.sclerotic_count,
        ifta_fraction=figures.ifta_fraction,
    )


def _convert_error(job: _SlideJob, error: Exception) -> SlideResult:
    result = SlideResult(str(job.path), "refused", *describe_exception(job.path, error))
    if isinstance(error, UncalibratedError):
        return replace(result, status="uncalibrated")
    return replace(result, status="not_measurable") if isinstance(error, NotMeasurableError) else result


def _write_geojson(analysis: SlideAnalysis, stem: Path) -> None:
    """Write `<stem>.geojson`, or `<stem>~2.geojson` and so on if a user's file has that name."""
    features = create_features(analysis.objects)
    document = {"type": "FeatureCollection", DIGEST_KEY: _compute_digest(features), "features": features}
    paths = (stem.with_name(f"{stem.name}{f'~{number}' * (number > 1)}.geojson") for number in count(1))
    try:
        with write_atomically(next(filter(_is_replaceable, paths))) as partial:
            partial.write_text(json.dumps(document, separators=(",", ":")))
    except OSError as error:
        raise InvalidInputError(
            f"Its GeoJSON cannot be written: {error.strerror}.", code="output_not_writable"
        ) from error


def _is_replaceable(path: Path) -> bool:
    try:
        document = json.loads(path.read_bytes())
        return document[DIGEST_KEY] == _compute_digest(document["features"])
    except FileNotFoundError:
        return True
    except ValueError, LookupError, TypeError:
        return False


def _compute_digest(features: object) -> str:
    return hashlib.sha256(json.dumps(features).encode()).hexdigest()
