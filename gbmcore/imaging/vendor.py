"""Gatan DM3/DM4, TIA SER, and Velox or Berkeley EMD files, through rosettasciio."""

import logging
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from gbmcore.errors import InvalidFileError
from gbmcore.imaging.decoded import (
    DIFFRACTION_MESSAGE,
    DecodedImage,
    convert_to_grayscale,
    create_stack_error,
    parse_stated_scale,
)
from gbmcore.imaging.decoding import check_size

# rosettasciio's module, the format's name, and the reader's options
READERS: dict[str, tuple[str, str, dict[str, object]]] = {
    ".dm3": ("digitalmicrograph", "Gatan", {}),
    ".dm4": ("digitalmicrograph", "Gatan", {}),
    ".ser": ("tia", "TIA", {}),
    ".emd": ("emd", "EMD", {"select_type": "images"}),
}
MAX_EAGER_READ_BYTES = 100e6
# A SER file has no units. Its step is far below 1 in metres, and far above 1 in reciprocal metres.
RECIPROCAL_SER_NM = 1e12


def read_vendor_file(path: Path) -> DecodedImage:
    module, vendor, options = READERS[path.suffix.lower()]
    try:
        reader = import_module(f"rsciio.{module}").file_reader
    except ImportError as error:
        raise InvalidFileError(
            f"Reading {vendor} files needs the 'formats' extra: pip install \"gbm-study[formats]\".",
            code="missing_extra",
        ) from error
    # On import rosettasciio logs to standard output, which would corrupt the output of --json.
    logging.getLogger("rsciio").handlers.clear()
    # Lazy reading takes a second to set up, so it is used only for files that could exhaust memory.
    is_lazy = vendor == "EMD" or path.stat().st_size > MAX_EAGER_READ_BYTES
    signals = reader(str(path), lazy=is_lazy, **options)
    images = [signal for signal in signals if _is_image(signal)]
    if not images:
        raise InvalidFileError(
            "It holds a spectrum or other measurements, not an image.", code="not_an_image"
        )
    data, (y_axis, x_axis) = images[0]["data"], _get_axes(images[0])[-2:]
    height, width = int(y_axis["size"]), int(x_axis["size"])
    check_size(height, width)
    if vendor == "TIA" and x_axis["scale"] > RECIPROCAL_SER_NM:
        raise InvalidFileError(DIFFRACTION_MESSAGE, code="diffraction_pattern")
    scale = parse_stated_scale(
        f"{vendor} header", x_axis.get("scale", 0), y_axis.get("scale"), x_axis.get("units")
    )
    count = max(len(images), int(data.size) // (height * width))
    if count > 1:
        raise create_stack_error(count)
    values = np.asarray(data).reshape(height, width)
    if values.dtype.names:
        values = convert_to_grayscale(structured_to_unstructured(values))
    return DecodedImage(values, (scale,) if scale else ())


def _get_axes(signal: dict) -> list[dict]:
    return [axis for axis in signal["axes"] if axis["size"] > 1]


def _is_image(signal: dict) -> bool:
    axes = _get_axes(signal)
    has_energy_axis = any(str(axis.get("units")).endswith("eV") for axis in axes)
    return len(axes) >= 2 and not has_energy_axis and signal["data"].dtype.kind != "c"
