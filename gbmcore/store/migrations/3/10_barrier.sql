-- A segmentation's slits, deposits and wall flags, and the model's error bound on its thickness.
ALTER TABLE masks ADD barrier_file TEXT;
ALTER TABLE masks ADD relative_error DOUBLE;
ALTER TABLE drafts ADD barrier_zip BLOB;
ALTER TABLE drafts ADD relative_error DOUBLE;
-- The predicted or accepted mask that a draft with no base_id started from.
ALTER TABLE drafts ADD model_mask_id INTEGER;

ALTER TABLE measurements ADD relative_error DOUBLE;
ALTER TABLE measurements ADD median_low_nm DOUBLE;
ALTER TABLE measurements ADD median_high_nm DOUBLE;

-- Readers' checks of an image's slits ('foot_processes') or deposits. Rows are only added, and each finding of
-- an image has its own chain of versions.
CREATE SEQUENCE barrier_version_ids;
CREATE TABLE barrier_versions (
    version_id INTEGER NOT NULL DEFAULT nextval('barrier_version_ids'),
    image_id INTEGER NOT NULL,
    finding TEXT NOT NULL CHECK (finding IN ('foot_processes', 'deposits')),
    barrier_file TEXT,  -- only the labels of `finding` are checked. NULL withdraws the check.
    mask_id INTEGER,  -- the mask that the reader saw
    proposal_id INTEGER,  -- the mask whose model labels the reader started from, if any
    parent_id INTEGER,
    author TEXT NOT NULL,
    created_at TIMESTAMP NOT NULL DEFAULT utc_now()
);

CREATE TABLE barrier_drafts (
    image_id INTEGER NOT NULL,
    finding TEXT NOT NULL,
    author TEXT NOT NULL,
    barrier_zip BLOB NOT NULL,
    mask_id INTEGER NOT NULL,
    proposal_id INTEGER,
    base_id INTEGER,  -- the newest version when the draft began
    saved_at TIMESTAMP NOT NULL DEFAULT utc_now()
);

-- The findings of one set of labels on one mask. The labels are a reader's (version_id), else those of another
-- mask (proposal_id), else the mask's own.
CREATE TABLE barrier_measurements (
    -- The inputs. A change to any of them makes the row stale.
    image_id INTEGER NOT NULL,
    mask_id INTEGER NOT NULL,
    version_id INTEGER,
    proposal_id INTEGER,
    nm_per_px DOUBLE NOT NULL,
    caption INTEGER[],
    code_version INTEGER NOT NULL,

    metrics JSON NOT NULL,  -- [{"finding", "metric", "value", "unit"}]; empty if the mask is refused
    measured_at TIMESTAMP NOT NULL DEFAULT utc_now()
);

-- The newest version of each finding, unless it withdraws the check.
CREATE VIEW checked_barriers AS
FROM (FROM barrier_versions QUALIFY version_id = max(version_id) OVER (PARTITION BY image_id, finding))
WHERE barrier_file IS NOT NULL;

-- The inputs of every barrier measurement that the study should hold: each measured mask's own labels, the
-- newest prediction's labels on a best mask that has none, and readers' labels on the best mask.
CREATE VIEW wanted_findings AS
WITH measured AS MATERIALIZED (
    SELECT w.* EXCLUDE (method, provenance), m.barrier_file IS NOT NULL AS has_labels,
        m.refusal IS NOT NULL AS is_refused
    FROM wanted_measurements w JOIN masks m USING (mask_id)
), best AS (
    SELECT image_id, mask_id, nm_per_px, caption, code_version, best, false AS latest_prediction, has_labels
    FROM measured WHERE best
)
SELECT * EXCLUDE (has_labels, is_refused) FROM (
    FROM measured WHERE has_labels
    UNION ALL BY NAME
    SELECT b.*, p.mask_id AS proposal_id FROM best b JOIN measured p USING (image_id)
    WHERE NOT b.has_labels AND p.has_labels AND p.latest_prediction AND NOT p.is_refused
    UNION ALL BY NAME
    SELECT b.*, c.version_id, c.finding AS checked_finding, c.author AS checked_by
    FROM best b JOIN checked_barriers c USING (image_id)
);

-- `metrics` is NULL until the row is measured.
CREATE VIEW matched_findings AS
SELECT w.*, m.metrics FROM wanted_findings w LEFT JOIN barrier_measurements m
    ON m.mask_id = w.mask_id AND m.version_id IS NOT DISTINCT FROM w.version_id
    AND m.proposal_id IS NOT DISTINCT FROM w.proposal_id AND m.nm_per_px = w.nm_per_px
    AND m.caption IS NOT DISTINCT FROM w.caption AND m.code_version = w.code_version;

CREATE VIEW missing_findings AS
SELECT * EXCLUDE (metrics) FROM matched_findings WHERE metrics IS NULL;

-- The only way in which findings are read: one row for each metric. `best` marks the value to report, which is
-- the reader's from the moment that a finding is checked.
CREATE VIEW current_findings AS
SELECT f.image_id, f.mask_id, f.version_id, f.finding, metric, value, unit, f.version_id IS NOT NULL AS reviewed,
    best AND f.version_id IS NOT DISTINCT FROM c.version_id AS best,
    latest_prediction, round, model_id, in_training, checked_by
FROM (
    SELECT * EXCLUDE (metrics), unnest(
        json_transform(metrics, '[{"finding": "TEXT", "metric": "TEXT", "value": "DOUBLE", "unit": "TEXT"}]'),
        recursive := true
    )
    FROM matched_findings
) f LEFT JOIN checked_barriers c ON c.image_id = f.image_id AND c.finding = f.finding
WHERE f.finding = coalesce(checked_finding, f.finding);
