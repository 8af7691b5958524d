"""The image list and the manual measurements that are imported from sheets."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from gbmcore.store.sql import Sql

_IS_READING = "biopsy_id = ? AND image_id IS NOT DISTINCT FROM ? AND reader = ?"  # binds Reading.key


class ListedImageRow(TypedDict):
    file_name: str
    patient_id: str
    biopsy: str
    biopsy_id: int
    glomerulus: str | None
    withdrawn: bool


class ReadingRow(TypedDict):
    biopsy_id: int
    image_id: int | None
    reader: str
    thickness_nm: float
    mad_nm: float | None


class _MappingRow(TypedDict):
    layout: str
    columns: str


@dataclass(frozen=True)
class Reading:
    """One reader's values for one image or, if `image_id` is None, for a whole biopsy."""

    patient_id: str
    biopsy: str
    biopsy_id: int
    image_id: int | None
    file_name: str | None
    reader: str
    thicknesses_nm: tuple[float, ...]
    mads_nm: tuple[float | None, ...]

    @property
    def key(self) -> dict[str, Any]:
        return {"biopsy_id": self.biopsy_id, "image_id": self.image_id, "reader": self.reader}

    @property
    def values(self) -> list[dict[str, Any]]:
        pairs = zip(self.thicknesses_nm, self.mads_nm, strict=True)
        return [{"thickness_nm": thickness_nm, "mad_nm": mad_nm} for thickness_nm, mad_nm in pairs]


def fetch_listed_images(sql: Sql) -> list[ListedImageRow]:
    return sql.fetch_all(
        "SELECT file_name, patient_id, biopsy, biopsy_id, glomerulus, withdrawn_at IS NOT NULL AS withdrawn "
        "FROM listed_images JOIN biopsies USING (biopsy_id) JOIN patients USING (patient_id) ORDER BY ALL",
        row_type=ListedImageRow,
    )


def replace_listed_images(sql: Sql, rows: Sequence[Mapping[str, Any]]) -> None:
    sql.execute("DELETE FROM listed_images")
    sql.insert_many("listed_images", rows)


def fetch_readings(sql: Sql) -> list[ReadingRow]:
    return sql.fetch_all("FROM sheet_readings", row_type=ReadingRow)


def replace_readings(sql: Sql, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert `rows`, replacing the stored readings of the same biopsy, image and reader."""
    delete_readings(sql, rows)
    sql.insert_many("sheet_readings", rows)


def delete_readings(sql: Sql, rows: Sequence[Mapping[str, Any]]) -> None:
    """Delete the readings that have the `biopsy_id`, `image_id` and `reader` of one of `rows`."""
    keys = [[row[name] for row in rows] for name in ("biopsy_id", "image_id", "reader")]
    sql.execute(
        "DELETE FROM sheet_readings s USING ("
        "SELECT unnest(?::INTEGER[]) AS biopsy_id, unnest(?::INTEGER[]) AS image_id, "
        "unnest(?::TEXT[]) AS reader) n "
        "WHERE s.biopsy_id = n.biopsy_id AND s.image_id IS NOT DISTINCT FROM n.image_id "
        "AND s.reader = n.reader",
        *keys,
    )


def move_reading(sql: Sql, reading: Reading, biopsy_id: int, image_id: int | None) -> None:
    sql.execute(
        f"UPDATE sheet_readings SET biopsy_id = ?, image_id = ? WHERE {_IS_READING}",
        biopsy_id,
        image_id,
        *reading.key.values(),
    )


def is_in_pixels(sql: Sql, reading: Reading) -> bool:
    return sql.fetch_value(
        f"SELECT count(length_px) > 0 FROM sheet_readings WHERE {_IS_READING}", *reading.key.values()
    )


def fetch_mappings(sql: Sql) -> dict[str, Any]:
    """Return the stored columns of each layout, oldest first."""
    rows = sql.fetch_all("FROM sheet_mappings ORDER BY saved_at", row_type=_MappingRow)
    return {row["layout"]: json.loads(row["columns"]) for row in rows}


def replace_mapping(sql: Sql, layout: str, columns: Sequence[Any]) -> None:
    sql.execute("DELETE FROM sheet_mappings WHERE layout = ?", layout)
    if columns:
        sql.insert("sheet_mappings", layout=layout, columns=json.dumps(columns))


def set_glomeruli(sql: Sql, glomeruli: dict[int, str]) -> None:
    sql.execute(
        "UPDATE images i SET glomerulus = n.glomerulus "
        "FROM (SELECT unnest(?::INTEGER[]) AS image_id, unnest(?::TEXT[]) AS glomerulus) n "
        "WHERE i.image_id = n.image_id",
        list(glomeruli),
        list(glomeruli.values()),
    )


def fetch_grouped_readings(sql: Sql) -> list[Reading]:
    """Return one reading for each biopsy, image and reader."""
    rows = sql.fetch_all(
        "SELECT patient_id, biopsy, biopsy_id, image_id, file_name, reader, "
        "list(thickness_nm ORDER BY thickness_nm, mad_nm) AS thicknesses_nm, "
        "list(mad_nm ORDER BY thickness_nm, mad_nm) AS mads_nm "
        "FROM sheet_readings JOIN biopsies USING (biopsy_id) "
        "LEFT JOIN (SELECT image_id, file_name FROM images) USING (image_id) GROUP BY ALL ORDER BY ALL",
    )
    # DuckDB returns lists, which are not hashable.
    for row in rows:
        row["thicknesses_nm"], row["mads_nm"] = tuple(row["thicknesses_nm"]), tuple(row["mads_nm"])
    return [Reading(**row) for row in rows]
