"""Serving, external simulators, ONNX export and videos for rlcore."""
