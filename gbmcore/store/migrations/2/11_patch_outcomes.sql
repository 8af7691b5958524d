-- The four tables of this file are derived from the verdicts, and are rewritten together with each verdict
-- while the round is open. An image that was predicted after its round closed has no rows.
ALTER TABLE reviews RENAME TO format_1_reviews;

-- One row for each patch that needs a verdict or has an outcome. Patch -1 is the whole of a held-out image.
CREATE TABLE patch_outcomes (
    round INTEGER NOT NULL,
    image_id INTEGER NOT NULL,
    patch INTEGER NOT NULL,
    outcome TEXT NOT NULL CHECK (outcome IN ('accepted', 'fixed', 'rejected', 'disputed', 'waiting')),
    has_membrane BOOLEAN NOT NULL,  -- according to the model or a reader; progress counts only these patches
    verdict_id BIGINT  -- the deciding verdict, if it holds a fix or changed exclusions
);

-- The readers who have given a verdict on the image.
CREATE TABLE review_readers (
    round INTEGER NOT NULL,
    image_id INTEGER NOT NULL,
    reader TEXT NOT NULL,
    finished BOOLEAN NOT NULL  -- has judged every required patch
);

-- The current verdicts that reject, edit or exclude part of a patch that is still undecided.
CREATE TABLE review_objections (round INTEGER NOT NULL, image_id INTEGER NOT NULL, verdict_id BIGINT NOT NULL);

-- The counts are denormalised from the tables above: every read of a measurement goes through best_masks,
-- which would otherwise aggregate every patch of the study.
CREATE TABLE reviews (
    round INTEGER NOT NULL,
    image_id INTEGER NOT NULL,
    whole BOOLEAN NOT NULL,  -- a held-out image, which gets one verdict
    readers INTEGER NOT NULL,  -- the number required
    mask_id INTEGER,  -- the accepted mask, once it has been assembled
    started_count INTEGER NOT NULL DEFAULT 0,  -- readers
    accepted_count INTEGER NOT NULL DEFAULT 0,  -- patches, fixed ones included
    edited_count INTEGER NOT NULL DEFAULT 0,  -- patches with a verdict_id
    rejected_count INTEGER NOT NULL DEFAULT 0,
    disputed_count INTEGER NOT NULL DEFAULT 0,
    waiting_count INTEGER NOT NULL DEFAULT 0,
    objection_count INTEGER NOT NULL DEFAULT 0
);

INSERT INTO patch_outcomes
SELECT round, image_id, patch, outcome, NOT list_contains(empty, patch), fix_ids[list_position(fixed, patch)]
FROM (
    SELECT *, unnest(accepted) AS patch, 'accepted' AS outcome FROM format_1_reviews
    UNION ALL SELECT *, unnest(fixed), 'fixed' FROM format_1_reviews
    UNION ALL SELECT *, unnest(rejected), 'rejected' FROM format_1_reviews
    UNION ALL SELECT *, unnest(disputed), 'disputed' FROM format_1_reviews
    UNION ALL SELECT *, unnest(waiting), 'waiting' FROM format_1_reviews
) ORDER BY round, image_id, patch;

INSERT INTO review_readers
SELECT round, image_id, reader, list_contains(finished_by, reader)
FROM (SELECT *, unnest(started_by) AS reader FROM format_1_reviews) ORDER BY ALL;

INSERT INTO review_objections
SELECT round, image_id, verdict_id
FROM (
    FROM verdicts
    QUALIFY verdict_id = max(verdict_id) OVER (PARTITION BY round, image_id, patch, if(adjudication, NULL, reader))
) JOIN format_1_reviews USING (round, image_id)
WHERE (verdict = 'reject' OR fix_png IS NOT NULL) AND (patch = -1) = whole
    AND NOT list_contains(accepted || fixed || rejected, patch)
ORDER BY ALL;

-- mask_id is left NULL, so that accepted masks are assembled again with their predictions' exclusions.
INSERT INTO reviews BY NAME
SELECT round, image_id, whole, readers, len(started_by) AS started_count,
    len(accepted) + len(fixed) AS accepted_count, len(fixed) AS edited_count, len(rejected) AS rejected_count,
    len(disputed) AS disputed_count, len(waiting) AS waiting_count, coalesce(o.row_count, 0) AS objection_count
FROM format_1_reviews
LEFT JOIN (SELECT round, image_id, count(*) AS row_count FROM review_objections GROUP BY ALL) o
    USING (round, image_id)
ORDER BY round, image_id;

DROP TABLE format_1_reviews;

-- The open round's reviews, with their current requirements. Drawn and core images need no review, except
-- for the pass or fail of a held-out one.
CREATE OR REPLACE VIEW open_reviews AS
SELECT r.*, i.held_out,
    i.held_out OR NOT (i.core OR image_id IN (SELECT image_id FROM drawn_masks)) AS needed,
    coalesce(a.assigned, []) AS assigned,
    if(len(a.assigned) > 1, 2, (SELECT value::INTEGER FROM settings WHERE name = 'readers_per_image'))
        AS readers_wanted
FROM reviews r JOIN study_images i USING (image_id)
LEFT JOIN (SELECT image_id, list(reader) AS assigned FROM assignments WHERE task = 'review' GROUP BY ALL) a
    USING (image_id)
WHERE round = (SELECT round FROM rounds WHERE closed_at IS NULL);

-- The reviews that need an assembled mask: finished ones, and unfinished ones in which readers changed
-- what is measured, in this round or an earlier one. `mask_id` is NULL until the mask is assembled.
CREATE VIEW review_masks AS
SELECT round, image_id, mask_id, finished, has_accepted_membrane FROM (
    SELECT r.*, waiting_count = 0 AND disputed_count = 0 AND started_count > 0 AS finished,
        finished AND accepted_count > 0 AND m.membrane_px IS DISTINCT FROM 0 AS has_accepted_membrane
    FROM reviews r LEFT JOIN masks m USING (mask_id)
)
WINDOW history AS (PARTITION BY image_id ORDER BY round)
QUALIFY finished OR NOT bool_or(has_accepted_membrane) OVER history AND (
    edited_count > 0 OR rejected_count > 0 OR objection_count > 0
    OR NOT whole AND bool_or(edited_count > 0 AND NOT whole) OVER history
);

-- The mask that is measured for each image: a reader's, else a finished review's, else the newest round's,
-- which is automatic until its review is finished. There is no row while that mask awaits assembly.
CREATE OR REPLACE VIEW best_masks AS
FROM (
    SELECT image_id, mask_id, provenance FROM (
        SELECT image_id, mask_id, 'drawn' AS provenance, 3 AS rank, 0 AS round FROM drawn_masks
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
