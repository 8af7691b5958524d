-- Regions that a coordinator has blacked out, each as top, left, bottom, right. NULL if there are none.
ALTER TABLE images ADD COLUMN redactions INTEGER[][];

-- Here `caption` describes the whole area that is hidden from models and readers: the caption's four edges
-- (zeros if it has none), then those of each redaction. Predictions, scores and measurements store that value
-- as an input, so a change to either makes them stale.
CREATE OR REPLACE VIEW study_images AS
SELECT i.* EXCLUDE (redactions) REPLACE (
        i.core AND NOT p.held_out AS core,
        if(i.redactions IS NULL, i.caption, coalesce(i.caption, [0, 0, 0, 0]) || flatten(i.redactions)) AS caption
    ),
    b.* EXCLUDE (biopsy_id), p.sex, p.site, p.held_out, p.external
FROM images i JOIN biopsies b USING (biopsy_id) JOIN study_patients p USING (patient_id)
WHERE i.excluded_reason IS NULL;

-- Images that were imported in format 1, whose original files have yet to be checked by the current readers.
CREATE TABLE unchecked_images AS SELECT image_id FROM images;
