"""The plugin's entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_algorithms() -> dict[str, str]:
    return {"BC": "rlcore_bc.algorithm:BC", "MARWIL": "rlcore_bc.marwil:MARWIL"}


@hookimpl
def rlcore_commands() -> dict[str, str]:
    return {"record": "rlcore_bc.record:record"}
