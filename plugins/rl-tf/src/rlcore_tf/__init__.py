"""The TensorFlow backend of rlcore. Select it with `framework="tf"`; it has no public names."""

__all__: list[str] = []
