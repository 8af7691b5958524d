"""A case's images, each with the status of its scale, measurement and check."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from gbmcore.imaging import PixelSize
from gbmcore.store.cases import CaseImageRow, fetch_case_images
from gbmcore.store.labels import format_image_label
from gbmcore.store.scale_bars import ScaleBarRow, fetch_scale_bars
from gbmcore.store.sql import Sql


class ImageStatus(StrEnum):
    EXCLUDED = "excluded"
    NO_SCALE = "no_scale"
    SCALE_CONFLICT = "scale_conflict"
    PENDING = "pending"  # being measured, or its scale bar is being read
    UNCHECKED = "unchecked"
    CHECKED = "checked"


@dataclass(frozen=True)
class CaseImage:
    row: CaseImageRow
    bar: ScaleBarRow | None  # None until the image has been searched for a scale bar

    @property
    def image_id(self) -> int:
        return self.row["image_id"]

    @property
    def label(self) -> str:
        return format_image_label(self.image_id)

    @property
    def is_included(self) -> bool:
        return self.row["excluded_reason"] is None

    @property
    def pixel_size(self) -> PixelSize | None:
        return PixelSize(self.row["nm_per_px"]) if self.row["nm_per_px"] else None

    @property
    def bar_pixel_size(self) -> PixelSize | None:
        return PixelSize(self.bar["bar_nm_per_px"]) if self.bar and self.bar["bar_nm_per_px"] else None

    @property
    def is_bar_pending(self) -> bool:
        return self.is_included and self.bar is None and self.row["fault"] is None

    @property
    def has_scale_conflict(self) -> bool:
        """Whether the bar differs from the scale in use by over SCALE_TOLERANCE, and nobody has kept it."""
        in_use, from_bar = self.pixel_size, self.bar_pixel_size
        if in_use is None or from_bar is None or self.bar is None:
            return False
        return not in_use.is_close_to(from_bar) and self.bar["kept_nm_per_px"] != in_use.nm_per_px

    @property
    def status(self) -> ImageStatus:
        if not self.is_included:
            return ImageStatus.EXCLUDED
        if self.pixel_size is None:
            return ImageStatus.NO_SCALE
        if self.has_scale_conflict:
            return ImageStatus.SCALE_CONFLICT
        if self.row["is_pending"] or self.is_bar_pending:
            return ImageStatus.PENDING
        return ImageStatus.CHECKED if self.row["checked_by"] else ImageStatus.UNCHECKED

    @property
    def has_result(self) -> bool:
        """Whether the image's thickness, or the reason why it has none, may be shown."""
        return self.status in (ImageStatus.UNCHECKED, ImageStatus.CHECKED)


def fetch_images_by_biopsy(sql: Sql, biopsy_ids: Sequence[int]) -> dict[int, list[CaseImage]]:
    """Return the images of each of `biopsy_ids`, in the order in which they were added."""
    rows = fetch_case_images(sql, biopsy_ids)
    bars = fetch_scale_bars(sql, [row["image_id"] for row in rows])
    images = defaultdict(list)
    for row in rows:
        images[row["biopsy_id"]].append(CaseImage(row, bars.get(row["image_id"])))
    return {biopsy_id: images[biopsy_id] for biopsy_id in biopsy_ids}


def format_labels(images: Sequence[CaseImage]) -> str:
    """Return, for example, "Image 3" or "Images 3, 5 and 6"."""
    *others, last = (str(image.image_id) for image in images)
    return f"Images {', '.join(others)} and {last}" if others else images[0].label
