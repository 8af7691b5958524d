-- An 8-bit PNG of ExclusionReason values. Format 1 stored 255 for each of the model's reasons.
ALTER TABLE masks RENAME unsure_file TO exclusions_file;
ALTER TABLE masks ADD refusal_code TEXT;
-- Corrections saved in format 1 have no exclusions of their own, and take those of this predicted mask.
ALTER TABLE masks ADD exclusion_source_id INTEGER;

ALTER TABLE drafts ADD exclusions_png BLOB;
ALTER TABLE drafts ADD refusal TEXT;
ALTER TABLE drafts ADD refusal_code TEXT;
ALTER TABLE drafts ADD exclusion_source_id INTEGER;

-- The patch's exclusions, if the reader changed them.
ALTER TABLE verdicts ADD exclusions_png BLOB;

ALTER TABLE measurements ADD reason_code TEXT;

UPDATE masks SET refusal_code = CASE
    WHEN refusal LIKE '%found no glomerular%' THEN 'no_membrane'
    WHEN refusal LIKE '%a tubule%' THEN 'non_gbm'
    WHEN refusal LIKE '%on the mesangium%' THEN 'mesangium_or_deposit'
    WHEN refusal LIKE '%too unsure%' THEN 'low_confidence'
    WHEN refusal LIKE '%sure of too little%' THEN 'too_little_confident_membrane'
    WHEN refusal LIKE '%wall of a capillary%' THEN 'not_capillary_wall'
    WHEN refusal LIKE '%edges lie%' THEN 'uncertain_edges'
    WHEN refusal LIKE '%too few pixels wide%' THEN 'scale_too_coarse'
    WHEN refusal LIKE '%pixels wide%' THEN 'membrane_too_narrow'
END WHERE refusal IS NOT NULL;

-- Format 1 did not record which prediction a correction started from. Use the one with identical pixels,
-- else the newest when the image was first corrected. Later versions inherit it, imports included.
UPDATE masks SET exclusion_source_id = sources.source_id
FROM (
    SELECT v.mask_id, first(p.mask_id ORDER BY p.mask_file = v.mask_file DESC, p.mask_id DESC) AS source_id
    FROM masks v
    JOIN (SELECT image_id, min(mask_id) AS first_id FROM masks WHERE origin = 'corrected' GROUP BY ALL) c
        ON c.image_id = v.image_id AND v.mask_id >= c.first_id
    JOIN masks p ON p.image_id = v.image_id AND p.origin = 'predicted'
        AND (p.mask_id < c.first_id OR p.mask_file = v.mask_file)
    WHERE v.origin IN ('corrected', 'imported')
    GROUP BY ALL
) sources WHERE masks.mask_id = sources.mask_id;

UPDATE drafts SET exclusion_source_id = coalesce(
    (SELECT m.exclusion_source_id FROM masks m WHERE m.mask_id = drafts.base_id),
    (
        SELECT max(m.mask_id) FROM masks m
        WHERE drafts.from_prediction AND m.image_id = drafts.image_id AND m.origin = 'predicted'
            AND m.created_at <= drafts.saved_at
    )
);

CREATE OR REPLACE VIEW mask_versions AS
SELECT m.*, a.reader AS checked_by, a.note,
    CASE a.approved WHEN true THEN 'approved' WHEN false THEN 'sent back' ELSE 'unchecked' END AS approval
FROM masks m
LEFT JOIN (
    FROM approvals QUALIFY approval_id = max(approval_id) OVER (PARTITION BY mask_id)
) a USING (mask_id)
WHERE m.origin IN ('drawn', 'imported', 'corrected');

-- Each image's newest version or, if that was sent back, its newest approved one.
CREATE OR REPLACE VIEW drawn_masks AS
FROM (
    FROM mask_versions
    QUALIFY approval = 'approved' OR approval = 'unchecked' AND mask_id = max(mask_id) OVER (PARTITION BY image_id)
) QUALIFY mask_id = max(mask_id) OVER (PARTITION BY image_id);
