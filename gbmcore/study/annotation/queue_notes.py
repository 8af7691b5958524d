"""The display text of a work queue's rows."""

from typing import TYPE_CHECKING

from gbmcore.store.labels import format_image_label

if TYPE_CHECKING:
    import pandas as pd

_NOTE_BY_STATUS = {
    # Drawing and checking
    "to_draw": "to draw",
    "held_out_draw": "held out: draw it blind",
    "draft": "draft",
    "drawn": "drawn",
    "sent_back": "sent back",
    "to_check": "to check",
    "approved": "approved",
    # Review
    "taken": "with a colleague",
    "held_out_review": "held out: pass or fail",
    "review_started": "begun",
    "reviewed": "reviewed",
    # Calipers
    "to_measure": "to measure",
    "assigned": "assigned to you",
    "started": "started",
    "finished": "finished",
    "to_confirm": "to confirm",
    "confirmed": "confirmed",
}
# The singular and plural noun of each status whose note is its patch_count.
_NOUNS_BY_STATUS = {"to_review": ("patch", "patches"), "to_adjudicate": ("disagreement", "disagreements")}


def format_queue(queue: pd.DataFrame) -> pd.DataFrame:
    """Return `queue` with a `label`, and with a `note` in place of its `status` and any `patch_count`."""
    counts = queue["patch_count"].tolist() if "patch_count" in queue else [0] * len(queue)
    result = queue.drop(columns=["status", "patch_count"], errors="ignore")
    result.insert(1, "label", queue.image_id.map(format_image_label).astype(str))
    result["note"] = list(map(_format_note, queue.status.tolist(), counts, strict=True))
    return result.astype({"note": str})


def _format_note(status: str, patch_count: int) -> str:
    if status in _NOUNS_BY_STATUS:
        singular, plural = _NOUNS_BY_STATUS[status]
        return f"{patch_count} {singular if patch_count == 1 else plural}"
    return _NOTE_BY_STATUS[status]
