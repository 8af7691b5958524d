"""Editing a draft: incremental changes, starting points, imports and merging concurrent edits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gbmcore.errors import ConflictError
from gbmcore.imaging import encode_mask_png
from gbmcore.imaging.rle import apply_rle
from gbmcore.imaging.segmentation import (
    MODEL_REASONS,
    Segmentation,
    combine_relative_errors,
    expand_exclusions,
    merge_exclusions,
)
from gbmcore.store.masks import fetch_best_mask_id, find_model_mask
from gbmcore.store.rounds import fetch_latest_prediction
from gbmcore.study.annotation import masks
from gbmcore.study.annotation.exclusions import ExclusionRuns, apply_exclusion_runs
from gbmcore.study.annotation.masks import Drawing
from gbmcore.study.annotation.pixels import load_segmentation
from gbmcore.study.annotation.regions import Region, rasterize_regions
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles


@dataclass(frozen=True)
class DraftChange:
    """Pixel `runs` or a `region` to add (`present`) or remove, and `exclusions` to assign."""

    present: bool
    runs: Sequence[int] = ()
    region: Region | None = None
    exclusions: ExclusionRuns = field(default_factory=dict)


@require_roles(Role.PATHOLOGIST)
def open_correction(study: Study, image_id: int) -> Drawing:
    """Return `open_drawing`, with the predicted or accepted mask that is measured instead of a blank one."""
    drawing = masks.open_drawing(study, image_id)
    if drawing.is_draft or drawing.head:
        return drawing
    mask_id = find_best_mask_id(study, image_id)
    return drawing if mask_id is None else _load_start(study, drawing, mask_id)


def find_best_mask_id(study: Study, image_id: int) -> int | None:
    """Return the id of the mask that is measured, if any. Raise ConflictError if it awaits assembly."""
    with study.read_transaction() as sql:
        mask_id = fetch_best_mask_id(sql, image_id)
        if mask_id is None and fetch_latest_prediction(sql, image_id):
            raise ConflictError(
                "The latest verdicts are still being applied to this mask. Open it again in a moment.",
                code="mask_not_assembled",
            )
    return mask_id


@require_roles(Role.PATHOLOGIST)
def change_draft(study: Study, image_id: int, changes: Sequence[DraftChange], *, base_id: int | None) -> None:
    """Apply changes to the reader's draft. A new draft starts from `base_id`, the mask that they saw."""
    with study.transaction(quiet=True):
        drawing = masks.open_drawing(study, image_id)
        is_own_work = drawing.is_draft or (drawing.head and drawing.head.author == study.user.name)
        if not is_own_work and drawing.base_id != base_id:
            drawing = _load_start(study, drawing, base_id)
        regions = list(drawing.regions)
        for change in changes:
            apply_rle(drawing.mask, change.runs, value=change.present)
            apply_exclusion_runs(drawing.segmentation.exclusions, change.exclusions)
            if change.region:
                regions = [region for region in regions if region != change.region]
                regions += [change.region] * change.present
        _save_drawing(study, replace(drawing, regions=tuple(regions)))


@require_roles(Role.PATHOLOGIST)
def save_version(study: Study, image_id: int) -> int:
    """Save the draft as a version. Raise ConflictError, keeping the draft, if its base is stale."""
    with study.transaction():
        drawing = masks.open_drawing(study, image_id)
        if not drawing.is_draft:
            raise ConflictError(
                "There is nothing new to save: you have not changed this mask.", code="no_draft"
            )
        return masks.save_mask(
            study,
            image_id,
            drawing.segmentation,
            base_id=drawing.base_id,
            regions=drawing.regions,
            from_prediction=drawing.from_prediction,
        )


@require_roles(Role.PATHOLOGIST)
def rebase_draft(study: Study, image_id: int, head_id: int, *, merge: bool) -> None:
    """Rebase the draft onto `head_id`. With `merge`, apply the reader's changes to that version."""
    with study.transaction(quiet=True):
        ours = masks.open_drawing(study, image_id)
        if merge:
            base = _load_start(study, ours, ours.base_id or ours.model_mask_id)
            theirs = _load_version(study, ours, head_id)
            removed = set(base.regions) - set(ours.regions)
            added = [region for region in ours.regions if region not in (*base.regions, *theirs.regions)]
            ours = replace(
                ours,
                segmentation=_merge_edits(base.segmentation, ours.segmentation, theirs.segmentation),
                regions=(*(region for region in theirs.regions if region not in removed), *added),
            )
        _save_drawing(study, replace(ours, base_id=head_id))


@require_roles(Role.PATHOLOGIST)
def start_from_prediction(study: Study, image_id: int) -> None:
    """Start a draft from the newest prediction, keeping the exclusions that readers added."""
    with study.transaction(quiet=True):
        drawing = _open_without_draft(study, image_id)
        predicted, current = masks.load_initial_prediction(study, image_id), drawing.segmentation
        reader_exclusions = current.exclusions * ~current.select_excluded(*MODEL_REASONS)
        start = replace(predicted, exclusions=merge_exclusions(predicted.exclusions, reader_exclusions))
        _save_drawing(study, replace(drawing, segmentation=start, from_prediction=True))


@require_roles(Role.PATHOLOGIST)
def drop_model_interval(study: Study, image_id: int) -> None:
    """Remove the model's error bound from the draft of `open_correction`, whose edges are right."""
    with study.transaction(quiet=True):
        drawing = open_correction(study, image_id)
        _save_drawing(
            study, replace(drawing, segmentation=replace(drawing.segmentation, relative_error=None))
        )


@require_roles(Role.PATHOLOGIST)
def start_from_version(study: Study, image_id: int, mask_id: int) -> None:
    with study.transaction(quiet=True):
        drawing = _open_without_draft(study, image_id)
        _save_drawing(study, replace(_load_version(study, drawing, mask_id), base_id=drawing.base_id))


@require_roles(Role.PATHOLOGIST)
def import_mask(study: Study, image_id: int, mask: Segmentation | np.ndarray, *, base_id: int | None) -> int:
    """Add an external mask as the newest version, with its own exclusions and those of the last version."""
    imported = mask if isinstance(mask, Segmentation) else Segmentation.from_mask(mask != 0)
    with study.transaction():
        drawing = _open_without_draft(study, image_id)
        masks.require_image_shape(drawing.image, imported.mask)
        if base_id == drawing.base_id:  # otherwise saving fails, and no file may be left behind
            imported = _recover_exclusions(study, drawing, imported)
        imported = expand_exclusions(imported)
        # A downloaded version holds its polygons as pixels, which would outlive the removal of a polygon.
        is_duplicate = imported.exclusions == rasterize_regions(drawing.regions, drawing.image.shape)
        merged = replace(
            imported if imported.refusal else drawing.segmentation,
            mask=imported.mask,
            exclusions=merge_exclusions(drawing.segmentation.exclusions, imported.exclusions * ~is_duplicate),
            barrier=imported.barrier or drawing.segmentation.barrier,
            relative_error=(
                drawing.segmentation if np.array_equal(imported.mask, drawing.mask) else imported
            ).relative_error,
        )
        return masks.save_mask(
            study, image_id, merged, base_id=base_id, regions=drawing.regions, imported=True
        )


@require_roles(Role.PATHOLOGIST)
def record_mask_export(study: Study, image_id: int, mask_id: int, kind: str) -> None:
    study.audit("export mask", image_id=image_id, new={"mask_id": mask_id, "format": kind})


def _recover_exclusions(study: Study, drawing: Drawing, imported: Segmentation) -> Segmentation:
    """Return the study's own prediction if `imported` is its mask without the metadata.

    A corrected version already holds those exclusions, less any that a reader restored.
    """
    if drawing.from_prediction or imported.refusal or imported.exclusions.any() or not imported.mask.any():
        return imported
    mask_file = study.files.put(encode_mask_png(imported.mask), ".png")
    with study.read_transaction() as sql:
        row = find_model_mask(sql, drawing.image.image_id, mask_file)
    return load_segmentation(study, row) if row else imported


def _merge_edits(base: Segmentation, ours: Segmentation, theirs: Segmentation) -> Segmentation:
    """Three-way merge: apply the changes from `base` to `ours` onto `theirs`."""
    return replace(
        ours if ours.refusal else theirs,
        mask=np.where(ours.mask != base.mask, ours.mask, theirs.mask),
        exclusions=np.where(ours.exclusions != base.exclusions, ours.exclusions, theirs.exclusions),
        barrier=theirs.barrier or ours.barrier,
        relative_error=combine_relative_errors(ours.relative_error, theirs.relative_error),
    )


def _open_without_draft(study: Study, image_id: int) -> Drawing:
    drawing = masks.open_drawing(study, image_id)
    if drawing.is_draft:
        raise ConflictError(
            "This would replace your draft. Save it as a version, or discard it, first.", code="draft_exists"
        )
    return drawing


def _load_start(study: Study, drawing: Drawing, mask_id: int | None) -> Drawing:
    """Return `_load_version`, where `mask_id` may also be a predicted or accepted mask."""
    model_mask = masks.load_model_mask(study, drawing.image.image_id, mask_id) if mask_id else None
    if model_mask is None:
        return _load_version(study, drawing, mask_id)
    return replace(
        drawing,
        segmentation=model_mask,
        regions=(),
        base_id=None,
        from_prediction=True,
        model_mask_id=mask_id,
    )


def _load_version(study: Study, drawing: Drawing, mask_id: int | None) -> Drawing:
    """Return `drawing` with the contents of version `mask_id`, or blank if that is None."""
    if mask_id is None:
        blank = Segmentation.from_mask(np.zeros_like(drawing.mask))
        return replace(drawing, segmentation=blank, regions=(), base_id=None, from_prediction=False)
    if mask_id not in (version.mask_id for version in masks.list_versions(study, drawing.image.image_id)):
        raise ConflictError("That is not a version of this image's mask.", code="unknown_mask_version")
    saved = masks.load_mask(study, mask_id)
    corrected = saved.origin == "corrected"
    return replace(
        drawing,
        segmentation=saved.remove_regions(),
        regions=saved.regions,
        base_id=mask_id,
        from_prediction=corrected,
    )


def _save_drawing(study: Study, drawing: Drawing) -> None:
    masks.save_draft(
        study,
        drawing.image.image_id,
        drawing.segmentation,
        base_id=drawing.base_id,
        regions=drawing.regions,
        from_prediction=drawing.from_prediction,
        model_mask_id=drawing.model_mask_id,
    )
