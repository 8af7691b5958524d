"""Configuration of the Keras backend, and detection of the device that it trains on."""

import os
import platform
import shutil
import subprocess
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

from gbmcore.segmentation.training.options import BACKEND_NAMES, get_backend

ENVIRONMENT_DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "2",
    # TensorFlow disables oneDNN on processors without AVX-512, where it still trains 1.5 times as fast.
    "TF_ENABLE_ONEDNN_OPTS": "1",
    # Memory growth: TensorFlow and JAX otherwise reserve most of the GPU's memory at start-up.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "PYTORCH_ENABLE_MPS_FALLBACK": "1",  # an operator that Apple's GPU lacks runs on the CPU
}
MIN_BFLOAT16_COMPUTE_CAPABILITY = 8  # NVIDIA Ampere, the first with bfloat16 tensor cores
GPU_BATCH_MULTIPLIER = 4
MAX_GPU_WORKER_COUNT = 4  # further threads only contend for the interpreter lock
NVIDIA_SMI_TIMEOUT_S = 10
DEVICE_VARIABLES = {"jax": "JAX_PLATFORMS", "torch": "KERAS_TORCH_DEVICE"}
CUDA_INSTALL_ADVICE = {
    "tensorflow": 'run `pip install "tensorflow[and-cuda]"`',
    "jax": 'run `pip install "jax[cuda13]"`',
    "torch": "install the CUDA build of PyTorch from pytorch.org",
}


@dataclass(frozen=True)
class Device:
    """The backend and the processor of a training."""

    backend: str
    gpu_name: str | None = None
    compute_capability: int = 0  # the major version for an NVIDIA GPU, otherwise 0
    unused_gpu_reason: str | None = None

    @property
    def name(self) -> str:
        return f"GPU ({self.gpu_name})" if self.gpu_name else f"CPU ({os.process_cpu_count()} cores)"

    @property
    def dtype_policy(self) -> str:
        """The Keras policy. Unlike float16, bfloat16 cannot overflow in a network without normalization."""
        return "mixed_bfloat16" if self.compute_capability >= MIN_BFLOAT16_COMPUTE_CAPABILITY else "float32"

    @property
    def batch_multiplier(self) -> int:
        return GPU_BATCH_MULTIPLIER if self.gpu_name else 1

    @property
    def worker_count(self) -> int:
        """The number of threads that prepare batches."""
        return min(os.process_cpu_count() or 1, MAX_GPU_WORKER_COUNT) if self.gpu_name else 1

    def format_report(self) -> str:
        """Return the sentences that name the backend, the device and the reason why a GPU is unused."""
        report = f"Training with {BACKEND_NAMES[self.backend]} on the {self.name}."
        return f"{report} {self.unused_gpu_reason}" if self.unused_gpu_reason else report


def configure_environment() -> None:
    """Set the variables that Keras and its backends read when first imported; the user's values win."""
    os.environ["KERAS_BACKEND"] = get_backend()
    for name, value in ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)


def detect_device() -> Device:
    """Configure and import Keras, and return the device that its backend trains on."""
    configure_environment()
    import keras

    backend = keras.backend.backend()
    gpu_name, compute_capability, has_cuda_build = _query_backend(backend)
    if gpu_name:
        return Device(backend, gpu_name, compute_capability)
    return Device(backend, unused_gpu_reason=explain_unused_gpu(backend, has_cuda_build=has_cuda_build))


def _query_backend(backend: str) -> tuple[str | None, int, bool]:
    """Return the name and compute capability of the backend's GPU, and whether the build supports CUDA."""
    module = import_module(backend)
    if backend == "tensorflow":
        if gpus := module.config.get_visible_devices("GPU"):
            details = module.config.experimental.get_device_details(gpus[0])
            return details.get("device_name", "unnamed"), details.get("compute_capability", [0])[0], True
        return None, 0, module.test.is_built_with_cuda()
    if backend == "jax":
        device = module.devices()[0]
        if device.platform == "cpu":
            return None, 0, find_spec("jax_plugins") is not None
        major_version = str(getattr(device, "compute_capability", "")).partition(".")[0]
        return device.device_kind, int(major_version) if major_version.isdigit() else 0, True
    device = import_module("keras").ops.zeros(1).device
    if device.type == "cuda":
        return module.cuda.get_device_name(device), module.cuda.get_device_capability(device)[0], True
    return None if device.type == "cpu" else device.type.upper(), 0, module.version.cuda is not None


def explain_unused_gpu(backend: str, *, has_cuda_build: bool) -> str | None:
    """Return why `backend` runs on the CPU although the computer has a GPU, or None if it has no GPU."""
    is_mac = platform.system() == "Darwin" and platform.machine() == "arm64"
    gpu_name = "Apple silicon" if is_mac else _query_nvidia_gpu_name()
    if gpu_name is None:
        return None
    name, advice = BACKEND_NAMES[backend], CUDA_INSTALL_ADVICE[backend]
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if is_mac and backend != "torch":
        reason = (
            f"{name} has no GPU support on macOS. To use the GPU for the fast recipe, run "
            "`pip install torch` and set KERAS_BACKEND=torch"
        )
    elif platform.system() == "Windows" and backend != "torch":
        reason = (
            f"{name} has no GPU support on native Windows. Run GBM Study under WSL2 or, for the fast recipe, "
            f"{CUDA_INSTALL_ADVICE['torch']} and set KERAS_BACKEND=torch"
        )
    elif backend in DEVICE_VARIABLES and os.environ.get(DEVICE_VARIABLES[backend]) == "cpu":
        reason = f"{DEVICE_VARIABLES[backend]} is set to cpu. Unset it to use the GPU"
    elif is_mac:
        reason = "PyTorch finds no Metal (MPS) support. Update macOS and PyTorch"
    elif not has_cuda_build:
        reason = f"this build of {name} has no CUDA support. To use the GPU, {advice}"
    elif visible_devices is not None and visible_devices.split(",")[0] != "0":
        reason = f"CUDA_VISIBLE_DEVICES is set to {visible_devices!r}. Unset it to use the GPU"
    else:
        reason = f"{name} could not load the CUDA libraries. Update the NVIDIA driver and {advice}"
    return f"This computer's GPU ({gpu_name}) is not used, because {reason}."


def _query_nvidia_gpu_name() -> str | None:
    """Return the first GPU that the driver lists, which CUDA_VISIBLE_DEVICES does not affect."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return None
    command = [program, "--query-gpu=name", "--format=csv,noheader"]
    try:
        output = subprocess.check_output(command, text=True, timeout=NVIDIA_SMI_TIMEOUT_S)
    except OSError, subprocess.SubprocessError:
        return None
    return output.partition("\n")[0].strip() or None
