"""Adding an imported mask to an image's versions, unless the study already has it."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from gbmcore.imaging.segmentation import MODEL_REASONS, Segmentation, expand_exclusions, merge_exclusions
from gbmcore.store import annotation_files as stored
from gbmcore.store import masks as stored_masks
from gbmcore.store.annotation_files import BestMaskRow, MaskHistoryRow
from gbmcore.store.audit import AuditEntry
from gbmcore.store.sql import Sql
from gbmcore.study.annotation.masks import read_stored_mask
from gbmcore.study.annotation.pixels import store_segmentation
from gbmcore.study.annotation.regions import Region, encode_regions, rasterize_regions
from gbmcore.study.handle import Study


@dataclass(frozen=True)
class Origin:
    author: str
    from_prediction: bool


@dataclass(frozen=True, eq=False)
class NewVersion:
    image_id: int
    origin: Origin
    segmentation: Segmentation  # without `regions`
    regions: tuple[Region, ...]
    head: MaskHistoryRow | None
    digest: str

    def format_summary(self) -> str:
        mask = self.segmentation.mask
        summary = f"Mask of {np.count_nonzero(mask):,} px" if mask.any() else "Empty mask"
        if excluded_px := np.count_nonzero(self.segmentation.exclusions[mask]):
            summary += f", of which {excluded_px:,} are excluded"
        if self.head:
            summary += f". It supersedes the mask by {self.head['author']}, which is kept as a version"
        return summary + "."


def prepare_for_editing(segmentation: Segmentation) -> Segmentation:
    """Return the mask, exclusions and refusal alone, with a model's exclusions expanded once."""
    plain = Segmentation(
        segmentation.mask, segmentation.exclusions, segmentation.refusal, segmentation.refusal_code
    )
    is_expanded = (plain.select_excluded(*MODEL_REASONS) & ~plain.mask).any()
    return plain if is_expanded else expand_exclusions(plain)


def plan_version(
    study: Study, sql: Sql, image_id: int, imported: Segmentation, origin: Origin, best: BestMaskRow | None
) -> NewVersion | str:
    """Return the version to add, or the reason why none is needed.

    The version keeps the exclusions of the newest version that a reader saved, and replaces those of
    earlier bulk imports.
    """
    imported, history = prepare_for_editing(imported), stored.fetch_mask_history(sql, image_id)
    head, digest = next(iter(history), None), _compute_digest(imported, origin)
    digests = [version["digest"] for version in history]
    if digests[:1] == [digest]:
        return "The study already has this mask."
    if digest in digests and None in digests[: digests.index(digest)]:
        return "This mask was imported before, and a reader has saved a later version."
    version = NewVersion(image_id, origin, imported, (), head, digest)
    if base_id := next((each["mask_id"] for each in history if each["digest"] is None), None):
        base = read_stored_mask(study, base_id)
        # An export holds the base's polygons as pixels, which would outlive the removal of a polygon.
        is_duplicate = imported.exclusions == rasterize_regions(base.regions, base.mask.shape)
        exclusions = merge_exclusions(base.raster_exclusions, imported.exclusions * ~is_duplicate)
        version = replace(
            version, segmentation=replace(imported, exclusions=exclusions), regions=base.regions
        )
    if head and head["digest"] and (head["author"] != origin.author or origin.from_prediction):
        return version  # corrects the stated origin of an earlier import
    current_id = head["mask_id"] if head else best and best["mask_id"]
    if current_id and _is_equal(study, version, current_id):
        return "The study already has this mask."
    return version


def save_version(study: Study, sql: Sql, version: NewVersion, *, is_blind: bool, file_name: str) -> None:
    """Insert `version` under its author's name, and audit it under the importing user's."""
    segmentation, head = version.segmentation.drop_overridden_refusal(), version.head
    columns = store_segmentation(study, segmentation)
    model_mask = stored_masks.find_model_mask(sql, version.image_id, columns["mask_file"])
    is_corrected = bool(
        version.origin.from_prediction
        or (model_mask and segmentation.mask.any())
        or segmentation.select_excluded(*MODEL_REASONS).any()
    )
    attributes = {
        "author": version.origin.author,
        "origin": "corrected" if is_corrected else "imported",
        "independent": is_blind and not is_corrected and (head is None or head["independent"]),
        "membrane_px": int(np.count_nonzero(segmentation.mask)),
    }
    mask_id = stored_masks.insert_mask(
        sql,
        image_id=version.image_id,
        regions=encode_regions(version.regions),
        parent_id=head and head["mask_id"],
        **columns,
        **attributes,
    )
    stored.insert_mask_import(sql, mask_id, version.digest)
    old, new = head and {"mask_id": head["mask_id"]}, {"mask_id": mask_id, **attributes}
    study.audit_all(
        [AuditEntry("import mask", None, version.image_id, old=old, new=new, file_name=file_name)]
    )


def _is_equal(study: Study, version: NewVersion, mask_id: int) -> bool:
    """Return whether the mask `mask_id` has the pixels of `version`, and all of its exclusions."""
    current, new = read_stored_mask(study, mask_id), version.segmentation
    if not np.array_equal(current.mask, new.mask):
        return False
    exclusions = merge_exclusions(new.exclusions, rasterize_regions(version.regions, new.mask.shape))
    if version.head is None and not exclusions.any():
        return bool(new.mask.any())  # a model's mask, whose exclusions an image editor has dropped
    return np.array_equal(prepare_for_editing(current).exclusions, exclusions)


def _compute_digest(segmentation: Segmentation, origin: Origin) -> str:
    digest = hashlib.sha256(repr((origin.author, origin.from_prediction, segmentation.refusal_code)).encode())
    digest.update(np.packbits(segmentation.mask).tobytes())
    digest.update(segmentation.exclusions.tobytes())
    return digest.hexdigest()
