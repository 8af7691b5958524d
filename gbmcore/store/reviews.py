"""Verdicts, and the patch outcomes that are derived from them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from gbmcore.store.masks import SegmentationColumns
from gbmcore.store.sql import Sql

if TYPE_CHECKING:
    import pandas as pd

VerdictKind = Literal["accept", "fix", "reject", "clear"]
Outcome = Literal["accepted", "fixed", "rejected", "disputed", "waiting"]

_VERDICT_COLUMNS = (
    "verdict_id, round, image_id, patch, reader, verdict, reason, fix_png, exclusions_png, adjudication"
)
# An adjudicator's verdict supersedes any adjudicator's; a reader's supersedes only their own.
_CURRENT_VERDICT_FILTER = """
    QUALIFY verdict_id = max(verdict_id)
        OVER (PARTITION BY round, image_id, patch, if(adjudication, NULL, reader))
"""
# The tables that hold a review's child rows, each with the column that identifies a row within its review.
_CHILD_KEYS = {"patch_outcomes": "patch", "review_readers": "reader", "review_objections": "verdict_id"}


class VerdictColumns(TypedDict):
    round: int
    image_id: int
    patch: int
    reader: str
    verdict: VerdictKind
    reason: str | None
    fix_png: bytes | None
    exclusions_png: bytes | None
    adjudication: bool


class VerdictRow(VerdictColumns):
    verdict_id: int


class PatchOutcomeRow(TypedDict):
    patch: int
    outcome: Outcome
    has_membrane: bool
    verdict_id: int | None


class ReviewReaderRow(TypedDict):
    reader: str
    finished: bool


class ObjectionRow(TypedDict):
    verdict_id: int


class _ReviewColumns(SegmentationColumns):
    round: int
    image_id: int
    whole: bool
    readers: int
    mask_id: int | None
    prediction_id: int
    uncertainty_file: str
    membrane_patches: list[int]


class ReviewRow(_ReviewColumns):
    """One image's review in one round, with its child rows. The segmentation is the round's prediction."""

    patch_outcomes: list[PatchOutcomeRow]
    review_readers: list[ReviewReaderRow]
    review_objections: list[ObjectionRow]


class RequirementRow(TypedDict):
    image_id: int
    held_out: bool
    reader_count: int
    height_px: int
    width_px: int


class ReviewKeyRow(TypedDict):
    round: int
    image_id: int


class RoundCountsRow(TypedDict):
    images: int
    images_done: int
    images_begun: int
    accepted: int
    fixed: int
    newly_accepted: int
    newly_fixed: int
    rejected: int
    disputed: int
    waiting: int
    held_out_images: int
    passed: int
    failed: int


def insert_verdicts(sql: Sql, rows: Sequence[VerdictColumns]) -> None:
    sql.insert_many("verdicts", rows)


def fetch_current_verdicts(
    sql: Sql, round_number: int, image_ids: Sequence[int]
) -> dict[int, list[VerdictRow]]:
    """Return the verdicts of the round that no later one supersedes, by image and oldest first."""
    rows = sql.fetch_all(
        f"SELECT {_VERDICT_COLUMNS} FROM verdicts WHERE round = ? AND {_build_id_filter(image_ids)} "
        "ORDER BY verdict_id DESC",
        round_number,
        row_type=VerdictRow,
    )
    # The rule of _CURRENT_VERDICT_FILTER, whose window would more than double this query's time on each save.
    current: dict[tuple[int, int, str | None], VerdictRow] = {}
    for row in rows:
        current.setdefault(
            (row["image_id"], row["patch"], None if row["adjudication"] else row["reader"]), row
        )
    return _group_by_image(list(reversed(current.values())))


def fetch_latest_verdicts(sql: Sql, image_id: int, reader: str) -> list[VerdictRow]:
    """Return the newest verdict of `reader` on each patch of the image, from any round."""
    return sql.fetch_all(
        f"SELECT {_VERDICT_COLUMNS} FROM verdicts WHERE image_id = ? AND reader = ? AND NOT adjudication "
        "QUALIFY verdict_id = max(verdict_id) OVER (PARTITION BY patch)",
        image_id,
        reader,
        row_type=VerdictRow,
    )


def fetch_verdicts(sql: Sql, verdict_ids: Sequence[int]) -> list[VerdictRow]:
    return sql.fetch_all(
        f"SELECT {_VERDICT_COLUMNS} FROM verdicts "
        f"WHERE {_build_id_filter(verdict_ids, 'verdict_id')} ORDER BY verdict_id",
        row_type=VerdictRow,
    )


def fetch_review_histories(
    sql: Sql, round_number: int, image_ids: Sequence[int]
) -> dict[int, list[ReviewRow]]:
    """Return each image's reviews up to and including `round_number`, oldest first."""
    rows = sql.fetch_all(
        f"""
        SELECT r.round, r.image_id, whole, readers, r.mask_id, p.mask_id AS prediction_id, uncertainty_file,
            membrane_patches, mask_file, exclusions_file, refusal, refusal_code, barrier_file, relative_error
        FROM reviews r JOIN predictions p USING (round, image_id) JOIN masks m ON m.mask_id = p.mask_id
        WHERE {_build_id_filter(image_ids, "r.image_id")} AND r.round <= ? ORDER BY r.round
        """,
        round_number,
        row_type=_ReviewColumns,
    )
    # Three plain queries take half the time of joining their aggregates.
    outcomes = _fetch_child_rows(sql, "patch_outcomes", image_ids, PatchOutcomeRow)
    readers = _fetch_child_rows(sql, "review_readers", image_ids, ReviewReaderRow)
    objections = _fetch_child_rows(sql, "review_objections", image_ids, ObjectionRow)
    reviews: list[ReviewRow] = [
        {
            **row,
            "patch_outcomes": outcomes[row["round"], row["image_id"]],
            "review_readers": readers[row["round"], row["image_id"]],
            "review_objections": objections[row["round"], row["image_id"]],
        }
        for row in rows
    ]
    return _group_by_image(reviews)


def fetch_review_requirements(sql: Sql, image_ids: Sequence[int]) -> list[RequirementRow]:
    """Return whether each image must be reviewed whole or by patch, and by how many readers."""
    return sql.fetch_all(
        "SELECT image_id, held_out, readers_wanted AS reader_count, height_px, width_px "
        f"FROM open_reviews JOIN images USING (image_id) WHERE {_build_id_filter(image_ids)}",
        row_type=RequirementRow,
    )


def reset_reviews(sql: Sql, round_number: int, image_ids: Sequence[int]) -> None:
    """Give each image a review without outcomes, in place of any that it has in the round."""
    condition = f"round = ? AND {_build_id_filter(image_ids)}"
    if sql.fetch_value(f"DELETE FROM reviews WHERE {condition}", round_number):
        for table in _CHILD_KEYS:
            sql.execute(f"DELETE FROM {table} WHERE {condition}", round_number)
    sql.execute(
        "INSERT INTO reviews (round, image_id, whole, readers) SELECT ?, unnest(?), false, 1",
        round_number,
        list(image_ids),
    )


def update_reviews(sql: Sql, round_number: int, changes: Sequence[tuple[ReviewRow, ReviewRow]]) -> None:
    """Write the differences between each (stored, updated) pair of reviews in `changes`."""
    for table, key in {"reviews": "whole", **_CHILD_KEYS}.items():
        rows_by_image, changed_keys = {}, set()
        for stored, updated in changes:
            old, new = ({row[key]: row for row in _get_rows(review, table)} for review in (stored, updated))
            if old != new:
                rows_by_image[updated["image_id"]] = new
                changed_keys |= {value for value in old | new if old.get(value) != new.get(value)}
        if not changed_keys:
            continue
        sql.execute(
            f"DELETE FROM {table} WHERE round = ? AND {_build_id_filter(rows_by_image)} "
            f"AND list_contains(?, {key})",
            round_number,
            list(changed_keys),
        )
        sql.insert_many(
            table,
            [
                {"round": round_number, "image_id": image_id, **row}
                for image_id, rows in rows_by_image.items()
                for value, row in rows.items()
                if value in changed_keys
            ],
        )


def fetch_outdated_reviews(sql: Sql) -> list[int]:
    """Return the ids of the images whose open review was computed under other requirements."""
    return sql.fetch_column(
        "SELECT image_id FROM open_reviews WHERE whole <> held_out OR readers <> readers_wanted"
    )


def fetch_unassembled_reviews(sql: Sql) -> list[ReviewKeyRow]:
    return sql.fetch_all(
        "SELECT round, image_id FROM review_masks SEMI JOIN study_images USING (image_id) "
        "ANTI JOIN image_faults USING (image_id) WHERE mask_id IS NULL ORDER BY ALL",
        row_type=ReviewKeyRow,
    )


def set_accepted_mask(sql: Sql, round_number: int, image_id: int, mask_id: int) -> None:
    sql.update("reviews", {"round": round_number, "image_id": image_id}, mask_id=mask_id)


def fetch_open_round_counts(sql: Sql) -> RoundCountsRow:
    """Count the patches that hold membrane, by outcome. `accepted` and `fixed` include earlier rounds."""
    [counts] = sql.fetch_all(
        f"""
        WITH needed AS (FROM open_reviews WHERE needed),
        half_fixed AS (
            SELECT image_id FROM verdicts
            SEMI JOIN (FROM needed WHERE started_count = 0) USING (round, image_id)
            {_CURRENT_VERDICT_FILTER} AND (fix_png IS NOT NULL OR exclusions_png IS NOT NULL)
        )
        SELECT coalesce(COLUMNS(*), 0) FROM (
            SELECT count_if(NOT whole) AS images,
                count_if(NOT whole AND waiting_count = 0 AND disputed_count = 0) AS images_done,
                count_if(started_count > 0 OR image_id IN (FROM half_fixed)) AS images_begun,
                count_if(whole) AS held_out_images, sum(accepted_count) FILTER (whole) AS passed,
                sum(rejected_count) FILTER (whole) AS failed
            FROM needed
        ), (
            SELECT sum(patch_count) FILTER (outcome = 'accepted') AS accepted,
                sum(patch_count) FILTER (outcome = 'fixed') AS fixed,
                sum(patch_count) FILTER (is_open AND outcome = 'accepted') AS newly_accepted,
                sum(patch_count) FILTER (is_open AND outcome = 'fixed') AS newly_fixed,
                sum(patch_count) FILTER (is_open AND outcome = 'rejected') AS rejected,
                sum(patch_count) FILTER (is_open AND outcome = 'disputed') AS disputed,
                sum(patch_count) FILTER (is_open AND outcome = 'waiting') AS waiting
            FROM (
                SELECT outcome, p.round = n.round AS is_open, count(*) AS patch_count
                FROM patch_outcomes p JOIN needed n USING (image_id)
                WHERE has_membrane AND patch >= 0 AND NOT whole GROUP BY ALL
            )
        )
        """,
        row_type=RoundCountsRow,
    )
    return counts


def fetch_paired_verdicts(sql: Sql, round_number: int | None) -> pd.DataFrame:
    """Return two readers' verdicts on each membrane patch that both judged. A fix counts as a rejection.

    A verdict given after its reader saw the round's disputes on that image is not blind, and is omitted.
    """
    return sql.fetch_frame(
        f"""
        WITH unblinded AS (
            SELECT round, image_id, person AS reader, min(seen_at) AS seen_at
            FROM sightings JOIN rounds ON seen_at >= opened_at WHERE seen = 'disputes' GROUP BY ALL
        ), double_read AS (
            FROM reviews SEMI JOIN study_images USING (image_id)
            WHERE (started_count > 1 OR image_id IN (SELECT image_id FROM unblinded))
                AND NOT whole AND round = coalesce(?, round)
        ), blind AS (
            FROM verdicts SEMI JOIN double_read USING (round, image_id)
            LEFT JOIN unblinded USING (round, image_id, reader)
            WHERE NOT adjudication AND created_at < coalesce(seen_at, 'infinity') {_CURRENT_VERDICT_FILTER}
        ), ratings AS (
            SELECT round, image_id, patch, reader, if(verdict = 'accept', 'accept', 'reject') AS rating,
                dense_rank() OVER (PARTITION BY round, image_id ORDER BY reader) AS reader_rank
            FROM blind WHERE verdict <> 'clear'
        )
        SELECT a.round, a.image_id, a.patch, a.reader AS first_reader, b.reader AS second_reader,
            a.rating AS first, b.rating AS second
        FROM ratings a JOIN ratings b USING (round, image_id, patch)
        ANTI JOIN (FROM patch_outcomes WHERE NOT has_membrane) USING (round, image_id, patch)
        WHERE a.reader_rank = 1 AND b.reader_rank = 2 AND a.patch >= 0
        ORDER BY ALL
        """,
        round_number,
    )


def _fetch_child_rows[T](
    sql: Sql, table: str, image_ids: Sequence[int], row_type: type[T]
) -> dict[tuple[int, int], list[T]]:
    """Return the rows of `table` by (round, image_id), without those columns and sorted by their key."""
    rows: list[Any] = sql.fetch_all(f"FROM {table} WHERE {_build_id_filter(image_ids)}", row_type=row_type)
    grouped = defaultdict(list)
    for row in sorted(rows, key=itemgetter(_CHILD_KEYS[table])):
        grouped[row.pop("round"), row.pop("image_id")].append(row)
    return grouped


def _get_rows(review: Mapping[str, Any], table: str) -> Sequence[Mapping[str, Any]]:
    """Return the rows that `review` has in `table`, without the columns `round` and `image_id`."""
    if table != "reviews":
        return review[table]
    counts = Counter(row["outcome"] for row in review["patch_outcomes"])
    return [
        {
            "whole": review["whole"],
            "readers": review["readers"],
            "mask_id": review["mask_id"],
            "started_count": len(review["review_readers"]),
            "accepted_count": counts["accepted"] + counts["fixed"],
            "edited_count": sum(row["verdict_id"] is not None for row in review["patch_outcomes"]),
            "rejected_count": counts["rejected"],
            "disputed_count": counts["disputed"],
            "waiting_count": counts["waiting"],
            "objection_count": len(review["review_objections"]),
        }
    ]


def _build_id_filter(ids: Collection[int], column: str = "image_id") -> str:
    # Literal values let DuckDB skip the row groups that contain none of them.
    return f"{column} IN ({', '.join(str(int(value)) for value in ids) or 'NULL'})"


def _group_by_image[T: (VerdictRow, ReviewRow)](rows: list[T]) -> dict[int, list[T]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["image_id"]].append(row)
    return grouped
