"""Choosing the membrane among the classes of a mask file. Classes are never merged or guessed between."""

from collections.abc import Sequence

from gbmcore.errors import InvalidFileError

ALL_CLASSES = "all"
MEMBRANE_NAMES = ("gbm", "glomerular basement membrane")
MAX_LISTED_CLASSES = 16


class AmbiguousMaskClassError(InvalidFileError):
    """The membrane's class must be chosen. `classes` lists the valid values of `mask_class`."""

    code = "ambiguous_mask_class"
    classes: Sequence[str] = ()


def select_classes(classes: Sequence[str], mask_class: str | None) -> Sequence[str]:
    """Return those of `classes` that are membrane, or raise AmbiguousMaskClassError."""
    requested = None if mask_class is None else mask_class.strip().casefold()
    names = MEMBRANE_NAMES if requested is None else (requested,)
    if matches := [name for name in classes if name.strip().casefold() in names]:
        return matches
    if not classes or requested == ALL_CLASSES or (requested is None and len(classes) == 1):
        return classes
    listed = ", ".join(classes[:MAX_LISTED_CLASSES]) + " and more" * (len(classes) > MAX_LISTED_CLASSES)
    if requested is None:
        cause = f"It has {len(classes)} classes: {listed}."
    else:
        cause = f"It has no class {mask_class}, only: {listed}."
    error = AmbiguousMaskClassError(
        f"{cause} Choose the membrane's class (--mask-class), or '{ALL_CLASSES}' if every one is membrane."
    )
    error.classes = [*classes, ALL_CLASSES]
    raise error
