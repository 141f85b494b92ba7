"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_backends() -> dict[str, str]:
    return {"torch": "rlcore_torch.backend:TorchBackend"}
