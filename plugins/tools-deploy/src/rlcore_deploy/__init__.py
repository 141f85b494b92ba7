"""ONNX export and videos for rlcore."""
