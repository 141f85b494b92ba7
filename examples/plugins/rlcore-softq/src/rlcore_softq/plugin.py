"""The entry point."""

from rlcore import hookimpl

RLCORE_INTERFACE = 1


@hookimpl
def rlcore_algorithms() -> dict[str, str]:
    return {"SOFTQ": "rlcore_softq.algorithm:SOFTQ"}
