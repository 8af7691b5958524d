"""Editing a reader's draft of an image's slits or deposits, which counts once it is saved as a version."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.imaging.barrier import BarrierLabels, DepositSite, WallFlag
from gbmcore.imaging.barrier_file import decode_barrier, encode_barrier
from gbmcore.imaging.rle import apply_rle
from gbmcore.store import barrier as stored
from gbmcore.store.images import StudyImage
from gbmcore.study.annotation import barrier
from gbmcore.study.annotation.barrier import BarrierBase, BarrierFinding
from gbmcore.study.annotation.pixels import find_image
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

MAX_SLIT_COUNT = 20_000  # 10 mm of normal wall
SAME_SLIT_DISTANCE_NM = 100  # two readers' marks that are closer than this mark one slit

type Point = tuple[float, float]


@dataclass(frozen=True)
class BarrierChange:
    """Slits to remove and then to add, by (row, col), and run-length encoded pixels to assign a value to.

    For deposits the value is a DepositSite, and for slits it is 1 where they cannot be resolved. 0 erases.
    """

    removed: Sequence[Point] = ()
    added: Sequence[Point] = ()
    runs: Mapping[int, Sequence[int]] = field(default_factory=dict)


@require_roles(Role.PATHOLOGIST)
def change_barrier_draft(
    study: Study, image_id: int, finding: BarrierFinding, changes: Sequence[BarrierChange], base: BarrierBase
) -> None:
    """Apply `changes` to the reader's draft. A new one starts from `base` or their own later version."""
    with study.transaction(quiet=True) as sql:
        image = find_image(study, image_id)
        if draft := stored.fetch_drafts(sql, image_id, finding).get(study.user.name):
            base = BarrierBase(base.mask_id, draft["base_id"], draft["proposal_id"])
            labels = decode_barrier(draft["barrier_zip"])
        else:
            barrier.read_shown_mask(study, image_id, base.mask_id)
            head = barrier.find_head_version(study, image_id, finding)
            if head and head["barrier_file"] and head["author"] == study.user.name:
                base = BarrierBase(base.mask_id, head["version_id"], head["proposal_id"])
            labels = barrier.load_base_labels(study, image, finding, base)
        apply_changes = _change_slits if finding is BarrierFinding.SLITS else _change_deposits
        _save_draft(study, image_id, finding, apply_changes(labels, changes), base)


@require_roles(Role.PATHOLOGIST)
def discard_barrier_draft(study: Study, image_id: int, finding: BarrierFinding) -> None:
    with study.transaction() as sql:
        if stored.delete_draft(sql, image_id, finding, study.user.name):
            study.audit(f"discard draft of {finding.label}", image_id=image_id)


@require_roles(Role.PATHOLOGIST)
def restart_barrier_draft(
    study: Study, image_id: int, finding: BarrierFinding, version_id: int | None
) -> None:
    """Replace the reader's draft with version `version_id` or, if that is None, with the model's proposal."""
    with study.transaction(quiet=True):
        image, mask_id = find_image(study, image_id), barrier.require_best_mask_id(study, image_id)
        if version_id is not None:
            proposal_id = barrier.find_version(study, image_id, finding, version_id)["proposal_id"]
        elif (proposal_id := barrier.find_proposal_id(study, image_id, mask_id)) is None:
            raise ConflictError("No model has proposed slits or deposits here.", code="no_proposal")
        labels = barrier.load_base_labels(
            study, image, finding, BarrierBase(mask_id, version_id, proposal_id)
        )
        head = barrier.find_head_version(study, image_id, finding)
        base = BarrierBase(mask_id, head["version_id"] if head else None, proposal_id)
        _save_draft(study, image_id, finding, labels, base)


@require_roles(Role.PATHOLOGIST)
def rebase_barrier_draft(
    study: Study, image_id: int, finding: BarrierFinding, head_id: int, *, merge: bool
) -> None:
    """Rebase the draft onto version `head_id`. With `merge`, apply the reader's changes to that version."""
    with study.transaction(quiet=True) as sql:
        image, head = find_image(study, image_id), barrier.find_version(study, image_id, finding, head_id)
        draft = stored.fetch_drafts(sql, image_id, finding).get(study.user.name)
        if draft is None:
            return
        labels = decode_barrier(draft["barrier_zip"])
        old_base = BarrierBase(draft["mask_id"], draft["base_id"], draft["proposal_id"])
        new_base = replace(old_base, version_id=head_id)
        if merge and head["barrier_file"]:
            base, theirs = (
                barrier.load_base_labels(study, image, finding, each) for each in (old_base, new_base)
            )
            labels = _merge_labels(image, base, labels, theirs)
        _save_draft(study, image_id, finding, labels, new_base)


def _change_slits(labels: BarrierLabels, changes: Sequence[BarrierChange]) -> BarrierLabels:
    slits = dict.fromkeys(_list_slits(labels))
    is_unresolved = labels.select_flagged(WallFlag.SLITS_UNRESOLVED)
    for change in changes:
        for point in change.removed:
            slits.pop(point, None)
        for point in change.added:
            if not all(
                -0.5 <= value <= size - 0.5 for value, size in zip(point, labels.flags.shape, strict=True)
            ):
                raise InvalidInputError(
                    f"The slit at {point} is outside the image.", code="slit_outside_image"
                )
            slits[point] = None
        for value, runs in change.runs.items():
            apply_rle(is_unresolved, runs, value=bool(value))
    if len(slits) > MAX_SLIT_COUNT:
        raise InvalidInputError(f"An image may have {MAX_SLIT_COUNT:,} slits at most.", code="too_many_slits")
    unresolved = np.uint8(WallFlag.SLITS_UNRESOLVED)
    flags = labels.flags & ~unresolved | is_unresolved * unresolved
    return replace(labels, slits=np.array(list(slits), float).reshape(-1, 2), flags=flags)


def _change_deposits(labels: BarrierLabels, changes: Sequence[BarrierChange]) -> BarrierLabels:
    deposits = labels.deposits.copy()
    for change in changes:
        for site, runs in change.runs.items():
            if site and site not in DepositSite:
                raise InvalidInputError(f"{site} is not a deposit site.", code="unknown_deposit_site")
            deposits[apply_rle(np.zeros(deposits.shape, bool), runs)] = site
    return replace(labels, deposits=deposits)


def _merge_labels(
    image: StudyImage, base: BarrierLabels, ours: BarrierLabels, theirs: BarrierLabels
) -> BarrierLabels:
    """Three-way merge: apply the changes from `base` to `ours` onto `theirs`."""
    base_slits, our_slits = set(_list_slits(base)), set(_list_slits(ours))
    removed = base_slits - our_slits
    kept = [point for point in _list_slits(theirs) if point not in removed]
    their_added = [point for point in kept if point not in base_slits]
    distance_px = SAME_SLIT_DISTANCE_NM / (image.nm_per_px or math.inf)
    added = [
        point
        for point in sorted(our_slits - base_slits)
        if all(math.dist(point, other) > distance_px for other in their_added)
    ]
    return BarrierLabels(
        np.array([*kept, *added], float).reshape(-1, 2),
        np.where(ours.deposits != base.deposits, ours.deposits, theirs.deposits),
        np.where(ours.flags != base.flags, ours.flags, theirs.flags),
    )


def _list_slits(labels: BarrierLabels) -> list[Point]:
    return [(row, col) for row, col in labels.slits.tolist()]


def _save_draft(
    study: Study, image_id: int, finding: BarrierFinding, labels: BarrierLabels, base: BarrierBase
) -> None:
    with study.transaction(quiet=True) as sql:
        stored.upsert_draft(
            sql,
            image_id,
            finding,
            study.user.name,
            barrier_zip=encode_barrier(labels),
            mask_id=base.mask_id,
            proposal_id=base.proposal_id,
            base_id=base.version_id,
        )
