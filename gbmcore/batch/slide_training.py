"""Training a slide model from a directory of images and one of masks, with no study."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from gbmcore.batch.runner import parse_scale_option
from gbmcore.batch.training import Pairing, check_model_path, pair_by_stem, prefix_errors
from gbmcore.errors import InvalidFileError
from gbmcore.imaging import Box, PixelSize
from gbmcore.imaging.decoding import open_image, translate_decode_errors
from gbmcore.imaging.slide import SLIDE_SUFFIXES, open_slide, resolve_slide_scale
from gbmcore.segmentation.slide_model import SlideClass, SlideRecipe, parse_classes
from gbmcore.segmentation.training.options import check_slide_training_options
from gbmcore.segmentation.training.progress import TrainingProgress
from gbmcore.structures.glomeruli.examples import BACKGROUND_BIT, CLASS_BITS, SlideExample
from gbmcore.structures.glomeruli.recipe import compute_example_downsample
from gbmcore.structures.glomeruli.tissue import detect_tissue
from gbmcore.structures.glomeruli.training import train_on_slide_examples


def train_slide_model(
    images: str | Path,
    masks: str | Path,
    out: str | Path,
    *,
    classes: str | Sequence[str],
    recipe: SlideRecipe = "fast",
    nm_per_px: float | None = None,
    override_scale: bool = False,
    minutes: float | None = None,
    elapsed_s: float = 0.0,
    weights_dir: Path | None = None,
    on_pairing: Callable[[Pairing], None] | None = None,
    on_start: Callable[[str], None] | None = None,
    on_progress: Callable[[TrainingProgress], None] | None = None,
) -> TrainingProgress:
    """Train on each image in `images` that has a mask in `masks`, and write the model file `out`.

    The mask value n is the nth of `classes`. The other arguments are those of `train_model`.
    """
    start_time = time.monotonic() - elapsed_s
    check_slide_training_options(recipe, minutes)
    slide_classes, pixel_size = parse_classes(classes), parse_scale_option(nm_per_px, override_scale)
    pairing = pair_by_stem(images, masks, SLIDE_SUFFIXES)
    if on_pairing:
        on_pairing(pairing)
    examples = [
        load_example(*pair, slide_classes, recipe, pixel_size, override_scale=override_scale)
        for pair in pairing.pairs.items()
    ]
    check_model_path(Path(out), pairing)
    return train_on_slide_examples(
        examples,
        Path(out),
        recipe=recipe,
        minutes=minutes and max(0.0, minutes - (time.monotonic() - start_time) / 60),
        weights_dir=weights_dir,
        on_start=on_start,
        on_progress=on_progress,
    )


def load_example(
    image: Path,
    mask: Path,
    classes: Sequence[SlideClass],
    recipe: SlideRecipe,
    default_size: PixelSize | None,
    *,
    override_scale: bool = False,
) -> SlideExample:
    with prefix_errors(image):
        slide = open_slide(image)
        pixel_size = resolve_slide_scale(
            slide.pixel_size, slide.shape, given=default_size, override=override_scale
        )
    with prefix_errors(mask):
        values = read_class_mask(mask, slide.shape, len(classes))
    downsample = compute_example_downsample(recipe, pixel_size.nm_per_px)
    shape = slide.compute_shape(downsample)
    with prefix_errors(image):
        pixels, tissue = (
            slide.read_region(Box(0, 0, *shape), downsample),
            detect_tissue(slide, pixel_size.nm_per_px),
        )
    bits = np.array([BACKGROUND_BIT, *(CLASS_BITS[name] for name in classes)], np.uint8)
    labels = cv2.resize(bits[values], shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return SlideExample(pixels, labels, pixel_size.nm_per_px * downsample, tissue.stain)


def read_class_mask(path: Path, shape: tuple[int, int], class_count: int) -> np.ndarray:
    """Return the values 0 to `class_count` of the mask at `path`. With one class, 255 stands for 1."""
    with translate_decode_errors(), open_image(path, ("PNG", "TIFF", "BMP", "GIF")) as image:
        values = np.array(image)  # a palette's indices are the classes
    if values.shape[:2] != shape:
        raise InvalidFileError(
            f"The mask is {values.shape[1]} × {values.shape[0]} px, but its image is {shape[1]} × "
            f"{shape[0]} px.",
            code="mask_size_mismatch",
        )
    if values.ndim == 3:
        colors = values[..., : 3 if values.shape[2] > 2 else 1]
        if (colors != colors[..., :1]).any():
            raise InvalidFileError(
                "The mask is in colour. Save it with the value 1 for the first class, 2 for the second, "
                "and so on.",
                code="unknown_mask_value",
            )
        values = colors[..., 0]
    if class_count == 1 and np.isin(values, (0, 255)).all():
        values = values > 0
    if (unknown := np.setdiff1d(values, range(class_count + 1))).size:
        raise InvalidFileError(
            f"The mask has the value {unknown[0]}, but the classes name only the values 1 to {class_count}.",
            code="unknown_mask_value",
        )
    return values.astype(np.uint8)
