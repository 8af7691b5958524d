"""Saved calibrations."""

from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict

from gbmcore.store.sql import Sql

_MATCHES_KEY = (
    "lower(microscope) = lower(?) AND lower(camera) = lower(?) AND magnification = ? "
    "AND height_px = ? AND width_px = ?"
)


@dataclass(frozen=True)
class ImagingSetup:
    """The microscope, camera and nominal magnification of an image. Names are compared in any case."""

    microscope: str
    camera: str
    magnification: int

    def __str__(self) -> str:
        return f"{self.microscope}, {self.camera}, ×{self.magnification:,}"


class CalibrationRow(TypedDict):
    microscope: str
    camera: str
    magnification: int
    width_px: int
    height_px: int
    nm_per_px: float
    saved_at: datetime


def fetch_calibrations(sql: Sql, shape: tuple[int, int]) -> list[CalibrationRow]:
    return sql.fetch_all(
        "FROM calibrations WHERE height_px = ? AND width_px = ? ORDER BY ALL", *shape, row_type=CalibrationRow
    )


def fetch_calibration(sql: Sql, setup: ImagingSetup, shape: tuple[int, int]) -> CalibrationRow | None:
    return sql.fetch_one(
        f"FROM calibrations WHERE {_MATCHES_KEY}", *vars(setup).values(), *shape, row_type=CalibrationRow
    )


def delete_calibration(sql: Sql, setup: ImagingSetup, shape: tuple[int, int]) -> None:
    sql.execute(f"DELETE FROM calibrations WHERE {_MATCHES_KEY}", *vars(setup).values(), *shape)


def insert_calibration(sql: Sql, setup: ImagingSetup, shape: tuple[int, int], nm_per_px: float) -> None:
    sql.insert(
        "calibrations",
        microscope=setup.microscope,
        camera=setup.camera,
        magnification=setup.magnification,
        height_px=shape[0],
        width_px=shape[1],
        nm_per_px=nm_per_px,
    )
