-- A model that raised an error while it was scored on an image. The image itself stays usable.
CREATE TABLE score_faults (model_id INTEGER NOT NULL, image_id INTEGER NOT NULL, cause TEXT NOT NULL);

-- The model's untouched prediction of each image in each round. in_training is NULL for an imported model,
-- whose training patients are unknown.
CREATE OR REPLACE VIEW round_predictions AS
SELECT p.round, p.image_id, p.mask_id, r.model_id,
    if(m.origin = 'imported', NULL, t.patient_id IS NOT NULL) AS in_training,
    p.round = max(p.round) OVER (PARTITION BY p.image_id) AS latest
FROM predictions p JOIN rounds r USING (round) JOIN models m USING (model_id)
JOIN study_images i USING (image_id)
LEFT JOIN training_patients t ON t.model_id = r.model_id AND t.patient_id = i.patient_id;

-- The scores that the study should hold: each model on every independent drawn mask, except those of its
-- known training patients. in_training is false, or NULL for an imported model, whose patients are unknown.
CREATE OR REPLACE VIEW wanted_scores AS
SELECT m.model_id, image_id, d.mask_id, i.nm_per_px, i.caption,
    if(m.origin = 'imported', NULL, false) AS in_training
FROM drawn_masks d JOIN study_images i USING (image_id) CROSS JOIN models m
ANTI JOIN training_patients t ON t.model_id = m.model_id AND t.patient_id = i.patient_id
WHERE d.independent AND i.nm_per_px IS NOT NULL;

CREATE OR REPLACE VIEW current_scores AS
SELECT s.*, w.in_training FROM model_scores s JOIN wanted_scores w
    ON w.model_id = s.model_id AND w.mask_id = s.mask_id AND w.nm_per_px = s.nm_per_px
    AND w.caption IS NOT DISTINCT FROM s.caption;
