"""The real and simulated fields on which a starter is calibrated."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gbmcore.imaging import PixelSize, read_mask, read_micrograph
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.simulation import DECOYS, SimulatedMicrograph, simulate_decoy, simulate_micrograph

THICKNESS_RANGE_NM, SCALE_RANGE_NM_PER_PX, FIELD_SIDE_RANGE_NM = (120, 900), (5, 22), (5000, 12_000)
MAX_FIELD_SIDE_PX = 1024
MIN_DECOY_NM_PER_PX = 10.0  # a finer one takes longer to simulate, and is resampled all the same
WIDTH_RANGE_NM = (450, 3300)  # of foot processes, from controls to FSGS: Deegens 2008, Kidney Int 74:1568


@dataclass(frozen=True)
class Field:
    """A micrograph with its reference segmentation, and the laboratory or simulator that it is from."""

    source: str
    pixels: np.ndarray
    pixel_size: PixelSize
    reference: Segmentation


def create_reference(field: SimulatedMicrograph) -> Segmentation:
    return Segmentation(field.membrane, field.exclusions, barrier=field.barrier)


def sample_geometry(seed: int, *, min_nm_per_px: float = 0) -> tuple[float, PixelSize, tuple[int, int]]:
    """Return a simulated field's membrane thickness in nm, its pixel size and its shape."""
    ranges = (THICKNESS_RANGE_NM, SCALE_RANGE_NM_PER_PX, FIELD_SIDE_RANGE_NM)
    thickness_nm, nm_per_px, side_nm = np.exp(np.random.default_rng(seed).uniform(*np.log(ranges).T))
    nm_per_px = max(float(nm_per_px), min_nm_per_px)
    side_px = min(round(side_nm / nm_per_px), MAX_FIELD_SIDE_PX)
    return thickness_nm, PixelSize(nm_per_px), (side_px, side_px)


def simulate_fields(seeds: Iterable[int], *, typical: bool = False) -> Iterator[Field]:
    """Yield fields of every thickness and magnification and, unless `typical`, every stain and disease."""
    for seed in seeds:
        thickness_nm, pixel_size, shape = sample_geometry(seed)
        field = simulate_micrograph(
            seed, thickness_nm=thickness_nm, pixel_size=pixel_size, shape=shape, typical=typical
        )
        yield Field("simulated", field.pixels, pixel_size, create_reference(field))


def simulate_width_fields(seeds: Sequence[int]) -> Iterator[Field]:
    """Yield well-stained fields whose foot-process widths span WIDTH_RANGE_NM."""
    for seed, width_nm in zip(seeds, np.geomspace(*WIDTH_RANGE_NM, len(seeds)).tolist(), strict=True):
        thickness_nm, pixel_size, shape = sample_geometry(seed)
        field = simulate_micrograph(
            seed,
            thickness_nm=thickness_nm,
            pixel_size=pixel_size,
            shape=shape,
            foot_process_width_nm=width_nm,
        )
        yield Field("simulated", field.pixels, pixel_size, create_reference(field))


def simulate_decoy_fields(seeds: Iterable[int]) -> Iterator[Field]:
    """Yield fields of every kind that has no glomerular basement membrane."""
    for seed in seeds:
        _, pixel_size, shape = sample_geometry(seed, min_nm_per_px=MIN_DECOY_NM_PER_PX)
        field = simulate_decoy(seed, DECOYS[seed % len(DECOYS)], pixel_size=pixel_size, shape=shape)
        yield Field("simulated", field.pixels, pixel_size, create_reference(field))


def read_fields(manifest_path: Path, directory: Path) -> Iterator[Field]:
    """Yield the rows of a CSV file with the columns image, mask, nm_per_px and source."""
    with manifest_path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            pixels = read_micrograph(directory / row["image"]).pixels
            reference = Segmentation.from_mask(read_mask(directory / row["mask"], pixels.shape))
            yield Field(row["source"], pixels, PixelSize(float(row["nm_per_px"])), reference)
