"""A JAX backend for rlcore. Select it with `framework="jax"`; it has no public names."""

__all__: list[str] = []
