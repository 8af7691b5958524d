"""The choice of backend, and the report of the device. No test here imports Keras."""

import pytest

from gbmcore.batch.training import train_model
from gbmcore.segmentation.training import device, options
from tests.errors import raises_code


@pytest.mark.parametrize(
    ("system", "backend", "has_cuda_build", "environment", "expected"),
    [
        ("Linux", "jax", False, {}, 'no CUDA support. To use the GPU, run `pip install "jax[cuda13]"`'),
        ("Linux", "tensorflow", True, {}, "tensorflow[and-cuda]"),
        ("Linux", "tensorflow", True, {"CUDA_VISIBLE_DEVICES": "0"}, "could not load the CUDA libraries"),
        ("Linux", "tensorflow", True, {"CUDA_VISIBLE_DEVICES": "-1"}, "CUDA_VISIBLE_DEVICES is set to '-1'"),
        ("Linux", "torch", True, {"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES is set to ''"),
        ("Linux", "jax", True, {"JAX_PLATFORMS": "cpu"}, "JAX_PLATFORMS"),
        ("Windows", "tensorflow", False, {}, "native Windows"),
        ("Windows", "torch", False, {}, "the CUDA build of PyTorch"),
        ("Darwin", "tensorflow", False, {}, "KERAS_BACKEND=torch"),
        ("Darwin", "torch", False, {}, "MPS"),
    ],
)
def test_the_report_names_why_a_gpu_is_unused(
    monkeypatch, system, backend, has_cuda_build, environment, expected
):
    monkeypatch.setattr(device.os, "environ", environment)
    monkeypatch.setattr(device.platform, "system", lambda: system)
    monkeypatch.setattr(device.platform, "machine", lambda: "arm64" if system == "Darwin" else "x86_64")
    monkeypatch.setattr(device, "_query_nvidia_gpu_name", lambda: "NVIDIA T4")
    reason = device.explain_unused_gpu(backend, has_cuda_build=has_cuda_build)
    assert expected in device.Device(backend, unused_gpu_reason=reason).format_report()


def test_a_computer_without_a_gpu_gets_no_advice(monkeypatch, tmp_path):
    monkeypatch.setattr(device.platform, "system", lambda: "Linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert device.explain_unused_gpu("tensorflow", has_cuda_build=True) is None


@pytest.mark.parametrize(
    ("gpu_name", "compute_capability", "expected"),
    [(None, 0, "float32"), ("Tesla T4", 7, "float32"), ("NVIDIA A100", 8, "mixed_bfloat16")],
)
def test_mixed_precision_requires_bfloat16_hardware(gpu_name, compute_capability, expected):
    assert device.Device("jax", gpu_name, compute_capability).dtype_policy == expected


@pytest.mark.parametrize(
    ("backend", "arguments", "code"),
    [
        ("jax", {"recipe": "paper"}, "recipe_requires_tensorflow"),
        ("numpy", {}, "unknown_backend"),
        ("torch", {}, "backend_not_installed"),
        ("tensorflow", {"recipe": "slow"}, "unknown_recipe"),
        ("tensorflow", {"minutes": 0}, "invalid_time_limit"),
    ],
)
def test_invalid_options_are_refused_before_any_file_is_read(monkeypatch, tmp_path, backend, arguments, code):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    monkeypatch.setattr(options, "find_spec", lambda _name: None)
    with raises_code(code):
        train_model(tmp_path / "missing", tmp_path / "missing", tmp_path / "model", **arguments)
