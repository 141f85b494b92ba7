"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_algorithms() -> dict[str, str]:
    return {"SAC": "rlcore_sac.algorithm:SAC", "TD3": "rlcore_sac.algorithm:TD3"}
