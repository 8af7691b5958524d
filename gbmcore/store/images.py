"""Reading the images that are in use: not excluded, and of a patient who has not withdrawn."""

from dataclasses import dataclass, fields
from itertools import batched

import numpy as np

from gbmcore.errors import InvalidInputError
from gbmcore.imaging import Box, PixelSize, valid_area
from gbmcore.imaging.grid import apply_redactions
from gbmcore.store.labels import format_image_label
from gbmcore.store.sql import Sql


@dataclass(frozen=True)
class StudyImage:
    """The inputs of drawing, prediction and measurement. A pathologist sees `label`, never `patient_id`."""

    image_id: int
    patient_id: str
    biopsy_id: int
    picture_file: str
    height_px: int
    width_px: int
    nm_per_px: float | None
    caption: list[int] | None  # the caption's edges, then each redaction's; see the view study_images
    core: bool
    held_out: bool

    @property
    def label(self) -> str:
        return format_image_label(self.image_id)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height_px, self.width_px

    @property
    def pixel_size(self) -> PixelSize | None:
        return None if self.nm_per_px is None else PixelSize(self.nm_per_px)

    @property
    def caption_box(self) -> Box | None:
        return Box(*self.caption[:4]) if self.caption and any(self.caption[:4]) else None

    @property
    def redactions(self) -> tuple[Box, ...]:
        """The regions that a coordinator has blacked out."""
        return tuple(Box(*edges) for edges in batched((self.caption or [])[4:], 4, strict=True))

    def compute_valid_area(self) -> np.ndarray:
        """Return a boolean image that is false under the caption and the redactions."""
        return apply_redactions(valid_area(self.shape, self.caption_box), self.redactions)


_COLUMNS = ", ".join(field.name for field in fields(StudyImage))


def fetch_study_image(sql: Sql, image_id: int) -> StudyImage:
    row = sql.fetch_one(f"SELECT {_COLUMNS} FROM study_images WHERE image_id = ?", image_id)
    if row is None:
        raise InvalidInputError(
            f"Image {image_id} is not in the study. Its patient may have been withdrawn.",
            code="image_not_in_study",
        )
    return StudyImage(**row)


def fetch_study_images(sql: Sql) -> dict[int, StudyImage]:
    rows = sql.fetch_all(f"SELECT {_COLUMNS} FROM study_images ORDER BY image_id")
    return {row["image_id"]: StudyImage(**row) for row in rows}
