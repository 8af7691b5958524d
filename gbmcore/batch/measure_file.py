"""Inspecting and measuring one file that belongs to no study."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from gbmcore import __version__
from gbmcore.batch.outputs import InputDigests, Outputs, reserve_outputs
from gbmcore.errors import GbmError, InvalidFileError, NotMeasurableError, UncalibratedError
from gbmcore.imaging import (
    Micrograph,
    PixelSize,
    read_micrograph,
    read_segmentation,
    resolve_scale,
    valid_area,
)
from gbmcore.imaging.bar_reading import read_scale_bar, resolve_scale_with_bar
from gbmcore.imaging.decoding import translate_decode_errors
from gbmcore.imaging.sidecars import find_sidecars
from gbmcore.morphometry import MEASUREMENT_VERSION
from gbmcore.morphometry.overlay import render_overlay
from gbmcore.pipeline import Analysis, analyze_image
from gbmcore.segmentation import STARTER_PATH, Model, load_model
from gbmcore.statistics.findings import FINDING_COLUMNS, Findings

_FILE_FIELDS = ("file", "status", "reason", "width_px", "height_px", "nm_per_px")
INSPECT_FIELDS = (*_FILE_FIELDS, "scale_bar_nm_per_px")
THICKNESS_FIELDS = ("median_nm", "mad_nm", "mean_nm", "harmonic_nm", "length_nm", "direct_nm")
# New fields go last, because a table is replaced only if its header is a prefix of these.
MEASURE_FIELDS = (
    *_FILE_FIELDS,
    *THICKNESS_FIELDS,
    "reason_code",
    "median_low_nm",
    "median_high_nm",
    *FINDING_COLUMNS,
)

Status = Literal["ok", "uncalibrated", "not_measurable", "refused"]


@dataclass(frozen=True)
class FileResult:
    """The result for one file. Any `status` but "ok" comes with a `reason_code` and no thickness.

    The findings do not depend on `status`: each is None by itself, with a code of its own.
    """

    file: str
    status: Status
    reason: str | None = None
    width_px: int | None = None
    height_px: int | None = None
    nm_per_px: float | None = None
    median_nm: float | None = None
    mad_nm: float | None = None
    mean_nm: float | None = None
    harmonic_nm: float | None = None
    length_nm: float | None = None
    direct_nm: float | None = None
    reason_code: str | None = None
    median_low_nm: float | None = None
    median_high_nm: float | None = None
    slit_count: int | None = None
    foot_process_width_nm: float | None = None
    effacement_fraction: float | None = None
    deposit_fraction: float | None = None
    lamellation_fraction: float | None = None
    subepithelial_fraction: float | None = None
    intramembranous_fraction: float | None = None
    subendothelial_fraction: float | None = None
    mesangial_deposits: bool | None = None
    wall_length_nm: float | None = None
    resolved_length_nm: float | None = None
    foot_processes_reason_code: str | None = None
    deposits_reason_code: str | None = None
    lamellation_reason_code: str | None = None
    scale_bar_nm_per_px: float | None = None
    findings: Findings = field(default_factory=Findings)  # the totals, for pooling
    outputs: Outputs | None = None
    reused: bool = False  # an earlier run's outputs already held this result


@dataclass(frozen=True)
class MeasureRequest:
    """The options of a measurement. It is pickled for other processes, so it holds paths and no model."""

    model: Path | None = None
    mask: Path | None = None
    pixel_size: PixelSize | None = None
    override_scale: bool = False
    method: str = "subpixel"
    mask_class: str | None = None
    threads: int = 0
    scale_from_bar: bool = False

    def load_model(self) -> Model:
        return load_model(self.model or STARTER_PATH, threads=self.threads)


def inspect_file(path: Path) -> FileResult:
    """Return the size and scale that the file states, and the scale of its scale bar if that is clear.

    `reason` says if the stated scale is unreliable.
    """
    try:
        micrograph = read_micrograph(path)
    except InvalidFileError as error:
        return FileResult(str(path), "refused", str(error), reason_code=error.code)
    stated, reading = micrograph.pixel_size, read_scale_bar(micrograph.pixels, micrograph.caption)
    from_bar = reading.pixel_size if reading else None
    result = replace(
        _create_result(path, micrograph), scale_bar_nm_per_px=from_bar.nm_per_px if from_bar else None
    )
    try:
        stated = resolve_scale(stated, None if stated else micrograph.scale_doubt)
    except UncalibratedError as error:
        return _apply_error(result, "uncalibrated", error)
    conflict = "Its scale bar disagrees." if from_bar and not from_bar.is_close_to(stated) else None
    return replace(result, reason=micrograph.scale_doubt or conflict, nm_per_px=stated.nm_per_px)


def analyze_file(
    path: Path, request: MeasureRequest
) -> tuple[FileResult, Micrograph | None, Analysis | None]:
    """Measure `path` and write nothing. There is an Analysis whenever there is a mask."""
    try:
        micrograph = read_micrograph(path)
    except InvalidFileError as error:
        return FileResult(str(path), "refused", str(error), reason_code=error.code), None, None
    result, analysis = _analyze_micrograph(_create_result(path, micrograph), micrograph, request)
    return result, micrograph, analysis


def measure_file(path: Path, request: MeasureRequest, output_stem: Path | None = None) -> FileResult:
    """Measure `path` and write its outputs under `output_stem`, unless they are up to date."""
    if output_stem is None:
        return analyze_file(path, request)[0]
    try:
        reservation = reserve_outputs(output_stem, _compute_input_digests(path, request))
    except InvalidFileError as error:
        return FileResult(str(path), "refused", str(error), reason_code=error.code)
    if values := reservation.result:
        values = values | {"findings": Findings.from_rows(values["findings"])}
        return FileResult(str(path), **values, outputs=reservation.outputs, reused=True)
    result, micrograph, analysis = analyze_file(path, request)
    if micrograph is None or analysis is None:
        return result
    reservation.write(
        analysis.segmentation,
        render_analysis(
            micrograph.pixels, analysis, PixelSize(result.nm_per_px) if result.nm_per_px else None
        ),
        None if result.slit_count is None else analysis.slits,
        {name: getattr(result, name) for name in MEASURE_FIELDS[1:]}
        | {"findings": result.findings.to_rows()},
    )
    return replace(result, outputs=reservation.outputs)


def render_analysis(pixels: np.ndarray, analysis: Analysis, pixel_size: PixelSize | None) -> np.ndarray:
    """Return the RGB overlay of `analysis`. It marks no slits or deposits on a refused segmentation."""
    segmentation = analysis.segmentation
    barrier = segmentation.barrier if analysis.findings.labelled else None
    return render_overlay(
        pixels, segmentation.mask, analysis.profile, pixel_size, barrier=barrier, slits=analysis.slits
    )


def _create_result(path: Path, micrograph: Micrograph) -> FileResult:
    height, width = micrograph.pixels.shape
    return FileResult(str(path), "ok", width_px=width, height_px=height)


def _apply_error(result: FileResult, status: Status, error: GbmError) -> FileResult:
    return replace(result, status=status, reason=str(error), reason_code=error.code)


def _resolve_request_scale(micrograph: Micrograph, request: MeasureRequest) -> PixelSize:
    given, override = request.pixel_size, request.override_scale
    if request.scale_from_bar and not override:
        return resolve_scale_with_bar(
            micrograph, read_scale_bar(micrograph.pixels, micrograph.caption), given
        )
    return resolve_scale(micrograph.pixel_size, micrograph.scale_doubt, given=given, override=override)


def _analyze_micrograph(
    result: FileResult, micrograph: Micrograph, request: MeasureRequest
) -> tuple[FileResult, Analysis | None]:
    pixels, segmentation = micrograph.pixels, None
    valid = valid_area(pixels.shape, micrograph.caption)
    try:
        if request.mask:
            segmentation = read_segmentation(
                request.mask,
                pixels.shape,
                mask_class=request.mask_class,
                image_orientation=micrograph.orientation,
            )
            segmentation = replace(segmentation, mask=segmentation.mask & valid)
        pixel_size = _resolve_request_scale(micrograph, request)
        result = replace(result, nm_per_px=pixel_size.nm_per_px)
        source = segmentation or request.load_model()
        analysis = analyze_image(pixels, pixel_size, source, method=request.method, valid=valid)
    except UncalibratedError as error:
        return _apply_error(result, "uncalibrated", error), Analysis(segmentation) if segmentation else None
    except (InvalidFileError, NotMeasurableError) as error:  # of the mask or the model
        return _apply_error(result, "not_measurable", error), Analysis(segmentation) if segmentation else None
    result = replace(result, findings=analysis.findings, **analysis.findings.to_columns())
    if analysis.error:
        result = _apply_error(result, "not_measurable", analysis.error)
    elif analysis.profile:
        result = replace(
            result,
            **{name: getattr(analysis.profile.summary, name) for name in THICKNESS_FIELDS},
            median_low_nm=analysis.median_low_nm,
            median_high_nm=analysis.median_high_nm,
        )
    return result, analysis


def _compute_input_digests(path: Path, request: MeasureRequest) -> InputDigests:
    with translate_decode_errors():
        content = _compute_digest(*map(_compute_file_digest, (path, *find_sidecars(path))))
        segmenter = _compute_file_digest(request.mask) if request.mask else request.load_model().digest
    scale = (request.pixel_size and request.pixel_size.nm_per_px, request.override_scale)
    settings = _compute_digest(
        segmenter,
        scale,
        request.method,
        request.mask_class,
        request.scale_from_bar,
        MEASUREMENT_VERSION,
        __version__,
    )
    return InputDigests(_compute_digest(path.resolve()), content, settings)


def _compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
