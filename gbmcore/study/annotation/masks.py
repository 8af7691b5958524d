"""Drawing masks: drafts, versions, and a second reader's approval."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from gbmcore.errors import ConflictError, InvalidInputError, PermissionDeniedError
from gbmcore.imaging import decode_mask_png, encode_mask_png
from gbmcore.imaging.barrier_file import decode_barrier, encode_barrier
from gbmcore.imaging.segmentation import (
    MODEL_REASONS,
    ExclusionReason,
    Segmentation,
    expand_exclusions,
    merge_exclusions,
)
from gbmcore.limits import MAX_TEXT_CHARACTERS
from gbmcore.pipeline import MAX_RELATIVE_ERROR
from gbmcore.store import masks as stored
from gbmcore.store.images import StudyImage, fetch_study_image
from gbmcore.store.masks import DraftRow, MaskRow
from gbmcore.store.rounds import fetch_latest_prediction
from gbmcore.store.sql import Sql
from gbmcore.study.annotation.blinding import is_unblinded, record_unblinding
from gbmcore.study.annotation.exclusions import decode_exclusions_png, encode_exclusions_png
from gbmcore.study.annotation.pixels import load_segmentation, store_segmentation
from gbmcore.study.annotation.regions import Region, decode_regions, encode_regions, rasterize_regions
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

MODEL_ORIGINS = ("predicted", "accepted")


@dataclass(frozen=True)
class MaskVersion:
    mask_id: int
    origin: str  # drawn, imported, or corrected from a prediction
    author: str
    created_at: datetime
    approval: str  # unchecked, approved or sent back
    checked_by: str | None
    note: str | None
    independent: bool  # made without sight of any prediction, so it can serve as ground truth


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredMask(Segmentation):
    """A segmentation of any origin. Its `exclusions` are the union of `regions` and `raster_exclusions`."""

    image_id: int
    origin: str
    regions: tuple[Region, ...]
    raster_exclusions: np.ndarray

    @property
    def excluded(self) -> np.ndarray:
        return self.select_reader_excluded()

    @property
    def oblique(self) -> np.ndarray:
        return self.select_excluded(ExclusionReason.OBLIQUE)

    def remove_regions(self) -> Segmentation:
        """Return the segmentation without its polygons, which a drawing edits separately."""
        return Segmentation(
            self.mask,
            self.raster_exclusions,
            self.refusal,
            self.refusal_code,
            self.barrier,
            self.relative_error,
        )


@dataclass(frozen=True)
class Drawing:
    """The state that a reader edits: their own draft, else the newest version, else a blank mask."""

    image: StudyImage
    segmentation: Segmentation  # without `regions`
    regions: tuple[Region, ...]
    base_id: int | None
    from_prediction: bool
    is_draft: bool
    head: MaskVersion | None
    drafting: tuple[str, ...]  # other readers who have a draft of this image
    model_mask_id: int | None = None  # the predicted or accepted mask that stands in for a missing base

    @property
    def mask(self) -> np.ndarray:
        return self.segmentation.mask


@require_roles(*Role)
def list_versions(study: Study, image_id: int) -> list[MaskVersion]:
    """Return the versions that readers saved for `image_id`, newest first."""
    with study.read_transaction() as sql:
        return [MaskVersion(**row) for row in stored.fetch_versions(sql, image_id)]


@require_roles(*Role)
def load_mask(study: Study, mask_id: int) -> StoredMask:
    """Return the mask `mask_id`. Only a coordinator or a PI may load a predicted or accepted one."""
    with study.read_transaction() as sql:
        row = _fetch_mask_row(sql, mask_id)
    if row["author"] is None and not study.user.has(Role.COORDINATOR, Role.PI):
        raise PermissionDeniedError(
            "A pathologist sees predictions on the review page.", code="prediction_hidden"
        )
    return _decode_mask(study, row)


def read_stored_mask(study: Study, mask_id: int) -> StoredMask:
    """Return the mask `mask_id` for a computation. It is not an entry point, and checks no role."""
    with study.read_transaction() as sql:
        row = _fetch_mask_row(sql, mask_id)
    return _decode_mask(study, row)


def _decode_mask(study: Study, row: MaskRow) -> StoredMask:
    saved = _inherit_source_exclusions(study, load_segmentation(study, row), row)
    if row["exclusion_source_id"]:
        saved = saved.drop_overridden_refusal()
    regions = decode_regions(row["regions"])
    return StoredMask(
        saved.mask,
        merge_exclusions(saved.exclusions, rasterize_regions(regions, saved.mask.shape)),
        saved.refusal,
        saved.refusal_code,
        saved.barrier,
        saved.relative_error,
        image_id=row["image_id"],
        origin=row["origin"],
        regions=regions,
        raster_exclusions=saved.exclusions,
    )


@require_roles(Role.PATHOLOGIST)
def open_drawing(study: Study, image_id: int) -> Drawing:
    with study.read_transaction() as sql:
        image, drafts = fetch_study_image(sql, image_id), stored.fetch_drafts(sql, image_id)
        head = _find_head_version(study, image_id)
    own_draft = drafts.pop(study.user.name, None)
    other_authors = tuple(sorted(drafts))
    if own_draft:
        draft, regions = _decode_draft(study, own_draft), decode_regions(own_draft["regions"])
        return Drawing(
            image,
            draft,
            regions,
            own_draft["base_id"],
            own_draft["from_prediction"],
            True,
            head,
            other_authors,
            own_draft["model_mask_id"],
        )
    if head:
        saved, corrected = load_mask(study, head.mask_id), head.origin == "corrected"
        return Drawing(
            image, saved.remove_regions(), saved.regions, head.mask_id, corrected, False, head, other_authors
        )
    blank = Segmentation.from_mask(np.zeros(image.shape, bool))
    return Drawing(image, blank, (), None, False, False, None, other_authors)


def load_initial_prediction(study: Study, image_id: int) -> Segmentation:
    """Return the newest prediction. The user's later masks of this image are not independent."""
    with study.read_transaction() as sql:
        image, prediction = fetch_study_image(sql, image_id), fetch_latest_prediction(sql, image_id)
    if image.held_out:
        raise ConflictError(
            "A held-out image is drawn without sight of any prediction, to give an independent test.",
            code="image_held_out",
        )
    if prediction is None:
        raise ConflictError(
            "This image has no prediction yet. It will be predicted shortly after it has a scale.",
            code="no_prediction",
        )
    record_unblinding(study, [image_id], "prediction")
    return _load_prediction(study, prediction["mask_id"])


def load_model_mask(study: Study, image_id: int, mask_id: int) -> Segmentation | None:
    """Return `mask_id` ready for editing, and unblind the user, if it is a predicted or accepted mask."""
    with study.read_transaction() as sql:
        row = stored.fetch_mask(sql, mask_id)
    if row is None or row["image_id"] != image_id or row["origin"] not in MODEL_ORIGINS:
        return None
    record_unblinding(study, [image_id], "prediction")
    return _load_prediction(study, mask_id)


@require_roles(Role.PATHOLOGIST)
def save_draft(
    study: Study,
    image_id: int,
    mask: Segmentation | np.ndarray,
    *,
    base_id: int | None,
    regions: Sequence[Region] = (),
    from_prediction: bool = False,
    model_mask_id: int | None = None,
) -> None:
    """Store `mask` as the user's own draft, which is never measured or trained on."""
    with study.transaction(quiet=True) as sql:
        draft = _build_segmentation(study, fetch_study_image(sql, image_id), mask, base_id)
        stored.upsert_draft(
            sql,
            image_id,
            study.user.name,
            base_id=base_id,
            from_prediction=from_prediction,
            png=encode_mask_png(draft.mask),
            exclusions_png=encode_exclusions_png(draft.exclusions) if draft.exclusions.any() else None,
            refusal=draft.refusal,
            refusal_code=draft.refusal_code,
            barrier_zip=encode_barrier(draft.barrier) if draft.barrier else None,
            relative_error=draft.relative_error,
            model_mask_id=model_mask_id,
            regions=encode_regions(regions),
        )


@require_roles(Role.PATHOLOGIST)
def discard_draft(study: Study, image_id: int) -> None:
    with study.transaction() as sql:
        if stored.delete_draft(sql, image_id, study.user.name):
            study.audit("discard draft", image_id=image_id)


@require_roles(Role.PATHOLOGIST)
def save_mask(
    study: Study,
    image_id: int,
    mask: Segmentation | np.ndarray,
    *,
    base_id: int | None,
    regions: Sequence[Region] = (),
    from_prediction: bool = False,
    imported: bool = False,
) -> int:
    """Add a version after `base_id`, which must still be the newest. On a conflict the draft is kept.

    A bare array keeps everything but the mask of version `base_id`.
    """
    with study.transaction() as sql:
        segmentation = _build_segmentation(study, fetch_study_image(sql, image_id), mask, base_id)
        head = _find_head_version(study, image_id)
        if base_id != (head and head.mask_id):
            author = "Somebody" if head is None else head.author
            raise ConflictError(
                f"{author} saved this mask while you were drawing. Look at their version first.",
                code="mask_version_conflict",
            )
        columns = store_segmentation(study, segmentation.drop_overridden_refusal())
        model_mask = stored.find_model_mask(sql, image_id, columns["mask_file"])
        is_overridden = (model_mask is None and not imported) or columns["refusal"] != segmentation.refusal
        if is_overridden and is_interval_too_wide(segmentation):
            columns["relative_error"] = None
        corrected = (
            from_prediction
            or (not imported and head is not None and head.origin == "corrected")
            or (bool(segmentation.mask.any()) and model_mask is not None)
            or bool(segmentation.select_excluded(*MODEL_REASONS).any())
        )
        # An import counts too: its author was shown the newest version, and may have downloaded it.
        blind = not is_unblinded(study, image_id) and (head is None or head.independent)
        attributes: dict[str, object] = {
            "origin": "corrected" if corrected else "imported" if imported else "drawn",
            "independent": blind and not corrected,
            "membrane_px": int(np.count_nonzero(segmentation.mask)),
        }
        mask_id = stored.insert_mask(
            sql,
            image_id=image_id,
            regions=encode_regions(regions),
            parent_id=base_id,
            author=study.user.name,
            **columns,
            **attributes,
        )
        stored.delete_draft(sql, image_id, study.user.name)
        new = {"mask_id": mask_id, **attributes, "left_out": [region.reason for region in regions]}
        study.audit("save mask", image_id=image_id, old=base_id and {"mask_id": base_id}, new=new)
    return mask_id


@require_roles(Role.PATHOLOGIST)
def check_mask(study: Study, mask_id: int, *, approved: bool, note: str = "") -> None:
    """Approve another reader's mask, or send it back, so that it is neither measured nor trained on."""
    note = note.strip()
    if not approved and not note:
        raise InvalidInputError(
            "Say what should change, so that the mask can be corrected.", code="note_required"
        )
    if len(note) > MAX_TEXT_CHARACTERS:
        raise InvalidInputError(
            f"A note may have {MAX_TEXT_CHARACTERS:,} characters at most.", code="note_too_long"
        )
    with study.transaction() as sql:
        image_id = _fetch_mask_row(sql, mask_id)["image_id"]
        head, reader = _find_head_version(study, image_id), study.user.name
        if head is None or head.mask_id != mask_id:
            raise ConflictError(
                "This is not the newest drawn version of the mask. Open the image again.",
                code="mask_version_conflict",
            )
        if head.author == reader:
            raise PermissionDeniedError(
                "A mask is checked by a second reader, not by whoever drew it.", code="own_mask"
            )
        approval = {"mask_id": mask_id, "approved": approved, "note": note or None}
        stored.insert_approval(sql, image_id=image_id, reader=reader, **approval)
        action = "approve mask" if approved else "send mask back"
        study.audit(action, image_id=image_id, old=head.approval, new=approval)


def _load_prediction(study: Study, mask_id: int) -> Segmentation:
    with study.read_transaction() as sql:
        row = _fetch_mask_row(sql, mask_id)
    return expand_exclusions(load_segmentation(study, row))


def _inherit_source_exclusions(
    study: Study, segmentation: Segmentation, row: MaskRow | DraftRow
) -> Segmentation:
    """Give a correction from study format 1 the exclusions and the refusal of its prediction."""
    if not row["exclusion_source_id"]:
        return segmentation
    return replace(_load_prediction(study, row["exclusion_source_id"]), mask=segmentation.mask)


def _decode_draft(study: Study, row: DraftRow) -> Segmentation:
    mask, png = decode_mask_png(row["png"]), row["exclusions_png"]
    exclusions = decode_exclusions_png(png) if png else np.zeros(mask.shape, np.uint8)
    barrier = decode_barrier(row["barrier_zip"]) if row["barrier_zip"] else None
    draft = Segmentation(
        mask, exclusions, row["refusal"], row["refusal_code"], barrier, row["relative_error"]
    )
    return _inherit_source_exclusions(study, draft, row)


def _build_segmentation(
    study: Study, image: StudyImage, mask: Segmentation | np.ndarray, base_id: int | None
) -> Segmentation:
    require_image_shape(image, mask.mask if isinstance(mask, Segmentation) else mask)
    if isinstance(mask, Segmentation):
        return mask
    if base_id is None:
        return Segmentation.from_mask(mask != 0)
    return replace(load_mask(study, base_id).remove_regions(), mask=mask != 0)


def _find_head_version(study: Study, image_id: int) -> MaskVersion | None:
    return next(iter(list_versions(study, image_id)), None)


def _fetch_mask_row(sql: Sql, mask_id: int) -> MaskRow:
    row = stored.fetch_mask(sql, mask_id)
    if row is None:
        raise InvalidInputError(f"Mask {mask_id} is not in the study.", code="unknown_mask")
    return row


def is_interval_too_wide(segmentation: Segmentation) -> bool:
    """Return whether the model's error bound withholds the thickness, until a reader corrects the mask."""
    return (segmentation.relative_error or 0) > MAX_RELATIVE_ERROR


def require_image_shape(image: StudyImage, mask: np.ndarray) -> None:
    if mask.shape != image.shape:
        size = " × ".join(map(str, mask.shape[::-1]))
        raise InvalidInputError(
            f"The mask is {size} px, but the image is {image.width_px} × {image.height_px} px.",
            code="mask_size_mismatch",
        )
