"""The only import of ONNX Runtime, which must not send telemetry."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnxruntime


def create_session(model: bytes | Path, *, threads: int = 0) -> onnxruntime.InferenceSession:
    """Return a CPU session of `model`, on every core if `threads` is 0."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the library loads
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Idle threads would spin and compete with the morphometry that follows, and with other processes.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "200")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
