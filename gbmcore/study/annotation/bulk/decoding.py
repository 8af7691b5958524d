"""Reading all the annotation files of one micrograph as one mask and one set of calipers."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gbmcore.errors import GbmError, InvalidInputError
from gbmcore.imaging import read_segmentation
from gbmcore.imaging.annotations import Annotations, interpret_shapes
from gbmcore.imaging.decoding import translate_decode_errors
from gbmcore.imaging.geojson import decode_geojson, is_geojson
from gbmcore.imaging.imagej import decode_imagej, is_imagej
from gbmcore.imaging.segmentation import Segmentation, merge_exclusions
from gbmcore.store.annotation_files import TargetImageRow
from gbmcore.study.annotation.bulk.sources import SourceFile


def decode_files(
    files: Sequence[SourceFile], image: TargetImageRow, mask_class: str | None
) -> tuple[Annotations | None, list[SourceFile]]:
    """Return the combined content of `files`, and those of them that are the micrograph itself."""
    shape = image["height_px"], image["width_px"]
    parts: list[Annotations] = []
    imagej_files: list[bytes] = []
    micrographs = []
    for file in files:
        with _name_file_in_errors(file, is_only_file=len(files) == 1), translate_decode_errors():
            data = file.read()
            if is_imagej(data):
                imagej_files.append(data)  # ImageJ saves one ROI a file, so these form one set
            elif is_geojson(data[:64]):
                parts.append(interpret_shapes(decode_geojson(data), shape, mask_class))
            elif image["original_file"].startswith(hashlib.sha256(data).hexdigest()):
                micrographs.append(file)
            else:
                parts.append(Annotations(read_segmentation(data, shape, mask_class=mask_class)))
    if imagej_files:
        with translate_decode_errors():
            parts.append(interpret_shapes(decode_imagej(*imagej_files), shape, mask_class))
    return (_combine_parts(parts) if parts else None), micrographs


@contextmanager
def _name_file_in_errors(file: SourceFile, *, is_only_file: bool) -> Iterator[None]:
    try:
        yield
    except GbmError as error:
        if not is_only_file:
            error.args = (f"{file.name}: {error}",)
        raise


def _combine_parts(parts: Sequence[Annotations]) -> Annotations:
    segmentations = [part.segmentation for part in parts]
    first, *others = [each for each in segmentations if each.mask.any()] or segmentations[:1]
    if any(not np.array_equal(first.mask, other.mask) for other in others):
        raise InvalidInputError(
            "These files hold different masks of one micrograph. Import one of them.",
            code="several_masks_for_image",
        )
    exclusions = np.zeros(first.mask.shape, np.uint8)
    for each in segmentations:
        exclusions = merge_exclusions(exclusions, each.exclusions)
    return Annotations(
        Segmentation(first.mask, exclusions, first.refusal, first.refusal_code),
        [caliper for part in parts for caliper in part.calipers],
        [remark for part in parts for remark in part.remarks],
    )
