"""Bulk queries for the inputs of an analysis. They exclude withdrawn patients."""

from typing import TypedDict

import pandas as pd

from gbmcore.store.sql import Sql


class StudySummaryRow(TypedDict):
    """Counts over the study, and the newest round's model, whose fields are None before the first round."""

    withdrawn_patients: int
    excluded_images: int
    verdicts: int
    pending_images: int
    round: int | None
    model_id: int | None
    model_origin: str | None
    recipe: str | None
    used_erased_data: bool | None
    training_patients: int | None


def fetch_biopsies(sql: Sql) -> pd.DataFrame:
    return sql.fetch_frame(
        "SELECT patient_id, biopsy_id, biopsy, age_years, sex, site, preparation, diagnosis, gbm_class, "
        "held_out, external FROM study_patients JOIN biopsies USING (patient_id) ORDER BY patient_id, "
        "biopsy_id"
    )


def fetch_images(sql: Sql) -> pd.DataFrame:
    return sql.fetch_frame(
        """
        SELECT image_id, patient_id, biopsy_id, glomerulus, width_px, height_px, nm_per_px, core,
            image_id IN (SELECT image_id FROM image_faults) AS damaged
        FROM study_images ORDER BY image_id
        """
    )


def fetch_measurements(sql: Sql) -> pd.DataFrame:
    """Return the current measurements, each with the round and model that predicted its mask.

    `latest_prediction` holds for the newest round only, so an earlier model's prediction never stands in for
    one that is pending or has failed.
    """
    return sql.fetch_frame(
        """
        WITH newest AS (SELECT max(round) AS newest_round FROM rounds)
        SELECT c.* EXCLUDE (caption, nm_per_px, reason, profile_file, measured_at) REPLACE (
                coalesce(c.round = newest_round, false) AS latest_prediction,
                c.best AND NOT (
                    c.provenance = 'automatic' AND p.round < newest_round
                    AND c.image_id IN (SELECT image_id FROM image_faults)
                ) AS best
            ),
            p.round AS source_round, r.model_id AS source_model_id
        FROM current_measurements c CROSS JOIN newest JOIN masks m ON m.mask_id = c.mask_id
        LEFT JOIN predictions p ON p.mask_id = if(m.origin = 'accepted', m.parent_id, m.mask_id)
        LEFT JOIN rounds r ON r.round = p.round
        ORDER BY c.image_id, c.mask_id
        """
    ).astype({"best": bool, "source_round": "Int32", "source_model_id": "Int32"})


def fetch_findings(sql: Sql) -> pd.DataFrame:
    """Return a row per stored total of each image's reported findings and of its newest prediction's."""
    return sql.fetch_frame(
        """
        SELECT image_id, finding, metric, value, unit, reviewed, best, latest_prediction, in_training
        FROM current_findings WHERE best OR latest_prediction ORDER BY ALL
        """
    ).astype({"reviewed": bool, "best": bool, "latest_prediction": bool, "in_training": "boolean"})


def fetch_readings(sql: Sql) -> pd.DataFrame:
    """Return a row per reader and image. A sheet's reading of a whole biopsy has no `image_id`."""
    return sql.fetch_frame(
        """
        WITH single AS (
            SELECT biopsy_id, image_id, reader, 'calipers' AS source, blind,
                confirmed_by IS NOT NULL AS confirmed, thickness_nm
            FROM caliper_values
            UNION ALL BY NAME
            SELECT *, 'sheet' AS source, false AS confirmed FROM sheet_readings
            WHERE image_id IS NULL OR image_id IN (SELECT image_id FROM study_images)
        )
        SELECT patient_id, biopsy_id, image_id, reader, source, blind, confirmed, count(*) AS lines,
            avg(thickness_nm ORDER BY thickness_nm) AS manual_nm,
            -- 1.4826 MAD is the SD of a normal sample
            coalesce(stddev_samp(thickness_nm ORDER BY thickness_nm), 1.4826 * max(mad_nm)) AS manual_sd_nm
        FROM single JOIN biopsies USING (biopsy_id) SEMI JOIN study_patients USING (patient_id)
        GROUP BY ALL ORDER BY ALL
        """
    ).astype({"image_id": "Int32", "blind": "boolean"})


def fetch_drawn_scores(sql: Sql) -> pd.DataFrame:
    """Return the newest model's overlap with independent drawn masks of patients outside its training."""
    return sql.fetch_frame(
        "SELECT image_id, shared_px, predicted_px, drawn_px, predicted_nm, drawn_nm FROM current_scores "
        "WHERE model_id = (SELECT arg_max(model_id, round) FROM rounds) AND in_training IS FALSE ORDER BY ALL"
    )


def fetch_decided_patch_counts(sql: Sql) -> pd.DataFrame:
    """Count the decided patches that contain membrane, per image and round."""
    return sql.fetch_frame(
        """
        SELECT round, image_id, count(*) FILTER (outcome = 'accepted') AS accepted_patches,
            count(*) FILTER (outcome = 'fixed') AS fixed_patches,
            count(*) FILTER (outcome = 'rejected') AS rejected_patches
        FROM patch_outcomes SEMI JOIN study_images USING (image_id)
        WHERE has_membrane AND outcome IN ('accepted', 'fixed', 'rejected')
            AND patch >= 0  -- patch -1 is a held-out image as a whole
        GROUP BY ALL ORDER BY ALL
        """
    )


def fetch_study_summary(sql: Sql) -> StudySummaryRow:
    """Return the study's counts and the newest round's model."""
    [summary] = sql.fetch_all(
        """
        FROM (SELECT count(withdrawn_at) AS withdrawn_patients FROM patients)
        CROSS JOIN (
            SELECT count(excluded_reason) AS excluded_images
            FROM images JOIN biopsies USING (biopsy_id) SEMI JOIN study_patients USING (patient_id)
        )
        CROSS JOIN (
            SELECT count(*) FILTER (verdict <> 'clear') AS verdicts
            FROM verdicts SEMI JOIN study_images USING (image_id)
        )
        CROSS JOIN (
            SELECT count(*) AS pending_images FROM study_images ANTI JOIN image_faults USING (image_id)
            WHERE nm_per_px IS NOT NULL AND EXISTS (FROM rounds) AND image_id NOT IN (
                SELECT image_id FROM current_measurements WHERE round = (SELECT max(round) FROM rounds)
            )
        )
        LEFT JOIN (
            SELECT round, model_id, origin AS model_origin, recipe, used_erased_data,
                if(origin = 'imported', NULL, (
                    SELECT count(DISTINCT patient_id) FROM training_patients WHERE model_id = m.model_id
                )) AS training_patients
            FROM rounds JOIN models m USING (model_id) ORDER BY round DESC LIMIT 1
        ) ON true
        """,
        row_type=StudySummaryRow,
    )
    if sql.site:  # the site's share is not the model's number of patients
        summary["training_patients"] = None
    return summary


def fetch_patient_ids(sql: Sql) -> set[str]:
    return set(sql.fetch_column("SELECT patient_id FROM study_patients"))
