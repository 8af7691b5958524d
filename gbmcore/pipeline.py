"""The only path from pixels to numbers, shared by the command, Quick measure and the study's jobs."""

from dataclasses import dataclass, field, replace

import numpy as np

from gbmcore.errors import NotMeasurableError
from gbmcore.imaging import PixelSize
from gbmcore.imaging.segmentation import MODEL_REASONS, ExclusionReason, Segmentation, merge_exclusions
from gbmcore.morphometry import Profile, SampleStatus
from gbmcore.morphometry.axis import Band, Region, check_same_size, create_band
from gbmcore.morphometry.curves import sample_labels
from gbmcore.morphometry.thickness import check_method, compute_profile, validate_profile, validate_width
from gbmcore.segmentation import Model, predict
from gbmcore.statistics.findings import Findings
from gbmcore.structures.deposits.measurement import measure_deposits, measure_lamellation
from gbmcore.structures.foot_processes.measurement import measure_foot_processes
from gbmcore.structures.wall import DEPOSIT_REASONS, Wall

MAX_RELATIVE_ERROR = 0.35  # a wider interval is as wide as the whole normal range

_STATUS_BY_MODEL_REASON = {
    ExclusionReason.LOW_CONFIDENCE: SampleStatus.LOW_CONFIDENCE,
    ExclusionReason.MESANGIUM_OR_DEPOSIT: SampleStatus.MESANGIUM_OR_DEPOSIT,
    ExclusionReason.NON_GBM: SampleStatus.NON_GBM,
    ExclusionReason.IMAGE_REFUSED: SampleStatus.IMAGE_REFUSED,
    ExclusionReason.PREDICTED_MESANGIUM: SampleStatus.PREDICTED_MESANGIUM,
    ExclusionReason.PREDICTED_DEPOSIT: SampleStatus.PREDICTED_DEPOSIT,
}


@dataclass(frozen=True, eq=False)
class Analysis:
    """A segmentation with either its thickness `profile` or the `error` that says why it has none.

    `findings` are independent of the thickness. `slits` holds the (row, col) of each slit that they count.
    """

    segmentation: Segmentation
    profile: Profile | None = None
    error: NotMeasurableError | None = None
    findings: Findings = field(default_factory=Findings)
    slits: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))

    @property
    def median_low_nm(self) -> float | None:
        """The lower limit of the median's 95% interval for the model's error; None for a drawn mask."""
        error = self.segmentation.relative_error
        return None if self.profile is None or error is None else self.profile.median_nm / (1 + error)

    @property
    def median_high_nm(self) -> float | None:
        error = self.segmentation.relative_error
        return None if self.profile is None or error is None else self.profile.median_nm * (1 + error)


def analyze_image(
    pixels: np.ndarray,
    pixel_size: PixelSize,
    source: Model | Segmentation,
    *,
    method: str = "subpixel",
    valid: np.ndarray | None = None,
    exclusions: np.ndarray | None = None,
) -> Analysis:
    """Segment the 8-bit `pixels` and measure the membrane's thickness and the barrier's findings.

    `source` is the model that predicts the segmentation, or an existing segmentation. Pixels outside `valid`
    are ignored. `exclusions` holds ExclusionReason values that are added to the segmentation's own.
    """
    check_method(method)
    segmentation = predict(source, pixels, pixel_size, valid=valid) if isinstance(source, Model) else source
    if exclusions is not None:
        segmentation = replace(segmentation, exclusions=merge_exclusions(segmentation.exclusions, exclusions))
    analysis = Analysis(segmentation)
    try:
        band = _create_band(segmentation, pixel_size, valid)
        check_same_size(band.mask, pixels)
        analysis = _add_findings(analysis, band)
        return replace(analysis, profile=_measure_thickness(segmentation, band, pixels, method))
    except NotMeasurableError as error:
        # The traceback would keep the measurement's arrays alive in a reference cycle.
        return replace(analysis, error=error.with_traceback(None))


def measure_findings(
    segmentation: Segmentation, pixel_size: PixelSize, *, valid: np.ndarray | None = None
) -> Findings:
    """Return the `findings` of `analyze_image`, which need no pixels and do not depend on the method."""
    try:
        return _add_findings(Analysis(segmentation), _create_band(segmentation, pixel_size, valid)).findings
    except NotMeasurableError:
        return Findings()


def _create_band(segmentation: Segmentation, pixel_size: PixelSize, valid: np.ndarray | None) -> Band:
    """Return the band of `segmentation` with its excluded regions, or raise NotMeasurableError."""
    if segmentation.refusal:
        raise NotMeasurableError(segmentation.refusal, code=segmentation.refusal_code)
    status_by_reason = np.full(256, SampleStatus.EXCLUDED, np.uint8)
    status_by_reason[0] = SampleStatus.MEASURED
    status_by_reason[list(MODEL_REASONS)] = SampleStatus.UNSURE
    status_by_reason[ExclusionReason.OBLIQUE] = SampleStatus.OBLIQUE
    status_by_reason[ExclusionReason.NOT_ACCEPTED] = SampleStatus.REJECTED

    def create_region(status: SampleStatus) -> Region:
        def select_points(points: np.ndarray) -> np.ndarray:
            is_selected = status_by_reason[sample_labels(segmentation.exclusions, points)] == status.value
            if status == SampleStatus.UNSURE:
                is_selected &= sample_labels(segmentation.mask, points) > 0
            return is_selected

        return select_points

    statuses = (SampleStatus.OBLIQUE, SampleStatus.UNSURE, SampleStatus.EXCLUDED, SampleStatus.REJECTED)
    regions = {status: create_region(status) for status in statuses} if segmentation.exclusions.any() else {}
    return create_band(segmentation.mask, valid, pixel_size.nm_per_px, regions)


def _add_findings(analysis: Analysis, band: Band) -> Analysis:
    """Measure the barrier's labels, if there are any and `band` can be a capillary wall at its scale."""
    segmentation = analysis.segmentation
    if segmentation.barrier is None:
        return analysis
    try:
        wall = Wall(band, segmentation.exclusions, segmentation.barrier)
        if wall.is_peripheral.any():
            widths_px = band.axis.widths_px[wall.is_peripheral]
            validate_width(float(np.median(widths_px)) * band.nm_per_px, band.nm_per_px)
    except NotMeasurableError:  # the thickness, which must not depend on the labels, gives its own reason
        return analysis
    foot_processes, slits = measure_foot_processes(wall)
    findings = Findings(foot_processes, measure_deposits(wall), measure_lamellation(wall))
    return replace(analysis, findings=findings, slits=slits)


def _measure_thickness(segmentation: Segmentation, band: Band, pixels: np.ndarray, method: str) -> Profile:
    """Measure `band` outside its excluded regions, or raise NotMeasurableError."""
    profile = compute_profile(band, method, pixels)
    reasons = sample_labels(segmentation.exclusions, profile.points)
    profile = _assign_model_reasons(profile, reasons)
    try:
        validate_profile(profile, band.nm_per_px)
    except NotMeasurableError as error:
        is_mostly_deposit = np.isin(reasons, DEPOSIT_REASONS).sum() > (reasons == 0).sum()
        if error.code != "too_little_membrane" or not is_mostly_deposit:
            raise
        raise NotMeasurableError(
            "The wall lies under deposits, and too little of it is free of them to give a thickness.",
            code="wall_under_deposits",
        ) from None
    if (relative_error := segmentation.relative_error or 0) > MAX_RELATIVE_ERROR:
        raise NotMeasurableError(
            f"The model's thickness could be wrong by {relative_error:.0%}, which is too much to report. "
            "Take a sharper micrograph, or correct the mask.",
            code="interval_too_wide",
        )
    return profile


def _assign_model_reasons(profile: Profile, reasons: np.ndarray) -> Profile:
    """Replace SampleStatus.UNSURE with the status of the model's reason, given per sample in `reasons`."""
    status = profile.status.copy()
    for reason, specific_status in _STATUS_BY_MODEL_REASON.items():
        status[(profile.status == SampleStatus.UNSURE) & (reasons == reason)] = specific_status
    return replace(profile, status=status)
