"""Training a model from a directory of micrographs and one of masks, with no study."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gbmcore.batch.runner import parse_scale_option
from gbmcore.errors import GbmError, InvalidInputError, NotMeasurableError
from gbmcore.imaging import (
    MASK_SUFFIXES,
    MICROGRAPH_SUFFIXES,
    PixelSize,
    blank_caption,
    find_micrographs,
    read_micrograph,
    read_segmentation,
    resolve_scale,
    valid_area,
    validate_mask,
)
from gbmcore.imaging.discovery import MASK_TAG, VECTOR_SUFFIXES, find_files
from gbmcore.segmentation import Recipe, TrainingExample, TrainingProgress
from gbmcore.segmentation.training.options import check_training_options


@dataclass(frozen=True)
class Pairing:
    pairs: dict[Path, Path]  # each micrograph's mask
    unpaired: list[Path]  # micrographs with no mask, and masks with no micrograph


def pair_by_stem(
    images: str | Path, masks: str | Path, suffixes: Collection[str] = MICROGRAPH_SUFFIXES
) -> Pairing:
    """Pair `a.tif` in `images` with `a.png` or `a.mask.png` in `masks`, ignoring case.

    Among several masks, the one in the matching subdirectory is chosen. Raise InvalidInputError if a pairing
    is ambiguous, or if there is none.
    """
    images, masks = Path(images).resolve(), Path(masks).resolve()
    for directory in (images, masks):
        if not directory.is_dir():
            raise InvalidInputError(f"There is no folder {directory}.", code="directory_not_found")
    mask_files = set(find_files(masks, MASK_SUFFIXES))
    image_files = find_micrographs([images], suffixes)
    if images == masks:  # only the name distinguishes a mask from a micrograph
        mask_files = {
            file
            for file in mask_files
            if MASK_TAG.search(file.stem) or file.suffix.lower() in VECTOR_SUFFIXES
        }
    elif images.is_relative_to(masks):
        mask_files -= set(image_files)
    masks_by_stem = defaultdict(list)
    for mask in sorted(mask_files):
        for stem in {mask.stem.casefold(), MASK_TAG.sub("", mask.stem).casefold()}:
            masks_by_stem[stem].append(mask)
    pairs: dict[Path, Path] = {}
    images_by_mask: dict[Path, Path] = {}
    image_files = [file for file in image_files if file not in mask_files]
    for image in image_files:
        candidates = masks_by_stem[image.stem.casefold()]
        mask_directory = masks / image.parent.relative_to(images)
        candidates = [mask for mask in candidates if mask.parent == mask_directory] or candidates
        if len(candidates) > 1:
            raise InvalidInputError(
                f"{image} has several masks: {', '.join(map(str, candidates))}. Keep one.",
                code="several_masks_for_image",
            )
        if candidates:
            pairs[image] = mask = candidates[0]
            if images_by_mask.setdefault(mask, image) != image:
                raise InvalidInputError(
                    f"{mask} fits both {images_by_mask[mask]} and {image}. Rename one of them.",
                    code="several_images_for_mask",
                )
    if not pairs:
        raise InvalidInputError(
            f"No image in {images} has a mask of the same name in {masks}.", code="no_training_pairs"
        )
    unpaired = [file for file in image_files if file not in pairs] + sorted(
        mask_files - images_by_mask.keys()
    )
    return Pairing(pairs, unpaired)


def train_model(
    images: str | Path,
    masks: str | Path,
    out: str | Path,
    *,
    recipe: Recipe = "fast",
    mask_class: str | int | None = None,
    nm_per_px: float | None = None,
    override_scale: bool = False,
    minutes: float | None = None,
    elapsed_s: float = 0.0,
    weights_dir: Path | None = None,
    checkpoint_dir: Path | None = None,
    on_pairing: Callable[[Pairing], None] | None = None,
    on_start: Callable[[str], None] | None = None,
    on_progress: Callable[[TrainingProgress], None] | None = None,
) -> TrainingProgress:
    """Train on each micrograph in `images` that has a mask in `masks`, and write the model file `out`.

    `elapsed_s` of the time limit `minutes` have passed before the call. `on_start` receives the description
    of the backend and the device. Return the last epoch's progress.
    """
    start_time = time.monotonic() - elapsed_s
    check_training_options(recipe, minutes)
    pixel_size = parse_scale_option(nm_per_px, override_scale)
    pairing = pair_by_stem(images, masks)
    if on_pairing:
        on_pairing(pairing)
    examples = [
        _load_example(*pair, pixel_size, override_scale, mask_class) for pair in pairing.pairs.items()
    ]
    out = Path(out)
    check_model_path(out, pairing)

    from gbmcore.structures.gbm.training import train_on_examples

    if minutes is not None:
        minutes = max(0.0, minutes - (time.monotonic() - start_time) / 60)
    return train_on_examples(
        examples,
        out,
        recipe=recipe,
        minutes=minutes,
        weights_dir=weights_dir,
        checkpoint_dir=checkpoint_dir,
        on_start=on_start,
        on_progress=on_progress,
    )


def _load_example(
    image: Path, mask: Path, default_size: PixelSize | None, override: bool, mask_class: str | int | None
) -> TrainingExample:
    with prefix_errors(image):
        micrograph = read_micrograph(image)
        pixel_size = resolve_scale(
            micrograph.pixel_size, micrograph.scale_doubt, given=default_size, override=override
        )
    valid = valid_area(micrograph.pixels.shape, micrograph.caption)
    with prefix_errors(mask):
        segmentation = read_segmentation(
            mask, valid.shape, mask_class=mask_class, image_orientation=micrograph.orientation
        )
        validate_mask(segmentation.mask, valid)
        if segmentation.refusal:
            raise NotMeasurableError(segmentation.refusal, code=segmentation.refusal_code)
    labelled = valid & ~segmentation.select_loss_excluded()
    pixels = blank_caption(micrograph.pixels, micrograph.caption)
    return TrainingExample(pixels, segmentation.mask & valid, labelled, pixel_size)


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except GbmError as error:
        error.args = (f"{path}: {error}",)
        raise


def check_model_path(output_path: Path, pairing: Pairing) -> None:
    """Raise InvalidInputError if `output_path` is a directory, an input file or not writable."""
    if output_path.is_dir() or output_path.resolve() in (*pairing.pairs, *pairing.pairs.values()):
        raise InvalidInputError(
            f"{output_path} is a folder or one of the inputs. Name a new file for the model.",
            code="invalid_output_path",
        )
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output_path.parent).close()
    except OSError as error:
        raise InvalidInputError(
            f"The model cannot be written to {output_path}: {error.strerror}.", code="output_not_writable"
        ) from error
