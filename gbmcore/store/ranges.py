"""The laboratory's reference ranges."""

import json

from gbmcore.errors import InvalidFileError
from gbmcore.statistics.ranges import PUBLISHED, Ranges, ReferenceRange, correct_source
from gbmcore.store.sql import Sql
from gbmcore.stored_keys import convert_to_stored, parse_stored


def read_ranges(sql: Sql) -> tuple[ReferenceRange, ...]:
    stored = sql.fetch_value("SELECT ranges FROM reference_ranges")
    if stored is None:
        return PUBLISHED
    try:
        # A range saved before format 3 has no site.
        ranges = [parse_stored(ReferenceRange, {"site": None} | each) for each in json.loads(stored)]
    except (ValueError, TypeError) as error:
        raise InvalidFileError(
            "The study's reference ranges are damaged. Restore a backup.", code="invalid_stored_ranges"
        ) from error
    # A study saved by 0.3.0 can hold edited limits under the published source.
    return tuple(map(correct_source, ranges))


def fetch_sites(sql: Sql) -> list[str]:
    return sql.fetch_column("SELECT DISTINCT site FROM study_patients WHERE site IS NOT NULL ORDER BY site")


def write_ranges(sql: Sql, ranges: Ranges) -> None:
    sql.execute("DELETE FROM reference_ranges")
    sql.insert("reference_ranges", ranges=json.dumps(convert_to_stored(tuple(ranges))))
