"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_backends() -> dict[str, str]:
    return {"jax": "rlcore_jax.backend:JaxBackend"}
