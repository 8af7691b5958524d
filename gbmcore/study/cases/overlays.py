"""The overlays of a case's images, as thumbnails and for its report."""

import io
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from PIL import Image

from gbmcore.biopsy.overlays import OverlayLayers, create_layers, render_report_image
from gbmcore.biopsy.report import ReportImage
from gbmcore.imaging import Box, PixelSize
from gbmcore.store import calipers
from gbmcore.store.micrographs import fetch_images
from gbmcore.store.signed_reports import SignedImageRow
from gbmcore.study.annotation.barrier import load_effective_segmentation
from gbmcore.study.cases.access import CASE_ROLES, grant_coordinator_role
from gbmcore.study.cases.case import Case
from gbmcore.study.cases.images import CaseImage
from gbmcore.study.cases.inputs import load_profile
from gbmcore.study.cohort.images import load_redacted_pixels
from gbmcore.study.handle import Study
from gbmcore.study.results.caching import compute_digest
from gbmcore.study.roles import require_roles

THUMBNAIL_SIDE_PX = 700  # twice its displayed width, for dense screens
LARGE_SIDE_PX = 2_400
# Fixed, so that a colour means the same in every case, and a new image does not recolour the others.
THUMBNAIL_COLOR_RANGE_NM = (100.0, 700.0)
MAX_CACHED_THUMBNAILS = 200  # about 30 MB


@dataclass(frozen=True)
class _ThumbnailKey:
    digest: str
    study: Study = field(compare=False)
    image: CaseImage = field(compare=False)


def load_layers(study: Study, image: CaseImage, *, max_side_px: int) -> OverlayLayers:
    """Return `image` without its caption, with its measured mask, if any, and its finished calipers."""
    with study.read_transaction() as sql:
        (record,) = fetch_images(sql, [image.image_id])
        lines = [
            line
            for reader, reading in calipers.fetch_readings(sql, image.image_id).items()
            if reading.finished and image.is_included
            for line in calipers.fetch_lines(sql, image.image_id, reader).values()
        ]
    return create_layers(
        load_redacted_pixels(grant_coordinator_role(study), record),
        image.pixel_size,
        load_effective_segmentation(study, image.image_id) if image.row["mask_id"] else None,
        load_profile(study.files, image),
        calipers=lines,
        caption=Box(*record["caption"]) if record["caption"] else None,
        max_side_px=max_side_px,
    )


@require_roles(*CASE_ROLES)
def render_thumbnail(study: Study, case: Case, image: CaseImage) -> ReportImage:
    """Return the overlay of `image`, or the micrograph alone if it has no measured mask."""
    row, inputs = image.row, case.inputs
    drawn_values = [
        *(row.get(name) for name in ("image_id", "nm_per_px", "caption", "redactions", "profile_file")),
        row["profile_file"] or row["mask_id"],  # a checked copy has another id, but the same profile
        inputs.get_image_findings(image.image_id),
        [reading for reading in inputs.hand_readings if reading["image_id"] == image.image_id],
    ]
    return _render_thumbnail(_ThumbnailKey(compute_digest([study.files, *drawn_values]), study, image))


@lru_cache(maxsize=MAX_CACHED_THUMBNAILS)
def _render_thumbnail(key: _ThumbnailKey) -> ReportImage:
    layers = load_layers(key.study, key.image, max_side_px=THUMBNAIL_SIDE_PX)
    return render_report_image(key.image.label, layers, THUMBNAIL_COLOR_RANGE_NM)


@require_roles(*CASE_ROLES)
def load_signed_thumbnail(study: Study, image: SignedImageRow) -> bytes:
    return study.files.read(image["thumbnail_file"])


@require_roles(*CASE_ROLES)
def render_large_overlay(study: Study, image: CaseImage) -> tuple[np.ndarray, PixelSize | None]:
    """Return the RGB overlay of `image` for the zoomable viewer, and the scale of its pixels."""
    layers = load_layers(study, image, max_side_px=LARGE_SIDE_PX)
    jpeg = render_report_image(image.label, layers, THUMBNAIL_COLOR_RANGE_NM).jpeg
    return np.asarray(Image.open(io.BytesIO(jpeg))), layers.pixel_size
