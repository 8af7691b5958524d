"""Prediction with ONNX Runtime."""
