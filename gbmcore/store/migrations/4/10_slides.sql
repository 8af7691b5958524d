-- 'gbm' or 'slide': what a model segments, and what a training job trains.
ALTER TABLE models ADD structure TEXT DEFAULT 'gbm';
ALTER TABLE jobs ADD structure TEXT DEFAULT 'gbm';

-- The scores that the study should hold: each GBM model on every independent drawn mask, except those of its
-- known training patients. in_training is false, or NULL for an imported model, whose patients are unknown.
CREATE OR REPLACE VIEW wanted_scores AS
SELECT m.model_id, image_id, d.mask_id, i.nm_per_px, i.caption,
    if(m.origin = 'imported', NULL, false) AS in_training
FROM drawn_masks d JOIN study_images i USING (image_id) CROSS JOIN models m
ANTI JOIN training_patients t ON t.model_id = m.model_id AND t.patient_id = i.patient_id
WHERE d.independent AND i.nm_per_px IS NOT NULL AND m.structure = 'gbm';

-- A light-microscopy slide. slide_file is the original, of which only the pyramid's pixels are ever read.
CREATE SEQUENCE slide_ids;
CREATE TABLE slides (
    slide_id INTEGER PRIMARY KEY DEFAULT nextval('slide_ids'),
    biopsy_id INTEGER NOT NULL,
    file_name TEXT NOT NULL,
    slide_file TEXT NOT NULL,
    width_px INTEGER NOT NULL,
    height_px INTEGER NOT NULL,
    nm_per_px DOUBLE NOT NULL CHECK (nm_per_px > 0),
    tissue_wkb BLOB NOT NULL,  -- the detected tissue, as (x, y) in full-resolution pixels
    excluded_reason TEXT,
    added_at TIMESTAMP NOT NULL DEFAULT utc_now()
);

-- Readers' outlines and verdicts. Rows are only added, and the newest of each label_key stands.
CREATE SEQUENCE slide_edit_ids;
CREATE TABLE slide_labels (
    edit_id BIGINT NOT NULL DEFAULT nextval('slide_edit_ids'),
    slide_id INTEGER NOT NULL,
    label_key TEXT NOT NULL,
    kind TEXT,  -- a LabelKind. NULL deletes the label.
    origin TEXT NOT NULL CHECK (origin IN ('drawn', 'imported', 'reviewed', 'clicked')),
    geometry_wkb BLOB,  -- (x, y) in full-resolution pixels
    independent BOOLEAN NOT NULL,  -- made without sight of any prediction of the slide
    author TEXT NOT NULL,
    created_at TIMESTAMP NOT NULL DEFAULT utc_now()
);

-- The newest round is open. Its model analyses every slide.
CREATE TABLE slide_rounds (
    round INTEGER PRIMARY KEY,
    model_id INTEGER NOT NULL,
    opened_at TIMESTAMP NOT NULL DEFAULT utc_now()
);

CREATE TABLE slide_predictions (
    round INTEGER NOT NULL,
    slide_id INTEGER NOT NULL,
    analysis_file TEXT,  -- NULL if the analysis failed, for `cause`
    cause TEXT
);

-- Derived from a slide's labels and its newest prediction, and rewritten with each change of either.
-- 'best' has readers' labels in place of the model's objects, and 'automatic' the model's objects alone.
CREATE TABLE slide_figures (
    slide_id INTEGER NOT NULL,
    source TEXT NOT NULL CHECK (source IN ('best', 'automatic')),
    round INTEGER,  -- of the prediction
    glomerulus_count INTEGER,
    sclerotic_count INTEGER,
    ifta_area_mm2 DOUBLE,
    reference_area_mm2 DOUBLE,  -- the tissue within the outlined cortex
    is_count_checked BOOLEAN NOT NULL,
    is_ifta_checked BOOLEAN NOT NULL
);

-- Each round's prediction against readers' labels. Only the newest prediction's row is rewritten.
CREATE TABLE slide_scores (
    round INTEGER NOT NULL,
    slide_id INTEGER NOT NULL,
    detection_count INTEGER NOT NULL,
    unjudged_count INTEGER NOT NULL,
    judged_count INTEGER NOT NULL,
    confirmed_count INTEGER NOT NULL,  -- judged to have the class that the model gave
    -- The rest are within the regions that were labelled independently.
    matched_count INTEGER NOT NULL,
    false_count INTEGER NOT NULL,
    missed_count INTEGER NOT NULL,
    ifta_intersection_mm2 DOUBLE NOT NULL,
    ifta_union_mm2 DOUBLE NOT NULL
);

-- A pathologist's own figures for a slide, by eye. One row for each slide and reader.
CREATE TABLE slide_readings (
    slide_id INTEGER NOT NULL,
    reader TEXT NOT NULL,
    glomerulus_count INTEGER,
    sclerotic_count INTEGER,
    ifta_fraction DOUBLE,
    blind BOOLEAN NOT NULL  -- given before the reader saw a prediction or a colleague's labels
);

-- Who has been shown a model's outlines ('prediction'), or a colleague's outlines or any figures ('labels').
CREATE TABLE slide_sightings (
    slide_id INTEGER NOT NULL,
    person TEXT NOT NULL,
    seen TEXT NOT NULL CHECK (seen IN ('prediction', 'labels'))
);

CREATE VIEW study_slides AS
SELECT s.* EXCLUDE (tissue_wkb), b.patient_id, b.biopsy, p.site, p.held_out, p.external
FROM slides s JOIN biopsies b USING (biopsy_id) JOIN study_patients p USING (patient_id)
WHERE s.excluded_reason IS NULL;

-- The newest version of each label, deleted ones included. A label keeps the position of its first version.
CREATE VIEW newest_slide_labels AS
SELECT *, min(edit_id) OVER versions AS first_edit_id FROM slide_labels
WINDOW versions AS (PARTITION BY slide_id, label_key) QUALIFY edit_id = max(edit_id) OVER versions;

CREATE VIEW current_slide_labels AS FROM newest_slide_labels WHERE kind IS NOT NULL;

CREATE VIEW pending_slides AS
SELECT slide_id FROM study_slides WHERE EXISTS (FROM slide_rounds) AND slide_id NOT IN (
    SELECT slide_id FROM slide_predictions WHERE round = (SELECT max(round) FROM slide_rounds)
);
