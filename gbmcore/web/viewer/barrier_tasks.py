"""The JSON state of the viewer's slit and deposit mode, and the handlers of its edits and actions."""

from dataclasses import asdict
from itertools import groupby
from typing import Any, Literal

from pydantic import BaseModel, Field

from gbmcore.imaging.barrier import WallFlag
from gbmcore.imaging.rle import encode_rle
from gbmcore.study.annotation import barrier, barrier_drafts
from gbmcore.study.annotation.barrier import BarrierBase, BarrierFinding, FindingState
from gbmcore.study.annotation.barrier_drafts import BarrierChange
from gbmcore.study.annotation.exclusions import encode_exclusion_runs
from gbmcore.study.annotation.idempotency import apply_once
from gbmcore.study.handle import Study
from gbmcore.web.viewer.tasks import Batch, Count, Edit, Point, encode_image, encode_segmentation


class BasePayload(BaseModel):
    mask_id: Count
    version_id: Count | None
    proposal_id: Count | None

    def convert_to_base(self) -> BarrierBase:
        return BarrierBase(**self.model_dump())


class BarrierEdit(Edit):
    finding: BarrierFinding
    base: BasePayload
    removed: tuple[Point, ...] = ()
    added: tuple[Point, ...] = ()
    runs: dict[Count, list[Count]] = Field(default_factory=dict)


class BarrierAction(BaseModel):
    action: Literal["save", "discard", "restart", "withdraw", "merge", "supersede"]
    finding: BarrierFinding
    base: BasePayload
    version_id: Count = 0  # the version to restart from or rebase onto; 0 restarts from the proposal


def get_barrier_state(study: Study, image_id: int) -> dict[str, Any]:
    task = barrier.open_barrier(study, image_id)
    return encode_image(task.image) | {
        **encode_segmentation(task.segmentation),
        "has_proposal": task.has_proposal,
        "findings": {finding: _encode_finding(finding, state) for finding, state in task.findings.items()},
    }


def edit_barrier(study: Study, batch: Batch[BarrierEdit], image_id: int) -> None:
    def apply_edits(edits: list[BarrierEdit]) -> None:
        for (finding, base), group in groupby(edits, lambda edit: (edit.finding, edit.base)):
            changes = [BarrierChange(edit.removed, edit.added, edit.runs) for edit in group]
            barrier_drafts.change_barrier_draft(study, image_id, finding, changes, base.convert_to_base())

    apply_once(study, batch.stream, batch.edits_by_number, apply_edits, quiet=True)


def run_barrier_action(study: Study, request: BarrierAction, image_id: int) -> None:
    finding = request.finding
    match request.action:
        case "save":
            barrier.save_barrier(study, image_id, finding, request.base.convert_to_base())
        case "withdraw":
            barrier.withdraw_check(study, image_id, finding, request.base.version_id)
        case "discard":
            barrier_drafts.discard_barrier_draft(study, image_id, finding)
        case "restart":
            barrier_drafts.restart_barrier_draft(study, image_id, finding, request.version_id or None)
        case "merge" | "supersede":
            merge = request.action == "merge"
            barrier_drafts.rebase_barrier_draft(study, image_id, finding, request.version_id, merge=merge)


def _encode_finding(finding: BarrierFinding, state: FindingState) -> dict[str, Any]:
    labels = state.labels
    content = (
        {
            "slits": labels.slits.tolist(),
            "runs": {1: encode_rle(labels.select_flagged(WallFlag.SLITS_UNRESOLVED))},
        }
        if finding is BarrierFinding.SLITS
        else {"runs": encode_exclusion_runs(labels.deposits)}
    )
    versions = [
        {
            "version_id": version["version_id"],
            "author": version["author"],
            "date": f"{version['created_at']:%d %b %Y %H:%M} UTC",
            "is_checked": version["barrier_file"] is not None,
        }
        for version in state.versions
    ]
    return {
        **content,
        "base": asdict(state.base),
        "is_draft": state.is_draft,
        "drafting": state.drafting,
        "versions": versions,
    }
