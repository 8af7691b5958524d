"""Saving all of a reader's drafts of one image at once."""

from gbmcore.store import barrier as stored
from gbmcore.store.masks import fetch_drafts
from gbmcore.study.annotation.barrier import BarrierBase, BarrierFinding, save_barrier
from gbmcore.study.annotation.drafts import save_version
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles


@require_roles(Role.PATHOLOGIST)
def save_edits(study: Study, image_id: int) -> bool:
    """Save the reader's drafts of the mask, slits and deposits as versions, and return whether there was one.

    If one conflicts with a colleague's version, raise ConflictError and keep every draft.
    """
    with study.transaction() as sql:
        barrier_drafts = {
            finding: draft
            for finding in BarrierFinding
            if (draft := stored.fetch_drafts(sql, image_id, finding).get(study.user.name))
        }
        for finding, draft in barrier_drafts.items():
            save_barrier(study, image_id, finding, BarrierBase(draft["mask_id"]))
        has_mask_draft = study.user.name in fetch_drafts(sql, image_id)
        if has_mask_draft:
            save_version(study, image_id)
    return has_mask_draft or bool(barrier_drafts)
