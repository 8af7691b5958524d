"""The core set, the held-out set, and the training history that constrains them."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict

from gbmcore.store.sql import Sql

# A training that failed or was cancelled produced no model, so it does not constrain the split.
_TRAININGS = "(FROM jobs WHERE kind = 'train' AND state IN ('running', 'done'))"
_TRAINED = (
    f"(FROM training_patients WHERE model_id IS NOT NULL OR job_id IN (SELECT job_id FROM {_TRAININGS}))"
)


class MembershipRow(TypedDict):
    patient_id: str
    site: str | None
    held_out: bool  # individually or with the site
    external: bool  # the patient's site is held out
    by_hand: bool  # held out individually
    trained: bool
    tested: bool  # a training began while the patient was held out
    images: int
    core_images: int
    gbm_class: str | None


class CoreCandidateRow(TypedDict):
    image_id: int
    patient_id: str
    core: bool
    is_annotated: bool  # the image has a mask or a draft


class _SiteRow(TypedDict):
    site: str
    held_out_at: datetime


def fetch_training_patient_ids(sql: Sql) -> set[str]:
    return set(sql.fetch_column(f"SELECT DISTINCT patient_id FROM {_TRAINED}"))


def fetch_memberships(sql: Sql) -> list[MembershipRow]:
    """Return the set membership of each patient who has not withdrawn."""
    return sql.fetch_all(
        f"""
        SELECT patient_id, site, s.held_out, s.external, p.held_out AS by_hand,
            patient_id IN (SELECT patient_id FROM {_TRAINED}) AS trained,
            coalesce(least(p.held_out_at, h.held_out_at) <= (SELECT max(started_at) FROM {_TRAININGS}), false)
                AS tested,
            coalesce(images, 0) AS images, coalesce(core_images, 0) AS core_images, gbm_class
        FROM study_patients s
        JOIN (SELECT patient_id, held_out, held_out_at FROM patients) p USING (patient_id)
        LEFT JOIN held_out_sites h USING (site)
        LEFT JOIN (
            SELECT patient_id, count(*) AS images, count(*) FILTER (core) AS core_images,
                min(gbm_class) AS gbm_class
            FROM study_images GROUP BY ALL
        ) USING (patient_id)
        ORDER BY patient_id
        """,
        row_type=MembershipRow,
    )


def fetch_held_out_sites(sql: Sql) -> dict[str, datetime]:
    rows = sql.fetch_all("FROM held_out_sites", row_type=_SiteRow)
    return {row["site"]: row["held_out_at"] for row in rows}


def set_held_out(sql: Sql, patient_ids: Sequence[str], held_out: bool) -> None:
    sql.execute(
        "UPDATE patients SET held_out = $1, held_out_at = if($1, utc_now(), NULL) "
        "WHERE patient_id IN (SELECT unnest($2))",
        held_out,
        list(patient_ids),
    )


def set_site_held_out(sql: Sql, site: str, held_out: bool) -> None:
    if held_out:
        sql.insert("held_out_sites", site=site)
    else:
        sql.execute("DELETE FROM held_out_sites WHERE site = ?", site)


def fetch_site_patient_ids(sql: Sql, site: str) -> list[str]:
    """Return the ids at `site`, including withdrawn patients, who can be reinstated."""
    return sql.fetch_column("SELECT patient_id FROM patients WHERE site = ?", site)


def fetch_core_candidates(sql: Sql) -> list[CoreCandidateRow]:
    """Return the images that are not held out, in an order that is independent of the import order."""
    return sql.fetch_all(
        """
        SELECT image_id, patient_id, core, image_id IN (
            SELECT image_id FROM mask_versions UNION SELECT image_id FROM drafts
        ) AS is_annotated
        FROM study_images WHERE NOT held_out ORDER BY patient_id, fingerprint
        """,
        row_type=CoreCandidateRow,
    )


def set_core(sql: Sql, image_ids: Sequence[int], core: bool) -> None:
    sql.execute("UPDATE images SET core = ? WHERE image_id IN (SELECT unnest(?))", core, list(image_ids))


def copy_training_history(sql: Sql, source_id: str, target_id: str) -> None:
    """Record patient `target_id` in every training that used patient `source_id`."""
    sql.execute(
        "INSERT INTO training_patients BY NAME "
        "SELECT * REPLACE ($2 AS patient_id) FROM training_patients WHERE patient_id = $1 "
        "EXCEPT FROM training_patients",
        source_id,
        target_id,
    )
