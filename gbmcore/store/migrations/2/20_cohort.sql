-- The micrograph or sheet that a change came from. It can identify a patient, so erasure clears it.
ALTER TABLE audit ADD COLUMN file_name TEXT;

-- One row per rename. `patient_id` is the patient's current id.
CREATE SEQUENCE rename_ids;
CREATE TABLE patient_renames (
    rename_id INTEGER NOT NULL DEFAULT nextval('rename_ids'),
    patient_id TEXT NOT NULL,
    former_id TEXT NOT NULL
);

-- Each user's latest upload batch, one row per file, until the user dismisses its report.
CREATE TABLE upload_files (
    uploaded_by TEXT NOT NULL,
    file_index INTEGER NOT NULL,
    file_name TEXT,  -- NULL after an erasure
    biopsy_id INTEGER,  -- NULL if the file was matched to no biopsy
    status TEXT CHECK (status IN ('ok', 'skipped', 'refused')),  -- NULL until the file is processed
    message TEXT
);

-- Salted hashes of erased patients' former ids, by which an old sheet is recognised without storing the ids.
CREATE TABLE erased_id_digests (salt BLOB NOT NULL, digest BLOB NOT NULL);
