"""A model is one ONNX file that carries its own settings. Loading it runs no code from the file."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gbmcore.atomic_io import write_atomically
from gbmcore.errors import InvalidFileError
from gbmcore.imaging.onnx_session import create_session
from gbmcore.limits import MAX_MODEL_MB
from gbmcore.segmentation.model_format import MODEL_FORMAT as MODEL_FORMAT
from gbmcore.segmentation.model_format import parse_settings, serialize_settings
from gbmcore.segmentation.settings import ModelSettings

if TYPE_CHECKING:
    import onnx
    import onnxruntime

STARTER_PATH = Path(__file__).with_name("starter.onnx")
SETTINGS_KEY, SLIDE_SETTINGS_KEY = "gbm-study", "gbm-study-slide"
# The SHA-256 of the whole file, computed with the placeholder in place of its own value.
CHECKSUM_KEY, CHECKSUM_PLACEHOLDER = "gbm-study-sha256", "0" * 64
# In protobuf, the key is followed by the value's field tag and its length.
CHECKSUM_PREFIX = CHECKSUM_KEY.encode() + bytes([0x12, len(CHECKSUM_PLACEHOLDER)])
# The signs of the first kernel of the starter that every fast model of formats 2 and 3 was trained from.
LEGACY_KERNEL_SIGNS = bytes.fromhex("b19f3f991ef0377766667c07ccd76f32fd40cc8d937ef933403b1b70fe60e738")


class FileKey(NamedTuple):
    path: Path
    modified_ns: int
    byte_count: int


@dataclass(frozen=True)
class Model:
    """A loaded model file. `digest` is the SHA-256 of its content."""

    digest: str
    settings: ModelSettings
    session: onnxruntime.InferenceSession = field(repr=False, compare=False)
    threads: int = field(default=0, compare=False)

    def pin_inference_version(self, version: int) -> Model:
        """Return this model as inference `version` runs it."""
        description = self.settings.input
        if version == 1 and description.output == "logit":  # version 1 had no softmax decoding
            description = replace(description, output="multilabel_logit")
        return replace(self, settings=replace(self.settings, input=description, inference_version=version))

    def compute_outputs(self, batch: np.ndarray) -> np.ndarray:
        return run_network(self.session, batch)

    def predict_membrane(self, batch: np.ndarray) -> np.ndarray:
        """Return the membrane's probability, or its logit against everything else, as N×H×W."""
        description, output = self.settings.input, self.compute_outputs(batch).astype(np.float32, copy=False)
        if output.ndim != 4:
            return output
        axis = 1 if description.channels_first else 3
        membrane = np.asarray(output.take(description.output_channel, axis=axis))
        if description.output == "logit" and output.shape[axis] > 1:
            # The sigmoid of this difference is the channel's softmax.
            membrane -= np.logaddexp.reduce(np.delete(output, description.output_channel, axis), axis)
        return membrane


def run_network(session: onnxruntime.InferenceSession, batch: np.ndarray) -> np.ndarray:
    """Return the network's raw output, or raise InvalidFileError if it is not finite."""
    output = session.run(None, {session.get_inputs()[0].name: batch})[0]
    if not np.isfinite(output).all():
        raise InvalidFileError(
            "The model returns NaN or infinite values, so its weights are damaged. Copy it again.",
            code="model_output_not_finite",
        )
    return output


def get_file_key(path: Path | str) -> FileKey:
    """Return the key under which a loaded model is cached, or raise InvalidFileError if there is no file."""
    path = Path(path)
    if not path.is_file():
        raise InvalidFileError(f"There is no model file at {path}.", code="model_missing")
    stat = path.stat()
    return FileKey(path.resolve(), stat.st_mtime_ns, stat.st_size)


def load_model(path: Path | str = STARTER_PATH, *, threads: int = 0) -> Model:
    """Load the model file at `path`, or raise InvalidFileError. `threads=0` uses every core."""
    return _load_cached(get_file_key(path), threads)


@lru_cache(maxsize=4)
def _load_cached(key: FileKey, threads: int) -> Model:
    content = read_model_file(key.path)
    session = open_session(content, threads=threads)
    metadata = session.get_modelmeta().custom_metadata_map
    if SLIDE_SETTINGS_KEY in metadata:
        raise InvalidFileError(
            "This is a model for light-microscopy slides, and not for micrographs.", code="slide_model"
        )
    if SETTINGS_KEY not in metadata:
        raise InvalidFileError(
            "This ONNX file has no GBM Study settings. Add it with a description of its input.",
            code="model_settings_missing",
        )
    settings = parse_settings(
        metadata[SETTINGS_KEY],
        has_checksum=CHECKSUM_PREFIX in content,
        has_negated_input=lambda: _has_negated_input(content),
    )
    return Model(hashlib.sha256(content).hexdigest(), settings, session, threads)


def _has_negated_input(content: bytes) -> bool:
    """Return whether the first kernel is its starter's, negated, as formats 2 and 3 store a negative."""
    import onnx

    graph = onnx.load_from_string(content).graph
    names = [node.input[1] for node in graph.node if node.op_type == "Conv"][:1]
    kernels = [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in names]
    signs = np.unpackbits(np.frombuffer(LEGACY_KERNEL_SIGNS, np.uint8)) - 0.5
    return any(kernel.size == signs.size and np.vdot(kernel, signs) < 0 for kernel in kernels)


def read_model_file(path: Path) -> bytes:
    """Return the file's content, after verifying its checksum if it has one."""
    check_model_size(path.stat().st_size)
    content = path.read_bytes()
    before, prefix, after = content.rpartition(CHECKSUM_PREFIX)
    if prefix and _sign_content(before, after) != content:
        raise InvalidFileError(
            "This model file is damaged: its content does not match its checksum. Copy it again.",
            code="model_damaged",
        )
    return content


def check_model_size(byte_count: int) -> None:
    if byte_count > MAX_MODEL_MB * 2**20:
        raise InvalidFileError(
            f"A model may have {MAX_MODEL_MB} MB at most, including its weights.", code="model_too_large"
        )


def _sign_content(before: bytes, after: bytes) -> bytes:
    """Join the bytes before and after CHECKSUM_PREFIX, with the checksum at the start of `after` set."""
    tail = after[len(CHECKSUM_PLACEHOLDER) :]
    checksum = hashlib.sha256(before)
    checksum.update(CHECKSUM_PREFIX + CHECKSUM_PLACEHOLDER.encode() + tail)
    return b"".join([before, CHECKSUM_PREFIX, checksum.hexdigest().encode(), tail])


def open_session(content: bytes, *, threads: int = 0) -> onnxruntime.InferenceSession:
    try:
        return create_session(content, threads=threads)
    except Exception as error:  # the library's errors share no narrower base
        raise _translate_session_error(str(error)) from error


def _translate_session_error(message: str) -> InvalidFileError:
    """Name the cause in ONNX Runtime's `message`, which is all that distinguishes its errors."""
    if match := re.search(r"Opset (\d+) is under development.*till opset (\d+)", message, re.DOTALL):
        return InvalidFileError(
            f"This model uses ONNX opset {match[1]}, but the installed ONNX Runtime supports opset "
            f"{match[2]} at most. Export it with opset {match[2]} or lower.",
            code="model_opset_too_new",
        )
    if match := re.search(r"Unsupported model IR version: (\d+), max supported IR version: (\d+)", message):
        return InvalidFileError(
            f"This model uses ONNX IR version {match[1]}, but the installed ONNX Runtime supports version "
            f"{match[2]} at most. Export it with an older opset and IR version.",
            code="model_opset_too_new",
        )
    if "float16" in message:
        return create_type_error("bfloat16" if "bfloat16" in message else "float16")
    if match := re.search(
        r"(\S+) is not a registered function/op|No Op registered for (\S+)|"
        r"Could not find an implementation for (\S+)",
        message,
    ):
        return InvalidFileError(
            f"This model uses the operator {match[match.lastindex or 0]}, which ONNX Runtime cannot run.",
            code="model_operator_unsupported",
        )
    return create_damage_error()


def create_damage_error() -> InvalidFileError:
    return InvalidFileError(
        "This is not a whole ONNX model: the file is truncated, damaged or of another type.",
        code="model_damaged",
    )


def create_type_error(type_name: str) -> InvalidFileError:
    return InvalidFileError(
        f"This network works with {type_name} values, but only float32 is supported. Export it as float32.",
        code="model_type_unsupported",
    )


def save_model(graph: onnx.ModelProto, settings: ModelSettings, out: Path) -> None:
    write_model_file(graph, SETTINGS_KEY, serialize_settings(settings), out)


def write_model_file(graph: onnx.ModelProto, key: str, settings_json: str, out: Path) -> None:
    """Write `graph` with its settings under `key` to `out` atomically, without the exporter's paths."""
    parts: list[Any] = [graph, graph.graph, *graph.graph.node]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    graph.metadata_props.add(key=key, value=settings_json)
    graph.metadata_props.add(key=CHECKSUM_KEY, value=CHECKSUM_PLACEHOLDER)
    before, _, after = graph.SerializeToString().rpartition(CHECKSUM_PREFIX)
    with write_atomically(out) as partial:
        partial.write_bytes(_sign_content(before, after))
