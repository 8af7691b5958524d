-- This binds wanted_measurements once, which is most of the time of a query that every poll runs.
CREATE OR REPLACE VIEW missing_measurements AS
SELECT w.* FROM wanted_measurements w ANTI JOIN measurements m
    ON m.mask_id = w.mask_id AND m.nm_per_px = w.nm_per_px AND m.caption IS NOT DISTINCT FROM w.caption
    AND m.method = w.method AND m.code_version = w.code_version;
