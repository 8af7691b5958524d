"""The real labelled images beside the checkout, and the evaluation of a model on one of them."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support.shared import SHARED
from gbmcore.imaging import PixelSize, read_mask, read_micrograph
from gbmcore.imaging.segmentation import Segmentation
from gbmcore.pipeline import Analysis, analyze_image
from gbmcore.segmentation import TrainingExample, compute_overlap, load_model

MYELIN_NM_PER_PX = 15  # makes its sheaths as many pixels wide as a membrane


def load_example(image_path: Path, mask_path: Path, nm_per_px: float | None = None) -> TrainingExample:
    """Read a fully labelled image; `nm_per_px` applies if the file has no scale."""
    if not image_path.is_file():
        sys.exit(f"This benchmark needs {image_path}, which is not part of the project.")
    micrograph = read_micrograph(image_path)
    shape = micrograph.pixels.shape
    scale = micrograph.pixel_size or PixelSize(nm_per_px)
    return TrainingExample(micrograph.pixels, read_mask(mask_path, shape), np.ones(shape, bool), scale)


def load_bologna() -> TrainingExample:
    return load_example(SHARED / "micrographs/bologna.tif", SHARED / "micrographs/bologna.mask.png")


def load_seattle() -> TrainingExample:
    directory = SHARED / "micrographs"
    return load_example(directory / "seattle_good.png", directory / "seattle_good.mask.png", 10)


def load_myelin(split: str) -> list[TrainingExample]:
    directory = SHARED / "myelin" / split
    image_paths = sorted((directory / "images").glob("*.png"))
    return [load_example(path, directory / "masks" / path.name, MYELIN_NM_PER_PX) for path in image_paths]


def crop_example(example: TrainingExample, window: tuple[slice, ...]) -> TrainingExample:
    layers = {name: getattr(example, name)[window].copy() for name in ("pixels", "mask", "labelled")}
    return replace(example, **layers)


def write_pair(example: TrainingExample, directory: Path) -> Path:
    """Write `example` into `directory`, in the layout that `gbm train` reads."""
    for name, image in (("images", example.pixels), ("masks", example.mask * np.uint8(255))):
        (directory / name).mkdir(parents=True)
        cv2.imwrite(str(directory / name / "one.png"), image)
    return directory


@dataclass(frozen=True)
class Evaluation:
    dice: float
    median_nm: float  # as `gbm measure` reports it; NaN if the image is refused
    mask_nm: float

    @property
    def error(self) -> float:
        return self.median_nm / self.mask_nm - 1

    def __str__(self) -> str:
        return f"Dice {self.dice:.3f}, {self.median_nm:.0f} nm against {self.mask_nm:.0f} ({self.error:+.1%})"


def _get_median_nm(analysis: Analysis) -> float:
    return analysis.profile.median_nm if analysis.profile else np.nan


def measure_with_model(model: Path, pixels: np.ndarray, pixel_size: PixelSize) -> tuple[np.ndarray, float]:
    """Return the mask that `model` predicts, and its median thickness or NaN."""
    analysis = analyze_image(pixels, pixel_size, load_model(model))
    return analysis.segmentation.mask, _get_median_nm(analysis)


def evaluate_model(model: Path, example: TrainingExample) -> Evaluation:
    """Compare `model`'s mask and median thickness with those of `example`'s label."""
    mask, median_nm = measure_with_model(model, example.pixels, example.pixel_size)
    label = Segmentation(example.mask, np.zeros(example.mask.shape, np.uint8))
    mask_nm = _get_median_nm(analyze_image(example.pixels, example.pixel_size, label))
    return Evaluation(compute_overlap(mask, example.mask).dice, median_nm, mask_nm)
