"""Validation of a training's options. It imports no Keras, so callers can run it before any other work."""

import math
import os
from importlib.util import find_spec
from typing import get_args

from gbmcore.errors import InvalidInputError
from gbmcore.segmentation.settings import Recipe
from gbmcore.segmentation.slide_model import SlideRecipe

# Each key is both a value of KERAS_BACKEND and the name of the backend's package.
BACKEND_NAMES = {"tensorflow": "TensorFlow", "jax": "JAX", "torch": "PyTorch"}


def get_backend() -> str:
    """Return the Keras backend that KERAS_BACKEND selects, which defaults to TensorFlow."""
    return os.environ.get("KERAS_BACKEND") or "tensorflow"


def check_training_options(recipe: str, minutes: float | None) -> None:
    """Raise InvalidInputError unless `recipe` can run on the selected backend and `minutes` is valid."""
    if recipe not in get_args(Recipe):
        raise InvalidInputError(f"The recipe must be fast or paper, not {recipe!r}.", code="unknown_recipe")
    _check_time_limit_and_backend(recipe, minutes)


def check_slide_training_options(recipe: str, minutes: float | None) -> None:
    """Raise InvalidInputError unless `recipe` is a slide recipe, and `minutes` and the backend are valid."""
    if recipe not in get_args(SlideRecipe):
        raise InvalidInputError(f"The recipe must be fast or ginley, not {recipe!r}.", code="unknown_recipe")
    _check_time_limit_and_backend(recipe, minutes)


def _check_time_limit_and_backend(recipe: str, minutes: float | None) -> None:
    if minutes is not None and not 0 < minutes < math.inf:
        raise InvalidInputError(
            f"The time limit must be a positive number of minutes, not {minutes:g}.",
            code="invalid_time_limit",
        )
    backend = get_backend()
    if backend not in BACKEND_NAMES:
        raise InvalidInputError(
            f"KERAS_BACKEND must be tensorflow, jax or torch, not {backend!r}.", code="unknown_backend"
        )
    if recipe == "paper" and backend != "tensorflow":
        raise InvalidInputError(
            f"The paper recipe runs only on TensorFlow, but KERAS_BACKEND is {backend}. Use the fast recipe, "
            "or unset KERAS_BACKEND.",
            code="recipe_requires_tensorflow",
        )
    if find_spec(backend) is None:
        raise InvalidInputError(
            f"Training is set to use {BACKEND_NAMES[backend]}, which is not installed. Run "
            f"`pip install {backend}`, or change KERAS_BACKEND.",
            code="backend_not_installed",
        )
