"""A pathologist's work queues. An unassigned image is in every pathologist's queue."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

from gbmcore.store import queues as stored
from gbmcore.store.images import fetch_study_images
from gbmcore.store.rounds import fetch_open_round_number
from gbmcore.study.annotation.queue_notes import format_queue
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles

Stage = Literal["review", "adjudicate"]

CLAIM_DURATION_MINUTES = 30  # long enough to inspect an image before the first verdict, which reserves it


@require_roles(Role.PATHOLOGIST)
def get_queue(study: Study, task: Literal["review", "adjudicate", "draw", "check"]) -> pd.DataFrame:
    """Return image_id, label, done and note, with open work first.

    Reviews are ordered by the model's uncertainty, and also have the columns is_taken and held_out.
    """
    with study.read_transaction() as sql:
        return format_queue(stored.fetch_queue(sql, task, study.user.name))


@require_roles(Role.PATHOLOGIST)
def get_drawing_queue(study: Study) -> pd.DataFrame:
    """Return the images to draw or check, then the finished ones, then every other image of the study."""
    with study.read_transaction() as sql:
        checks, draws = get_queue(study, "check"), get_queue(study, "draw")
        others = [(image.image_id, image.label, True, "") for image in fetch_study_images(sql).values()]
    queued = pd.concat([draws, checks]).sort_values("done", kind="stable")
    return pd.concat([queued, pd.DataFrame(others, columns=draws.columns)]).drop_duplicates("image_id")


@require_roles(Role.PATHOLOGIST)
def get_review_queue(study: Study, stage: Stage) -> tuple[int | None, pd.DataFrame]:
    """Return the number of the open round, or None, and the reader's queue for `stage`."""
    with study.read_transaction() as sql:
        return fetch_open_round_number(sql), get_queue(study, stage)


@require_roles(Role.PATHOLOGIST)
def get_identified_images(study: Study) -> dict[str, list[int]]:
    """Return, by patient id, the images whose patient the user is not blinded to.

    A coordinator or PI knows every image's patient, and a pathologist only those of the cases they opened.
    """
    opened_by = None if study.user.has(Role.COORDINATOR, Role.PI) else study.user.name
    with study.read_transaction() as sql:
        rows = stored.fetch_images_by_patient(sql, opened_by=opened_by)
    return {row["patient_id"]: row["image_ids"] for row in rows}


@require_roles(Role.PATHOLOGIST)
def claim_review(study: Study, image_ids: Sequence[int]) -> int | None:
    """Reserve and return the first of `image_ids` that is available to the reader, or None if none is.

    The claim replaces the reader's previous one, and expires after CLAIM_DURATION_MINUTES.
    """
    with study.transaction(quiet=True) as sql:
        reviews = stored.fetch_queue(sql, "review", study.user.name)
        available_ids = set(reviews.image_id[~reviews.is_taken])
        image_id = next((candidate for candidate in image_ids if candidate in available_ids), None)
        if image_id is not None:
            stored.put_review_claim(sql, study.user.name, image_id, CLAIM_DURATION_MINUTES)
    return image_id
