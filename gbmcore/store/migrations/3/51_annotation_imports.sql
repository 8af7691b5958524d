-- The mask versions that a bulk import added. `digest` is of the imported pixels and their stated author.
CREATE TABLE mask_imports (mask_id INTEGER NOT NULL, digest TEXT NOT NULL);

-- Set where a length was imported in pixels, so that a corrected scale corrects thickness_nm.
ALTER TABLE sheet_readings ADD length_px DOUBLE;
-- False if the reader had seen an automatic result, and NULL if that is unknown.
ALTER TABLE sheet_readings ADD blind BOOLEAN;
