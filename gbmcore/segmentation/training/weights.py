"""Finding an encoder's ImageNet weights, in a directory or on the Hugging Face hub."""

import os
from pathlib import Path

from gbmcore.errors import InvalidFileError

WEIGHTS_FILE = "model.safetensors"
MAX_TIMEOUT_S = 86_400  # the hub's HTTP client overflows on a connection timeout of over 24 days


def resolve_weights_path(repository: str, directory: Path | None) -> Path:
    """Return the weights file in `directory`, or else a cached download, or raise InvalidFileError."""
    if directory is not None:
        if not (Path(directory) / WEIGHTS_FILE).is_file():
            raise InvalidFileError(
                f"The ImageNet weights are not in {directory}. {_format_advice(repository)}",
                code="imagenet_weights_missing",
            )
        return Path(directory) / WEIGHTS_FILE
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, WEIGHTS_FILE), str):
        return Path(cached)  # without contacting the hub
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_S)
    try:
        return Path(hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # the hub's and its HTTP client's errors share no narrower base
        raise InvalidFileError(
            f"The ImageNet weights could not be downloaded. {_format_advice(repository)}",
            code="imagenet_download_failed",
        ) from error


def create_weights_error(repository: str, path: Path) -> InvalidFileError:
    return InvalidFileError(
        f"{path.name} does not hold the weights of {repository}. {_format_advice(repository)}",
        code="imagenet_weights_invalid",
    )


def _format_advice(repository: str) -> str:
    return f"Fetch {WEIGHTS_FILE} from huggingface.co/{repository} and name the folder that holds it."
