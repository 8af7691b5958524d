"""A study's images and segmentations as arrays."""

import numpy as np

from gbmcore.imaging import encode_mask_png
from gbmcore.imaging.barrier import BarrierLabels
from gbmcore.imaging.barrier_file import BARRIER_SUFFIX, decode_barrier, encode_barrier
from gbmcore.imaging.grid import apply_redactions
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.store.images import StudyImage, fetch_study_image
from gbmcore.store.masks import SegmentationColumns
from gbmcore.study.annotation.exclusions import encode_exclusions_png
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles


@require_roles(*Role)
def find_image(study: Study, image_id: int) -> StudyImage:
    with study.read_transaction() as sql:
        return fetch_study_image(sql, image_id)


@require_roles(*Role)
def load_pixels(study: Study, image: StudyImage) -> np.ndarray:
    """Return the pixels of `image`, caption included, with its redactions applied."""
    return apply_redactions(study.files.read_grayscale(image.picture_file), image.redactions)


@require_roles(*Role)
def load_grayscale(study: Study, file_name: str) -> np.ndarray:
    """Return the stored 8-bit PNG `file_name`."""
    return study.files.read_grayscale(file_name)


def load_segmentation(study: Study, row: SegmentationColumns) -> Segmentation:
    """Read the segmentation whose columns `store_segmentation` returned."""
    mask, exclusions_file = study.files.read_grayscale(row["mask_file"]) > 0, row["exclusions_file"]
    exclusions = (
        study.files.read_grayscale(exclusions_file) if exclusions_file else np.zeros(mask.shape, np.uint8)
    )
    barrier = load_barrier(study, row["barrier_file"]) if row["barrier_file"] else None
    return Segmentation(mask, exclusions, row["refusal"], row["refusal_code"], barrier, row["relative_error"])


def store_segmentation(study: Study, segmentation: Segmentation) -> SegmentationColumns:
    """Write the files of `segmentation`, and return its columns of the masks table."""
    exclusions_file = None
    if segmentation.exclusions.any():
        exclusions_file = study.files.put(encode_exclusions_png(segmentation.exclusions), ".png")
    return {
        "mask_file": study.files.put(encode_mask_png(segmentation.mask), ".png"),
        "exclusions_file": exclusions_file,
        "refusal": segmentation.refusal,
        "refusal_code": segmentation.refusal_code,
        "barrier_file": store_barrier(study, segmentation.barrier) if segmentation.barrier else None,
        "relative_error": segmentation.relative_error,
    }


def load_barrier(study: Study, barrier_file: str) -> BarrierLabels:
    return decode_barrier(study.files.read(barrier_file))


def store_barrier(study: Study, labels: BarrierLabels) -> str:
    """Write `labels` to the file store, and return the file's name."""
    return study.files.put(encode_barrier(labels), BARRIER_SUFFIX)
