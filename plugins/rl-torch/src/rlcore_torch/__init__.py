"""The PyTorch backend of rlcore. Select it with `framework="torch"`; it has no public names."""

__all__: list[str] = []
