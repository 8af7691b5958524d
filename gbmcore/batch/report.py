"""The unsigned report of one biopsy from its files, with no study."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from gbmcore.atomic_io import write_atomically
from gbmcore.batch.measure_file import FileResult, MeasureRequest, analyze_file
from gbmcore.batch.runner import Paths, convert_exception, find_input_files, parse_scale_option
from gbmcore.biopsy.file_names import parse_glomerulus
from gbmcore.biopsy.inputs import BiopsyMeasurements, ExcludedImage, ImageMeasurement, Subject
from gbmcore.biopsy.overlays import MAX_IMAGE_COUNT, OverlayLayers, create_layers, render_report_image
from gbmcore.biopsy.report import BiopsyReport, Identifiers
from gbmcore.errors import InvalidInputError
from gbmcore.imaging import PixelSize
from gbmcore.imaging.discovery import normalize_path
from gbmcore.statistics.ranges import PUBLISHED, Ranges

if TYPE_CHECKING:
    from gbmcore.biopsy.assessment import Assessment

MAX_AGE_YEARS = 120


@dataclass(frozen=True, eq=False)
class AnalyzedFile:
    """One file of a biopsy. A file that is not an image has no `fingerprint` and no `layers`."""

    result: FileResult
    measurement: ImageMeasurement
    fingerprint: str | None = None
    layers: OverlayLayers | None = None


def analyze_biopsy_file(path: Path, request: MeasureRequest, label: str) -> AnalyzedFile:
    """Measure `path`, whose `label` may name its glomerulus. An error becomes the file's result."""
    try:
        result, micrograph, analysis = analyze_file(path, request)
    except Exception as error:
        result, micrograph, analysis = convert_exception(path, error), None, None
    result = replace(result, file=label)
    measurement = ImageMeasurement(
        label=label,
        glomerulus=parse_glomerulus(label),
        nm_per_px=result.nm_per_px,
        profile=analysis.profile if analysis else None,
        relative_error=analysis.segmentation.relative_error if analysis else None,
        findings=result.findings,
        reason=result.reason,
    )
    if micrograph is None:
        return AnalyzedFile(result, measurement)
    layers = create_layers(
        micrograph.pixels,
        PixelSize(result.nm_per_px) if result.nm_per_px else None,
        analysis.segmentation if analysis else None,
        measurement.profile,
        slits=analysis.slits if analysis else None,
        caption=micrograph.caption,
    )
    return AnalyzedFile(result, measurement, micrograph.fingerprint, layers)


def assess_files(files: Sequence[AnalyzedFile], subject: Subject, ranges: Ranges = PUBLISHED) -> Assessment:
    """Pool `files` as one biopsy. Of several copies of an image, one is included: one with a scale if any."""
    from gbmcore.biopsy.assessment import assess_biopsy  # pandas would delay the first measurement

    originals: dict[str, AnalyzedFile] = {}
    for file in sorted(files, key=lambda file: file.result.nm_per_px is None):
        originals.setdefault(file.fingerprint or file.measurement.label, file)
    images, excluded = [], []
    for file in files:
        original = originals[file.fingerprint or file.measurement.label].measurement
        if original is file.measurement:
            images.append(original)
        else:
            excluded.append(ExcludedImage(file.measurement.label, f"It is a copy of {original.label}."))
    return assess_biopsy(BiopsyMeasurements(subject, tuple(images), ranges=ranges, excluded=tuple(excluded)))


def build_provisional_report(
    files: Sequence[AnalyzedFile], assessment: Assessment, identifiers: Identifiers
) -> BiopsyReport:
    """Return the report with the model's proposals, and an overlay of each included file that has layers."""
    included = {image.label for image in assessment.images}
    layers = {file.result.file: file.layers for file in files if file.layers and file.result.file in included}
    with ThreadPoolExecutor() as pool:  # OpenCV releases the GIL
        images = tuple(
            pool.map(
                lambda label: render_report_image(label, layers[label], assessment.color_range_nm), layers
            )
        )
    return BiopsyReport(
        identifiers, assessment, assessment.proposals, images=images, created_at=datetime.now(UTC)
    )


def write_report(
    paths: Paths,
    out: str | Path,
    *,
    model: str | Path | None = None,
    nm_per_px: float | None = None,
    override_scale: bool = False,
    scale_from_bar: bool = False,
    sex: str | None = None,
    age_years: float | None = None,
    preparation: str | None = None,
    on_result: Callable[[FileResult], object] = lambda result: None,
) -> BiopsyReport:
    """Measure the micrographs in `paths` as one biopsy, and write its provisional PDF to `out`.

    The scale options are those of `measure_files`. `on_result` receives each file's result in order.
    """
    out, subject = Path(out), Subject(age_years, sex, preparation)
    _validate_subject(subject)
    input_paths, files = find_input_files(paths)
    request = MeasureRequest(
        model=Path(model) if model else None,
        pixel_size=parse_scale_option(nm_per_px, override_scale),
        override_scale=override_scale,
        scale_from_bar=scale_from_bar,
    )
    if out.suffix.lower() != ".pdf" or out.is_dir():
        raise InvalidInputError(
            f"The report needs a file name that ends in .pdf, not {out}.", code="invalid_report_path"
        )
    request.load_model()
    with write_atomically(out) as partial, ThreadPoolExecutor(1) as pool:
        partial.touch()  # an unwritable directory fails before the measuring
        # Inference releases the GIL, so the imports and fonts load meanwhile.
        renderer = pool.submit(_load_renderer)
        analyzed: list[AnalyzedFile] = []
        for path, label in zip(files, _compute_labels(files), strict=True):
            file = analyze_biopsy_file(path, request, label)
            analyzed.append(file if len(analyzed) < MAX_IMAGE_COUNT else replace(file, layers=None))
            on_result(file.result)
        render_pdf = renderer.result()
        is_one_directory = len(input_paths) == 1 and input_paths[0].is_dir()
        identifiers = Identifiers(
            biopsy_label=normalize_path(input_paths[0]).name if is_one_directory else None
        )
        report = build_provisional_report(analyzed, assess_files(analyzed, subject), identifiers)
        partial.write_bytes(render_pdf(report))
    return report


def _load_renderer() -> Callable[[BiopsyReport], bytes]:
    from gbmcore.biopsy.pdf.document import load_fonts, render_pdf

    load_fonts()
    return render_pdf


def _compute_labels(files: Sequence[Path]) -> list[str]:
    """Return each path below the directory that all `files` share."""
    # Without its drive, any Windows path has a common ancestor with any other.
    paths = [Path(*normalize_path(file).parts[1:]) for file in files]
    common = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(common).as_posix() for path in paths]


def _validate_subject(subject: Subject) -> None:
    if subject.sex not in (None, "female", "male"):
        raise InvalidInputError(f"The sex must be female or male, not {subject.sex!r}.", code="invalid_sex")
    if subject.preparation not in (None, "resin", "paraffin"):
        raise InvalidInputError(
            f"The preparation must be resin or paraffin, not {subject.preparation!r}.",
            code="invalid_preparation",
        )
    if subject.age_years is not None and not 0 <= subject.age_years <= MAX_AGE_YEARS:
        raise InvalidInputError(
            f"The age must be from 0 to {MAX_AGE_YEARS} years, not {subject.age_years:g}.", code="invalid_age"
        )
