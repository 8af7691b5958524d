"""Assignments, review claims and each reader's work queues."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from gbmcore.store.sql import Sql

if TYPE_CHECKING:
    import pandas as pd

# Each query returns image_id, done and a status code for the reader $1, with open work first.
_QUEUE_QUERIES = {
    # A held-out image is hidden from a reader who may still have to draw it blind, and otherwise comes last.
    # `is_taken`: as many other readers as the image needs have started it or hold a claim on it.
    "review": """
        WITH claims AS (
            SELECT image_id, list(reader) AS claimed_by FROM review_claims
            WHERE expires_at > utc_now() GROUP BY image_id
        ), progress AS (
            SELECT round, image_id, list(reader) AS started_by,
                bool_or(reader = $1) AS has_started, bool_or(reader = $1 AND finished) AS has_finished
            FROM review_readers WHERE round = (SELECT round FROM rounds WHERE closed_at IS NULL) GROUP BY ALL
        )
        SELECT image_id, has_finished IS TRUE OR waiting_count = 0 AS done,
            has_started IS NOT TRUE AND NOT list_contains(assigned, $1)
                AND len(list_filter(
                    list_distinct(list_concat(started_by, assigned, claimed_by)), lambda other: other <> $1
                )) >= readers_wanted AS is_taken,
            CASE WHEN is_taken THEN 'taken'
                WHEN held_out THEN 'held_out_review'
                WHEN done THEN 'reviewed'
                WHEN has_started THEN 'review_started'
                ELSE 'to_review' END AS status,
            held_out, waiting_count AS patch_count
        FROM open_reviews JOIN (SELECT round, image_id, doubt FROM predictions) USING (round, image_id)
        LEFT JOIN progress USING (round, image_id) LEFT JOIN claims USING (image_id)
        WHERE needed AND (
            has_started
            OR waiting_count > 0 AND (list_contains(assigned, $1) OR len(assigned) < readers_wanted)
        ) AND NOT (held_out AND image_id IN (
            SELECT image_id FROM assignments WHERE task = 'draw' AND reader = $1
            UNION SELECT image_id FROM drafts WHERE author = $1
            EXCEPT SELECT image_id FROM drawn_masks
        ))
        ORDER BY done, is_taken, held_out, NOT list_contains(assigned, $1), doubt DESC, image_id
    """,
    "adjudicate": """
        SELECT image_id, false AS done, 'to_adjudicate' AS status, disputed_count AS patch_count
        FROM open_reviews LEFT JOIN (FROM review_readers WHERE reader = $1) own USING (round, image_id)
        WHERE needed AND disputed_count > 0 AND coalesce(own.finished, waiting_count = 0)
        ORDER BY image_id
    """,
    "draw": """
        WITH head AS (
            SELECT image_id, author, approval FROM mask_versions
            QUALIFY mask_id = max(mask_id) OVER (PARTITION BY image_id)
        ), assigned AS (
            SELECT image_id, bool_or(reader = $1) AS is_own FROM assignments WHERE task = 'draw' GROUP BY ALL
        )
        SELECT image_id, d.author IS NULL AND coalesce(h.approval <> 'sent back', false) AS done,
            CASE WHEN d.author IS NOT NULL THEN 'draft'
                WHEN h.approval = 'unchecked' THEN 'drawn'
                WHEN h.approval = 'approved' THEN 'approved'
                WHEN h.approval = 'sent back' THEN 'sent_back'
                WHEN draft_count > 0 THEN 'taken'
                WHEN held_out THEN 'held_out_draw'
                ELSE 'to_draw' END AS status
        FROM study_images LEFT JOIN head h USING (image_id) LEFT JOIN assigned USING (image_id)
        LEFT JOIN (FROM drafts WHERE author = $1) d USING (image_id)
        LEFT JOIN (SELECT image_id, count(*) AS draft_count FROM drafts GROUP BY image_id) USING (image_id)
        WHERE d.author IS NOT NULL OR h.author = $1 OR coalesce(assigned.is_own, core OR held_out)
        ORDER BY done, CASE status WHEN 'draft' THEN 0 WHEN 'sent_back' THEN 0 WHEN 'taken' THEN 2 ELSE 1 END,
            held_out, image_id
    """,
    "check": """
        SELECT image_id, approval = 'approved' AS done, if(done, 'approved', 'to_check') AS status
        FROM drawn_masks JOIN study_images USING (image_id)
        WHERE author <> $1 AND (approval = 'unchecked' OR checked_by = $1)
        ORDER BY done, image_id
    """,
}


class ImageReadersRow(TypedDict):
    image_id: int
    readers: list[str]


class PendingCountsRow(TypedDict):
    images: int
    without_scale: int
    core: int
    held_out: int
    core_to_draw: int
    held_out_to_draw: int
    to_check: int
    drawn_since_training: int
    to_review: int
    to_pass: int
    to_adjudicate: int


def fetch_queue(sql: Sql, task: str, reader: str) -> pd.DataFrame:
    return sql.fetch_frame(_QUEUE_QUERIES[task], reader)


def put_review_claim(sql: Sql, reader: str, image_id: int, duration_minutes: int) -> None:
    sql.execute(
        "INSERT OR REPLACE INTO review_claims VALUES (?, ?, utc_now() + to_minutes(?))",
        reader,
        image_id,
        duration_minutes,
    )


def fetch_assignments(sql: Sql) -> pd.DataFrame:
    return sql.fetch_frame(
        "SELECT image_id, reader, task FROM assignments SEMI JOIN study_images USING (image_id) ORDER BY ALL"
    )


def replace_assignments(
    sql: Sql, task: str, readers_by_image: Mapping[int, list[str]]
) -> dict[int, list[str]]:
    """Replace the readers of each image for `task`, and return the previous readers by image."""
    condition, image_ids = "task = ? AND image_id IN (SELECT unnest(?))", list(readers_by_image)
    previous = sql.fetch_all(
        "SELECT image_id, list(reader ORDER BY reader) AS readers "
        f"FROM assignments WHERE {condition} GROUP BY ALL",
        task,
        image_ids,
        row_type=ImageReadersRow,
    )
    sql.execute(f"DELETE FROM assignments WHERE {condition}", task, image_ids)
    sql.insert_many(
        "assignments",
        [
            {"image_id": image_id, "reader": reader, "task": task}
            for image_id, readers in readers_by_image.items()
            for reader in readers
        ],
    )
    return {row["image_id"]: row["readers"] for row in previous}


def fetch_pathologists(sql: Sql) -> Sequence[str]:
    return sql.fetch_column(
        "SELECT name FROM accounts WHERE NOT disabled AND list_contains(roles, 'pathologist')"
    )


def fetch_reader_progress(sql: Sql) -> pd.DataFrame:
    """Count the images assigned and done by reader and task, and the days since the first was done."""
    return sql.fetch_frame(
        """
        WITH finished AS (
            SELECT image_id, reader, 'review' AS task, max(created_at) AS finished_at
            FROM verdicts JOIN open_reviews USING (round, image_id)
            SEMI JOIN (FROM review_readers WHERE finished) USING (round, image_id, reader) GROUP BY ALL
            UNION ALL
            SELECT image_id, author, 'draw', created_at FROM drawn_masks
            UNION ALL
            SELECT image_id, reader, 'calipers', finished_at
            FROM caliper_readings WHERE finished_at IS NOT NULL
        ), not_needed AS (
            SELECT image_id, 'review' AS task FROM open_reviews WHERE waiting_count = 0 OR NOT needed
            UNION ALL
            SELECT image_id, 'draw' FROM drawn_masks
        ), active_assignments AS (
            FROM assignments WHERE task <> 'review' OR EXISTS (FROM rounds WHERE closed_at IS NULL)
        )
        SELECT reader, task, count(*) AS assigned, count(finished_at) AS done,
            date_diff('day', min(finished_at), utc_now()) + 1 AS days, utc_now() AS now
        FROM (FROM active_assignments FULL JOIN finished USING (image_id, reader, task)) w
        SEMI JOIN study_images USING (image_id)
        LEFT JOIN not_needed n USING (image_id, task)
        WHERE finished_at IS NOT NULL OR n.image_id IS NULL
        GROUP BY ALL ORDER BY reader, task
        """
    )


def fetch_pending_counts(sql: Sql) -> PendingCountsRow:
    """Count the images that are pending at each stage of the study."""
    [counts] = sql.fetch_all(
        """
        SELECT coalesce(COLUMNS(*), 0) FROM (
            SELECT count(*) AS images, count_if(i.nm_per_px IS NULL) AS without_scale,
                count_if(core) AS core, count_if(held_out) AS held_out,
                count_if(core AND d.mask_id IS NULL) AS core_to_draw,
                count_if(held_out AND d.mask_id IS NULL) AS held_out_to_draw,
                count_if(d.approval = 'unchecked') AS to_check,
                count_if(d.created_at > (SELECT coalesce(max(started_at), '-infinity') FROM jobs
                    WHERE kind = 'train' AND state = 'done') AND NOT held_out) AS drawn_since_training
            FROM study_images i LEFT JOIN drawn_masks d USING (image_id)
        ), (
            SELECT count_if(waiting_count > 0 AND NOT whole) AS to_review,
                count_if(waiting_count > 0 AND whole) AS to_pass,
                count_if(disputed_count > 0) AS to_adjudicate
            FROM open_reviews WHERE needed
        )
        """,
        row_type=PendingCountsRow,
    )
    return counts


class PatientImages(TypedDict):
    patient_id: str
    image_ids: list[int]


def fetch_images_by_patient(sql: Sql, *, opened_by: str | None = None) -> list[PatientImages]:
    """Return each patient's images. With `opened_by`, return only the cases that this user has opened."""
    return sql.fetch_all(
        """
        SELECT patient_id, list(image_id ORDER BY image_id) AS image_ids
        FROM (SELECT image_id, patient_id, biopsy_id FROM study_images) i
        JOIN (SELECT biopsy_id, biopsy FROM biopsies) USING (biopsy_id)
        WHERE $1 IS NULL OR EXISTS (
            FROM audit a WHERE action = 'open case' AND actor = $1 AND NOT erased
                AND a.patient_id = i.patient_id AND subject = 'biopsy ' || biopsy
        )
        GROUP BY patient_id ORDER BY patient_id
        """,
        opened_by,
        row_type=PatientImages,
    )
