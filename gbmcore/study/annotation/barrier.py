"""Checking an image's slits and deposits: a model's proposal, and the versions that readers save over it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.imaging.barrier import BarrierLabels, WallFlag
from gbmcore.imaging.barrier_file import decode_barrier
from gbmcore.imaging.segmentation import Segmentation, extend_wall_flags
from gbmcore.store import barrier as stored
from gbmcore.store.barrier import BarrierVersionRow
from gbmcore.store.images import StudyImage
from gbmcore.store.masks import fetch_best_mask_id
from gbmcore.study.annotation.blinding import is_unblinded, record_unblinding
from gbmcore.study.annotation.drafts import find_best_mask_id
from gbmcore.study.annotation.masks import MODEL_ORIGINS, StoredMask, read_stored_mask
from gbmcore.study.annotation.pixels import find_image, load_barrier, store_barrier
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles


class BarrierFinding(StrEnum):
    """A finding that a reader checks by itself. The values are stored, and are keys of FINDING_TYPES."""

    SLITS = "foot_processes"  # with the stretches on which slits cannot be resolved
    DEPOSITS = "deposits"

    @property
    def label(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class BarrierBase:
    """What was on a reader's screen before their edits. The labels were blank if it names none."""

    mask_id: int
    version_id: int | None = None  # the newest version, even one that withdraws the check
    proposal_id: int | None = None  # the mask whose model labels these derive from


@dataclass(frozen=True)
class FindingState:
    """The labels that a reader edits: their own draft, else the checked version, else the proposal."""

    labels: BarrierLabels
    base: BarrierBase
    is_draft: bool
    versions: list[BarrierVersionRow]  # newest first
    drafting: tuple[str, ...]  # other readers who have a draft


@dataclass(frozen=True)
class BarrierTask:
    image: StudyImage
    segmentation: StoredMask
    findings: dict[BarrierFinding, FindingState]
    has_proposal: bool


@require_roles(Role.PATHOLOGIST)
def open_barrier(study: Study, image_id: int) -> BarrierTask:
    """Return the slits and deposits to check on the mask that is measured.

    A predicted or accepted mask unblinds the reader. On a drawn mask, a reader who is still blind gets blank
    labels instead of the proposal.
    """
    image, mask_id = find_image(study, image_id), require_best_mask_id(study, image_id)
    segmentation = read_shown_mask(study, image_id, mask_id)
    proposal_id = find_proposal_id(study, image_id, mask_id)
    is_shown = proposal_id == mask_id or is_unblinded(study, image_id, "prediction")
    base = BarrierBase(mask_id, proposal_id=proposal_id if is_shown else None)
    findings = {finding: _open_finding(study, image, finding, base) for finding in BarrierFinding}
    return BarrierTask(image, segmentation, findings, proposal_id is not None)


@require_roles(Role.PATHOLOGIST)
def would_unblind(study: Study, image_id: int) -> bool:
    """Return whether `open_barrier` would show the reader a prediction of `image_id` for the first time."""
    origin = read_stored_mask(study, require_best_mask_id(study, image_id)).origin
    return origin in MODEL_ORIGINS and not is_unblinded(study, image_id, "prediction")


@require_roles(Role.PATHOLOGIST)
def reveal_prediction(study: Study, image_id: int) -> None:
    record_unblinding(study, [image_id], "prediction")


@require_roles(Role.PATHOLOGIST)
def save_barrier(study: Study, image_id: int, finding: BarrierFinding, base: BarrierBase) -> int:
    """Save the reader's draft as the checked version or, with no draft, confirm `base`. Return the version.

    Raise ConflictError, keeping the draft, if a colleague has saved a version since. Idempotent.
    """
    with study.transaction() as sql:
        image, head = find_image(study, image_id), find_head_version(study, image_id, finding)
        draft = stored.fetch_drafts(sql, image_id, finding).get(study.user.name)
        if draft:
            labels = decode_barrier(draft["barrier_zip"])
            base = BarrierBase(base.mask_id, draft["base_id"], draft["proposal_id"])
        elif (
            head
            and head["barrier_file"]
            and head["author"] == study.user.name
            and (head["mask_id"] == base.mask_id)
        ):
            return head["version_id"]
        else:
            labels = load_base_labels(study, image, finding, base)
        _require_newest(head, base.version_id, finding)
        labels = extend_wall_flags(labels, read_shown_mask(study, image_id, base.mask_id).mask)
        version_id = stored.insert_version(
            sql,
            image_id=image_id,
            finding=finding,
            barrier_file=store_barrier(study, labels),
            mask_id=base.mask_id,
            proposal_id=base.proposal_id,
            parent_id=base.version_id,
            author=study.user.name,
        )
        stored.delete_draft(sql, image_id, finding, study.user.name)
        totals = (
            {"slit_count": len(labels.slits)}
            if finding is BarrierFinding.SLITS
            else {"deposit_px": int(np.count_nonzero(labels.deposits))}
        )
        study.audit(
            f"{'correct' if draft else 'confirm'} {finding.label}",
            image_id=image_id,
            old=base.version_id and {"version_id": base.version_id},
            new={"version_id": version_id, "mask_id": base.mask_id, **totals},
        )
    return version_id


@require_roles(Role.PATHOLOGIST)
def confirm_barrier(study: Study, image_id: int, *, mask_id: int) -> None:
    """Confirm the proposal on `mask_id`, unchanged, for each finding that nobody has checked.

    Nothing is confirmed if there is no proposal or the mask is refused, because no labels were shown.
    """
    with study.transaction() as sql:
        if mask_id != fetch_best_mask_id(sql, image_id):
            raise ConflictError(
                "The mask has changed. Look at the image again.", code="mask_version_conflict"
            )
        proposal_id = find_proposal_id(study, image_id, mask_id)
        if proposal_id is None or read_stored_mask(study, mask_id).refusal:
            return
        for finding in BarrierFinding:
            if study.user.name in stored.fetch_drafts(sql, image_id, finding):
                raise ConflictError(
                    f"You have unsaved changes to this image's {finding.label}. Save or discard them first.",
                    code="draft_exists",
                )
            head = find_head_version(study, image_id, finding)
            if head is None or head["barrier_file"] is None:
                base = BarrierBase(mask_id, head["version_id"] if head else None, proposal_id)
                save_barrier(study, image_id, finding, base)


@require_roles(Role.PATHOLOGIST)
def withdraw_check(study: Study, image_id: int, finding: BarrierFinding, version_id: int | None) -> None:
    """Withdraw the checked `version_id`, so that the proposal counts again. It stays in the history."""
    with study.transaction() as sql:
        find_image(study, image_id)
        head = find_head_version(study, image_id, finding)
        if head is None or head["barrier_file"] is None:
            return
        _require_newest(head, version_id, finding)
        stored.insert_version(
            sql, image_id=image_id, finding=finding, parent_id=version_id, author=study.user.name
        )
        study.audit(f"withdraw check of {finding.label}", image_id=image_id, old={"version_id": version_id})


def load_effective_segmentation(study: Study, image_id: int) -> Segmentation | None:
    """Return the mask that is measured, with readers' labels over the proposal. Checks no role."""
    with study.read_transaction() as sql:
        mask_id, versions = fetch_best_mask_id(sql, image_id), stored.fetch_checked_versions(sql, image_id)
    if mask_id is None:
        return None
    segmentation = read_stored_mask(study, mask_id)
    proposal = segmentation.barrier
    if proposal is None and (proposal_id := find_proposal_id(study, image_id, mask_id)):
        proposal = prepare_proposal(read_stored_mask(study, proposal_id))
    return replace(segmentation, barrier=apply_versions(study, proposal, versions))


def apply_versions(
    study: Study, labels: BarrierLabels | None, versions: Iterable[BarrierVersionRow]
) -> BarrierLabels | None:
    """Return `labels` with the finding of each of the checked `versions` replaced by that version's."""
    for version in versions:
        assert version["barrier_file"] is not None
        checked = load_barrier(study, version["barrier_file"])
        labels = labels or checked
        if version["finding"] == BarrierFinding.SLITS:
            unresolved = np.uint8(WallFlag.SLITS_UNRESOLVED)
            flags = labels.flags & ~unresolved | checked.flags & unresolved
            labels = replace(labels, slits=checked.slits, flags=flags)
        else:
            labels = replace(labels, deposits=checked.deposits)
    return labels


def prepare_proposal(source: Segmentation) -> BarrierLabels:
    """Return the labels of `source` in a form that is valid on any mask of its image."""
    if source.barrier is None:
        raise InvalidInputError("That mask has no slit or deposit labels.", code="no_proposal")
    return extend_wall_flags(source.barrier, source.mask)


def find_proposal_id(study: Study, image_id: int, mask_id: int) -> int | None:
    with study.read_transaction() as sql:
        return stored.fetch_proposal_id(sql, image_id, mask_id)


def find_head_version(study: Study, image_id: int, finding: BarrierFinding) -> BarrierVersionRow | None:
    with study.read_transaction() as sql:
        return next(iter(stored.fetch_versions(sql, image_id, finding)), None)


def find_version(study: Study, image_id: int, finding: BarrierFinding, version_id: int) -> BarrierVersionRow:
    with study.read_transaction() as sql:
        version = stored.fetch_version(sql, image_id, version_id)
    if version is None or version["finding"] != finding:
        raise InvalidInputError(
            f"{version_id} is not a version of this image's {finding.label}.", code="unknown_barrier_version"
        )
    return version


def load_base_labels(
    study: Study, image: StudyImage, finding: BarrierFinding, base: BarrierBase
) -> BarrierLabels:
    if base.version_id is not None:
        version = find_version(study, image.image_id, finding, base.version_id)
        if version["barrier_file"]:
            return load_barrier(study, version["barrier_file"])
    if base.proposal_id is not None:
        return prepare_proposal(read_shown_mask(study, image.image_id, base.proposal_id))
    return BarrierLabels(np.empty((0, 2)), np.zeros(image.shape, np.uint8), np.zeros(image.shape, np.uint8))


def read_shown_mask(study: Study, image_id: int, mask_id: int) -> StoredMask:
    """Return the mask `mask_id` of `image_id`, and unblind the user if it is predicted or accepted."""
    segmentation = read_stored_mask(study, mask_id)
    if segmentation.image_id != image_id:
        raise InvalidInputError(f"Mask {mask_id} is not a mask of image {image_id}.", code="unknown_mask")
    if segmentation.origin in MODEL_ORIGINS:
        record_unblinding(study, [image_id], "prediction")
    return segmentation


def require_best_mask_id(study: Study, image_id: int) -> int:
    mask_id = find_best_mask_id(study, image_id)
    if mask_id is None:
        raise ConflictError(
            "Slits and deposits are measured along the membrane. Draw and save its mask first.",
            code="no_mask",
        )
    return mask_id


def _open_finding(
    study: Study, image: StudyImage, finding: BarrierFinding, base: BarrierBase
) -> FindingState:
    with study.read_transaction() as sql:
        versions = stored.fetch_versions(sql, image.image_id, finding)
        drafts = stored.fetch_drafts(sql, image.image_id, finding)
    if draft := drafts.pop(study.user.name, None):
        base = BarrierBase(base.mask_id, draft["base_id"], draft["proposal_id"])
    elif versions:
        head = versions[0]
        base = BarrierBase(
            base.mask_id,
            head["version_id"],
            head["proposal_id"] if head["barrier_file"] else base.proposal_id,
        )
    labels = decode_barrier(draft["barrier_zip"]) if draft else load_base_labels(study, image, finding, base)
    return FindingState(labels, base, draft is not None, versions, tuple(sorted(drafts)))


def _require_newest(head: BarrierVersionRow | None, version_id: int | None, finding: BarrierFinding) -> None:
    if version_id != (head and head["version_id"]):
        author = head["author"] if head else "Somebody"
        raise ConflictError(
            f"{author} saved this image's {finding.label} while you had it open.",
            code="barrier_version_conflict",
        )
