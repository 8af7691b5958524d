"""Assigning images to readers, and reporting each reader's progress."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd

from gbmcore.errors import InvalidInputError
from gbmcore.store import queues as stored
from gbmcore.store.accounts import fetch_confined_image_ids
from gbmcore.store.audit import AuditEntry
from gbmcore.store.images import fetch_study_images
from gbmcore.store.labels import format_image_label
from gbmcore.study.handle import Study
from gbmcore.study.review.outcomes import recompute_outdated_reviews
from gbmcore.study.roles import Role, require_roles

Task = Literal["draw", "review", "calipers"]

_MAX_PROJECTION_DAYS = 36_500  # 100 years, within the range of a pandas Timestamp


@require_roles(Role.COORDINATOR)
def assign_images(
    study: Study, image_ids: Sequence[int], readers: Sequence[str], task: Task, *, readers_each: int = 1
) -> None:
    """Assign `image_ids` to `readers` round-robin, replacing the images' previous assignments for `task`.

    With `readers_each` 2, a reviewed patch is decided only when both of its readers agree. A site-confined
    reader is skipped for the images of other sites.
    """
    readers = list(dict.fromkeys(readers))
    if readers_each not in ((1,) if task == "draw" else (1, 2)):
        raise InvalidInputError(
            f"An image has one or two readers and is drawn by one, so it cannot have {readers_each}.",
            code="invalid_reader_count",
        )
    if len(readers) < readers_each:
        raise InvalidInputError(
            "Choose at least as many readers as each image should have.", code="too_few_readers"
        )
    with study.transaction() as sql:
        if unknown_readers := sorted(set(readers) - set(stored.fetch_pathologists(sql))):
            raise InvalidInputError(
                f"{unknown_readers[0]} has no active account as a pathologist.", code="unknown_reader"
            )
        visible_ids, readers_by_image = fetch_confined_image_ids(sql), {}
        for image_id in dict.fromkeys(map(int, image_ids)):
            eligible = [name for name in readers if image_id in visible_ids.get(name, {image_id})]
            if len(eligible) < readers_each:
                raise InvalidInputError(
                    f"Too few of these readers can see {format_image_label(image_id)}, because their "
                    "accounts are confined to other sites. Choose other readers or other images.",
                    code="too_few_readers",
                )
            chosen = eligible[:readers_each]
            readers = [name for name in readers if name not in chosen] + chosen
            readers_by_image[image_id] = sorted(chosen)
        _replace_assignments(study, task, readers_by_image)


@require_roles(Role.COORDINATOR)
def unassign_images(study: Study, image_ids: Sequence[int], task: Task) -> None:
    _replace_assignments(study, task, {int(image_id): [] for image_id in image_ids})


@require_roles(Role.COORDINATOR, Role.PI)
def list_assignments(study: Study) -> pd.DataFrame:
    """Return one row for each assignment: image_id, label, reader and task."""
    with study.read_transaction() as sql:
        assignments = stored.fetch_assignments(sql)
    assignments.insert(1, "label", assignments.image_id.map(format_image_label).astype(str))
    return assignments


@require_roles(Role.COORDINATOR, Role.PI)
def get_reader_progress(study: Study) -> pd.DataFrame:
    """Return reader, task, assigned, done, per_day and projected_finish.

    `assigned` includes unassigned images that the reader finished. `per_day` is images per calendar day since
    the first one. `projected_finish` is missing before the first image and after the last.
    """
    with study.read_transaction() as sql:
        progress = stored.fetch_reader_progress(sql)
    per_day = progress.done / progress.days.astype(float)
    days_left = np.floor((progress.assigned - progress.done) / per_day).where(
        progress.assigned > progress.done
    )
    finish_dates = progress.now.dt.normalize() + pd.to_timedelta(
        days_left.clip(upper=_MAX_PROJECTION_DAYS), unit="D"
    )
    return progress.drop(columns=["days", "now"]).assign(per_day=per_day, projected_finish=finish_dates)


def _replace_assignments(study: Study, task: Task, readers_by_image: dict[int, list[str]]) -> None:
    if task not in get_args(Task):
        raise InvalidInputError(
            f"The task must be one of {', '.join(get_args(Task))}, not {task!r}.", code="unknown_task"
        )
    with study.transaction() as sql:
        if unknown := readers_by_image.keys() - fetch_study_images(sql).keys():
            raise InvalidInputError(f"Image {min(unknown)} is not in the study.", code="unknown_image")
        previous = stored.replace_assignments(sql, task, readers_by_image)
        recompute_outdated_reviews(sql)
        study.audit_all(
            [
                AuditEntry(f"assign {task}", image_id=image_id, old=previous.get(image_id, []), new=readers)
                for image_id, readers in readers_by_image.items()
                if previous.get(image_id, []) != readers
            ]
        )


@require_roles(Role.COORDINATOR)
def list_active_readers(study: Study) -> list[str]:
    with study.read_transaction() as sql:
        return sorted(stored.fetch_pathologists(sql))


@require_roles(Role.COORDINATOR)
def list_image_groups(study: Study, task: Task) -> tuple[dict[int, str], dict[str, list[int]]]:
    """Return a description of each image by id, and the named groups of ids to offer for `task`."""
    with study.read_transaction() as sql:
        images, assignments = fetch_study_images(sql), stored.fetch_assignments(sql)
    assignments = assignments[assignments.task == task]
    assigned_ids = set(assignments.image_id)
    groups = defaultdict(list)
    for image_id, image in sorted(images.items()):
        is_due = {"draw": image.core or image.held_out, "review": not image.core, "calipers": True}[task]
        for name, is_member in (
            ("Not yet assigned", is_due and image_id not in assigned_ids),
            ("Core set", is_due and image.core),
            ("Held-out set", image.held_out),
            ("All that need it", is_due),
        ):
            if is_member:
                groups[name].append(image_id)
    groups |= {f"Now with {reader}": rows.image_id.tolist() for reader, rows in assignments.groupby("reader")}
    return {
        image_id: f"{image.label} ({image.patient_id})" for image_id, image in sorted(images.items())
    }, groups
