"""Finding stale or missing measurements, and inserting new ones."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from gbmcore.store.sql import Sql

_MISSING = "FROM missing_measurements ANTI JOIN image_faults USING (image_id)"
_MISSING_FINDINGS = "FROM missing_findings ANTI JOIN image_faults USING (image_id)"
_IMAGE_FILTER = "WHERE image_id = coalesce(?, image_id)"


class MeasurementInputs(TypedDict):
    """The columns that identify a measurement. A change to any of them makes it stale."""

    image_id: int
    mask_id: int
    nm_per_px: float
    caption: list[int] | None
    method: str
    code_version: int


class FindingInputs(TypedDict):
    """The columns that identify a barrier measurement. With neither id, the labels are the mask's own."""

    image_id: int
    mask_id: int
    version_id: int | None
    proposal_id: int | None
    nm_per_px: float
    caption: list[int] | None
    code_version: int


def fetch_unmeasured_image_ids(sql: Sql) -> list[int]:
    return sql.fetch_column(f"SELECT image_id {_MISSING} UNION SELECT image_id {_MISSING_FINDINGS}")


def fetch_missing_measurements(sql: Sql, limit: int, image_id: int | None = None) -> list[MeasurementInputs]:
    """Return up to `limit` rows. Drawn and accepted masks come first, because a user waits for them."""
    return sql.fetch_all(
        f"SELECT image_id, mask_id, nm_per_px, caption, method, code_version {_MISSING} {_IMAGE_FILTER} "
        "ORDER BY provenance = 'automatic', NOT best, mask_id LIMIT ?",
        image_id,
        limit,
        row_type=MeasurementInputs,
    )


def fetch_missing_findings(sql: Sql, limit: int, image_id: int | None = None) -> list[FindingInputs]:
    """Return up to `limit` rows. Readers' labels come first, because a user waits for them."""
    return sql.fetch_all(
        f"SELECT {', '.join(FindingInputs.__annotations__)} {_MISSING_FINDINGS} {_IMAGE_FILTER} "
        "ORDER BY version_id IS NULL, NOT best, mask_id LIMIT ?",
        image_id,
        limit,
        row_type=FindingInputs,
    )


def insert_measurements(sql: Sql, rows: Sequence[Mapping[str, Any]]) -> None:
    _insert_new_rows(sql, "measurements", list(MeasurementInputs.__annotations__), rows)


def insert_findings(sql: Sql, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert `rows`, which have the keys of FindingInputs and a list of `metrics`."""
    encoded_rows = [{**row, "metrics": json.dumps(row["metrics"])} for row in rows]
    _insert_new_rows(sql, "barrier_measurements", list(FindingInputs.__annotations__), encoded_rows)


def _insert_new_rows(sql: Sql, table: str, inputs: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert `rows`, except those whose mask was erased or whose `inputs` were measured meanwhile."""
    if not rows:
        return
    stored_rows = sql.fetch_all(
        f"SELECT {', '.join(inputs)} FROM (SELECT mask_id FROM masks WHERE mask_id IN (SELECT unnest(?))) "
        f"LEFT JOIN {table} USING (mask_id)",
        [row["mask_id"] for row in rows],
    )
    mask_ids = {row["mask_id"] for row in stored_rows}
    sql.insert_many(
        table,
        [
            row
            for row in rows
            if row["mask_id"] in mask_ids and {name: row[name] for name in inputs} not in stored_rows
        ],
    )
