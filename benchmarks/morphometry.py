"""Thickness against geometry, its time and memory against size, and snapping on simulated and real tissue."""

import argparse
import itertools
import time
import tracemalloc
from contextlib import suppress

import numpy as np

from benchmarks.support.shared import SHARED
from benchmarks.support.strokes import measure_snap_error, score_snapping, snap_all_strokes
from gbmcore.errors import NotMeasurableError
from gbmcore.imaging import PixelSize, read_mask, read_micrograph
from gbmcore.morphometry import METHODS, thickness_profile
from gbmcore.morphometry.summary import OBLIQUITY_FACTOR
from gbmcore.simulation import simulate_micrograph
from gbmcore.simulation.phantoms import (
    create_tilted_band_mask,
    create_wavy_band_mask,
    ring,
    roughen_mask,
    simulate_sectioned_sheets,
)

SCALE = PixelSize(15.0)
SNAP_SEED = 1000  # the snapping weights were set on lower seeds
SNAP_NM_PER_PX = {
    80: (3, 5, 8),
    100: (4, 6, 10),
    150: (4, 8, 14),
    250: (5, 10, 15),
    400: (6, 10, 15),
    800: (12, 16, 20),
}


def benchmark_phantoms() -> None:
    print("Worst error of the median, px (target 0.15 px or 1%); and when ragged, with pinholes (target 3%)")
    for width in (8, 13.3, 20.5, 37, 60):
        masks = [ring(radius_px=150, width_px=width), create_wavy_band_mask(width_px=width)]
        masks += [create_tilted_band_mask(width_px=width, degrees=degrees) for degrees in (1, 17, 44, 80)]
        subpixel_error, paper_error = (
            max(abs(thickness_profile(mask, SCALE, method=method).median_nm / 15 - width) for mask in masks)
            for method in METHODS
        )
        rough = [roughen_mask(mask, 1, ragged_px=max(0.6, width / 15), pinholes=60) for mask in masks[:2]]
        profiles = [thickness_profile(mask, SCALE) for mask in rough]
        estimates_nm = np.array([(item.median_nm, item.harmonic_nm / OBLIQUITY_FACTOR) for item in profiles])
        median, harmonic = np.abs(estimates_nm / (15 * width) - 1).max(axis=0)
        print(
            f"  {width} px: {subpixel_error:.2f} (paper {paper_error:.2f}); "
            f"median {median:.1%}, harmonic {harmonic:.1%}"
        )
    section = simulate_sectioned_sheets(1, thickness_nm=300, nm_per_px=15)
    profile = thickness_profile(section.mask, SCALE, pixels=section.pixels)
    print(
        f"Simulated sheets at random angles: harmonic {profile.harmonic_nm / 300 - 1:+.1%} (target 3%), "
        f"direct {profile.direct_nm / 300 - 1:+.1%} (target 5%)"
    )


def benchmark_sizes(max_side_px: int) -> None:
    tile = ring(radius_px=222, width_px=26)
    for side in [side for side in (1024, 2048, 4096, 8192) if side <= max_side_px]:
        mask = np.tile(tile, (side // len(tile),) * 2)
        start = time.perf_counter()
        thickness_profile(mask, SCALE)
        elapsed_ms = 1000 * (time.perf_counter() - start)
        tracemalloc.start()
        thickness_profile(mask, SCALE)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(
            f"{side}² px: {elapsed_ms:.0f} ms ({elapsed_ms / mask.size * 1e6:.0f} a megapixel), "
            f"{peak_mb:.0f} MB"
        )


def benchmark_snapping(repeats: int) -> None:
    print("Snapping strokes with ±4 px of wobble (targets on real tissue: Dice 0.88, median within 8%)")
    for path in sorted(SHARED.glob("micrographs/*.mask.png")):
        name = path.name.removesuffix(".mask.png")
        [image] = [item for item in path.parent.glob(f"{name}.*") if item != path]
        micrograph = read_micrograph(image)
        mask = read_mask(path, micrograph.pixels.shape)
        dice, error = score_snapping(micrograph.pixels, mask, micrograph.pixel_size or PixelSize(10))
        print(f"  {name}: Dice {dice:.3f}, median {error:+.1%}")
    seeds = itertools.count(SNAP_SEED)
    for typical, (thickness_nm, scales) in itertools.product((True, False), SNAP_NM_PER_PX.items()):
        results = []
        for nm_per_px in itertools.islice(itertools.cycle(scales), repeats):
            field = simulate_micrograph(
                next(seeds),
                thickness_nm=thickness_nm,
                pixel_size=PixelSize(nm_per_px),
                shape=(480, 560),
                typical=typical,
            )
            with suppress(NotMeasurableError):  # a field may have no measurable membrane
                snapped = snap_all_strokes(field.pixels, field.mask, field.pixel_size)
                results.append(measure_snap_error(snapped, field.mask, field.pixel_size))
        coverage = np.mean([fraction for fraction, _ in results])
        errors = " ".join("refused" if np.isnan(error) else f"{error:+.1%}" for _, error in results)
        print(f"  simulated {thickness_nm} nm, {typical=}: {coverage:.0%} snapped, median errors {errors}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=8192, help="side of the largest mask, in pixels")
    parser.add_argument("--fields", type=int, default=6, help="simulated fields of each thickness")
    options = parser.parse_args()
    benchmark_phantoms()
    benchmark_sizes(options.largest)
    benchmark_snapping(options.fields)
