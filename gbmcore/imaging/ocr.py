"""Offline text detection and recognition with the PP-OCR networks that the rapidocr package ships.

Only its two model files are used. Its code, which can download models and fonts, is never imported.
"""

import string
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from gbmcore.imaging.grid import Box
from gbmcore.imaging.onnx_session import create_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

DETECTOR_FILE = "rapidocr/models/PP-OCRv6_det_small.onnx"
RECOGNIZER_FILE = "rapidocr/models/PP-OCRv6_rec_small.onnx"
DETECTOR_STRIDE_PX = 32
MIN_TEXT_PROBABILITY = 0.3
UNCLIP_RATIO = 1.6  # the detector marks a shrunken box; this is DBNet's factor that restores it
LINE_HEIGHT_PX = 48
# The decoded characters. Index 0 is the CTC blank, and "?" stands for every character that is not listed.
ALPHABET = ["", "?", " ", "µ", *sorted(set(string.digits + string.ascii_lowercase + ".=:/-") - {"u"})]
_EQUIVALENTS = {"u": "µ", "μ": "µ", ",": ".", "，": ".", "·": ".", "×": "x", "：": ":"}
_LOAD_LOCK = threading.Lock()


@dataclass(frozen=True)
class Networks:
    detector: InferenceSession
    recognizer: InferenceSession
    class_matrix: np.ndarray  # sums the recognizer's classes into ALPHABET


@dataclass(frozen=True, eq=False)
class TextLine:
    """Lowercase `text`, with each character's frame. A frame is a column of equal width of the image."""

    text: str
    frames: np.ndarray
    probabilities: np.ndarray  # frames × ALPHABET


def load_networks() -> Networks:
    """Return both networks, which are loaded on the first call."""
    with _LOAD_LOCK:
        return _create_networks()


def detect_text(pixels: np.ndarray, *, scale: float) -> list[Box]:
    """Return the boxes of the text in grayscale `pixels`, which the detector sees resized by `scale`."""
    size = [max(1, round(side * scale / DETECTOR_STRIDE_PX)) * DETECTOR_STRIDE_PX for side in pixels.shape]
    probabilities = _run_network(load_networks().detector, pixels, size[1], size[0])[0]
    stats = cv2.connectedComponentsWithStats((probabilities > MIN_TEXT_PROBABILITY).view(np.uint8))[2]
    boxes, factors = [], np.tile(np.divide(pixels.shape, size), 2)
    for left, top, width, height, _ in stats[1:].tolist():
        if min(width, height) >= 3:
            margin = UNCLIP_RATIO * width * height / (2 * (width + height))
            edges = np.array([top - margin, left - margin, top + height + margin, left + width + margin])
            boxes.append(Box(*np.rint(edges * factors).astype(int).clip(0, pixels.shape * 2).tolist()))
    return boxes


def recognize_line(pixels: np.ndarray) -> TextLine:
    """Read the one line of text that fills the height of `pixels`, by greedy CTC decoding."""
    networks = load_networks()
    width_px = max(LINE_HEIGHT_PX, round(LINE_HEIGHT_PX * pixels.shape[1] / len(pixels) / 8) * 8)
    probabilities = (
        _run_network(networks.recognizer, pixels, width_px, LINE_HEIGHT_PX) @ networks.class_matrix
    )
    classes = probabilities.argmax(axis=1)
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    # A character that spans several frames is placed at its most probable one.
    frames = [
        run[probabilities[run, classes[run]].argmax()]
        for run in np.split(np.arange(len(classes)), starts[1:])
        if classes[run[0]]
    ]
    return TextLine(
        "".join(ALPHABET[index] for index in classes[frames]), np.array(frames, int), probabilities
    )


@cache
def _create_networks() -> Networks:
    from importlib.metadata import distribution  # slow to import, and `gbm measure` seldom needs it

    detector, recognizer = (
        create_session(Path(str(distribution("rapidocr").locate_file(name))), threads=1)
        for name in (DETECTOR_FILE, RECOGNIZER_FILE)
    )
    characters = ["", *recognizer.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]
    indices = {character: index for index, character in enumerate(ALPHABET)}
    classes = [indices.get(_EQUIVALENTS.get(each.lower(), each.lower()), indices["?"]) for each in characters]
    return Networks(detector, recognizer, np.eye(len(ALPHABET), dtype=np.float32)[classes])


def _run_network(session: InferenceSession, pixels: np.ndarray, width_px: int, height_px: int) -> np.ndarray:
    interpolation = cv2.INTER_AREA if height_px < len(pixels) else cv2.INTER_CUBIC
    values = cv2.resize(pixels, (width_px, height_px), interpolation=interpolation) / np.float32(127.5) - 1
    return session.run(None, {"x": np.tile(values, (1, 3, 1, 1))})[0][0]
