"""A slide model: one ONNX file whose network gives the logits of each class for every cell of a slide."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import cv2
import numpy as np

from gbmcore.errors import InvalidFileError, InvalidInputError
from gbmcore.segmentation.model import (
    CHECKSUM_PREFIX,
    SLIDE_SETTINGS_KEY,
    FileKey,
    get_file_key,
    open_session,
    read_model_file,
    run_network,
    write_model_file,
)
from gbmcore.stored_keys import convert_to_stored, parse_stored, store_as

if TYPE_CHECKING:
    import onnx
    import onnxruntime

SLIDE_MODEL_FORMAT = 1
CELL_PX = 8  # the network's output stride
ALIGNMENT_PX = 16  # its coarsest stride; an input's origin and size are multiples of it
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

SlideRecipe = Literal["fast", "ginley"]
ClassName = Literal["glomerulus", "sclerotic_glomerulus", "ifta"]
Fraction = Annotated[float, {"gt": 0, "lt": 1}]


class SlideClass(StrEnum):
    """The values are stored. If SCLEROTIC is not taught, GLOMERULUS includes the sclerotic ones."""

    GLOMERULUS = "glomerulus"
    SCLEROTIC = "sclerotic_glomerulus"
    IFTA = "ifta"


@dataclass(frozen=True)
class SlideModelSettings:
    recipe: SlideRecipe = store_as("recipe")
    classes: tuple[ClassName, ...] = store_as("classes")  # the outputs after the first, which is background
    nm_per_px: Annotated[float, {"ge": 250, "le": 20_000}] = store_as("nm_per_px")
    # The mean optical density to which the tissue is normalized. None leaves the stain as it is.
    stain_density: Annotated[float, {"gt": 0}] | None = store_as("stain_density")
    tile_px: Annotated[int, {"ge": 16, "le": 8192, "multiple_of": ALIGNMENT_PX}] = store_as("tile_px")
    margin_px: Annotated[int, {"ge": 0, "le": 2048, "multiple_of": ALIGNMENT_PX}] = store_as("margin_px")
    # A glomerulus is a component of at least this area whose peak probability reaches the threshold.
    min_glomerulus_um2: Annotated[float, {"ge": 0}] = store_as("min_glomerulus_um2")
    outline_threshold: Fraction = store_as("outline_threshold")
    detection_threshold: Fraction = store_as("detection_threshold")


@dataclass(frozen=True)
class SlideModel:
    settings: SlideModelSettings
    session: onnxruntime.InferenceSession = field(repr=False, compare=False)

    def predict_probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """Return the probability of each of `settings.classes`, as C×(H/8)×(W/8), for 8-bit RGB `pixels`."""
        batch = standardize_colors(pixels.astype(np.float32) / 255).transpose(2, 0, 1)[None]
        logits = run_network(self.session, np.ascontiguousarray(batch))[0]
        exponentials = np.exp(logits - logits.max(0))
        return exponentials[1:] / exponentials.sum(0)


def standardize_colors(colors: np.ndarray) -> np.ndarray:
    """Convert float32 RGB `colors`, from 0 to 1, to the input of an ImageNet network."""
    return cv2.transform(
        colors, np.column_stack([np.eye(3), np.negative(IMAGENET_MEAN)]) / np.c_[list(IMAGENET_STD)]
    )


def parse_classes(names: str | Sequence[str]) -> tuple[SlideClass, ...]:
    """Return the classes that `names` lists, in order. A string separates them with commas."""
    words = [name.strip().lower() for name in (names.split(",") if isinstance(names, str) else names)]
    if not words or not set(words) <= set(SlideClass) or len(set(words)) < len(words):
        raise InvalidInputError(
            f"The classes must be different ones of {', '.join(SlideClass)}, and not {', '.join(words)!r}.",
            code="invalid_classes",
        )
    if SlideClass.SCLEROTIC in words and SlideClass.GLOMERULUS not in words:
        raise InvalidInputError(
            f"The class {SlideClass.SCLEROTIC} needs the class {SlideClass.GLOMERULUS}.",
            code="invalid_classes",
        )
    return tuple(map(SlideClass, words))


def save_slide_model(graph: onnx.ModelProto, settings: SlideModelSettings, out: Path) -> None:
    stored = json.dumps(convert_to_stored(settings) | {"format": SLIDE_MODEL_FORMAT})
    write_model_file(graph, SLIDE_SETTINGS_KEY, stored, out)


def load_slide_model(path: Path | str, *, threads: int = 0) -> SlideModel:
    """Load the slide model at `path`, or raise InvalidFileError. `threads=0` uses every core."""
    return _load_cached(get_file_key(path), threads)


@lru_cache(maxsize=2)
def _load_cached(key: FileKey, threads: int) -> SlideModel:
    content = read_model_file(key.path)
    session = open_session(content, threads=threads)
    stored = session.get_modelmeta().custom_metadata_map.get(SLIDE_SETTINGS_KEY)
    if stored is None:
        raise InvalidFileError(
            "This is not a slide model. Use one that gbm slide train, or a study's slide training, wrote.",
            code="not_a_slide_model",
        )
    try:
        values = json.loads(stored)
        if values["format"] > SLIDE_MODEL_FORMAT:
            raise InvalidFileError(
                "This model was saved by a newer GBM Study. Upgrade to use it.", code="model_format_too_new"
            )
        settings = parse_stored(SlideModelSettings, values)
        if CHECKSUM_PREFIX not in content:
            raise KeyError("checksum")
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidFileError(
            "The settings inside this model file are damaged.", code="model_damaged"
        ) from error
    return SlideModel(settings, session)
