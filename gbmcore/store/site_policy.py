"""Row-level security policies: the rows of each table that a site-confined account may read and write.

A table with an owner column needs no entry here. Any other table is empty and read-only unless it is listed.
"""

from collections.abc import Collection
from dataclasses import dataclass

# In conditions, {row} is the table's alias and {site} is an SQL string literal.
ALL_ROWS, NO_ROWS = "true", "false"
_SITE_CONDITION = "lower({row}.site) = lower({site})"
_PATIENT_CONDITION = "{row}.patient_id IN (FROM site_patient_ids)"
_BIOPSY_CONDITION = "{row}.biopsy_id IN (FROM site_biopsy_ids)"
# The first of these columns that a table has determines the site of its rows.
_CONDITION_BY_OWNER_COLUMN = {
    "site": _SITE_CONDITION,
    "patient_id": _PATIENT_CONDITION,
    "biopsy_id": _BIOPSY_CONDITION,
    "image_id": "{row}.image_id IN (FROM site_image_ids)",
    "slide_id": "{row}.slide_id IN (FROM site_slide_ids)",
    "mask_id": "{row}.mask_id IN (FROM site_mask_ids)",
}
ID_QUERIES = {
    "site_patient_ids": "SELECT patient_id FROM main.patients WHERE lower(site) = lower({site})",
    "site_biopsy_ids": "SELECT biopsy_id FROM main.biopsies WHERE patient_id IN (FROM site_patient_ids)",
    "site_image_ids": "SELECT image_id FROM main.images WHERE biopsy_id IN (FROM site_biopsy_ids)",
    "site_slide_ids": "SELECT slide_id FROM main.slides WHERE biopsy_id IN (FROM site_biopsy_ids)",
    "site_mask_ids": "SELECT mask_id FROM main.masks WHERE image_id IN (FROM site_image_ids)",
}


@dataclass(frozen=True)
class Policy:
    read_condition: str = NO_ROWS
    write_condition: str = NO_ROWS  # applies to a row both before and after a write
    columns: str = "*"


_SHARED = Policy(ALL_ROWS)
_UPLOAD_CONDITION = f"({{row}}.biopsy_id IS NULL OR {_BIOPSY_CONDITION})"
_POLICIES = {
    "calibrations": _SHARED,
    "clinical_variables": _SHARED,
    "settings": _SHARED,
    "sheet_mappings": _SHARED,
    "slide_rounds": _SHARED,
    "held_out_sites": Policy(_SITE_CONDITION),
    # `training` and `progress` hold counts over every site.
    "models": Policy(ALL_ROWS, columns="* REPLACE (NULL::JSON AS training)"),
    "rounds": Policy(ALL_ROWS, columns="* REPLACE (NULL::JSON AS progress)"),
    "reference_ranges": Policy(
        ALL_ROWS,
        columns="to_json(list_filter(ranges::JSON[], "
        "lambda entry: coalesce(lower(entry ->> 'site') = lower({site}), true))) AS ranges",
    ),
    # The times of trainings decide whether an image may move into or out of the held-out set.
    "jobs": Policy(ALL_ROWS, columns="job_id, kind, state, started_at"),
    # A patient's audit values and frozen rows can name the patient's former site.
    "audit": Policy(
        _PATIENT_CONDITION,
        f"({{row}}.patient_id IS NULL OR {_PATIENT_CONDITION})",
        columns="* EXCLUDE (old_value, new_value, file_name)",
    ),
    "frozen_rows": Policy(),
    # These are looked up only by a random key, or by the user's own name.
    "receipts": Policy(ALL_ROWS, ALL_ROWS),
    "tokens": Policy(ALL_ROWS, ALL_ROWS),
    "upload_files": Policy(_UPLOAD_CONDITION, _UPLOAD_CONDITION),
}


def select_policy(table: str, columns: Collection[str]) -> Policy:
    condition = next((each for name, each in _CONDITION_BY_OWNER_COLUMN.items() if name in columns), NO_ROWS)
    return _POLICIES.get(table, Policy(condition, condition))
