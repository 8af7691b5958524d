"""Confirming the scales of a case's images."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gbmcore.errors import ConflictError
from gbmcore.imaging import Box, Micrograph, PixelSize
from gbmcore.store import scale_bars
from gbmcore.study.annotation.pixels import find_image, load_pixels
from gbmcore.study.cases.access import CASE_ROLES, fetch_editable_image, grant_coordinator_role
from gbmcore.study.cases.images import CaseImage
from gbmcore.study.cases.processing import start_processing
from gbmcore.study.cohort.images import confirm_scale, set_scale
from gbmcore.study.handle import Study
from gbmcore.study.roles import require_roles


@require_roles(*CASE_ROLES)
def load_bar_crop(study: Study, image: CaseImage) -> np.ndarray | None:
    """Return the pixels of the image's scale bar and its label, or None if no bar has been found."""
    if image.bar is None or image.bar["crop_box"] is None:
        return None
    return load_pixels(study, find_image(study, image.image_id))[Box(*image.bar["crop_box"]).slices]


@require_roles(*CASE_ROLES)
def accept_bar_scales(study: Study, images: Sequence[CaseImage]) -> None:
    """Give each of `images`, as the user saw it, the scale of its own bar, whatever its file states."""
    with _edit_scales(study, images):
        for image in images:
            if image.bar_pixel_size is None:
                raise ConflictError(
                    f"The scale bar of {image.label} could not be read. Enter its scale.", code="bar_unclear"
                )
            set_scale(study, [image.image_id], image.bar_pixel_size, override=True, expected=[image.row])


@require_roles(*CASE_ROLES)
def set_case_scale(study: Study, image: CaseImage, pixel_size: PixelSize, *, override: bool = False) -> None:
    """Set the scale of `image`, as the user saw it. `override` is that of `set_scale`."""
    with _edit_scales(study, [image]):
        set_scale(study, [image.image_id], pixel_size, override=override, expected=[image.row])


@require_roles(*CASE_ROLES)
def accept_stated_scale(study: Study, image: CaseImage) -> None:
    """Use the scale that the image's file states although it was in doubt."""
    with _edit_scales(study, [image]):
        confirm_scale(grant_coordinator_role(study), [image.image_id], expected=[image.row])


@require_roles(*CASE_ROLES)
def keep_scale(study: Study, image: CaseImage) -> None:
    """Resolve a conflict with the bar in favour of the scale that the user saw on `image`."""
    with study.transaction() as sql:
        fetch_editable_image(sql, image.image_id)
        if image.pixel_size and image.bar_pixel_size:
            scale_bars.set_kept_scale(sql, image.image_id, image.pixel_size.nm_per_px)
            values = {
                "nm_per_px": image.pixel_size.nm_per_px,
                "bar_nm_per_px": image.bar_pixel_size.nm_per_px,
            }
            study.audit("keep scale", image_id=image.image_id, new=values)


@require_roles(*CASE_ROLES)
def load_micrograph(study: Study, image: CaseImage) -> Micrograph:
    """Return the pixels of `image` with its caption, which can hold the bar, and the scale in use."""
    stored = find_image(study, image.image_id)
    return Micrograph(load_pixels(study, stored), stored.pixel_size, caption=stored.caption_box)


@contextmanager
def _edit_scales(study: Study, images: Sequence[CaseImage]) -> Iterator[None]:
    """Open a transaction on editable `images`, and measure them after it, before a job starts to."""
    with study.transaction() as sql:
        biopsy_ids = {fetch_editable_image(sql, image.image_id)["biopsy_id"] for image in images}
        yield
    for biopsy_id in biopsy_ids:
        start_processing(study, biopsy_id)
