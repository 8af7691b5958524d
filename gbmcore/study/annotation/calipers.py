"""Manual measurement: lines across the membrane on the raw image, with the automatic value hidden."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.morphometry.sites import Site, sample_sites
from gbmcore.store import calipers
from gbmcore.store.calipers import CaliperReading, Line
from gbmcore.store.images import StudyImage, fetch_study_image
from gbmcore.store.sql import Sql
from gbmcore.study.annotation.blinding import is_unblinded, record_unblinding
from gbmcore.study.annotation.masks import read_stored_mask
from gbmcore.study.annotation.queue_notes import format_queue
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

if TYPE_CHECKING:
    import pandas as pd

TARGET_LINE_COUNT = 15  # Curti et al. measured at least 15 random points an image
MIN_LINE_COUNT = 3  # Haas measured 3 points on a capillary, and a field may hold only one


@dataclass(frozen=True)
class CaliperTask:
    image: StudyImage
    reading: CaliperReading
    lines: dict[str, Line]
    sites: list[Site]
    to_confirm: str | None  # the reader whose reading this one may check instead of measuring


@require_roles(Role.PATHOLOGIST)
def get_caliper_queue(study: Study) -> pd.DataFrame:
    """Return image_id, label, done and note for the images to measure or confirm, open work first."""
    with study.read_transaction() as sql:
        return format_queue(calipers.fetch_queue(sql, study.user.name))


@require_roles(Role.PATHOLOGIST)
def open_reading(study: Study, image_id: int) -> CaliperTask:
    """Return the reader's own lines and the sampling sites, but no mask and no other reader's values."""
    with study.read_transaction() as sql:
        image = fetch_study_image(sql, image_id)
        reading = _fetch_own_reading(study, sql, image_id)
        lines = calipers.fetch_lines(sql, image_id, reading.reader)
        mask_id = calipers.fetch_guide_mask_id(sql, image_id)
        to_confirm = next(iter(_list_confirmable_readers(study, sql, image_id)), None)
    return CaliperTask(image, reading, lines, _sample_caliper_sites(study, image, mask_id), to_confirm)


@require_roles(Role.PATHOLOGIST)
def record_lines(study: Study, image_id: int, changed: Mapping[str, Line | None]) -> None:
    """Add or move the lines in `changed`, by name. A value of None deletes that line."""
    with study.transaction() as sql:
        image = fetch_study_image(sql, image_id)
        for line in filter(None, changed.values()):
            _require_valid_line(line, image)
        reading = _fetch_own_reading(study, sql, image_id)
        if reading.finished:
            raise ConflictError(
                "This reading is finished. Reopen it to change its lines.", code="reading_finished"
            )
        previous_lines = calipers.fetch_lines(sql, image_id, reading.reader)
        calipers.upsert_lines(sql, image_id, reading.reader, changed)
        blind = reading.blind and not is_unblinded(study, image_id, "thickness")
        calipers.upsert_reading(sql, image_id, replace(reading, blind=blind))
        old = {name: previous_lines[name] for name in changed if name in previous_lines}
        study.audit("set calipers", image_id=image_id, old=old or None, new=dict(changed))


@require_roles(Role.PATHOLOGIST)
def finish_reading(study: Study, image_id: int, *, finished: bool = True) -> None:
    """Mark the reading as finished, so that it counts in results. Reopening it clears its confirmation.

    A finished reading without lines records that the image has nothing to measure.
    """
    with study.transaction() as sql:
        fetch_study_image(sql, image_id)
        reading = _fetch_own_reading(study, sql, image_id)
        if reading.finished == finished:
            return
        line_count = len(calipers.fetch_lines(sql, image_id, reading.reader))
        if finished and 0 < line_count < MIN_LINE_COUNT:
            raise InvalidInputError(
                f"A reading needs at least {MIN_LINE_COUNT} lines, and this one has {line_count}.",
                code="too_few_lines",
            )
        calipers.upsert_reading(sql, image_id, replace(reading, finished=finished))
        action = "finish reading" if finished else "reopen reading"
        study.audit(action, image_id=image_id, new={"lines": line_count, "blind": reading.blind})


@require_roles(Role.PATHOLOGIST)
def get_lines_to_confirm(study: Study, image_id: int, reader: str) -> dict[str, Line]:
    """Return the lines of `reader`, and record that the user is no longer blind to this image."""
    with study.transaction() as sql:
        _require_confirmable(study, sql, image_id, reader)
        record_unblinding(study, [image_id], "thickness")
        return calipers.fetch_lines(sql, image_id, reader)


@require_roles(Role.PATHOLOGIST)
def confirm_reading(
    study: Study, image_id: int, reader: str, *, seen: Mapping[str, Line] | None = None
) -> None:
    """Confirm the reading of `reader`. Raise ConflictError if its lines differ from `seen`."""
    with study.transaction() as sql:
        _require_confirmable(study, sql, image_id, reader)
        if seen is not None and seen != calipers.fetch_lines(sql, image_id, reader):
            raise ConflictError(
                "The lines were changed while you looked at them. Check them again.", code="lines_changed"
            )
        calipers.set_confirmed_by(sql, image_id, reader, study.user.name)
        study.audit("confirm reading", image_id=image_id, new={"reader": reader})


def _fetch_own_reading(study: Study, sql: Sql, image_id: int) -> CaliperReading:
    return calipers.fetch_readings(sql, image_id).get(study.user.name, CaliperReading(study.user.name))


def _list_confirmable_readers(study: Study, sql: Sql, image_id: int) -> list[str]:
    """Return the readers whose lines the user may confirm: none while their own reading is pending."""
    readings = calipers.fetch_readings(sql, image_id)
    own = readings.pop(study.user.name, None)
    is_pending = not own.finished if own else calipers.is_assigned(sql, image_id, study.user.name)
    if is_pending:
        return []
    return [reader for reader, reading in readings.items() if reading.finished and not reading.confirmed_by]


def _require_confirmable(study: Study, sql: Sql, image_id: int, reader: str) -> None:
    fetch_study_image(sql, image_id)
    if reader not in _list_confirmable_readers(study, sql, image_id):
        raise ConflictError(
            "This reading is not yours to confirm: it is your own, it is unfinished or already confirmed, "
            "or you have a blind reading of this image to finish first.",
            code="reading_not_confirmable",
        )


def _require_valid_line(line: Line, image: StudyImage) -> None:
    is_inside = all(
        -0.5 <= value <= size - 0.5 for point in line for value, size in zip(point, image.shape, strict=True)
    )
    if not is_inside or math.dist(*line) == 0:
        raise InvalidInputError(
            "A caliper needs two different ends, both on the image.", code="invalid_caliper_line"
        )


def _sample_caliper_sites(study: Study, image: StudyImage, mask_id: int | None) -> list[Site]:
    """Sample sites on the measurable membrane of `mask_id`, or on the whole image if that is None."""
    area: np.ndarray = image.compute_valid_area()
    if mask_id is not None:
        guide = read_stored_mask(study, mask_id)  # the reader receives only the sites, never this mask
        area = area & guide.mask & ~guide.excluded & ~guide.oblique
    return sample_sites(area, image.pixel_size, count=TARGET_LINE_COUNT, seed=image.image_id)
