"""The options that are stored with a training job."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gbmcore.errors import InvalidInputError
from gbmcore.segmentation.settings import Recipe
from gbmcore.stored_keys import convert_to_stored, parse_stored, store_as
from gbmcore.study.jobs.training_set import Source

# A source is stored as a JSON array of these values, followed by each of its `barrier_version_ids`.
_SOURCE_KEYS = ("image_id", "mask_id", "test")


@dataclass(frozen=True)
class TrainingOptions:
    recipe: Recipe = store_as("recipe")
    minutes: float | None = store_as("minutes")
    weights_directory: str | None = store_as("weights_dir")
    sources: tuple[Source, ...] = store_as("sources")


def resolve_weights_directory(directory: Path | str | None) -> str | None:
    """Return the absolute path of `directory`, which must exist, or None if it is not given."""
    if directory and not Path(directory).expanduser().is_dir():
        raise InvalidInputError(
            f"There is no folder {directory} on the computer that runs the study.",
            code="weights_directory_missing",
        )
    return str(Path(directory).expanduser().resolve()) if directory else None


def convert_training_options(options: TrainingOptions) -> dict[str, Any]:
    """Return `options` as the JSON object of the column `jobs.options`."""
    values = convert_to_stored(options)
    sources = [
        [source[key] for key in _SOURCE_KEYS] + source["barrier_version_ids"] for source in values["sources"]
    ]
    return values | {"sources": sources}


def parse_training_options(values: dict[str, Any]) -> TrainingOptions:
    """Invert `convert_training_options`. Raise ValueError if `values` is invalid."""
    key_count = len(_SOURCE_KEYS)
    sources = [
        dict(zip(_SOURCE_KEYS, source[:key_count], strict=True), barrier_version_ids=source[key_count:])
        for source in values["sources"]
    ]
    return parse_stored(TrainingOptions, values | {"sources": sources})
