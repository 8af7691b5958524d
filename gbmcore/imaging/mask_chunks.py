"""The private PNG chunks in which a mask file carries the rest of its segmentation.

Each chunk is zlib of one JSON line followed by raw arrays. Their sizes follow from the mask's, which bounds
the memory that a damaged file can take.
"""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gbmcore.imaging.barrier import BarrierLabels
from gbmcore.imaging.segmentation import Segmentation

EXCLUSIONS_CHUNK = b"gbEx"  # the refusal, then one exclusion byte per pixel
# The error bound, then the deposits, flags and slits. The last capital tells an image editor to drop the
# chunk when it changes the pixels, for which the model's error bound would no longer hold.
BARRIER_CHUNK = b"gbBA"
MAX_HEADER_BYTES = 10_000
_SLIT_TYPE = np.dtype("<f8")


def encode_chunks(segmentation: Segmentation) -> dict[bytes, bytes]:
    """Return the chunks of `segmentation` by name; none for a plain mask."""
    chunks = {}
    if segmentation.refusal or segmentation.exclusions.any():
        refusal = {"refusal": segmentation.refusal, "refusal_code": segmentation.refusal_code}
        chunks[EXCLUSIONS_CHUNK] = _compress_chunk(refusal, segmentation.exclusions)
    barrier, error = segmentation.barrier, segmentation.relative_error
    if barrier or error is not None:
        arrays = (barrier.deposits, barrier.flags, barrier.slits.astype(_SLIT_TYPE)) if barrier else ()
        chunks[BARRIER_CHUNK] = _compress_chunk({"relative_error": error and float(error)}, *arrays)
    return chunks


def decode_chunks(mask: np.ndarray, chunks: Mapping[bytes, bytes]) -> Segmentation:
    """Return `mask` with what its `chunks` hold. Raise ValueError or zlib.error if one is damaged."""
    segmentation = Segmentation.from_mask(mask)
    if EXCLUSIONS_CHUNK in chunks:
        header, content = _decompress_chunk(chunks[EXCLUSIONS_CHUNK], mask.size)
        refusal, refusal_code = (header[key] and str(header[key]) for key in ("refusal", "refusal_code"))
        segmentation = Segmentation(mask, content.reshape(mask.shape).copy(), refusal, refusal_code)
    if BARRIER_CHUNK in chunks:
        header, content = _decompress_chunk(chunks[BARRIER_CHUNK], 3 * mask.size)
        error = header["relative_error"]
        if error is not None and not error >= 0:
            raise ValueError(f"relative_error must not be negative or NaN, but is {error}.")
        barrier = _decode_barrier(content, mask.shape) if content.size else None
        segmentation = replace(segmentation, barrier=barrier, relative_error=error)
    return segmentation


def _compress_chunk(header: Mapping[str, object], *arrays: np.ndarray) -> bytes:
    compressor = zlib.compressobj(1)
    parts = (json.dumps(header).encode() + b"\n", *(array.tobytes() for array in arrays))
    return b"".join([*map(compressor.compress, parts), compressor.flush()])


def _decompress_chunk(chunk: bytes, max_content_bytes: int) -> tuple[dict[str, Any], np.ndarray]:
    data = zlib.decompressobj().decompress(chunk, max_content_bytes + MAX_HEADER_BYTES)
    header_size = data.index(b"\n") + 1
    return json.loads(data[:header_size]), np.frombuffer(data, np.uint8, offset=header_size)


def _decode_barrier(content: np.ndarray, shape: tuple[int, ...]) -> BarrierLabels:
    deposits, flags, slit_bytes = np.split(content, np.array([1, 2]) * math.prod(shape))
    slits = slit_bytes.copy().view(_SLIT_TYPE).reshape(-1, 2)
    if not (np.abs(slits) <= 2 * max(shape)).all():
        raise ValueError(f"A slit lies far outside the image of shape {shape}.")
    return BarrierLabels(slits, deposits.reshape(shape).copy(), flags.reshape(shape).copy())
