"""Finding the records that are incomplete, unconfirmed or stale."""

from typing import TypedDict

from gbmcore.store.sql import Sql


class FindingRow(TypedDict):
    kind: str
    patient_id: str
    biopsy: str | None
    image_id: int | None
    detail: str | None  # a stored file name, cause or other patient's id


class BiopsyCoverageRow(TypedDict):
    patient_id: str
    biopsy: str
    age_years: float | None
    sex: str | None
    preparation: str | None
    gbm_class: str | None
    image_count: int
    glomerulus_count: int
    unlabelled_count: int  # images with no recorded glomerulus


_IMAGE = "patient_id, biopsy, image_id"
_FINDINGS = f"""
    SELECT 'unreadable' AS kind, {_IMAGE}, cause AS detail
    FROM image_faults JOIN study_images USING (image_id)
    UNION ALL
    SELECT if(scale_doubt IS NULL, 'no scale', 'doubtful scale'), {_IMAGE}, coalesce(scale_doubt, file_name)
    FROM study_images WHERE nm_per_px IS NULL
    UNION ALL
    SELECT 'caption', {_IMAGE}, file_name FROM study_images
    WHERE image_id IN (SELECT image_id FROM images WHERE caption IS NOT NULL AND NOT caption_confirmed)
    UNION ALL
    SELECT 'stale', {_IMAGE}, file_name FROM study_images
    WHERE image_id IN (SELECT image_id FROM missing_measurements WHERE best)
        AND image_id IN (SELECT image_id FROM measurements)
    UNION ALL
    SELECT 'not measurable', {_IMAGE}, reason
    FROM current_measurements JOIN study_images USING (image_id) WHERE best AND status <> 'ok'
    UNION ALL
    SELECT 'duplicate patient', a.patient_id, NULL, NULL, min(b.patient_id)
    FROM study_patients a JOIN study_patients b ON lower(a.hospital_number) = lower(b.hospital_number)
    WHERE a.patient_id <> b.patient_id AND coalesce(a.site = b.site, true) GROUP BY a.patient_id
    UNION ALL
    SELECT 'erasure', erased_id, NULL, NULL, NULL FROM erasures WHERE leftovers IS NOT NULL
"""


def fetch_findings(sql: Sql) -> list[FindingRow]:
    """Return the findings on images and on patients."""
    return sql.fetch_all(_FINDINGS, row_type=FindingRow)


def fetch_biopsy_coverage(sql: Sql) -> list[BiopsyCoverageRow]:
    """Return the details and image counts of each biopsy whose patient has not withdrawn."""
    return sql.fetch_all(
        """
        SELECT patient_id, biopsy, age_years, sex, preparation, gbm_class, count(image_id) AS image_count,
            count(DISTINCT glomerulus) AS glomerulus_count,
            count(image_id) - count(glomerulus) AS unlabelled_count
        FROM biopsies JOIN study_patients USING (patient_id)
        LEFT JOIN (SELECT biopsy_id, image_id, glomerulus FROM study_images) USING (biopsy_id) GROUP BY ALL
        """,
        row_type=BiopsyCoverageRow,
    )
