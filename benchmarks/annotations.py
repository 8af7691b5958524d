"""Whether 100 masks survive an export in each format and an import into another study, and the times."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.support.band_study import copy_study
from benchmarks.support.enrolment import create_study_with_images
from gbmcore import export_annotations, import_annotations
from gbmcore.imaging import encode_segmentation_png
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.study.annotation.bulk.exporter import FORMATS
from gbmcore.study.annotation.masks import list_versions, load_mask
from gbmcore.study.annotation.regions import REASON_BY_NAME
from gbmcore.study.handle import Study

MASK_COUNT = 100
SHAPE = (96, 128)  # that of create_study_with_images


@dataclass(frozen=True)
class RoundTrip:
    file_format: str
    identical_count: int
    export_s: float
    import_s: float


def create_arc_segmentation(seed: int) -> Segmentation:
    """Return a ring that the frame may cut, with single-pixel islands and holes, and an excluded stripe."""
    random, (rows, columns) = np.random.default_rng(seed), np.indices(SHAPE)
    radii_px = np.hypot(rows - random.uniform(0, SHAPE[0]), columns - random.uniform(0, SHAPE[1]))
    mask = (abs(radii_px - 35) < random.uniform(3, 9)) ^ (random.random(SHAPE) < 0.002)
    is_excluded = abs(rows - columns + seed % 30) < 9
    return Segmentation(mask, (is_excluded * random.choice(list(REASON_BY_NAME.values()))).astype(np.uint8))


def is_identical(study: Study, image_id: int, expected: Segmentation) -> bool:
    stored = load_mask(study, list_versions(study, image_id)[0].mask_id)
    return np.array_equal(stored.mask, expected.mask) and np.array_equal(
        stored.exclusions, expected.exclusions
    )


def run_round_trips(directory: Path, *, mask_count: int) -> Iterator[RoundTrip]:
    """Import a directory of masks, then pass them from study to study through each format in turn."""
    blank = create_study_with_images(directory, {"A": mask_count})
    expected = {image_id: create_arc_segmentation(image_id) for image_id in range(1, mask_count + 1)}
    (directory / "masks").mkdir()
    for image_id, segmentation in expected.items():
        (directory / "masks" / f"{image_id}.png").write_bytes(encode_segmentation_png(segmentation))
    study = copy_study(blank, directory / "first")
    import_annotations(study, directory / "masks", drawn_by="reader")
    for file_format in FORMATS:
        target, start_time = copy_study(blank, directory / f"from {file_format}"), time.perf_counter()
        export_annotations(study, directory / file_format, file_format=file_format)
        export_time = time.perf_counter()
        import_annotations(study := target, directory / file_format, drawn_by="reader")
        import_s = time.perf_counter() - export_time
        identical_count = sum(is_identical(study, *item) for item in expected.items())
        yield RoundTrip(file_format, identical_count, export_time - start_time, import_s)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for trip in run_round_trips(Path(directory), mask_count=MASK_COUNT):
            print(
                f"{trip.file_format}: {trip.identical_count} of {MASK_COUNT} identical; "
                f"export {trip.export_s:.1f} s, import {trip.import_s:.1f} s"
            )


if __name__ == "__main__":
    main()
