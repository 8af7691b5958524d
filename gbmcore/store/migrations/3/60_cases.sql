-- A case is a biopsy on its way to a signed report. This is its editable text; a blank case has no row.
CREATE TABLE cases (
    biopsy_id INTEGER NOT NULL,
    accession_number TEXT,  -- these two identify the patient: they are printed on the report and nowhere else
    biopsy_date DATE,
    findings JSON NOT NULL DEFAULT '{}',  -- the fields that a pathologist has set; the others take the proposals
    comment TEXT,
    amendment_reason TEXT  -- set while a signed case is being amended
);

-- The burned-in scale bar of each image that has been searched for one.
CREATE TABLE scale_bars (
    image_id INTEGER NOT NULL,
    crop_box INTEGER[],  -- top, left, bottom, right of the bar and its label; NULL if there is no bar
    bar_label TEXT,
    bar_nm_per_px DOUBLE,  -- NULL if the label is unclear
    kept_nm_per_px DOUBLE  -- a scale that a user has kept although the bar contradicts it
);

-- The mask that a pathologist has checked on the case page, one row per image.
CREATE TABLE image_checks (
    image_id INTEGER NOT NULL,
    mask_id INTEGER,  -- a reader's version, or an 'accepted' copy of any other mask; NULL if there is no mask
    nm_per_px DOUBLE NOT NULL,
    checked_by TEXT NOT NULL,
    checked_at TIMESTAMP NOT NULL DEFAULT utc_now()
);

-- Append-only. Version 1 is the first report, and each later one is an amendment.
CREATE TABLE signed_reports (
    biopsy_id INTEGER NOT NULL,
    version INTEGER NOT NULL,
    signed_by TEXT NOT NULL,
    signed_at TIMESTAMP NOT NULL,
    amendment_reason TEXT,
    accession_number TEXT,
    biopsy_date DATE,
    assessment JSON NOT NULL,
    form JSON NOT NULL,  -- the findings form as it is printed
    findings JSON NOT NULL,  -- as in `cases`
    comment TEXT,
    paragraph TEXT NOT NULL,
    pdf_file TEXT  -- NULL if it showed an image that was moved to another patient, who was then erased
);

CREATE TABLE signed_images (
    biopsy_id INTEGER NOT NULL,
    version INTEGER NOT NULL,
    image_id INTEGER NOT NULL,
    mask_id INTEGER,
    barrier_version_ids INTEGER[] NOT NULL,  -- readers' slits and deposits
    nm_per_px DOUBLE,
    glomerulus TEXT,
    checked_by TEXT,
    median_nm DOUBLE,
    thumbnail_file TEXT NOT NULL  -- with the overlay that was signed
);

-- Whether a case's result on the inputs with `inputs_digest` differs from its newest signed report.
CREATE TABLE report_comparisons (biopsy_id INTEGER NOT NULL, inputs_digest TEXT NOT NULL, differs BOOLEAN NOT NULL);

-- After a scale correction beyond MAX_SCALE_CORRECTION, the model's mask and its check no longer apply.
CREATE VIEW valid_checks AS
SELECT c.* FROM image_checks c JOIN images i USING (image_id)
WHERE coalesce(i.nm_per_px / c.nm_per_px BETWEEN 1 / 1.5 AND 1.5, true);

-- The mask that is measured for each image: a reader's, else the one checked on the case page, else a finished
-- review's, else the newest round's, which is automatic until its review is finished. There is no row while
-- that mask awaits assembly.
CREATE OR REPLACE VIEW best_masks AS
FROM (
    SELECT image_id, mask_id, provenance FROM (
        SELECT image_id, mask_id, 'drawn' AS provenance, 4 AS rank, 0 AS round FROM drawn_masks
        UNION ALL
        SELECT image_id, mask_id, 'accepted', 3, 0 FROM valid_checks
        WHERE mask_id IN (SELECT mask_id FROM masks WHERE origin = 'accepted')
        UNION ALL
        SELECT image_id, mask_id, if(finished, 'accepted', 'automatic'), if(has_accepted_membrane, 2, 0),
            round + 0.5
        FROM review_masks
        UNION ALL
        -- A prediction made after its round closed has no review to carry earlier fixes, so it ranks last.
        SELECT image_id, p.mask_id, 'automatic', if(
            r.whole IS NULL AND image_id IN (SELECT image_id FROM reviews WHERE edited_count > 0), -1, 0
        ), round
        FROM predictions p LEFT JOIN reviews r USING (round, image_id)
    ) QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY rank DESC, round DESC) = 1
) WHERE mask_id IS NOT NULL;

-- The model's masks that a pathologist has checked and signed. A refused mask is no label.
CREATE VIEW signed_masks AS
SELECT image_id, mask_id, membrane_px FROM valid_checks JOIN masks USING (image_id, mask_id)
WHERE origin = 'accepted' AND refusal IS NULL AND mask_id IN (SELECT mask_id FROM signed_images);
