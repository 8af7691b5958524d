"""Saving the scale of one microscope, camera, magnification and image size, and using it again."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gbmcore.errors import ConflictError, InvalidInputError, UncalibratedError
from gbmcore.imaging import Box, PixelSize
from gbmcore.imaging.bar_reading import read_scale_bar
from gbmcore.store import calibrations as stored
from gbmcore.store.calibrations import CalibrationRow, ImagingSetup
from gbmcore.store.micrographs import ImageRecord, fetch_images
from gbmcore.store.sql import Sql
from gbmcore.study import parsers
from gbmcore.study.cohort.images import set_scale
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

MAGNIFICATION_RANGE = (100, 2_000_000)
# Such as 4800, ×4,800, 12 000x or 4.8k.
_MAGNIFICATION = re.compile(
    r"[x×]?(?:(?P<units>\d+|\d{1,3}([.,']\d{3})+)|(?P<thousands>\d+([.,]\d+)?)k)[x×]?"
)


@dataclass(frozen=True)
class Calibration:
    setup: ImagingSetup
    shape: tuple[int, int]
    pixel_size: PixelSize
    saved_at: datetime


def parse_setup(microscope: str, camera: str, magnification: str) -> ImagingSetup:
    """Parse the three fields of a form, which are all required."""
    microscope_name, camera_name = parsers.parse_label(microscope), parsers.parse_label(camera)
    if not (microscope_name and camera_name):
        raise InvalidInputError("Name both the microscope and the camera.", code="incomplete_setup")
    value = 0.0
    if match := _MAGNIFICATION.fullmatch("".join(magnification.lower().split())):
        thousands = match["thousands"]
        value = (
            1000 * float(thousands.replace(",", "."))
            if thousands
            else float(re.sub(r"\D", "", match["units"]))
        )
    if not MAGNIFICATION_RANGE[0] <= value <= MAGNIFICATION_RANGE[1]:
        raise InvalidInputError(
            "Give the magnification that the microscope shows, such as 4800.", code="invalid_magnification"
        )
    return ImagingSetup(microscope_name, camera_name, round(value))


@require_roles(Role.COORDINATOR, Role.PATHOLOGIST)
def list_calibrations(study: Study, image_id: int) -> list[Calibration]:
    """Return the saved calibrations for images of the size of `image_id`."""
    with study.read_transaction() as sql:
        (image,) = fetch_images(sql, [image_id])
        return list(map(_create_calibration, stored.fetch_calibrations(sql, _get_shape(image))))


@require_roles(Role.COORDINATOR, Role.PATHOLOGIST)
def save_calibration(study: Study, image_id: int, setup: ImagingSetup) -> None:
    """Save the scale in use on `image_id` for `setup` and that image's size.

    An existing calibration that agrees is kept. One that does not is a ConflictError: delete it first.
    """
    with study.transaction() as sql:
        (image,) = fetch_images(sql, [image_id])
        if image["nm_per_px"] is None:
            raise UncalibratedError(f"{image['label']} has no scale to save yet.", code="scale_missing")
        pixel_size, shape = PixelSize(image["nm_per_px"]), _get_shape(image)
        if existing := stored.fetch_calibration(sql, setup, shape):
            if not pixel_size.is_close_to(saved := PixelSize(existing["nm_per_px"])):
                raise ConflictError(
                    f"{setup} is saved as {saved}, but {image['label']} has {pixel_size}. Check the "
                    "magnification. If the microscope was recalibrated, delete the saved calibration first.",
                    code="calibration_conflict",
                )
            return
        stored.insert_calibration(sql, setup, shape, pixel_size.nm_per_px)
        study.audit("save calibration", new=_describe_calibration(setup, shape, pixel_size))


@require_roles(Role.COORDINATOR, Role.PATHOLOGIST)
def delete_calibration(study: Study, calibration: Calibration) -> None:
    """Delete `calibration`, as the user saw it. Images that used it keep their scale."""
    setup, shape = calibration.setup, calibration.shape
    with study.transaction() as sql:
        if _is_current(sql, calibration):
            stored.delete_calibration(sql, setup, shape)
            study.audit("delete calibration", old=_describe_calibration(setup, shape, calibration.pixel_size))


@require_roles(Role.COORDINATOR, Role.PATHOLOGIST)
def apply_calibration(
    study: Study, image_id: int, calibration: Calibration, *, expected: Sequence[Mapping[str, Any]] = ()
) -> None:
    """Give `image_id` the scale of `calibration`, whose setup the user states to be that image's.

    Raise UncalibratedError if the image's size, its file's scale or its scale bar contradicts that.
    `expected` is that of `set_scale`.
    """
    with study.read_transaction() as sql:
        (image,) = fetch_images(sql, [image_id])
    _require_match(study, image, calibration)
    with study.transaction() as sql:
        if not _is_current(sql, calibration):
            raise ConflictError(
                "Somebody has just deleted or replaced this calibration.", code="calibration_changed"
            )
        set_scale(study, [image_id], calibration.pixel_size, expected=expected)
        if image["nm_per_px"] != calibration.pixel_size.nm_per_px:
            values = _describe_calibration(calibration.setup, calibration.shape, calibration.pixel_size)
            study.audit("apply calibration", patient_id=image["patient_id"], image_id=image_id, new=values)


def _require_match(study: Study, image: ImageRecord, calibration: Calibration) -> None:
    if _get_shape(image) != calibration.shape:
        raise UncalibratedError(
            f"{image['label']} is {image['width_px']} × {image['height_px']} px, but the calibration is for "
            f"{calibration.shape[1]} × {calibration.shape[0]} px.",
            code="calibration_mismatch",
        )
    caption = Box(*image["caption"]) if image["caption"] else None
    reading = read_scale_bar(study.files.read_grayscale(image["picture_file"]), caption)
    stated = PixelSize(image["stated_nm_per_px"]) if image["stated_nm_per_px"] else None
    for source, own in (("file", stated), ("scale bar", reading.pixel_size if reading else None)):
        if own and not own.is_close_to(calibration.pixel_size):
            raise UncalibratedError(
                f"The {source} of {image['label']} gives {own}, so it was not taken with "
                f"{calibration.setup}, which gives {calibration.pixel_size}.",
                code="calibration_mismatch",
            )


def _is_current(sql: Sql, calibration: Calibration) -> bool:
    row = stored.fetch_calibration(sql, calibration.setup, calibration.shape)
    return row is not None and row["nm_per_px"] == calibration.pixel_size.nm_per_px


def _create_calibration(row: CalibrationRow) -> Calibration:
    setup = ImagingSetup(row["microscope"], row["camera"], row["magnification"])
    return Calibration(
        setup, (row["height_px"], row["width_px"]), PixelSize(row["nm_per_px"]), row["saved_at"]
    )


def _get_shape(image: ImageRecord) -> tuple[int, int]:
    return image["height_px"], image["width_px"]


def _describe_calibration(
    setup: ImagingSetup, shape: tuple[int, int], pixel_size: PixelSize
) -> dict[str, Any]:
    return {
        "setup": str(setup),
        "width_px": shape[1],
        "height_px": shape[0],
        "nm_per_px": pixel_size.nm_per_px,
    }
